"""Computation of the predictions, labels and explanation that `plot_timeline` draws."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cograph.data import Excerpts, Observations, QueryTimes
from cograph.errors import InputError, format_names
from cograph.estimators import CoFormerEstimator
from cograph.estimators.explaining import get_supervised_predictor
from cograph.explain.supervised import explain_predictions, find_output_index
from cograph.inference.segments import TimedPredictions, can_segment, make_centered_windows, predict_segments
from cograph.inference.supervised import SupervisedPredictor
from cograph.io import match_names, read_query_times, regular_queries
from cograph.io.context import ReadContext
from cograph.io.parsing.names import read_ids
from cograph.io.sources.directories import load_table
from cograph.report.downsampling import downsample_min_max, downsample_uniform
from cograph.report.formatting import format_first_time, format_name
from cograph.report.selection import find_observation_index
from cograph.sampling.context import CausalSequence, ContextPolicy, Interval
from cograph.tasks import ClassificationTask, MultiLabelTask, SupervisedTask

# Limits on the number of default queries.
MAX_CAUSAL_QUERIES = 50_000  # where one causal forward pass serves all queries
MAX_SEPARATE_QUERIES = 300  # where each query needs its own forward pass
MAX_VARIATE_READINGS = 2_000
MAX_CROP_FRACTION = 0.5  # the plot is cropped to queries that span less than this fraction of the observation


@dataclass
class TimelineData:
    """The content of a timeline plot. Times have the type that they had in the user's table.

    Attributes:
        id: The observation's id.
        readings: The columns time, variate and value. A long variate is downsampled.
        is_cropped: Whether `readings` covers only the time range of the queries.
        predictions: The columns time and prediction.
        quantity_name: What the predictions are, such as "probability of class 1".
        is_probability: Whether the predictions are probabilities.
        threshold: The decision threshold of the plotted output, if it has one.
        labels: The columns start_time, time and label. A label is a class, a number, or a bool that marks
            the positive class.
        segments: The table of `CoFormerClassifier.segments`, if the model predicts segments.
        explained_time: One element, the time of the explained prediction.
        explained_time_text: That time as a caption, with the reason for it if the user did not choose it.
        explanation: The contributions to that prediction, if they were requested.
    """

    id: Any
    readings: pd.DataFrame
    is_cropped: bool
    predictions: pd.DataFrame
    quantity_name: str
    is_probability: bool
    threshold: float | None
    labels: pd.DataFrame | None
    segments: pd.DataFrame | None
    explained_time: pd.Series
    explained_time_text: str
    explanation: pd.DataFrame | None


def compute_timeline(
    model: CoFormerEstimator,
    data: Observations,
    id: Any = None,
    queries: Any = None,
    every: Any = None,
    at: Any = None,
    output: Any = None,
    with_explanation: bool = True,
) -> TimelineData:
    """Predict along one observation and explain one prediction. See `plot_timeline` for the arguments."""
    predictor = get_supervised_predictor(model)
    data = predictor.enforce_schema(data)
    observation = data[np.array([find_observation_index(data.ids, id)])]
    if not observation.sizes.any():
        raise InputError(
            f"Observation {str(observation.ids[0])!r} has no readings, so there is nothing to plot."
        )
    task: SupervisedTask = predictor.task
    requested_output = None if output is None else find_output_index(task, output)

    user_queries = _read_user_queries(observation, queries, every)
    explained_query = None
    if at is not None:
        explained_query = read_query_times(pd.DataFrame({"id": observation.ids, "time": [at]}), observation)
    if user_queries is not None and user_queries.time[0] == user_queries.time[-1]:
        # Queries at a single time select the prediction to explain, and the timeline uses the defaults.
        if explained_query is None:
            explained_query = user_queries.take([0])
        user_queries = None
    cropped_observation = None if user_queries is None else _crop_to_queries(observation, user_queries)

    segments, (time, predicted_queries, outputs) = _predict_timeline(predictor, observation, user_queries)
    predictions = pd.DataFrame({"time": observation.decode_times(time)})
    output_index, quantity_name = _select_outputs(
        task, requested_output, outputs, predictions["time"], segments
    )
    values = outputs[np.arange(len(time)), output_index]
    predictions["prediction"] = values
    threshold = _get_threshold(task, output_index[0])

    if explained_query is None:
        explained_index, caption_suffix = _select_default_prediction(
            values, threshold, task.is_classification
        )
        explained_query = predicted_queries.take([explained_index])
        encoded_time = time[[explained_index]]
    else:
        encoded_time = explained_query.time
        explained_index = max(time.searchsorted(encoded_time[0], "right") - 1, 0)
        caption_suffix = ""
    if isinstance(task.context, Interval):
        is_centered = segments is not None and user_queries is None
        explained_query = _select_explained_window(observation, task.context, explained_query, is_centered)
    explained_time = pd.Series(observation.decode_times(encoded_time))
    explanation = None
    if with_explanation:
        output_name = task.output_names[output_index[explained_index]]
        explanation = explain_predictions(predictor, Excerpts(observation, explained_query), output_name)

    plotted_observation = observation if cropped_observation is None else cropped_observation
    return TimelineData(
        id=observation.ids[0],
        readings=_downsample_readings(plotted_observation, model.variates_),
        is_cropped=cropped_observation is not None,
        predictions=predictions,
        quantity_name=quantity_name,
        is_probability=task.is_classification,
        threshold=threshold,
        labels=_build_label_table(task, observation, output_index[0], as_classes=segments is not None),
        segments=segments,
        explained_time=explained_time,
        explained_time_text=f"At {format_first_time(explained_time)}{caption_suffix}",
        explanation=explanation,
    )


def _read_user_queries(observation: Observations, queries: Any, every: Any) -> QueryTimes | None:
    """Return the sorted queries of `observation` from `queries` or `every`, or None if both are None."""
    if queries is not None and every is not None:
        raise InputError("Pass either `queries` or `every`, not both.")
    if every is not None:
        return read_query_times(regular_queries(observation, every), observation)
    if queries is None:
        return None

    table = load_table(queries, "queries", ReadContext(**observation.columns | {"remembered": True}))
    id_column = table.find_role_column("id")
    if id_column:
        id_index, ids = read_ids(table, id_column)
        is_selected_id = match_names(ids, observation.ids) == 0
        table = table.filter_rows(is_selected_id[id_index])
    if not len(table):
        raise InputError(f"`queries` has no row for the observation {str(observation.ids[0])!r}.")
    query_times = read_query_times(table, observation)
    return query_times.take(query_times.time.argsort(kind="stable"))


def _crop_to_queries(observation: Observations, queries: QueryTimes) -> Observations | None:
    """Return the time range that the sorted `queries` cover, or None if it is not a small fraction."""
    start = (queries.time if queries.start is None else queries.start).min(keepdims=True)
    end = queries.time[-1:]
    if end[0] - start[0] < MAX_CROP_FRACTION * np.ptp(observation.get_time_bounds()):
        return Excerpts(observation, QueryTimes(queries.observation[:1], end, start))
    return None


def _predict_timeline(
    predictor: SupervisedPredictor[SupervisedTask], observation: Observations, queries: QueryTimes | None
) -> tuple[pd.DataFrame | None, TimedPredictions]:
    """Return the segments, or None, and the predictions to plot.

    A binary classifier that is not trained on intervals predicts a risk over time, and gets no segments.
    """
    task = predictor.task
    segments = None
    if can_segment(task) and (isinstance(task.context, Interval) or not task.decision_names):
        segments, step_predictions = predict_segments(predictor, observation)
        if queries is None:
            return segments, step_predictions
    if queries is None:
        queries = _create_default_queries(task.context, observation)
    outputs = predictor.predict(Excerpts(observation, queries))
    return segments, TimedPredictions(queries.time, queries, outputs.reshape(len(outputs), -1))


def _create_default_queries(context: ContextPolicy, observation: Observations) -> QueryTimes:
    """Return the observation's queries if it has several, or else queries at the times of its readings."""
    stored_queries = observation.query_times
    if stored_queries is not None and len(stored_queries.time) > 1:
        return stored_queries
    time = np.unique(observation.get_points().time)
    if isinstance(context, Interval):  # an earlier query would have an incomplete window
        time = time[time >= min(time[0] + context.window, time[-1])]
    max_queries = MAX_CAUSAL_QUERIES if isinstance(context, CausalSequence) else MAX_SEPARATE_QUERIES
    time = time[downsample_uniform(len(time), max_queries)]
    return QueryTimes(np.zeros(len(time), np.int64), time)


def _select_outputs(
    task: SupervisedTask,
    output_index: int | None,
    outputs: np.ndarray,
    time: pd.Series,
    segments: pd.DataFrame | None,
) -> tuple[np.ndarray, str]:
    """Return the column of the `[num_times, num_outputs]` `outputs` to plot at each time, and its name."""
    if output_index is None and segments is not None and not task.decision_names:
        segment_index = (segments["start_time"].searchsorted(time, "right") - 1).clip(min=0)
        segment_classes = match_names(segments["prediction"], task.output_names)
        return segment_classes[segment_index], "probability of the segment's class"
    if output_index is None:
        output_index = int(np.ravel(task.get_default_output(lambda: outputs))[-1])
    name = format_name(task.output_names[output_index], 24)
    if isinstance(task, ClassificationTask):
        name = f"{format_name(task.target_names[0], 24)} = {name}" if task.target_names else f"class {name}"
    if task.is_classification:
        name = f"probability of {name}"
    return np.full(len(time), output_index), name


def _get_threshold(task: SupervisedTask, output_index: int) -> float | None:
    """Return the decision threshold of an output, or None if it has none."""
    rules = dict(zip(task.decision_names, task.decision_rules, strict=True))
    return rules[output_index].threshold if output_index in rules else None


def _select_default_prediction(
    values: np.ndarray, threshold: float | None, is_probability: bool
) -> tuple[int, str]:
    """Return the index of the prediction to explain, and a caption suffix that says why it was chosen.

    That is a probability's first alert or else its maximum. For a quantity it is the last prediction, since
    its maximum may be of no interest, as that of a remaining life is.
    """
    if not is_probability:
        return len(values) - 1, " (the last prediction)"
    if threshold is not None:
        alert_indices = np.flatnonzero(values > threshold)
        if len(alert_indices):
            return int(alert_indices[0]), " (the first alert)"
    return int(values.argmax()), " (the peak)"


def _select_explained_window(
    observation: Observations, context: Interval, query: QueryTimes, is_centered: bool
) -> QueryTimes:
    """Return one window to explain: centred on a time within segments, or the last of a long interval."""
    if query.start is None and is_centered:
        return make_centered_windows(
            query.observation, query.time, context.window, *observation.get_time_bounds()
        )
    if query.start is not None and context.split_intervals:
        return query._replace(start=np.maximum(query.start, query.time - context.window))
    return query


def _build_label_table(
    task: SupervisedTask, observation: Observations, output_index: int, as_classes: bool
) -> pd.DataFrame | None:
    """Return `TimelineData.labels`. Without `as_classes`, a class label becomes a bool for `output_index`."""
    queries = observation.query_times
    y = observation.y
    if queries is None or y is None or not len(y):
        return None
    y = y.reshape(len(y), -1)
    target_count = 1 if isinstance(task, ClassificationTask) else len(task.output_names)
    if y.shape[1] != target_count:
        raise InputError(
            f"The model predicts {format_names(task.get_column_names(target_count))}, but the labels have "
            f"{y.shape[1]} columns."
        )
    if isinstance(task, ClassificationTask):
        classes = y.ravel()
        label = classes if as_classes else match_names(classes, task.classes) == output_index
    elif isinstance(task, MultiLabelTask):
        label = match_names(y[:, output_index], task.classes[output_index]) == 1
    else:
        label = pd.to_numeric(y[:, output_index], errors="coerce").astype(float)

    start = queries.start
    end = queries.time
    if start is None:
        start = end
        if as_classes or label.dtype.kind != "f":  # a class label is valid until the next label
            median_step = np.median(np.diff(start)) if len(start) > 1 else 0.0
            end = np.append(start[1:], start[-1] + median_step)
    return pd.DataFrame(
        {
            "start_time": observation.decode_times(start),
            "time": observation.decode_times(end),
            "label": label,
        }
    )


def _downsample_readings(observation: Observations, model_variates: list[Any]) -> pd.DataFrame:
    """Return `TimelineData.readings`, with only the model's variates and under the model's names."""
    points = observation.get_points(with_features=False)
    mask = np.zeros(len(points.time), bool)
    mask[downsample_min_max(points.time, points.value, MAX_VARIATE_READINGS, points.variate)] = True
    is_model_variate = match_names(observation.variates, model_variates) >= 0
    mask &= is_model_variate[points.variate]
    downsampled = Observations(
        points.where(mask),
        observation.ids,
        observation.variates,
        states=observation.states,
        time_kind=observation.time_kind,
        columns=observation.columns,
    )
    table = downsampled.to_frame().drop(columns="id")
    return table.assign(
        variate=np.array(model_variates, object)[match_names(table["variate"], model_variates)]
    )
