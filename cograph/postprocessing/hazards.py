"""Piecewise constant hazards: their bins, and the curves and times that they imply.

`edges` is `[K + 1]` and starts at 0. Bin `k` is `(edges[k], edges[k + 1]]`, and the last bin's hazard also
holds beyond it. `hazards` is `[Q, causes, K]`, per unit of time.
"""

import numpy as np

MAX_BIN_COUNT = 16
BIN_LEVEL_EXPONENT = 1.3  # of the quantile levels, so that the bins of the near future are narrower


def choose_bin_edges(duration: np.ndarray, cause: np.ndarray) -> np.ndarray:
    """Return edges at quantiles of the `[Q]` positive times until an event, up to the longest follow-up."""
    levels = np.linspace(0, 1, MAX_BIN_COUNT + 1)[1:-1] ** BIN_LEVEL_EXPONENT
    quantiles = np.quantile(duration[cause > 0], levels, method="inverted_cdf") if cause.any() else []
    return np.unique(np.concatenate([[0], quantiles, [duration.max()]]))


def compute_exposure(duration: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the `[n, K]` time that each of the `[n]` durations spends in each bin."""
    widths = np.append(np.diff(edges)[:-1], np.inf)
    return (duration[:, None] - edges[:-1]).clip(0, widths)


def find_bins(duration: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the index of the bin in which each duration ends."""
    return edges[1:-1].searchsorted(duration)


def compute_incidence(hazards: np.ndarray, edges: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the `[Q, causes, T]` probability that each cause occurs first, within each of `[T]` `times`."""
    total = hazards.sum(axis=1, keepdims=True)
    survival = _compute_survival_at_edges(total, edges)[..., :-1]
    limit = survival * hazards / total  # each cause's incidence from a bin, if that bin never ended
    increments = limit * -np.expm1(-total * np.diff(edges))
    before_bin = np.pad(increments[..., :-1].cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
    bins = find_bins(times, edges)
    return before_bin[..., bins] + limit[..., bins] * -np.expm1(-total[..., bins] * (times - edges[bins]))


def compute_median_time(hazards: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the `[Q]` median time until any event, or infinity if it is beyond `edges[-1]`."""
    total = hazards.sum(axis=1)
    survival = _compute_survival_at_edges(total, edges)
    bins = (survival[:, 1:-1] > 0.5).sum(axis=1)
    rows = np.arange(len(total))
    median = edges[bins] + np.log(2 * survival[rows, bins]) / total[rows, bins]
    return np.where(median <= edges[-1], median, np.inf)


def compute_mean_time(hazards: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the `[Q]` restricted mean time until any event: the survival curve's area up to `edges[-1]`."""
    total = hazards.sum(axis=1)
    survival = _compute_survival_at_edges(total, edges)[:, :-1]
    return (survival * -np.expm1(-total * np.diff(edges)) / total).sum(axis=1)


def _compute_survival_at_edges(total_hazard: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Map `[..., K]` hazards of any event to `[..., K + 1]` survival probabilities."""
    cumulative = (total_hazard * np.diff(edges)).cumsum(axis=-1)
    return np.exp(-np.concatenate([np.zeros_like(cumulative[..., :1]), cumulative], axis=-1))
