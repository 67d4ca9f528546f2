"""The tensor forms of each task's `decode_outputs`, which map `[Q, outputs]` float64 to named results."""

import numpy as np
import torch
from torch import Tensor

from cograph.errors import InputError
from cograph.export.checks import check_all
from cograph.export.encoding import register_arrays
from cograph.nn.module import Module
from cograph.tasks import ClassificationTask, MultiLabelTask, RegressionTask
from cograph.tasks.base import Task
from cograph.tasks.supervised import SupervisedTask
from cograph.tasks.survival import MAX_LOG_HAZARD, SurvivalTask


class AffineDecoder(Module):
    """A regressor's `prediction`, `[Q, targets]` in the targets' units."""

    scale: Tensor
    offset: Tensor

    def __init__(self, task: SupervisedTask) -> None:
        super().__init__()
        register_arrays(self, **task.get_output_map()._asdict())

    def forward(self, outputs: Tensor) -> dict[str, Tensor]:
        """Return the results by name."""
        return self._decode_values(self.scale * outputs + self.offset)

    def _decode_values(self, values: Tensor) -> dict[str, Tensor]:
        return {"prediction": values}


class ClassDecoder(AffineDecoder):
    """The `[Q, classes]` calibrated `probabilities`, and the `[Q]` `class_index` that `predict` selects."""

    def __init__(self, task: ClassificationTask) -> None:
        super().__init__(task)
        self.rule = next(iter(task.decision_rules), None)

    def _decode_values(self, values: Tensor) -> dict[str, Tensor]:
        probabilities = values.softmax(1)
        if self.rule is None:
            class_index = probabilities.argmax(1)
        else:
            is_positive = (probabilities[:, self.rule.positive] > float(self.rule.threshold)).long()
            class_index = is_positive if self.rule.positive else 1 - is_positive
        return {"probabilities": probabilities, "class_index": class_index}


class LabelDecoder(AffineDecoder):
    """The `probabilities` of each label's positive class and its `class_index`, both `[Q, labels]`."""

    thresholds: Tensor

    def __init__(self, task: MultiLabelTask) -> None:
        super().__init__(task)
        register_arrays(self, thresholds=[float(rule.threshold) for rule in task.decision_rules])

    def _decode_values(self, values: Tensor) -> dict[str, Tensor]:
        probabilities = values.sigmoid()
        return {"probabilities": probabilities, "class_index": (probabilities > self.thresholds).long()}


class RiskDecoder(Module):
    """The `[Q, causes, T]` `risk` that each cause occurs first, within each of `[T]` horizons."""

    bin_starts: Tensor
    bin_widths: Tensor

    def __init__(self, task: SurvivalTask) -> None:
        super().__init__()
        self.cause_count = len(task.output_names)
        widths = np.append(np.diff(task.edges)[:-1], np.inf)
        register_arrays(self, bin_starts=task.edges[:-1], bin_widths=widths)

    def forward(self, outputs: Tensor, horizons: Tensor) -> dict[str, Tensor]:
        """Return the results by name."""
        is_valid = (horizons >= 0) & (horizons < torch.inf)
        horizons = check_all(horizons, is_valid, "horizons must be finite and at least 0.")
        hazards = outputs.clamp(-MAX_LOG_HAZARD, MAX_LOG_HAZARD).exp().unflatten(1, (self.cause_count, -1))
        total = hazards.sum(1, keepdim=True)
        exposure = (
            (horizons - self.bin_starts.unsqueeze(1)).clamp(min=0).minimum(self.bin_widths.unsqueeze(1))
        )
        survival = (-(total.mT * exposure).cumsum(1)).exp()  # [Q, bins, T] at the end of each bin's exposure
        event_probability = torch.nn.functional.pad(survival[:, :-1], (0, 0, 1, 0), value=1.0) - survival
        return {"risk": (hazards / total) @ event_probability}


def create_decoder(task: Task) -> AffineDecoder | RiskDecoder:
    """Return the decoder of `task`, or raise `InputError` if it cannot be exported."""
    match task:
        case ClassificationTask():
            return ClassDecoder(task)
        case MultiLabelTask():
            return LabelDecoder(task)
        case RegressionTask():
            return AffineDecoder(task)
        case SurvivalTask():
            return RiskDecoder(task)
    raise InputError(
        f"This {task.name} cannot be exported; only a classifier, a regressor or a survival model can. To "
        "run it in production, use cograph serve or open_stream."
    )
