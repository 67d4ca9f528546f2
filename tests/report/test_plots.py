"""The explanation, graph and forecast plots."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.collections import LineCollection, PathCollection
from planted import VARIATES, get_fitted_model

import cograph
from cograph.data import INTER, INTRA
from cograph.report import plot_explanation, plot_forecast, plot_graph, save_figure
from cograph.transforms import TimeGraph

TOP_POINT_INDEX = 1235


def get_row_labels(figure):
    return [text.get_text() for text in figure.axes[0].get_yticklabels()]


def get_collections(axes, collection_type):
    return [collection for collection in axes.collections if isinstance(collection, collection_type)]


def make_dense_explanation(variate_count, time):
    """Return an explanation in which only the point at `TOP_POINT_INDEX` has a large contribution."""
    rng = np.random.default_rng(0)
    point_count = len(time)
    names = [f"a very long name that many of these variates have in common {n}" for n in range(variate_count)]
    table = pd.DataFrame(
        {"time": time, "variate": np.resize(names, point_count), "value": rng.random(point_count)}
    )
    table = table.assign(id=7, kind="point", explained="y", baseline=0.0, output=1.0)
    return table.assign(contribution=np.where(np.arange(point_count) == TOP_POINT_INDEX, 1.0, 1e-6))


def test_explanation_plot_draws_names_literally_and_changes_no_global_state(tmp_path):
    model, data = get_fitted_model("binary")
    table = model.explain(data[:2])
    initial_rc_params = dict(matplotlib.rcParams)
    figure = plot_explanation(table, "T1")
    save_figure(figure, tmp_path / "explanation.png")  # one of the names would raise if parsed as mathtext
    assert get_row_labels(figure)[0] == "$x$"
    assert set(get_row_labels(figure)) == {*VARIATES, "age", "ward"}
    totals_axes = figure.axes[1]
    totals = [bar.get_width() for bar in totals_axes.containers[0]]
    assert sum(totals) == pytest.approx(table.query("id == 'T1'")["contribution"].sum())
    assert [path.name for path in tmp_path.iterdir()] == ["explanation.png"]
    assert dict(matplotlib.rcParams) == initial_rc_params
    assert not pyplot.get_fignums()
    with pytest.raises(cograph.InputError, match="Pass id="):
        plot_explanation(table)


@pytest.mark.parametrize(
    ("time_dtype", "time_per_axis_unit"), [(float, 1), ("M8[s]", 86400), ("m8[s]", 3600)]
)
def test_dense_explanation_is_downsampled_and_keeps_its_top_point(time_dtype, time_per_axis_unit):
    time = np.arange(60_000).astype(time_dtype)
    figure = plot_explanation(make_dense_explanation(30, time), most=5)
    row_labels = get_row_labels(figure)
    assert len(set(row_labels)) == 6
    assert row_labels[-1] == "25 other variates"
    assert max(map(len, row_labels)) <= 30
    scatters = get_collections(figure.axes[0], PathCollection)
    assert sum(len(scatter.get_offsets()) for scatter in scatters) < 8_000
    top_x, _ = scatters[0].get_offsets()[-1]
    assert top_x == pytest.approx(TOP_POINT_INDEX / time_per_axis_unit)


def test_graph_plot_draws_the_same_neighbors_from_ranges_and_from_edges(tmp_path):
    _, data = get_fitted_model("multiclass")
    focus = 9
    explicit_graph = TimeGraph(k=5, edges=True)(data[0])
    for graph in (explicit_graph, TimeGraph(k=5)(data[0])):
        figure = plot_graph(graph, data.variates, focus=focus)
        _, intra_lines, _, inter_lines = get_collections(figure.axes[0], LineCollection)
        for relation, focus_lines in ((INTRA, intra_lines), (INTER, inter_lines)):
            source, target = explicit_graph[relation].edge_index
            expected_times = graph["point"].time[source[(target == focus) & (source != focus)]]
            actual_times = [line[0, 0] for line in focus_lines.get_segments()]
            assert sorted(actual_times) == sorted(expected_times.tolist())
    save_figure(figure, tmp_path / "graph.svg")
    assert get_row_labels(figure) == data.variates
    with pytest.raises(cograph.InputError, match="one observation"):
        plot_graph(data.collate([0, 1]))


def test_forecast_plot_draws_history_predictions_and_interval(tmp_path):
    model, data = get_fitted_model("forecast")
    table = model.forecast(data[:2], quantiles=[0.05, 0.5, 0.95])
    variates = VARIATES[1:]
    figure = plot_forecast(data, table, "T1", variates=variates)
    save_figure(figure, tmp_path / "forecast.pdf")
    assert [axes.get_title("left") for axes in figure.axes] == variates
    legend_labels = [text.get_text() for text in figure.legends[0].texts]
    assert legend_labels == ["history", "forecast", "90% prediction interval"]

    axes = figure.axes[0]
    history_line, forecast_line = axes.lines
    history = data[[1]].to_frame().query("variate == '$x$'")
    forecast = table.query("id == 'T1' and variate == '$x$'")
    assert history_line.get_ydata().tolist() == history["value"].tolist()
    assert forecast_line.get_ydata().tolist() == forecast["prediction"].tolist()
    _, interval_y = axes.collections[0].get_paths()[0].vertices.T
    assert interval_y.min() == forecast["q0.05"].min()
    assert interval_y.max() == forecast["q0.95"].max()
