"""The options that control how tables are parsed, and the reader that applies them."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import cograph
from cograph.cli.console import print_status

if TYPE_CHECKING:
    from cograph.data import Observations
    from cograph.estimators import CoFormerEstimator

PARAMETER_PREFIX = "read_"  # avoids collisions with a command's own parameters, such as `id`


@dataclass
class TableReader:
    """Calls `cograph.read` with the options from the command line."""

    user_options: dict[str, Any]  # keyword arguments of `cograph.read`

    def merge_options(self, model: "CoFormerEstimator | None" = None, **overrides: Any) -> dict[str, Any]:
        """Merge the read options that `model` stores, the user's options and `overrides`, in that order."""
        model_options: dict[str, Any] = {} if model is None else model.columns_ | {"remembered": True}
        options = model_options | self.user_options | _drop_unset(overrides)
        for name in ("ignore", "keep"):  # these extend the model's lists instead of replacing them
            options[name] = [*model_options.get(name, []), *self.user_options.get(name, [])]
        return options

    def read(
        self,
        events: Path,
        model: "CoFormerEstimator | None" = None,
        quiet: bool = False,
        ignore_target: bool = False,
        **overrides: Any,
    ) -> "Observations":
        """Read `events` and, unless `quiet`, print a summary to stderr.

        With `ignore_target`, the model's target column is excluded from the inputs, and selects no
        observations or query times.
        """
        from cograph.io import read
        from cograph.io.context import to_name_list

        options = self.merge_options(model, **overrides)
        if ignore_target:
            options["ignore"] += to_name_list(options.pop("target", None))
        data = read(events, **options)
        if not quiet:
            print_read_summary(data)
        return data

    def read_with_value_queries(
        self, events: Path, model: "CoFormerEstimator", static: Path | None, queries: Path | None
    ) -> tuple["Observations", Any]:
        """Return the data for a forecaster or an imputer, and the parsed `queries` file or None."""
        data = self.read(events, model, static=static)
        if queries is None:
            return data, None
        options = self.merge_options(model) | {"schema": data.columns.get("schema")}
        return data, cograph.io.read_queries(queries, **options)


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `reader` parameter of `command` with the read options, in the signature that Typer sees."""
    command_parameters = dict(inspect.signature(command).parameters)
    del command_parameters["reader"]
    annotations = _declare_read_options(has_id_option="id" in command_parameters)

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        read_options = {name: options.pop(PARAMETER_PREFIX + name) for name in annotations}
        command(reader=TableReader(_convert_read_options(_drop_unset(read_options))), **options)

    read_parameters = [
        inspect.Parameter(
            PARAMETER_PREFIX + name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )
        for name, annotation in annotations.items()
    ]
    signature = inspect.Signature([*command_parameters.values(), *read_parameters])
    wrapper.__signature__ = signature  # type: ignore[attr-defined]
    return wrapper


def _convert_read_options(options: dict[str, Any]) -> dict[str, Any]:
    """Split the comma-separated `--names` and `--features`, and each `--replace TEXT=NUMBER`."""
    converted = dict(options)
    for option in options.keys() & {"names", "features"}:
        converted[option] = [name for names in options[option] for name in names.split(",")]
    if "replace" in options:
        entries = (entry.rpartition("=") if "=" in entry else (entry, "", "") for entry in options["replace"])
        converted["replace"] = {text: number for text, _, number in entries}
    return converted


def print_read_summary(data: "Observations") -> None:
    """Print the sizes of `data`, and what reading merged or dropped, to stderr."""
    summary = f"{len(data):,} observations, {len(data.variates):,} variates, {data.sizes.sum():,} points"
    if data.query_times is not None:
        summary += f", {data.query_counts.sum():,} queries"
    print_status(f"Read {summary}.")
    for reason, count in data.counts.items():
        print_status(f"  {reason}: {count:,}")


def _drop_unset(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, [])}


def _declare_read_options(has_id_option: bool) -> dict[str, Any]:
    """Return the Typer annotation of each read option, by its keyword in `cograph.read`.

    If the command has an `--id` option of its own, the id column is only available as `--id-column`.
    """
    id_flags = ["--id-column"] if has_id_option else ["--id-column", "--id"]
    single_option = Option("--single", help="Treat events without an id column as one observation.")
    dayfirst_option = Option("--dayfirst/--monthfirst", help="Field order in dates such as 01/02/2024.")
    yearfirst_option = Option("--yearfirst", help="Read dates such as 23.06.29 as year, month and day.")
    header_option = Option("--header/--no-header", help="Whether the events have a row of column names.")
    return {
        "id": _declare_string_option(*id_flags, metavar="COLUMN", help="Column of observation ids."),
        "time": _declare_list_option(
            "--time-column",
            "--time",
            metavar="COLUMN",
            help="Column of times. Repeat for a date column and a time-of-day column.",
        ),
        "variate": _declare_string_option(
            "--variate-column", "--variate", metavar="COLUMN", help="Column of variate names."
        ),
        # A list, so that `cograph.read` rejects a second column, which Typer would let replace the first.
        "value": _declare_list_option(
            "--value-column", "--value", metavar="COLUMN", help="Column of values."
        ),
        "features": _declare_list_option(
            "--features",
            metavar="A,B",
            help="Further columns of the events to carry on each point, such as an error or an embedding.",
        ),
        "event_time": _declare_string_option(
            "--event-time",
            metavar="COLUMN",
            help="Column of the time of the event or of censoring, for a survival model. --target is then "
            "the event column.",
        ),
        "entry_time": _declare_string_option(
            "--entry-time", metavar="COLUMN", help="Column of the time at which follow-up began."
        ),
        "single": Annotated[bool | None, single_option],
        "ignore": _declare_list_option(
            "--ignore", metavar="NAME", help="Column or variate to exclude. Repeatable."
        ),
        "keep": _declare_list_option(
            "--keep",
            metavar="NAME",
            help="Column or variate to include although it is excluded by default, such as one with the "
            "target's name. Repeatable.",
        ),
        "categories": _declare_list_option(
            "--category",
            metavar="NAME",
            help="Column or variate to treat as categorical although its values are numeric. Repeatable.",
        ),
        "gaps": _declare_list_option(
            "--gap", metavar="TEXT", help="String or number that marks a missing value. Repeatable."
        ),
        "replace": _declare_list_option(
            "--replace", metavar="TEXT=NUMBER", help="Number that a text stands for, e.g. Low=40. Repeatable."
        ),
        "split": _declare_list_option(
            "--split", metavar="NAME", help="Split of a MEDS data set to read, e.g. held_out. Repeatable."
        ),
        "header": Annotated[bool | None, header_option],
        "names": _declare_list_option(
            "--names", metavar="A,B,C", help="Column names for events that have no header."
        ),
        "encoding": _declare_string_option(
            "--encoding", metavar="NAME", help="Encoding of text files, if it is not UTF-8."
        ),
        "decimal": _declare_string_option(
            "--decimal", metavar="MARK", help="Decimal separator, '.' or ',', if it cannot be inferred."
        ),
        "dayfirst": Annotated[bool | None, dayfirst_option],
        "yearfirst": Annotated[bool | None, yearfirst_option],
        "timezone": _declare_string_option(
            "--timezone", metavar="ZONE", help="Time zone of dates that state none, e.g. Europe/Berlin."
        ),
        "time_unit": _declare_string_option(
            "--time-unit", metavar="UNIT", help="Unit of numeric times: s, ms, us, ns or excel."
        ),
        "sheet": _declare_string_option(
            "--sheet", metavar="NAME", help="Sheet of a workbook that contains the events."
        ),
    }


def _declare_string_option(*flags: str, metavar: str, help: str) -> Any:
    return Annotated[str | None, Option(*flags, metavar=metavar, help=help)]


def _declare_list_option(*flags: str, metavar: str, help: str) -> Any:
    return Annotated[list[str] | None, Option(*flags, metavar=metavar, help=help)]
