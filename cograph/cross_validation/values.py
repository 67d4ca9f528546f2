"""Cross-validation of forecasters and imputers, beside naive predictions."""

from typing import Any, cast

import numpy as np
import pandas as pd

from cograph.cross_validation.protocol import (
    FitArguments,
    PooledScores,
    ValidationProtocol,
    ignore_data_warnings,
    make_pretrained_error,
)
from cograph.data import Observations
from cograph.errors import InputError
from cograph.estimators import CoFormerEstimator, CoFormerForecaster, CoFormerImputer
from cograph.inference.model import FittedModel
from cograph.io import match_names
from cograph.metrics import score_backtest
from cograph.metrics.confidence_intervals import MIN_CLUSTERS
from cograph.model_selection.backtest import Period, make_rolling_cutoffs
from cograph.model_selection.group_folds import Fold, count_separable_units
from cograph.model_selection.overlap import find_training_ends
from cograph.model_selection.resampling import assign_label_clusters, split_clusters_by_time
from cograph.model_selection.time_folds import TestPeriod, split_periods, truncate_observations
from cograph.tasks.forecasting import ForecastingTask
from cograph.tasks.self_supervised import MIN_HOLDOUT_OBSERVATIONS, SelfSupervisedTask

MIN_HORIZONS_PER_FOLD = 4  # in the median observation; half of them are in the fold's test period
BASELINE_NAMES = {  # by column of the backtest table
    "last_cycle": "seasonal naive forecast",
    "last_value": "last value",
    "interpolation": "linear interpolation",
    "training_mean": "training mean",
}


class ValueProtocol(ValidationProtocol):
    """Backtests on held-out observations or groups, or on periods that follow the training data.

    Periods are used if there are few independent observations. A forecaster also uses them for long
    observations without groups, whose simultaneous values may be correlated.
    """

    def __init__(self, model: CoFormerEstimator, arguments: FitArguments, fold_count: int, seed: int) -> None:
        self.arguments = arguments
        task, self.dataset = model.prepare_labels(*arguments)
        self.kind = task.kind
        data = self.dataset.data
        self.dependence = arguments.find_dependence(self.dataset)
        self.periods: list[TestPeriod] = []
        if self._can_hold_out_observations(task, fold_count):
            self._split_rows(self.dependence, None, fold_count, seed, "observations")
            return
        self.periods = split_periods(data, fold_count)
        first_time, last_time = data.get_time_bounds()
        self.folds = [
            Fold(
                np.flatnonzero(first_time <= start), np.flatnonzero((first_time <= end) & (last_time > start))
            )
            for start, end in self.periods
        ]
        (start_time,) = pd.Series(data.decode_times(np.array([self.periods[0].start])))
        self.split_description = (
            f"{fold_count:,} consecutive test periods after time {start_time}. Each fold is trained on the "
            "points before its period."
        )

    def fit_fold(self, model: CoFormerEstimator, fold_index: int) -> None:
        """Fit `model` on the fold's training observations, up to the start of its period."""
        data = self.arguments.data
        if self.periods:
            data = truncate_observations(data, self.periods[fold_index].start)
        self._fit_rows(model, data, self.folds[fold_index].training)

    def get_test_data(self, fold_index: int) -> Observations:
        """Return the fold's test observations, including the history before its period."""
        data = super().get_test_data(fold_index)
        return truncate_observations(data, self.periods[fold_index].end) if self.periods else data

    def check_pretrained_model(self, pretrained: FittedModel[Any]) -> None:
        """Raise `InputError` if the pretrained model recognises a test value as part of its training data."""
        if not isinstance(pretrained.task, SelfSupervisedTask):
            return
        inputs = pretrained.preprocessor.transform(self.dataset.data)
        training_end = find_training_ends(pretrained.task.training_signatures, inputs)
        if (training_end > (self.periods[0].start if self.periods else -np.inf)).any():
            raise make_pretrained_error()

    def predict_fold(self, model: CoFormerEstimator, fold_index: int) -> pd.DataFrame:
        """Return the fold's backtest, with the column `training_mean`."""
        with ignore_data_warnings():
            table = self._run_backtest(cast(CoFormerForecaster | CoFormerImputer, model), fold_index)
        preprocessor = model.preprocessor_
        name_index = match_names(table["variate"], preprocessor.variate_names)
        variate = preprocessor.name_indices.searchsorted(name_index)
        naive = table["last_value" if "last_value" in table else "interpolation"]
        is_continuous = model.model_.task.spec.is_continuous[variate]
        return table.assign(training_mean=naive.mask(is_continuous, preprocessor.scaler.center[variate]))

    def score_predictions(
        self, models: list[CoFormerEstimator], predictions: list[pd.DataFrame]
    ) -> PooledScores:
        """Score the concatenated backtests."""
        tables = [table.assign(fold=index) for index, table in enumerate(predictions)]
        table = pd.concat(tables, ignore_index=True)
        if table.empty:
            raise InputError("The test periods have no points to hold out. Use more data.")
        table.insert(2, "fold", table.pop("fold"))
        if "last_cycle" in table:  # some folds may have found no seasonal period
            table["last_cycle"] = table["last_cycle"].fillna(table["last_value"])
        clusters = self._assign_clusters(table)
        baselines = {
            name: score_backtest(self.kind, table.assign(prediction=table[column]), clusters)
            for column, name in BASELINE_NAMES.items()
            if column in table
        }
        return PooledScores(score_backtest(self.kind, table, clusters), baselines, table)

    def _run_backtest(self, model: CoFormerForecaster | CoFormerImputer, fold_index: int) -> pd.DataFrame:
        data = self.get_test_data(fold_index)
        if not self.periods:
            return model.backtest(data)
        period = self.periods[fold_index]
        if isinstance(model, CoFormerForecaster):
            return model.backtest(data, origins=_make_origins(model, data, period))
        (start_time,) = pd.Series(data.decode_times(np.array([period.start])))
        table = model.backtest(data)
        return table[table["time"] > start_time]

    def _count_weights(self, data: Observations) -> int:
        return len(data)

    def _can_hold_out_observations(self, task: Any, fold_count: int) -> bool:
        if len(np.unique(self.dependence.sequence)) < len(self.dependence):
            return True  # overlapping windows may each count time from their own start
        unit_count, _ = count_separable_units(self.dependence)
        if unit_count < fold_count:
            return False
        if self.arguments.has_groups:
            return True
        first_time, last_time = self.dataset.data.get_time_bounds()
        median_duration = pd.Series(last_time - first_time).median()
        min_duration = np.inf
        if isinstance(task, ForecastingTask):
            min_duration = MIN_HORIZONS_PER_FOLD * fold_count * task.horizon
        return unit_count >= MIN_HOLDOUT_OBSERVATIONS and not median_duration >= min_duration

    def _assign_clusters(self, table: pd.DataFrame) -> np.ndarray:
        """Return a code for each row of the backtest: its group, or a block of time of all observations."""
        clusters = np.zeros(len(table), np.int64)
        if not self.periods:
            observation_clusters, _ = assign_label_clusters(self.dataset, self.dependence)
            clusters, _ = pd.factorize(observation_clusters[match_names(table["id"], self.dataset.data.ids)])
        if clusters.max() + 1 >= MIN_CLUSTERS:
            return clusters
        return split_clusters_by_time(clusters, table["origin" if "origin" in table else "time"])


def _make_origins(model: CoFormerForecaster, data: Observations, period: TestPeriod) -> pd.DataFrame:
    """Return the forecast origins in `period`, which are one horizon apart."""
    task = model.model_.task
    first_time, _ = data.get_time_bounds()
    training_end = np.where(first_time <= period.start, period.start, np.nan)
    horizon = Period(task.horizon, task.horizon_months)
    return data.make_query_table(make_rolling_cutoffs(data, training_end, horizon, model.lookback_, horizon))
