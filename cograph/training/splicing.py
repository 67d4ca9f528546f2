"""Whether the members of a fit on labels in time train on spliced examples, and of which block length."""

import numpy as np

from cograph.data.excerpts import get_query_times
from cograph.data.labeled import LabeledDataset
from cograph.model_selection.dependence import RowDependence
from cograph.model_selection.position import is_position_proxy
from cograph.preprocessing import Preprocessor
from cograph.sampling.batch_source import BatchSource
from cograph.sampling.splicing import ResizedBatchSource, SplicedBatchSource
from cograph.tasks import MultiLabelTask, SupervisedTask, Task
from cograph.tasks.multi_label import MISSING_LABEL
from cograph.training.members import MemberTrainingPlan

MIN_BLOCK_STEPS = 8  # in units of the time scale, so that a block has a history of its own


def add_splicing(
    plans: list[MemberTrainingPlan], task: Task, dataset: LabeledDataset, preprocessor: Preprocessor
) -> list[MemberTrainingPlan]:
    """Return `plans`, with spliced or resized examples if position is only a proxy for the readings."""
    is_enabled = any(plan.recipe.augmentation.splice for plan in plans)
    if not (is_enabled and isinstance(task, SupervisedTask) and task.context.has_multiple_queries):
        return plans
    targets = task.encode_targets(dataset).numpy()
    if isinstance(task, MultiLabelTask):
        targets = np.where(targets == MISSING_LABEL, np.nan, targets)
    if not is_position_proxy(dataset.data, targets, preprocessor, task.is_classification):
        return plans
    query_times = get_query_times(dataset.data)
    time_scale = preprocessor.time_scaler.time_scale
    probabilities = [plan.recipe.augmentation.splice for plan in plans]
    sources: list[BatchSource]
    if query_times.start is None:
        block_length = _estimate_block_length(dataset, targets, time_scale)
        sources = [
            SplicedBatchSource(plan.source, plan.training_indices, probability, block_length)
            for plan, probability in zip(plans, probabilities, strict=True)
        ]
    else:
        durations = (query_times.time - query_times.start) / time_scale
        sources = [
            ResizedBatchSource(plan.source, durations, probability)
            for plan, probability in zip(plans, probabilities, strict=True)
        ]
    return [plan._replace(source=source) for plan, source in zip(plans, sources, strict=True)]


def _estimate_block_length(dataset: LabeledDataset, targets: np.ndarray, time_scale: float) -> float:
    """Return the number of queries over which the targets stay correlated, or that span `MIN_BLOCK_STEPS`."""
    query_times = get_query_times(dataset.data)
    time_deltas = np.diff(query_times.time)[np.diff(dataset.data.rows) == 0]
    query_spacing = np.median(time_deltas) if len(time_deltas) else 0.0
    min_length = MIN_BLOCK_STEPS * time_scale / query_spacing if query_spacing else 1.0
    correlation_length = RowDependence.from_rows(dataset.data, None).estimate_correlation_length(targets)
    return float(max(correlation_length, min_length))
