"""LightGBM on summary statistics of each variate, the standard tabular baseline."""

from collections.abc import Callable
from typing import Any, Self

import lightgbm
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from cograph import Observations
from cograph.data import Points
from cograph.data.points import split_into_chunks

SUMMARIES = ("count", "mean", "min", "max", "first", "last", "std", "change", "last_time")
EMPTY_SUMMARIES = [0] + [np.nan] * (len(SUMMARIES) - 1)  # The summaries of a variate with no points.
PARAMETER_GRID = (
    {"num_leaves": 31, "min_data_in_leaf": 30},
    {"num_leaves": 7, "min_data_in_leaf": 30},
    {"num_leaves": 7, "min_data_in_leaf": 3},
    {"num_leaves": 63, "min_data_in_leaf": 100},
)


def compute_summaries(data: Observations) -> np.ndarray:
    """Compute `SUMMARIES` for each series, with shape `[observations, variates, 9]`."""
    return np.concatenate(
        [
            _summarize_points(data.get_points(indices), len(data.variates))
            for indices in split_into_chunks(data.sizes)
        ]
    )


def _summarize_points(points: Points, variate_count: int) -> np.ndarray:
    series_index = points.observation * variate_count + points.variate
    order = np.argsort(series_index, kind="stable")  # A stable sort keeps each series in time order.
    series_index = series_index[order]
    time = points.time[order]
    value = points.value[order]

    first = np.flatnonzero(np.diff(series_index, prepend=-1))
    count = np.diff(first, append=len(series_index))
    last = first + count - 1
    mean = np.add.reduceat(value, first) / count
    std = np.sqrt(np.add.reduceat((value - np.repeat(mean, count)) ** 2, first) / count)
    minimum = np.minimum.reduceat(value, first)
    maximum = np.maximum.reduceat(value, first)
    change = value[last] - value[first]

    summaries = np.full((len(points.sizes) * variate_count, len(SUMMARIES)), EMPTY_SUMMARIES)
    summaries[series_index[first]] = np.column_stack(
        [count, mean, minimum, maximum, value[first], value[last], std, change, time[last]]
    )
    return summaries.reshape(-1, variate_count, len(SUMMARIES))


class BoostedTrees:
    """LightGBM on the summaries and static features. Validation loss selects the tree size and count.

    Args:
        regression: Whether the target is continuous.
        seed: Random seed for row and column subsampling.
        thread_count: Number of threads; 0 uses OpenMP's default.
        augment: Returns a modified copy of the observations, which is added to the original ones.
    """

    def __init__(
        self,
        regression: bool = False,
        seed: int = 0,
        thread_count: int = 0,
        augment: Callable[[Observations], Observations] | None = None,
    ) -> None:
        self.regression = regression
        self.seed = seed
        self.thread_count = thread_count
        self.augment = augment

    def fit(self, train: Observations, validation: Observations | None = None) -> Self:
        """Fit the model. Without `validation`, tune on a quarter of `train`, then refit on all of it."""
        self.variates_ = train.variates
        static = pd.DataFrame() if train.static is None else train.static
        self.category_dtypes_ = static.select_dtypes(exclude="number").astype("category").dtypes.to_dict()
        if not self.regression:
            self.classes_ = np.unique(train.y)
        if validation is not None:
            self.booster_ = self._search_parameters(train, validation)
            return self

        strata = None if self.regression else self._encode_targets(train)
        train_indices, validation_indices = train_test_split(
            np.arange(len(train)), random_state=self.seed, stratify=strata
        )
        best = self._search_parameters(train[train_indices], train[validation_indices])
        tree_size = {name: best.params[name] for name in ("num_leaves", "min_data_in_leaf")}
        dataset = lightgbm.Dataset(*self._build_examples(train))
        self.booster_ = lightgbm.train(self._get_parameters() | tree_size, dataset, best.best_iteration)
        return self

    def predict_proba(self, data: Observations) -> np.ndarray:
        """Predict probabilities of shape `[observations, classes]`, in the order of `classes_`."""
        output = self._run_booster(data)
        return output if output.ndim == 2 else np.column_stack([1 - output, output])

    def predict(self, data: Observations) -> np.ndarray:
        """Predict class labels or regression targets."""
        if self.regression:
            return self._run_booster(data)
        return self.classes_[self.predict_proba(data).argmax(1)]

    def _get_parameters(self) -> dict[str, Any]:
        if self.regression:
            objective = {"objective": "regression"}
        elif len(self.classes_) > 2:
            objective = {"objective": "multiclass", "num_class": len(self.classes_)}
        else:
            objective = {"objective": "binary"}
        return objective | {
            "learning_rate": 0.03,
            "feature_fraction": 0.3,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "lambda_l2": 1.0,
            "seed": self.seed,
            "num_threads": self.thread_count,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }

    def _search_parameters(self, train: Observations, validation: Observations) -> lightgbm.Booster:
        """Return the early-stopped booster with the lowest validation loss over `PARAMETER_GRID`."""
        train_examples = self._build_examples(train)
        validation_examples = self._build_examples(validation)

        def train_booster(tree_size: dict[str, int]) -> lightgbm.Booster:
            dataset = lightgbm.Dataset(*train_examples)
            return lightgbm.train(
                self._get_parameters() | tree_size,
                dataset,
                num_boost_round=5000,
                valid_sets=[dataset.create_valid(*validation_examples)],
                callbacks=[lightgbm.early_stopping(100, verbose=False)],
            )

        boosters = map(train_booster, PARAMETER_GRID)
        return min(boosters, key=lambda booster: list(booster.best_score["valid_0"].values()))

    def _build_examples(self, data: Observations) -> tuple[pd.DataFrame, np.ndarray]:
        copies = [data, self.augment(data)] if self.augment else [data]
        features = pd.concat([self._build_features(copy) for copy in copies])
        targets = np.concatenate([self._encode_targets(copy) for copy in copies])
        return features, targets

    def _encode_targets(self, data: Observations) -> np.ndarray:
        return data.y if self.regression else pd.Index(self.classes_).get_indexer(data.y)

    def _run_booster(self, data: Observations) -> np.ndarray:
        return self.booster_.predict(self._build_features(data), num_threads=self.thread_count)

    def _build_features(self, data: Observations) -> pd.DataFrame:
        # Variates are matched by name. One that `data` lacks has index -1, the empty variate appended here.
        empty_variate = np.broadcast_to(EMPTY_SUMMARIES, (len(data), 1, len(SUMMARIES)))
        variate_indices = pd.Index(data.variates).get_indexer(self.variates_)
        summaries = np.concatenate([compute_summaries(data), empty_variate], axis=1)[:, variate_indices]
        tables = [pd.DataFrame(summaries.reshape(len(data), -1))]
        static = data.static
        if static is not None:
            # Categories that were not seen in training become missing values.
            categorical_columns = {
                name: static[name].where(static[name].isin(dtype.categories))
                for name, dtype in self.category_dtypes_.items()
            }
            tables.append(static.assign(**categorical_columns).astype(self.category_dtypes_))
        return pd.concat(tables, axis=1, ignore_index=True)
