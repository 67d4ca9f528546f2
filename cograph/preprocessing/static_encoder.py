"""Encoding of numeric and categorical static columns, with missing values, as a feature matrix."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from cograph.data.limits import MAX_STATIC_FEATURES, check_limit
from cograph.errors import InputError, format_names
from cograph.io.schema import CATEGORY, NUMBER, Schema
from cograph.preprocessing.categories import match_categories, select_frequent_categories
from cograph.preprocessing.reference_range import ReferenceRange
from cograph.preprocessing.scaler import Scaler, Scaling


class StaticValues(NamedTuple):
    """The columns of a static table, in the order of a `StaticEncoder`."""

    numeric_values: np.ndarray  # [numeric columns, G] with NaN for missing values
    raw_categories: np.ndarray  # [categorical columns, G] as in the table
    category_indices: np.ndarray  # [categorical columns, G] indices into the column's categories, or -1


@dataclass
class StaticEncoder:
    """Scales numeric columns, one-hot encodes categorical ones, and adds missing-value indicators.

    An unseen category sets no indicator. A missing number is encoded as 0, the typical value, and only the
    columns that had missing values in training have an indicator for them.
    """

    numeric_columns: list[str]  # the names of the numeric columns
    scaler: Scaler  # of the numeric columns
    categories: dict[str, list[str]]  # for each categorical column, the categories with an indicator
    missing_indicator_columns: list[str]  # the columns that had missing values in training
    rare_fractions: dict[str, float] = field(
        default_factory=dict
    )  # the fraction of a column's values with no indicator
    missing_fractions: dict[str, float] = field(
        default_factory=dict
    )  # the missing fraction, where it is not 0
    non_missing_counts: list[int] = field(
        default_factory=list
    )  # the non-missing training values of each numeric column

    @classmethod
    def fit(cls, table: pd.DataFrame) -> Self:
        """Fit to the columns of `table` that have at least one value."""
        table = table.rename(columns=str).dropna(axis="columns", how="all").sort_index(axis="columns")
        numeric_columns = [name for name in table.columns if pd.api.types.is_numeric_dtype(table[name])]
        categories = {}
        rare_fractions = {}
        for name in table.columns.difference(numeric_columns):
            category_counts = table[name].dropna().astype(object).map(_format_category).value_counts()
            categories[name] = select_frequent_categories(category_counts)
            rare_count = category_counts.drop(categories[name]).sum()
            rare_fractions[name] = float(rare_count / category_counts.sum())
        missing_fractions = {
            name: fraction for name, fraction in table.isna().mean().to_dict().items() if fraction
        }
        encoder = cls(
            numeric_columns=numeric_columns,
            scaler=Scaler.fit(_convert_to_float(table[name].dropna()) for name in numeric_columns),
            categories=categories,
            missing_indicator_columns=list(missing_fractions),
            rare_fractions=rare_fractions,
            missing_fractions=missing_fractions,
            non_missing_counts=table[numeric_columns].count().tolist(),
        )
        check_limit(
            MAX_STATIC_FEATURES, len(encoder.feature_columns), "static features", "Remove some columns."
        )
        return encoder

    @property
    def columns(self) -> list[str]:
        """The names of the numeric columns, followed by those of the categorical ones."""
        return [*self.numeric_columns, *self.categories]

    @cached_property
    def reference_range(self) -> ReferenceRange:
        """The plausible range of each numeric column."""
        return ReferenceRange.from_scaler(
            self.scaler, np.array(self.non_missing_counts) if self.non_missing_counts else None
        )

    @cached_property
    def feature_columns(self) -> list[str]:
        """The name of the column that each feature is derived from."""
        one_hot_columns = [name for name, categories in self.categories.items() for _ in categories]
        return [*self.numeric_columns, *one_hot_columns, *self.missing_indicator_columns]

    def add_schema(self, columns: dict[str, Any]) -> dict[str, Any]:
        """Return the read options `columns`, with the type of each static column if they have no schema."""
        if "schema" in columns or not self.columns:
            return columns
        kinds = dict.fromkeys(self.numeric_columns, NUMBER) | dict.fromkeys(self.categories, CATEGORY)
        schema = Schema(static={name: {"kind": kind} for name, kind in kinds.items()})
        return columns | {"remembered": True, "schema": schema.to_dict()}

    def extract_values(self, table: pd.DataFrame | None) -> StaticValues:
        """Extract the encoder's columns from `table`. The encoder must have at least one."""
        columns = self._select_columns(table)
        row_count = len(next(iter(columns.values())))
        numeric_values = np.reshape(
            [_convert_to_float(columns[name]) for name in self.numeric_columns],
            (len(self.numeric_columns), row_count),
        )
        raw_categories = np.empty((len(self.categories), row_count), object)
        category_indices = np.empty(raw_categories.shape, np.int64)
        for index, (name, categories) in enumerate(self.categories.items()):
            raw_categories[index] = columns[name].to_numpy(object, na_value=np.nan)
            category_indices[index] = match_categories(raw_categories[index], categories)
        return StaticValues(numeric_values, raw_categories, category_indices)

    @staticmethod
    def get_numeric_scaling(scaling: Scaling) -> Scaling:
        """Return the scaling of the numeric columns, given that of the variates."""
        # Robust scores can be large, and no network compresses static features.
        return "rank" if scaling == "robust" else scaling

    def encode_values(self, values: StaticValues, scaling: Scaling) -> np.ndarray:
        """Encode `values` as a float32 matrix of shape `[G, num_features]`."""
        numeric_values = values.numeric_values
        column_count, row_count = numeric_values.shape
        column_index = np.arange(column_count).repeat(row_count)
        scores = self.scaler.transform(
            self.get_numeric_scaling(scaling), numeric_values.ravel(), column_index
        )
        is_missing = np.isnan(numeric_values)
        numeric_features = np.where(is_missing, 0, scores.reshape(numeric_values.shape))
        one_hot_features = [
            indices == np.arange(len(categories))[:, None]
            for indices, categories in zip(values.category_indices, self.categories.values(), strict=True)
        ]
        missing_masks = dict(zip(self.columns, [*is_missing, *pd.isna(values.raw_categories)], strict=True))
        missing_indicators = [missing_masks[name] for name in self.missing_indicator_columns]
        features = np.vstack([numeric_features, *one_hot_features, *missing_indicators], dtype=np.float32)
        return np.ascontiguousarray(features.T)

    def _select_columns(self, table: pd.DataFrame | None) -> dict[str, pd.Series]:
        """Look up the encoder's columns in `table`, by exact name or else case-insensitively."""
        by_name = {} if table is None else {str(name): column for name, column in table.items()}
        by_folded_name = {name.casefold(): column for name, column in by_name.items()}
        missing_names = [name for name in self.columns if name.casefold() not in by_folded_name]
        if missing_names:
            raise InputError(
                f"The model was trained with the static features {format_names(missing_names)}, which are "
                "missing from this data. Pass them with --static, or static= in cograph.read."
            )
        return {name: by_name.get(name, by_folded_name[name.casefold()]) for name in self.columns}


def _format_category(category: object) -> str:
    """Return the string that `match` considers equal to `category`."""
    if isinstance(category, float) and category.is_integer():
        return str(int(category))
    return str(category)


def _convert_to_float(column: pd.Series) -> np.ndarray:
    """Return `column` as float64, with NaN for missing values."""
    try:
        is_numpy_numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"  # a fast path
        values = column.values if is_numpy_numeric else column.to_numpy(np.float64, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The static column {column.name!r} was numeric in training, but cannot be converted: {error}"
        ) from error
    if np.isinf(values).any():
        raise InputError(
            f"The static column {column.name!r} has an infinite value. Replace it with a missing value."
        )
    return values.astype(np.float64)
