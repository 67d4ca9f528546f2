"""Rendering of an evaluation as a self-contained HTML page."""

import base64
import io
import math
import os
from collections.abc import Callable
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from cograph.cross_validation import CrossValidationResult
from cograph.data import Observations
from cograph.estimators import CoFormerEstimator
from cograph.estimators.scores import evaluate
from cograph.estimators.supervised import SupervisedEstimator
from cograph.explain.importance import Importance
from cograph.metrics import Evaluation, format_score
from cograph.metrics.comparison import compare_with_baselines, decide_verdicts, format_difference
from cograph.model_selection.resampling import MIN_CLUSTERS
from cograph.report.answers import build_answers, pool_importance
from cograph.report.formatting import format_name, format_number
from cograph.report.sections import CONTEXT_BUILDERS, MAX_TARGETS, build_timeline_context
from cograph.report.survival_sections import build_subject_context, build_survival_context
from cograph.utils.files import atomic_path
from cograph.version import __version__

# By the kind of model: the plots of an evaluation, and the plot of one observation if it is not a timeline.
SECTION_BUILDERS = CONTEXT_BUILDERS | {"survival": build_survival_context}
EXAMPLE_BUILDERS: dict[str, Callable[[Any, Observations], dict[str, Any]]] = {
    "survival": build_subject_context
}


def write_report(
    model: CoFormerEstimator,
    data: Observations,
    path: str | os.PathLike[str],
    title: str = "Evaluation",
    evaluation: Evaluation | None = None,
) -> None:
    """Evaluate a fitted estimator and write the result as one HTML page.

    The page loads no other file and runs no script. For each of up to 8 targets, it opens with the verdict
    against a trivial baseline, the main plot and, for a model with labels, the most important inputs.
    Further plots follow, and the tables of all scores come last.

    Args:
        model: A fitted estimator of any kind.
        data: The test data, with labels if `model` is a classifier or a regressor.
        path: The HTML file, which is written atomically.
        title: The page's title.
        evaluation: The result of `evaluate(model, data)`, if the caller has it. It avoids predicting again.

    Raises:
        InputError: If `model` cannot be evaluated on `data`, for example because the labels are missing.
    """
    evaluation = evaluation or evaluate(model, data)
    comparison = compare_with_baselines(evaluation, {})
    context: dict[str, Any] = {}
    importance = None
    if isinstance(model, SupervisedEstimator):
        if model.empty == "drop":
            data = data[data.sizes > 0]
        importance = pool_importance([(model, data)])
        context |= EXAMPLE_BUILDERS.get(model.kind, build_timeline_context)(model, data)
    context |= _build_common_context(evaluation, data, comparison, importance)
    _write_page(path, title, context)


def write_cv_report(
    result: CrossValidationResult, path: str | os.PathLike[str], title: str = "Cross-validation"
) -> None:
    """Write the result of `cograph.cross_validate` as one HTML page, like that of `write_report`.

    Its verdicts are against all baselines, and its plots show the out-of-fold predictions. The importance is
    that of each fold's model on its test rows.

    Args:
        result: The result of the cross-validation.
        path: The HTML file, which is written atomically.
        title: The page's title.
    """
    importance = None
    if isinstance(result.models[0], SupervisedEstimator):
        importance = pool_importance(list(zip(result.models, result.test_sets, strict=True)))
    context = _build_common_context(result.evaluation, result.data, result.baselines, importance)
    _write_page(path, title, context | {"split_description": result.split_description})


def _write_page(path: str | os.PathLike[str], title: str, context: dict[str, Any]) -> None:
    template = _create_environment().get_template("report.html")
    html = template.render(title=title, version=__version__, isnan=math.isnan, **context)
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="backslashreplace")


def _build_common_context(
    evaluation: Evaluation, data: Observations, comparison: pd.DataFrame, importance: Importance | None
) -> dict[str, Any]:
    """Return the template variables of the answers, the plots and the tables."""
    context = _build_score_context(evaluation, data)
    if evaluation.kind in SECTION_BUILDERS:
        context |= SECTION_BUILDERS[evaluation.kind](evaluation, data)
    verdicts = decide_verdicts(evaluation, comparison)
    importance_table = None if importance is None else importance.table
    answers, sections = build_answers(
        evaluation, comparison, verdicts, context.get("sections", []), importance_table
    )
    return context | {
        "verdicts": verdicts,
        "answers": answers,
        "sections": sections,
        "comparison": comparison,
        "explained_count": 0 if importance is None else importance.prediction_count,
    }


def _build_score_context(evaluation: Evaluation, data: Observations) -> dict[str, Any]:
    """Return the template variables of the data summary and the score tables."""
    has_multiple_queries = data.query_counts.max(initial=0) > 1
    is_backtest = not evaluation.backtest.empty
    counts = {"observations": len(data), "variates": len(data.variates), "points": data.sizes.sum()}
    if has_multiple_queries and not is_backtest:
        counts = {"labels": len(evaluation.truth)} | counts
    bootstrap_unit = "observations" if data.groups is None else "groups"
    if is_backtest and len(data) < MIN_CLUSTERS:
        bootstrap_unit = f"time blocks of the {bootstrap_unit}"
    variate_mask = (evaluation.scores["target"] != "") & is_backtest
    return {
        "evaluation": evaluation,
        "scores": evaluation.scores[~variate_mask],
        "variate_scores": evaluation.scores[variate_mask],
        "data_counts": counts,
        "has_multiple_queries": has_multiple_queries,
        "operating_points": _group_operating_points(evaluation.operating_points),
        "bootstrap_unit": bootstrap_unit,
    }


def _group_operating_points(operating_points: pd.DataFrame) -> list[tuple[str, list[pd.DataFrame]]]:
    """Return the first `MAX_TARGETS` targets, each with one table of scores for each threshold goal."""
    if operating_points.empty:
        return []
    target_groups = list(operating_points.groupby("target", sort=False))[:MAX_TARGETS]
    return [
        (str(target), [goal_table for _, goal_table in table.groupby("goal", sort=False)])
        for target, table in target_groups
    ]


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cograph.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        to_data_url=_encode_data_url,
        format_name=format_name,
        format_score=format_score,
        format_difference=format_difference,
        format_short_score=_format_short_score,
        format_count="{:,}".format,
    )
    return environment


def _format_short_score(score: float) -> str:
    return "-" if math.isnan(score) else format_number(score)


def _encode_data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=180, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
