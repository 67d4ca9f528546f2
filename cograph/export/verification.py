"""The comparison of an exported model with the library, on simulated observations."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import pandas as pd

from cograph.data import Observations, Points, QueryTimes
from cograph.data.point_features import FeatureColumn
from cograph.data.queries import BirthTimes, get_age_unit
from cograph.export.inputs import Arrays, build_inputs, get_birth_column
from cograph.inference.model import FittedModel
from cograph.inference.options import InferenceOptions
from cograph.inference.supervised import SupervisedPredictor
from cograph.io.duplicates import merge_duplicates
from cograph.postprocessing.hazards import compute_incidence
from cograph.preprocessing import Preprocessor
from cograph.preprocessing.scaler import NUM_KNOTS, Scaler
from cograph.sampling.context import Interval
from cograph.tasks import RegressionTask
from cograph.tasks.survival import SurvivalTask

TOLERANCE = 1e-4  # of a probability, or of a target in its standard deviations
SIMULATED_SIZES = (0, 1, 2, 3, 7, 20, 50, 120, 300, 700)  # rows, before repeats are merged
MAX_SIMULATED_QUERIES = 5
MISSING_FRACTION = 0.2  # of the static values and the point features
OTHER_NAME = "\0other"  # a state or category that no model knows


def measure_difference(model: FittedModel[Any], run: Callable[[Arrays], Arrays], data: Observations) -> float:
    """Return the largest difference between the outputs of `run` and the library's predictions for `data`.

    A regressor's is in standard deviations of its target, or relative where a prediction is further than
    that from the mean. The result is NaN if an output is.
    """
    task = model.task
    predictor = SupervisedPredictor(model, InferenceOptions(device="cpu", check_data=False))
    expected = predictor.predict(predictor.expand_queries(data))
    scale: Any = 1.0
    if isinstance(task, SurvivalTask):
        name = "risk"
        expected = compute_incidence(expected, task.edges, np.array(task.horizons))
    elif isinstance(task, RegressionTask):
        name = "prediction"
        expected = expected.reshape(len(expected), len(task.output_names))
        scale = np.maximum(task.target_scaler.scale, np.abs(expected - task.target_scaler.center))
    else:
        name = "probabilities"
    actual = np.concatenate([run(arrays)[name] for arrays in build_inputs(model, data)])
    return float((np.abs(actual - expected) / scale).max())


def simulate_observations(
    model: FittedModel[Any], sizes: Any = SIMULATED_SIZES, seed: int = 0
) -> Observations:
    """Return observations of about `sizes` points, with the model's variates, value ranges and time scale."""
    rng = np.random.default_rng(seed)
    preprocessor = model.preprocessor
    time_scaler = preprocessor.time_scaler
    policy = model.task.context
    sizes = np.asarray(sizes)
    observation_index = np.arange(len(sizes)).repeat(sizes)

    # A series has a point about every `time_scale`. Rounding half of the times makes ties.
    durations = time_scaler.time_scale * (1 + sizes / len(preprocessor.variates))
    if isinstance(policy, Interval):
        durations = np.full(len(sizes), policy.window)
    fraction = rng.random(len(observation_index))
    fraction = np.where(observation_index % 2, fraction, fraction.round(2))
    variate = rng.integers(len(preprocessor.variates), size=len(fraction))
    value = _sample_values(preprocessor.scaler, variate, rng)

    states: dict[Any, list[str]] = {}
    for index in np.flatnonzero(preprocessor.is_state):
        names = states.setdefault(preprocessor.variates[index], [])
        value[variate == index] = len(names)
        names.append(preprocessor.states[index] or OTHER_NAME)
    columns, features = _sample_features(preprocessor, variate, rng)
    time = fraction * durations[observation_index]
    points = Points.pack(
        observation_index, time, preprocessor.name_indices[variate], value, len(sizes), features
    )
    is_state = np.array([name in states for name in preprocessor.variate_names])

    static = _sample_static_table(preprocessor, len(sizes), rng)
    births = None
    birth_column = get_birth_column(model)
    if birth_column is not None:
        unit = get_age_unit(time_scaler.time_kind)
        name = static.columns[birth_column]
        births = BirthTimes(name, -unit * static[name].to_numpy(), unit)
    return Observations(
        merge_duplicates(points, is_state, columns).points,
        np.arange(len(sizes)),
        preprocessor.variate_names,
        queries=_sample_queries(model, durations, rng),
        births=births,
        static=static,
        states=states,
        feature_columns=columns,
        time_kind=cast(Any, time_scaler.time_kind),
        columns=model.schema,
    )


def _sample_values(scaler: Scaler, column: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a value of each `column` from about its distribution in training."""
    position = rng.normal(NUM_KNOTS / 2, NUM_KNOTS / 6, len(column)).clip(0, NUM_KNOTS - 2)
    left = scaler.knots[column, position.astype(np.int64)]
    right = scaler.knots[column, position.astype(np.int64) + 1]
    return left + position % 1 * (right - left)


def _sample_static_table(
    preprocessor: Preprocessor, row_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    encoder = preprocessor.static_encoder
    columns: dict[str, Any] = {
        name: _sample_values(encoder.scaler, np.full(row_count, index), rng)
        for index, name in enumerate(encoder.numeric_columns)
    }
    for name, categories in encoder.categories.items():
        columns[name] = rng.choice(np.array([*categories, OTHER_NAME], object), row_count)
    table = pd.DataFrame(columns, index=range(row_count))
    return table.mask(rng.random(table.shape) < MISSING_FRACTION)


def _sample_features(
    preprocessor: Preprocessor, variate: np.ndarray, rng: np.random.Generator
) -> tuple[list[FeatureColumn], np.ndarray | None]:
    columns = []
    blocks = []
    for encoder in preprocessor.feature_encoder.encoders:
        column = encoder.column
        shape = (len(variate), column.width)
        if column.categories is None:
            center, scale = encoder.get_moments(variate)
            values = center + scale * rng.normal(0, 2, shape)
        else:
            column = column._replace(categories=[*column.categories, OTHER_NAME])
            values = rng.integers(len(column.categories or []), size=shape)
        columns.append(column)
        blocks.append(np.where(rng.random(shape) < MISSING_FRACTION, np.nan, values))
    return columns, np.hstack(blocks, dtype=np.float32) if blocks else None


def _sample_queries(
    model: FittedModel[Any], durations: np.ndarray, rng: np.random.Generator
) -> QueryTimes | None:
    policy = model.task.context
    if policy.query_format == "none":
        return None
    observation_index = np.arange(len(durations))
    if isinstance(policy, Interval):
        return QueryTimes(observation_index, durations, 0.1 * durations)
    if policy.query_format == "end":
        return QueryTimes(observation_index, durations * rng.uniform(0.8, 1.2, len(durations)))
    observation_index = observation_index.repeat(1 + observation_index % MAX_SIMULATED_QUERIES)
    fraction = rng.uniform(-0.1, 1.3, len(observation_index)).round(2)
    time = durations[observation_index] * fraction
    return QueryTimes(observation_index, time).take(np.lexsort((time, observation_index)))
