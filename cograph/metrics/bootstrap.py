"""The cluster bootstrap.

Every metric is a function of weighted sums. A resample is therefore one column of cluster weights, and many
resamples take one sparse matrix product, with no further sorting or copying.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from cograph.metrics.confidence_intervals import MIN_CLUSTERS, SampleSizes, add_confidence_intervals

MIN_RESAMPLES = 200
MAX_RESAMPLES = 1_000
MAX_DRAWS = 20_000_000  # resamples times clusters; sets the number of resamples between those limits
RESAMPLES_PER_BATCH = 20
RESAMPLES_COLUMN = "resamples"  # in the table of `bootstrap_scores`

Scores = dict[tuple[str, str], np.ndarray]  # `[num_resamples]` values, by target and metric
Scorer = Callable[[np.ndarray], Scores]  # takes `[num_clusters, num_resamples]` weights


class Resamples(NamedTuple):
    """The bootstrap distribution of one metric. All evaluations with the same clusters draw the same samples.

    Attributes:
        model: `[num_resamples]` values, or none if there are too few clusters.
        baseline: The trivial baseline's values on the same resamples.
        sample_size: The number of clusters that the metric depends on.
    """

    model: np.ndarray
    baseline: np.ndarray
    sample_size: float


def bootstrap_scores(
    scorer: Scorer,
    baseline_scorer: Scorer,
    cluster_index: np.ndarray,
    sample_sizes: SampleSizes,
    approximate_scorer: Scorer | None = None,
    class_averaged_size: float = np.inf,
) -> pd.DataFrame:
    """Compute the table `Evaluation.scores`. If passed, `approximate_scorer` scores the resamples.

    The table has the further column `RESAMPLES_COLUMN`, which `Evaluation` moves to its `resamples`.
    `sample_sizes` and `class_averaged_size` are those of `add_confidence_intervals`.
    """
    clusters = np.unique(cluster_index)
    num_clusters = cluster_index.max() + 1  # including indices that no row has
    resample_scorer = approximate_scorer or scorer
    rng = np.random.default_rng(0)

    def score_resample_batch() -> np.ndarray:
        """Return `[2, RESAMPLES_PER_BATCH, num_metrics]` values, of the model and of the baseline."""
        resamples = (rng.choice(clusters, len(clusters)) for _ in range(RESAMPLES_PER_BATCH))
        counts = (np.bincount(resample, minlength=num_clusters) for resample in resamples)
        weights = np.stack(list(counts), axis=1, dtype=float)
        scores = resample_scorer(weights)
        baseline_scores = baseline_scorer(weights)
        missing = np.full(RESAMPLES_PER_BATCH, np.nan)
        baseline_columns = [baseline_scores.get(key, missing) for key in scores]
        return np.array([list(scores.values()), baseline_columns], float).mT

    def score_full_sample(score: Scorer) -> pd.Series:
        return pd.DataFrame(score(np.ones((num_clusters, 1)))).iloc[0]

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # an undefined metric is NaN
        table = pd.DataFrame({"value": score_full_sample(scorer), "low": np.nan, "high": np.nan})
        table["baseline"] = score_full_sample(baseline_scorer)
        resampled = np.empty((2, 0, len(table)))
        if len(clusters) >= MIN_CLUSTERS:
            num_resamples = int(np.clip(MAX_DRAWS // num_clusters, MIN_RESAMPLES, MAX_RESAMPLES))
            batches = [score_resample_batch() for _ in range(num_resamples // RESAMPLES_PER_BATCH)]
            resampled = np.concatenate(batches, axis=1)
            table = add_confidence_intervals(
                table, pd.DataFrame(resampled[0]), len(clusters), sample_sizes, class_averaged_size
            )
    table[RESAMPLES_COLUMN] = [
        Resamples(values[0], values[1], sample_sizes.get(key, len(clusters)))
        for key, values in zip(table.index, resampled.transpose(2, 0, 1), strict=True)
    ]
    return table.rename_axis(["target", "score"]).reset_index()


def sum_by_cluster(
    values: Any, cluster_index: np.ndarray, bin_index: Any = 0, num_bins: int = 1
) -> csr_array:
    """Return the `[num_bins, num_clusters]` sums of `values`, which may be a scalar.

    Its product with cluster weights is the weighted sum in each bin.
    """
    values = np.broadcast_to(values, cluster_index.shape).astype(float)
    bin_index = np.broadcast_to(bin_index, cluster_index.shape)
    is_nonzero = values != 0
    coordinates = (bin_index[is_nonzero], cluster_index[is_nonzero])
    return csr_array((values[is_nonzero], coordinates), shape=(num_bins, cluster_index.max() + 1))


def compute_masked_mean(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the mean along the first axis of the entries at which `mask` is true."""
    return np.where(mask, values, 0).sum(axis=0) / mask.sum(axis=0)
