"""Time grids, resampling onto them, and the temporal features of points."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_graphs import BATCH_STRATEGY

from cograph.data import POINT, moments_of, readings_of, series_of, to_graph
from cograph.ops import compute_temporal_features, resample_points
from cograph.transforms import TimeGraph


def resample_graph(graph, num_variates=1, **grid_options):
    """Return the grid times, the resampled values `[M, V]` and the resampling index."""
    series = series_of(graph, num_variates)
    grid = moments_of(graph, **grid_options)
    resampling = readings_of(graph, series, grid)
    values = resample_points(graph[POINT].x[series.order], resampling).squeeze(2)
    return grid.time.tolist(), values, resampling


def test_sparse_points_are_interpolated():
    time, values, resampling = resample_graph(to_graph([14, 10], [0, 0], [8, 0]), num_variates=2)
    assert time == [10, 11, 12, 13, 14]
    assert values.T.tolist() == [[0, 2, 4, 6, 8], [0] * 5]
    assert resampling.distance.T.tolist() == [[0, 1, 2, 1, 0], [np.inf] * 5]


def test_dense_points_are_averaged():
    _, values, _ = resample_graph(to_graph(range(21), [0] * 21, np.arange(21) == 7), step=10.0)
    assert values.squeeze(1).tolist() == pytest.approx([0, 1 / 11, 0])


def test_causal_grid_carries_the_last_point_forward():
    graph = TimeGraph(causal=True)(to_graph([0, 1.5, 3], [0, 1, 0], [2, 5, 8]))
    _, values, _ = resample_graph(graph, num_variates=2)
    assert values.T.tolist() == [[2, 2, 2, 8], [0, 0, 5, 5]]


def test_fixed_grid_size_rescales_the_step():
    assert moments_of(to_graph([1, 2, 9], [0] * 3, [0] * 3), count=5).time.tolist() == [1, 3, 5, 7, 9]


def test_long_time_delta_is_clipped_to_32_steps():
    time = moments_of(to_graph([0, 1e12, 1e12 + 2], [0] * 3, [0] * 3)).time
    assert time.tolist() == [*range(32), 1e12, 1e12 + 1, 1e12 + 2]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(BATCH_STRATEGY, st.booleans(), st.sampled_from([0.5, 1.0, 7.0]), st.none() | st.integers(1, 9))
def test_kernels_match_the_reference_implementations(batch, causal, step, grid_size):
    batch = TimeGraph(causal=causal)(batch)
    series = series_of(batch, 3)
    grid = moments_of(batch, step, grid_size)
    resampling = readings_of(batch, series, grid)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cograph.ops.grid_lookup.can_use_kernel", lambda _: False)
        torch.testing.assert_close(resampling, readings_of(batch, series, grid))
    assert (resampling.stop - resampling.start).sum() == len(series.order)  # each point is in one bin

    x = torch.randn(len(series.order), 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    actual = resample_points(x, resampling)
    expected = resample_points(x.double(), resampling).float()  # float64 selects the reference
    torch.testing.assert_close(
        [actual, *torch.autograd.grad(actual.sin().sum(), x)],
        [expected, *torch.autograd.grad(expected.sin().sum(), x)],
        rtol=1e-4,
        atol=1e-5,
    )

    value = x[:, 0]
    change_scale = torch.linspace(0.1, 3, len(series.segments.causal))
    actual = compute_temporal_features(value.detach(), series.time, change_scale, series.segments)
    expected = compute_temporal_features(
        value, series.time, change_scale, series.segments
    )  # a gradient needs the reference
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_temporal_features_match_their_definitions():
    series = series_of(to_graph([0, 1, 3], [0] * 3, [0] * 3), 1)
    features = compute_temporal_features(
        torch.tensor([100.0, 104, 96]), series.time, torch.tensor([2.0]), series.segments
    )
    level, z_score, slope, steepness, log_spread, proximity = features.T.numpy()
    std = np.std([0, 2, -2])
    np.testing.assert_allclose(level, np.arcsinh([100, 104, 96]), rtol=1e-6)
    np.testing.assert_allclose(z_score, [0, 2 / std, -2 / std], atol=1e-3)
    np.testing.assert_allclose([slope, steepness], np.log(3) * np.array([[0, 1, -1], [0, 1, 1]]), rtol=1e-6)
    np.testing.assert_allclose(log_spread, np.log(std) / 2, atol=1e-3)
    np.testing.assert_allclose(proximity, [0, 1 / 2, 1 / 3])
