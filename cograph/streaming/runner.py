"""Forward passes that continue the snapshots of single ids."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import HeteroData

from cograph.data import POINT, QUERY, Excerpts, Observations, QueryTimes
from cograph.data.batch import get_point_tensors
from cograph.data.causal_state import CausalState
from cograph.data.checks import check_finite_result
from cograph.data.points import expand_spans, sizes_to_ptr, split_into_chunks
from cograph.data.state_carry import run_with_state
from cograph.inference.parallel import map_in_inference_mode, plan_parallelism
from cograph.inference.predictor import MAX_BATCH_POINTS, MAX_BATCH_SERIES
from cograph.inference.supervised import SupervisedPredictor
from cograph.inference.torch_modes import reset_torch_modes
from cograph.preprocessing import PreprocessedDataset
from cograph.sampling.batch_source import compute_query_cost
from cograph.streaming.snapshots import Snapshot, SnapshotCache, gather_snapshots, get_storage_order


class Continuation(NamedTuple):
    """The stored points `start:stop` of a data set, which follow `snapshot`, and the queries among them."""

    observation_index: int
    start: int
    stop: int
    snapshot: Snapshot | None
    query_times: np.ndarray


class ContinuationRunner:
    """Runs the task's `compute_outputs` on continuations.

    Attributes:
        cache: The states that it has returned.
    """

    def __init__(self, predictor: SupervisedPredictor[Any]) -> None:
        self.predictor = predictor
        self.device = predictor.device
        self.cache = SnapshotCache()
        self._num_variates = len(predictor.preprocessor.variates)
        self._rule = predictor.build_time_graph().rule.to_tensor(1, torch.device("cpu"))
        with reset_torch_modes(self.device):
            self._compute_outputs = partial(predictor.task.compute_outputs, predictor.get_device_network())

    def run_continuations(
        self, data: Observations, continuations: list[Continuation]
    ) -> tuple[np.ndarray, list[Snapshot]]:
        """Return the `[Q, outputs]` outputs of all queries, and the snapshot after each continuation."""
        inputs = self.predictor.task.preprocess(self.predictor.preprocessor, data)
        order = sorted(
            range(len(continuations)), key=lambda index: get_storage_order(continuations[index].snapshot)
        )
        query_counts = np.array([len(continuation.query_times) for continuation in continuations])
        sizes = np.array([continuation.stop - continuation.start for continuation in continuations])
        sizes += query_counts * compute_query_cost(self._num_variates)
        max_graphs = max(1, MAX_BATCH_SERIES // self._num_variates)

        batches = [
            [continuations[order[row]] for row in rows.tolist()]
            for rows in split_into_chunks(sizes[order], MAX_BATCH_POINTS[self.device.type], max_graphs)
        ]
        hidden_channels = self.predictor.model.recipe.encoder.hidden_channels
        parallelism = plan_parallelism(sizes, len(batches), hidden_channels, self.device)

        batch_outputs = []
        snapshots = []
        with reset_torch_modes(self.device, parallelism.num_threads):
            for outputs, state, origin in map_in_inference_mode(
                partial(self._run_batch, inputs), batches, parallelism
            ):
                batch_outputs.append(outputs)
                batch = self.cache.add_state(state)
                snapshots += [Snapshot(batch, index, time) for index, time in enumerate(origin.tolist())]
        rank = np.argsort(order)
        query_ptr = sizes_to_ptr(query_counts[order])
        outputs = np.concatenate(batch_outputs)[expand_spans(query_ptr[rank], query_ptr[rank + 1])]
        return outputs, [snapshots[index] for index in rank.tolist()]

    def _run_batch(
        self, inputs: PreprocessedDataset, continuations: list[Continuation]
    ) -> tuple[np.ndarray, CausalState, np.ndarray]:
        """Return the outputs, the final state, and the origin of each graph's times."""
        *columns, snapshots, query_times = zip(*continuations, strict=True)
        observation_index, start, stop = np.array(columns)
        points = inputs.encode_variates(inputs.data.storage.take_spans(start, stop))
        first_time, _ = points.get_time_bounds()
        origin = np.array([np.nan if snapshot is None else snapshot.origin for snapshot in snapshots])
        origin = np.where(np.isnan(origin) & (points.sizes > 0), first_time, origin)
        known_origin = np.where(np.isnan(origin), 0.0, origin)
        points, attributes = inputs.scale_points(points, known_origin)

        query_graph = np.repeat(np.arange(len(continuations)), list(map(len, query_times)))
        queries = QueryTimes(observation_index[query_graph], np.concatenate(query_times))
        time_scale = inputs.preprocessor.time_scaler.time_scale
        query_columns = {
            "time": (queries.time - known_origin[query_graph]) / time_scale,
            "batch": query_graph,
        }
        if inputs.static_features is not None:
            attributes["static"] = torch.from_numpy(inputs.static_features[observation_index])
            if inputs.data.births is not None:  # an age changes between the queries
                query_inputs = inputs.preprocessor.transform(Excerpts(inputs.data, queries))
                query_columns["static"] = query_inputs.static_features

        # A `Batch` would take longer to build than a small update takes to scale.
        graph = HeteroData(rule=self._rule.expand(len(continuations), -1), **attributes)
        graph[POINT].update(get_point_tensors(points))
        graph[QUERY].update({name: torch.from_numpy(column) for name, column in query_columns.items()})
        if self.device.type != "cpu":
            graph = graph.to(self.device)
        outputs, state = run_with_state(
            self._compute_outputs, graph, self._num_variates, gather_snapshots(snapshots)
        )
        return check_finite_result(outputs.numpy(force=True), inputs.data, queries.observation), state, origin
