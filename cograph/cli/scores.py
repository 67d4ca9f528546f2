"""Printing of evaluation scores, decision thresholds and operating points."""

from typing import TYPE_CHECKING

from cograph.cli.console import print_result, print_table

if TYPE_CHECKING:
    from cograph.estimators import CoFormerEstimator
    from cograph.metrics import Evaluation

MAX_PRINTED_THRESHOLDS = 8
CONFIDENCE_INTERVAL_HEADERS = {"low": "95% from", "high": "to"}


def print_scores(evaluation: "Evaluation") -> None:
    """Print the scores with their confidence intervals, a description of the baseline, and the notes."""
    from cograph.metrics import format_score

    scores = evaluation.scores
    if scores["target"].nunique() <= 1:
        scores = scores.drop(columns="target")
    header = [CONFIDENCE_INTERVAL_HEADERS.get(column, column) for column in scores.columns]
    print_table(scores.itertuples(index=False), header, format_score)
    print_result(f"The baseline predicts {evaluation.baseline}.")
    for note in evaluation.notes:
        print_result(note)


def print_operating_points(evaluation: "Evaluation") -> None:
    """Print a binary classifier's scores with one column for each threshold goal.

    Multi-label classifiers are skipped, because their tables would fill the screen.
    """
    from cograph.metrics import format_score

    operating_points = evaluation.operating_points
    if len(evaluation.alerting) != 1 or operating_points["goal"].nunique() <= 1:
        return
    table = operating_points.pivot(index="score", columns="goal", values="value")
    table.loc["threshold"] = operating_points.groupby("goal")["threshold"].first()
    row_order = ["threshold", *operating_points["score"].unique()]
    table = table.loc[row_order, operating_points["goal"].unique()]
    print_result("\nAt the thresholds for other goals:")
    print_table(table.itertuples(), ["", *table.columns], format_score)


def print_thresholds(model: "CoFormerEstimator") -> None:
    """Print the decision thresholds of `model`, if it has any."""
    from cograph.tasks import SupervisedTask

    task = model.model_.task
    if not isinstance(task, SupervisedTask):
        return
    names = task.decision_names.values()
    rules = task.decision_rules
    descriptions = [f"{name!r} above {rule.threshold:.4g}" for name, rule in zip(names, rules, strict=True)]
    if not descriptions:
        return
    text = ", ".join(descriptions[:MAX_PRINTED_THRESHOLDS])
    omitted_count = len(descriptions) - MAX_PRINTED_THRESHOLDS
    if omitted_count > 0:
        text += f", and {omitted_count:,} more labels"
    print_result(f"The model alerts for probabilities of {text}.")
