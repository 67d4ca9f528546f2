"""The length of each member's training, its data loaders, and the division of cores among members."""

import math
import multiprocessing
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from cograph.config import TrainingConfig
from cograph.data.points import split_into_chunks
from cograph.inference.memory import estimate_bytes_per_point
from cograph.loader import PointBudgetSampler, SeededDataLoader
from cograph.loader.prefetch import can_fork
from cograph.nn import CoFormerPredictor
from cograph.ops import triton
from cograph.sampling.batch_source import BatchSource
from cograph.sampling.collator import BatchCollator
from cograph.sampling.stratified import StratifiedSampler
from cograph.training.members import MemberTrainingPlan
from cograph.training.settings import OptimizationSettings, RuntimeSettings, TrainingJob
from cograph.transforms import TimeGraph
from cograph.utils.devices import count_usable_cores
from cograph.utils.memory import get_available_bytes

# If the length is counted in epochs of one pass:
MIN_EPOCHS = 4
MAX_EPOCHS = 50
MIN_STEPS_PER_EPOCH = 8  # small data gets smaller batches
MIN_SHRUNK_BATCH_SIZE = 4
# If it is counted in steps:
MAX_STEP_BASED_EPOCHS = 8  # so that small data is not validated and saved hundreds of times
MIN_STEP_BASED_BATCH_SIZE = 32
TARGET_STEPS_PER_PASS = 100
TRIAL_BATCH_COUNT = 64

MIN_EARLY_STOPPING_EPOCHS = 5
INFERENCE_BATCH_FACTOR = 4  # a batch without gradients has this many times the examples
MIN_POINTS_PER_THREAD = 5_000  # in one step
MIN_POINTS_FOR_ALL_THREADS = 200_000  # such a step has no Python overhead, and needs much memory
# Rough costs, which only decide whether worker processes are started.
SECONDS_PER_STEP = 5e-3
SECONDS_PER_POINT = 2e-6
WORKER_STARTUP_SECONDS = 4
WORKER_BASE_BYTES = 700_000_000
# On a GPU:
MAX_CAPTURED_POINTS = 200_000  # in one step; a larger one keeps the GPU busy without a graph
MAX_STREAMS = 8
# A stream's memory over a step's lower bound: saved activations and padding, for graphs and eager calls.
STREAM_MEMORY_FACTOR = 12
MAX_LOADER_WORKERS = 12
MIN_STEPS_PER_LOADER_WORKER = 50


class TrainingLength(NamedTuple):
    """The number of epochs, the maximum number of examples in a batch, and the sampler of one epoch."""

    epochs: int
    batch_size: int
    sampler: StratifiedSampler


def plan_job(
    network: CoFormerPredictor,
    plan: MemberTrainingPlan,
    validation_source: BatchSource,
    time_graph: TimeGraph,
    *,
    seed: int,
    precision: str,
    adapt_batch_size: bool,
    validate_each_epoch: bool,
) -> TrainingJob:
    """Return the job that trains one member.

    Args:
        network: The untrained member.
        plan: Its recipe, examples and objective.
        validation_source: The validation examples of all members.
        time_graph: The graph transform.
        seed: The member's seed.
        precision: Lightning's name of the training precision.
        adapt_batch_size: Whether small data may get smaller batches than the recipe's.
        validate_each_epoch: Whether to validate each epoch, even if the schedule keeps the last one.
    """
    training = plan.recipe.training
    optimizer = plan.recipe.optimizer
    length = _plan_length(training, plan.source.sizes[plan.training_indices], plan.sampler, adapt_batch_size)
    schedule = OptimizationSettings(
        max_epochs=length.epochs,
        learning_rate=optimizer.learning_rate,
        muon_learning_rate=optimizer.muon_learning_rate,
        weight_decay=optimizer.weight_decay,
        one_cycle=optimizer.one_cycle,
        ema_window_fraction=optimizer.ema_window_fraction,
        gradient_clip=optimizer.gradient_clip,
        early_stopping_epochs=max(MIN_EARLY_STOPPING_EPOCHS, length.epochs // 3)
        if training.early_stopping
        else None,
        precision=precision,
        seed=seed,
    )

    def create_loader(
        collator: BatchCollator, indices: np.ndarray, batch_size: int, shuffle: Any
    ) -> SeededDataLoader:
        sizes = collator.source.sizes[indices]
        sampler = PointBudgetSampler(
            sizes, training.batch_points, batch_size, shuffle, seed, rank=0, num_replicas=1
        )
        return SeededDataLoader(collator, indices, sampler)

    augmenting_collator = BatchCollator(plan.source, time_graph, plan.recipe.augmentation)
    initialization_collator = BatchCollator(plan.source, time_graph)
    validation_collator = BatchCollator(validation_source, time_graph)
    inference_batch_size = INFERENCE_BATCH_FACTOR * training.batch_size
    return TrainingJob(
        network,
        plan.objective,
        schedule,
        create_loader(augmenting_collator, plan.training_indices, length.batch_size, shuffle=length.sampler),
        create_loader(initialization_collator, plan.training_indices, inference_batch_size, shuffle=True),
        create_loader(validation_collator, plan.validation_indices, inference_batch_size, shuffle=False),
        validate_each_epoch or not schedule.uses_last_epoch,
    )


def plan_processes(
    jobs: list[TrainingJob], plans: list[MemberTrainingPlan], runtime: RuntimeSettings
) -> RuntimeSettings:
    """Return `runtime` with the number of threads or streams for the members, and of worker processes.

    A member's thread count decides how its sums round, so it does not depend on the number of workers.
    """
    step_points = [_estimate_step_points(job.training_loader.sampler) for job in jobs]
    if runtime.device.type == "cuda":
        return _plan_streams(jobs, plans, runtime, max(step_points))
    is_sequential = len(jobs) == 1 or runtime.distributed_context.world_size > 1
    if is_sequential or min(step_points) >= MIN_POINTS_FOR_ALL_THREADS:
        return runtime
    core_count = count_usable_cores()
    thread_count = max(1, min(int(max(step_points)) // MIN_POINTS_PER_THREAD, core_count // len(jobs)))
    seconds = sum(
        job.settings.max_epochs * len(job.training_loader) * (SECONDS_PER_STEP + SECONDS_PER_POINT * points)
        for job, points in zip(jobs, step_points, strict=True)
    )
    if (
        runtime.trainer_options
        or multiprocessing.current_process().daemon
        or seconds < WORKER_STARTUP_SECONDS
    ):
        return replace(runtime, num_threads=thread_count)
    # A worker copies the points that are not memory-mapped, and about as much in queries and indices.
    storage = plans[0].source.inputs.data.storage
    data_bytes = 2 * sum(column.nbytes for column in storage if isinstance(column, np.ndarray))
    step_bytes = 2 * max(step_points) * max(estimate_bytes_per_point(plan.recipe, True) for plan in plans)
    worker_bytes = WORKER_BASE_BYTES + data_bytes + step_bytes
    max_workers_in_memory = (get_available_bytes(runtime.device) - step_bytes) // worker_bytes
    worker_count = int(max(0, min(core_count // thread_count - 1, len(jobs) - 1, max_workers_in_memory)))
    return replace(runtime, num_threads=thread_count, num_workers=worker_count)


def _plan_streams(
    jobs: list[TrainingJob], plans: list[MemberTrainingPlan], runtime: RuntimeSettings, step_points: float
) -> RuntimeSettings:
    """Return `runtime` with the streams and workers of the concurrent loop, unless Lightning must train."""
    collator = cast(BatchCollator, jobs[0].training_loader.collate_fn)
    needs_lightning = runtime.distributed_context.world_size > 1 or runtime.trainer_options
    can_capture = triton.is_available(runtime.local_device) and not collator.time_graph.edges
    # A resumed forecaster of format 1 has another kind of network, with batches of its own.
    can_capture &= isinstance(jobs[0].network, CoFormerPredictor)
    if needs_lightning or not can_capture or step_points > MAX_CAPTURED_POINTS:
        return runtime
    step_bytes = step_points * max(estimate_bytes_per_point(plan.recipe, True) for plan in plans)
    stream_bytes = STREAM_MEMORY_FACTOR * step_bytes + 1
    max_streams_in_memory = get_available_bytes(runtime.local_device) // stream_bytes
    step_count = sum(job.settings.max_epochs * len(job.training_loader) for job in jobs)
    worker_count = min(
        count_usable_cores() - 1, MAX_LOADER_WORKERS, step_count // MIN_STEPS_PER_LOADER_WORKER
    )
    return replace(
        runtime,
        num_streams=int(min(len(jobs), MAX_STREAMS, max_streams_in_memory)),
        num_loader_workers=worker_count if can_fork() else 0,
    )


def _plan_length(
    config: TrainingConfig, sizes: np.ndarray, sampler: StratifiedSampler, adapt_batch_size: bool
) -> TrainingLength:
    rng = np.random.default_rng(0)
    pass_length = int(sampler.samples_per_stratum.sum())
    budget_passes = config.max_training_points / max(sizes[sampler(rng)].sum(), 1)
    if config.max_epochs or not config.min_steps:
        batch_size = config.batch_size
        if adapt_batch_size:
            batch_size = min(batch_size, max(MIN_SHRUNK_BATCH_SIZE, pass_length // MIN_STEPS_PER_EPOCH))
        epochs = int(config.max_epochs or np.clip(round(budget_passes), MIN_EPOCHS, MAX_EPOCHS))
        return TrainingLength(epochs, batch_size, sampler)

    batch_size = min(config.batch_size, pass_length)
    if adapt_batch_size:
        batch_size = min(batch_size, max(MIN_STEP_BASED_BATCH_SIZE, len(sizes) // TARGET_STEPS_PER_PASS))
    # The limit on points makes real batches smaller than `batch_size`.
    trial_sizes = sizes[replace(sampler, length=TRIAL_BATCH_COUNT * batch_size)(rng)]
    mean_batch_size = len(trial_sizes) / len(split_into_chunks(trial_sizes, config.batch_points, batch_size))
    example_count = min(budget_passes * pass_length, config.max_data_passes * len(sizes))
    step_count = max(config.min_steps, example_count / mean_batch_size)
    epochs = int(np.clip(round(step_count * mean_batch_size / pass_length), 1, MAX_STEP_BASED_EPOCHS))
    epoch_length = round(math.ceil(step_count / epochs) * mean_batch_size)
    return TrainingLength(epochs, batch_size, replace(sampler, length=epoch_length))


def _estimate_step_points(sampler: PointBudgetSampler) -> float:
    typical_points = min(sampler.max_points, sampler.sizes.mean() * (sampler.max_observations or 1))
    return max(typical_points, sampler.sizes.max())
