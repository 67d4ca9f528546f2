"""The contribution of each point to a forecast or an imputed value, by integrated gradients.

A prediction depends on the points of the encoder's window and on the query's lag features. The lag features
are appended to the static features, so that one integration path covers both. The statistical part of a
forecast is replaced by its tangent plane at the actual values, whose contributions are exact.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import QUERY, Observations, Points
from cograph.explain import Attribution, integrated_gradients
from cograph.explain.baseline import (
    build_baseline_batch,
    get_feature_contribution_columns,
    get_medians,
    sum_feature_contributions,
    sum_static_contributions,
    with_baseline_static,
)
from cograph.features.lags import LagBlocks
from cograph.features.queries import ValueQueries
from cograph.features.series_index import SeriesIndex
from cograph.features.variates import get_category_names, get_rate_interval
from cograph.inference.torch_modes import reset_torch_modes
from cograph.inference.values import ValuePredictor
from cograph.nn.baselines import compute_interpolation_weights
from cograph.nn.readout_inputs import get_static_features
from cograph.ops.library import load_kernels
from cograph.sampling.window_sources import QueryWindowSource
from cograph.sampling.windows import Windows
from cograph.tasks.normalization import Normalization
from cograph.tasks.self_supervised import SelfSupervisedTask


class _LagPath(NamedTuple):
    """The integration path of one query's `B` normalised lag features.

    A feature is `baseline + change - loc`, where `loc` interpolates the changes of the nearest points. At
    the path's start, the changes and `loc` are 0.
    """

    baseline: Tensor  # [B]
    change: Tensor  # [B] at the path's end
    is_relative: Tensor  # [B] 1 for the features from which `loc` is subtracted
    interpolation_weights: Tensor  # [1, sides]
    final_loc: float  # at the path's end
    constant_loc: float  # if there are no points to interpolate, the offset of the variate's mean


def explain_values(predictor: ValuePredictor[Any], history: Observations, queries: Any) -> pd.DataFrame:
    """Return the table of `SelfSupervisedEstimator.explain`."""
    index = predictor.build_index(history)
    parsed = predictor.parse_queries(index, queries, require_category=True)
    predictor.task.check_explainable()
    with reset_torch_modes(predictor.device):
        explainer = _QueryExplainer(predictor, index)
        tables = [explainer.explain(parsed.select(slice(row, row + 1))) for row in range(parsed.num_queries)]
    return pd.concat(tables, ignore_index=True).astype({"kind": "category", "explained": "category"})


class _QueryExplainer:
    """Explains one query at a time."""

    def __init__(self, predictor: ValuePredictor[Any], index: SeriesIndex) -> None:
        self.index = index
        self.task: SelfSupervisedTask = predictor.task
        self.spec = self.task.spec
        self.preprocessor = predictor.preprocessor
        self.device = predictor.device
        self.network = predictor.get_device_network()
        self.time_graph = predictor.build_time_graph()
        self.time_graph.edges = False  # ranges give the same result, and can be copied for each step
        self.feature_columns = get_feature_contribution_columns(self.preprocessor)
        medians = get_medians(self.preprocessor.scaler)
        self.baseline_values = np.where(self.spec.is_categorical, self.spec.base_rates, medians)

    def explain(self, query: ValueQueries) -> pd.DataFrame:
        """Return the rows of one query: its points in order of time, and then the static columns."""
        inputs = self.index.inputs
        data = self.index.data
        source = QueryWindowSource(self.task, self.index, query)
        blocks = self.task.lag_extractor.find_blocks(self.index, query)
        attribution, scale = self._compute_attribution(source.get_windows(np.arange(1)), blocks)
        static_count = len(self.preprocessor.static_encoder.feature_columns)
        variate = int(query.variate[0])
        title, offset = self._describe_output(variate)
        term = self.task.linearize_statistical_term(self.index, query)
        scale *= 1 - term.weight
        term_contributions = term.weight * term.gradient * (self.index.value[term.rows] - offset)
        offset += term.weight * (term.value - offset)
        static_contributions, lag_contributions = np.split(
            attribution.static[0].double().numpy() * scale, [static_count]
        )

        window = inputs.encode_variates(data.storage.take_spans(source.window_start, source.window_stop))
        lag_rows, row_contributions = self._divide_lag_contributions(blocks, lag_contributions)
        table = self._make_point_rows(
            window,
            attribution.points.double().numpy() * scale,
            sum_feature_contributions(self.preprocessor, attribution.features).numpy() * scale,
            rows=np.append(lag_rows, term.rows),
            row_contributions=np.append(row_contributions, term_contributions),
        )
        if inputs.static_values is not None:
            static_rows = self._make_static_rows(query, static_contributions)
            table = pd.concat([table, static_rows], ignore_index=True)
        table.insert(0, "id", data.ids[query.observation_index[0]])
        table.insert(1, "query_time", data.decode_times(query.time)[0])
        return table.assign(
            explained=title,
            baseline=float(attribution.baseline) * scale + offset - term_contributions.sum(),
            output=float(attribution.output) * scale + offset,
            error=float(attribution.error) * scale,
        )

    def _describe_output(self, variate: int) -> tuple[str, float]:
        """Return the name of the explained quantity, and its value when the attributed output is 0."""
        name = self.preprocessor.variates[variate]
        base_rate = self.spec.base_rates[variate]
        if self.spec.is_categorical[variate]:
            return f"the log-odds of {name} = {get_category_names(self.preprocessor)[variate]}", logit(
                base_rate
            )
        if self.spec.is_event[variate]:
            return f"the log-rate of {name}", np.log(base_rate * get_rate_interval(self.preprocessor))
        return f"{name}", self.baseline_values[variate]

    def _divide_lag_contributions(
        self, blocks: LagBlocks, lag_contributions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the blocks' rows, and their shares in proportion to their change from the baseline."""
        rows, block_index = load_kernels("cpu.blocks").get_sampled_rows(blocks.start[0], blocks.stop[0])
        block_variate = blocks.variate[0, block_index]
        variate, value = self.index.decode_rows(rows)
        feature_value = np.where(self.preprocessor.is_state[variate], variate == block_variate, value)
        change = feature_value - self.baseline_values[block_variate]
        block_change = np.bincount(block_index, change, len(lag_contributions))[block_index]
        fraction = np.divide(change, block_change, out=np.zeros(len(rows)), where=block_change != 0)
        return rows, lag_contributions[block_index] * fraction

    def _make_point_rows(
        self,
        window: Points,
        window_contributions: np.ndarray,
        feature_contributions: np.ndarray,
        rows: np.ndarray,
        row_contributions: np.ndarray,
    ) -> pd.DataFrame:
        """Sum each point's contributions through the encoder's `window` and through `rows` of the index."""
        preprocessor = self.preprocessor
        variate, value = self.index.decode_rows(rows)
        table = pd.DataFrame(
            {
                "time": np.append(window.time, self.index.time[rows]),
                "variate": np.append(window.variate, variate),
                "value": np.append(window.value, value),
                "contribution": np.append(window_contributions, row_contributions),
            }
        )
        table[self.feature_columns] = np.pad(feature_contributions, ((0, len(rows)), (0, 0)))
        aggregations = {"value": "first"} | dict.fromkeys(["contribution", *self.feature_columns], "sum")
        table = table.groupby(["time", "variate"], as_index=False).agg(aggregations)
        variate = table["variate"].to_numpy()
        table.insert(0, "kind", "point")
        table["time"] = self.index.data.decode_times(table["time"].to_numpy())
        table["variate"] = np.array(preprocessor.variates, object)[variate]
        if preprocessor.is_state.any():
            category = get_category_names(preprocessor)[variate]
            table["value"] = np.where(preprocessor.is_state[variate], category, table["value"])
        return table

    def _make_static_rows(self, query: ValueQueries, contributions: np.ndarray) -> pd.DataFrame:
        inputs = self.preprocessor.transform(self.index.data[query.observation_index])
        static = sum_static_contributions(inputs, contributions[None])
        return pd.DataFrame(
            {
                "kind": "static",
                "variate": self.preprocessor.static_encoder.columns,
                "value": static.values.ravel(),
                "contribution": static.contributions.ravel(),
            }
            | dict.fromkeys(self.feature_columns, 0.0)
        )

    def _compute_attribution(self, windows: Windows, blocks: LagBlocks) -> tuple[Attribution, float]:
        """Return the attribution of the normalised prediction, and the scale that denormalises it."""
        batch = self.time_graph(self.task.build_batch(self.index, windows))
        point_baselines = np.where(self.spec.is_categorical, 1.0, self.baseline_values)
        baseline_points = windows.points._replace(value=point_baselines[windows.points.variate])
        baseline_inputs = with_baseline_static(self.index.inputs)
        baseline_batch = self.time_graph(
            build_baseline_batch(baseline_inputs, windows.observation_index, baseline_points)
        )

        normalization = Normalization.from_batch(batch)
        attributes = {
            name: tensor.to(self.device)
            for name, tensor in batch[QUERY].items()
            if name not in ("ptr", "num_nodes")
        }
        del batch[QUERY]
        variate = int(windows.queries.variate[0])
        path = self._plan_lag_path(variate, attributes, normalization, blocks)
        batch.static = torch.cat([get_static_features(batch), path.change[None]], dim=1)
        baseline_batch.static = torch.cat(
            [get_static_features(baseline_batch), torch.zeros(1, len(path.change))], dim=1
        )

        # As in `denormalize_outputs`, the network is ignored for observed values and for untrained variates.
        is_observed = normalization.is_observed[0] * self.spec.is_continuous[variate]
        network_weight = (1 - is_observed) * (self.task.loss_weights[variate] > 0)
        static_count = len(self.preprocessor.static_encoder.feature_columns)
        nearest_columns = self.task.lag_extractor.layout.nearest_columns

        def compute_output(graphs: HeteroData) -> Tensor:
            """Return the output of each graph, which is one step of the path."""
            graphs = copy.copy(graphs)
            graphs.static, change = graphs.static.tensor_split([static_count], dim=1)
            step_count = len(change)
            loc = (change[:, nearest_columns] * path.interpolation_weights).sum(1)
            nodes = graphs[QUERY]
            nodes.update(
                {name: tensor.expand(step_count, *tensor.shape[1:]) for name, tensor in attributes.items()}
            )
            nodes.batch = torch.arange(step_count, device=self.device)
            nodes.lagged_values = path.baseline + change - loc[:, None] * path.is_relative
            nodes.level = nodes.level + (loc - path.final_loc) * nodes.scale
            return path.constant_loc + loc.double() + self.network(graphs)[:, 0].double() * network_weight

        attribution = integrated_gradients(
            compute_output, batch.to(self.device), baseline_batch.to(self.device)
        )
        return Attribution(*(tensor.cpu() for tensor in attribution)), float(normalization.scale[0])

    def _plan_lag_path(
        self, variate: int, attributes: dict[str, Tensor], normalization: Normalization, blocks: LagBlocks
    ) -> _LagPath:
        """Decompose the lag features in the query node's `attributes` into a baseline and a change."""
        layout = self.task.lag_extractor.layout
        adjacent_width, seasonal_width, _ = layout.group_sizes
        is_query_variate = np.arange(sum(layout.group_sizes)) < adjacent_width + seasonal_width
        is_continuous = float(self.spec.is_continuous[variate])
        is_present = ~attributes["lag"][0].isnan().cpu().numpy()
        z_scores = self.preprocessor.scaler.standardize(self.baseline_values)
        covariate_baseline = np.where(self.spec.is_continuous, z_scores, self.baseline_values)[
            blocks.variate[0]
        ]
        variate_baseline = self.baseline_values[variate] * (1 - is_continuous)
        baseline = np.where(is_query_variate, variate_baseline, covariate_baseline) * is_present

        weights = compute_interpolation_weights(attributes["lag"][:, layout.nearest_columns]) * is_continuous
        total_weight = float(weights.sum())
        loc = (normalization.loc[0] - self.baseline_values[variate]) / normalization.scale[0] * is_continuous
        final_loc = loc * total_weight
        change = (
            attributes["lagged_values"][0].cpu().numpy() + final_loc * is_query_variate - baseline
        ) * is_present
        # The features of the seasonal profile have no points, so they are constant along the path.
        is_constant = (blocks.stop <= blocks.start)[0]
        return _LagPath(
            baseline=torch.from_numpy(baseline + change * is_constant).float().to(self.device),
            change=torch.from_numpy(change * ~is_constant).float(),
            is_relative=torch.from_numpy(is_query_variate & is_present).float().to(self.device),
            interpolation_weights=weights,
            final_loc=final_loc,
            constant_loc=loc * (1 - total_weight),
        )
