"""The direct parser and the screening of updates, compared with the general reader and the full check."""

import warnings
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from fitting import make_classifier
from hypothesis import given, settings
from hypothesis import strategies as st

import cograph
from cograph.streaming import stream as stream_module
from cograph.streaming.parsing import UpdateTables

START = pd.Timestamp("2026-10-24 23:00")  # shortly before the clocks go back in Europe
ODD_CELLS = [None, np.nan, np.inf, True, 10**400, "81", " bed 1", "", "NA", "warm", 7, 2.5, np.float32(0.1)]


def make_table(layout, id_count, start, stop, seed):
    rng = np.random.default_rng(seed)
    hour, id_index = (grid.ravel() for grid in np.mgrid[start:stop, :id_count])
    time = START + pd.to_timedelta(hour, "h") if layout == "dates" else hour
    table = pd.DataFrame(
        {"id": id_index if layout == "long" else [f"bed {n}" for n in id_index], "time": time}
    )
    for name, mean, std in (("Temp", 37, 0.5), ("HR", 80, 10)):
        table[name] = np.where(rng.random(len(table)) < 0.3, np.nan, rng.normal(mean, std, len(table)))
    return table.melt(["id", "time"], var_name="variate") if layout == "long" else table


@cache
def get_model(layout):
    events = make_table(layout, 16, 0, 40, seed=0)
    labels = events[["id", "time"]].drop_duplicates().rename(columns={"time": "prediction_time"})[::7]
    labels["y"] = np.random.default_rng(0).integers(2, size=len(labels))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One input alone")
        return make_classifier(max_epochs=1).fit(cograph.read(events, labels, "y"))


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["wide", "long", "dates"])
@settings(max_examples=60)
@given(seed=st.integers(0, 10_000))
def test_direct_parser_agrees_with_the_reader_or_declines(layout, seed):
    rng = np.random.default_rng(seed)
    stream = get_model(layout).open_stream(ignore="note")
    events = make_table(layout, 3, 2, 3 + seed % 2, seed)
    events = events.sample(frac=1.0, replace=seed % 3 == 0, random_state=seed)
    change = rng.choice(["none", "cell", "column", "empty column", "name", "dtype"])
    name = rng.choice(events.columns)
    if change == "cell":
        events = events.astype({name: object})
        events.iloc[rng.integers(len(events)), events.columns.get_loc(name)] = rng.choice(
            np.array(ODD_CELLS, object)
        )
    elif change.endswith("column"):
        new_name = rng.choice(["note", "y", "SpO2", "hr", "unit", "value", "code", "date"])
        events[new_name] = 1.5 if change == "column" else np.nan
    elif change == "name":
        events = events.rename(columns={name: f" {name.upper()}"})
    elif change == "dtype" and events[name].dtype.kind in "if":
        events[name] = (events[name] + 0.1).astype(rng.choice(["float32", "Float64", "str"]))

    assert stream._plain_parser.parse_table(make_table(layout, 3, 2, 3, seed)) is not None
    rows = stream._plain_parser.parse_table(events)
    assert rows is not None or change != "none" or layout == "dates"
    if rows is not None:
        tables = UpdateTables(stream._predictor, events, None, stream._read_options)
        assert list(rows.ids.items()) == list(tables.ids.items())
        for index, expected in enumerate(tables.parse_ids(list(tables.ids))):
            assert not len(expected.left_out_variates)
            assert expected.attributes == stream_module.NO_ATTRIBUTES
            np.testing.assert_equal(rows.readings[index], expected.readings)
            np.testing.assert_equal(rows.times[index], expected.times)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "slope", "offset"),
    [
        ("Temp", 1.8, 32),
        ("HR", 1 / 60, 0),
        ("HR", 1.9, 0),
        ("time", 60, 0),
        ("time", 1 / 24, 0),
        ("HR", 1, 0),
    ],
)
@pytest.mark.parametrize("start", [1, 20])
def test_screening_changes_no_status(column, slope, offset, start, monkeypatch):
    model = get_model("wide")
    events = make_table("wide", 1, 0, 130, seed=1).astype({"time": float})
    events.loc[start:, column] = slope * events.loc[start:, column] + offset

    def get_statuses():
        stream = model.open_stream()
        bounds = [0, start, start + 1, start + 5, 60, 100, 130]
        return [stream.update(events[low:high])["status"][0] for low, high in pairwise(bounds)]

    statuses = get_statuses()
    monkeypatch.setattr(stream_module, "find_unusual_updates", lambda _, updates: updates)
    assert statuses == get_statuses()
