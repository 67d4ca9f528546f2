"""Detection of segments in which the mean of a signal is far from its mean in the training data.

Rolling means are compared with a Student's t distribution. Short training data does not show the whole range
of a slow drift, so the scale of that distribution includes a margin for it. The bounds of a segment are the
maximum-likelihood change points. A segment within that margin is still found if it begins with a step and
ends with the opposite one, which a drift does not.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.signal import fftconvolve, find_peaks
from scipy.special import ndtri, stdtr
from scipy.stats import trim_mean

WINDOW_RADII = (4, 12, 50)  # in points
MIN_SEGMENT_LENGTH = 32  # in points; the network's residuals detect shorter shifts
DEGREES_OF_FREEDOM = 10
MIN_SAMPLE_SIZE = 4.5  # a signal with a smaller effective sample size is a trend; a straight line has 2.9
DRIFT_SAMPLE_SIZE = 10  # a drift with this effective sample size has a margin of its own standard deviation
MAX_DRIFT_MARGIN = 12  # in those standard deviations
TAIL_LEVEL = 0.999  # the scale covers this quantile of the training data, which may have heavy tails
MAX_PASSES = 3  # for each window; a later pass finds the shallower parts of a segment
REFINEMENT_STEPS = 3
EXTENSION_THRESHOLD = 1.5  # in standard deviations of the signal; adjacent points beyond it join a segment

STEP_RADIUS = 12  # a step is the difference between two adjacent rolling means with this radius
MIN_STEP_STATISTIC = 6.5  # the t statistic of each of the two steps that bound a segment
MAX_STEP_RATIO = 2.0  # between the sizes of those steps
STEP_CONTEXT_LENGTH = 100  # in points, on each side of such a segment

# Real sensors have heavier tails than the t distribution. A segment at its threshold is therefore only as
# surprising as a point in 200, and its surprisal then grows faster than the nominal one.
THRESHOLD_SURPRISAL = np.log(200)
SURPRISAL_SLOPE = 2.0


class Segments(NamedTuple):
    """The segments of a signal with `n` points."""

    label: np.ndarray  # [n] a number from 1 that identifies the point's segment, or 0
    surprisal: np.ndarray  # [n] the negative logarithm of that segment's tail probability, or 0


@dataclass
class SegmentBaseline:
    """The distribution of a signal's rolling means in the training data.

    Attributes:
        center: The mean of the signal.
        std: Its standard deviation.
        scales: The scale of the rolling mean for each of `WINDOW_RADII`.
        drift_margin: The uncertainty of `center` that is due to a slow drift.
        sample_size: The effective number of independent points.
        step_scale: The scale of the steps between adjacent rolling means.
    """

    center: float
    std: float
    scales: list[float]
    drift_margin: float
    sample_size: float
    step_scale: float

    @classmethod
    def fit(cls, signal: np.ndarray, series: np.ndarray, min_scale: float, inflation: float = 1.0) -> Self:
        """Fit to the `[n]` `signal` of the sorted `series`, with the scales multiplied by `inflation`."""
        center = float(signal.mean())
        means = [compute_rolling_mean(signal - center, series, radius, 0) for radius in WINDOW_RADII]
        scales = [float(np.hypot(inflation * _estimate_scale(values), min_scale)) for values in means]
        steps = _compute_steps(signal, series)
        # If no series is long enough for a step, the largest difference of two rolling means is assumed.
        step_scale = _estimate_scale(steps[steps != 0]) if steps.any() else 2 * scales[0]
        step_scale = max(inflation * step_scale, min_scale / 10)
        std = float(max(signal.std(), min_scale))
        if means[0].std() < min_scale / 100:
            return cls(center, std, scales, drift_margin=0.0, sample_size=len(signal), step_scale=step_scale)
        # Without drift, the variance of a mean is inversely proportional to the size of its window.
        noise_variance = means[0].var() * (2 * WINDOW_RADII[0] + 1) / (2 * WINDOW_RADII[-1] + 1)
        drift_std = np.sqrt(max(means[-1].var() - noise_variance, 0))
        drift_sample_size = max(_estimate_effective_sample_size(means[-1]), 1)
        drift_margin = drift_std * min((DRIFT_SAMPLE_SIZE / drift_sample_size) ** 2, MAX_DRIFT_MARGIN)
        sample_size = _estimate_effective_sample_size(means[0])
        return cls(center, std, scales, float(drift_margin), sample_size, step_scale)

    def find_segments(
        self, signal: np.ndarray, series: np.ndarray, signs: tuple[int, ...], min_statistic: float
    ) -> Segments:
        """Find where the t statistic of a rolling mean exceeds `min_statistic`, times one of `signs`."""
        label = np.zeros(len(signal), np.int64)
        surprisal = np.zeros(len(signal))
        deviation = signal - self.center
        if self.sample_size < MIN_SAMPLE_SIZE:
            return Segments(label, surprisal)
        segment_count = 0
        scales = np.hypot(self.scales, self.drift_margin)
        window_sizes = 2 * np.array(WINDOW_RADII) + 1
        for radius, threshold in zip(WINDOW_RADII, min_statistic * scales, strict=True):
            # A short segment is examined again, since a longer window may find that it is part of a long one.
            unexamined = deviation * (label == 0)
            for sign in signs * MAX_PASSES:
                signed = sign * unexamined
                means = compute_rolling_mean(signed, series, radius, padding_value=0)
                for span in _find_candidate_spans(means > threshold, series, radius):
                    rows = _locate_segment(signed[span], span.start)
                    values = signed[rows]
                    # A few spikes can raise a mean as much, but they leave the median near 0.
                    if len(values) >= MIN_SEGMENT_LENGTH and np.median(values) > values.mean() / 2 > 0:
                        reference = min(values.mean() / 2, EXTENSION_THRESHOLD * self.std)
                        rows = _extend_segment(signed, series, rows, reference)
                        segment_count += 1
                        is_new = label[rows] == 0
                        label[rows][is_new] = segment_count
                        statistic = (values.sum() / window_sizes.clip(min=len(values)) / scales).max()
                        surprisal[rows][is_new] = _compute_surprisal(statistic, min_statistic)
                    unexamined[rows] = 0
        return Segments(label, surprisal)

    def add_stepped_segments(self, segments: Segments, signal: np.ndarray, series: np.ndarray) -> None:
        """Add to `segments` the ranges of `signal` between two opposite steps, unless they overlap one."""
        statistics = _compute_steps(signal, series) / self.step_scale
        edges, _ = find_peaks(abs(statistics), MIN_STEP_STATISTIC, distance=2 * STEP_RADIUS + 1)
        segment_count = segments.label.max(initial=0)
        for start, stop in pairwise(edges.tolist()):
            rows = slice(start, stop)
            is_reversal = 1 / MAX_STEP_RATIO <= -statistics[start] / statistics[stop] <= MAX_STEP_RATIO
            is_long = stop - start >= MIN_SEGMENT_LENGTH and series[start] == series[stop]
            # The range before or after a segment also lies between steps, if another one follows.
            if (
                not (is_reversal and is_long)
                or segments.label[start - STEP_RADIUS : stop + STEP_RADIUS].any()
            ):
                continue
            first_row = max(series.searchsorted(series[start], "left"), start - STEP_CONTEXT_LENGTH)
            stop_row = min(series.searchsorted(series[start], "right"), stop + STEP_CONTEXT_LENGTH)
            shifts = [
                trim_mean(signal[rows][inner], 0.25) - trim_mean(context, 0.25)
                for inner, context in [
                    (slice(STEP_CONTEXT_LENGTH), signal[first_row:start]),
                    (slice(-STEP_CONTEXT_LENGTH, None), signal[stop:stop_row]),
                ]
            ]
            statistic = min(abs(statistics[[start, stop]]))
            if min(np.sign(statistics[start]) * np.array(shifts)) > statistic * self.step_scale / 2:
                segment_count += 1
                segments.label[rows] = segment_count
                segments.surprisal[rows] = _compute_surprisal(statistic, MIN_STEP_STATISTIC)


def compute_rolling_mean(
    values: np.ndarray, series: np.ndarray, radius: int, padding_value: float
) -> np.ndarray:
    """Compute the centred rolling mean within each of the sorted `series`, padded with `padding_value`."""
    position = np.arange(len(values))
    series_ptr = np.append(np.flatnonzero(np.diff(series, prepend=-1)), len(series))
    sizes = np.diff(series_ptr)
    start = np.maximum(position - radius, series_ptr[:-1].repeat(sizes))
    stop = np.minimum(position + radius + 1, series_ptr[1:].repeat(sizes))
    prefix_sums = np.append(0, (values - padding_value).cumsum())
    return padding_value + (prefix_sums[stop] - prefix_sums[start]) / (2 * radius + 1)


def _compute_surprisal(statistic: float, min_statistic: float) -> float:
    """Return the surprisal of a segment with this t `statistic`, at least `THRESHOLD_SURPRISAL`."""
    probability = max(stdtr(DEGREES_OF_FREEDOM, -statistic), np.finfo(float).tiny)
    excess = np.log(stdtr(DEGREES_OF_FREEDOM, -min_statistic)) - np.log(probability)
    return float(THRESHOLD_SURPRISAL + SURPRISAL_SLOPE * max(excess, 0))


def _compute_steps(signal: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return the mean of the window that starts at each point, minus that of the window before it.

    It is 0 where either window would leave the series.
    """
    size = 2 * STEP_RADIUS + 1
    position = np.arange(size, len(signal) - size + 1)
    prefix_sums = np.append(0, signal.cumsum())
    differences = prefix_sums[position + size] - 2 * prefix_sums[position] + prefix_sums[position - size]
    steps = np.zeros(len(signal))
    steps[position] = differences / size * (series[position - size] == series[position + size - 1])
    return steps


def _estimate_scale(values: np.ndarray) -> float:
    """Return the root mean square of `values`, or if larger the normal scale that matches their tail."""
    tail_scale = np.quantile(abs(values), TAIL_LEVEL) / ndtri((1 + TAIL_LEVEL) / 2)
    return float(max(np.sqrt(np.mean(values**2)), tail_scale))


def _estimate_effective_sample_size(values: np.ndarray) -> float:
    """Divide the length of `values` by their autocorrelation time, summed up to the first negative lag."""
    centered = values - values.mean()
    autocovariance = fftconvolve(centered, centered[::-1])[len(values) - 1 :]
    positive_lags = autocovariance[: (autocovariance <= 0).argmax()]
    return (
        float(len(values) / (2 * positive_lags.sum() / autocovariance[0] - 1)) if len(positive_lags) else 0.0
    )


def _find_candidate_spans(mask: np.ndarray, series: np.ndarray, radius: int) -> list[slice]:
    """Return the runs of points within `radius` of a point in `mask`, each within one series."""
    if not mask.any():
        return []
    is_covered = compute_rolling_mean(mask.astype(float), series, radius, padding_value=0) > 0
    run_ptr = np.flatnonzero(np.diff((series + 1) * is_covered, prepend=-1, append=-1))
    return [slice(start, stop) for start, stop in pairwise(run_ptr.tolist()) if is_covered[start]]


def _locate_segment(values: np.ndarray, offset: int) -> slice:
    """Return the range, shifted by `offset`, that best separates a positive mean of `values` from 0."""
    start = 0
    stop = len(values)
    for _ in range(REFINEMENT_STEPS):
        # Under Gaussian noise, this is proportional to the cumulative log-likelihood ratio.
        prefix_sums = np.append(0, (values - abs(values[start:stop].mean()) / 2).cumsum())
        stop = 1 + int((prefix_sums[1:] - np.minimum.accumulate(prefix_sums[:-1])).argmax())
        start = int(prefix_sums[:stop].argmin())
    return slice(offset + start, offset + stop)


def _extend_segment(values: np.ndarray, series: np.ndarray, rows: slice, reference: float) -> slice:
    """Add the adjacent `values` that exceed `reference` on average, as a gradual onset or recovery does."""
    first_row = max(series.searchsorted(series[rows.start], "left"), rows.start - WINDOW_RADII[-1])
    stop_row = min(series.searchsorted(series[rows.start], "right"), rows.stop + WINDOW_RADII[-1])
    before = np.append(0, (values[first_row : rows.start][::-1] - reference).cumsum())
    after = np.append(0, (values[rows.stop : stop_row] - reference).cumsum())
    return slice(rows.start - int(before.argmax()), rows.stop + int(after.argmax()))
