"""The time scale of a model, and the sampling statistics of its training data."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

import numpy as np

from cograph.data import Observations, Points
from cograph.data.points import split_into_chunks
from cograph.data.store import TIME_KIND_DESCRIPTIONS
from cograph.errors import InputError

MIN_TIME_DELTAS = 4  # fewer give an unreliable estimate of an observation's spacing
MAX_SAMPLED_POINTS = 2_000_000  # for the time scale and the resolution
MAX_CHUNK_POINTS = 250_000  # in memory at once while iterating over a data set, which may be on disk

# Indices into the quantiles of the spacing and of the duration.
MIN_INDEX = 0
PERCENTILE_5_INDEX = 1
MEDIAN_INDEX = 2
PERCENTILE_95_INDEX = 3
MAX_INDEX = 4


@dataclass
class TimeScaler:
    """The time scale that network inputs are divided by, and sampling statistics of the training data.

    The spacing of an observation is the mean time delta between its distinct times. Its duration is the time
    from its first point to its last.
    """

    time_kind: str  # `Observations.time_kind` of the training data
    time_scale: float  # the median time delta between consecutive points of one variate
    spacing_quantiles: list[
        float
    ]  # the minimum, 5th percentile, median, 95th percentile and maximum of the spacing
    max_duration: float  # the maximum duration
    resolution: float = (
        0.0  # what every time delta is a multiple of, such as a minute, or 0 for irregular times
    )
    duration_quantiles: list[float] = field(default_factory=list)  # the same five quantiles of the duration

    @classmethod
    def fit(cls, data: Observations) -> Self:
        """Estimate the time scale and the sampling statistics of `data`."""
        shuffled_rows = np.random.default_rng(0).permutation(len(data))
        first_chunk = split_into_chunks(data.sizes[shuffled_rows], MAX_SAMPLED_POINTS)[0]
        sampled_points = data.get_points(shuffled_rows[first_chunk])
        series_deltas = _compute_series_deltas(sampled_points, len(data.variates))

        chunk_results = [
            measure_durations(data.get_points(rows))
            for rows in split_into_chunks(data.sizes, MAX_CHUNK_POINTS)
        ]
        durations, delta_counts = np.concatenate(chunk_results, axis=1)
        has_dense_observation = delta_counts.max() >= MIN_TIME_DELTAS
        spacings = compute_spacings(durations, delta_counts, MIN_TIME_DELTAS if has_dense_observation else 1)
        if not len(spacings):
            return cls(time_kind=data.time_kind, time_scale=1.0, spacing_quantiles=[], max_duration=0.0)

        time_scale = np.median(series_deltas[series_deltas > 0] if series_deltas.any() else spacings)
        min_spacing = spacings.min() if has_dense_observation else 0.0
        max_spacing = compute_spacings(durations, delta_counts, 1).max()
        spacing_quantiles = [min_spacing, *np.quantile(spacings, [0.05, 0.5, 0.95]), max_spacing]
        return cls(
            time_kind=data.time_kind,
            # Rounded, so that shifting the training data in time gives the same scale.
            time_scale=float(f"{time_scale:.5g}"),
            spacing_quantiles=list(map(float, spacing_quantiles)),
            max_duration=float(durations.max()),
            resolution=_infer_resolution(sampled_points),
            duration_quantiles=np.quantile(durations[data.sizes > 0], [0, 0.05, 0.5, 0.95, 1]).tolist(),
        )

    def check_time_kind(self, time_kind: str) -> None:
        """Raise `InputError` if times of this kind are not comparable with the training times."""
        if (time_kind == "number") != (
            self.time_kind == "number"
        ):  # dates and elapsed times are both in seconds
            raise InputError(
                f"The model was trained on {TIME_KIND_DESCRIPTIONS[self.time_kind]}, but these times are "
                f"{TIME_KIND_DESCRIPTIONS[time_kind]}. Use the time format of the training data."
            )

    def format_duration(self, duration: float) -> str:
        """Format a duration with three significant digits, as a `timedelta` if times are in seconds."""
        rounded = f"{duration:.3g}"
        return rounded if self.time_kind == "number" else str(timedelta(seconds=float(rounded)))


def measure_durations(points: Points) -> np.ndarray:
    """Return `[2, G]`: each observation's duration, and its number of time deltas between distinct times."""
    first_time, last_time = points.get_time_bounds()
    observation_index = points.observation
    is_delta = (np.diff(points.time) > 0) & (np.diff(observation_index) == 0)
    delta_counts = np.bincount(observation_index[1:][is_delta], minlength=len(first_time))
    return np.stack([last_time - first_time, delta_counts])


def compute_spacings(durations: np.ndarray, delta_counts: np.ndarray, min_delta_count: int) -> np.ndarray:
    """Return the spacing of each observation that has at least `min_delta_count` time deltas."""
    mask = delta_counts >= min_delta_count
    return durations[mask] / delta_counts[mask]


def is_multiple(time_deltas: np.ndarray, resolution: float) -> np.ndarray:
    """Return a mask of the `time_deltas` that are multiples of `resolution`, to within 0.1% of it."""
    return np.abs(time_deltas / resolution - np.round(time_deltas / resolution)) < 1e-3


def _compute_series_deltas(points: Points, num_variates: int) -> np.ndarray:
    """Return the time deltas between consecutive points of one variate in one observation."""
    series_index = points.observation * num_variates + points.variate
    order = series_index.argsort(kind="stable")
    return np.diff(points.time[order])[np.diff(series_index[order]) == 0]


def _infer_resolution(points: Points) -> float:
    """Return the smallest positive time delta if all others are multiples of it, and otherwise 0."""
    time_deltas = np.diff(points.time)[np.diff(points.observation) == 0]
    time_deltas = time_deltas[time_deltas > 0]
    if len(time_deltas) and is_multiple(time_deltas, time_deltas.min()).all():
        return float(time_deltas.min())
    return 0.0
