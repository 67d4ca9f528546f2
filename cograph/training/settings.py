"""The arguments and results of a training run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from cograph.errors import InputError
from cograph.loader import SeededDataLoader
from cograph.postprocessing.validation_output import ValidationOutput
from cograph.training.checkpoint import Checkpoint
from cograph.training.distributed import DistributedContext
from cograph.training.history import History
from cograph.training.network import TrainableNetwork
from cograph.training.time_limit import TimeLimit


class DivergedError(InputError):
    """The loss or a weight became NaN or infinite."""


@dataclass(frozen=True)
class OptimizationSettings:
    """The optimizer and stopping settings of one network."""

    max_epochs: int
    learning_rate: float
    muon_learning_rate: (
        float  # the learning rate of Muon for the hidden weights; with 0, AdamW optimizes those too
    )
    weight_decay: float
    one_cycle: bool  # whether to warm up and then anneal the learning rates, which are otherwise constant
    ema_window_fraction: float  # the window of the weights' EMA, as a fraction of all steps; 0 disables it
    gradient_clip: float | None  # the maximum gradient norm
    early_stopping_epochs: int | None  # for early stopping, in epochs without a better validation score
    precision: str  # as in Lightning's `Trainer`
    seed: int

    @property
    def uses_last_epoch(self) -> bool:
        """Whether the final weights are returned, instead of those with the best validation score.

        An annealed run is best at its end, and a small validation set would select another epoch by chance.
        """
        return self.one_cycle and self.early_stopping_epochs is None


class Objective(NamedTuple):
    """The training loss and the validation score.

    A network has `M` heads with `[n, ...]` outputs each. A batch has `[n, ...]` targets as `y`, and `[n]`
    sample weights as `weight`.
    """

    loss: Callable[[Tensor, Tensor], Tensor]  # from `[M, n, ...]` outputs and the targets to `[M, n]` losses
    score: Callable[[ValidationOutput], float]  # lower is better


class TrainingJob(NamedTuple):
    """One network to train, with its objective, settings and data loaders."""

    network: TrainableNetwork
    objective: Objective
    settings: OptimizationSettings
    training_loader: SeededDataLoader
    initialization_loader: (
        SeededDataLoader  # each training row once, without augmentation, for data-dependent initialization
    )
    validation_loader: SeededDataLoader
    validates_every_epoch: bool  # whether to validate after every epoch, or only the returned weights
    is_initialized: bool = False  # whether the data-dependent buffers already have their values


class TrainingResult(NamedTuple):
    """The weights of a trained network, its history, and its outputs on its validation set."""

    weights: dict[str, Tensor]
    history: History
    validation_output: ValidationOutput


@dataclass(frozen=True)
class RuntimeSettings:
    """The devices, processes, checkpoint and logging of a training run."""

    device: torch.device  # the first device of each node
    distributed_context: DistributedContext
    verbose: bool = False
    checkpoint: Checkpoint | None = None  # written after each epoch, and resumed from if it exists
    trainer_options: dict[str, Any] = field(default_factory=dict)
    num_workers: int = 0  # additional processes that train networks in parallel with this one
    num_threads: int | None = None  # for each network; None means `torch.get_num_threads()`
    num_streams: int = 0  # networks that train at once in the concurrent loop; with 0, Lightning trains them
    num_loader_workers: int = 0  # processes that build the batches of that loop
    time_limit: TimeLimit | None = None  # from the trainer option `max_time`
    run_name: str = ""  # the subdirectory of one ensemble member's logs

    @property
    def local_device(self) -> torch.device:
        """The device of this process."""
        if self.device.type == "cpu":
            return self.device
        return torch.device("cuda", (self.device.index or 0) + (self.distributed_context.local_rank or 0))

    @property
    def backend(self) -> str:
        """The name of the `torch.distributed` backend for the device. Windows has no NCCL."""
        return "nccl" if self.device.type == "cuda" and dist.is_nccl_available() else "gloo"
