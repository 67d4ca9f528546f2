"""Seasonal profiles, closed phases and spikes of irregularly sampled histories.

Tensors are `[G, W]`: `G` histories of at most `W` points, latest first, with the padding at the end. `mask`
is 1 for a point and 0 for padding.
"""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_CYCLES = 2  # that a history must span to have a profile
BACKFITTING_PASSES = 2
FOLD_COUNT = 8  # cycles are interleaved into this many folds, whose differences measure a profile's noise
NOISE_FACTOR = 2.0  # a harmonic with less power than this multiple of its noise is removed
MIN_CLOSED_POINTS = 3
MAX_CLOSED_CHANCE = 1e-3  # that some phase is always 0, if zeros were as frequent as in the open phases
MAX_SPIKE_FRACTION = 0.01
MIN_SPIKE_RATIO = 8.0  # of a spike's size to the largest ordinary change
EPSILON = 1e-200


class Season(NamedTuple):
    """One seasonal period, divided into `phase_count` slots."""

    phase_count: int
    slot: Tensor  # [G, W] the number of slots from each point to the latest; padding repeats the earliest
    phase: Tensor  # [G, W] the slot within its period
    query_phase: Tensor  # [G, Q] that of each time to forecast

    @classmethod
    def from_slots(cls, phase_count: int, slot: Tensor, query_slot: Tensor) -> Self:
        """Compute the phases from the slots."""
        return cls(phase_count, slot, slot % phase_count, query_slot % phase_count)

    def sum_by_phase(self, values: Tensor) -> Tensor:
        """Return the `[G, phase_count]` sums of `values`."""
        return values.new_zeros(len(values), self.phase_count).scatter_add(1, self.phase, values)


def find_closed_phases(value: Tensor, mask: Tensor, season: Season) -> Tensor:
    """Return the `[G, phase_count]` mask of the phases that are always 0, such as a shop's Sundays."""
    counts = season.sum_by_phase(mask)
    zero_counts = season.sum_by_phase((value == 0) * mask)
    is_open = zero_counts < counts
    open_zero_count = (zero_counts * is_open).sum(1, keepdim=True)
    zero_probability = (open_zero_count + 1) / ((counts * is_open).sum(1, keepdim=True) + 1)
    chance = season.phase_count * zero_probability**counts
    return ~is_open & (counts >= MIN_CLOSED_POINTS) & (chance < MAX_CLOSED_CHANCE)


def find_spikes(value: Tensor, mask: Tensor) -> Tensor:
    """Return the `[G, W]` mask of single points that are far from both neighbours, such as a sensor's glitch.

    An intermittent series has none, because its rare values make up its mean.
    """
    is_pair = (mask[:, 1:] * mask[:, :-1]).bool()
    change = value.diff(dim=1).abs() * is_pair
    pair_count = is_pair.sum(1, keepdim=True)
    sorted_changes = change.sort(dim=1, descending=True).values
    # One spike causes two changes, so the reference is at most the third largest.
    reference = sorted_changes.gather(1, (MAX_SPIKE_FRACTION * 2 * pair_count).long().clamp(min=2))
    is_continuous = sorted_changes.gather(1, pair_count // 2) > 0
    is_jump = (change > MIN_SPIKE_RATIO * reference) & is_continuous
    return F.pad(is_jump[:, 1:] & is_jump[:, :-1], (1, 1))


def fit_profile(value: Tensor, mask: Tensor, season: Season) -> Tensor:
    """Return the `[G, phase_count]` additive profile, with each harmonic shrunk by its noise."""
    phase_count = season.phase_count
    phase = season.phase
    counts = season.sum_by_phase(mask).clamp(min=1)
    windows = _find_period_windows(season)
    means = torch.zeros_like(counts)
    # Where points are missing, the moving average contains part of the profile, which further passes remove.
    for _ in range(BACKFITTING_PASSES):
        detrended = _subtract_line(value - means.gather(1, phase), mask, season.slot.double())
        deviation = _subtract_moving_average(detrended, mask, windows)
        correction = season.sum_by_phase(deviation) / counts
        means = means + correction
    deviation = (deviation - correction.gather(1, phase)) * mask

    folds = Season.from_slots(FOLD_COUNT * phase_count, season.slot, season.query_phase)
    fold_deviations = folds.sum_by_phase(deviation).unflatten(1, (FOLD_COUNT, phase_count)) / counts[:, None]
    cycle_count = mask.sum(1, keepdim=True) / (season.sum_by_phase(mask) > 0).sum(1, keepdim=True).clamp(
        min=1
    )
    fold_count = cycle_count.clamp(MIN_CYCLES, FOLD_COUNT)
    noise = _compute_power(torch.fft.rfft(fold_deviations)).sum(1) * fold_count / (fold_count - 1)
    noise = torch.maximum(noise, noise.mean(1, keepdim=True))
    spectrum = torch.fft.rfft(means)
    noise_ratio = NOISE_FACTOR * noise / (_compute_power(spectrum) + EPSILON)
    gain = 1 - noise_ratio.detach().clamp(max=1) ** 2
    has_profile = (cycle_count >= MIN_CYCLES) & (season.slot[:, -1:] + 1 >= MIN_CYCLES * phase_count)
    return torch.fft.irfft(spectrum * gain, phase_count) * has_profile


def _subtract_line(value: Tensor, mask: Tensor, time: Tensor) -> Tensor:
    """Subtract the least-squares line."""
    weight = mask / mask.sum(1, keepdim=True).clamp(min=1)
    time = time - (weight * time).sum(1, keepdim=True)
    value = value - (weight * value).sum(1, keepdim=True)
    slope = (weight * time * value).sum(1, keepdim=True) / ((weight * time**2).sum(1, keepdim=True) + EPSILON)
    return (value - slope * time) * mask


def _find_period_windows(season: Season) -> tuple[Tensor, Tensor]:
    """Return the start and stop column of the period that is centred on each point, except near the ends."""
    last_start = season.slot[:, -1:] + 1 - season.phase_count
    first_slot = torch.minimum(season.slot - season.phase_count // 2, last_start).clamp(min=0)
    start = torch.searchsorted(season.slot, first_slot)
    stop = torch.searchsorted(season.slot, first_slot + season.phase_count)
    return start, stop


def _subtract_moving_average(value: Tensor, mask: Tensor, windows: tuple[Tensor, Tensor]) -> Tensor:
    start, stop = windows

    def sum_windows(values: Tensor) -> Tensor:
        prefix_sums = F.pad(values.cumsum(1), (1, 0))
        return prefix_sums.gather(1, stop) - prefix_sums.gather(1, start)

    return (value - sum_windows(value) / sum_windows(mask).clamp(min=1)) * mask


def _compute_power(spectrum: Tensor) -> Tensor:
    return spectrum.real**2 + spectrum.imag**2
