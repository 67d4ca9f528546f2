"""The backend that carries the state of a causal network forward, and so computes only the new points.

`CausalSequence` starts a chunk at every multiple of its context length, and a query reads the last chunk but
one. So an id's state is its recent readings, which a late reading replays, and a checkpoint with the two
chunks that began before them. The checkpoints after its last two times are cached: the last for a new time,
and the one before it for further readings at the last time.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from cograph.data import Observations
from cograph.inference.model import FittedModel
from cograph.inference.supervised import SupervisedPredictor
from cograph.sampling.context import MAX_CHUNK_CELLS, MIN_CHUNK_QUERIES, CausalSequence
from cograph.streaming import retention
from cograph.streaming.backend import Arrays, IdState, IdUpdate, Predictions, get_table_columns
from cograph.streaming.buffer import BufferBackend
from cograph.streaming.readings import ReadingConverter, take_readings
from cograph.streaming.runner import Continuation, ContinuationRunner
from cograph.streaming.snapshots import Checkpoint, decode_checkpoint, encode_checkpoint
from cograph.tasks import SupervisedTask

NO_TIMES = np.zeros(0)


def has_bounded_state(model: FittedModel[Any]) -> bool:
    """Return whether the model is causal, and no point attends to the whole past of its variate."""
    if not (isinstance(model.task, SupervisedTask) and isinstance(model.task.context, CausalSequence)):
        return False
    encoders = [member.encoder for member in model.recipe.member_recipes]
    has_intra = any(encoder.use_encoder and encoder.intra and encoder.num_layers for encoder in encoders)
    return model.recipe.graph.intra_k is not None or not has_intra


class RecurrentBackend:
    """A `StreamBackend` for a model that `has_bounded_state`.

    Args:
        predictor: The model and its options.
    """

    name = "recurrent 1"
    # A buffer lacks only whole multiples of the context length, so it counts as a history from its start.
    readable_names: tuple[str, ...] = (name, BufferBackend.name)

    def __init__(self, predictor: SupervisedPredictor[Any]) -> None:
        self._predictor = predictor
        self._converter = ReadingConverter(predictor.model)
        self._runner = ContinuationRunner(predictor)
        self._context_points: int = predictor.task.context.context_points
        self._time_scale = predictor.preprocessor.time_scaler.time_scale
        self._max_queries = max(MIN_CHUNK_QUERIES, MAX_CHUNK_CELLS // len(predictor.preprocessor.variates))

    def advance_states(self, updates: list[IdUpdate], last_only: bool) -> tuple[Predictions, list[IdState]]:
        """Continue each id from its last checkpoint before the new rows, and then trim its readings."""
        states = [update.state for update in updates]
        all_query_times = [update.get_query_times(last_only) for update in updates]
        indices = [index for index, times in enumerate(all_query_times) if len(times)]
        if not indices:
            return BufferBackend(self._predictor).advance_states([], last_only)[0], states
        updates = [updates[index] for index in indices]
        query_times = [all_query_times[index] for index in indices]
        checkpoints, histories = zip(*map(self._select_checkpoint, updates), strict=True)
        data = self._converter.build_observations(updates, histories)

        continuations: list[Continuation] = []
        last_indices = []
        for index, span in enumerate(pairwise(data.storage.ptr.tolist())):
            continuations += self._plan_queries(data, index, span, checkpoints[index], query_times[index])
            last_indices.append(len(continuations) - 1)
        outputs, snapshots = self._runner.run_continuations(data, continuations)
        predictions = self._build_predictions(data, query_times, outputs)
        if last_only:
            return predictions, states

        _, last_time = data.storage.get_time_bounds()
        open_times = (last_time + retention.compute_tie_margin(last_time, self._time_scale)).tolist()
        for index, point_count in enumerate(data.storage.sizes.tolist()):
            state = updates[index].state
            if point_count:
                resumed = checkpoints[index]
                point_count += resumed.point_count
                final_snapshots = {self._get_chunk(point_count): snapshots[last_indices[index]]}
                final = Checkpoint(point_count, final_snapshots, open_times[index])
                is_cached = resumed.time > -np.inf
                state = state._replace(cache=(resumed, final) if is_cached else (final,))
            if len(state.readings["time"]) >= 2 * retention.LATE_POINT_COUNT:
                state = self._trim_state(updates[index], state)
            states[indices[index]] = state
        self._runner.cache.evict_batches()
        return predictions, states

    def _get_chunk(self, point_count: int) -> int:
        """Return the index of the chunk that a query reads after `point_count` points."""
        return max(0, point_count // self._context_points - 1)

    def _select_checkpoint(self, update: IdUpdate) -> tuple[Checkpoint, Arrays]:
        """Return the last checkpoint from which the update's queries can follow, and the later readings."""
        state = update.state
        for age, checkpoint in enumerate(reversed(state.cache or ())):
            if checkpoint.time >= update.times[0]:
                continue
            readings = update.readings
            if age:
                readings = take_readings(state.readings, state.readings["time"] > checkpoint.time)
            max_point_count = checkpoint.point_count + len(readings["time"])  # repeats may be merged
            snapshot = checkpoint.snapshots.get(self._get_chunk(max_point_count))
            if checkpoint.time > state.watermark and snapshot and snapshot.batch.state:
                return checkpoint, readings
        return decode_checkpoint(state.summary, self._runner.device), state.readings

    def _plan_queries(
        self,
        data: Observations,
        index: int,
        span: tuple[int, int],
        checkpoint: Checkpoint,
        query_times: np.ndarray,
    ) -> list[Continuation]:
        """Return the continuations for one id's queries. The last one ends after its points, `span`."""
        start, stop = span
        chunk = self._get_chunk(checkpoint.point_count + stop - start)
        if chunk == self._get_chunk(checkpoint.point_count) and len(query_times) <= self._max_queries:
            return [self._continue_chunk(data, index, span, checkpoint, chunk, query_times)]
        point_counts = data.storage.time[start:stop].searchsorted(query_times, "right")
        history_sizes = checkpoint.point_count + point_counts
        chunks = self._predictor.task.context.count_skipped_points(history_sizes) // self._context_points
        rank_in_chunk = np.arange(len(chunks)) - chunks.searchsorted(chunks)
        bounds = [*np.flatnonzero(rank_in_chunk % self._max_queries == 0).tolist(), len(chunks)]
        return [
            self._continue_chunk(
                data,
                index,
                (start, start + int(point_counts[query_stop - 1])),
                checkpoint,
                int(chunks[query_start]),
                query_times[query_start:query_stop],
            )
            for query_start, query_stop in pairwise(bounds)
        ]

    def _continue_chunk(
        self,
        data: Observations,
        index: int,
        span: tuple[int, int],
        checkpoint: Checkpoint,
        chunk: int,
        query_times: np.ndarray,
    ) -> Continuation:
        """Return the part of `chunk` among the points `span`, which follow `checkpoint`."""
        start, stop = span
        snapshot = checkpoint.snapshots.get(chunk)
        if snapshot is None and chunk:  # points at one time stay together
            time = data.storage.time[start:stop]
            start += int(time.searchsorted(time[chunk * self._context_points - checkpoint.point_count]))
        return Continuation(index, start, stop, snapshot, query_times)

    def _build_predictions(
        self, data: Observations, query_times: list[np.ndarray], outputs: np.ndarray
    ) -> Predictions:
        task = self._predictor.task
        table = task.build_table(task.decode_outputs(outputs.astype(np.float64)))
        keys = data.ids.repeat(list(map(len, query_times))).tolist()
        return Predictions(
            keys, [("time", data.decode_times(np.concatenate(query_times))), *get_table_columns(table)]
        )

    def _trim_state(self, update: IdUpdate, state: IdState) -> IdState:
        """Return `state` with a checkpoint instead of the readings that are too old to be replayed."""
        data = self._converter.build_observations([update])
        time = data.storage.time
        open_time = time[max(0, len(time) - retention.LATE_POINT_COUNT)]
        closed_count = retention.count_closed_points(time, open_time, self._time_scale)
        if not closed_count:
            return state
        earlier = decode_checkpoint(state.summary, self._runner.device)
        point_count = earlier.point_count + closed_count
        chunks = range(self._get_chunk(point_count), (point_count - 1) // self._context_points + 1)
        continuations = [
            self._continue_chunk(data, 0, (0, closed_count), earlier, chunk, NO_TIMES) for chunk in chunks
        ]
        _, snapshots = self._runner.run_continuations(data, continuations)
        watermark = float(time[closed_count - 1])
        return state._replace(
            readings=take_readings(state.readings, state.readings["time"] > watermark),
            watermark=max(watermark, state.watermark),
            summary=encode_checkpoint(Checkpoint(point_count, dict(zip(chunks, snapshots, strict=True)))),
        )
