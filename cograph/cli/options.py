"""Typer declarations of the arguments and options that several commands use."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class EmptyPolicy(StrEnum):
    """Values of `--empty`."""

    keep = "keep"
    drop = "drop"


ModelArgument = Annotated[
    Path, Argument(metavar="MODEL", exists=True, dir_okay=False, help="Model file written by `cograph fit`.")
]
EventsArgument = Annotated[
    Path,
    Argument(
        metavar="EVENTS",
        exists=True,
        help="Table in long, wide or MEDS format, directory with one file per observation, or directory "
        "written by `cograph prepare`.",
    ),
]
LabelsOption = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        exists=True,
        help="Label table, or a directory of its shards, with one row per id, or per id and prediction_time.",
    ),
]
StaticOption = Annotated[
    Path | None, Option(metavar="FILE", exists=True, help="Table of static features, with one row per id.")
]
TargetOption = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Column to predict. Repeat for several targets.")
]
GroupOption = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Column of groups, such as patients, that are never split across folds."),
]
QueriesOption = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        exists=True,
        help="Table of prediction times, with the columns id, time and, for a forecaster or an imputer, "
        "variate.",
    ),
]
EveryOption = Annotated[
    str | None,
    Option(metavar="STEP", help="Predict at this time step along each observation: a number, or e.g. 1h."),
]
CsvOutputOption = Annotated[
    Path | None, Option("--out", metavar="FILE", help="Write the CSV to this file instead of stdout.")
]
CheckUnitsOption = Annotated[
    bool,
    Option(
        "--check-units/--no-check-units",
        show_default=False,
        help="Reject times and values whose unit appears to differ from training. On by default.",
    ),
]
EmptyOption = Annotated[
    EmptyPolicy | None, Option(help="Whether to keep or drop labelled ids that have no events.")
]
DeviceOption = Annotated[str, Option(metavar="NAME", help="Device: auto, cpu, cuda or cuda:N.")]

# The options that choose a decision threshold.
SensitivityOption = Annotated[
    float | None,
    Option(metavar="FRACTION", help="Choose the threshold that gives this sensitivity (recall)."),
]
AlertPrecisionOption = Annotated[
    float | None, Option(metavar="FRACTION", help="Choose the threshold that gives this precision.")
]
AlertRateOption = Annotated[
    float | None,
    Option(
        metavar="FRACTION",
        help="Choose the threshold at which at most this fraction of the predictions are positive.",
    ),
]
PositiveOption = Annotated[
    str | None,
    Option(metavar="CLASS", help="Positive class of a binary classifier. [default: the second class]"),
]
