"""Tests of packed point columns against plain Python lists."""

from typing import NamedTuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cograph.data import Points
from cograph.data.points import expand_spans, split_into_chunks, split_spans

NUM_OBSERVATIONS = 5


class Row(NamedTuple):
    observation: int
    time: float
    variate: int
    value: float


observation_indices = st.integers(0, NUM_OBSERVATIONS - 1)
row_lists = st.lists(
    st.builds(Row, observation_indices, st.integers(-3, 3), st.integers(0, 2), st.integers(0, 9))
)


def pack_rows(rows):
    columns = np.array(rows, np.int64).reshape(-1, len(Row._fields)).T
    return Points.pack(*columns, NUM_OBSERVATIONS)


def unpack_rows(points):
    return [
        Row(*row) for row in zip(points.observation, points.time, points.variate, points.value, strict=True)
    ]


@given(row_lists)
def test_pack_is_a_stable_sort(rows):
    expected = sorted(rows, key=lambda row: (row.observation, row.time, row.variate))
    assert unpack_rows(pack_rows(rows)) == expected


@given(row_lists, st.lists(observation_indices))
def test_take_selects_and_renumbers_observations(rows, index):
    points = pack_rows(rows)
    expected = [
        row._replace(observation=new_index)
        for new_index, old_index in enumerate(index)
        for row in unpack_rows(points)
        if row.observation == old_index
    ]
    assert unpack_rows(points.take(np.array(index, np.int64))) == expected


@given(row_lists)
def test_where_filters_points_and_time_bounds_reflect_the_filter(rows):
    points = pack_rows(rows)
    filtered = points.where(points.value > 4)
    assert unpack_rows(filtered) == [row for row in unpack_rows(points) if row.value > 4]
    times_by_observation = [
        [row.time for row in unpack_rows(filtered) if row.observation == index] or [0]
        for index in range(NUM_OBSERVATIONS)
    ]
    first_time, last_time = filtered.get_time_bounds()
    assert first_time.tolist() == [min(times) for times in times_by_observation]
    assert last_time.tolist() == [max(times) for times in times_by_observation]


def test_chunks_are_filled_greedily():
    actual = split_into_chunks(np.array([3, 3, 9, 0, 0, 0, 0, 6]), max_points=6, max_observations=3)
    assert [chunk.tolist() for chunk in actual] == [[0, 1], [2], [3, 4, 5], [6, 7]]


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 20)), max_size=6), st.integers(1, 25))
def test_split_spans_cover_the_same_rows_in_bounded_parts(spans, max_points):
    start, size = np.array(spans, np.int64).reshape(-1, 2).T
    parts = [expand_spans(*part).tolist() for part in split_spans(start, start + size, max_points)]
    assert all(len(part) <= max_points for part in parts)
    assert [row for part in parts for row in part] == expand_spans(start, start + size).tolist()
