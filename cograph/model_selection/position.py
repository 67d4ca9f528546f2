"""The test of whether the position in a record predicts the labels only as a proxy for the readings.

If every subject follows one protocol, the elapsed time and the previous label predict each label, and they do
so on validation data too. They are a proxy if the latest readings account for most of what they predict. A
model that relies on a proxy fails on another protocol, and on a history whose beginning is missing. For
a label of an interval, the position is the duration of its window.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from cograph.data import Excerpts, Observations, Points, QueryTimes
from cograph.data.excerpts import get_query_times
from cograph.data.points import split_into_chunks
from cograph.preprocessing import PreprocessedDataset, Preprocessor

MIN_LABELS = 20
MAX_PROBED_LABELS = 2_000
MAX_PROBED_VARIATES = 64
MAX_PROBED_OUTPUTS = 32
MAX_CHUNK_POINTS = 1_000_000
MAX_WINDOW_STEPS = 64  # in units of the time scale
WINDOW_QUANTILE = 0.1  # of the labels' elapsed times, which also bounds the longest window
WINDOW_FRACTIONS = (1 / 64, 1 / 16, 1 / 4, 1.0)  # of the longest window
TREE_COUNT = 16
FOLD_COUNT = 3
BLOCK_COUNT = 48  # of consecutive labels, which are assigned to the folds at random
ELAPSED_BINS = 32
MIN_LABELS_PER_BIN = 4
MIN_RUN_LENGTH = 4  # labels that change more often have no order of segments
MIN_RUN_VALUES = 3  # of two values, the previous one always implies the current one
# Fractions of the variance of the labels.
MIN_POSITION_VARIANCE = 0.05
MIN_READINGS_VARIANCE = 0.2
# Of the variance that a position explains, the fraction that it may still explain in the residuals. A weaker
# reliance on position seldom changes the most probable class, but it shrinks every numeric prediction.
MAX_CLASSIFICATION_RESIDUAL_FRACTION = 0.5
MAX_REGRESSION_RESIDUAL_FRACTION = 0.2


def is_position_proxy(
    queries: Observations, targets: np.ndarray, preprocessor: Preprocessor, is_classification: bool
) -> bool:
    """Return whether position predicts the targets, and the latest readings account for most of that.

    Args:
        queries: A row for each of `Q` labels, in the order of time within each observation.
        targets: `[Q]` integer class indices, or `[Q, outputs]` floats, in which NaN is a missing label.
        preprocessor: Selects the input variates, and has the time scale.
        is_classification: Whether the targets are classes or binary labels.
    """
    if len(queries) < MIN_LABELS:
        return False
    elapsed = _compute_elapsed_time(queries)
    max_window = MAX_WINDOW_STEPS * preprocessor.time_scaler.time_scale
    window = min(max_window, np.quantile(elapsed, WINDOW_QUANTILE))
    # A window that reached back before the first point would reveal the elapsed time.
    eligible_rows = np.flatnonzero(elapsed >= window)
    rows = np.sort(np.random.default_rng(0).permutation(eligible_rows)[:MAX_PROBED_LABELS])
    y = _encode_targets(targets[rows])
    total_variance = y.var(axis=0).sum()
    positions = [_bin_by_quantile(elapsed[rows])]
    if get_query_times(queries).start is None:  # a window does not contain the previous run
        positions.append(_encode_previous_run(queries, targets)[rows])
    predictive_positions = [
        codes
        for codes in positions
        if _compute_group_variance(y, codes) > MIN_POSITION_VARIANCE * total_variance
    ]
    if not predictive_positions:
        return False
    residuals = y - _predict_out_of_fold(_summarize_windows(queries[rows], preprocessor, window), y)
    if np.square(residuals).mean(axis=0).sum() > (1 - MIN_READINGS_VARIANCE) * total_variance:
        return False
    max_fraction = (
        MAX_CLASSIFICATION_RESIDUAL_FRACTION if is_classification else MAX_REGRESSION_RESIDUAL_FRACTION
    )
    return all(
        _compute_group_variance(residuals, codes) < max_fraction * _compute_group_variance(y, codes)
        for codes in predictive_positions
    )


def _encode_targets(targets: np.ndarray) -> np.ndarray:
    """Return the centred `[n, outputs]` columns with the most variance. A missing label becomes the mean."""
    table = pd.get_dummies(targets, dtype=float) if targets.ndim == 1 else pd.DataFrame(targets, dtype=float)
    table = (table - table.mean()).fillna(0.0)
    return table[table.var().nlargest(MAX_PROBED_OUTPUTS).index].to_numpy()


def _compute_elapsed_time(queries: Observations) -> np.ndarray:
    """Return the `[Q]` durations of intervals, or else the times since each observation's first point."""
    _, time, start_time = get_query_times(queries)
    if start_time is not None:
        # Rounding errors of equal durations grow with the time, and so would reveal it.
        return (time - start_time).astype(np.float32).astype(np.float64)
    first_point = queries.storage.ptr[queries.rows].clip(max=len(queries.storage.time) - 1)
    return np.where(queries.sizes > 0, time - queries.storage.time[first_point], 0.0)


def _bin_by_quantile(values: np.ndarray) -> np.ndarray:
    bin_count = min(ELAPSED_BINS, len(values) // MIN_LABELS_PER_BIN)
    return np.quantile(values, np.arange(1, bin_count) / bin_count).searchsorted(values)


def _encode_previous_run(queries: Observations, targets: np.ndarray) -> np.ndarray:
    """Return a `[Q]` code of the value that the targets had before their last change.

    It is constant unless the targets form runs of a few recurring values.
    """
    table = pd.DataFrame(targets)
    value = table.groupby(list(table), dropna=False).ngroup().to_numpy() + 1
    starts_observation = np.diff(queries.rows, prepend=-1) != 0
    starts_run = starts_observation | (np.diff(value, prepend=0) != 0)
    run_count = starts_run.sum()
    has_recurring_values = MIN_RUN_VALUES <= value.max() <= run_count / 2
    if not has_recurring_values or len(value) < MIN_RUN_LENGTH * run_count:
        return np.zeros_like(value)
    previous_value = np.where(starts_observation, 0, np.roll(value, 1))
    return previous_value[starts_run][starts_run.cumsum() - 1]


def _compute_group_variance(y: np.ndarray, codes: np.ndarray) -> float:
    """Return the variance of `[n, outputs]` `y` between the groups in `codes`, beyond that of chance."""
    groups = pd.DataFrame(y).groupby(codes)
    within_variance = np.square(y - groups.transform("mean").to_numpy()).sum() / max(len(y) - len(groups), 1)
    return float(y.var(axis=0, ddof=1).sum() - within_variance)


def _predict_out_of_fold(features: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the `[n, outputs]` predictions of trees that were fitted on other blocks of rows."""
    # scikit-learn's ensembles take long to import, and most fits do not get here.
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    block_count = min(BLOCK_COUNT, len(y))
    block_folds = np.random.default_rng(0).permutation(block_count) % FOLD_COUNT
    folds = block_folds[np.arange(len(y)) * block_count // len(y)]
    trees = ExtraTreesRegressor(TREE_COUNT, min_samples_leaf=2, max_features=0.3, random_state=0)
    flat_y = y[:, 0] if y.shape[1] == 1 else y
    return cross_val_predict(trees, features, flat_y, cv=PredefinedSplit(folds)).reshape(y.shape)


def _summarize_windows(queries: Observations, preprocessor: Preprocessor, window: float) -> np.ndarray:
    """Return `[n, features]` summaries of the most frequent variates, up to `window` before each query."""
    inputs = preprocessor.transform(queries)
    time = get_query_times(queries).time
    variates = np.argsort(preprocessor.point_counts, kind="stable")[-MAX_PROBED_VARIATES:]
    features = []
    for fraction in WINDOW_FRACTIONS:
        start_time = time - fraction * window
        windows = Excerpts(queries, QueryTimes(np.arange(len(time)), time, start_time))
        features.append(_summarize_variates(replace(inputs, data=windows), variates))
    return np.concatenate(features, axis=1)


def _summarize_variates(inputs: PreprocessedDataset, variates: np.ndarray) -> np.ndarray:
    """Return the summaries of each observation, `[n, 4 * len(variates)]`."""
    preprocessor = inputs.preprocessor
    chunks = []
    for indices in split_into_chunks(inputs.data.sizes, MAX_CHUNK_POINTS):
        points = inputs.load_points(indices)
        value = preprocessor.scaler.transform(preprocessor.scaling, points.value, points.variate)
        summaries = _summarize_series(points._replace(value=value), len(preprocessor.variates))
        series_index = np.arange(len(indices))[:, None] * len(preprocessor.variates) + variates
        chunks.append(summaries.reindex(series_index.ravel()).to_numpy().reshape(len(indices), -1))
    return np.nan_to_num(np.concatenate(chunks))


def _summarize_series(points: Points, variate_count: int) -> pd.DataFrame:
    """Return the mean, the spread, the mean absolute change and the presence of each non-empty series."""
    series_index = points.observation * variate_count + points.variate
    series = pd.Series(points.value).groupby(series_index)
    change = series.diff().abs().groupby(series_index).mean()
    return pd.DataFrame({"mean": series.mean(), "std": series.std(), "change": change, "is_present": 1.0})
