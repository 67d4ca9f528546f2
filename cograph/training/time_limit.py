"""The division of a fit's `max_time` among its networks, their last validation and the calibration."""

import copy
import math
import time
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from cograph.data.points import split_into_chunks
from cograph.loader import SeededDataLoader
from cograph.training.network import TrainableNetwork

TRAINING_FRACTION = 0.9  # of `max_time`; the rest is for the work that runs no network
MIN_PART_RATIO = 3  # of a network's part of the time, to the time that it needs after its last step


@dataclass(frozen=True)
class TimeLimit:
    """An interval of `time.monotonic()` in which training must finish.

    Attributes:
        start: The start of the interval.
        stop: Its end.
        validation_seconds: The time that each network needs after its last step.
        process_count: The number of networks that train at once.
    """

    start: float
    stop: float
    validation_seconds: float = 0.0
    process_count: int = 1

    @classmethod
    def from_max_time(cls, seconds: float) -> Self:
        """Return the limit of a fit that starts now and may take `seconds`."""
        now = time.monotonic()
        return cls(now, now + TRAINING_FRACTION * seconds)

    def reserve_time(
        self, network_count: int, process_count: int, validation_seconds: float, calibration_seconds: float
    ) -> Self:
        """Return a limit that leaves each network `validation_seconds`, and finally `calibration_seconds`."""
        min_seconds = MIN_PART_RATIO * validation_seconds / process_count + calibration_seconds
        network_count = _count_parts(self.stop - time.monotonic(), min_seconds, network_count)
        return replace(
            self,
            stop=self.stop - network_count * calibration_seconds,
            validation_seconds=validation_seconds,
            process_count=process_count,
        )

    def split_remainder(self, network_count: int) -> Self:
        """Return the training interval of the next of `network_count` networks, or of as many as fit."""
        now = time.monotonic()
        round_count = math.ceil(network_count / self.process_count)
        part_count = _count_parts(self.stop - now, MIN_PART_RATIO * self.validation_seconds, round_count)
        return type(self)(now, now + (self.stop - now) / part_count - self.validation_seconds)

    def get_elapsed_fraction(self) -> float:
        """Return the fraction of the interval that has passed, or 1 if the rest is needed for validation."""
        now = time.monotonic()
        if now >= self.stop - self.validation_seconds:
            return 1.0
        return (now - self.start) / (self.stop - self.start)


def measure_seconds_per_point(
    network: TrainableNetwork, loader: SeededDataLoader, device: torch.device
) -> float:
    """Time the prediction of the first batch of `loader`. Neither argument changes."""
    sampler = loader.sampler
    if not len(sampler.sizes):
        return 0.0
    positions = split_into_chunks(sampler.sizes, sampler.max_points, sampler.max_observations)[0]
    network = copy.deepcopy(network).to(device).eval()

    def time_prediction() -> float:
        start = time.monotonic()
        batch = loader.collate_fn(loader.rows[positions], np.random.default_rng(0))
        with torch.no_grad():
            network(batch.to(device)).cpu()
        return time.monotonic() - start

    time_prediction()  # loads or compiles the kernels
    return time_prediction() / max(int(sampler.sizes[positions].sum()), 1)


def _count_parts(seconds: float, min_part_seconds: float, max_count: int) -> int:
    """Return how many parts of `min_part_seconds` fit into `seconds`, from 1 to `max_count`."""
    if seconds >= max_count * min_part_seconds:
        return max_count
    return int(seconds / min_part_seconds) if seconds > min_part_seconds else 1
