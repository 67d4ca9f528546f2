"""`ExportModule` in eager mode, against the library."""

import dataclasses
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from export_cases import create_module_runner, get_export_case
from hypothesis import given
from hypothesis import strategies as st

import cograph
from cograph.errors import InputError
from cograph.export import ExportModule, build_inputs
from cograph.export.encoding import TensorScaler
from cograph.export.verification import measure_difference, simulate_observations
from cograph.preprocessing import Scaler

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED_MODELS = [
    "classifier",
    "classifier_paper",
    *(
        f"format_3/{name}"
        for name in ("intervals", "multi_label", "regressor", "sparse", "thresholds", "timeline")
    ),
]


@cache
def load_case(name):
    """Return a stored estimator, its module as a function of arrays, and the inputs of one call."""
    estimator = cograph.load(FIXTURES / f"{name}.cograph").set_params(device="cpu", check_units=False)
    (arrays,) = build_inputs(estimator.model_, simulate_observations(estimator.model_, [30]))
    return estimator, create_module_runner(ExportModule(estimator.model_)), arrays


@pytest.mark.parametrize("name", STORED_MODELS)
def test_module_predicts_as_the_library(name):
    estimator, run, _ = load_case(name)
    data = simulate_observations(estimator.model_, [0, 1, 2, 40])
    assert measure_difference(estimator.model_, run, data) < 1e-5


@pytest.mark.parametrize("name", ["ward", "survival"])
def test_module_predicts_as_the_library_with_features_ages_and_hazards(name):
    estimator, data = get_export_case(name)
    run = create_module_runner(ExportModule(estimator.model_))
    assert measure_difference(estimator.model_, run, data[:3]) < 1e-5
    assert (
        measure_difference(estimator.model_, run, simulate_observations(estimator.model_, [0, 1, 40])) < 1e-5
    )


@pytest.mark.filterwarnings("ignore::UserWarning")  # simulated observations differ from the training data
@pytest.mark.parametrize("name", ["format_3/thresholds", "format_3/multi_label", "format_3/intervals"])
def test_class_index_follows_the_thresholds(name):
    estimator, run, _ = load_case(name)
    data = simulate_observations(estimator.model_, [20] * 6)
    task = estimator.model_.task
    medians = np.median(estimator.predict_proba(data), axis=0)
    task = dataclasses.replace(task, thresholds=medians[list(task.decision_names)].tolist())
    model = dataclasses.replace(estimator.model_, task=task)
    run = create_module_runner(ExportModule(model))
    class_index = np.concatenate([run(arrays)["class_index"] for arrays in build_inputs(model, data)])
    classes = (
        task.classes[np.arange(len(task.classes)), class_index]
        if task.classes.ndim == 2
        else task.classes[class_index]
    )
    np.testing.assert_array_equal(classes, task.predict_targets(estimator.predict_proba(data)))
    assert len(np.unique(class_index)) == 2


@given(
    scaling=st.sampled_from(["standard", "rank", "robust"]),
    monotonic_tails=st.booleans(),
    values=st.lists(st.floats(-1e300, 1e300) | st.floats(-5, 5) | st.integers(0, 4), min_size=1, max_size=20),
)
def test_tensor_scaler_equals_the_scaler(scaling, monotonic_tails, values):
    samples = [np.sin(np.arange(99.0)) ** 3, np.arange(50) % 4.0, np.ones(3)]
    scaler = dataclasses.replace(Scaler.fit(samples), monotonic_tails=monotonic_tails)
    value = np.repeat(np.array(values, float), 3)
    column = np.arange(len(value)) % 3
    actual = TensorScaler(scaler, scaling)(torch.from_numpy(value), torch.from_numpy(column))
    np.testing.assert_allclose(actual, scaler.transform(scaling, value, column), rtol=1e-12, atol=1e-12)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_unsorted_missing_and_repeated_rows_are_treated_as_read_does():
    estimator, run, _ = load_case("format_3/sparse")
    rng = np.random.default_rng(0)
    variate = rng.integers(5, size=60)
    time = rng.integers(8, size=60) * 1.5
    value = np.where(rng.random(60) < 0.2, np.nan, rng.normal(size=60))
    time[np.isnan(value)] *= 3  # a missing value must not extend the time span
    names = np.array(estimator.model_.preprocessor.variates)[variate]
    data = cograph.read(pd.DataFrame({"id": 0, "time": time, "variate": names, "value": value}))
    assert data.sizes[0] < np.isfinite(value).sum() < 60
    actual = run({"time": time, "variate": variate, "value": value})["probabilities"]
    np.testing.assert_allclose(actual, estimator.predict_proba(data), atol=1e-6)


def test_long_history_is_truncated_as_in_the_library():
    estimator, _, _ = load_case("format_3/timeline")
    task = estimator.model_.task
    task = dataclasses.replace(task, context=dataclasses.replace(task.context, context_points=8))
    model = dataclasses.replace(estimator.model_, task=task)
    run = create_module_runner(ExportModule(model))
    data = simulate_observations(model, [200, 15, 90, 60])
    assert measure_difference(model, run, data) < 1e-5
    arrays = build_inputs(model, data)[0]
    _, run_untruncated, _ = load_case("format_3/timeline")
    last_query = arrays | {"query_time": arrays["time"][-1:]}
    assert abs(run(last_query)["probabilities"] - run_untruncated(last_query)["probabilities"]).max() > 1e-4
    with pytest.raises(InputError, match="Pass one query_time in each call"):
        run(arrays | {"query_time": arrays["time"][[0, -1]]})


@pytest.mark.parametrize(
    ("name", "input_name", "change", "message"),
    [
        ("timeline", "time", lambda x: x + np.nan, "time must be finite"),
        ("timeline", "value", lambda x: x + np.inf, "value must not be infinite"),
        ("timeline", "value", lambda x: x[:1], "value must have the length of time"),
        ("timeline", "value", np.float32, r"value must be torch.float64 of shape \['points'\]"),
        ("timeline", "variate", lambda x: x - 1, "variate must be from 0 to 3"),
        ("timeline", "variate", lambda x: x + 1, "variate must be from 0 to 3"),
        ("timeline", "static", lambda x: np.array([50, 2.0]), "A category in static must be an index"),
        ("timeline", "static", lambda x: np.array([50, 0.5]), "A category in static must be an index"),
        ("timeline", "static", lambda x: np.array([np.inf, 0]), "static must not be infinite"),
        ("timeline", "query_time", lambda x: x + np.nan, "query_time must be finite"),
        ("intervals", "start_time", lambda x: x + 1e6, "start_time must be finite, and not after"),
        ("intervals", "start_time", lambda x: x - 1e3, "Divide it into equal windows"),
    ],
)
def test_invalid_input_is_rejected(name, input_name, change, message):
    _, run, arrays = load_case(f"format_3/{name}")
    with pytest.raises(InputError, match=message):
        run(arrays | {input_name: change(arrays[input_name])})


def test_absent_input_is_rejected():
    _, run, arrays = load_case("format_3/timeline")
    with pytest.raises(
        InputError, match=r"takes .* 'static', 'query_time'; got 'time', 'variate', 'value'\."
    ):
        run({name: arrays[name] for name in ("time", "variate", "value")})


def test_repeats_with_a_categorical_feature_are_rejected():
    estimator, data = get_export_case("ward")
    (arrays,) = build_inputs(estimator.model_, data[:1])
    repeated = {name: np.concatenate([arrays[name]] * 2) for name in ("time", "variate", "value", "features")}
    with pytest.raises(InputError, match="must not repeat a time and a variate"):
        create_module_runner(ExportModule(estimator.model_))(arrays | repeated)
