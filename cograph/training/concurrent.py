"""The training loop of one GPU, which interleaves the captured steps of several networks on a stream each.

It does not use Lightning, whose own work for a step takes longer than a captured step.
"""

import copy
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.loader import SeededDataLoader
from cograph.loader.flat_batch import FlatBatch
from cograph.loader.prefetch import BatchPool, BatchRequest
from cograph.ops.openmp import use_thread_count
from cograph.postprocessing.validation_output import ValidationOutput
from cograph.training.capture import CapturedFunction, DeviceStream
from cograph.training.checkpoint import Snapshot, copy_snapshot
from cograph.training.monitor import PROGRESS_INTERVAL_SECONDS, ProgressUpdate
from cograph.training.settings import RuntimeSettings, TrainingJob, TrainingResult
from cograph.training.state import TrainingState
from cograph.training.static_shapes import BatchPadder, create_padder
from cograph.training.step import TrainingStep
from cograph.utils.processes import InterruptFlag, ProgressCallback

MAX_CACHED_VALIDATION_BATCHES = 100  # on the host; more are built again in each epoch

type Steps[Result] = Generator[None, None, Result]
"""A generator that yields after each call that it queues on its stream, so that other networks can run."""


def train_concurrently(
    jobs: list[TrainingJob],
    snapshots: list[Snapshot | None],
    runtime: RuntimeSettings,
    interrupt: InterruptFlag,
    progress_callbacks: list[ProgressCallback],
) -> list[TrainingResult | None]:
    """Train the networks of all `jobs` at once. A result is None if Ctrl-C came before any step."""
    device = runtime.local_device
    is_cuda = device.type == "cuda"
    collate_functions = [
        loader.collate_fn
        for job in jobs
        for loader in (job.training_loader, job.initialization_loader, job.validation_loader)
    ]
    pool = BatchPool(collate_functions, runtime.num_loader_workers, 2 * len(jobs), pin_memory=is_cuda)
    results: list[TrainingResult | None] = [None] * len(jobs)
    with ExitStack() as stack:
        stack.enter_context(use_thread_count(1))
        stack.enter_context(torch.random.fork_rng([]))
        if runtime.num_loader_workers:  # the workers inherit the lazy caches and kernels that this fills
            for loader in (jobs[0].training_loader, jobs[0].validation_loader):
                loader.collate_fn(loader.rows[:1], np.random.default_rng(0))
        stack.enter_context(pool)
        stack.enter_context(torch.cuda.device(device.index if is_cuda else -1))
        stack.callback(torch.cuda.empty_cache)  # no later work could reuse the cached memory of the streams
        running = {}
        for index, arguments in enumerate(zip(jobs, snapshots, progress_callbacks, strict=True)):
            run = _NetworkRun(*arguments, runtime, interrupt, pool)
            stack.callback(run.stream.release_graphs)
            running[index] = run.stream, stack.enter_context(closing(run.train_network()))
        while running:
            for index, (stream, steps) in list(running.items()):
                with stream.activate():
                    try:
                        next(steps)
                    except StopIteration as stop:
                        results[index] = stop.value
                        del running[index]
    return results


class _NetworkRun:
    """The training of one network."""

    def __init__(
        self,
        job: TrainingJob,
        snapshot: Snapshot | None,
        report_progress: ProgressCallback,
        runtime: RuntimeSettings,
        interrupt: InterruptFlag,
        pool: BatchPool,
    ) -> None:
        self.job = job
        self.snapshot = snapshot
        self.report_progress = report_progress
        self.runtime = runtime
        self.interrupt = interrupt
        self.pool = pool
        self.device = runtime.local_device
        self.stream = DeviceStream(self.device)
        self.state = TrainingState(job)
        self._validation_batches: list[FlatBatch] = []
        self._last_report_time = time.monotonic()

    def train_network(self) -> Steps[TrainingResult | None]:
        """Train and then evaluate the network, resuming from any snapshot."""
        state = self.state.to(self.device)
        if self.snapshot:
            state.restore_best(self.snapshot)
        if not (state.is_finished() or self.interrupt.is_set):
            if not (self.snapshot or self.job.is_initialized):
                self._initialize_from_data()
            yield from self._run_epochs()
        state.history.interrupted = self.interrupt.is_set
        if not state.history.train_loss:
            return None
        weights = copy_snapshot(state.best.state_dict())
        network = state.best.eval()
        evaluate = CapturedFunction(torch.no_grad()(network.__call__), self.stream)
        outputs = yield from self._validate(evaluate)
        return state.create_result(weights, outputs)

    def _initialize_from_data(self) -> None:
        self.stream.seed_generator(self.job.settings.seed)
        torch.default_generator.manual_seed(self.job.settings.seed)
        requests = self._iter_requests(self.job.initialization_loader, [0])
        with closing(self.pool.iter_batches(requests)) as batches, torch.no_grad():
            self.state.network.prepare(batch.to_graph(self.device) for batch in batches)

    def _run_epochs(self) -> Steps[None]:
        state = self.state
        step = TrainingStep(state, self.device, copy.deepcopy(self.snapshot))

        @torch.no_grad()
        def run_average_network(batch: HeteroData) -> Tensor:
            with step.enable_autocast():
                return state.average(batch)

        run_step = CapturedFunction(step, self.stream, step.get_updated_tensors)
        evaluate = CapturedFunction(run_average_network, self.stream)
        loader = self.job.training_loader
        epochs = range(len(state.history.train_loss), state.settings.max_epochs)
        requests = self._iter_requests(loader, epochs, self._create_padder(loader))
        with closing(self.pool.iter_batches(requests)) as batches:
            for epoch in epochs:
                self.stream.seed_generator(state.compute_epoch_seed(epoch))
                state.network.train()
                step.loss_sum.zero_()
                step_count = 0
                for batch in islice(batches, len(loader)):
                    step.advance_schedules()
                    run_step(batch)
                    step_count += 1
                    self._record_progress(epoch + step_count / len(loader))
                    yield
                    if self._should_stop():
                        break
                outputs = []
                if self.job.validates_every_epoch and len(self.job.validation_loader.rows):
                    state.copy_buffers_to_average()
                    state.average.eval()
                    outputs = yield from self._validate(evaluate)
                loss = float(step.loss_sum) / step_count
                state.check_finite(loss)
                state.record_epoch(loss, state.compute_score(outputs))
                self._report_epoch(step, is_partial=step_count < len(loader))
                if state.is_finished() or self._should_stop():
                    break

    def _validate(self, evaluate: CapturedFunction) -> Steps[list[ValidationOutput]]:
        outputs = []
        labels = []
        for batch in self._iter_validation_batches():
            rows = slice(batch.row_count)
            outputs.append(evaluate(batch)[rows].to(torch.float32, copy=True))
            graph = batch.to_graph("cpu")
            labels.append((graph.y[rows].clone(), graph.weight[rows].clone()))
            yield
        return [
            ValidationOutput(output.cpu(), *columns) for output, columns in zip(outputs, labels, strict=True)
        ]

    def _iter_validation_batches(self) -> Iterator[FlatBatch]:
        if self._validation_batches:
            yield from self._validation_batches
            return
        loader = self.job.validation_loader
        for batch in self.pool.iter_batches(self._iter_requests(loader, [0], self._create_padder(loader))):
            if len(loader) <= MAX_CACHED_VALIDATION_BATCHES:
                self._validation_batches.append(batch)
            yield batch

    def _iter_requests(
        self, loader: SeededDataLoader, epochs: Iterable[int], padder: BatchPadder | None = None
    ) -> Iterator[BatchRequest]:
        collate_index = [id(function) for function in self.pool.collate_functions].index(
            id(loader.collate_fn)
        )
        for epoch in epochs:
            for step_index, indices in enumerate(loader.plan_epoch(epoch)):
                seed = loader.sampler.seed, epoch, step_index
                yield BatchRequest(collate_index, loader.rows[indices], seed, padder)

    def _create_padder(self, loader: SeededDataLoader) -> BatchPadder:
        """Return the padder for which the first epoch's batch with the median cost is typical."""
        costs = [loader.sampler.sizes[indices].sum() for indices in loader.plan_epoch(0)]
        median_index = np.argsort(costs, stable=True)[len(costs) // 2]
        (batch,) = self.pool.iter_batches([list(self._iter_requests(loader, [0]))[median_index]])
        return create_padder(self.state.network, batch.to_graph("cpu"))

    def _should_stop(self) -> bool:
        return self.interrupt.is_set or self.state.time_fraction == 1

    def _record_progress(self, completed_epochs: float) -> None:
        if self.runtime.time_limit:
            self.state.time_fraction = self.runtime.time_limit.get_elapsed_fraction()
        if time.monotonic() > self._last_report_time + PROGRESS_INTERVAL_SECONDS:
            self.report_progress(ProgressUpdate(completed_epochs))
            self._last_report_time = time.monotonic()

    def _report_epoch(self, step: TrainingStep, is_partial: bool) -> None:
        """Report the epoch, with a snapshot unless it lacks some steps."""
        state = self.state
        is_finished = state.is_finished() and not is_partial
        snapshot = None
        if self.runtime.checkpoint and not is_partial:
            snapshot = copy_snapshot(state.create_final_snapshot() if is_finished else step.create_snapshot())
        self.report_progress(
            ProgressUpdate(len(state.history.train_loss), state.history, snapshot, is_finished)
        )
