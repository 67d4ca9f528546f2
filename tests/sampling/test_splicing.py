"""Spliced training examples."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cograph.data import POINT, QUERY, Observations, Points, QueryTimes, expand_queries
from cograph.preprocessing import Preprocessor
from cograph.sampling.batch_source import ObservationBatchSource
from cograph.sampling.context import CausalSequence
from cograph.sampling.splicing import ResizedBatchSource, SplicedBatchSource

ID_STRIDE = 1_000


def make_source(lengths, query_step=1, context_points=1_000, seed=0):
    """Return irregular recordings whose values and targets are `ID_STRIDE * observation + point index`."""
    observation_index = np.arange(len(lengths)).repeat(lengths)
    point_index = np.concatenate([np.arange(length) for length in lengths])
    time = point_index + np.random.default_rng(seed).uniform(0, 0.9, len(point_index))
    value = ID_STRIDE * observation_index + point_index
    points = Points.pack(observation_index, time, np.zeros_like(value), value, len(lengths))
    has_query = point_index % query_step == 0
    queries = QueryTimes(observation_index[has_query], time[has_query])
    data = Observations(points, np.arange(len(lengths)), ["x"], y=value[has_query], queries=queries)
    policy = CausalSequence(context_points)
    chunks = policy.merge_contexts(policy.select_contexts(expand_queries(data))[0])
    inputs = replace(Preprocessor.fit(data, "rank").transform(chunks), query_format="queries")
    y = torch.from_numpy(chunks.y)
    return ObservationBatchSource(inputs, y, weight=2.0 * y)


def decode_values(source, x):
    """Return the value of the data whose scaled value is nearest to each row of `x`."""
    points = source.inputs.data.storage
    scaled_values = source.inputs.preprocessor.scaler.transform("rank", points.value, points.variate)
    return points.value[np.abs(x.numpy() - scaled_values).argmin(axis=1)]


@settings(max_examples=15, deadline=None)
@given(
    lengths=st.lists(st.integers(2, 60), min_size=1, max_size=4),
    query_step=st.integers(1, 7),
    context_points=st.sampled_from([8, 1_000]),
    block_length=st.floats(1, 50),
    seed=st.integers(0, 100),
)
def test_each_query_keeps_its_latest_point_target_and_weight(
    lengths, query_step, context_points, block_length, seed
):
    source = make_source(lengths, query_step, context_points, seed)
    indices = np.arange(len(source.sizes))
    spliced_source = SplicedBatchSource(source, indices, 0.8, block_length)
    batch = spliced_source.build_batch(indices, np.random.default_rng(seed))
    assert batch.num_graphs == len(indices)
    assert torch.equal(batch.weight, 2.0 * batch.y)
    values = decode_values(source, batch[POINT].x)
    for index, observation in enumerate(source.inputs.data.rows):
        is_point = (batch[POINT].batch == index).numpy()
        is_query = batch[QUERY].batch == index
        time = batch[POINT].time[is_point]
        assert time[0] == 0
        assert (time.diff() > 0).all()
        assert (values[is_point] // ID_STRIDE == observation).all()
        latest_point = torch.searchsorted(time, batch[QUERY].time[is_query], right=True) - 1
        assert values[is_point][latest_point.numpy()].tolist() == batch.y[is_query].tolist()


def test_unspliced_examples_are_those_of_the_source():
    source = make_source([30, 2, 50], query_step=3, context_points=16)
    indices = np.array([3, 0, 0, 1, 2])
    rng = np.random.default_rng(0)
    expected = source.build_batch(indices, rng)
    actual = SplicedBatchSource(source, np.arange(len(source.sizes)), 0.0, 5).build_batch(indices, rng)
    torch.testing.assert_close(actual.to_dict(), expected.to_dict())


def test_elapsed_time_does_not_predict_the_position_in_the_observation():
    source = make_source([100])
    indices = np.zeros(300, np.int64)
    batch = SplicedBatchSource(source, indices[:1], 1.0, 20).build_batch(indices, np.random.default_rng(0))
    assert abs(np.corrcoef(batch[QUERY].time, batch.y)[0, 1]) < 0.1
    assert np.histogram(batch.y, 5)[0] / len(batch.y) == pytest.approx(0.2, abs=0.03)
    assert len(batch.y) / len(indices) == pytest.approx(100, rel=0.1)


def test_blocks_come_from_all_training_chunks_of_the_observation_and_no_others():
    source = make_source([60], context_points=10)  # the chunks have the queries 0 to 18, 19 to 28, ...
    spliced_source = SplicedBatchSource(source, np.array([0, 3]), 1.0, 4)
    batch = spliced_source.build_batch(np.zeros(100, np.int64), np.random.default_rng(0))
    assert set(batch.y.tolist()) == {*range(19), *range(39, 49)}


def make_window_source(lengths):
    """Return windows of consecutive steps, in which each value is the step's index."""
    time = np.concatenate([np.arange(length, dtype=float) for length in lengths])
    points = Points.pack(np.arange(len(lengths)).repeat(lengths), time, 0 * time, time, len(lengths))
    queries = QueryTimes(np.arange(len(lengths)), np.array(lengths) - 1.0)
    data = Observations(points, np.arange(len(lengths)), ["x"], queries=queries)
    return ObservationBatchSource(replace(Preprocessor.fit(data, "rank").transform(data), query_format="end"))


def test_resized_windows_are_consecutive_points_with_unrelated_durations():
    lengths = [20, 60]
    source = make_window_source(lengths)
    indices = np.arange(400) % 2
    resized_source = ResizedBatchSource(source, np.array([19.0, 59.0]), 1.0)
    batch = resized_source.build_batch(indices, np.random.default_rng(0))
    assert abs(np.corrcoef(batch.end, indices)[0, 1]) < 0.1
    assert batch.end.min() < 10 and batch.end.max() > 70
    for index in range(20):
        graph = batch[index]
        values = decode_values(source, graph[POINT].x)
        assert graph[POINT].time.tolist() == list(range(int(graph.end) + 1))
        assert (np.diff(values) % lengths[index % 2] == 1).all()


def test_unresized_windows_are_those_of_the_source():
    source = make_window_source([20, 0, 1, 60])
    rng = np.random.default_rng(0)
    expected = source.build_batch(np.arange(4), rng)
    actual = ResizedBatchSource(source, np.array([5.0]), 0.0).build_batch(np.arange(4), rng)
    torch.testing.assert_close(actual[POINT].to_dict(), expected[POINT].to_dict())
    assert actual.end.tolist() == [19, 0, 0, 59]
