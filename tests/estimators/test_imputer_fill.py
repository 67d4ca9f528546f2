"""`fill` writes into the user's table, and leaves every cell that was not missing as it was."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import cograph
from cograph import CoFormerImputer

ROW_COUNT = 40
IGNORED_COLUMNS = {
    "serial": pd.array([2**62 + 1, None] * 20, "Int64"),
    "site": pd.Categorical(["b", "a"] * 20, ["b", "a", "c"], ordered=True),
    "mixed": np.array([1, "1", None, 1.5] * 10, object),
    "seen": pd.date_range("2024-01-01", periods=ROW_COUNT, tz="Asia/Tokyo", unit="s"),
    "price": [Decimal("1.10")] * ROW_COUNT,
}
DTYPES = {
    "level": ["float64", "float32", "Float64", "double[pyarrow]", object],
    "count": ["Int64", "UInt8", "float64", "int16[pyarrow]", "category", object],
    "on": ["boolean", object],
    "mode": ["str", "string", "category", object],
}


def make_log(size=ROW_COUNT):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "time": np.arange(size),
            "level": rng.normal(size=size).round(2),
            "count": rng.poisson(3, size),
            "on": rng.random(size) < 0.5,
            "mode": rng.choice(["run", "idle"], size),
            "meter": rng.exponential(size=size).cumsum(),
        }
    )


@pytest.fixture(scope="module")
def model():
    imputer = CoFormerImputer(networks=1, hidden_channels=8, heads=2, max_epochs=1, verbose=False)
    return imputer.fit(cograph.read(make_log(120)))


@st.composite
def draw_incomplete_log(draw):
    log = make_log().assign(**IGNORED_COLUMNS)
    for column, dtypes in DTYPES.items():
        cells = log[column].astype(draw(st.sampled_from(dtypes)))
        cells.iloc[draw(st.lists(st.integers(0, ROW_COUNT - 1), max_size=6))] = None
        log[column] = cells
    log = log.take(draw(st.permutations(range(ROW_COUNT))))
    return draw(st.sampled_from([log, log.set_index("time"), log.set_axis(["row"] * ROW_COUNT)]))


@settings(max_examples=25)
@given(draw_incomplete_log())
def test_cells_that_were_not_missing_keep_their_value_and_type(model, log):
    original = log.copy()
    filled = model.fill(log, ignore=list(IGNORED_COLUMNS))
    assert_frame_equal(log, original)
    assert_frame_equal(filled[list(IGNORED_COLUMNS)], log[list(IGNORED_COLUMNS)], check_exact=True)
    for column in DTYPES:
        is_missing = log[column].isna().to_numpy()
        assert str(filled[column].dtype) == str(log[column].dtype)
        assert filled[f"{column}_filled"].tolist() == is_missing.tolist()
        assert filled[column].notna().all()
        expected = log[column][~is_missing].tolist()
        assert list(map(repr, filled[column][~is_missing].tolist())) == list(map(repr, expected))
        assert set(map(type, filled[column].tolist())) == set(map(type, expected))
    assert (filled["count"].astype(float) % 1 == 0).all()


def test_blank_rows_and_unnamed_columns_are_kept(model):
    log = make_log().astype(object).assign(**{"Unnamed: 0": None}).rename(columns={"level": " level "})
    log.loc[[0, 7]] = None
    log.loc[9, " level "] = None
    filled = model.fill(log)
    assert filled.index[filled["level_filled"]].tolist() == [9]
    assert_frame_equal(filled[list(log)].drop(index=9), log.drop(index=9))


def test_parquet_integers_with_missing_values_stay_integers(model, tmp_path):
    log = make_log().assign(serial=IGNORED_COLUMNS["serial"]).astype({"count": "Int64"})
    log.loc[3, "count"] = None
    log.to_parquet(tmp_path / "log.parquet")
    filled = model.fill(tmp_path / "log.parquet", ignore="serial")
    assert_frame_equal(filled[list(log)].drop(index=3), log.drop(index=3))


def test_long_table_has_the_format_of_each_variate(model):
    log = make_log()
    log = log.assign(
        level=log["level"].map("{:.2f}".format), on=log["on"].map({True: "TRUE", False: "FALSE"})
    )
    table = log.astype(str).melt("time", var_name="variate")
    table.loc[table["time"] == "5", "value"] = None
    filled = model.fill(table).query("filled")
    assert re.fullmatch(r"-?\d\.\d\d \d+ (TRUE|FALSE) (run|idle) [\d.]+", " ".join(filled["value"]))


def test_fills_of_a_cumulative_meter_never_step_backwards(model):
    log = make_log(400)
    log.loc[50:350, "meter"] = np.nan
    log.loc[360:370, "meter"] = log["meter"][360]
    log.loc[362:368, "meter"] = np.nan
    assert model.fill(log)["meter"].is_monotonic_increasing
