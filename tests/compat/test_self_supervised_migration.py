"""Migration of format 3 forecasters and imputers that predate some of its fields."""

import json
from pathlib import Path

import pytest
import safetensors

from cograph.compat.self_supervised import migrate_task
from cograph.serialization.tasks import deserialize_task

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_3"


@pytest.mark.parametrize(
    ("kind", "missing_key", "attribute", "expected"),
    [
        ("forecaster", "checked_horizons", "coverage_horizon_count", 0),
        ("imputer", "trained_until", "training_signatures", []),
    ],
)
def test_missing_field_disables_its_feature(kind, missing_key, attribute, expected):
    with safetensors.safe_open(FIXTURE_DIRECTORY / f"{kind}.cograph", "pt") as file:
        state = json.loads(file.metadata()["cograph"])
    del state[missing_key]
    assert getattr(deserialize_task(migrate_task(state)), attribute) == expected
