"""The tensor forms of `Scaler`, `StaticEncoder` and `FeatureEncoder`.

Those work in NumPy and Numba, on only the rows that need each step, which is up to four times as fast.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cograph.export.checks import check_all
from cograph.nn.module import Module
from cograph.preprocessing import feature_encoder
from cograph.preprocessing.feature_encoder import ColumnEncoder
from cograph.preprocessing.scaler import (
    MAX_LINEAR_ROBUST_SCORE,
    MAX_LINEAR_SCORE,
    NUM_KNOTS,
    Scaler,
    Scaling,
)
from cograph.preprocessing.static_encoder import StaticEncoder

MAX_FLOAT64 = torch.finfo(torch.float64).max


class TensorScaler(Module):
    """`Scaler.transform` for one kind of `scaling`."""

    center: Tensor  # [V]
    scale: Tensor  # [V]
    knots: Tensor  # [V, NUM_KNOTS]
    scores: Tensor  # [V, NUM_KNOTS]

    def __init__(self, scaler: Scaler, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling
        self.monotonic_tails = scaler.monotonic_tails
        center, scale = scaler.get_robust_moments() if scaling == "robust" else (scaler.center, scaler.scale)
        register_arrays(self, center=center, scale=scale, knots=scaler.knots, scores=scaler.scores)

    def forward(self, value: Tensor, column: Tensor) -> Tensor:
        """Scale the `[N]` float64 values of the `[N]` columns."""
        scale = self.scale.index_select(0, column)
        if self.scaling == "rank":
            return self._compute_rank_scores(value, column, scale)
        score = (value - self.center.index_select(0, column)) / scale
        if self.scaling == "robust":
            limit = MAX_LINEAR_ROBUST_SCORE
            clipped = score.clamp(-limit, limit)
            return clipped + limit * _compress_tail((score - clipped) / limit)
        clipped = score.clamp(-MAX_LINEAR_SCORE, MAX_LINEAR_SCORE)
        tail = _compress_tail(score - clipped)
        return clipped + (tail if self.monotonic_tails else tail.clamp(-MAX_LINEAR_SCORE, MAX_LINEAR_SCORE))

    def _compute_rank_scores(self, value: Tensor, column: Tensor, scale: Tensor) -> Tensor:
        knots = self.knots.flatten()
        scores = self.scores.flatten()
        first = column * NUM_KNOTS
        last = first + (NUM_KNOTS - 1)
        clipped = value.clamp(knots.index_select(0, first), knots.index_select(0, last))
        left = first
        # A binary search for the last knot at or below `clipped`.
        for level in reversed(range((NUM_KNOTS - 1).bit_length())):
            candidate = left + (1 << level)
            left = candidate.where(knots.index_select(0, candidate) <= clipped, left)
        right = (left + 1).minimum(last)
        left_knot = knots.index_select(0, left)
        fraction = (clipped - left_knot) / (knots.index_select(0, right) - left_knot)
        left_score = scores.index_select(0, left)
        score = left_score + fraction.where(right > left, 0.0) * (scores.index_select(0, right) - left_score)
        return score + _compress_tail((value - clipped) / scale) if self.monotonic_tails else score


class TensorStaticEncoder(Module):
    """`StaticEncoder.encode_values`, for a matrix of its `columns` in which a category is its index."""

    category_counts: Tensor  # [categorical columns]
    one_hot_columns: Tensor  # [one-hot features] indices among the categorical columns
    one_hot_codes: Tensor  # [one-hot features]
    indicator_columns: Tensor  # [missing-value indicators] indices among all columns

    def __init__(self, encoder: StaticEncoder, scaling: Scaling) -> None:
        super().__init__()
        self.numeric_count = len(encoder.numeric_columns)
        self.scaler = TensorScaler(encoder.scaler, encoder.get_numeric_scaling(scaling))
        counts = np.array([len(categories) for categories in encoder.categories.values()], np.int64)
        register_arrays(
            self,
            category_counts=counts,
            one_hot_columns=np.arange(len(counts)).repeat(counts),
            one_hot_codes=np.array([code for count in counts for code in range(count)], np.float64),
            indicator_columns=np.array(
                list(map(encoder.columns.index, encoder.missing_indicator_columns)), np.int64
            ),
        )

    def forward(self, values: Tensor) -> Tensor:
        """Map `[rows, columns]` float64 values, with NaN for missing ones, to float32 features."""
        values = check_all(
            values, ~values.isinf(), "static must not be infinite. Use NaN for a missing value."
        )
        blocks = []
        if self.numeric_count:
            numbers = values[:, : self.numeric_count]
            column = torch.arange(self.numeric_count).expand_as(numbers)
            scores = self.scaler(numbers.flatten(), column.flatten()).view_as(numbers)
            blocks.append(scores.masked_fill(numbers.isnan(), 0.0))
        if len(self.category_counts):
            codes = _check_codes(values[:, self.numeric_count :], self.category_counts, "static")
            blocks.append(codes.index_select(1, self.one_hot_columns) == self.one_hot_codes)
        if len(self.indicator_columns):
            blocks.append(values.index_select(1, self.indicator_columns).isnan())
        return torch.cat([block.float() for block in blocks], dim=1)


class TensorColumnEncoder(Module):
    """`ColumnEncoder.encode_values`, for values in which a category is its index."""

    center: Tensor
    scale: Tensor
    missing_fractions: Tensor  # [V]

    def __init__(self, encoder: ColumnEncoder) -> None:
        super().__init__()
        self.column = encoder.column
        self.has_missing_indicator = encoder.has_missing_indicator
        dtype = np.float64 if self.column.length is None else np.float32
        register_arrays(
            self,
            center=encoder.center.astype(dtype),
            scale=encoder.scale.astype(dtype),
            missing_fractions=encoder.missing_fractions,
        )

    def forward(self, values: Tensor, variate: Tensor) -> Tensor:
        """Map the `[N, width]` float64 values of the points of `[N]` variates to float32 channels."""
        is_missing = values.isnan()
        missing_fraction = self.missing_fractions.index_select(0, variate).unsqueeze(1)
        if self.column.categories is None:
            encoded = self._scale_numbers(values, variate).masked_fill(is_missing, 0.0)
        else:
            category_count = len(self.column.categories)
            codes = _check_codes(values, category_count, f"the feature {self.column.name!r}")
            encoded = codes == torch.arange(category_count)
        encoded = encoded.float().masked_fill(missing_fraction == 1, 0.0)
        if not self.has_missing_indicator:
            return encoded
        is_partial = (missing_fraction > 0) & (missing_fraction < 1)
        indicator = (is_missing.double().mean(1, keepdim=True) - missing_fraction) * is_partial
        return torch.cat([encoded, indicator.float()], dim=1)

    def _scale_numbers(self, values: Tensor, variate: Tensor) -> Tensor:
        if self.column.length is None:
            scores = (values - self.center[variate, None]) / self.scale[variate, None]
        else:
            scores = ((values.float() - self.center) / self.scale).double()  # lists are stored in float32
        limit = feature_encoder.MAX_LINEAR_SCORE
        clipped = scores.clamp(-limit, limit)
        return clipped + (scores - clipped).clamp(-MAX_FLOAT64, MAX_FLOAT64).asinh().asinh()


def register_arrays(module: Module, **arrays: Any) -> None:
    """Register a copy of each array as a buffer of `module`."""
    for name, array in arrays.items():
        module.register_buffer(name, torch.from_numpy(np.array(array, order="C")))


def _check_codes(codes: Tensor, category_count: Tensor | int, name: str) -> Tensor:
    is_code = (codes == codes.round()) & (codes >= -1) & (codes < category_count)
    return check_all(
        codes,
        is_code | codes.isnan(),
        f"A category in {name} must be an index into its categories in the metadata, -1 for any other "
        "category, or NaN if it is missing.",
    )


def _compress_tail(excess: Tensor) -> Tensor:
    compressed = excess.clamp(-MAX_FLOAT64, MAX_FLOAT64).asinh()
    clipped = compressed.clamp(-MAX_LINEAR_SCORE, MAX_LINEAR_SCORE)
    return clipped + (compressed - clipped).asinh()
