"""Imputation, resampling and anomaly scores of a fitted model."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cograph.data import Observations, QueryTimes
from cograph.errors import InputError
from cograph.features.queries import ValueQueries, make_unmasked_queries
from cograph.features.series_index import SeriesIndex
from cograph.features.variates import VariateType
from cograph.inference.value_queries import get_times_per_chunk, iter_query_chunks, make_query_table
from cograph.inference.values import DEFAULT_BACKTEST_QUANTILES, ValuePredictor
from cograph.io import read
from cograph.io.context import ReadContext
from cograph.io.editing import EditableTable, TableEdits
from cograph.io.imputation_tables import (
    IMPUTED_FLAG_COLUMN,
    build_fill_edits,
    build_resampled_table,
    find_missing_cells,
)
from cograph.io.parsing.durations import Duration
from cograph.io.query_grid import iter_regular_queries
from cograph.metrics import Evaluation, score_backtest
from cograph.model_selection.backtest import hold_out_points
from cograph.model_selection.resampling import get_backtest_clusters
from cograph.postprocessing.anomalies import compute_residuals
from cograph.postprocessing.quantiles import parse_quantile_levels
from cograph.preprocessing import PreprocessedDataset
from cograph.tasks.imputation import ImputationTask

EXTRA_DIGITS = 3  # that imputed values keep beyond the magnitude of their residuals; more would be noise
MAX_RARE_STATE_FRACTION = 0.01  # of a variate's training points, for a new state to be an anomaly


class ImputationPredictor(ValuePredictor[ImputationTask]):
    """Imputes with a fitted model. `CoFormerImputer` documents the arguments and the results."""

    def fill(
        self, events: Any, static: Any, quantiles: ArrayLike | None, options: dict[str, Any]
    ) -> pd.DataFrame:
        """Return `events` with its missing values imputed. `options` override the training schema."""
        source, edits = self.compute_edits(events, static, quantiles, options)
        return source.apply_edits(edits)

    def compute_edits(
        self, events: Any, static: Any, quantiles: ArrayLike | None, options: dict[str, Any]
    ) -> tuple[EditableTable, TableEdits]:
        """Load `events`, and return it with the edits that `fill` applies."""
        options = self.model.schema | {"remembered": True, "target": None} | options
        source = EditableTable.load(events, ReadContext(**options))
        table = source.table
        index = self.build_index(read(table, static=static, **options))
        variates = self._get_imputable_variates()
        missing = find_missing_cells(
            table, index.data, [self.preprocessor.variates[variate] for variate in variates]
        )
        queries = make_unmasked_queries(
            missing.observation_index, missing.time, variates[missing.variate_index]
        )
        values = pd.concat(
            [self._impute_values(index, chunk, quantiles) for chunk in iter_query_chunks(queries)]
        )
        return source, build_fill_edits(source, index.data, missing, values.drop(columns=IMPUTED_FLAG_COLUMN))

    def iter_resampled(
        self, data: Observations, every: Duration, quantiles: ArrayLike | None
    ) -> Iterator[pd.DataFrame]:
        """Check the arguments, and return a lazy iterator over chunks of `data` on a regular time grid."""
        index = self.build_index(data)
        levels = parse_quantile_levels(quantiles)
        variates = self._get_imputable_variates()
        names = pd.Index(self.preprocessor.variates)[variates]

        def resample_chunk(grid: QueryTimes) -> pd.DataFrame:
            queries = make_unmasked_queries(
                grid.observation.repeat(len(variates)),
                grid.time.repeat(len(variates)),
                np.tile(variates, len(grid.time)),
            )
            return build_resampled_table(index.data, grid, names, self._impute_values(index, queries, levels))

        return map(
            resample_chunk, iter_regular_queries(index.data, every, get_times_per_chunk(len(variates)))
        )

    def score_anomalies(self, data: Observations, rate: float | None) -> pd.DataFrame:
        """Return the anomaly score of each point and, with a false positive `rate`, whether it is flagged."""
        if rate is not None and not (isinstance(rate, Real) and 0 < rate < 1):
            raise InputError(
                f"rate must be the fraction of clean points to flag, in (0, 1), such as 0.01; got {rate!r}."
            )
        index = self.build_index(data)
        rows = np.arange(index.num_rows)
        predict_quantiles = self.task.create_quantile_function(self.run_network)
        fault_surprisal = self.task.fault_detector.compute_surprisal(index)
        residuals = compute_residuals(self.task.spec, index, rows, predict_quantiles, fault_surprisal)
        variate, value = index.decode_rows(rows)
        queries = make_unmasked_queries(index.observation_index[residuals.series], index.time, variate)
        table = make_query_table(index.inputs, queries).assign(
            value=value,
            expected=self.task.spec.support.wrap_values(residuals.prediction, variate),
            score=self.task.anomaly_calibrator.score(index, residuals),
        )
        observation_index = queries.observation_index
        time = queries.time
        unseen, states = _find_unseen_states(index.inputs)
        if len(states):
            unseen_table = make_query_table(index.inputs, unseen)
            unseen_table = unseen_table.assign(state=states, value=1.0, expected=0.0, score=1.0)
            # A model with a category for rare states has already scored them as that category.
            scored_rows = index.find_rows(unseen.observation_index, unseen.time, unseen.variate)
            is_kept = ~np.isin(rows, scored_rows)
            table = pd.concat([table[is_kept], unseen_table])
            observation_index = np.append(observation_index[is_kept], unseen.observation_index)
            time = np.append(time[is_kept], unseen.time)
        table = table.take(np.lexsort((time, observation_index))).reset_index(drop=True)
        return table if rate is None else table.assign(flagged=table["score"] > 1 - rate)

    def backtest(self, data: Observations, quantiles: ArrayLike | None) -> pd.DataFrame:
        """Hold out a fixed random tenth of the points, and predict them from the others."""
        inputs = self.preprocess(self.enforce_schema(data))
        remaining, targets = hold_out_points(self.task.spec, inputs, self._find_training_ends(inputs.data))
        if not len(targets.value):
            raise InputError(
                "The data has no points to hold out, or too few after the end of the training data."
            )
        index = SeriesIndex(self.preprocessor.transform(remaining))
        return self._predict_backtest_table(index, targets, quantiles, naive_column="interpolation").table

    def evaluate(self, data: Observations, y: Any = None, predictions: Any = None) -> Evaluation:
        """Return the scores of the backtest on `data`. `y` and `predictions` are ignored."""
        table = self.backtest(data, DEFAULT_BACKTEST_QUANTILES)
        return score_backtest(self.task.kind, table, get_backtest_clusters(data, table, "time"))

    def _get_imputable_variates(self) -> np.ndarray:
        """Return the first network variate of each name, except events, which have no missing values."""
        return self.task.spec.get_first_target_variates(
            self.preprocessor, VariateType.CONTINUOUS, VariateType.CATEGORICAL
        )

    def _impute_values(
        self, index: SeriesIndex, queries: ValueQueries, quantiles: ArrayLike | None
    ) -> pd.DataFrame:
        """Return each query's `value`, whether it is imputed rather than observed, and any quantiles.

        The value of a categorical variate is the name of its most probable category.
        """
        table, expanded, source_index = self._predict_table(index, queries, quantiles)
        # The category of rare states is no value that a cell can hold, unless one of them was observed.
        is_unnamed = self.preprocessor.is_other_state[expanded.variate] & (table["prediction"] < 1)
        best_rows = table["prediction"].mask(is_unnamed, -1).groupby(source_index).idxmax().to_numpy(np.int64)
        table = table.take(best_rows).reset_index(drop=True)

        min_residual_scale = self.preprocessor.scaler.scale * self.task.residual_scales.min(axis=1)
        magnitude = np.floor(np.log10(min_residual_scale))[expanded.variate[best_rows]]
        resolution = 10.0 ** (magnitude - EXTRA_DIGITS)
        values = table.filter(regex=r"^(prediction|q.*)$").rename(columns={"prediction": "value"})
        rounded = values.div(resolution, axis=0).round().div(1 / resolution, axis=0)
        # Rounding could pass a declared bound, or the next reading of a monotonic variate.
        support = self.task.spec.support
        is_constrained = (support.is_declared | (support.direction != 0))[queries.variate]
        values.loc[~is_constrained] = rounded

        rows = index.find_rows(queries.observation_index, queries.time, queries.variate)
        is_observed = rows >= 0
        values.loc[is_observed] = index.value[rows[is_observed], None].repeat(values.shape[1], axis=1)
        if "state" in table:
            values.loc[table["state"].notna()] = np.nan
            values["value"] = values["value"].astype(object).fillna(table["state"])
        values.insert(1, IMPUTED_FLAG_COLUMN, ~is_observed)
        return values


def _find_unseen_states(inputs: PreprocessedDataset) -> tuple[ValueQueries, np.ndarray]:
    """Return the points whose state the model does not know, and the name of each one's state.

    A variate that often had rare states in training is skipped, because a new state is normal for it.
    """
    data = inputs.data
    preprocessor = inputs.preprocessor
    first_variates = np.full(len(inputs.vocabulary), -1)  # for each token that is an unseen state
    state_names = np.full(len(inputs.vocabulary), None)
    has_rare_states = preprocessor.is_other_state
    for data_variate, name_index in enumerate(preprocessor.match_variates(data).tolist()):
        variates = np.flatnonzero((preprocessor.name_indices == name_index) & preprocessor.is_state)
        if not (len(variates) and inputs.vocabulary.has_states[data_variate]):
            continue
        counts = np.array(preprocessor.point_counts)[variates]
        if counts[has_rare_states[variates]].sum() <= MAX_RARE_STATE_FRACTION * counts.sum():
            tokens = inputs.vocabulary.get_token_slice(data_variate)
            is_known = np.isin(inputs.token_variates[tokens], variates[~has_rare_states[variates]])
            first_variates[tokens] = np.where(is_known, -1, variates[0])
            state_names[tokens] = data.states[data.variates[data_variate]]
    points = data.get_points()
    point_tokens = inputs.vocabulary.tokenize_points(points)
    is_unseen = first_variates[point_tokens] >= 0
    point_tokens = point_tokens[is_unseen]
    queries = make_unmasked_queries(
        points.observation[is_unseen], points.time[is_unseen], first_variates[point_tokens]
    )
    return queries, state_names[point_tokens]
