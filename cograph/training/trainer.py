"""Training of one network in one process, by a Lightning `Trainer` with no global side effects."""

import copy
import inspect
import logging
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar, Timer
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from cograph.errors import InputError, format_names, translate_memory_errors
from cograph.ops.openmp import use_threads
from cograph.training.callbacks import FitControlCallback, InMemoryCheckpointIO
from cograph.training.checkpoint import Snapshot
from cograph.training.distributed import DistributedContext
from cograph.training.lightning_module import CoFormerLightningModule
from cograph.training.settings import RuntimeSettings, TrainingJob, TrainingResult
from cograph.utils.processes import InterruptFlag, ProgressCallback

RESERVED_OPTIONS = {
    "accelerator",
    "devices",
    "max_epochs",
    "num_nodes",
    "num_sanity_val_steps",
    "precision",
    "reload_dataloaders_every_n_epochs",
    "strategy",
    "use_distributed_sampler",
    "val_check_interval",
}


def train_network(
    job: TrainingJob,
    snapshot: Snapshot | None,
    runtime: RuntimeSettings,
    interrupt: InterruptFlag,
    report_progress: ProgressCallback,
) -> TrainingResult | None:
    """Train the network of `job`, resuming from `snapshot`. Return None if interrupted before any step."""
    module = CoFormerLightningModule(job, runtime.distributed_context, runtime.time_limit)
    device = runtime.local_device
    is_cuda = device.type == "cuda"

    def is_any_rank_interrupted() -> bool:
        return any(runtime.distributed_context.all_gather(interrupt.is_set))

    with (
        torch.random.fork_rng([device.index] if is_cuda else []),
        torch.cuda.device(device.index if is_cuda else -1),
        use_threads(runtime.num_threads or torch.get_num_threads()),
    ):
        if snapshot:
            module.restore_best(snapshot)
        if not (module.is_finished() or is_any_rank_interrupted()):
            if not (snapshot or job.is_initialized):
                _initialize_from_data(job)
            checkpoint_io = InMemoryCheckpointIO(snapshot) if runtime.checkpoint else None
            control = FitControlCallback(checkpoint_io, interrupt, report_progress)
            with translate_memory_errors(), _silence_lightning():
                _run_trainer(_build_trainer(job, runtime, control), module, bool(snapshot), interrupt)
            if not (module.history.train_loss or interrupt.is_set):
                raise InputError(
                    f"trainer_options={runtime.trainer_options!r} resulted in no training steps. Check "
                    "max_steps and limit_train_batches."
                )
        module.history.interrupted = is_any_rank_interrupted()
        return module.compute_result(device) if module.history.train_loss else None


def check_options(options: dict[str, Any]) -> None:
    """Raise `InputError` for options that `Trainer` lacks, or that the estimator sets."""
    unknown_names = options.keys() - inspect.signature(Trainer).parameters
    if unknown_names:
        raise InputError(
            f"trainer_options has {format_names(unknown_names)}, which Lightning's Trainer does not accept."
        )
    reserved_names = options.keys() & RESERVED_OPTIONS
    if reserved_names:
        raise InputError(
            f"The estimator sets {format_names(reserved_names)} itself. Remove that from trainer_options."
        )


def parse_max_time(max_time: Any) -> float:
    """Return the seconds of `max_time`, in any form that `Trainer` accepts."""
    try:
        seconds = Timer(max_time).time_remaining()
    except (MisconfigurationException, AttributeError, TypeError):
        seconds = None
    if seconds is None or seconds <= 0:
        raise InputError(
            "max_time in trainer_options must be a positive timedelta, a dict such as {'minutes': 5}, or a "
            f"string 'DD:HH:MM:SS'; got {max_time!r}."
        )
    return seconds


def make_callback_resetter(options: dict[str, Any]) -> Callable[[], None]:
    """Return a function that restores the current state of the user's callbacks.

    Without it, a callback such as `EarlyStopping` would compare one network's scores with another's.
    """
    callbacks = _to_list(options.get("callbacks"))
    states = [copy.deepcopy(callback.state_dict()) for callback in callbacks]

    def reset_callbacks() -> None:
        for callback, state in zip(callbacks, states, strict=True):
            callback.load_state_dict(copy.deepcopy(state))

    return reset_callbacks


def _initialize_from_data(job: TrainingJob) -> None:
    torch.default_generator.manual_seed(job.settings.seed)
    with torch.no_grad():
        job.network.prepare(job.initialization_loader)


def _run_trainer(
    trainer: Trainer, module: CoFormerLightningModule, is_resuming: bool, interrupt: InterruptFlag
) -> None:
    """Call `trainer.fit`, and translate the exceptions by which Lightning handles signals."""
    try:
        with torch.enable_grad():
            trainer.fit(module, ckpt_path=InMemoryCheckpointIO.PATH if is_resuming else None)
    except SIGTERMException:  # it would exit with status 0
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as error:  # Lightning converts `KeyboardInterrupt` to this
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        if module.context.world_size > 1:
            raise error.__context__ from None
        interrupt.is_set = True


def _build_trainer(job: TrainingJob, runtime: RuntimeSettings, control: FitControlCallback) -> Trainer:
    context = runtime.distributed_context
    user_options = dict(runtime.trainer_options)
    user_callbacks = _to_list(user_options.pop("callbacks", None))
    user_plugins = _to_list(user_options.pop("plugins", None))
    if runtime.run_name and not isinstance(user_options.get("logger"), bool | None):
        loggers = _to_list(user_options["logger"])
        user_options["logger"] = [_create_run_logger(logger, runtime.run_name) for logger in loggers]

    def has_callback(callback_class: type) -> bool:
        return any(isinstance(callback, callback_class) for callback in user_callbacks)

    first_device_index = runtime.device.index or 0
    device_indices = list(range(first_device_index, first_device_index + context.devices_per_node))
    runs_validation = job.validates_every_epoch and len(job.validation_loader.rows) > 0
    default_options: dict[str, Any] = {
        "accelerator": runtime.device.type,
        "devices": context.devices_per_node if runtime.device.type == "cpu" else device_indices,
        "num_nodes": context.num_nodes,
        "strategy": DDPStrategy() if context.world_size > 1 else "auto",
        "plugins": [_ClusterEnvironment(context), *_to_list(control.checkpoint_io), *user_plugins],
        "callbacks": [control, *user_callbacks],
        "precision": job.settings.precision,
        "max_epochs": job.settings.max_epochs,
        "use_distributed_sampler": False,
        "num_sanity_val_steps": 0,
        "limit_val_batches": None if runs_validation else 0,
        "logger": False,
        "enable_checkpointing": has_callback(Checkpoint),
        "enable_progress_bar": has_callback(ProgressBar),
        "enable_model_summary": has_callback(ModelSummary),
    }
    trainer = Trainer(**(default_options | user_options))
    # Under Slurm, `fit` would resume any hpc_ckpt_*.ckpt in the working directory. No option prevents it.
    trainer._checkpoint_connector._user_managed = True
    return trainer


def _create_run_logger(logger: Any, run_name: str) -> Any:
    """Return a copy of a CSV or TensorBoard logger that writes to a subdirectory, and any other unchanged."""
    if not isinstance(logger, CSVLogger | TensorBoardLogger):
        return logger
    version = logger.version if isinstance(logger.version, str) else f"version_{logger.version}"
    # The constructors' arguments cannot be read back, and a subclass may have others.
    run_logger = copy.copy(logger)
    run_logger._version = str(Path(version, run_name))
    run_logger._experiment = None
    return run_logger


def _to_list(items: object) -> list[Any]:
    """Convert None, a single item, a list or a tuple to a list."""
    if items is None:
        return []
    return list(items) if isinstance(items, list | tuple) else [items]


class _ClusterEnvironment(LightningEnvironment):
    """Gives Lightning the ranks, so that it starts no process and infers nothing from Slurm or MPI."""

    def __init__(self, context: DistributedContext) -> None:
        super().__init__()
        self.context = context

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self.context.local_rank or 0

    def node_rank(self) -> int:
        return self.context.node_rank

    def teardown(self) -> None:
        """Do nothing. The base class would delete the environment variable `WORLD_SIZE`."""


@contextmanager
def _silence_lightning() -> Iterator[None]:
    """Suppress Lightning's warnings and log messages, which concern options that the user did not choose."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    previous_levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, previous_levels, strict=True):
                logger.setLevel(level)
