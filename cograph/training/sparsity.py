"""Detection of dense signals and of sparse records, such as ICU stays, which have recipes of their own."""

import numpy as np

from cograph.config import Recipe
from cograph.data import Observations
from cograph.data.points import split_into_chunks

MIN_DENSE_SERIES_POINTS = 8  # a median series with fewer has no waveform to learn from
# The recipe for sparse records was tuned on data above these sizes.
MIN_VARIATES = 16
MIN_OBSERVATIONS = 1_000
MAX_SAMPLED_POINTS = 250_000


def is_sparse(data: Observations) -> bool:
    """Return whether `data` has many observations and variates, and most series have only a few points."""
    if len(data) < MIN_OBSERVATIONS:
        return False
    variate, lengths = _sample_series(data)
    has_min_variates = len(np.unique(variate)) >= MIN_VARIATES
    return has_min_variates and bool(np.median(lengths) < MIN_DENSE_SERIES_POINTS)


def is_dense(data: Observations) -> bool:
    """Return whether most series of `data` have enough points for a waveform."""
    _, lengths = _sample_series(data)
    return len(lengths) > 0 and bool(np.median(lengths) >= MIN_DENSE_SERIES_POINTS)


def restrict_preset(preset: Recipe, data: Observations, pretrained: Recipe | None = None) -> Recipe:
    """Return `preset`, without its overrides for dense data if those do not apply.

    They apply to dense `data`, unless they would change the architecture of the `pretrained` model's recipe.
    """
    inapplicable_keys = []
    for key, overrides in preset.task_overrides.items():
        architecture = overrides.get("architecture")
        changes_architecture = pretrained is not None and architecture not in (
            None,
            pretrained.encoder.architecture,
        )
        if key.startswith("dense ") and (changes_architecture or not is_dense(data)):
            inapplicable_keys.append(key)
    if not inapplicable_keys:
        return preset
    remaining = {key: value for key, value in preset.task_overrides.items() if key not in inapplicable_keys}
    return preset.replace(task_overrides=remaining)


def _sample_series(data: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Return the variate and the point count of each series in a seeded sample of the observations."""
    rows = np.random.default_rng(0).permutation(len(data))
    first_chunk = split_into_chunks(data.sizes[rows], MAX_SAMPLED_POINTS)[0]
    points = data.get_points(rows[first_chunk], with_features=False)
    num_variates = len(data.variates)
    series, lengths = np.unique(points.observation * num_variates + points.variate, return_counts=True)
    return series % num_variates, lengths
