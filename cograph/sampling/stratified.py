"""The order of the examples in an epoch."""

from dataclasses import dataclass

import numpy as np


@dataclass
class StratifiedSampler:
    """Draws a fixed number of examples from each stratum in a pass, spread evenly through it.

    Attributes:
        strata: `[n]` the stratum of each example, from 0.
        samples_per_stratum: `[strata]` the number of draws in one pass.
        length: The number of draws in an epoch. With None, an epoch is one pass.
    """

    strata: np.ndarray
    samples_per_stratum: np.ndarray
    length: int | None = None

    @property
    def oversampling(self) -> np.ndarray:
        """`[strata]` each stratum's fraction of the draws, divided by its fraction of the examples."""
        draw_fractions = self.samples_per_stratum / self.samples_per_stratum.sum()
        return draw_fractions * len(self.strata) / np.bincount(self.strata).clip(min=1)

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        """Return the indices of one epoch's examples."""
        pass_length = self.samples_per_stratum.sum()
        length = self.length or pass_length
        draw_counts = -(-self.samples_per_stratum * length // pass_length)
        indices_by_stratum = np.split(self.strata.argsort(kind="stable"), np.bincount(self.strata).cumsum())
        draws = []
        sort_keys = []
        for indices, count in zip(indices_by_stratum, draw_counts, strict=False):
            if count:
                repeated = np.tile(indices, (-(-count // len(indices)), 1))
                draws.append(rng.permuted(repeated, axis=1).ravel()[:count])
                sort_keys.append((np.arange(count) + rng.random(count)) / count)
        return np.concatenate(draws)[np.concatenate(sort_keys).argsort()][:length]
