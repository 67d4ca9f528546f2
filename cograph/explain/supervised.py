"""Attributions of a classifier's or a regressor's predictions, in the user's names and units."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import Observations, Points
from cograph.data.points import split_into_chunks
from cograph.errors import InputError, format_names, warn
from cograph.explain import Attribution, integrated_gradients, shapley_values
from cograph.explain.baseline import (
    build_baseline_batch,
    find_events,
    get_feature_contribution_columns,
    get_medians,
    sum_feature_contributions,
    sum_static_contributions,
    with_baseline_static,
)
from cograph.inference.supervised import SupervisedPredictor
from cograph.inference.torch_modes import reset_torch_modes
from cograph.io import match_names
from cograph.preprocessing import PreprocessedDataset
from cograph.tasks import SupervisedTask

# Points times channels times layers times networks in one batch, since the gradient keeps every activation.
MAX_ACTIVATIONS = {"cpu": 1_500_000, "cuda": 20_000_000}
MIN_MEMBER_CHANNELS = 24  # with a narrower encoder, the head's activations dominate
MAX_BATCH_GRAPHS = 256


def explain_predictions(
    predictor: SupervisedPredictor[Any], queries: Observations, output: Any = None
) -> pd.DataFrame:
    """Return the table of a supervised estimator's `explain`, for data with one row for each query."""
    if not len(queries):
        raise InputError("There are no observations to explain.")
    task: SupervisedTask = predictor.task
    contexts, query_index = task.context.select_contexts(queries)
    data = contexts[query_index.argsort(kind="stable")]
    inputs = predictor.preprocess(data)
    if inputs.query_format == "queries":  # each context is explained apart, so it has one query
        inputs = replace(inputs, query_format="end")
    if output is None:
        output_index = np.full(len(data), task.get_default_output(partial(predictor.predict_inputs, inputs)))
    else:
        output_index = np.full(len(data), find_output_index(task, output))
    with reset_torch_modes(predictor.device):
        attribution = _compute_attribution(predictor, inputs, output_index)
    if not attribution.complete.all():
        ids = format_names(data.ids[~attribution.complete.numpy()])
        warn(f"The explanations of {ids} did not converge: see the column 'error'.")

    scale, offset = (part[output_index] for part in task.get_explanation_map())
    table = _build_table(inputs, attribution)
    row_context = table.pop("context").to_numpy()
    table.insert(0, "id", data.ids[row_context])
    if queries.query_times is not None or len(data) > len(queries):
        table.insert(1, "query_time", data.queries["time"].array[row_context])
    for column in ["contribution", *get_feature_contribution_columns(inputs.preprocessor)]:
        table[column] *= scale[row_context]
    return table.assign(
        explained=pd.Categorical(task.explanation_titles).take(output_index[row_context]),
        baseline=(attribution.baseline.numpy() * scale + offset)[row_context],
        output=(attribution.output.numpy() * scale + offset)[row_context],
        error=(attribution.error.numpy() * scale)[row_context],
    )


def find_output_index(task: SupervisedTask, output: Any) -> int:
    """Return the index of the class or target `output` among the network's outputs."""
    (index,) = match_names([output], task.output_names)
    if index < 0:
        names = format_names(task.output_names)
        raise InputError(f"The model has no class or target {output!r}. Choose from {names}.")
    return int(index)


def _compute_attribution(
    predictor: SupervisedPredictor[Any], inputs: PreprocessedDataset, output_index: np.ndarray
) -> Attribution:
    """Attribute in two stages: events are added to the baseline, and values then move from their medians."""
    network = copy.deepcopy(predictor.get_device_network()).requires_grad_(False)
    device = predictor.device
    time_graph = predictor.build_time_graph()
    time_graph.edges = False  # ranges give the same result, and can be replicated for each integration step

    def compute_output(batch: HeteroData) -> Tensor:
        outputs = predictor.task.compute_outputs(network, batch).double()
        return predictor.task.select_explained_output(outputs, batch.output_index.unsqueeze(1))

    def build_batch(build: Callable[..., HeteroData], indices: np.ndarray, points: Points) -> HeteroData:
        batch = build(indices, points, output_index=torch.from_numpy(output_index[indices]))
        return time_graph(batch).to(device)

    preprocessor = inputs.preprocessor
    recipe = predictor.model.recipe
    build_baseline = partial(build_baseline_batch, with_baseline_static(inputs))
    medians = get_medians(preprocessor.scaler)
    is_event = find_events(preprocessor, predictor.model.schema)
    encoder_channels = recipe.encoder.hidden_channels * max(recipe.encoder.num_layers, 1)
    width = max(encoder_channels, MIN_MEMBER_CHANNELS) * recipe.ensemble.networks
    max_points = MAX_ACTIVATIONS[device.type] // (width + preprocessor.feature_channels // 4)
    # In points: the head's features of each variate, and the static features.
    graph_overhead = len(medians) // 4 + len(preprocessor.static_encoder.feature_columns) // width

    @torch.no_grad()
    def compute_masked_outputs(row: int, points: Points, variate_masks: np.ndarray) -> np.ndarray:
        """Return `[K]` outputs for one observation, with only the variates of each `[K, V]` mask."""
        outputs = []
        sizes = np.full(len(variate_masks), len(points.time) + graph_overhead)
        for chunk in split_into_chunks(sizes, max_points, MAX_BATCH_GRAPHS):
            copies = points.take(np.zeros_like(chunk))
            copies = copies.where(variate_masks[chunk[copies.observation], copies.variate])
            outputs.append(compute_output(build_batch(build_baseline, np.full_like(chunk, row), copies)))
        return torch.cat(outputs).cpu().numpy()

    attributions = []
    sizes = inputs.data.sizes + graph_overhead
    for indices in split_into_chunks(sizes, max_points, MAX_BATCH_GRAPHS):
        points = inputs.load_points(indices)
        baseline_points = points._replace(value=medians[points.variate])
        batch = build_batch(inputs.build_batch, indices, points)
        baseline = build_batch(build_baseline, indices, baseline_points)
        batch_points = (
            max_points * (len(points.time) + len(indices)) // int(sizes[indices].sum() + len(indices))
        )
        attribution = integrated_gradients(compute_output, batch, baseline, batch_points=batch_points)
        attribution = Attribution(*(part.cpu() for part in attribution))
        attribution = attribution._replace(
            features=sum_feature_contributions(preprocessor, attribution.features)
        )
        for graph in np.unique(points.observation[is_event[points.variate]]):
            graph_points = baseline_points.take(np.array([graph]))
            value_function = partial(compute_masked_outputs, indices[graph], graph_points)
            contributions = _attribute_events(value_function, graph_points, is_event)
            attribution.points[points.ptr[graph] : points.ptr[graph + 1]] += torch.from_numpy(contributions)
            attribution.baseline[graph] -= contributions.sum()
        attributions.append(attribution)
    return Attribution(*map(torch.cat, zip(*attributions, strict=True)))


def _attribute_events(
    value_function: Callable[[np.ndarray], np.ndarray], points: Points, is_event: np.ndarray
) -> np.ndarray:
    """Return `[N]` for one observation: each event variate's Shapley value divided among its points, or 0."""
    point_counts = np.bincount(points.variate, minlength=len(is_event))
    events = np.flatnonzero(is_event & (point_counts > 0))

    def evaluate_coalitions(is_present: np.ndarray) -> np.ndarray:
        variate_masks = np.ones((len(is_present), len(point_counts)), bool)
        variate_masks[:, events] = is_present
        return value_function(variate_masks)

    contributions = np.zeros(len(point_counts))
    contributions[events] = shapley_values(evaluate_coalitions, len(events)) / point_counts[events]
    return contributions[points.variate]


def _build_table(inputs: PreprocessedDataset, attribution: Attribution) -> pd.DataFrame:
    """Return the rows of each context: its points in order of time, and then its static columns."""
    preprocessor = inputs.preprocessor
    points = inputs.load_points(np.arange(len(inputs.data)))
    point_table = inputs.build_point_table()
    values = points.value
    if "state" in point_table:
        values = point_table["state"].astype(object).fillna(pd.Series(points.value))
    name_index = preprocessor.name_indices[points.variate]
    blocks = [(points.observation, name_index, values, attribution.points.numpy())]
    if inputs.static_values is not None:
        static = sum_static_contributions(inputs, attribution.static.numpy())
        column, row = np.indices(static.contributions.shape).reshape(2, -1)
        blocks.append(
            (
                row,
                len(preprocessor.variate_names) + column,
                static.values.ravel(),
                static.contributions.ravel(),
            )
        )
    context, name_index, values, contributions = map(np.concatenate, zip(*blocks, strict=True))
    # A variate and a static column may have the same name.
    all_names = pd.Series([*preprocessor.variate_names, *preprocessor.static_encoder.columns], dtype=object)
    name_codes, distinct_names = pd.factorize(all_names)
    is_static = name_index >= len(preprocessor.variate_names)
    columns = {
        "context": context,
        "kind": pd.Categorical.from_codes(is_static.astype(int), ["point", "static"]),
        "time": point_table["time"].reindex(range(len(context))),
        "variate": pd.Categorical.from_codes(name_codes[name_index], distinct_names),
        "value": values,
        "contribution": contributions,
    }
    feature_contributions = np.pad(
        attribution.features.numpy(), ((0, len(context) - len(points.time)), (0, 0))
    )
    columns |= dict(zip(get_feature_contribution_columns(preprocessor), feature_contributions.T, strict=True))
    return pd.DataFrame(columns).sort_values("context", kind="stable", ignore_index=True)
