"""The `cograph predict` command."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Option

import cograph
from cograph.cli.console import print_status, write_table
from cograph.cli.fill import write_filled_table
from cograph.cli.loading import load_model
from cograph.cli.options import (
    CheckUnitsOption,
    CsvOutputOption,
    DeviceOption,
    EventsArgument,
    EveryOption,
    ModelArgument,
    QueriesOption,
    StaticOption,
)
from cograph.cli.paths import check_output_files
from cograph.cli.reading import TableReader, add_read_options
from cograph.cli.survival import HorizonsOption, set_horizons
from cograph.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from cograph.data import Observations, QueryTimes
    from cograph.estimators import CoFormerClassifier, CoFormerEstimator, CoFormerRegressor

MAX_CHUNK_ROWS = 250_000

PredictFunction = Callable[["Observations", Any], Iterator["pd.DataFrame"]]


@add_read_options
def run_predict(
    model_path: ModelArgument,
    events: EventsArgument,
    *,
    static: StaticOption = None,
    output_path: CsvOutputOption = None,
    queries: QueriesOption = None,
    every: EveryOption = None,
    segments: Annotated[
        bool, Option("--segments", help="Split each observation into segments of one predicted class.")
    ] = False,
    quantiles: Annotated[
        list[str] | None,
        Option(metavar="LEVELS", help="Also predict these quantiles, e.g. 0.1,0.9."),
    ] = None,
    horizons: HorizonsOption = None,
    check_units: CheckUnitsOption = True,
    device: DeviceOption = "auto",
    reader: TableReader,
) -> None:
    """Write predictions, forecasts or imputed values as CSV."""
    check_output_files([output_path], [model_path, events, static, queries], allow_streams=True)
    levels = parse_quantile_levels(",".join(quantiles)) if quantiles else None
    model = load_model(model_path, device, check_units)
    set_horizons(model, horizons, model_path)
    if levels and model.kind not in ("regressor", "forecaster", "imputer"):
        raise InputError(
            f"--quantiles is for a regressor, a forecaster or an imputer, but {model_path} is a {model.kind}."
        )
    if every is not None and queries:
        raise InputError("--queries already gives the prediction times. Remove --every or --queries.")

    if segments:
        if queries or every is not None:
            raise InputError("--segments covers whole observations, so it takes no --queries or --every.")
        write_table(_predict_segments(reader, model, events, static), output_path)
    elif isinstance(model, cograph.CoFormerImputer) and every is not None:
        data = reader.read(events, model, ignore_target=True, static=static)
        write_table(model.resample_pieces(data, every, levels), output_path)
    elif isinstance(model, cograph.CoFormerForecaster) and every is not None:
        data, _ = reader.read_with_value_queries(events, model, static, None)
        write_table(model.forecast_pieces(data, quantiles=levels, every=every), output_path)
    elif isinstance(model, cograph.CoFormerImputer) and not queries:
        write_filled_table(reader, model, events, static, levels, output_path)
    elif isinstance(model, cograph.CoFormerForecaster | cograph.CoFormerImputer):
        data, value_queries = reader.read_with_value_queries(events, model, static, queries)
        write_table(model.predict_pieces(data, queries=value_queries, quantiles=levels), output_path)
    else:
        supervised_model = cast("CoFormerClassifier | CoFormerRegressor", model)
        predict: PredictFunction = supervised_model.predict_pieces
        if isinstance(model, cograph.CoFormerRegressor):
            predict = partial(model.predict_pieces, quantiles=levels)
        chunks = _predict_supervised(reader, supervised_model, predict, events, static, queries, every)
        write_table(chunks, output_path)


def parse_quantile_levels(text: str) -> list[float]:
    """Return the comma-separated levels of `--quantiles`."""
    try:
        levels = [float(level) for level in text.split(",")]
    except ValueError:
        levels = []
    if not levels or not all(0 < level < 1 for level in levels):
        raise InputError(f"--quantiles must be numbers between 0 and 1, such as 0.1,0.9; got {text!r}.")
    return levels


def _predict_supervised(
    reader: TableReader,
    model: "CoFormerClassifier | CoFormerRegressor",
    predict: PredictFunction,
    events: Path,
    static: Path | None,
    queries: Path | None,
    every: str | None,
) -> Iterator["pd.DataFrame"]:
    """Return the prediction table in chunks. The tables are read and validated before the first chunk."""
    from cograph.io.context import ReadContext
    from cograph.io.queries import localize_time_columns, read_query_table
    from cograph.io.query_grid import iter_regular_queries
    from cograph.io.sources.directories import load_table

    if queries:
        # The file may be a pipe, so it is read only once.
        query_table = load_table(queries, "queries", ReadContext(**reader.merge_options(model)))
        data = reader.read(events, model, ignore_target=True, static=static, queries=query_table)
        query_times, key_columns = read_query_table(query_table, data)
        return _predict_queries(predict, data, query_times, key_columns)

    # With --every, each observation gets a timeline, so the target column must not select observations.
    data = reader.read(events, model, ignore_target=every is not None, static=static)
    if every is None and data.query_times is None and model.model_.task.context.has_multiple_queries:
        print_status(
            "Each id gets one prediction, at its last reading. For more, pass --every STEP or --queries FILE."
        )
    query_chunks = [None] if every is None else iter_regular_queries(data, every, MAX_CHUNK_ROWS)
    return (
        localize_time_columns(table, data)
        for query_chunk in query_chunks
        for table in predict(data, query_chunk)
    )


def _predict_queries(
    predict: PredictFunction,
    data: "Observations",
    query_times: "QueryTimes",
    key_columns: "pd.DataFrame",
) -> Iterator["pd.DataFrame"]:
    """Yield one table of the predictions and `key_columns`, the ids and times as the query file has them."""
    import pandas as pd

    predictions = pd.concat(predict(data, query_times), ignore_index=True)
    # The key columns are dropped by position, because a target may also be named "time".
    key_names = ["id", "time"] if query_times.start is None else ["id", "start_time", "time"]
    prediction_columns = predictions.iloc[:, len(key_names) :]
    yield pd.concat([key_columns, prediction_columns], axis="columns")


def _predict_segments(
    reader: TableReader, model: "CoFormerEstimator", events: Path, static: Path | None
) -> "pd.DataFrame":
    from cograph.inference.segments import check_can_segment
    from cograph.io.queries import localize_time_columns

    check_can_segment(model.model_.task)
    data = reader.read(events, model, ignore_target=True, static=static)
    return localize_time_columns(cast("CoFormerClassifier", model).segments(data), data)
