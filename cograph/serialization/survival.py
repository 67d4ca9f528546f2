"""The stored schema of the survival task."""

from typing import Any, Self

import numpy as np
import torch
from pydantic import model_validator

from cograph.nn.hazard import LINEAR_BASIS_SIZE, HazardModel, HistoryClock
from cograph.preprocessing.outcomes import OutcomeEncoder
from cograph.serialization.supervised import StoredContext, deserialize_context, serialize_context
from cograph.serialization.tasks import StoredTask, register_task
from cograph.tasks.survival import SurvivalTask

TENSOR_NAMES = ("bounds", "coefficients", "log_baseline", "linear_weight", "network_weight")


@register_task("survival", SurvivalTask)
class StoredSurvivalTask(StoredTask):
    """A `SurvivalTask`, with the fields of its `OutcomeEncoder` and its `HazardModel`."""

    target_names: list[Any]
    context: StoredContext
    causes: list[str]
    censored: list[str]
    starts_at_zero: bool
    has_study_time: bool
    time_kind: str
    horizons: list[float]
    edges: list[float]
    num_variates: int
    typical_duration: float
    visit_times: list[float]
    visit_count: float
    bounds: list[list[float]]
    coefficients: list[list[float]]
    log_baseline: list[list[float]]
    linear_weight: list[float]
    network_weight: list[float]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        feature_count = len(self.coefficients)
        cause_count = len(self.causes)
        bin_count = len(self.edges) - 1
        shapes = [
            (3, feature_count),
            (feature_count, cause_count * LINEAR_BASIS_SIZE),
            (cause_count, bin_count),
            (bin_count,),
            (1,),
        ]
        if [np.shape(getattr(self, name)) for name in TENSOR_NAMES] != shapes or not self.horizons:
            raise ValueError("the shapes of the hazard model do not match")
        return self

    @classmethod
    def from_task(cls, task: SurvivalTask) -> Self:
        """Return the stored form of `task`."""
        model = task.hazard_model
        return cls(
            target_names=task.target_names,
            context=serialize_context(task.context),
            causes=task.encoder.causes,
            censored=task.encoder.censored,
            starts_at_zero=task.encoder.starts_at_zero,
            has_study_time=task.encoder.has_study_time,
            time_kind=task.time_kind,
            horizons=task.horizons,
            edges=task.edges.tolist(),
            num_variates=model.num_variates,
            typical_duration=model.clock.typical_duration,
            visit_times=model.clock.visit_times.tolist(),
            visit_count=model.clock.visit_count,
            **{name: getattr(model, name).tolist() for name in TENSOR_NAMES},
        )

    def to_task(self) -> SurvivalTask:
        """Return the fitted task."""
        tensors = {
            name: torch.tensor(getattr(self, name), dtype=torch.float32, device="cpu")
            for name in TENSOR_NAMES
        }
        visit_times = torch.tensor(self.visit_times, dtype=torch.float64, device="cpu")
        clock = HistoryClock(self.typical_duration, visit_times, self.visit_count)
        return SurvivalTask(
            target_names=self.target_names,
            context=deserialize_context(self.context),
            encoder=OutcomeEncoder(self.causes, self.censored, self.starts_at_zero, self.has_study_time),
            time_kind=self.time_kind,
            horizons=self.horizons,
            edges=np.array(self.edges),
            hazard_model=HazardModel(self.num_variates, clock, **tensors),
        )
