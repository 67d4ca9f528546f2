"""An estimator's network and preprocessing, for a training loop of the user's own."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np

from cograph.config import Recipe, get_preset
from cograph.data import Observations, expand_queries
from cograph.data.checks import check_observations
from cograph.data.points import split_into_chunks
from cograph.errors import InputError
from cograph.inference.options import InferenceOptions
from cograph.nn import CoFormerPredictor
from cograph.nn.builders import Head, build_ensemble, build_head, get_members
from cograph.preprocessing import Preprocessor
from cograph.sampling.context import FullSequence
from cograph.training.graph_transform import GraphTransform
from cograph.training.sparsity import is_sparse, restrict_preset

MAX_BATCH_OBSERVATIONS = 512  # of a batch that initialises the buffers


def build_network(
    data: Observations,
    out_channels: int,
    preset: str | Recipe = "default",
    *,
    task: Literal["classifier", "regressor"] = "classifier",
    **overrides: Any,
) -> tuple[CoFormerPredictor, GraphTransform]:
    """Build the untrained network that an estimator with `networks=1` would train, and its input transform.

    The initial weights are drawn from torch's global generator. `network(batch)` gives `[G, out_channels]`,
    and raises `InputError` for a batch that skipped the transform. An estimator applies its loss to each head
    of `network.forward_heads(batch)`, which is more accurate than one loss on their mixture.

    Args:
        data: The training observations. The scaling and the network's buffers are fitted on them.
        out_channels: The number of outputs for each observation.
        preset: `"default"`, `"fast"`, `"directional"`, `"paper"`, or a `Recipe`.
        task: The estimator whose form of the preset to use.
        **overrides: Settings of the recipe, such as `hidden_channels` or `k`.

    Returns:
        The network, and the transform of each graph of `data`, or of the data that it is a subset of.

    Raises:
        InputError: If an argument is invalid, or an observation has several queries or an interval.

    Example:
        >>> import cograph
        >>> from torch_geometric.data import Batch
        >>> data = cograph.datasets.simulate(20, num_points=10)
        >>> network, transform = cograph.build_network(data, out_channels=2)
        >>> network(Batch.from_data_list([transform(data[0]), transform(data[1])])).shape
        torch.Size([2, 2])
    """
    _check_arguments(data, out_channels, task)
    visible_data = expand_queries(data)  # without the points after a query
    recipe_keys = FullSequence().get_recipe_keys(task, is_sparse(visible_data))
    preset = restrict_preset(get_preset(preset), visible_data)
    recipe = preset.resolve_task(*recipe_keys).replace(**overrides).resolve_member(0)
    preprocessor = Preprocessor.fit(visible_data, recipe.preprocessing.scaling)
    time_graph = InferenceOptions().build_time_graph(recipe.graph, preprocessor.time_scaler.time_scale)

    create_head = partial(_create_head, preprocessor, int(out_channels))
    num_variates = len(preprocessor.variates)
    (network,) = get_members(build_ensemble(recipe, num_variates, create_head, preprocessor.feature_channels))
    inputs = replace(preprocessor.transform(visible_data), query_format="end")
    rows = np.random.default_rng(0).permutation(len(data))
    chunks = split_into_chunks(visible_data.sizes[rows], recipe.training.batch_points, MAX_BATCH_OBSERVATIONS)
    network.prepare(time_graph(inputs.build_batch(rows[chunk])) for chunk in chunks)
    network.requires_transform = True
    return network, GraphTransform(preprocessor, time_graph, data)


def _check_arguments(data: Observations, out_channels: int, task: str) -> None:
    if not len(check_observations(data)):
        raise InputError("data has no observations.")
    if isinstance(out_channels, bool) or not isinstance(out_channels, Integral) or out_channels < 1:
        raise InputError(f"out_channels must be an int of at least 1; got {out_channels!r}.")
    if task not in ("classifier", "regressor"):
        raise InputError(f"task must be 'classifier' or 'regressor'; got {task!r}.")
    queries = data.query_times
    if queries is not None and (queries.start is not None or (data.query_counts != 1).any()):
        raise InputError(
            "build_network gives one output for each observation, but data has intervals or several queries "
            "for one. Use an estimator, or build a network with cograph.nn.QueryReadout."
        )


def _create_head(preprocessor: Preprocessor, out_channels: int, recipe: Recipe, in_channels: int) -> Head:
    static_channels = len(preprocessor.static_encoder.feature_columns)
    return build_head(
        recipe,
        len(preprocessor.variates),
        in_channels,
        out_channels,
        static_channels,
        preprocessor.feature_channels,
    )
