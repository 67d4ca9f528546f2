"""Baselines for P12 forecasting: the last value, and LightGBM on summaries of the history."""

from typing import Self

import lightgbm
import numpy as np

from benchmarks.boosted_trees import SUMMARIES, compute_summaries
from benchmarks.forecasting_task import HISTORY_HOURS, ForecastProblem, make_problem
from cograph import Observations

MEAN_INDEX = SUMMARIES.index("mean")
LAST_INDEX = SUMMARIES.index("last")
LAST_TIME_INDEX = SUMMARIES.index("last_time")
TRAINING_ORIGINS = (16.0, HISTORY_HOURS, 32.0)  # The additional origins give rare variates more examples.
RECENT_WINDOW_HOURS = (3.0, 8.0)
MAX_ROWS = 30_000  # For each variate and origin.


class LastValueForecaster:
    """Predicts a variate's last value, or the mean of its training targets if it has no history."""

    def fit(self, train: Observations, validation: Observations) -> Self:
        """Compute the mean of each variate's training targets. `validation` is unused."""
        means = make_problem(train).future.groupby("variate_index")["value"].mean()
        self.means_ = means.reindex(range(len(train.variates)), fill_value=0.0).to_numpy()
        return self

    def predict(self, problem: ForecastProblem) -> np.ndarray:
        """Predict each row of `problem.future`."""
        observation_index = problem.future["observation_index"]
        variate_index = problem.future["variate_index"]
        last_value = compute_summaries(problem.history)[observation_index, variate_index, LAST_INDEX]
        return np.where(np.isnan(last_value), self.means_[variate_index], last_value)


class TreeForecaster:
    """One LightGBM model for each variate, which predicts the residual of `LastValueForecaster`.

    The features are the query time, nine summaries of the target variate over the full history and over the
    last 3 and 8 hours, and the last value and mean of every variate.
    """

    def __init__(self, seed: int = 0, thread_count: int = 0) -> None:
        self.seed = seed
        self.thread_count = thread_count

    def fit(self, train: Observations, validation: Observations) -> Self:
        """Fit the boosters, with early stopping on `validation`."""
        self.baseline_ = LastValueForecaster().fit(train, validation)
        parameters = {
            "objective": "regression",
            "learning_rate": 0.05,
            "num_leaves": 15,
            "feature_fraction": 0.3,
            "lambda_l2": 10.0,
            "max_bin": 63,
            "seed": self.seed,
            "num_threads": self.thread_count,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        rng = np.random.default_rng(self.seed)
        validation_table = _QueryTable(make_problem(validation), HISTORY_HOURS, self.baseline_)
        train_tables = {
            origin: _QueryTable(make_problem(train, origin), origin, self.baseline_)
            for origin in TRAINING_ORIGINS
        }
        variates = np.intersect1d(validation_table.variate_index, train_tables[HISTORY_HOURS].variate_index)
        self.boosters_ = {}
        for variate in variates:
            subsets = [
                (table, rng.permutation(table.find_rows(variate))[:MAX_ROWS])
                for table in train_tables.values()
            ]
            features = np.concatenate([table.build_features(rows, variate) for table, rows in subsets])
            targets = np.concatenate([table.residual[rows] for table, rows in subsets])
            dataset = lightgbm.Dataset(features, targets)
            validation_rows = validation_table.find_rows(variate)
            validation_dataset = dataset.create_valid(
                validation_table.build_features(validation_rows, variate),
                validation_table.residual[validation_rows],
            )
            self.boosters_[variate] = lightgbm.train(
                # Rows of one observation are correlated, so a leaf must span many observations.
                parameters | {"min_data_in_leaf": max(20, len(features) // 300)},
                dataset,
                num_boost_round=1000,
                valid_sets=[validation_dataset],
                callbacks=[lightgbm.early_stopping(30, verbose=False)],
            )
        return self

    def predict(self, problem: ForecastProblem) -> np.ndarray:
        """Predict each row of `problem.future`."""
        table = _QueryTable(problem, HISTORY_HOURS, self.baseline_)
        prediction = table.baseline_prediction.copy()
        for variate, booster in self.boosters_.items():
            rows = table.find_rows(variate)
            if len(rows):
                features = table.build_features(rows, variate)
                prediction[rows] += booster.predict(features, num_threads=self.thread_count)
        return prediction


class _QueryTable:
    """The features and targets of the queries after one forecast origin."""

    def __init__(self, problem: ForecastProblem, origin: float, baseline: LastValueForecaster) -> None:
        history, future = problem
        self.origin = origin
        self.observation_index = future["observation_index"].to_numpy()
        self.variate_index = future["variate_index"].to_numpy()
        self.time = future["time"].to_numpy()
        self.baseline_prediction = baseline.predict(problem)
        self.residual = future["value"].to_numpy() - self.baseline_prediction

        points = history.get_points()
        recent_points = [points.where(points.time >= origin - hours) for hours in RECENT_WINDOW_HOURS]
        self.full_summaries, *self.recent_summaries = [
            compute_summaries(Observations(window, history.ids, history.variates))
            for window in (points, *recent_points)
        ]
        self.covariates = self.full_summaries[:, :, [LAST_INDEX, MEAN_INDEX]].reshape(len(history), -1)

    def find_rows(self, variate: int) -> np.ndarray:
        return np.flatnonzero(self.variate_index == variate)

    def build_features(self, rows: np.ndarray, variate: int) -> np.ndarray:
        observation_index = self.observation_index[rows]
        time = self.time[rows]
        last_time = self.full_summaries[observation_index, variate, LAST_TIME_INDEX]
        times = [time, time - self.origin, time - last_time]
        summaries = [
            window[observation_index, variate] for window in (self.full_summaries, *self.recent_summaries)
        ]
        mean_offsets = [summary[:, MEAN_INDEX] - self.baseline_prediction[rows] for summary in summaries]
        columns = [*times, *summaries, *mean_offsets, self.covariates[observation_index]]
        return np.column_stack(columns).astype(np.float32)
