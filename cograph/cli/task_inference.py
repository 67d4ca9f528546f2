"""Choice between classification and regression for `cograph fit` without `--task`."""

from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np

MAX_INTEGER_CLASSES = 20  # a target with more distinct integers is treated as continuous


class TaskName(StrEnum):
    """Values of `--task`."""

    classification = "classification"
    regression = "regression"
    survival = "survival"
    imputation = "imputation"


class InferredTask(NamedTuple):
    """A task, and the reason for it as a clause of a message."""

    task: TaskName
    reason: str


def infer_task(y: "np.ndarray") -> InferredTask:
    """Infer the task from `y`, of shape `[num_labels]` or `[num_labels, num_targets]`."""
    import pandas as pd

    target_columns = y.reshape(len(y), -1).T
    unique_values = [values[pd.notna(values)] for values in map(pd.unique, target_columns)]
    if len(unique_values) > 1:
        is_discrete = all(
            isinstance(value, str) or value % 1 == 0 for values in unique_values for value in values
        )
        if is_discrete and max(map(len, unique_values)) <= 2:
            return InferredTask(TaskName.classification, "each target has two classes")
        return InferredTask(TaskName.regression, "there are several targets")

    (values,) = unique_values
    if y.dtype.kind not in "iuf":
        return InferredTask(TaskName.classification, "the target is not numeric")
    if (values % 1 != 0).any():
        return InferredTask(TaskName.regression, "the target has non-integer values")
    task = TaskName.regression if len(values) > MAX_INTEGER_CLASSES else TaskName.classification
    return InferredTask(task, f"the target has {len(values):,} distinct integer values")
