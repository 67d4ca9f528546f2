"""Detection of another unit within one long series, in all of it or in one segment.

`drift` compares many series, which a single log does not have. Here, the evidence is a segment outside the
reference range that a conversion of units maps back into it. A level shift or a fault is not such a segment,
because its spread does not change by the conversion's slope. Nor is a trend, which has no jump.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cograph.data import Observations, Points
from cograph.data.points import split_into_chunks
from cograph.diagnostics.drift import MIN_EXTREME_FRACTION, DriftResult, is_outside
from cograph.diagnostics.long_observations import scan_observation
from cograph.preprocessing.point_loading import MAX_LOADED_POINTS
from cograph.preprocessing.preprocessor import PreprocessedDataset
from cograph.preprocessing.reference_range import MIN_MISMATCH_FRACTION, MIN_UNIT_RATIO, ReferenceRange
from cograph.preprocessing.time_scaler import MAX_CHUNK_POINTS

MIN_SEGMENT_POINTS = 50
BOUNDARY_POINTS = 20  # on each side of a segment's boundary, to measure the jump there
TRIMMED_FRACTION = 0.05  # of the differences, since a segment's boundary may be off by a few points
MIN_TREND_CORRELATION = 0.7  # of the values with their order
SPREAD_TOLERANCE = MIN_UNIT_RATIO**0.5  # a ratio; it separates the smallest slope from a slope of 1
MIN_ZERO_CENTERED_RATIO = 30  # around zero, a smaller factor cannot be told from a burst of noise


class Conversion(NamedTuple):
    """The map `slope * x + offset` from the training unit to another, which gives medians in `bounds`."""

    slope: float
    offset: float = 0.0
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def invert(self, value: np.ndarray) -> np.ndarray:
        """Return `value` in the training unit."""
        return (value - self.offset) / self.slope


# Only temperatures have units with different zeros. A median below 40 may be a summer in Celsius.
TEMPERATURE_CONVERSIONS = [
    Conversion(1.8, 32, bounds=(40, 140)),  # Celsius to Fahrenheit
    Conversion(1 / 1.8, -32 / 1.8, bounds=(-40, 40)),
    Conversion(1, 273.15, bounds=(230, 330)),  # Celsius to Kelvin
    Conversion(1, -273.15, bounds=(-40, 55)),
]


def detect_conversions(dataset: PreprocessedDataset, series_counts: np.ndarray) -> Iterator[DriftResult]:
    """Yield a result for each variate that has a converted segment. `series_counts` has shape `[V]`."""
    reference = dataset.preprocessor.reference_range
    observation_indices, start, stop = _get_recording_spans(dataset.data)
    long_recordings = np.flatnonzero(stop - start >= MIN_SEGMENT_POINTS)
    matches = defaultdict(list)
    for chunk in split_into_chunks((stop - start)[long_recordings], MAX_CHUNK_POINTS):
        recordings = long_recordings[chunk]
        first = recordings[0]
        if stop[first] - start[first] > MAX_LOADED_POINTS:
            points = scan_observation(dataset, observation_indices[first], start[first], stop[first]).sample
        else:
            points = dataset.data.storage.take_spans(start[recordings], stop[recordings])
        points = dataset.encode_variates(points)
        for index, variate, value, is_outlier in _iter_candidate_series(reference, points):
            segment = _find_converted_segment(reference, variate, value, is_outlier)
            if segment is not None:
                matches[variate].append((observation_indices[recordings[index]], np.median(segment)))
    for variate, variate_matches in sorted(matches.items()):
        indices, medians = map(np.array, zip(*variate_matches, strict=True))
        recording_count = min(series_counts[variate], len(start))
        is_unit_mismatch = bool(len(indices) >= MIN_MISMATCH_FRACTION * recording_count)
        yield DriftResult(variate, is_unit_mismatch, indices, float(np.median(medians)))


def _get_recording_spans(data: Observations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each recording's first index in `data`, and the storage span that covers all its excerpts."""
    _, first_indices, recording_index = np.unique(data.rows, return_index=True, return_inverse=True)
    excerpt_start, excerpt_stop = data.get_spans()
    start = excerpt_start[first_indices]
    stop = excerpt_stop[first_indices]
    np.minimum.at(start, recording_index, excerpt_start)
    np.maximum.at(stop, recording_index, excerpt_stop)
    return first_indices, start, stop


def _iter_candidate_series(
    reference: ReferenceRange, points: Points
) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Yield the observation, variate, values and outlier mask of each series with enough outliers."""
    is_outlier = is_outside(points.value, points.variate, reference.outlier_limits) & (points.value != 0)
    num_variates = len(reference.low)
    outlier_keys = points.observation[is_outlier] * num_variates + points.variate[is_outlier]
    keys, outlier_counts = np.unique(outlier_keys, return_counts=True)
    for key in keys[outlier_counts >= MIN_SEGMENT_POINTS].tolist():
        index, variate = divmod(key, num_variates)
        span = slice(points.ptr[index], points.ptr[index + 1])
        in_series = points.variate[span] == variate
        yield index, variate, points.value[span][in_series], is_outlier[span][in_series]


def _find_converted_segment(
    reference: ReferenceRange, variate: int, value: np.ndarray, is_outlier: np.ndarray
) -> np.ndarray | None:
    """Return the values of a series that are in another unit, if all of it or one segment is."""
    if is_outlier.mean() > 0.5 and _is_converted_series(reference, variate, value):
        return value
    # The maximum subarray: the segment in which the outliers outnumber the other points by the most.
    balance = np.r_[0, np.where(is_outlier, 1, -1).cumsum()]
    stop = int((balance - np.minimum.accumulate(balance)).argmax())
    start = int(balance[: stop + 1].argmin())
    if stop - start < MIN_SEGMENT_POINTS:
        return None
    before, segment, after = np.split(value, [start, stop])
    if len(before) < len(after):  # both parts are ordered so that the boundary is between them
        return segment if _is_converted_suffix(reference, variate, after[::-1], segment[::-1]) else None
    return segment if _is_converted_suffix(reference, variate, before, segment) else None


def _is_converted_series(reference: ReferenceRange, variate: int, value: np.ndarray) -> bool:
    """Return whether a conversion gives all of `value` the range and the spread of the training values."""
    spread = np.subtract(*np.quantile(value, [0.75, 0.25]))
    if not spread or _continues_trend(reference, variate, value):
        return False
    training_spread = reference.interquartile_range[variate]
    for conversion in _iter_conversions(reference, variate, value):
        if not conversion.offset:
            is_match = _is_scaled_by(conversion.slope, spread, training_spread)
        else:
            # A short log of a temperature varies much less than the training data, so only an excess counts.
            is_match = conversion.slope >= 1 or spread < SPREAD_TOLERANCE * conversion.slope * training_spread
        if is_match:
            return True
    return False


def _is_converted_suffix(
    reference: ReferenceRange, variate: int, prefix: np.ndarray, suffix: np.ndarray
) -> bool:
    """Return whether a conversion explains the jump from `prefix` to `suffix`, and the change in spread."""
    if len(prefix) < BOUNDARY_POINTS:
        return False
    prefix_spread = _compute_roughness(prefix)
    suffix_spread = _compute_roughness(suffix)
    prefix_end = prefix[-BOUNDARY_POINTS:]
    suffix_start = suffix[:BOUNDARY_POINTS]
    # An arbitrary factor fits many faults, so it needs as large a fraction as it does among observations.
    is_long = len(suffix) >= MIN_MISMATCH_FRACTION * (len(prefix) + len(suffix))

    def compute_jump(value: np.ndarray) -> float:
        return np.median(np.abs(np.sort(value) - np.sort(prefix_end)))

    def removes_jump(conversion: Conversion) -> bool:
        # In the unit with the smaller numbers, so that the result is the same in both directions.
        remaining_jump = compute_jump(conversion.invert(suffix_start)) * min(conversion.slope, 1)
        return remaining_jump < compute_jump(suffix_start) / 2

    return any(
        (conversion.offset or is_long)
        and _is_scaled_by(conversion.slope, suffix_spread, prefix_spread)
        and removes_jump(conversion)
        for conversion in _iter_conversions(reference, variate, suffix)
    )


def _iter_conversions(reference: ReferenceRange, variate: int, value: np.ndarray) -> Iterator[Conversion]:
    """Yield the conversions whose inverse maps most of `value` into the reference range."""
    conversions = list(TEMPERATURE_CONVERSIONS)
    training_magnitude = reference.median_magnitude[variate]
    if training_magnitude:
        factor = np.median(np.abs(value)) / training_magnitude
        if reference.low[variate] < 0 < reference.high[variate]:
            is_unit_ratio = factor >= MIN_ZERO_CENTERED_RATIO
        else:
            is_unit_ratio = factor >= MIN_UNIT_RATIO or 0 < factor <= 1 / MIN_UNIT_RATIO
        if is_unit_ratio:
            conversions.append(Conversion(factor))
    median = np.median(value)
    for conversion in conversions:
        lower_bound, upper_bound = conversion.bounds
        if lower_bound < median < upper_bound:
            converted = conversion.invert(value)
            is_in_range = (reference.low[variate] <= converted) & (converted <= reference.high[variate])
            if is_in_range.mean() >= MIN_EXTREME_FRACTION:
                yield conversion


def _continues_trend(reference: ReferenceRange, variate: int, value: np.ndarray) -> bool:
    """Return whether `value` moves steadily away from the training range, from a start near or in it."""
    is_above = np.median(value) > reference.high[variate]
    excess = value - reference.high[variate] if is_above else reference.low[variate] - value
    initial_excess = np.median(excess[:BOUNDARY_POINTS])
    final_excess = np.median(excess[-BOUNDARY_POINTS:])
    correlation = np.corrcoef(np.arange(len(excess)), excess / np.abs(excess).max())[0, 1]
    return bool(correlation > MIN_TREND_CORRELATION and final_excess > 2 * initial_excess)


def _compute_roughness(value: np.ndarray) -> float:
    """Return the trimmed mean of the absolute successive differences, which slow changes do not affect."""
    differences = np.sort(np.abs(np.diff(value)))
    return differences[: int((1 - TRIMMED_FRACTION) * len(differences))].mean()


def _is_scaled_by(slope: float, spread: float, original_spread: float) -> bool:
    """Return whether `spread` is about `slope` times `original_spread`. The tolerance grows with `slope`."""
    tolerance = max(SPREAD_TOLERANCE, slope ** (1 / 3), slope ** (-1 / 3))
    return slope * original_spread / tolerance < spread < slope * original_spread * tolerance
