"""The `cograph inspect` command."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import cograph
from cograph.cli.console import format_cell, print_result, print_table
from cograph.cli.options import EventsArgument, GroupOption, LabelsOption, StaticOption, TargetOption
from cograph.cli.reading import TableReader, add_read_options

if TYPE_CHECKING:
    import pandas as pd

COLUMN_ROLES = "id", "time", "variate", "value", "group"
TIME_KIND_NAMES = {"number": "numbers", "date": "dates", "elapsed": "elapsed"}
# The limits that apply without --all.
MAX_UNTRUNCATED_VARIATES = 40  # a longer table is truncated to its MAX_LISTED_ITEMS most frequent variates
MAX_LISTED_ITEMS = 12  # variates, static columns or classes
MAX_LISTED_STATES = 3  # of one variate


@add_read_options
def run_inspect(
    events: EventsArgument,
    *,
    labels: LabelsOption = None,
    target: TargetOption = None,
    static: StaticOption = None,
    group: GroupOption = None,
    list_all: Annotated[bool, Option("--all", help="List every variate, state and column.")] = False,
    reader: TableReader,
) -> None:
    """Print the inferred schema and summary statistics of tables."""
    from cograph.io.reader import read_store

    options = reader.merge_options(labels=labels, target=target, static=static, group=group)
    data = read_store(events=events, **options)
    summary = cograph.io.describe(data)
    _print_overview(summary, data.columns, None if list_all else MAX_LISTED_ITEMS)
    print_result()
    _print_variates(summary["per_variate"], list_all)
    print_result("\nMerged or dropped:" if summary["counts"] else "\nNothing was merged or dropped.")
    print_table((count, reason) for reason, count in summary["counts"].items())


def _print_overview(summary: dict[str, Any], read_options: dict[str, Any], max_items: int | None) -> None:
    """Print the sizes, time span, column roles, features and targets in a `describe` summary."""
    rows = [(key, summary[key]) for key in ("observations", "variates", "points")]
    rows += [
        (key.replace("_", " "), summary[key]) for key in ("empty_observations", "groups") if summary[key]
    ]
    if summary["queries"]:
        noun = "intervals" if summary["intervals"] else "queries"
        minimum, median, maximum = summary["queries_per_observation"]
        rows.append((noun, summary["queries"]))
        rows.append((f"{noun} for each id", f"{minimum:,} to {maximum:,}, median {median:,}"))
    if summary["time_span"]:
        start, end = summary["time_span"]
        rows.append(("time span", f"{start} to {end} ({TIME_KIND_NAMES[summary['time_kind']]})"))
    for role, column in read_options.items():
        if role in COLUMN_ROLES:
            rows.append((f"{role} column", column if isinstance(column, str) else " and ".join(column)))

    rows += [(f"feature {column}", type_name) for column, type_name in summary["features"].items()]
    static_types = list(summary["static"].items())
    rows += [(f"static {column}", type_name) for column, type_name in static_types[:max_items]]
    if max_items and len(static_types) > max_items:
        rows.append(("static", f"and {len(static_types) - max_items:,} more"))
    for target, statistics in summary["labels"].items():
        items = [f"{key}: {format_cell(value)}" for key, value in statistics.items()]
        rows.append((f"target {target}", _join_truncated(items, max_items)))
    print_table((name, format_cell(value)) for name, value in rows)


def _print_variates(table: "pd.DataFrame", list_all: bool) -> None:
    table = table.astype({"variate": str})
    if "states" in table:
        max_states = None if list_all else MAX_LISTED_STATES
        table["states"] = [_join_truncated(states, max_states) for states in table["states"]]
    is_truncated = not list_all and len(table) > MAX_UNTRUNCATED_VARIATES
    listed = table.nlargest(MAX_LISTED_ITEMS, "points") if is_truncated else table
    print_table(listed.itertuples(index=False), list(table.columns))
    if is_truncated:
        print_result(f"and {len(table) - MAX_LISTED_ITEMS:,} less frequent variates, which --all lists.")


def _join_truncated(items: list[str], max_items: int | None) -> str:
    listed = items[:max_items]
    omitted_count = len(items) - len(listed)
    suffix = f" and {omitted_count:,} more" if omitted_count else ""
    return ", ".join(listed) + suffix
