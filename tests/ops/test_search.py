"""The neighbour search, compared with a brute-force search."""

from typing import NamedTuple

import pytest
import torch
from brute_force import edges_to_mask, find_neighbors_brute_force
from hypothesis import given, settings
from hypothesis import strategies as st

from cograph.errors import InputError
from cograph.ops import Ranges, find_neighbors, ranges_to_edges

RADIUS_COLUMN = 1
rules = st.tuples(  # k, radius, intra_k, causal
    st.integers(1, 9),
    st.sampled_from([-1, -1, -1, 0, 1, 2.5, float("inf")]),
    st.integers(0, 4),
    st.booleans(),
)
whole_hours = st.integers(-5, 20).map(float)
mixed_times = whole_hours | st.integers(-5000, 20_000).map(lambda n: n / 1000)


class Point(NamedTuple):
    observation: int
    time: float
    variate: int


class SearchArguments(NamedTuple):
    time: torch.Tensor
    variate: torch.Tensor
    batch: torch.Tensor
    tolerance: torch.Tensor
    rule: torch.Tensor


def make_point_lists(times):
    return st.lists(st.builds(Point, st.integers(0, 2), times, st.integers(0, 3)), max_size=40)


def make_arguments(points, rule, tolerance=0.0):
    batch, time, variate = torch.tensor(points, dtype=torch.float64).reshape(-1, 3).unbind(1)
    rule = torch.tensor(rule, dtype=torch.float64).reshape(-1, 4)
    tolerance = torch.full((len(rule),), tolerance, dtype=torch.float64)
    return SearchArguments(time, variate.long(), batch.long(), tolerance, rule)


def find_neighbor_masks(arguments):
    """Return the intra and inter relations of `find_neighbors` as `[N, N]` masks."""
    num_points = len(arguments.time)
    return [edges_to_mask(ranges_to_edges(ranges), num_points) for ranges in find_neighbors(*arguments)]


@settings(max_examples=300)
@given(
    make_point_lists(mixed_times),
    st.lists(rules, min_size=4, max_size=4),
    st.sampled_from([0, 0, 0.2504]),
    st.booleans(),
)
def test_search_equals_brute_force(points, rule, tolerance, presorted):
    arguments = make_arguments(sorted(points) if presorted else points, rule, tolerance)
    for actual, expected in zip(
        find_neighbor_masks(arguments), find_neighbors_brute_force(*arguments), strict=True
    ):
        assert torch.equal(actual, expected)
    for ranges in find_neighbors(*arguments):
        assert (ranges.start.diff() >= 0).all()
        assert (ranges.stop.diff() >= 0).all()


@given(make_point_lists(mixed_times), st.sampled_from([1, -1, 10**15]))
def test_orders_are_stable_sorts_for_any_codes(points, code_spacing):
    arguments = make_arguments(points, [(3, -1, 0, 0)] * 3)
    arguments.variate.mul_(code_spacing)
    intra, inter = find_neighbors(*arguments)
    intra_keys = [(point.observation, point.variate * code_spacing, point.time) for point in points]
    inter_keys = [(point.observation, point.time) for point in points]
    rows = range(len(points))
    assert intra.query_order.tolist() == intra.key_order.tolist() == sorted(rows, key=intra_keys.__getitem__)
    assert inter.query_order.tolist() == sorted(rows, key=inter_keys.__getitem__)
    actual_intra, _ = find_neighbor_masks(arguments)
    expected_intra, _ = find_neighbors_brute_force(*arguments)
    assert torch.equal(actual_intra, expected_intra)


@given(make_point_lists(whole_hours), rules, st.sampled_from([0, 19_000.0]))
def test_graph_is_invariant_to_the_time_unit(points, rule, origin):
    in_hours = make_arguments(points, [rule] * 3)
    in_days = make_arguments(points, [rule] * 3)._replace(time=in_hours.time / 24 + origin)
    in_days.rule[:, RADIUS_COLUMN] /= 24
    assert all(map(torch.equal, find_neighbor_masks(in_hours), find_neighbor_masks(in_days)))


def test_ties_are_included():
    arguments = make_arguments([Point(0, 7, variate) for variate in range(40)], [(30, -1, 0, 0)])
    intra, inter = find_neighbor_masks(arguments)
    assert inter.all()
    assert torch.equal(intra, torch.eye(40, dtype=torch.bool))


@pytest.mark.parametrize("num_observations", [0, 2])
def test_empty_input_gives_no_edges(num_observations):
    for ranges in find_neighbors(*make_arguments([], [(30, -1, 0, 0)] * num_observations)):
        assert ranges_to_edges(ranges).shape == (2, 0)


def test_arguments_are_not_modified():
    arguments = make_arguments([Point(0, 1e9, 2), Point(0, 5, 1)], [(1, -1, 0, 0)])
    copies = [tensor.clone() for tensor in arguments]
    find_neighbors(*arguments)
    assert all(map(torch.equal, arguments, copies))


def test_search_handles_a_million_points():
    position = torch.arange(1_000_000)
    rule = torch.tensor([[5.0, -1, 3, 0]])
    intra, inter = find_neighbors(position.double(), position % 4, position * 0, torch.zeros(1), rule)
    assert torch.equal(inter.start, (position - 2).clamp(0, len(position) - 5))
    assert (inter.stop - inter.start == 5).all()
    assert (intra.stop - intra.start == 3).all()


@pytest.mark.parametrize(
    ("point", "rule", "message"),
    [
        (Point(0, float("nan"), 0), (3, -1, 0, 0), "finite"),
        (Point(0, float("-inf"), 0), (3, -1, 0, 0), "finite"),
        (Point(1, 0, 0), (3, -1, 0, 0), "batch must be"),
        (Point(-1, 0, 0), (3, -1, 0, 0), "batch must be"),
        (Point(0, 0, 0), (0, -1, 0, 0), "k of at least 1"),
    ],
)
def test_invalid_values_raise(point, rule, message):
    with pytest.raises(InputError, match=message):
        find_neighbors(*make_arguments([Point(0, 1, 0), point], [rule]))


def test_ranges_to_edges_applies_the_orders():
    ranges = Ranges(*map(torch.tensor, ([0, 2, 2], [2, 2, 3], [2, 0, 1], [1, 2, 0])))
    assert ranges_to_edges(ranges).tolist() == [[1, 2, 0], [2, 2, 1]]
