"""Detection of seasonal periods in irregularly sampled series.

The variogram is the variance of the change in value as a function of the lag. A seasonal period is a local
minimum that recurs at the multiples of its lag. The values at those multiples form a second variogram,
whose minima are the longer periods.
"""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.interpolate import CubicSpline

from cograph.features.calendar import SECONDS_PER_DAY, WEEK
from cograph.features.series_index import SeriesIndex

MAX_PERIODS = 3
MAX_VARIATES = 16  # the variates with the most points are searched
MAX_SERIES = 64  # and the longest series of each
MAX_BINS = 1 << 17  # in all series of one variate
MIN_PAIRS = 30  # of points at a lag
MIN_REPEATS = 3  # of a period within one observation
MINIMUM_RATIO = 0.7  # a minimum is below this fraction of the variogram on either side
SHALLOW_MINIMUM_RATIO = 0.95  # suffices for a period with MIN_SHALLOW_REPEATS
MIN_SHALLOW_REPEATS = 16
PERIOD_TOLERANCE = 0.04  # the relative difference below which two periods are equal
MAX_HARMONIC = 4


def detect_seasonal_periods(index: SeriesIndex, name_mask: np.ndarray) -> list[float]:
    """Return the seasonal periods of the variates in `name_mask`, shortest first.

    For dates, the day and the week are included if the sampling rate and the duration permit.
    """
    sizes = np.diff(index.ptr)
    point_counts = np.bincount(index.name_index, sizes, len(name_mask)) * name_mask
    searched_count = min(MAX_VARIATES, np.count_nonzero(point_counts))
    candidates = []
    for name_index in (-point_counts).argsort(kind="stable")[:searched_count]:
        series = index.get_variate_series(name_index)
        longest_series = series[(-sizes[series]).argsort(kind="stable")[:MAX_SERIES]]
        candidates += _detect_variate_periods(index, longest_series)

    time_scaler = index.preprocessor.time_scaler
    periods: list[float] = []
    if time_scaler.time_kind == "date":
        max_period = time_scaler.max_duration / MIN_REPEATS
        periods = [
            period for period in (SECONDS_PER_DAY, WEEK) if 2 * time_scaler.time_scale <= period <= max_period
        ]
    votes = [sum(abs(other / period - 1) < PERIOD_TOLERANCE for other in candidates) for period in candidates]
    for candidate_index in np.argsort(np.negative(votes), kind="stable"):
        if not _is_harmonic(candidates[candidate_index], periods):
            periods.append(candidates[candidate_index])
    return sorted(periods[:MAX_PERIODS])


def _is_harmonic(candidate: float, periods: list[float]) -> bool:
    """Return whether `candidate` equals or divides one of `periods`, which then covers it."""
    ratios = np.array(periods) / candidate
    return bool((abs(ratios / ratios.round().clip(1, MAX_HARMONIC) - 1) < PERIOD_TOLERANCE).any())


def _detect_variate_periods(index: SeriesIndex, series: np.ndarray) -> list[float]:
    """Return the shortest period of one variate's `series`, and a multiple of it if that is a period too."""
    spans = list(map(slice, index.ptr[series], index.ptr[series + 1]))
    times = [index.time[span] for span in spans]
    values = [index.value[span] for span in spans]
    time_deltas = np.concatenate([np.diff(time) for time in times])
    if (time_deltas > 0).sum() < MIN_PAIRS:
        return []
    durations = [np.ptp(time) for time in times]
    median_delta = float(f"{np.median(time_deltas[time_deltas > 0]):.6g}")
    bin_width = median_delta * np.ceil(sum(durations) / median_delta / MAX_BINS)
    max_lag = int(max(durations) / bin_width / MIN_REPEATS * 2)
    variogram = _compute_variogram(times, values, bin_width, max_lag)
    base_lag = _find_shortest_period(variogram)
    if not base_lag:
        return []

    # Rounding the multiples to integer lags would add a periodic error, which would be detected as a period.
    spline = CubicSpline(np.arange(1, len(variogram)), variogram[1:])
    seasonal_variogram = spline(np.arange(0, len(variogram) - 1, base_lag))
    multiple = round(_find_shortest_period(seasonal_variogram, SHALLOW_MINIMUM_RATIO))
    if MIN_SHALLOW_REPEATS * multiple * base_lag * bin_width > sum(durations):
        # With few repeats, a slow drift has shallow minima by chance.
        multiple = round(_find_shortest_period(seasonal_variogram))
    return [float(bin_width * base_lag * factor) for factor in (1, multiple) if factor]


def _compute_variogram(
    times: list[np.ndarray], values: list[np.ndarray], bin_width: float, max_lag: int
) -> np.ndarray:
    """Compute the pooled variogram of binned series by FFT, up to the first lag with too few pairs."""
    low, high = np.quantile(np.concatenate(values), [0.001, 0.999])
    sums = np.zeros((3, max_lag + 1))  # over the pairs at each lag: of 1, the change, and its square
    for time, value in zip(times, values, strict=True):
        bin_index = ((time - time[0]) / bin_width).round().astype(np.int64)
        counts = np.bincount(bin_index)
        clipped = value.clip(low, high)
        means = np.bincount(bin_index, (clipped - clipped.mean()) / (high - low or 1)) / counts.clip(min=1)
        fft_size = next_fast_len(len(means) + max_lag + 1, real=True)
        mask_fft, value_fft, square_fft = rfft(np.stack([counts > 0, means, means * means]), fft_size)
        spectra = [
            mask_fft.conj() * mask_fft,
            mask_fft.conj() * value_fft - value_fft.conj() * mask_fft,
            2 * (mask_fft.conj() * square_fft).real - 2 * abs(value_fft) ** 2,
        ]
        sums += irfft(np.stack(spectra), fft_size)[:, : max_lag + 1]
    lag_count = np.append(sums[0] < MIN_PAIRS, True).argmax()
    pair_count, change_sum, square_sum = sums[:, :lag_count]
    # Subtracting the squared mean change removes a linear trend.
    return (square_sum / pair_count - (change_sum / pair_count) ** 2).clip(min=1e-12)


def _find_shortest_period(variogram: np.ndarray, max_ratio: float = MINIMUM_RATIO) -> float:
    """Return the shortest lag, possibly fractional, whose multiples are minima of `variogram`, or 0."""
    lags = np.arange(2, int(len(variogram) / 2.5))
    is_local_minimum = (variogram[lags] < variogram[lags - 1]) & (variogram[lags] <= variogram[lags + 1])
    is_deep = variogram[lags] < max_ratio * np.maximum.accumulate(variogram)[lags]
    for lag in lags[is_local_minimum & is_deep].tolist():
        if _find_minimum(variogram, lag, lag, max_ratio) != lag:
            continue
        second_minimum = _find_minimum(variogram, 2 * lag, lag, max_ratio)
        if not second_minimum:
            continue
        third_lag = round(1.5 * second_minimum)
        if 4 * lag < len(variogram) and not _find_minimum(variogram, third_lag, lag, max_ratio):
            continue
        period = second_minimum / 2
        multiple = 2
        # Each doubling of the multiple halves the error of the period.
        while minimum := _find_minimum(variogram, round(2 * multiple * period), lag, max_ratio):
            multiple *= 2
            period = minimum / multiple
        return round(period) if abs(period - round(period)) * multiple <= 1 else period
    return 0.0


def _find_minimum(variogram: np.ndarray, center: int, period: int, max_ratio: float) -> int:
    """Return the lag of the minimum within a quarter `period` of `center`, or 0 if it is too shallow."""
    radius = max(1, period // 4)
    half_period = max(1, period // 2)
    if center + radius + half_period >= len(variogram):
        return 0
    first_lag = max(2, center - radius)
    lag = first_lag + int(variogram[first_lag : center + radius + 1].argmin())
    left_side = variogram[max(1, lag - half_period) : lag - half_period // 2]
    right_side = variogram[lag + half_period // 2 + 1 : lag + half_period + 1]
    # The median is robust to a single lag that is high by chance.
    is_deep = all(variogram[lag] < max_ratio * np.median(side) for side in (left_side, right_side))
    return lag if is_deep else 0
