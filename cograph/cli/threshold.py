"""The `cograph threshold` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from cograph.cli.console import print_result, print_status, print_table
from cograph.cli.loading import load_model
from cograph.cli.options import (
    AlertPrecisionOption,
    AlertRateOption,
    CheckUnitsOption,
    DeviceOption,
    EmptyOption,
    LabelsOption,
    ModelArgument,
    PositiveOption,
    SensitivityOption,
    StaticOption,
    TargetOption,
)
from cograph.cli.paths import check_output_files
from cograph.cli.reading import TableReader, add_read_options
from cograph.cli.scores import print_thresholds
from cograph.errors import InputError

if TYPE_CHECKING:
    from cograph.estimators import CoFormerClassifier

LISTED_SENSITIVITIES = 0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99


@add_read_options
def run_threshold(
    model_path: ModelArgument,
    events: Annotated[
        Path | None,
        Argument(
            metavar="[EVENTS]",
            exists=True,
            help="Labelled data to choose the threshold on. [default: the validation set of the fit]",
        ),
    ] = None,
    *,
    sensitivity: SensitivityOption = None,
    alert_precision: AlertPrecisionOption = None,
    alert_rate: AlertRateOption = None,
    probability: Annotated[
        float | None, Option(metavar="P", help="Set the threshold to this probability.")
    ] = None,
    positive: PositiveOption = None,
    output_path: Annotated[
        Path | None, Option("--out", metavar="MODEL", help="Write the model with the new threshold.")
    ] = None,
    labels: LabelsOption = None,
    target: TargetOption = None,
    static: StaticOption = None,
    check_units: CheckUnitsOption = True,
    device: DeviceOption = "auto",
    empty: EmptyOption = None,
    reader: TableReader,
) -> None:
    """List a classifier's operating points, or set its threshold."""
    constraints = {"sensitivity": sensitivity, "alert_precision": alert_precision, "alert_rate": alert_rate}
    has_new_threshold = probability is not None or any(level is not None for level in constraints.values())
    if output_path and not has_new_threshold:
        raise InputError("--out requires --sensitivity, --alert-precision, --alert-rate or --probability.")
    if not events and (labels or target or static):
        raise InputError("--labels, --target and --static require EVENTS.")
    check_output_files([output_path], [model_path, events, labels, static])
    model = load_model(model_path, device, check_units)
    model.set_params(empty=empty.value if empty else None)

    from cograph.metrics.thresholds import parse_threshold_constraint
    from cograph.tasks.thresholded import check_has_thresholds

    parse_threshold_constraint(constraints)  # validates them before the tables are read
    check_has_thresholds(model.model_.task)
    classifier = cast("CoFormerClassifier", model)
    data = None
    if events:
        target = target or classifier.targets_
        data = reader.read(events, classifier, labels=labels, target=target, static=static)

    needs_update = has_new_threshold or data is not None or positive is not None
    if needs_update:
        classifier.set_threshold(probability, **constraints, positive=positive, data=data)
    if has_new_threshold or not needs_update:
        print_thresholds(classifier)
    if probability is None:
        _print_operating_curve(classifier, selected_only=has_new_threshold)
    if output_path:
        classifier.save(output_path)
        print_status(f"Wrote {output_path}.")
    elif has_new_threshold:
        print_status("Nothing was written. Add --out MODEL to save this threshold.")


def _print_operating_curve(model: "CoFormerClassifier", selected_only: bool) -> None:
    """Print each label's selected operating point and, unless `selected_only`, a range of alternatives."""
    from cograph.metrics import format_score

    rows = []
    curves = model.operating_curve().groupby("target", sort=False)
    for (_, curve), rule in zip(curves, model.model_.task.decision_rules, strict=False):
        (selected_indices,) = (curve["threshold"] == rule.threshold).to_numpy().nonzero()
        indices = set(selected_indices)
        if not selected_only:
            indices.update(curve["sensitivity"].searchsorted(LISTED_SENSITIVITIES))
        indices.discard(len(curve))  # what `searchsorted` returns for a sensitivity that is never reached
        rows += curve.iloc[sorted(indices)].itertuples(index=False)
    if rows:
        print_result("On the data used to choose the threshold:")
        print_table(rows, ["target", "threshold", "sensitivity", "precision", "alert rate"], format_score)
