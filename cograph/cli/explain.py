"""The `cograph explain` command."""

from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, cast

from typer import Option

import cograph
from cograph.cli.console import format_cell, print_result, print_status, print_table, write_table
from cograph.cli.loading import load_model
from cograph.cli.options import (
    CheckUnitsOption,
    DeviceOption,
    EventsArgument,
    EveryOption,
    LabelsOption,
    ModelArgument,
    QueriesOption,
    StaticOption,
)
from cograph.cli.paths import check_image_suffix, check_output_files
from cograph.cli.reading import TableReader, add_read_options
from cograph.cli.survival import HorizonsOption, set_horizons
from cograph.errors import InputError, format_names

if TYPE_CHECKING:
    from collections.abc import Callable

    import pandas as pd
    from matplotlib.figure import Figure

    from cograph.data import Observations
    from cograph.estimators import (
        CoFormerClassifier,
        CoFormerEstimator,
        CoFormerForecaster,
        CoFormerImputer,
        CoFormerRegressor,
        CoFormerSurvival,
    )

MAX_PRINTED_CONTRIBUTIONS = 10
MAX_PRINTED_INPUTS = 20
FORECAST_QUANTILES = 0.1, 0.9


class OutputPaths(NamedTuple):
    """The files that the user requested."""

    image: Path | None  # --out
    table: Path | None  # --table


class TimelineSelection(NamedTuple):
    """The options that select the times of a timeline, and the prediction that is explained."""

    queries: Path | None
    every: str | None
    at: str | None
    output: str | None


@add_read_options
def run_explain(
    model_path: ModelArgument,
    events: EventsArgument,
    *,
    id: Annotated[
        str | None,
        Option(
            "--id",
            metavar="ID",
            help="Observation to explain. Without it, several observations get a ranking of the inputs.",
        ),
    ] = None,
    image_path: Annotated[
        Path | None, Option("--out", metavar="FILE.png", help="Write a plot as PNG, SVG or PDF.")
    ] = None,
    table_path: Annotated[
        Path | None,
        Option(
            "--table", metavar="FILE", help="Write the contributions, ranking, segments or forecast as CSV."
        ),
    ] = None,
    output: Annotated[str | None, Option(metavar="NAME", help="Class, target or variate to explain.")] = None,
    static: StaticOption = None,
    queries: QueriesOption = None,
    every: EveryOption = None,
    at: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Time of the prediction to explain. [default: the first alert or highest probability, or "
            "the last prediction of a quantity]",
        ),
    ] = None,
    labels: LabelsOption = None,
    horizons: HorizonsOption = None,
    check_units: CheckUnitsOption = True,
    device: DeviceOption = "auto",
    reader: TableReader,
) -> None:
    """Rank a model's inputs, attribute one prediction to them, or plot a timeline or a forecast."""
    check_image_suffix(image_path, "--out")
    paths = OutputPaths(image_path, table_path)
    check_output_files(paths, [model_path, events, static, queries, labels])
    model = load_model(model_path, device, check_units)
    set_horizons(model, horizons, model_path)

    if isinstance(model, cograph.CoFormerForecaster | cograph.CoFormerImputer):
        if every or labels:
            raise InputError(
                f"The {model.kind} explains one value, so it takes no --every or --labels. "
                "Select the value with --output and --at."
            )
        data, value_queries = reader.read_with_value_queries(events, model, static, queries)
        observation = _select_observation(data, id, events)
        if value_queries is not None:
            value_queries = value_queries.select_observation(str(observation.ids[0]))
        if isinstance(model, cograph.CoFormerForecaster) and not (output or at):
            _write_forecast(model, observation, value_queries, paths)
        else:
            _explain_value(model, observation, output, at, paths)
        return

    supervised_model = cast("CoFormerClassifier | CoFormerRegressor", model)
    if every and queries:
        raise InputError("--queries already gives the prediction times. Remove --every or --queries.")
    needs_timeline = (
        supervised_model.get_predictor().task.context.has_multiple_queries or every or at or labels
    )
    if needs_timeline:
        data = _read_timeline_data(reader, model, events, static, labels, id)
    else:
        data = reader.read(events, model, static=static, queries=queries)
    if id is None and len(data) > 1 and not at:
        importance_queries = queries if needs_timeline else None
        if every:
            importance_queries = cograph.regular_queries(data, every)
        importance = supervised_model.compute_importance(data, output, importance_queries)
        _write_outputs(lambda: cograph.report.plot_importance(importance), importance, data, paths)
        _print_importance(importance)
        return
    observation = _select_observation(data, id, events if needs_timeline else queries or events)

    if needs_timeline or observation.query_counts[0] > 1:
        # Without `needs_timeline`, the queries were read into `data`.
        selection = TimelineSelection(queries if needs_timeline else None, every, at, output)
        TIMELINE_EXPLAINERS.get(model.kind, _explain_timeline)(model, data, observation, selection, paths)
    else:
        _output_explanation(supervised_model.explain(observation, output), observation, paths)


def _read_timeline_data(
    reader: TableReader,
    model: "CoFormerEstimator",
    events: Path,
    static: Path | None,
    labels: Path | None,
    id: str | None,
) -> "Observations":
    """Read the events with their labels, or without if that drops `id` because it is unlabelled."""
    data = reader.read(events, model, static=static, labels=labels)
    if id is not None and data.y is not None and cograph.io.match_names([id], data.ids)[0] < 0:
        return reader.read(events, model, quiet=True, ignore_target=True, static=static)
    return data


def _select_observation(data: "Observations", id: str | None, source_path: Path) -> "Observations":
    """Return the observation `id`, which may be None if `data` has only one."""
    if id is None and len(data) > 1:
        raise InputError(f"Choose one of the observations {format_names(data.ids)} with --id.")
    index = cograph.io.match_names([data.ids[0] if id is None else id], data.ids)
    if index[0] < 0:
        raise InputError(f"{source_path} has no observation {id!r}. Its ids are {format_names(data.ids)}.")
    return data[index]


def _write_forecast(
    model: "CoFormerForecaster", observation: "Observations", queries: Any, paths: OutputPaths
) -> None:
    if not (paths.image or paths.table):
        raise InputError(
            "Pass --out FILE.png to plot the forecast, or --output VARIATE to explain one value."
        )
    forecast = model.forecast(observation, queries, FORECAST_QUANTILES)
    _write_outputs(lambda: cograph.report.plot_forecast(observation, forecast), forecast, observation, paths)


def _explain_value(
    model: "CoFormerForecaster | CoFormerImputer",
    observation: "Observations",
    variate: str | None,
    time: str | None,
    paths: OutputPaths,
) -> None:
    """Explain the prediction of `variate` at `time`, which for a forecaster defaults to the horizon."""
    import pandas as pd

    from cograph.io import read_query_times

    target_mask = model.model_.task.spec.get_target_name_mask(model.preprocessor_)
    target_variates = list(compress(model.variates_, target_mask))
    needs_variate = variate is None and len(target_variates) > 1
    needs_time = not time and not isinstance(model, cograph.CoFormerForecaster)
    if needs_variate or needs_time:
        raise InputError(
            "Select the value to explain with --at TIME and --output, one of "
            f"{format_names(target_variates)}."
        )
    if time:
        query_times = read_query_times({"id": [str(observation.ids[0])], "time": [time]}, observation)
        query = observation.make_query_table(query_times)
    else:
        query = model.forecast(observation, steps=1)[["id", "time"]].head(1)
    query = query.assign(variate=variate or target_variates[0])
    predictions = pd.concat(model.predict_pieces(observation, query))
    # A categorical variate has a row for each state. The most probable state is explained.
    explanation = model.explain(observation, predictions.nlargest(1, "prediction"))
    _output_explanation(explanation, observation, paths)


def _explain_survival(
    model: "CoFormerSurvival",
    data: "Observations",
    observation: "Observations",
    selection: TimelineSelection,
    paths: OutputPaths,
) -> None:
    """Plot a subject's curves up to `selection.at`, or else its last query, and explain that prediction."""
    from cograph.report.survival import select_subject_queries

    queries = cograph.regular_queries(observation, selection.every) if selection.every else selection.queries
    query_times = select_subject_queries(model, data, observation.ids[0], queries, selection.at)
    last_query = query_times.take([-1])
    explanation = model.explain(data, selection.output, last_query)
    _write_outputs(
        lambda: cograph.report.plot_survival(model, data, observation.ids[0], query_times),
        explanation,
        data,
        paths,
    )
    print_table(model.predict_table(data, last_query).iloc[0, 1:].items(), ["prediction", ""])
    if not explanation.empty:
        _print_top_contributions(_sum_by_variate(explanation), "total")


# By the kind of model, for those that `_explain_timeline` does not serve.
TIMELINE_EXPLAINERS: "dict[str, Callable[..., None]]" = {"survival": _explain_survival}


def _output_explanation(explanation: "pd.DataFrame", observation: "Observations", paths: OutputPaths) -> None:
    """Plot, write and print the explanation of one prediction."""
    if explanation.empty:
        raise InputError(
            f"Observation {str(observation.ids[0])!r} has no inputs that the model uses, so there is nothing "
            "to explain."
        )
    _write_outputs(lambda: cograph.report.plot_explanation(explanation), explanation, observation, paths)
    _print_top_contributions(explanation)


def _explain_timeline(
    model: "CoFormerClassifier | CoFormerRegressor",
    data: "Observations",
    observation: "Observations",
    selection: TimelineSelection,
    paths: OutputPaths,
) -> None:
    """Plot, write and print a timeline and the explanation of one of its predictions."""
    from cograph.report.timeline import draw_timeline
    from cograph.report.timeline_data import compute_timeline

    timeline = compute_timeline(model, data, str(observation.ids[0]), *selection)
    table = timeline.explanation if timeline.segments is None else timeline.segments
    _write_outputs(lambda: draw_timeline(timeline), table, data, paths)

    if timeline.segments is not None:
        print_result(f"Segments: {len(timeline.segments):,}.")
    if timeline.threshold is not None:
        predictions = timeline.predictions["prediction"]
        alert_count = int((predictions > timeline.threshold).sum())
        print_result(
            f"Alerts: {alert_count:,} of {len(predictions):,} predictions are above {timeline.threshold:.4g}."
        )
    if timeline.explanation is None or timeline.explanation.empty:
        print_result(f"{timeline.explained_time_text}, the model had no inputs.")
    else:
        print_result(f"{timeline.explained_time_text}:")
        _print_top_contributions(_sum_by_variate(timeline.explanation), "total")


def _write_outputs(
    create_figure: "Callable[[], Figure]", table: "pd.DataFrame", data: "Observations", paths: OutputPaths
) -> None:
    """Write the requested files. The figure is only created if an image was requested."""
    from cograph.io.queries import localize_time_columns

    if paths.image:
        cograph.report.save_figure(create_figure(), paths.image)
        print_status(f"Wrote {paths.image}.")
    if paths.table:
        write_table(localize_time_columns(table, data), paths.table)


def _sum_by_variate(explanation: "pd.DataFrame") -> "pd.DataFrame":
    """Return each variate's last reading, with the variate's summed contribution in the column `total`.

    The contributions of single readings often cancel, for example when the model uses their difference.
    """
    groups = explanation.groupby(["kind", "variate"], observed=True)
    totals = groups["contribution"].transform("sum")
    return explanation.assign(total=totals).loc[groups.tail(1).index]


def _print_importance(importance: "pd.DataFrame") -> None:
    from cograph.metrics import format_score

    for _, table in importance.groupby("target", sort=False):
        print_result(f"Mean absolute contribution to {format_cell(table['explained'].iloc[0])}:")
        rows = table.head(MAX_PRINTED_INPUTS)[["variate", "kind", "importance"]]
        print_table(rows.astype({"variate": str}).itertuples(index=False), list(rows), format_score)
        if len(table) > len(rows):
            print_result(f"{len(table) - len(rows):,} more inputs are omitted. --table FILE writes all.")
        print_result()
    print_status("To explain the prediction for one observation, pass --id ID.")


def _print_top_contributions(explanation: "pd.DataFrame", contribution_column: str = "contribution") -> None:
    first_row = explanation.iloc[0]
    print_result(
        f"{format_cell(first_row.explained)}: {format_cell(first_row.output)}, "
        f"from {format_cell(first_row.baseline)} at the baseline."
    )
    top_index = explanation[contribution_column].abs().nlargest(MAX_PRINTED_CONTRIBUTIONS).index
    columns = ["variate", "time", "value", contribution_column]
    top_rows = explanation.loc[top_index, columns].astype(object).fillna("")
    print_table(top_rows.itertuples(index=False), columns)
