"""Rows after a time never change the predictions up to that time."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from fitting import make_classifier

from cograph import Observations
from cograph.io import read

START_DATE = pd.Timestamp("2024-01-01")


def make_wide_table(seed, id_count=6):
    """Return events with duplicate times, states, a constant that appears late, and a time-varying target."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": np.arange(id_count).repeat(16), "time": rng.integers(0, 12, id_count * 16)})
    table["x"] = np.where(rng.random(len(table)) < 0.2, np.nan, rng.normal(size=len(table)).round(2))
    table["pump"] = rng.choice(["ON", "OFF", None], len(table))
    table["weight"] = np.where(table["time"] > 5, rng.integers(50, 90, id_count)[table["id"]], np.nan)
    return table.assign(y=(table["time"] + table["id"] + seed) % 3 // 2)


def make_long_table(seed, id_count=6):
    return make_wide_table(seed, id_count).melt(["id", "time"], var_name="variate").dropna()


def make_meds_table(seed, id_count=6):
    """Return events in years, so that ages change between queries. The last id is born among its queries."""
    ids = np.arange(id_count)
    birth_times = np.where(ids == id_count - 1, 6 + seed % 3, -3 * ids)
    births = pd.DataFrame({"id": ids, "time": birth_times, "variate": "MEDS_BIRTH"})
    deaths = pd.DataFrame({"id": ids, "time": 11 - (ids + seed) % 3, "variate": "MEDS_DEATH"})
    sexes = pd.DataFrame({"id": ids, "variate": "SEX", "value": np.array(["F", "M"])[ids % 2]})
    rows = pd.concat([make_long_table(seed, id_count), births, deaths, sexes], ignore_index=True)
    numbers = pd.to_numeric(rows["value"], errors="coerce")
    return pd.DataFrame(
        {
            "subject_id": rows["id"],
            "time": START_DATE + pd.to_timedelta(rows["time"] * 365.25, "D"),
            "code": rows["variate"],
            "numeric_value": numbers,
            "text_value": rows["value"].where(numbers.isna()),
        }
    )


@cache
def fit_model(make_table):
    data = read(make_table(seed=0, id_count=24), target="y", categories="pump")
    return make_classifier(check_units=False).fit(data)


@pytest.mark.parametrize("make_table", [make_wide_table, make_long_table, make_meds_table])
@pytest.mark.parametrize("seed", [1, 2])
def test_predictions_do_not_depend_on_later_rows(make_table, seed, tmp_path):
    model = fit_model(make_table)
    table = make_table(seed)
    other_table = make_table(seed + 10)
    cutoff = int(np.random.default_rng(seed).integers(2, 6))
    if make_table is make_meds_table:
        cutoff = START_DATE + pd.Timedelta(days=365.25 * cutoff)
    truncated_table = table[~(table["time"] > cutoff)]  # includes the rows with no time
    other_future = other_table[other_table["time"] > cutoff].replace("ON", "BROKEN")
    modified_table = pd.concat([truncated_table, other_future])
    all_predictions = model.predict_table(read(table, **model.columns_))
    expected = all_predictions[all_predictions["time"] <= cutoff]
    queries = expected[["id", "time"]]
    probability = f"p_{model.classes_[1]}"
    merge_options = {"on": ["id", "time"], "suffixes": ("_expected", "_actual")}
    unlabelled_data = read(modified_table, **model.columns_ | {"target": None, "ignore": "y"})
    unlabelled_data.save(tmp_path / "prepared")

    def assert_same_predictions(data, queries=None):
        merged = expected.merge(model.predict_table(data, queries), "left", **merge_options)
        np.testing.assert_allclose(
            merged[f"{probability}_actual"], merged[f"{probability}_expected"], atol=1e-5
        )

    # The model warns of the unseen state, and of the variate that only the rows after the cutoff have.
    with pytest.warns(UserWarning, match=r"'BROKEN'|'weight'"):
        for events in (truncated_table, modified_table):
            assert_same_predictions(read(events, **model.columns_))
        assert_same_predictions(read(modified_table, queries=queries, **model.columns_))
        for data in (
            unlabelled_data,
            read(modified_table, categories="pump"),
            Observations.open(tmp_path / "prepared"),
            read(tmp_path / "prepared"),
        ):
            assert data.queries is None
            assert_same_predictions(data, queries)

    # The modification does change the later predictions.
    with pytest.warns(UserWarning, match="'BROKEN'"):
        modified_predictions = model.predict_table(read(modified_table, **model.columns_))
    merged = all_predictions.merge(modified_predictions, **merge_options)
    assert (merged[f"{probability}_expected"] - merged[f"{probability}_actual"]).abs().max() > 1e-4
