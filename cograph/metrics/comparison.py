"""Paired comparisons of a model with baselines, and the verdict that follows from them."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cograph.metrics.confidence_intervals import MIN_CLUSTERS, ROUNDING_ERROR, TAIL_PROBABILITY
from cograph.metrics.result import Evaluation, format_score

MODEL_NAME = "cograph"
CONSTANT_NAME = "constant prediction"
BEST_NAIVE_NAME = "best naive prediction"
# The metrics that rank models, by the start of their names. A sensitivity or a coverage alone does not.
THRESHOLD_METRICS = ("accuracy", "balanced accuracy", "macro F1")
INCREASING_METRICS = ("AUROC", "AUPRC", "R2", "concordance", *THRESHOLD_METRICS)
DECREASING_METRICS = ("log loss", "Brier", "integrated Brier", "MAE", "RMSE", "scaled ")
MAIN_METRICS = ("concordance", "AUROC", "accuracy", "scaled MAE", "RMSE")  # in order of preference
COMPARISON_COLUMNS = ["target", "score", "baseline", "value", "low", "high"]
COMPARISON_COLUMNS += ["difference", "difference_low", "difference_high", "winner"]


class Verdict(NamedTuple):
    """How the model compares with the baselines on the main metric of one target.

    Attributes:
        target: The name of the label, target or variate, or `""` if there is only one.
        score: The name of the metric.
        outcome: `"better"` if the model is significantly better than every baseline, `"worse"` if a baseline
            is significantly better than it, and otherwise `"inconclusive"`.
        headline: The outcome as one sentence.
        evidence: The scores, their difference and its confidence interval, as sentences.
    """

    target: str
    score: str
    outcome: str
    headline: str
    evidence: str

    def __str__(self) -> str:
        prefix = f"{self.target}: " if self.target else ""
        return f"{prefix}{self.headline} {self.evidence}"


def compare_with_baselines(
    evaluation: Evaluation, baselines: Mapping[str, Evaluation], excluded_metrics: Collection[str] = ()
) -> pd.DataFrame:
    """Return `COMPARISON_COLUMNS`, with a row for each metric and baseline, including the trivial one.

    `value`, `low` and `high` are the baseline's, and `difference` is the model's score minus the baseline's.
    `winner` names the better of the two if the 95% interval of the difference excludes 0, and is else `""`.

    Args:
        evaluation: The model's evaluation.
        baselines: Evaluations on the same rows and clusters, by the baseline's name.
        excluded_metrics: Metrics to omit.
    """
    trivial_name = CONSTANT_NAME if evaluation.backtest.empty else BEST_NAIVE_NAME
    tables = {name: other.scores.set_index(["target", "score"]) for name, other in baselines.items()}
    rows = []
    for model in evaluation.scores.itertuples():
        direction = get_metric_direction(model.score)
        if not direction or model.score in excluded_metrics:
            continue
        key = (model.target, model.score)
        resamples = evaluation.resamples[key]
        competitors = [
            (name, table.loc[key, ["value", "low", "high"]].tolist(), baselines[name].resamples[key].model)
            for name, table in tables.items()
        ]
        competitors.append((trivial_name, [model.baseline, np.nan, np.nan], resamples.baseline))
        for name, (value, low, high), resampled in competitors:
            difference = model.value - value
            margin = _compute_margin(resamples.model - resampled, resamples.sample_size)
            bounds = [difference - margin, difference + margin]
            if name == trivial_name and pd.Series(resampled).std() < ROUNDING_ERROR:
                # The model's own interval also has a width where it is perfect on a few rows.
                bounds = [model.low - value, model.high - value]
            winner = ""
            if min(bounds) > ROUNDING_ERROR or max(bounds) < -ROUNDING_ERROR:
                winner = MODEL_NAME if direction * difference > 0 else name
            rows.append([*key, name, value, low, high, difference, *bounds, winner])
    return pd.DataFrame(rows, columns=COMPARISON_COLUMNS)


def get_metric_direction(metric: str) -> int:
    """Return 1 if a higher value is better, -1 if a lower one is, and 0 if `metric` does not rank models."""
    return metric.startswith(INCREASING_METRICS) - metric.startswith(DECREASING_METRICS)


def decide_verdicts(evaluation: Evaluation, comparison: pd.DataFrame) -> list[Verdict]:
    """Return a verdict for each target, from the table of `compare_with_baselines`.

    A backtest has one verdict for all its continuous variates or, if it has none, one for each variate.
    """
    is_multiclass = evaluation.kind == "classifier" and not evaluation.alerting
    main_metrics = ("accuracy",) if is_multiclass else MAIN_METRICS
    model_scores = evaluation.scores.set_index(["target", "score"])["value"].to_dict()
    verdicts = []
    for target, table in comparison.dropna(subset="difference").groupby("target", sort=False):
        metric = next((name for name in main_metrics if (table["score"] == name).any()), None)
        if metric is not None:
            verdicts.append(_decide_verdict(table[table["score"] == metric], model_scores[target, metric]))
    overall_verdicts = [verdict for verdict in verdicts if not verdict.target]
    return overall_verdicts or verdicts


def _compute_margin(differences: np.ndarray, sample_size: float) -> float:
    """Return half the width of Student's t interval, from the `[num_resamples]` bootstrap differences."""
    if sample_size < MIN_CLUSTERS:
        return np.nan
    # The bootstrap underestimates the variance of few clusters.
    standard_error = pd.Series(differences).std() * np.sqrt(sample_size / (sample_size - 1))
    return float(standard_error * stdtrit(sample_size - 1, 1 - TAIL_PROBABILITY))


def _decide_verdict(table: pd.DataFrame, model_score: float) -> Verdict:
    """Return the verdict for the comparisons on one target and metric."""
    direction = get_metric_direction(table["score"].iloc[0])
    # The sort is stable, so a named baseline precedes the trivial one if they are equal.
    rows = sorted(table.itertuples(), key=lambda row: round(direction * row.difference, 12))
    winning_rows = [row for row in rows if row.winner == row.baseline]
    undecided_rows = [row for row in rows if not row.winner]
    row = (winning_rows or undecided_rows or rows)[0]
    if winning_rows:
        outcome = "worse"
        headline = f"The {row.baseline} is better than {MODEL_NAME} on this data."
    elif not undecided_rows:
        outcome = "better"
        opponent = "every baseline" if len(rows) > 1 else f"the {row.baseline}"
        headline = f"{MODEL_NAME} is better than {opponent}."
    else:
        outcome = "inconclusive"
        headline = f"{MODEL_NAME} is not significantly better than the {row.baseline}."
        if direction * row.difference < -ROUNDING_ERROR:
            headline = f"The {row.baseline} scores better than {MODEL_NAME}, but not significantly."
        if np.isnan(row.difference_low):
            headline = (
                f"There is too little independent data to compare {MODEL_NAME} with the {row.baseline}."
            )

    evidence = _describe_difference(row, model_score)
    constant_row = next((other for other in undecided_rows if other.baseline == CONSTANT_NAME), row)
    if constant_row is not row and not np.isnan(constant_row.difference_low):
        evidence += f" {MODEL_NAME} is not significantly better than a {CONSTANT_NAME}."
    return Verdict(row.target, row.score, outcome, headline, evidence)


def _describe_difference(row: Any, model_score: float) -> str:
    """Return a sentence on one row of `compare_with_baselines`."""
    text = f"The {row.score} of {MODEL_NAME} is {format_score(model_score)}"
    text += f", against {format_score(row.value)} for the {row.baseline}"
    text += f": a difference of {format_difference(row.difference)}"
    if np.isnan(row.difference_low):
        return f"{text}."
    bounds = f"{format_difference(row.difference_low)} to {format_difference(row.difference_high)}"
    return f"{text} (95% confidence interval {bounds})."


def format_compared_score(value: float) -> str:
    """Format a score or a difference of scores. A difference that shows in four decimals has no exponent."""
    return f"{value:.4f}" if 5e-5 <= abs(value) < 1e-3 else format_score(value)


def format_difference(difference: float) -> str:
    """Format a difference of scores like a score, with its sign."""
    return ("+" if difference > 0 else "") + format_compared_score(difference)


def tabulate_comparison(evaluation: Evaluation, comparison: pd.DataFrame, verdict: Verdict) -> pd.DataFrame:
    """Return the model's row and each baseline's on the metric of `verdict`, from the best to the worst.

    The columns are `name` and the numeric ones of `COMPARISON_COLUMNS`.
    """
    tables = [evaluation.scores.assign(baseline=MODEL_NAME), comparison]
    table = pd.concat(tables, ignore_index=True).rename(columns={"baseline": "name"})
    table = table[(table["target"] == verdict.target) & (table["score"] == verdict.score)]
    table = table.sort_values("value", ascending=get_metric_direction(verdict.score) < 0, kind="stable")
    return table[["name", *COMPARISON_COLUMNS[3:-1]]]
