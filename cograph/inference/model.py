"""The result of a fit."""

from dataclasses import dataclass, field
from typing import Any

from cograph.config import Recipe
from cograph.diagnostics.drift_profile import DriftReference
from cograph.model_selection.training_digest import TrainingDigest
from cograph.nn.builders import Network
from cograph.preprocessing import Preprocessor
from cograph.tasks.base import Task


@dataclass(frozen=True)
class FittedModel[TaskType: Task]:
    """Everything that prediction needs, and nothing about the machine that it runs on.

    Attributes:
        recipe: The hyperparameters, with the task's overrides applied.
        schema: How the training tables were read, as in `Observations.columns`.
        preprocessor: The variates, their scaling and the static encoding.
        task: The specification of the targets, and the post-processing.
        network: The trained network, on the CPU and in evaluation mode.
        training_digests: The labelled rows of its fit, and of the fits of the models that it started from.
        drift_reference: Aggregate statistics of its training data. Models of formats 1 to 3 have none.
    """

    recipe: Recipe
    schema: dict[str, Any]
    preprocessor: Preprocessor
    task: TaskType
    network: Network
    training_digests: list[TrainingDigest] = field(default_factory=list)
    drift_reference: DriftReference | None = None
