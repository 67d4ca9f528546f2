"""The timeline plot and the data behind it."""

import numpy as np
import pandas as pd
import pytest
from planted import get_fitted_model
from scipy.special import expit
from timed_data import copy_observations, truncate_observations
from timed_models import get_timed_model

from cograph import InputError
from cograph.data import Points
from cograph.report import plot_explanation, plot_timeline, save_figure
from cograph.report.formatting import format_reading
from cograph.report.timeline import draw_timeline
from cograph.report.timeline_data import compute_timeline


def get_texts(figure):
    return {text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))}


def test_first_alert_is_explained_and_risk_threshold_and_labels_are_drawn():
    model, data = get_timed_model("risk")
    observation = data[[3]]
    timeline = compute_timeline(model, data, 3)
    _, risk = model.predict_proba(observation).T
    first_alert = np.argmax(risk > model.threshold_)
    assert timeline.explained_time.tolist() == [first_alert]
    assert timeline.explanation["time"].max() <= first_alert
    assert expit(timeline.explanation["output"][0]) == pytest.approx(risk[first_alert], abs=1e-4)

    figure = draw_timeline(timeline)
    readings_axes, predictions_axes, *_ = figure.axes
    risk_line, threshold_line, *_ = predictions_axes.lines
    np.testing.assert_allclose(risk_line.get_xydata(), np.column_stack([np.arange(24), risk]))
    assert threshold_line.get_ydata()[0] == model.threshold_
    assert predictions_axes.get_xlim() == readings_axes.get_xlim()
    shaded_widths = [path.get_extents().width for path in predictions_axes.collections[0].get_paths()]
    assert sum(shaded_widths) == observation.y.sum()
    extremes = observation.to_frame().groupby("variate")["value"].agg(["min", "max"]).to_numpy().ravel()
    assert set(map(format_reading, extremes)) <= get_texts(figure)


def test_every_sets_the_step_between_predictions():
    model, data = get_timed_model("risk")
    timeline = compute_timeline(model, data, 0, every=4, at="9.5")
    assert (np.diff(timeline.predictions["time"]) == 4).all()


def test_queries_crop_the_plot_and_a_single_query_selects_the_explained_time():
    model, data = get_timed_model("risk")
    queries = pd.DataFrame({"id": [0, 9, 0, 1], "time": [14, 2, 11, 5]})
    cropped = compute_timeline(model, data, 0, queries)
    assert cropped.predictions["time"].tolist() == [11, 14]
    assert cropped.readings["time"].between(11, 14).all()
    assert draw_timeline(cropped).axes[0].get_xlim() == pytest.approx((11, 14), abs=0.1)

    single_query = compute_timeline(model, data, 1, queries)
    assert single_query.explained_time.tolist() == [5]
    assert len(single_query.predictions) == 24


def test_unlabeled_observation_is_predicted_at_its_readings():
    model, data = get_timed_model("risk")
    timeline = compute_timeline(model, truncate_observations(data, 99), 0, at=-5)
    assert timeline.predictions["time"].tolist() == sorted(set(data[[0]].get_points().time))
    assert "positive label" not in get_texts(draw_timeline(timeline))


def test_regressor_is_explained_at_its_last_prediction():
    model, data = get_timed_model("amount")
    observation = data[:1]
    readings_axes, predictions_axes, *_ = plot_timeline(model, observation).axes
    assert model.predict(observation).argmax() != 23
    assert readings_axes.get_title("left").startswith("At 23 (the last prediction)")
    _, label_markers, *_ = predictions_axes.lines
    assert label_markers.get_ydata().tolist() == observation.y.tolist()


def test_segments_are_drawn_and_the_explained_window_is_centered():
    model, data = get_timed_model("bouts")
    timeline = compute_timeline(model, data, 1, at=1000)
    pd.testing.assert_frame_equal(timeline.segments, model.segments(data[[1]]))
    assert timeline.explanation["time"].agg(["min", "max"]).tolist() == pytest.approx([976, 1024], abs=1)
    assert {"segments", "labels", "slow", "fast", "input window"} <= get_texts(draw_timeline(timeline))


def test_class_names_are_drawn_literally(tmp_path):
    model, data = get_timed_model("phases")
    alternating_data = copy_observations(data, y=np.resize(model.classes_, len(data.y)))
    figure = plot_timeline(model, alternating_data, 0, title="$\\broken{$")
    save_figure(figure, tmp_path / "timeline.png")
    assert {text.get_text() for text in figure.legends[0].texts} == set(model.classes_)


def test_long_observation_is_downsampled_and_keeps_its_spike():
    model, data = get_timed_model("risk")
    point_count = 12_000
    index = np.arange(point_count)
    value = np.random.default_rng(0).normal(size=point_count)
    value[7_777] = 6.5
    points = Points.pack(np.zeros(point_count, int), index / 4, index % 3, value, 1)
    figure = plot_timeline(model, copy_observations(data[:1], points, y=None, queries=None), every=1, at=20)
    assert "6.5" in get_texts(figure)
    assert max(len(line.get_xdata()) for line in figure.axes[0].lines) <= 600


def test_invalid_arguments_raise_input_error():
    model, data = get_timed_model("risk")
    first_is_empty = copy_observations(data, data.get_points().where(data.get_points().observation > 0))
    for call, message in [
        (lambda: plot_timeline(model, data), "Pass id="),
        (lambda: plot_timeline(model, first_is_empty, 0), "no readings"),
        (lambda: plot_timeline(model, data, 0, output="maybe"), "no class or target"),
        (lambda: plot_timeline(model, data, 0, at="soon"), "soon"),
        (lambda: plot_timeline(model, data, 0, queries=data[1:].queries), "`queries` has no row"),
        (lambda: plot_timeline(*get_fitted_model("forecast"), "T1"), "The forecaster has its own"),
        (lambda: plot_explanation(model.explain(data, queries=data.queries[:2])), "one query_time"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
