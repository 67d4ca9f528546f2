"""The Triton neighbour search, compared with the CPU sweep. These tests also run in Triton's interpreter."""

from itertools import batched

import pytest
import torch

from cograph.ops import find_neighbors

search = pytest.importorskip("cograph.ops.triton.search")
pytestmark = pytest.mark.gpu

TIME_DISTRIBUTIONS = {
    "continuous": lambda u: 48 * u - 24,
    "hours in days": lambda u: (24 * u).round() / 24,
    "unix tenths": lambda u: 1.7e9 + (100 * u).round() / 10,
    "signed zeros": lambda u: (4 * u - 2).round(),
    "deltas near the tolerance": lambda u: 1 + (200 * u).round() * 2.0**-52,
    "many magnitudes": lambda u: (u - 0.3).sign() * 10 ** (30 * u - 15),
}
RULES = [  # k, radius, intra_k, causal
    (30, -1, 0, 0),
    (1, -1, 1, 0),
    (4, -1, 3, 0),
    (5, -1, 2, 1),
    (30, -1, 0, 0),  # this observation has no points
    (0, 0.125, 0, 1),
    (0, 0, 5, 0),
    (10**12, -1, 10**12, 0),
]


def make_arguments(distribution, num_points, seed=0):
    generator = torch.Generator().manual_seed(seed)
    time = TIME_DISTRIBUTIONS[distribution](torch.rand(num_points, generator=generator, dtype=torch.float64))
    variate = torch.tensor([-3, 0, 1, 2**40])[torch.randint(4, (num_points,), generator=generator)]
    batch = torch.randint(len(RULES) - 1, (num_points,), generator=generator)
    tolerance = torch.tensor([0, 0, 1e-7, 0, 0, 0, 0.1, 0], dtype=torch.float64)
    return time, variate, batch + (batch >= 4), tolerance, torch.tensor(RULES, dtype=torch.float64)


def assert_matches_cpu(arguments, device, forbid_sync):
    device_arguments = [x.to(device) for x in arguments]
    with forbid_sync():
        actual_columns = search.find_neighbors(*device_arguments)
    intra, inter = find_neighbors(*arguments)
    expected_columns = intra.start, intra.stop, intra.query_order, inter.start, inter.stop, inter.query_order
    for actual, expected in zip(actual_columns, expected_columns, strict=True):
        assert actual.dtype == torch.int64
        assert torch.equal(actual.cpu(), expected)


@pytest.mark.parametrize("distribution", TIME_DISTRIBUTIONS)
def test_matches_the_cpu(distribution, device, forbid_sync):
    for num_points in (0, 1, 300, 5000, 200_000) if device.type == "cuda" else (300,):
        assert_matches_cpu(make_arguments(distribution, num_points), device, forbid_sync)


@pytest.mark.parametrize("num_points", [0, 1, 2])
def test_matches_the_cpu_with_few_points(num_points, device, forbid_sync):
    assert_matches_cpu(make_arguments("continuous", num_points), device, forbid_sync)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_invalid_values_give_in_bounds_ranges(device):
    time, variate, batch, tolerance, rule = make_arguments("continuous", 100)
    time[::7] = torch.nan
    time[1::9] = torch.inf
    batch[::5] = -4
    batch[1::5] = 99
    rule[2] = torch.nan
    columns = search.find_neighbors(*(x.to(device) for x in (time, variate, batch, tolerance, rule)))
    position = torch.arange(100, device=device)
    for start, stop, order in batched(columns, 3):
        assert ((start >= 0) & (start <= position) & (position < stop) & (stop <= 100)).all()
        assert torch.equal(order.sort().values, position)
