"""95% confidence intervals from bootstrap resamples.

- A metric in [0, 1] has the Korn-Graubard interval: the Clopper-Pearson interval for the effective sample
  size that the bootstrap variance implies. Percentiles would give six correct predictions a width of 0.
- A rate has the gamma interval: the exact Poisson interval for the effective exposure.
- An error, such as the MAE or 1 - R2, has Student's t interval of its logarithm, by the delta method.
- A median has the percentile interval.
"""

import numpy as np
import pandas as pd
from scipy.special import betaincinv, gammaincinv, ndtri, stdtrit

TAIL_PROBABILITY = 0.025
MIN_CLUSTERS = 5  # with fewer observations or groups, no interval is reported
ROUNDING_ERROR = 1e-12  # of a metric of about 1
PROPORTION_METRICS = {
    "AUROC",
    "AUPRC",
    "accuracy",
    "balanced accuracy",
    "macro F1",
    "sensitivity",
    "specificity",
    "precision",
    "alert rate",
    "episodes alerted in time",
    "share in the 80% band",
}
SURVIVAL_PROPORTION_PREFIXES = ("concordance", "AUROC at ", "mean risk at ")
CLASS_AVERAGED_METRICS = {"AUROC", "AUPRC", "balanced accuracy", "macro F1"}
POISSON_RATE_METRICS = {"false alarms per observation", "false alarms per day"}
SampleSizes = dict[tuple[str, str], float]  # by target and metric


def add_confidence_intervals(
    table: pd.DataFrame,
    resampled_scores: pd.DataFrame,
    num_clusters: int,
    sample_sizes: SampleSizes,
    class_averaged_size: float = np.inf,
) -> pd.DataFrame:
    """Return `table` with the bounds `low` and `high`.

    Args:
        table: The column `value`, indexed by target and metric.
        resampled_scores: `[num_resamples, num_metrics]` values.
        num_clusters: The number of observations or groups that were resampled.
        sample_sizes: The number of clusters of metrics that depend on fewer, such as those of a rare class.
            For a rate, it is the exposure in observations or days. It is the effective sample size where the
            resamples do not vary.
        class_averaged_size: The upper bound of the effective sample size of `CLASS_AVERAGED_METRICS`.
    """
    metric = table.index.get_level_values(1)
    is_proportion = metric.isin(PROPORTION_METRICS) | metric.str.startswith(SURVIVAL_PROPORTION_PREFIXES)
    is_rate = metric.isin(POISSON_RATE_METRICS)
    value = table["value"].to_numpy()
    sample_size = np.array([sample_sizes.get(key, num_clusters) for key in table.index], float)
    cluster_count = np.where(is_rate, num_clusters, sample_size)

    # The bootstrap underestimates the variance of few clusters, and estimates it with few degrees of freedom.
    t_quantile = stdtrit(cluster_count - 1, TAIL_PROBABILITY)
    expansion = np.sqrt(cluster_count / (cluster_count - 1)) * t_quantile / ndtri(TAIL_PROBABILITY)
    variance = (expansion * resampled_scores.std().to_numpy()) ** 2
    unit_variance = np.where(is_rate, value, value * (1 - value))
    has_variance = (variance > ROUNDING_ERROR**2) & (unit_variance > ROUNDING_ERROR)
    has_variance &= cluster_count >= MIN_CLUSTERS
    effective_size = np.where(has_variance, unit_variance / variance, sample_size)
    is_class_averaged = metric.isin(CLASS_AVERAGED_METRICS)
    effective_size[is_class_averaged] = effective_size[is_class_averaged].clip(max=class_averaged_size)

    low, high = np.select(
        [is_proportion, is_rate, sample_size < MIN_CLUSTERS, metric.str.startswith("median"), metric == "R2"],
        [
            _compute_clopper_pearson_bounds(value.clip(0, 1), effective_size),
            _compute_poisson_bounds(value, effective_size),
            np.nan,
            resampled_scores.quantile([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).to_numpy(),
            1 - _compute_log_bounds(1 - value, variance)[::-1],
        ],
        default=_compute_log_bounds(value, variance),
    )
    return table.assign(low=low, high=high)


def compute_class_sample_sizes(y_true: np.ndarray, cluster_index: np.ndarray) -> dict[str, int]:
    """Return the number of clusters of the class-averaged metrics, which the rarest class limits."""
    clusters_per_class = pd.Series(cluster_index).groupby(y_true).nunique()
    rarest_class_size = int(clusters_per_class.min())
    num_classes = len(clusters_per_class)
    num_clusters = len(np.unique(cluster_index))
    ranking_size = min(rarest_class_size * max(num_classes - 1, 1), num_clusters)
    macro_size = min(rarest_class_size * num_classes, num_clusters)
    return {
        "AUROC": ranking_size,
        "AUPRC": ranking_size,
        "balanced accuracy": macro_size,
        "macro F1": macro_size,
    }


def compute_kish_size(y_true: np.ndarray) -> float:
    """Return Kish's effective sample size of a mean in which all classes have the same weight."""
    _, class_counts = np.unique(y_true, return_counts=True)
    return float(len(class_counts) ** 2 / (1 / class_counts).sum())


def _compute_log_bounds(error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the `[2, num_metrics]` bounds of non-negative errors, which are symmetric on a log scale."""
    log_deviation = np.where(error > 0, np.sqrt(variance) / error, 0)
    return error * np.exp(ndtri([[TAIL_PROBABILITY], [1 - TAIL_PROBABILITY]]) * log_deviation)


def _compute_clopper_pearson_bounds(proportion: np.ndarray, sample_size: np.ndarray) -> np.ndarray:
    """Return the `[2, num_metrics]` exact binomial bounds, for counts that need not be integers."""
    successes = proportion * sample_size
    failures = sample_size - successes
    low = np.where(proportion == 0, 0, betaincinv(successes, failures + 1, TAIL_PROBABILITY))
    high = np.where(proportion == 1, 1, betaincinv(successes + 1, failures, 1 - TAIL_PROBABILITY))
    return np.array([low, high])


def _compute_poisson_bounds(rate: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Return the `[2, num_metrics]` exact Poisson bounds, for counts that need not be integers."""
    count = rate * exposure
    low = np.where(rate == 0, 0, gammaincinv(count, TAIL_PROBABILITY))
    return np.array([low, gammaincinv(count + 1, 1 - TAIL_PROBABILITY)]) / exposure
