"""Packing of points, matching of names, size limits and the summary."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cograph.data import Points
from cograph.data.limits import MAX_CLASSES, MAX_VARIATES
from cograph.errors import InputError
from cograph.io import describe, match_names, read

COLUMNS = ["id", "time", "variate", "value"]


def test_zero_and_negative_values_are_data(write_long_csv):
    data = read(write_long_csv("a,0,x,0", "a,1,x,-3", "a,2,x,", "a,3,x,2", "a,4,,5", "b,0,x,"))
    assert data.storage.value.tolist() == [0, -3, 2]
    assert data.sizes.tolist() == [3, 0]
    assert data.variates == ["x"]
    assert data.counts == {"empty values, left out": 2, "values with no variate name, left out": 1}


def test_duplicates_are_averaged_and_counted(write_long_csv):
    data = read(write_long_csv("a,0,x,80", "a,0,x,90", "b,0,x,0.1", "a,0,x,80", "b,0,x,0.1", "b,0,x,0.1"))
    assert data.storage.value.tolist() == [250 / 3, 0.1]
    assert list(data.counts.values()) == [4]


POINT_STRATEGY = st.tuples(
    st.sampled_from("ab"), st.integers(0, 2), st.sampled_from("xy"), st.floats(-1e9, 1e9)
)


@given(st.lists(POINT_STRATEGY, min_size=1, max_size=40), st.randoms())
def test_result_is_independent_of_row_order(list_points, table, random):
    shuffled_table = random.sample(table, len(table))
    points = sorted(list_points(read(pd.DataFrame(table, columns=COLUMNS))))
    shuffled_points = sorted(list_points(read(pd.DataFrame(shuffled_table, columns=COLUMNS))))
    assert repr(points) == repr(shuffled_points)
    values_by_key = defaultdict(list)
    for *key, value in table:
        values_by_key[tuple(key)].append(value)
    expected = {key: np.mean(values) for key, values in values_by_key.items()}
    assert {tuple(key): value for *key, value in points} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("point_count", "observation_count"), [(0, 2), (50, 80), (100_000, 1), (100_000, 700)]
)
@pytest.mark.parametrize("sorted_key_count", [0, 1, 2, 3])
def test_packing_is_a_stable_sort(point_count, observation_count, sorted_key_count):
    rng = np.random.default_rng(0)
    columns = [
        rng.integers(0, observation_count, point_count),
        rng.integers(-9, 9, point_count) / 2,
        rng.integers(0, 4, point_count),
    ]
    columns = [
        column[np.lexsort([np.arange(point_count), *columns[:sorted_key_count][::-1]])] for column in columns
    ]
    order = np.lexsort(columns[::-1])
    points = Points.pack(*columns, np.arange(point_count), observation_count)
    packed_columns = points.observation, points.time, points.variate, points.value
    for packed, column in zip(packed_columns, (*columns, np.arange(point_count)), strict=True):
        np.testing.assert_array_equal(packed, column[order])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["10", "-2", "3"], [10, -2, 3]),
        (["007", "7"], ["007", "7"]),
        (["NA", "null", "1"], ["NA", "null", "1"]),
        (["1.0", "1e3", "+4", "1_0"], ["1.0", "1e3", "+4", "1_0"]),
        (["9007199254740993", "9007199254740992"], [9007199254740993, 9007199254740992]),
        (["123456789012345678901234"], ["123456789012345678901234"]),
    ],
)
def test_names_keep_their_spelling(cells, expected, write_long_csv):
    data = read(write_long_csv(*(f"{name},0,{name},1" for name in cells)))
    assert data.ids.tolist() == expected
    assert data.variates == sorted(expected)


def test_similar_names_stay_distinct_and_are_counted(write_long_csv):
    data = read(write_long_csv("a,0,r,1", "a,0,R,2"))
    assert data.counts == {"variates with names that look alike, kept apart ('R', 'r')": 2}
    assert data.variates == ["R", "r"]


def test_match_compares_names_by_text():
    names = [7, "7", 7.0, "007", " a", "A", None, np.nan, True, 0.5, np.int32(3)]
    indices = match_names(names, ["a", "7", "True", "0.5", 3, 7, None])
    assert indices.tolist() == [1, 1, 1, -1, 0, -1, -1, -1, 2, 3, 4]
    assert match_names(pd.Series(["2", "9"]), range(3)).tolist() == [2, -1]
    assert match_names(np.array([1]), []).tolist() == [-1]
    assert match_names([], ["a"]).tolist() == []


def test_too_many_variates_or_classes_raise():
    codes = np.arange(MAX_VARIATES + 1)
    with pytest.raises(InputError, match=r"10,001 variates.*--variate"):
        read(pd.DataFrame({"id": 1, "time": 0, "variate": codes, "value": 1}))
    ids = codes[: MAX_CLASSES + 1]
    with pytest.raises(InputError, match=r"1,001 classes.*--target"):
        read(
            pd.DataFrame({"id": ids, "time": 0, "x": 1}),
            pd.DataFrame({"id": ids, "y": map("c{}".format, ids)}),
        )


def test_describe_summarizes_the_data(write_long_csv, write_file):
    events = write_long_csv("a,00:10,x,1", "a,00:20,x,3", "b,01:00,x,8", "b,00:30,y,-1", "b,00:40,y,")
    labels = write_file("id,died\na,0\nb,1\nc,1\n", "labels.csv")
    static = write_file("id,age,sex\na,1,f\n", "static.csv")
    summary = describe(read(events, labels, static=static))
    assert summary.pop("per_variate").values.tolist() == [["x", 3, 2, 1, 4, 8], ["y", 1, 1, -1, -1, -1]]
    assert summary.pop("counts")["empty values, left out"] == 1
    assert summary == {
        "observations": 3,
        "variates": 2,
        "points": 4,
        "empty_observations": 1,
        "groups": 0,
        "queries": 0,
        "queries_per_observation": None,
        "intervals": False,
        "time_kind": "elapsed",
        "time_span": (pd.Timedelta("10min"), pd.Timedelta("1h")),
        "features": {},
        "static": {"age": "number", "sex": "text"},
        "labels": {"died": {0: 1, 1: 2}},
    }
    assert describe(read(write_file("id,time,x\na,0,\n")))["time_span"] is None
