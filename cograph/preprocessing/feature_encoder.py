"""Encoding of point features, with missing values, as a network's inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cograph.data import Observations
from cograph.data.point_features import FeatureColumn, iter_feature_slices
from cograph.errors import InputError, format_names
from cograph.preprocessing.categories import match_categories, select_frequent_categories
from cograph.preprocessing.scaler import compute_trimmed_moments

MAX_SAMPLED_LIST_VALUES = 2_000_000  # of a list column, to fit its scale
MIN_VARIATE_VALUES = 10  # a variate with fewer takes the scale of all variates together
SPREAD_QUANTILES = (0.16, 0.5, 0.84)  # one standard deviation around the mean of a normal distribution
MAX_LINEAR_SCORE = 4.0  # larger scores are compressed logarithmically


class FeatureSample(NamedTuple):
    """The training points on which a `FeatureEncoder` is fitted."""

    rows: np.ndarray  # [n] indices in the data's storage
    variate: np.ndarray  # [n] network variates


@dataclass
class ColumnEncoder:
    """Encodes one point feature. A typical value and a missing one both become 0.

    A number is scaled for each variate, since an error or a dose has its variate's unit. A list is scaled for
    each element, and alike for all variates, so that an embedding keeps one meaning. Categories are one-hot
    encoded. If some variate had the feature on only part of its points, a last channel marks missing values.
    """

    column: FeatureColumn  # its categories are those that have a channel
    center: np.ndarray  # [V] for a number, [length] for a list, and empty for a category
    scale: np.ndarray  # the same shape
    missing_fractions: np.ndarray  # [V] in training
    has_missing_indicator: bool

    @classmethod
    def fit(cls, column: FeatureColumn, values: np.ndarray, variate: np.ndarray, missing: np.ndarray) -> Self:
        """Fit to the `[n, width]` values of points that have the feature, and their `[n]` variates.

        `missing` holds the `[V]` missing fractions.
        """
        moments: list[tuple[float, float]] = []
        if column.categories is not None:
            counts = np.bincount(values[:, 0].astype(np.int64), minlength=len(column.categories))
            categories = select_frequent_categories(pd.Series(counts, column.categories))
            column = column._replace(categories=categories if np.count_nonzero(counts) > 1 else [])
        elif column.length is not None:
            moments = [_compute_robust_moments(element[~np.isnan(element)]) for element in values.T]
        else:
            moments = [_compute_robust_moments(values[:, 0])] * len(missing)
            for index, variate_values in pd.Series(values[:, 0]).groupby(variate):
                if len(variate_values) >= MIN_VARIATE_VALUES:
                    moments[index] = _compute_robust_moments(variate_values.to_numpy())
        center, scale = np.reshape(moments, (-1, 2)).T
        return cls(column, center, scale, missing, has_missing_indicator=bool(_is_partial(missing).any()))

    def adopt_scaling(self, source: "ColumnEncoder", source_variate_index: np.ndarray) -> "ColumnEncoder":
        """Return this encoder with the channels of `source`, and its scaling of the variates that both have.

        `source_variate_index` holds the index in `source` of each of the `V` variates, or -1.
        """
        adopted = replace(source, missing_fractions=self.missing_fractions)
        if self.column.length is not None or self.column.categories is not None:
            return adopted
        is_shared = (source_variate_index >= 0) & (source.missing_fractions[source_variate_index] < 1)
        return replace(
            adopted,
            center=np.where(is_shared, source.center[source_variate_index], self.center),
            scale=np.where(is_shared, source.scale[source_variate_index], self.scale),
        )

    @property
    def out_channels(self) -> int:
        """The number of encoded channels."""
        value_channels = self.column.width if self.column.categories is None else len(self.column.categories)
        return value_channels + self.has_missing_indicator

    def get_moments(self, variate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre and the scale of the numbers of `[N]` variates, broadcastable to `[N, width]`."""
        if self.column.length is None:
            return self.center[variate, None], self.scale[variate, None]
        return self.center.astype(np.float32), self.scale.astype(np.float32)

    def encode_values(self, column: FeatureColumn, values: np.ndarray, variate: np.ndarray) -> np.ndarray:
        """Encode the `[N, width]` values of the data's `column` as `[N, out_channels]` float32."""
        is_missing = np.isnan(values)
        missing_fraction = self.missing_fractions[variate]
        if self.column.categories is None:
            center, scale = self.get_moments(variate)
            with np.errstate(over="ignore"):
                encoded = _compress_scores((values - center) / scale)
            encoded[is_missing] = 0
        else:
            category_index = self.match_categories(column, values)
            encoded = (category_index[:, None] == np.arange(len(self.column.categories))).astype(np.float32)
        encoded[missing_fraction == 1] = 0  # these variates' weights for the feature were never trained
        if not self.has_missing_indicator:
            return encoded
        indicator = (is_missing.mean(axis=1) - missing_fraction) * _is_partial(missing_fraction)
        return np.hstack([encoded, indicator[:, None]], dtype=np.float32)

    def match_categories(self, column: FeatureColumn, values: np.ndarray) -> np.ndarray:
        """Return the `[N]` index among the training categories of each of the `[N, 1]` codes, or -1."""
        indices = match_categories(column.categories or [], self.column.categories or [])
        return np.append(indices, -1)[np.nan_to_num(values[:, 0], nan=-1).astype(np.int64)]


class FeatureMatch(NamedTuple):
    """A training feature, and the same feature in some data."""

    encoder: ColumnEncoder
    column: FeatureColumn
    matrix_columns: slice  # of the data's feature matrix


@dataclass
class FeatureEncoder:
    """The encoders of the point features that had a value in training, in the order of their channels."""

    encoders: list[ColumnEncoder] = field(default_factory=list)

    @classmethod
    def fit(
        cls, data: Observations, sample: FeatureSample, num_variates: int, is_excluded: Callable[[str], bool]
    ) -> Self:
        """Fit to the features of `data` at the `sample`, without those whose name `is_excluded`."""
        matrix = data.storage.features
        assert matrix is not None
        point_counts = np.bincount(sample.variate, minlength=num_variates)
        encoders = []
        for column, matrix_columns in iter_feature_slices(data.feature_columns):
            chunk_count = 1 + len(sample.rows) * column.width // MAX_SAMPLED_LIST_VALUES
            missing_masks = (
                np.isnan(matrix[rows, matrix_columns]) for rows in np.array_split(sample.rows, chunk_count)
            )
            point_missing_fraction = np.concatenate([mask.mean(axis=1) for mask in missing_masks])
            present = np.flatnonzero(point_missing_fraction < 1)
            if is_excluded(column.name) or not len(present):
                continue
            missing_counts = np.bincount(sample.variate, point_missing_fraction, num_variates)
            missing = np.where(point_counts, missing_counts / point_counts.clip(min=1), 1.0)
            if column.length is not None:
                present = np.random.default_rng(0).permutation(present)
                present = present[: MAX_SAMPLED_LIST_VALUES // column.length]
            values = matrix[sample.rows[present], matrix_columns].astype(np.float64)
            encoders.append(ColumnEncoder.fit(column, values, sample.variate[present], missing))
        encoders = [encoder for encoder in encoders if encoder.out_channels]
        return cls(sorted(encoders, key=lambda encoder: encoder.column.name))

    @property
    def names(self) -> list[str]:
        """The names of the features."""
        return [encoder.column.name for encoder in self.encoders]

    @property
    def out_channels(self) -> int:
        """The total number of encoded channels."""
        return sum(encoder.out_channels for encoder in self.encoders)

    def adopt_scaling(self, source: "FeatureEncoder", source_variate_index: np.ndarray) -> "FeatureEncoder":
        """Apply `ColumnEncoder.adopt_scaling` to each feature, if `source` has the same features."""
        if self._describe_features() != source._describe_features():
            return self
        pairs = zip(self.encoders, source.encoders, strict=True)
        return FeatureEncoder([own.adopt_scaling(other, source_variate_index) for own, other in pairs])

    def _describe_features(self) -> dict[str, str]:
        return {encoder.column.name: _describe_type(encoder.column) for encoder in self.encoders}

    def match_columns(self, columns: Sequence[FeatureColumn]) -> list[FeatureMatch]:
        """Find each training feature among `columns`, by exact name or else case-insensitively.

        Raises:
            InputError: If a feature is absent, or has another type or length than in training.
        """
        by_name = {column.name: (column, span) for column, span in iter_feature_slices(columns)}
        by_folded_name = {name.casefold(): entry for name, entry in by_name.items()}
        absent_names = [name for name in self.names if name.casefold() not in by_folded_name]
        if absent_names:
            raise InputError(
                f"The model was trained with the point features {format_names(absent_names)}, which are "
                "missing from this data. Read it with cograph.read(..., **model.columns_)."
            )
        matches = []
        for encoder, name in zip(self.encoders, self.names, strict=True):
            column, span = by_name.get(name, by_folded_name[name.casefold()])
            if _describe_type(column) != _describe_type(encoder.column):
                raise InputError(
                    f"The point feature {name!r} holds {_describe_type(column)}, but held "
                    f"{_describe_type(encoder.column)} in training. Pass the same type as in training."
                )
            matches.append(FeatureMatch(encoder, column, span))
        return matches


def _is_partial(fraction: np.ndarray) -> np.ndarray:
    return (fraction > 0) & (fraction < 1)


def _describe_type(column: FeatureColumn) -> str:
    if column.categories is not None:
        return "categories"
    return "numbers" if column.length is None else f"lists of {column.length:,} numbers"


def _compute_robust_moments(sample: np.ndarray) -> tuple[float, float]:
    """Return the median of `sample` and a positive spread."""
    if not len(sample):
        return 0.0, 1.0
    low, median, high = np.quantile(sample, SPREAD_QUANTILES)
    _, std = compute_trimmed_moments(sample)
    # The quantiles of a feature that is mostly one value, such as a rare flag, nearly coincide.
    return float(median), max(float(high - low) / 2, std / MAX_LINEAR_SCORE)


def _compress_scores(scores: np.ndarray) -> np.ndarray:
    """Return `scores`, which may be modified, as float32 with logarithmic tails."""
    is_tail = np.abs(scores) > MAX_LINEAR_SCORE
    tail = np.nan_to_num(scores[is_tail])
    clipped = tail.clip(-MAX_LINEAR_SCORE, MAX_LINEAR_SCORE)
    scores[is_tail] = clipped + np.arcsinh(np.arcsinh(tail - clipped))
    return scores.astype(np.float32, copy=False)
