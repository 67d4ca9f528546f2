"""The training loop, on Lightning. Lightning is imported on first use, so prediction does not load it."""

from cograph.postprocessing.validation_output import ValidationOutput
from cograph.training.distributed import is_first_process
from cograph.training.history import History
from cograph.training.run import train_networks
from cograph.training.settings import (
    DivergedError,
    Objective,
    OptimizationSettings,
    RuntimeSettings,
    TrainingJob,
    TrainingResult,
)

__all__ = [
    "DivergedError",
    "History",
    "Objective",
    "OptimizationSettings",
    "RuntimeSettings",
    "TrainingJob",
    "TrainingResult",
    "ValidationOutput",
    "is_first_process",
    "train_networks",
]
