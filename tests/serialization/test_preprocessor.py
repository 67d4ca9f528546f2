"""The stored schema of the preprocessor, and its migration from formats 1 to 3."""

import copy
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from safetensors import safe_open

from cograph import Observations
from cograph.compat.preprocessor import migrate_preprocessor, migrate_scaler
from cograph.preprocessing import Preprocessor
from cograph.serialization.preprocessor import StoredPreprocessor, StoredScaler

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODEL_FILES = [
    *("classifier", "classifier_paper", "forecaster", "regressor"),
    *("format_2/classifier", "format_2/classifier_cut", "format_2/multi_label", "format_2/regressor"),
]


def round_trip_json(state):
    text = json.dumps(state, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))
    return json.loads(text)


def read_model_state(name):
    with safe_open(FIXTURES / f"{name}.cograph", "numpy") as file:
        return json.loads(file.metadata()["cograph"])


def make_data(variates=("heart rate", "pump", "label"), with_static=True):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 6, 3))
    values[:, :, 1] = rng.integers(0, 2, (12, 6))
    values[0, 0, 1] = 2  # a rare state
    static = pd.DataFrame({"age": [np.nan, *range(11)], "ward": ["a", "b"] * 5 + ["c", None]})
    data = Observations.from_dense(values, variates=list(variates), static=static if with_static else None)
    data.states = {variates[1]: ["off", "on", "alarm"]}
    return data


@pytest.mark.parametrize(
    "data",
    [make_data(), make_data(with_static=False), make_data(np.arange(3)), make_data()[:1]],
    ids=["all features", "no static columns", "numeric names", "one observation"],
)
def test_json_round_trip_preserves_every_field(data):
    expected = Preprocessor.fit(data, "rank", exclude=["label"])
    state = round_trip_json(StoredPreprocessor.from_preprocessor(expected).model_dump())
    actual = StoredPreprocessor.model_validate(state).to_preprocessor()
    np.testing.assert_equal(asdict(actual), asdict(expected))
    assert actual.static_encoder.scaler.knots.shape == expected.static_encoder.scaler.knots.shape


@pytest.mark.parametrize("name", MODEL_FILES)
def test_migration_preserves_stored_values(name):
    state = read_model_state(name)["preprocessor"]
    original = copy.deepcopy(state)
    migrated = migrate_preprocessor(state)
    assert state == original
    preprocessor = StoredPreprocessor.model_validate(migrated).to_preprocessor()
    assert StoredPreprocessor.from_preprocessor(preprocessor).model_dump() == migrated
    assert preprocessor.variates == state["variates"]
    assert preprocessor.scaler.knots.tolist() == state["scaler"]["knots"]
    assert preprocessor.static_encoder.numeric_columns == state["static"]["numeric"]
    assert preprocessor.time_scaler.time_scale == state["clock"]["unit"]
    assert preprocessor.time_scaler.max_duration == state["clock"]["longest"]
    assert preprocessor.time_scaler.resolution == state["clock"]["tick"]
    assert preprocessor.time_scaler.spacing_quantiles == state["clock"]["spacing"]


def test_migration_keeps_the_statistics_of_format_2():
    state = read_model_state("format_2/classifier")["preprocessor"]
    stored = StoredPreprocessor.model_validate(migrate_preprocessor(state))
    assert stored.states == state["states"]
    assert stored.num_observations == state["observations"]
    assert stored.observation_counts == state["coverage"]
    assert stored.point_counts == state["readings"]
    assert stored.scaler.monotonic_tails
    assert stored.time_scaler.duration_quantiles == state["clock"]["lengths"]
    assert stored.static_encoder.missing_indicator_columns == state["static"]["gapped"]
    assert stored.static_encoder.rare_fractions == state["static"]["rare"]
    assert stored.static_encoder.missing_fractions == state["static"]["gap_shares"]
    assert stored.static_encoder.non_missing_counts == state["static"]["counts"]


def test_migration_fills_in_the_fields_that_format_1_lacks():
    stored = StoredPreprocessor.model_validate(
        migrate_preprocessor(read_model_state("classifier")["preprocessor"])
    )
    assert stored.states == [None, None, None]
    assert stored.num_observations == 0
    assert stored.observation_counts == stored.point_counts == []
    assert not stored.scaler.monotonic_tails
    assert stored.time_scaler.duration_quantiles == []
    assert not stored.static_encoder.scaler.monotonic_tails
    assert stored.static_encoder.rare_fractions == stored.static_encoder.missing_fractions == {}
    assert stored.static_encoder.non_missing_counts == []


@pytest.mark.parametrize(("name", "monotonic_tails"), [("regressor", False), ("format_2/regressor", True)])
def test_target_scaler_is_migrated(name, monotonic_tails):
    state = read_model_state(name)["target_scaler"]
    scaler = StoredScaler.model_validate(migrate_scaler(state)).to_scaler()
    assert scaler.monotonic_tails == monotonic_tails
    for field in ("center", "scale", "knots", "scores"):
        assert getattr(scaler, field).tolist() == state[field]


@pytest.mark.parametrize("field", StoredPreprocessor.model_fields)
def test_every_field_is_required(field):
    state = migrate_preprocessor(read_model_state("classifier")["preprocessor"])
    del state[field]
    with pytest.raises(ValidationError, match=field):
        StoredPreprocessor.model_validate(state)
