"""Temporal features from prefix sums over the whole batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.ops.scan import continue_decayed_cumsum
from cograph.ops.segments import Segments


def compute_features_reference(
    value: Tensor, time: Tensor, change_scale: Tensor, series: Segments, min_time_delta: float, min_std: float
) -> Tensor:
    """Compute each point's level, z-score, slope, steepness, log spread and proximity, shape `[N, 6]`."""
    series_index = series.segment_index
    position = series.get_positions()
    start = series.ptr.index_select(0, series_index)
    stop = (start + position + 1).where(series.causal[series_index], series.ptr[series_index + 1])

    # In float64, since the prefix sums span the whole batch.
    scaled = value.double() - value.double().index_select(0, start)
    scaled = scaled / change_scale.index_select(0, series_index)
    # Along the last dimension, since a GPU scans any other with one thread for each column.
    prefix_sums = F.pad(torch.stack([scaled, scaled * scaled]).cumsum(1), (1, 0))
    sums = prefix_sums.index_select(1, stop) - prefix_sums.index_select(1, start)
    time_delta = time.diff(prepend=time[:1]).where(position > 0, torch.inf)
    rate = scaled.diff(prepend=scaled[:1]) / time_delta.clamp(min=min_time_delta)
    return _stack_features(value, scaled, sums / (stop - start), rate, time_delta, min_std)


def continue_features_reference(
    value: Tensor,
    time: Tensor,
    change_scale: Tensor,
    series: Segments,
    min_time_delta: float,
    min_std: float,
    state: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the features and the final state of `continue_temporal_features`."""
    series_index = series.segment_index
    initial_sums, initial_origin, _ = state.tensor_split([3, 4], dim=1)
    has_history = initial_sums[:, 0].index_select(0, series_index) > 0
    first_value = value.double().index_select(0, series.ptr.index_select(0, series_index))
    origin = initial_origin[:, 0].index_select(0, series_index).where(has_history, first_value)
    scaled = (value.double() - origin) / change_scale.index_select(0, series_index)

    terms = torch.stack([torch.ones_like(scaled), scaled, scaled * scaled], dim=1)
    sums, _ = continue_decayed_cumsum(terms, terms[:, :1], series, initial_sums.unsqueeze(1))
    count, total, square_total = sums.squeeze(1).T
    rows = torch.cat([torch.stack([count, total, square_total, origin, scaled, time], dim=1), state])
    *_, previous_scaled, previous_time = rows.index_select(0, series.find_previous_rows()).T
    time_delta = (time - previous_time).where(count > 1, torch.inf)
    rate = (scaled - previous_scaled) / time_delta.detach().clamp(min=min_time_delta)
    moments = torch.stack([total, square_total]) / count
    features = _stack_features(value, scaled, moments, rate, time_delta, min_std)
    return features, rows.index_select(0, series.find_last_rows())


def _stack_features(
    value: Tensor, scaled: Tensor, moments: Tensor, rate: Tensor, time_delta: Tensor, min_std: float
) -> Tensor:
    """Return the `[N, 6]` features. `moments` holds the mean and the mean square of `scaled`, `[2, N]`."""
    mean, mean_square = moments
    std = ((mean_square - mean * mean).clamp(min=0) + min_std**2).sqrt()
    steepness = rate.abs().log1p()
    z_score = (scaled - mean) / std
    slope = steepness * rate.sign()
    features = z_score, slope, steepness, std.log() / 2, 1 / (1 + time_delta)
    return torch.stack([value.asinh(), *(feature.to(value.dtype) for feature in features)], dim=1)
