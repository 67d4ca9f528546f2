"""The segmentation of recordings into periods of one class."""

import copy
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from timed_data import copy_observations
from timed_models import get_timed_model

import cograph
from cograph import InputError, Observations
from cograph.data import Points


def make_recording(time, is_fast):
    values = np.sin(time * (0.2 + 0.9 * is_fast))
    return Observations.from_dense(values[None, :, None], time, variates=["x"])


def test_segments_cover_each_recording_and_change_where_the_labels_do(tmp_path):
    model, data = get_timed_model("bouts")
    model.save(tmp_path / "model")
    segments = cograph.load(tmp_path / "model").segments(data)
    assert list(segments) == ["id", "start_time", "time", "prediction", "probability"]
    assert segments["id"].tolist() == data.queries["id"].tolist()
    assert segments["prediction"].tolist() == data.y.tolist()
    assert segments["probability"].between(0.5, 1).all()
    delay = segments["start_time"] - data.queries["start_time"]
    assert delay.abs().max() <= 24
    assert abs(delay.mean()) < 10
    for _, recording in segments.groupby("id"):
        assert [0, *recording["time"]] == [*recording["start_time"], 1799]


def test_segment_much_shorter_than_any_in_training_is_detected():
    model, _ = get_timed_model("bouts")
    time = np.arange(900.0)
    segments = model.segments(make_recording(time, is_fast=abs(time - 450) < 50))
    assert segments["prediction"].tolist() == ["slow", "fast", "slow"]


def test_segment_spans_a_short_gap_but_not_a_long_one():
    model, _ = get_timed_model("bouts")
    time = np.r_[0:300, 400:700, 10**9 : 10**9 + 300].astype(float)
    segments = model.segments(make_recording(time, is_fast=False))
    assert segments[["start_time", "time"]].to_numpy().tolist() == [[0, 699], [10**9, 10**9 + 299]]


@pytest.mark.parametrize("task", ["bouts", "phases"])
@pytest.mark.filterwarnings("ignore:.*appears to be truncated")
def test_recording_has_no_segment_without_points_and_one_with_a_single_point(task):
    model, data = get_timed_model(task)
    points = Points.pack([1], [7.0], [0], [0.5], 2)  # the first of two recordings has no point
    recordings = copy_observations(data[:2], points, y=None, queries=None)
    with pytest.warns(UserWarning, match="far shorter") if task == "bouts" else nullcontext():
        segments = model.segments(recordings)
    assert segments[["id", "start_time", "time"]].to_numpy().tolist() == [[1, 7, 7]]
    assert model.segments(recordings[:1]).empty
    assert model.segments(recordings[:0]).empty


def test_timeline_classifier_has_segments():
    model, data = get_timed_model("phases")
    segments = model.segments(data)
    assert segments["prediction"].tolist() == list(pd.unique(data.y)) * len(data)
    assert np.abs(segments["start_time"] - np.tile([0, 8, 16], len(data))).max() < 3


def test_segments_use_the_threshold():
    model, data = get_timed_model("bouts")
    segments = copy.deepcopy(model).set_threshold(0).segments(data)
    assert set(segments["prediction"]) == {"slow"}


def test_classifier_of_whole_observations_cannot_segment(small_model, small):
    with pytest.raises(InputError, match="trained on intervals"):
        small_model.segments(small)
