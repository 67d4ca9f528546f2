"""Summary statistics of a data set."""

from typing import Any

import numpy as np
import pandas as pd

from cograph.data.point_features import FeatureColumn
from cograph.data.points import split_into_chunks
from cograph.data.store import ObservationStore

_MAX_LISTED_CLASSES = 20  # a numeric target with more distinct values is summarized by its range


def describe(data: ObservationStore) -> dict[str, Any]:
    """Summarize `data` in one pass over its points.

    Args:
        data: The data set, such as a result of `read`.

    Returns:
        A dict with these keys.

        - `observations`, `variates`, `points`, `empty_observations`, `groups`: The number of each.
        - `queries`: The number of queries, or 0 if the labels apply to whole observations.
        - `queries_per_observation`: The minimum, median and maximum, or None.
        - `intervals`: Whether the queries have start times.
        - `time_kind`: `"number"`, `"date"` or `"elapsed"`.
        - `time_span`: The first and last time as numbers, timestamps or timedeltas, or None with no points.
        - `features`: `{point feature: "number", "text" or "list of N numbers"}`.
        - `static`: `{column: "number" or "text"}`.
        - `labels`: `{target: {class: count}}`. A numeric target with fractions or over 20 distinct values
          has `min`, `mean` and `max` instead of classes.
        - `counts`: What `read` merged or dropped, as `{reason: count}`.
        - `per_variate`: A table with the columns `variate`, `points`, `observations`, `min`, `mean` and
          `max`, and `states` if any variate is categorical.

    Example:
        >>> from cograph.io import describe, read
        >>> summary = describe(read({"id": ["a", "a", "b"], "time": [0, 1, 0], "pulse": [70.5, 72.0, 64.0]}))
        >>> summary["observations"], summary["points"], summary["time_span"]
        (2, 3, (0.0, 1.0))
    """
    sizes = data.sizes
    static = data.static
    groups = data.groups
    queries = data.query_times
    per_variate, time_span = _summarize_points(data)
    query_counts = np.zeros(0, np.int64) if queries is None else data.query_counts
    query_count_quantiles = None
    if len(query_counts):
        query_count_quantiles = tuple(np.quantile(query_counts, [0, 0.5, 1], method="lower").tolist())
    return {
        "observations": len(data),
        "variates": len(data.variates),
        "points": int(sizes.sum()),
        "empty_observations": int((sizes == 0).sum()),
        "groups": 0 if groups is None else len(pd.unique(groups)),
        "queries": int(query_counts.sum()),
        "queries_per_observation": query_count_quantiles,
        "intervals": queries is not None and queries.start is not None,
        "time_kind": data.time_kind,
        "time_span": time_span,
        "features": {column.name: _describe_feature(column) for column in data.feature_columns},
        "static": {
            name: "number" if pd.api.types.is_numeric_dtype(column) else "text"
            for name, column in (() if static is None else static.items())
        },
        "labels": _summarize_labels(data),
        "counts": dict(data.counts),
        "per_variate": per_variate,
    }


def _describe_feature(column: FeatureColumn) -> str:
    if column.length is not None:
        return f"list of {column.length:,} numbers"
    return "number" if column.categories is None else "text"


def _summarize_points(data: ObservationStore) -> tuple[pd.DataFrame, tuple[Any, ...] | None]:
    """Return a table with one row for each variate, and the first and last time."""
    variate_count = len(data.variates)
    point_counts = np.zeros(variate_count, np.int64)
    observation_counts = np.zeros(variate_count, np.int64)
    sums = np.zeros(variate_count)
    minima = np.full(variate_count, np.nan)
    maxima = np.full(variate_count, np.nan)
    chunk_time_bounds: list[float] = []
    for chunk in split_into_chunks(data.sizes):
        points = data.get_points(chunk, with_features=False)
        point_counts += np.bincount(points.variate, minlength=variate_count)
        series_codes = pd.unique(points.observation * variate_count + points.variate)
        observation_counts += np.bincount(series_codes % variate_count, minlength=variate_count)
        sums += np.bincount(points.variate, points.value, variate_count)
        np.fmin.at(minima, points.variate, points.value)
        np.fmax.at(maxima, points.variate, points.value)
        if len(points.time):
            chunk_time_bounds += [points.time.min(), points.time.max()]
    table = pd.DataFrame(
        {"variate": data.variates, "points": point_counts, "observations": observation_counts}
    )
    table = table.assign(min=minima, mean=sums / np.where(point_counts, point_counts, np.nan), max=maxima)
    if data.states:
        table["states"] = [data.states.get(name, []) for name in data.variates]
        table.loc[[name in data.states for name in data.variates], ["min", "mean", "max"]] = np.nan
    if not chunk_time_bounds:
        return table, None
    time_bounds = np.array([min(chunk_time_bounds), max(chunk_time_bounds)])
    return table, tuple(pd.Series(data.decode_times(time_bounds)))


def _summarize_labels(data: ObservationStore) -> dict[str, dict[Any, Any]]:
    if data.y is None:
        return {}
    targets = pd.DataFrame(data.y).infer_objects()
    names = np.atleast_1d(data.columns.get("target", "y")).tolist()
    if len(names) != len(targets.columns):
        names = [f"y{index}" for index in targets]
    summary = {}
    for name, (_, y) in zip(names, targets.items(), strict=True):
        y = y.dropna()
        is_continuous = y.dtype.kind in "iuf" and (y.nunique() > _MAX_LISTED_CLASSES or (y % 1 != 0).any())
        statistics = y.agg(["min", "mean", "max"]) if is_continuous else y.value_counts().sort_index()
        summary[name] = statistics.to_dict()
    return summary
