"""Estimates of peak memory, so that data which cannot fit is rejected before any work is done."""

import numpy as np
import torch

from cograph.config import PRESETS, EncoderConfig, Recipe
from cograph.data import Observations
from cograph.errors import OutOfMemoryError
from cograph.features.series_index import INDEX_BYTES
from cograph.nn.chunk_pass import CHUNK_BUDGET_FRACTION, get_max_whole_bytes
from cograph.nn.memory import count_block_activations, get_activation_budget
from cograph.nn.temporal_summaries import SUMMARY_CHANNELS
from cograph.utils.memory import get_available_bytes

MIN_CHECKED_BYTES = 1 << 28  # a smaller need is not worth querying the system for
TRAINING_INDEX_COPIES = 4  # of the training and validation sets, and again while their targets are sampled
BASE_FLOATS_PER_POINT = 36  # a point's columns, their copies and its neighbour ranges, in four-byte numbers
CHUNKED_READOUTS = {"branches", "mean", "moments", "slots", "summaries"}
TRAINING_POINT_BYTES = 32
INDEX_POINT_BYTES = 4


def check_memory(
    data: Observations,
    recipe: Recipe,
    device: torch.device,
    *,
    has_explicit_edges: bool,
    training: bool,
    window_size: int | None = None,
    allows_chunks: bool = True,
) -> None:
    """Raise `OutOfMemoryError` if the largest observation cannot fit, and name a setting with which it can.

    A model that reads windows of `window_size` points needs memory for one window, and for an index of all
    the data. A network that `takes_chunks` needs memory for one chunk, unless `allows_chunks` is false.
    """
    if not len(data):
        return
    if window_size:
        _check_index_memory(int(data.sizes.sum()), training)
    largest = int(data.sizes.argmax())
    point_count = int(min(data.sizes[largest], window_size or np.inf))
    required_bytes: float = point_count * estimate_bytes_per_point(recipe, training)
    if allows_chunks and not (has_explicit_edges or window_size):
        required_bytes = estimate_required_bytes(recipe, training, point_count, device)
    if has_explicit_edges:
        start, _ = data.get_spans([largest])
        series_lengths = np.bincount(data.storage.take_spans(start, start + point_count).variate)
        required_bytes += _estimate_edge_bytes(recipe, training, series_lengths)
    if required_bytes < MIN_CHECKED_BYTES:
        return
    available_bytes = get_available_bytes(device)
    if required_bytes > available_bytes:
        scope = " in a window" if window_size else ""
        raise OutOfMemoryError(
            f"The observation {str(data.ids[largest])!r} has {point_count:,} points{scope}, which need about "
            f"{required_bytes / 1e9:.1f} GB, and the {device.type} device has {available_bytes / 1e9:.1f} GB "
            f"free. {_suggest_settings(recipe, training, point_count, available_bytes, device)}"
        )


def takes_chunks(recipe: Recipe) -> bool:
    """Return whether every network of a supervised `recipe` processes a long observation in chunks."""
    for member in recipe.member_recipes:
        encoder = member.encoder
        has_intra_attention = encoder.use_encoder and encoder.intra and encoder.num_layers > 0
        if member.head.readout not in CHUNKED_READOUTS or (has_intra_attention and not member.graph.intra_k):
            return False
    return True


def estimate_required_bytes(recipe: Recipe, training: bool, point_count: int, device: torch.device) -> float:
    """Return a lower bound of the peak for one observation with no explicit edges."""
    whole_bytes = point_count * estimate_bytes_per_point(recipe, training)
    if whole_bytes <= get_max_whole_bytes(device, training) or not takes_chunks(recipe):
        return whole_bytes
    # A training batch holds its points. Prediction leaves them in their storage, and holds only their index.
    point_bytes = TRAINING_POINT_BYTES if training else INDEX_POINT_BYTES
    return CHUNK_BUDGET_FRACTION * get_activation_budget(device) + point_count * point_bytes


def estimate_bytes_per_point(recipe: Recipe, training: bool) -> int:
    """Return a lower bound of the fused path's peak, with every block recomputed in the backward pass."""
    if recipe.ensemble.member_overrides:
        return max(estimate_bytes_per_point(member, training) for member in recipe.member_recipes)
    encoder = recipe.encoder
    hidden = encoder.hidden_channels
    if encoder.architecture == "directional":
        return 4 * _count_directional_floats(encoder, training)
    width = hidden + encoder.variate_channels
    # The terms of the summaries exist three times: as computed, stacked and transposed.
    summary_floats = 3 * SUMMARY_CHANNELS if recipe.head.readout == "summaries" else 0
    floats = BASE_FLOATS_PER_POINT + max(2 * width + 4 * hidden, width + summary_floats)
    if training:
        floats += (encoder.measurement_layers + 1) * hidden
        floats += (2 * (encoder.num_layers + encoder.lag_layers) + 3) * width
        floats += count_block_activations(width, hidden)
    return 4 * floats


def _count_directional_floats(encoder: EncoderConfig, training: bool) -> int:
    """Count the four-byte numbers per point of a `DirectionalCoFormer`, which keeps each block's output."""
    width = encoder.hidden_channels
    num_blocks = encoder.num_layers * (encoder.intra + encoder.inter)
    floats = BASE_FLOATS_PER_POINT + max((num_blocks + 6) * width, 3 * SUMMARY_CHANNELS)
    if training:
        floats += (num_blocks + 3 * encoder.lag_layers) * width + count_block_activations(width, width)
    return floats


def _suggest_settings(
    recipe: Recipe, training: bool, point_count: int, available_bytes: int, device: torch.device
) -> str:
    """Return a sentence that names the first alternative which fits, or else the size that does."""
    alternatives = {"edges=False and search='sweep' (leave out --edges and --search)": recipe}
    if training:
        alternatives["preset='default' (--preset default)"] = PRESETS["default"]
        for width in (16, 8):
            description = f"hidden_channels={width}, heads=1 (--hidden-channels {width} --heads 1)"
            alternatives[description] = recipe.replace(hidden_channels=width, heads=1)
    for description, alternative in alternatives.items():
        if estimate_required_bytes(alternative, training, point_count, device) <= available_bytes:
            return f"It would fit with {description}."
    max_points = int(0.8 * available_bytes / estimate_bytes_per_point(recipe, training))
    return f"Split it into parts of at most {max_points:,} points."


def _check_index_memory(point_count: int, training: bool) -> None:
    required_bytes = INDEX_BYTES * point_count * (TRAINING_INDEX_COPIES if training else 1)
    if required_bytes < MIN_CHECKED_BYTES:
        return
    available_bytes = get_available_bytes(torch.device("cpu"))
    if required_bytes > available_bytes:
        raise OutOfMemoryError(
            f"The data has {point_count:,} points, whose index needs about {required_bytes / 1e9:.1f} GB, "
            f"and {available_bytes / 1e9:.1f} GB are free. Use fewer observations, or a shorter part of each."
        )


def _estimate_edge_bytes(recipe: Recipe, training: bool, series_lengths: np.ndarray) -> float:
    """Message passing holds three vectors for each edge, and in training keeps them for every layer."""
    intra_degrees = np.minimum(series_lengths, recipe.graph.intra_k or np.inf)
    intra_edges = float(series_lengths.astype(float) @ intra_degrees)
    inter_edges = float(series_lengths.sum() * recipe.graph.k)
    edge_count = intra_edges + inter_edges
    vector_count = 3 * max(intra_edges, inter_edges) + training * 3 * recipe.encoder.num_layers * edge_count
    return 16 * edge_count + 4 * recipe.encoder.hidden_channels * vector_count
