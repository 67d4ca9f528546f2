"""The first part of the report: each target's verdict, main plot and most important inputs."""

import copy
from typing import NamedTuple

import pandas as pd

from cograph.cross_validation.protocol import ignore_data_warnings
from cograph.data import Observations
from cograph.estimators import CoFormerEstimator
from cograph.estimators.explaining import get_supervised_predictor
from cograph.explain.importance import Importance, compute_importance
from cograph.metrics import Evaluation
from cograph.metrics.comparison import Verdict, tabulate_comparison
from cograph.report.sections import MAX_TARGETS, CaptionedFigure, Section


class Answer(NamedTuple):
    """What the report says first about one target.

    Attributes:
        verdict: The comparison with the baselines.
        comparison: The table of `tabulate_comparison`.
        plot: The main plot, if the target has one.
        importance: The target's rows of `compute_importance`, which may be none.
    """

    verdict: Verdict
    comparison: pd.DataFrame
    plot: CaptionedFigure | None
    importance: pd.DataFrame


def build_answers(
    evaluation: Evaluation,
    comparison: pd.DataFrame,
    verdicts: list[Verdict],
    sections: list[Section],
    importance: pd.DataFrame | None,
) -> tuple[list[Answer], list[Section]]:
    """Return the answers for the first `MAX_TARGETS` verdicts, and `sections` without the plots they took."""
    remaining = list(sections)
    answers = []
    for verdict in verdicts[:MAX_TARGETS]:
        plot = None
        index = next((i for i, section in enumerate(remaining) if section.target == verdict.target), None)
        if index is not None:
            plot, *other_plots = remaining[index].plots
            remaining[index] = remaining[index]._replace(plots=other_plots)
        rows = pd.DataFrame()
        if importance is not None:
            has_one_target = importance["target"].nunique() == 1
            rows = importance if has_one_target else importance[importance["target"] == verdict.target]
        answers.append(Answer(verdict, tabulate_comparison(evaluation, comparison, verdict), plot, rows))
    return answers, [section for section in remaining if section.plots]


def pool_importance(pairs: list[tuple[CoFormerEstimator, Observations]]) -> Importance:
    """Return the importance over the predictions of each supervised model for its own data."""
    results = []
    for model, data in pairs:
        # The evaluation has already checked the data.
        predictor = get_supervised_predictor(copy.copy(model).set_params(check_units=False))
        queries = predictor.expand_queries(data)
        with ignore_data_warnings():
            results.append(compute_importance(predictor, queries, budget_fraction=1 / len(pairs)))
    prediction_count = sum(result.prediction_count for result in results)
    tables = [
        table.assign(importance=table["importance"] * count / prediction_count) for table, count in results
    ]
    groups = pd.concat(tables).groupby(["target", "kind", "variate"], sort=False, as_index=False)
    table = groups.agg({"importance": "sum", "explained": "first"})
    return Importance(table.sort_values("importance", ascending=False, kind="stable"), prediction_count)
