"""The global importance of a model's variates and static columns, from a random sample of its predictions."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Batch

from cograph.data import POINT, QUERY, Observations
from cograph.data.points import expand_spans, sizes_to_ptr, split_into_chunks
from cograph.errors import InputError
from cograph.explain.baseline import find_events, get_medians, with_baseline_static
from cograph.explain.supervised import explain_predictions, find_output_index
from cograph.inference.supervised import SupervisedPredictor
from cograph.preprocessing import PreprocessedDataset
from cograph.sampling.batch_source import ObservationBatchSource
from cograph.tasks import ClassificationTask, SupervisedTask

MAX_SAMPLE_SIZE = 200
MIN_PREDICTIONS = 10  # which may exceed `MAX_SAMPLE_POINTS` and `MAX_COST`
MAX_SAMPLE_POINTS = 25_000
MAX_FORWARD_POINTS = 2_000_000  # over all passes; exceeded only by a single observation
MAX_COST = 2 * MAX_FORWARD_POINTS * 32**2  # points * hidden_channels**2 * layers * networks
GRADIENT_PASS_COUNT = 128  # the forward passes that cost as much as integrated gradients of one output
NO_INPUT = -1


class Importance(NamedTuple):
    """The table of an estimator's `compute_importance`, and the number of predictions behind it."""

    table: pd.DataFrame
    prediction_count: int


class ExplainedOutput(NamedTuple):
    """A target's name, the quantity that is explained, and its index, or None for the predicted class."""

    target: str
    title: str
    output_index: int | None


def compute_importance(
    predictor: SupervisedPredictor[Any],
    queries: Observations,
    output: Any = None,
    sample_size: int | None = None,
    budget_fraction: float = 1.0,
) -> Importance:
    """Return the mean absolute contribution of each input, for data with one row for each query.

    An input's contribution is the mean of two effects: of adding it to the baseline, and of adding it last.
    That is its Shapley value if no more than two inputs interact. It takes two forward passes, which serve
    all outputs and all queries of a timeline. Where there are so many numeric variates that integrated
    gradients cost less, the contributions are theirs. `budget_fraction` scales the default sample.
    """
    if not len(queries):
        raise InputError("There are no observations to explain.")
    if sample_size is not None and not (isinstance(sample_size, Integral) and sample_size >= 1):
        raise InputError(f"sample_size must be an int of at least 1, or None; got {sample_size!r}.")
    task: SupervisedTask = predictor.task
    outputs = _select_outputs(task, output)
    contexts, _ = task.context.select_contexts(queries)
    inputs = predictor.preprocess(task.context.merge_contexts(contexts))  # which checks all the data
    rng = np.random.default_rng(0)
    max_count = sample_size or math.ceil(MAX_SAMPLE_SIZE * budget_fraction)
    sample = task.preprocess(
        predictor.preprocessor,
        inputs.data[rng.permutation(len(inputs.data))[:max_count]],
    )

    is_present = _find_present_inputs(sample)
    pass_counts = 2 * is_present.sum(axis=1) + 2
    is_numeric = np.bincount(predictor.preprocessor.name_indices, ~predictor.preprocessor.is_event) > 0
    numeric_count = is_present[:, np.flatnonzero(is_numeric)].sum(axis=1).mean()
    if 2 * numeric_count <= GRADIENT_PASS_COUNT * len(outputs):
        costs = ObservationBatchSource(sample).sizes * pass_counts
        count = sample_size or _count_within_budget(predictor, sample.data, costs, budget_fraction)
        totals, prediction_count = _sum_marginal_contributions(predictor, sample, is_present[:count], outputs)
    else:
        contexts = contexts[rng.permutation(len(contexts))[:max_count]]
        costs = contexts.sizes * GRADIENT_PASS_COUNT * len(outputs)
        contexts = contexts[
            : sample_size or _count_within_budget(predictor, contexts, costs, budget_fraction)
        ]
        totals, prediction_count = _sum_integrated_gradients(predictor, contexts, outputs)

    names = _list_inputs(predictor)
    tables = [
        names.assign(target=explained.target, importance=total / prediction_count, explained=explained.title)
        for explained, total in zip(outputs, totals, strict=True)
    ]
    table = pd.concat(
        [table.sort_values("importance", ascending=False, kind="stable") for table in tables],
        ignore_index=True,
    )
    return Importance(table[["target", "kind", "variate", "importance", "explained"]], prediction_count)


def _select_outputs(task: SupervisedTask, output: Any) -> list[ExplainedOutput]:
    """Return the requested output, or else one for a single target's classes and each of several targets."""
    indices = range(len(task.output_names)) if output is None else [find_output_index(task, output)]
    if not isinstance(task, ClassificationTask):
        return [
            ExplainedOutput(str(task.output_names[i]), str(task.explanation_titles[i]), i) for i in indices
        ]
    (target,) = task.get_column_names(1)
    if output is None and not task.decision_names:
        return [ExplainedOutput(target, "log-odds of the predicted class", None)]
    index = task.positive_index if output is None else indices[0]
    return [ExplainedOutput(target, task.explanation_titles[index], index)]


def _list_inputs(predictor: SupervisedPredictor[Any]) -> pd.DataFrame:
    """Return the `kind` and the name of the `I` inputs: the variates, and then the static columns."""
    variates = predictor.preprocessor.variate_names
    columns = predictor.preprocessor.static_encoder.columns
    kinds = ["point"] * len(variates) + ["static"] * len(columns)
    return pd.DataFrame({"kind": kinds, "variate": pd.Series([*variates, *columns], dtype=object)})


def _find_present_inputs(inputs: PreprocessedDataset) -> np.ndarray:
    """Return the `[G, I]` mask of the inputs that each observation has, which includes all static columns."""
    preprocessor = inputs.preprocessor
    is_present = np.zeros((len(inputs.data), len(preprocessor.variate_names)), bool)
    for indices in split_into_chunks(inputs.data.sizes):
        points = inputs.load_points(indices)
        is_present[indices[points.observation], preprocessor.name_indices[points.variate]] = True
    return np.pad(is_present, ((0, 0), (0, len(preprocessor.static_encoder.columns))), constant_values=True)


def _count_within_budget(
    predictor: SupervisedPredictor[Any], data: Observations, costs: np.ndarray, budget_fraction: float
) -> int:
    """Return how many leading rows of `data` fit the budget, from their `[G]` costs in forward points."""
    encoder = predictor.model.recipe.encoder
    point_cost = (
        encoder.hidden_channels**2 * max(encoder.num_layers, 1) * predictor.model.recipe.ensemble.networks
    )
    total_cost = costs.cumsum() / budget_fraction
    is_within_budget = total_cost * point_cost <= MAX_COST
    is_within_budget &= data.sizes.cumsum() <= MAX_SAMPLE_POINTS * budget_fraction
    is_required = sizes_to_ptr(data.query_counts)[:-1] < MIN_PREDICTIONS * budget_fraction
    return max(int(((is_within_budget | is_required) & (total_cost <= MAX_FORWARD_POINTS)).sum()), 1)


@dataclass
class _AblationSource:
    """`n` copies of observations. Each has only the `toggled_input`, or if `is_complement` all but that one.

    The other inputs are at the baseline.
    """

    inputs: PreprocessedDataset
    is_event: np.ndarray  # [V]
    observation_index: np.ndarray
    toggled_input: np.ndarray
    is_complement: np.ndarray

    def __post_init__(self) -> None:
        preprocessor = self.inputs.preprocessor
        encoder = preprocessor.static_encoder
        self.sizes = ObservationBatchSource(self.inputs).sizes[self.observation_index]
        self.medians = get_medians(preprocessor.scaler)
        self.baseline_static = with_baseline_static(self.inputs).static_features
        column_index = pd.Index(encoder.columns).get_indexer(encoder.feature_columns)
        self.static_inputs = len(preprocessor.variate_names) + column_index

    def build_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        """Return the copies at `indices`."""
        rows = self.observation_index[indices]
        toggled_input = self.toggled_input[indices]
        is_complement = self.is_complement[indices]
        points = self.inputs.load_points(rows)
        point_inputs = self.inputs.preprocessor.name_indices[points.variate]
        is_kept = (point_inputs == toggled_input[points.observation]) != is_complement[points.observation]
        points = points._replace(value=np.where(is_kept, points.value, self.medians[points.variate]))
        is_present = is_kept | ~self.is_event[points.variate]
        batch = self.inputs.build_batch(rows, points.where(is_present))
        if "features" in batch[POINT]:  # a typical point feature is encoded as 0
            batch[POINT].features[torch.from_numpy(~is_kept[is_present])] = 0
        if self.baseline_static is not None:
            baseline = torch.tensor(self.baseline_static[0])
            mask = torch.from_numpy((self.static_inputs == toggled_input[:, None]) != is_complement[:, None])
            batch.static = batch.static.where(mask, baseline)
            if QUERY in batch.node_types and "static" in batch[QUERY]:
                batch[QUERY].static = batch[QUERY].static.where(mask[batch[QUERY].batch], baseline)
        return batch


def _sum_marginal_contributions(
    predictor: SupervisedPredictor[Any],
    inputs: PreprocessedDataset,
    is_present: np.ndarray,
    outputs: list[ExplainedOutput],
) -> tuple[np.ndarray, int]:
    """Return the `[outputs, I]` sums of absolute contributions to the first observations, and their count."""
    task: SupervisedTask = predictor.task
    observation_count, input_count = is_present.shape
    observation_index, toggled_input = is_present.nonzero()
    # The first copies toggle nothing, so they are the baseline and the whole observation.
    observation_index = np.append(np.arange(observation_count), observation_index)
    toggled_input = np.append(np.full(observation_count, NO_INPUT), toggled_input)
    is_event = find_events(predictor.preprocessor, predictor.model.schema)
    is_complement = np.zeros(len(toggled_input), bool)
    source = _AblationSource(inputs, is_event, observation_index, toggled_input, is_complement)
    predictor.check_memory(inputs.data[:observation_count])
    alone, without = (
        predictor.run_network(copies, task.compute_outputs).astype(np.float64)
        for copies in (source, replace(source, is_complement=~is_complement))
    )

    query_ptr = sizes_to_ptr(inputs.data.query_counts[:observation_count])
    query_count = int(query_ptr[-1])
    query_index = expand_spans(query_ptr[observation_index], query_ptr[observation_index + 1])
    row_input = toggled_input.repeat(np.diff(query_ptr)[observation_index])
    scale, _ = task.get_explanation_map()
    totals = np.zeros((len(outputs), input_count))
    for total, explained in zip(totals, outputs, strict=True):
        if explained.output_index is None:
            output_index = task.decode_outputs(without[:query_count]).argmax(axis=1)[query_index]
        else:
            output_index = np.full(len(query_index), explained.output_index)
        alone_value, without_value = (
            task.select_explained_output(torch.from_numpy(values), torch.from_numpy(output_index[:, None]))
            for values in (alone, without)
        )
        difference = (alone_value - without_value).numpy()
        contribution = (difference - difference[query_index]) * scale[output_index] / 2
        np.add.at(total, row_input[query_count:], abs(contribution[query_count:]))
    return totals, query_count


def _sum_integrated_gradients(
    predictor: SupervisedPredictor[Any], contexts: Observations, outputs: list[ExplainedOutput]
) -> tuple[np.ndarray, int]:
    """Return what `_sum_marginal_contributions` does, from the explanations of `contexts`."""
    # A small sample could fail the check of units that the whole data passed.
    predictor = SupervisedPredictor(predictor.model, replace(predictor.options, check_units=False))
    names = pd.MultiIndex.from_frame(_list_inputs(predictor))
    totals = []
    for explained in outputs:
        index = explained.output_index
        table = explain_predictions(
            predictor, contexts, None if index is None else predictor.task.output_names[index]
        )
        prediction_keys = [column for column in ("id", "query_time") if column in table]
        contributions = table.groupby(["kind", "variate", *prediction_keys], observed=True)[
            "contribution"
        ].sum()
        total = contributions.abs().groupby(["kind", "variate"], observed=True).sum()
        totals.append(total.reindex(names, fill_value=0).to_numpy())
    return np.array(totals), len(contexts)
