"""LightGBM for hourly labels, with one row of features for each query."""

from typing import Self

import lightgbm
import numpy as np
import pandas as pd

from cograph import Observations
from cograph.data.points import sizes_to_ptr, split_into_chunks

WINDOW_HOURS = (6, 24)  # There is one query for each hour.
NUM_LEAVES_GRID = (15, 63)
MAX_CHUNK_POINTS = 500_000


def build_features(data: Observations) -> np.ndarray:
    """Build a `[queries, features]` matrix. Every point of `data` must be at the time of a query."""
    return np.concatenate(
        [_build_chunk_features(data[indices]) for indices in split_into_chunks(data.sizes, MAX_CHUNK_POINTS)]
    )


def _build_chunk_features(data: Observations) -> np.ndarray:
    """Build each variate's last value, its age, count, extremes, change and window means, and the time."""
    observation_index, time, _ = data.query_times
    points = data.get_points()
    stride = time.max() + 1
    query_index = np.searchsorted(
        observation_index * stride + time, points.observation * stride + points.time
    )
    values = np.full((len(time), len(data.variates)), np.nan, np.float32)
    values[query_index, points.variate] = points.value
    table = pd.DataFrame(values)
    is_observed = ~np.isnan(values)

    def forward_fill(columns: np.ndarray | pd.DataFrame) -> np.ndarray:
        return pd.DataFrame(columns).groupby(observation_index).ffill().to_numpy()

    def compute_prefix_sums(columns: np.ndarray) -> np.ndarray:
        return np.pad(columns.cumsum(0, dtype=float), ((1, 0), (0, 0)))

    first_query = sizes_to_ptr(data.query_counts)[observation_index]
    prefix_sums = compute_prefix_sums(np.nan_to_num(values))
    prefix_counts = compute_prefix_sums(is_observed)
    last_value = forward_fill(table)
    age = time[:, None] - forward_fill(np.where(is_observed, time[:, None], np.nan))
    count = prefix_counts[1:] - prefix_counts[first_query]
    minimum = forward_fill(table.groupby(observation_index).cummin())
    maximum = forward_fill(table.groupby(observation_index).cummax())
    change = forward_fill(table - pd.DataFrame(last_value).groupby(observation_index).shift())
    features = [last_value, age, count, minimum, maximum, change]
    for window in WINDOW_HOURS:
        window_start = np.maximum(np.arange(len(time)) + 1 - window, first_query)
        window_count = prefix_counts[1:] - prefix_counts[window_start]
        window_sum = prefix_sums[1:] - prefix_sums[window_start]
        features.append(window_sum / np.where(window_count, window_count, np.nan))
    return np.column_stack([columns.astype(np.float32) for columns in (*features, time)])


class HourlyTrees:
    """A binary LightGBM classifier on the output of `build_features`."""

    def fit(self, train: Observations, validation: Observations) -> Self:
        """Fit with early stopping, and select the number of leaves by validation loss."""
        parameters = {
            "objective": "binary",
            "learning_rate": 0.05,
            "feature_fraction": 0.2,
            "max_bin": 63,
            "bagging_fraction": 0.5,
            "bagging_freq": 1,
            "min_data_in_leaf": 1000,
            "lambda_l2": 100,
            "seed": 0,
            "verbosity": -1,
            "force_col_wise": True,
        }
        dataset = lightgbm.Dataset(build_features(train), train.y)
        validation_dataset = dataset.create_valid(build_features(validation), validation.y)
        boosters = (
            lightgbm.train(
                parameters | {"num_leaves": num_leaves},
                dataset,
                num_boost_round=2000,
                valid_sets=[validation_dataset],
                callbacks=[lightgbm.early_stopping(40, verbose=False)],
            )
            for num_leaves in NUM_LEAVES_GRID
        )
        self.booster_ = min(boosters, key=lambda booster: booster.best_score["valid_0"]["binary_logloss"])
        return self

    def predict_proba(self, data: Observations) -> np.ndarray:
        """Predict class probabilities of shape `[queries, 2]`."""
        positive_probability = self.booster_.predict(build_features(data))
        return np.column_stack([1 - positive_probability, positive_probability])
