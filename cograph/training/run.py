"""Training of an ensemble's networks: in turn, in worker processes, on CUDA streams, or each under DDP."""

import hashlib
import os
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import as_completed, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from itertools import batched
from types import ModuleType

import numpy as np
import torch
import torch.distributed as dist

from cograph.errors import InputError, translate_memory_errors
from cograph.training.checkpoint import Snapshot
from cograph.training.concurrent import train_concurrently
from cograph.training.distributed import create_store_key
from cograph.training.monitor import ProgressMonitor
from cograph.training.settings import RuntimeSettings, TrainingJob, TrainingResult
from cograph.training.time_limit import TimeLimit
from cograph.utils.processes import InterruptFlag, ProgressCallback, Worker, run_workers

TRAINER_MODULE = "cograph.training.trainer"  # imported on first use, because it imports Lightning
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

ResultsByJobIndex = dict[int, TrainingResult]

_generator_lock = threading.RLock()


def get_generator_lock() -> threading.RLock:
    """Return the lock that serializes fits in different threads, which share torch's global generator."""
    return _generator_lock


def train_networks(jobs: list[TrainingJob], runtime: RuntimeSettings) -> ResultsByJobIndex:
    """Train the network of each job.

    Returns:
        The results by job index. After Ctrl-C or the time limit, jobs that had not started are omitted.

    Raises:
        KeyboardInterrupt: If Ctrl-C arrived before any job had a result.
    """
    interrupt = InterruptFlag()
    store_key = ""
    if runtime.distributed_context.world_size > 1:
        store = runtime.distributed_context.open_store()  # this reference keeps the store open during the run
        store_key = create_store_key()
        runtime = replace(runtime, distributed_context=replace(runtime.distributed_context, port=store.port))
    with get_generator_lock(), interrupt.catch_sigint():
        if runtime.distributed_context.local_rank is None:
            results = _launch_ranks(jobs, runtime, store_key, interrupt)
        else:
            has_created_group = _join_process_group(runtime, store_key)
            try:
                results = _train_jobs(jobs, runtime, interrupt)
            finally:
                if has_created_group:
                    dist.destroy_process_group()
    if not results:
        raise KeyboardInterrupt
    results[min(results)].history.interrupted |= interrupt.is_set
    return results


def check_trainer_options(options: dict[str, object]) -> None:
    """Raise `InputError` for options that Lightning's `Trainer` lacks, or that the estimator sets."""
    _import_trainer_module().check_options(options)


def start_time_limit(options: dict[str, object]) -> TimeLimit | None:
    """Return the limit that the trainer option `max_time` sets for a fit that starts now."""
    max_time = options.get("max_time")
    if max_time is None:
        return None
    return TimeLimit.from_max_time(_import_trainer_module().parse_max_time(max_time))


class _JobQueue:
    """The pending jobs and the results of a run, shared by the threads that train networks."""

    def __init__(
        self,
        jobs: list[TrainingJob],
        runtime: RuntimeSettings,
        monitor: ProgressMonitor,
        interrupt: InterruptFlag,
    ) -> None:
        self.jobs = jobs
        self.runtime = runtime
        self.monitor = monitor
        self.interrupt = interrupt
        self.pending_indices = deque(range(len(jobs)))
        self.results: ResultsByJobIndex = {}

    def run_locally(self, reset_callbacks: Callable[[], None]) -> None:
        """Run jobs in this process until none is pending."""
        while self.pending_indices:
            reset_callbacks()
            self._run_next_job(worker=None)

    def run_concurrently(self) -> None:
        """Run the jobs in this process, in groups that have a stream for each job."""
        groups = list(batched(range(len(self.jobs)), self.runtime.num_streams))
        time_limit = self.runtime.time_limit
        if time_limit:  # the networks of a group validate at the same time, and share one device
            time_limit = replace(
                time_limit, validation_seconds=len(groups[0]) * time_limit.validation_seconds
            )
        for group_index, group in enumerate(groups):
            snapshots = self.monitor.snapshots
            is_out_of_time = self.results and self._is_out_of_time()
            indices = [index for index in group if index in snapshots or not is_out_of_time]
            if not indices:
                continue
            group_time_limit = time_limit.split_remainder(len(groups) - group_index) if time_limit else None
            with translate_memory_errors():
                results = train_concurrently(
                    [self.jobs[index] for index in indices],
                    [snapshots.get(index) for index in indices],
                    replace(self.runtime, time_limit=group_time_limit),
                    self.interrupt,
                    [partial(self.monitor.record_progress, index) for index in indices],
                )
            self.results |= {index: result for index, result in zip(indices, results, strict=True) if result}

    def run_in_worker(self, worker: Worker) -> None:
        """Run jobs in `worker`, from when it is ready until none is pending or it fails."""
        try:
            while self.pending_indices and not self.interrupt.is_set:
                if worker.is_ready():
                    self._run_next_job(worker)
        except Exception as error:  # the job is retried locally, which raises any error of the job itself
            worker.kill()
            if not self.interrupt.is_set:
                self.monitor.console.print(f"A worker failed, and training continues without it: {error}")

    def _run_next_job(self, worker: Worker | None) -> None:
        """Run the next job, and requeue it if it fails."""
        try:
            job_index = self.pending_indices.popleft()
        except IndexError:  # another thread has just taken the last job
            return
        try:
            snapshot = self.monitor.snapshots.get(job_index)
            if self.results and not snapshot and self._is_out_of_time():
                return
            runtime = self._get_job_runtime(job_index)
            train_network = partial(_train_network, self.jobs[job_index], snapshot, runtime)
            report_progress = partial(self.monitor.record_progress, job_index)
            if worker is None:
                result = train_network(self.interrupt, report_progress)
            else:
                result = worker.call_function(train_network, self.interrupt, report_progress)
        except Exception:
            self.pending_indices.appendleft(job_index)
            raise
        if result is not None:
            self.results[job_index] = result

    def _is_out_of_time(self) -> bool:
        """Return whether the time limit of the fit has passed on any rank."""
        time_limit = self.runtime.time_limit
        if time_limit is None:
            return False
        return 1.0 in self.runtime.distributed_context.all_gather(time_limit.get_elapsed_fraction())

    def _get_job_runtime(self, job_index: int) -> RuntimeSettings:
        """Return the settings of a job that starts now, with its own log directory and part of the time."""
        time_limit = self.runtime.time_limit
        return replace(
            self.runtime,
            time_limit=time_limit.split_remainder(1 + len(self.pending_indices)) if time_limit else None,
            run_name=f"network_{job_index + 1}" if len(self.jobs) > 1 else "",
        )


def _train_jobs(
    jobs: list[TrainingJob], runtime: RuntimeSettings, interrupt: InterruptFlag
) -> ResultsByJobIndex:
    """Distribute the jobs over this process, which starts immediately, and the workers."""
    _check_ranks_agree(jobs, runtime)
    if runtime.num_workers:
        # Fill the data's lazy caches now: they must not change while another thread pickles the data.
        # Iterating over the loader would advance its epoch, and so change the batches of the first network.
        loader = jobs[0].initialization_loader
        loader.collate_fn(loader.rows[:1], np.random.default_rng(0))
    with _preserve_global_state():
        monitor = ProgressMonitor(jobs, runtime)
    queue = _JobQueue(jobs, runtime, monitor, interrupt)
    if runtime.num_streams:
        with monitor:
            queue.run_concurrently()
        return queue.results
    with (
        monitor,
        run_workers(
            runtime.num_workers,
            lambda _, worker: queue.run_in_worker(worker),
            TRAINER_MODULE,
            _make_thread_environment(runtime.num_threads or 1),
            reuse=True,
        ) as futures,
    ):
        reset_callbacks = _import_trainer_module().make_callback_resetter(runtime.trainer_options)
        try:
            queue.run_locally(reset_callbacks)
            wait(futures)
            queue.run_locally(reset_callbacks)  # the jobs of failed workers
        except BaseException:
            interrupt.is_set = True  # so that no thread starts another job or reports a failure
            raise
    return dict(sorted(queue.results.items()))


def _check_ranks_agree(jobs: list[TrainingJob], runtime: RuntimeSettings) -> None:
    """Raise `InputError` if the ranks would take different steps, which would deadlock them."""
    size_digests = [hashlib.sha256(job.training_loader.sampler.sizes.tobytes()).digest() for job in jobs]
    fingerprint = (*size_digests, *(job.settings for job in jobs))
    if len(set(runtime.distributed_context.all_gather(fingerprint))) > 1:
        raise InputError(
            "The processes of this fit have different data or parameters. Pass the same complete data set, "
            "parameters and random_state in every process."
        )


def _launch_ranks(
    jobs: list[TrainingJob], runtime: RuntimeSettings, store_key: str, interrupt: InterruptFlag
) -> ResultsByJobIndex:
    """Run the jobs in one worker for each device of this node. The first error terminates all workers."""
    num_devices = runtime.distributed_context.devices_per_node
    environment = _make_thread_environment(torch.get_num_threads() // num_devices)
    if runtime.distributed_context.num_nodes == 1 and sys.platform == "linux":
        environment["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME", "lo")

    def run_rank(local_rank: int, worker: Worker) -> ResultsByJobIndex:
        rank_runtime = replace(
            runtime, distributed_context=replace(runtime.distributed_context, local_rank=local_rank)
        )
        train_as_rank = partial(_train_as_rank, jobs, rank_runtime, store_key)
        return worker.call_function(train_as_rank, interrupt, lambda _: None)

    with run_workers(num_devices, run_rank, TRAINER_MODULE, environment, reuse=False) as futures:
        for future in as_completed(futures):
            future.result()
        return futures[0].result()


def _train_as_rank(
    jobs: list[TrainingJob],
    runtime: RuntimeSettings,
    store_key: str,
    interrupt: InterruptFlag,
    _: ProgressCallback,
) -> ResultsByJobIndex:
    # The group is never destroyed: the connection errors of other ranks would mask an error of this one.
    _join_process_group(runtime, store_key)
    return _train_jobs(jobs, runtime, interrupt)


def _join_process_group(runtime: RuntimeSettings, store_key: str) -> bool:
    """Select this rank's device and join the process group. Return whether this call created the group."""
    context = runtime.distributed_context
    if context.world_size > 1 and runtime.device.type == "cuda":
        # NCCL gathers objects on the current device, which would otherwise be the first one in every rank.
        torch.cuda.set_device(runtime.local_device)
    return context.init_process_group(store_key, runtime.backend)


def _train_network(
    job: TrainingJob,
    snapshot: Snapshot | None,
    runtime: RuntimeSettings,
    interrupt: InterruptFlag,
    report_progress: ProgressCallback,
) -> TrainingResult | None:
    """Call `trainer.train_network`. This wrapper can be pickled before Lightning is imported."""
    return _import_trainer_module().train_network(job, snapshot, runtime, interrupt, report_progress)


def _make_thread_environment(num_threads: int) -> dict[str, str]:
    return dict.fromkeys(THREAD_COUNT_VARIABLES, str(max(num_threads, 1)))


@cache
def _import_trainer_module() -> ModuleType:
    with _preserve_global_state():
        return import_module(TRAINER_MODULE)


@contextmanager
def _preserve_global_state() -> Iterator[None]:
    """Undo the side effects of imports: Lightning adds environment variables, and Rich advances `random`."""
    variable_names = set(os.environ)
    random_state = random.getstate()
    yield
    for name in set(os.environ) - variable_names:
        os.environ.pop(name, None)
    random.setstate(random_state)


def _reset_generator_lock() -> None:
    """Replace the lock in a forked child, where the thread that held it does not exist."""
    global _generator_lock
    _generator_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_generator_lock)
