"""The option `--horizons` of a survival model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import cograph
from cograph.errors import InputError

if TYPE_CHECKING:
    from cograph.estimators import CoFormerEstimator

HorizonsOption = Annotated[
    list[str] | None,
    Option(
        metavar="H,H",
        help="Durations within which a survival model reports the risk: numbers, or e.g. 30d,1y.",
    ),
]


def split_horizons(horizons: list[str] | None) -> list[str] | None:
    """Split each value of the repeatable `--horizons` at its commas."""
    return [text.strip() for value in horizons for text in value.split(",")] if horizons else None


def set_horizons(model: "CoFormerEstimator", horizons: list[str] | None, model_path: Path) -> None:
    """Give a survival model the `--horizons`, or raise `InputError` if `model` is of another kind."""
    if not horizons:
        return
    if not isinstance(model, cograph.CoFormerSurvival):
        raise InputError(f"--horizons is for a survival model, but {model_path} is a {model.kind}.")
    model.set_params(horizons=split_horizons(horizons)).get_predictor()  # it validates them
