"""What the predictors of forecasting and imputation share."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch_geometric.data import Batch

from cograph.data import Observations
from cograph.errors import warn
from cograph.features.queries import ValueQueries
from cograph.features.series_index import SeriesIndex
from cograph.inference.predictor import Predictor
from cograph.inference.value_queries import (
    expand_categories,
    iter_query_chunks,
    make_query_table,
    resolve_categories,
    resolve_queries,
)
from cograph.io import Queries, match_names, read_queries
from cograph.model_selection.backtest import BacktestTargets
from cograph.model_selection.naive_baselines import predict_naive
from cograph.model_selection.overlap import find_training_ends
from cograph.postprocessing.constant_variates import compute_quantile_offsets
from cograph.postprocessing.constraints import predict_within_support
from cograph.postprocessing.quantiles import parse_quantile_levels
from cograph.preprocessing.labels import make_weighted_dataset
from cograph.sampling.window_sources import QueryWindowSource
from cograph.tasks.self_supervised import SelfSupervisedTask

DEFAULT_BACKTEST_QUANTILES = (0.1, 0.9)


class PredictionTable(NamedTuple):
    """Predictions in which a query for a categorical variate has one row for each category."""

    table: pd.DataFrame
    queries: ValueQueries  # one for each row
    source_index: np.ndarray  # the original query of each row


class ValuePredictor[TaskType: SelfSupervisedTask](Predictor[TaskType]):
    """Predicts the values of queries. `SelfSupervisedEstimator` documents the arguments and the results."""

    def build_index(self, data: Observations) -> SeriesIndex:
        """Check and preprocess new data, and index its series."""
        inputs = self.preprocess(self.enforce_schema(data))
        self.check_memory(inputs.data)
        return SeriesIndex(inputs)

    def parse_queries(self, index: SeriesIndex, queries: Any, require_category: bool = False) -> ValueQueries:
        """Read and check the user's `queries`.

        With `require_category`, a query for a categorical variate must name a category. Otherwise it refers
        to the first one.
        """
        if not isinstance(queries, Queries):
            options: dict[str, Any] = self.model.schema | index.data.columns | {"remembered": True}
            queries = read_queries(queries, **options)
        resolved = resolve_queries(self.task.spec, index.inputs, queries)
        return (
            resolve_categories(self.preprocessor, resolved, queries.states) if require_category else resolved
        )

    def predict(self, history: Observations, queries: Any, quantiles: ArrayLike | None) -> np.ndarray:
        """Return the `[Q]` point predictions or, unless `quantiles` is None, the `[Q, levels]` quantiles."""
        index = self.build_index(history)
        parsed = self.parse_queries(index, queries, require_category=True)
        expanded, source_index = expand_categories(self.preprocessor, parsed)
        columns = self._predict_columns(index, expanded, source_index, quantiles)
        columns = columns[expanded.variate == parsed.variate[source_index]]
        if quantiles is None:
            return columns["prediction"].to_numpy(copy=True)
        return columns.drop(columns="prediction").to_numpy(copy=True)

    def iter_predictions(
        self, history: Observations, queries: Any, quantiles: ArrayLike | None
    ) -> Iterator[pd.DataFrame]:
        """Check the arguments, and return a lazy iterator over chunks of the prediction table."""
        index = self.build_index(history)
        return self._iter_tables(index, iter_query_chunks(self.parse_queries(index, queries)), quantiles)

    def backtest(self, data: Observations, quantiles: ArrayLike | None) -> pd.DataFrame:
        """Return predictions for points of `data`, with their true values."""
        raise NotImplementedError

    def score(self, data: Observations, sample_weight: Any) -> float:
        """Return 1 minus the standardised mean squared error of the backtest, averaged over variates."""
        dataset = make_weighted_dataset(data, sample_weight)
        table = self.backtest(dataset.data, None)
        variate = self.preprocessor.name_indices.searchsorted(
            match_names(table["variate"], self.preprocessor.variate_names)
        )
        weight = pd.Series(dataset.weight[match_names(table["id"], dataset.data.ids)])
        # Categories and events have no training scale, so they use that of the backtest.
        backtest_std = table["value"].groupby(variate).transform("std", ddof=0).replace(0, 1)
        std = backtest_std.mask(
            self.task.spec.is_continuous[variate], self.preprocessor.scaler.scale[variate]
        )
        error = (table["prediction"] - table["value"]) / std
        variate_errors = (weight * error**2).groupby(variate).sum() / weight.groupby(variate).sum()
        return 1 - float(variate_errors.mean())

    def to_batch(self, data: Observations, queries: Any) -> Batch:
        """Return the network's input for `queries`, or with None for the end of each observation."""
        index = self.build_index(data)
        if queries is None:
            source = self.task.create_final_window_source(index)
        else:
            source = QueryWindowSource(self.task, index, self.parse_queries(index, queries))
        windows = source.get_windows(np.arange(len(source.sizes)))
        return self.build_time_graph()(self.task.build_batch(index, windows))

    def _find_training_ends(self, data: Observations) -> np.ndarray:
        """Return the `[G]` last training time of each observation that continues after it, else NaN."""
        training_end = find_training_ends(self.task.training_signatures, self.preprocessor.transform(data))
        _, last_time = data.get_time_bounds()
        is_trained = last_time <= training_end
        if is_trained.any():
            warn(
                f"The model was trained on this data ({is_trained.sum():,} of {len(data):,} observations), "
                "so the backtest is optimistic. Use later data."
            )
        return np.where(is_trained, np.nan, training_end)

    def _get_max_extrapolation(self) -> float:
        """Return the distance from its points beyond which a monotonic variate stays constant."""
        return self.task.lag_extractor.lookback

    def _iter_tables(
        self, index: SeriesIndex, chunks: Iterable[ValueQueries], quantiles: ArrayLike | None
    ) -> Iterator[pd.DataFrame]:
        """Check `quantiles` now, and predict each chunk when it is consumed."""
        levels = parse_quantile_levels(quantiles)
        return (self._predict_table(index, queries, levels).table for queries in chunks)

    def _predict_table(
        self, index: SeriesIndex, queries: ValueQueries, quantiles: ArrayLike | None
    ) -> PredictionTable:
        """Return the columns of `make_query_table` and of `_predict_columns`."""
        expanded, source_index = expand_categories(self.preprocessor, queries)
        columns = self._predict_columns(index, expanded, source_index, quantiles)
        table = make_query_table(index.inputs, expanded).assign(**dict(columns.items()))
        return PredictionTable(table, expanded, source_index)

    def _predict_backtest_table(
        self, index: SeriesIndex, targets: BacktestTargets, quantiles: ArrayLike | None, naive_column: str
    ) -> PredictionTable:
        """Return `_predict_table` with the true `value` (0 or 1 for a category) and a naive prediction.

        The predictions of an angle are shifted by whole periods, so that subtracting `value` gives the error.
        """
        table, queries, source_index = self._predict_table(index, targets.queries, quantiles)
        spec = self.task.spec
        value = targets.value[source_index]
        position = list(table).index("prediction")
        table.insert(position + 1, naive_column, predict_naive(spec, index, queries, self.task.bidirectional))
        table.insert(
            position, "value", np.where(spec.is_categorical[queries.variate], value == queries.variate, value)
        )
        table[naive_column] = spec.support.align_angles(
            table[naive_column].to_numpy(), value, queries.variate
        )
        prediction = spec.support.align_angles(table["prediction"].to_numpy(), value, queries.variate)
        for column in table.filter(regex=r"^(prediction|q\d.*)$"):
            table[column] = spec.support.align_angles(table[column].to_numpy(), prediction, queries.variate)
        return PredictionTable(table, queries, source_index)

    def _predict_unconstrained(
        self, index: SeriesIndex, queries: ValueQueries, levels: np.ndarray
    ) -> np.ndarray:
        """Return the task's predictions, with intervals for the variates that were constant in training."""
        predictions = self.task.predict(index, queries, levels, self.run_network)
        is_constant = self.preprocessor.is_event & self.task.spec.is_continuous
        rows = np.flatnonzero(is_constant[queries.variate])
        if len(levels):
            predictions[rows, 1:] += compute_quantile_offsets(index, queries.select(rows), levels)
        return predictions

    def _predict_columns(
        self, index: SeriesIndex, queries: ValueQueries, source_index: np.ndarray, quantiles: ArrayLike | None
    ) -> pd.DataFrame:
        """Return `prediction` and columns such as `q0.1`, for queries from `expand_categories`.

        The probabilities of the categories of one original query are normalised to sum to 1.
        """
        levels = parse_quantile_levels(quantiles)
        outputs = predict_within_support(
            self.task.spec.support,
            index,
            queries,
            lambda knots: self._predict_unconstrained(index, knots, levels),
            max_distance=self._get_max_extrapolation(),
            is_mean=not self.task.bidirectional,
        )
        prediction = outputs[:, 0]
        is_categorical = self.task.spec.is_categorical[queries.variate]
        total_probability = np.bincount(source_index, prediction * is_categorical)[source_index]
        prediction[is_categorical] /= total_probability[is_categorical]
        outputs[~self.task.spec.is_continuous[queries.variate], 1:] = np.nan
        return pd.DataFrame(outputs, columns=["prediction", *(f"q{level}" for level in levels.tolist())])
