"""The plots of a survival model: one subject's changing curve, and calibration against Kaplan-Meier."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.special import betaincinv

from cograph.data import Observations, QueryTimes
from cograph.errors import InputError, format_names
from cograph.estimators import CoFormerSurvival
from cograph.io import match_names, read_query_times
from cograph.metrics import Evaluation
from cograph.metrics.confidence_intervals import TAIL_PROBABILITY
from cograph.metrics.survival import CensoredSample
from cograph.postprocessing.hazards import compute_incidence
from cograph.report import style
from cograph.report.downsampling import downsample_uniform
from cograph.report.figures import create_figure, set_axes_title, set_figure_title, style_axes
from cograph.report.formatting import format_name, format_percent, format_variate_count
from cograph.report.scales import configure_time_axis, to_axis_coordinates

MAX_CURVES = 6
MAX_QUERIES = 200
MAX_VARIATES = 4
MAX_PLOTTED_READINGS = 2_000  # of each variate
CURVE_STEPS = 60
EVENTS_PER_BIN = 100  # landmarks with an event, of which each subject has several
BIN_COUNT_LIMITS = (3, 8)


def plot_survival(model: CoFormerSurvival, data: Observations, id: Any = None, queries: Any = None) -> Figure:
    """Plot how one subject's survival curve changes as its readings arrive.

    The panels show the curves from up to 6 query times, the risk within the longest horizon at every query,
    and the 4 variates that contribute most to the last prediction.

    Args:
        model: A fitted survival model.
        data: The observations. If they have labels, the end of follow-up is marked, and is no query time.
        id: The subject. It is optional if `data` has only one.
        queries: A table of `id` and `time`. The default is `data.queries`, or else the times of up to 200
            of the subject's readings.

    Raises:
        InputError: If `id` is not in `data`, or the subject has no query.
    """
    predictor = model.get_predictor()
    task = predictor.task
    data = predictor.enforce_schema(data)
    query_times = select_subject_queries(model, data, id, queries)
    subject = data[query_times.observation[:1]]
    time = query_times.time
    query_times = QueryTimes(np.zeros(len(time), np.int64), time)
    horizon = task.horizons[-1]
    predictor.check_horizons([horizon])
    durations = np.linspace(0, horizon, CURVE_STEPS + 1)
    hazards = predictor.predict(predictor.expand_queries(subject, query_times))
    risk = compute_incidence(hazards, task.edges, durations)

    def convert_times(times: np.ndarray) -> np.ndarray:
        return to_axis_coordinates(pd.Series(subject.decode_times(times)))

    readings = subject.to_frame()
    variates = _rank_variates(model, subject, query_times.take([-1]))
    plotted_variates = variates[:MAX_VARIATES]
    height_ratios = [2.6, 1.4] + [0.8] * len(plotted_variates)
    figure = create_figure(9, 1 + sum(height_ratios))
    panels = [
        style_axes(axes)
        for axes in figure.subplots(len(height_ratios), sharex=True, height_ratios=height_ratios)
    ]
    curve_axes, risk_axes, *variate_panels = panels
    set_figure_title(
        figure,
        f"Subject {format_name(subject.ids[0])}{format_variate_count(len(plotted_variates), len(variates))}",
    )

    curve_rows = np.unique(
        time.searchsorted(np.linspace(time[0], time[-1], MAX_CURVES)).clip(max=len(time) - 1)
    )
    colors = colormaps["viridis"](np.linspace(0.75, 0, len(curve_rows)))
    for row, color in zip(curve_rows, colors, strict=True):
        x = convert_times(time[row] + durations)
        curve_axes.plot(x, 1 - risk[row].sum(axis=0), color=color, marker="o", markevery=[0], markersize=4)
    set_axes_title(curve_axes, "Probability of no event, as predicted at each dot")
    curve_axes.set_ylim(max(curve_axes.get_ylim()[0], -0.03), None)

    for cause_index, name in enumerate(task.output_names):
        color = style.RED if len(task.output_names) == 1 else f"C{cause_index}"
        risk_axes.plot(
            convert_times(time), risk[:, cause_index, -1], ".-", color=color, label=f" {format_name(name)}"
        )
    title = f"Risk within {task.horizon_labels[-1]}"
    set_axes_title(risk_axes, f"{title}: {format_percent(min(risk[-1, :, -1].sum(), 1))} at the last query")
    risk_axes.set_ylim(0, None)
    if len(task.output_names) > 1:
        for text in risk_axes.legend(frameon=False, fontsize=8, loc="upper right").get_texts():
            text.set(**style.LITERAL_TEXT)
    for axes in (curve_axes, risk_axes):
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    for axes, variate in zip(variate_panels, plotted_variates, strict=True):
        _draw_readings(axes, readings[readings["variate"] == variate])
        set_axes_title(axes, format_name(variate))
    if outcome := _get_outcome(model, subject):
        name, end = outcome
        (x,) = convert_times(np.array([end]))
        for axes in panels:
            axes.axvline(x, color=style.GRAY, linewidth=0.8, linestyle="--")
        curve_axes.text(x, 0.06, f" {name}", transform=curve_axes.get_xaxis_transform(), **style.SMALL_TEXT)
    configure_time_axis(panels[-1], pd.Series(subject.decode_times(time)))
    return figure


def select_subject_queries(
    model: CoFormerSurvival, data: Observations, id: Any, queries: Any, last_time: Any = None
) -> QueryTimes:
    """Return the sorted queries of `id`, or else its readings' times, up to any `last_time`."""
    (index,) = match_names([data.ids[0] if id is None else id], data.ids)
    if index < 0 or (id is None and len(data) > 1):
        raise InputError(f"id must be one of {format_names(data.ids)}; got {id!r}.")
    subject = data[[index]]
    query_times = data.query_times if queries is None else read_query_times(queries, data)
    if query_times is None:
        time = _select_reading_times(model, subject)
    else:
        time = np.unique(query_times.time[query_times.observation == index])
    if last_time is not None:
        (end,) = read_query_times({"id": [str(subject.ids[0])], "time": [last_time]}, subject).time
        time = np.append(time[time < end], end)
    if not len(time):
        raise InputError(
            f"The subject {str(subject.ids[0])!r} has no query, and no reading during follow-up."
        )
    return QueryTimes(np.full(len(time), index), time)


def plot_survival_calibration(evaluation: Evaluation, cause: Any = None) -> Figure:
    """Plot the predicted risk against the Kaplan-Meier risk, in groups of rising risk, for each horizon.

    With competing risks, the observed risk is the Aalen-Johansen estimate. A bar is a 95% interval for the
    number of subjects in the group.

    Args:
        evaluation: The result of `evaluate` for a survival model.
        cause: One of `evaluation.names`. The default is the first.

    Raises:
        InputError: If `evaluation` is not a survival model's, or has no such `cause`.
    """
    if not evaluation.horizons:
        raise InputError(f"evaluation must be that of a survival model; got that of a {evaluation.kind}.")
    (cause_index,) = match_names([evaluation.names[0] if cause is None else cause], evaluation.names)
    if cause_index < 0:
        raise InputError(f"cause must be one of {format_names(evaluation.names)}; got {cause!r}.")
    figure = create_figure(3.3 * len(evaluation.horizons), 3.3)
    panels = figure.subplots(1, len(evaluation.horizons), squeeze=False)[0]
    for index, (label, horizon) in enumerate(evaluation.horizons.items()):
        axes = style_axes(panels[index])
        table = compute_calibration(evaluation, cause_index, index, horizon)
        errors = (table["observed"] - table["low"], table["high"] - table["observed"])
        axes.errorbar(
            table["predicted"],
            table["observed"],
            errors,
            fmt="o-",
            color=style.BLUE,
            markersize=4,
            elinewidth=0.8,
        )
        limit = 1.05 * table.to_numpy().max(initial=0.01)
        axes.plot([0, limit], [0, limit], color=style.GRAY, linewidth=0.8, linestyle="--")
        axes.set(xlim=(0, limit), ylim=(-0.02 * limit, limit))
        axes.locator_params(nbins=5)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        axes.set_xlabel("predicted risk", fontsize=9)
        set_axes_title(axes, f"Within {label}")
    panels[0].set_ylabel(
        "Kaplan-Meier risk" if len(evaluation.names) == 1 else "Aalen-Johansen risk", fontsize=9
    )
    return figure


def compute_calibration(
    evaluation: Evaluation, cause_index: int, horizon_index: int, horizon: float
) -> pd.DataFrame:
    """Return `predicted`, `observed`, `low` and `high` for each risk group that reaches `horizon`."""
    y = evaluation.truth
    risk = evaluation.predicted[:, cause_index, horizon_index]
    event_count = ((y[:, 1] == cause_index + 1) & (y[:, 0] <= horizon)).sum()
    bin_count = int(np.clip(event_count // EVENTS_PER_BIN, *BIN_COUNT_LIMITS))
    bin_index = np.quantile(risk, np.linspace(0, 1, bin_count + 1)[1:-1]).searchsorted(risk)
    rows = []
    for code in np.unique(bin_index):
        mask = bin_index == code
        sample = CensoredSample(y[mask])
        if horizon > sample.max_time:
            continue
        observed = min(sample.estimate_incidence(cause_index + 1, np.array([horizon])).item(), 1)
        is_known = (sample.duration >= horizon) | (sample.cause > 0)
        size = len(np.unique(evaluation.clusters[mask][is_known]))
        low, high = betaincinv(
            size * observed + 0.5, size * (1 - observed) + 0.5, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]
        )
        rows.append((risk[mask].mean(), observed, min(low, observed), max(high, observed)))
    return pd.DataFrame(rows, columns=["predicted", "observed", "low", "high"], dtype=float)


def _select_reading_times(model: CoFormerSurvival, subject: Observations) -> np.ndarray:
    """Return up to `MAX_QUERIES` times: any known start of follow-up, and the readings during it."""
    time = subject.get_points().time
    entry = 0.0 if model.model_.task.encoder.starts_at_zero else None
    if subject.y is not None and "entry_time" in subject.columns:
        entry = float(subject.y[0, 2])
    time = np.unique(time if entry is None else np.append(time, entry).clip(min=entry))
    if outcome := _get_outcome(model, subject):
        _, end = outcome
        time = time[time < end]
    return time[downsample_uniform(len(time), MAX_QUERIES)]


def _rank_variates(model: CoFormerSurvival, subject: Observations, query: QueryTimes) -> list[Any]:
    """Return the subject's variates, from the one that contributes most to the prediction at `query`."""
    explanation = copy.copy(model).set_params(check_units=False).explain(subject, queries=query)
    totals = (
        explanation[explanation["kind"] == "point"].groupby("variate", observed=True)["contribution"].sum()
    )
    return list(totals.abs().sort_values(ascending=False, kind="stable").index)


def _get_outcome(model: CoFormerSurvival, subject: Observations) -> tuple[str, float] | None:
    """Return the name of the subject's outcome and its time, if it is labelled."""
    if subject.y is None or "event_time" not in subject.columns:
        return None
    event, end = subject.y[0, :2]
    task = model.model_.task
    (cause,) = task.encoder.encode_events(np.array([event], object))
    return format_name(task.output_names[cause - 1]) if cause else "censored", float(end)


def _draw_readings(axes: Axes, readings: pd.DataFrame) -> None:
    readings = readings.iloc[downsample_uniform(len(readings), MAX_PLOTTED_READINGS)]
    x = to_axis_coordinates(readings["time"])
    values = readings["value"].infer_objects()
    if values.dtype.kind == "f":
        axes.plot(x, values, ".-", color=style.BLUE, linewidth=0.6, markersize=4)
        return
    codes, states = pd.factorize(values, sort=True)
    axes.plot(x, codes, ".", color=style.BLUE, markersize=4)
    axes.set_yticks(range(len(states)), map(format_name, states), **style.SMALL_TEXT)
