"""The baseline of an attribution: medians, constant inputs, no other category, and no events."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor
from torch_geometric.data import Batch

from cograph.data import POINT, Points
from cograph.io.schema import EVENT, Schema
from cograph.preprocessing import PreprocessedDataset, Preprocessor, Scaler
from cograph.preprocessing.static_encoder import StaticValues

# A constant 1 is a sensor if it has these fractions of the most frequent variate's points and observations.
MIN_SENSOR_DENSITY = 0.5
MIN_SENSOR_COVERAGE = 0.9


class StaticContributions(NamedTuple):
    """`[columns, G]` each static column's value, and the summed contribution of its features."""

    values: np.ndarray
    contributions: np.ndarray


def get_medians(scaler: Scaler) -> np.ndarray:
    """Return the training median of each column of `scaler`."""
    middle = scaler.knots.shape[1] // 2  # the knots are quantiles, symmetric about the median
    return scaler.knots[:, middle - 1 : middle + 1].mean(axis=1)


def find_events(preprocessor: Preprocessor, read_options: dict[str, Any]) -> np.ndarray:
    """Return a `[V]` mask of the events and states, which the baseline lacks. Constant sensors stay in it.

    Arrays and long tables may write an event as the value 1. So a constant 1, or a variate's only state,
    counts as an event if it was sporadic in training.
    """
    schemas = Schema.from_dict(read_options.get("schema")).variates
    is_declared = np.array(
        [schemas.get(str(name), {}).get("kind") == EVENT for name in preprocessor.variates]
    )
    name_indices = preprocessor.name_indices
    has_other_states = np.bincount(name_indices)[name_indices] > 1
    is_constant_one = preprocessor.is_event & (get_medians(preprocessor.scaler) == 1)
    if not preprocessor.point_counts:  # format 1 stores no counts
        return is_constant_one
    point_counts = np.array(preprocessor.point_counts)
    observation_counts = np.array(preprocessor.observation_counts)[name_indices]
    is_sporadic = point_counts < MIN_SENSOR_DENSITY * point_counts.max()
    is_sporadic |= observation_counts < MIN_SENSOR_COVERAGE * observation_counts.max()
    is_sporadic |= preprocessor.is_event.all()  # in a log without measurements, presence is all there is
    return is_constant_one & (is_declared | has_other_states | is_sporadic)


def with_baseline_static(inputs: PreprocessedDataset) -> PreprocessedDataset:
    """Return `inputs` with the median of each numeric static column, and only constant categories."""
    if inputs.static_features is None:
        return inputs
    encoder = inputs.preprocessor.static_encoder
    is_constant = [
        len(categories) == 1
        and not encoder.rare_fractions.get(name)
        and name not in encoder.missing_indicator_columns
        for name, categories in encoder.categories.items()
    ]
    category_indices = np.where(is_constant, 0, -1).reshape(-1, 1)
    raw_categories = np.full(category_indices.shape, "present")  # only missing values are read from these
    row = StaticValues(get_medians(encoder.scaler)[:, None], raw_categories, category_indices)
    features = encoder.encode_values(row, inputs.preprocessor.scaling)
    return replace(inputs, static_features=np.broadcast_to(features, inputs.static_features.shape))


def build_baseline_batch(
    inputs: PreprocessedDataset, index: np.ndarray, points: Points, **per_graph: Tensor
) -> Batch:
    """Return `inputs.build_batch` with typical point features, which are encoded as 0."""
    batch = inputs.build_batch(index, points, **per_graph)
    if "features" in batch[POINT]:
        batch[POINT].features.zero_()
    return batch


def sum_feature_contributions(preprocessor: Preprocessor, contributions: Tensor) -> Tensor:
    """Sum the `[N, feature_channels]` contributions of encoded point features for each original column."""
    encoders = preprocessor.feature_encoder.encoders
    totals = contributions.new_zeros(len(contributions), len(encoders))
    for index, block in enumerate(contributions.split([encoder.out_channels for encoder in encoders], dim=1)):
        totals[:, index] = block.sum(1)
    return totals


def get_feature_contribution_columns(preprocessor: Preprocessor) -> list[str]:
    """Return the name of each point feature's column in an explanation."""
    return [f"{name}_contribution" for name in preprocessor.feature_encoder.names]


def sum_static_contributions(inputs: PreprocessedDataset, contributions: np.ndarray) -> StaticContributions:
    """Sum the `[G, features]` contributions of encoded static features for each original column."""
    assert inputs.static_values is not None
    encoder = inputs.preprocessor.static_encoder
    numbers, text, _ = inputs.static_values
    totals = np.zeros((len(encoder.columns), len(inputs.data)))
    np.add.at(totals, pd.Index(encoder.columns).get_indexer(encoder.feature_columns), contributions.T)
    return StaticContributions(np.vstack([numbers, text]) if len(text) else numbers, totals)
