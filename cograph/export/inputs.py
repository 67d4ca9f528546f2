"""The inputs of an exported model, and their values for a data set."""

from typing import Any

import numpy as np
import pandas as pd

from cograph.data import Observations, expand_queries
from cograph.data.checks import check_observations
from cograph.data.excerpts import make_full_span_queries
from cograph.errors import InputError
from cograph.inference.model import FittedModel
from cograph.io import conform
from cograph.io.schema import Schema
from cograph.preprocessing import PreprocessedDataset
from cograph.sampling.context import CausalSequence, Interval
from cograph.tasks.survival import SurvivalTask

Arrays = dict[str, np.ndarray]


def get_input_shapes(model: FittedModel[Any]) -> dict[str, list[int | str]]:
    """Return the shape of each input, in which a free size is a name."""
    preprocessor = model.preprocessor
    policy = model.task.context
    shapes: dict[str, list[int | str]] = {name: ["points"] for name in ("time", "variate", "value")}
    if preprocessor.feature_encoder.encoders:
        width = sum(encoder.column.width for encoder in preprocessor.feature_encoder.encoders)
        shapes["features"] = ["points", width]
    if preprocessor.static_encoder.feature_columns:
        shapes["static"] = [len(preprocessor.static_encoder.columns)]
    if policy.query_format != "none":
        shapes["query_time"] = ["queries" if policy.query_format == "queries" else 1]
    if isinstance(policy, Interval):
        shapes["start_time"] = [1]
    if isinstance(model.task, SurvivalTask):
        shapes["horizons"] = ["horizons"]
    return shapes


def get_birth_column(model: FittedModel[Any]) -> int | None:
    """Return the index in `static` of the time of birth, if the model computes an age at each query."""
    age_column = Schema.from_dict(model.schema.get("schema")).age
    numeric_columns = model.preprocessor.static_encoder.numeric_columns
    if model.task.context.query_format == "none" or age_column not in numeric_columns:
        return None
    return numeric_columns.index(age_column)


def build_inputs(model: FittedModel[Any], data: Observations) -> list[dict[str, np.ndarray]]:
    """Convert a data set to the inputs of an exported model.

    Args:
        model: The `model_` of the estimator that was exported.
        data: The observations. Without queries, a model that takes one gets each observation's last time.

    Returns:
        The arrays of each call, by name. There is one call for each observation, or for each group of its
        queries that the model can take together. The concatenated outputs have the rows of `predict(data)`.

    Raises:
        InputError: If `data` lacks a static column or a point feature of the model.
    """
    data = conform(check_observations(data), model.schema)
    shapes = get_input_shapes(model)
    policy = model.task.context
    data = data if isinstance(policy, CausalSequence) else expand_queries(data)
    queries = data.query_times or make_full_span_queries(data)
    query_ptr = queries.observation.searchsorted(np.arange(len(data) + 1))
    dataset = model.preprocessor.transform(data)
    static = _build_static_matrix(model, dataset)

    calls = []
    for index in range(len(data)):
        points = dataset.load_points(np.array([index]))
        _, query_time, start_time = queries.take(slice(*query_ptr[index : index + 2]))
        arrays = {"time": points.time, "variate": points.variate.astype(np.int64), "value": points.value}
        if "features" in shapes:
            arrays["features"] = _build_feature_matrix(dataset, points.features)
        if static is not None:
            arrays["static"] = static[index]
        if "horizons" in shapes:
            arrays["horizons"] = np.array(model.task.horizons, np.float64)
        if isinstance(policy, Interval):
            arrays["start_time"] = query_time - policy.window if start_time is None else start_time
        if isinstance(policy, CausalSequence):
            skipped_counts = policy.count_skipped_points(points.time.searchsorted(query_time, "right"))
            query_groups = np.split(query_time, np.flatnonzero(np.diff(skipped_counts)) + 1)
            calls += [arrays | {"query_time": group} for group in query_groups]
        else:
            calls.append(arrays | {"query_time": query_time} if "query_time" in shapes else arrays)
    return calls


def _build_static_matrix(model: FittedModel[Any], dataset: PreprocessedDataset) -> np.ndarray | None:
    """Return the `[G, columns]` numbers and category codes."""
    values = dataset.static_values
    if values is None:
        return None
    codes = np.where(pd.isna(values.raw_categories), np.nan, values.category_indices)
    matrix = np.vstack([values.numeric_values, codes]).T.copy()
    birth_column = get_birth_column(model)
    data = dataset.data
    if birth_column is not None and data.births is not None:
        matrix[:, birth_column] = data.births.time[data.rows]
    elif birth_column is not None and not np.isnan(matrix[:, birth_column]).all():
        raise InputError(
            "The exported model takes times of birth, but this data has ages. Add its birth events."
        )
    return matrix


def _build_feature_matrix(dataset: PreprocessedDataset, features: Any) -> np.ndarray:
    """Return the data's stored `features` in the model's order, and with its category codes."""
    blocks = []
    for encoder, column, matrix_columns in dataset.feature_matches:
        values = features[:, matrix_columns]
        if column.categories is not None:
            values = np.where(np.isnan(values), np.nan, encoder.match_categories(column, values)[:, None])
        blocks.append(values)
    return np.hstack(blocks, dtype=np.float64)
