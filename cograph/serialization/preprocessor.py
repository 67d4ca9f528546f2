"""The stored schema of a fitted preprocessor."""

from typing import Any, Literal, Self

import numpy as np

from cograph.data.point_features import FeatureColumn
from cograph.preprocessing.feature_encoder import ColumnEncoder, FeatureEncoder
from cograph.preprocessing.preprocessor import Preprocessor
from cograph.preprocessing.scaler import Scaler
from cograph.preprocessing.static_encoder import StaticEncoder
from cograph.preprocessing.time_scaler import TimeScaler
from cograph.serialization.base import StoredModel


class StoredScaler(StoredModel):
    """The scaler of `V` variates, static columns or regression targets."""

    center: list[float]  # [V]
    scale: list[float]  # [V]
    knots: list[list[float]]  # [V, 64]
    scores: list[list[float]]  # [V, 64]
    monotonic_tails: bool

    @classmethod
    def from_scaler(cls, scaler: Scaler) -> Self:
        """Convert `scaler` to its stored form."""
        return cls(
            center=scaler.center.tolist(),
            scale=scaler.scale.tolist(),
            knots=scaler.knots.tolist(),
            scores=scaler.scores.tolist(),
            monotonic_tails=scaler.monotonic_tails,
        )

    def to_scaler(self) -> Scaler:
        """Build the runtime scaler."""
        return Scaler(
            center=np.array(self.center),
            scale=np.array(self.scale),
            knots=np.array(self.knots),
            scores=np.array(self.scores),
            monotonic_tails=self.monotonic_tails,
        )


class StoredTimeScaler(StoredModel):
    """The time scale and the sampling statistics. Each list has five quantiles, or none if unknown."""

    time_kind: str
    time_scale: float
    spacing_quantiles: list[float]
    max_duration: float
    resolution: float
    duration_quantiles: list[float]

    @classmethod
    def from_time_scaler(cls, time_scaler: TimeScaler) -> Self:
        """Convert `time_scaler` to its stored form."""
        return cls(
            time_kind=time_scaler.time_kind,
            time_scale=time_scaler.time_scale,
            spacing_quantiles=time_scaler.spacing_quantiles,
            max_duration=time_scaler.max_duration,
            resolution=time_scaler.resolution,
            duration_quantiles=time_scaler.duration_quantiles,
        )

    def to_time_scaler(self) -> TimeScaler:
        """Build the runtime time scaler."""
        return TimeScaler(
            time_kind=self.time_kind,
            time_scale=self.time_scale,
            spacing_quantiles=list(self.spacing_quantiles),
            max_duration=self.max_duration,
            resolution=self.resolution,
            duration_quantiles=list(self.duration_quantiles),
        )


class StoredStaticEncoder(StoredModel):
    """The encoder of static columns. The fractions and counts are empty if unknown."""

    numeric_columns: list[str]
    scaler: StoredScaler
    categories: dict[str, list[str]]
    missing_indicator_columns: list[str]
    rare_fractions: dict[str, float]
    missing_fractions: dict[str, float]
    non_missing_counts: list[int]

    @classmethod
    def from_static_encoder(cls, encoder: StaticEncoder) -> Self:
        """Convert `encoder` to its stored form."""
        return cls(
            numeric_columns=encoder.numeric_columns,
            scaler=StoredScaler.from_scaler(encoder.scaler),
            categories=encoder.categories,
            missing_indicator_columns=encoder.missing_indicator_columns,
            rare_fractions=encoder.rare_fractions,
            missing_fractions=encoder.missing_fractions,
            non_missing_counts=encoder.non_missing_counts,
        )

    def to_static_encoder(self) -> StaticEncoder:
        """Build the runtime encoder."""
        return StaticEncoder(
            numeric_columns=list(self.numeric_columns),
            scaler=self.scaler.to_scaler(),
            categories={name: list(categories) for name, categories in self.categories.items()},
            missing_indicator_columns=list(self.missing_indicator_columns),
            rare_fractions=dict(self.rare_fractions),
            missing_fractions=dict(self.missing_fractions),
            non_missing_counts=list(self.non_missing_counts),
        )


class StoredColumnEncoder(StoredModel):
    """The encoder of one point feature."""

    name: str
    length: int | None
    categories: list[str] | None
    center: list[float]  # [V] for a number, [length] for a list, and empty for a category
    scale: list[float]
    missing_fractions: list[float]  # [V]
    has_missing_indicator: bool

    @classmethod
    def from_column_encoder(cls, encoder: ColumnEncoder) -> Self:
        """Convert `encoder` to its stored form."""
        return cls(
            name=encoder.column.name,
            length=encoder.column.length,
            categories=encoder.column.categories,
            center=encoder.center.tolist(),
            scale=encoder.scale.tolist(),
            missing_fractions=encoder.missing_fractions.tolist(),
            has_missing_indicator=encoder.has_missing_indicator,
        )

    def to_column_encoder(self) -> ColumnEncoder:
        """Build the runtime encoder."""
        return ColumnEncoder(
            column=FeatureColumn(self.name, self.length, self.categories),
            center=np.array(self.center),
            scale=np.array(self.scale),
            missing_fractions=np.array(self.missing_fractions),
            has_missing_indicator=self.has_missing_indicator,
        )


class StoredPreprocessor(StoredModel):
    """A fitted preprocessor with `V` network variates. The counts are 0 or empty if unknown."""

    variates: list[Any]  # [V] names, which may be strings or numbers
    states: list[str | None]  # [V]
    excluded_variates: list[Any]
    scaling: Literal["standard", "rank", "robust"]
    scaler: StoredScaler
    time_scaler: StoredTimeScaler
    static_encoder: StoredStaticEncoder
    num_observations: int
    observation_counts: list[int]  # for each distinct name
    point_counts: list[int]  # [V]
    point_features: list[StoredColumnEncoder]

    @classmethod
    def from_preprocessor(cls, preprocessor: Preprocessor) -> Self:
        """Convert `preprocessor` to its stored form."""
        return cls(
            variates=preprocessor.variates,
            states=preprocessor.states,
            excluded_variates=preprocessor.excluded_variates,
            scaling=preprocessor.scaling,
            scaler=StoredScaler.from_scaler(preprocessor.scaler),
            time_scaler=StoredTimeScaler.from_time_scaler(preprocessor.time_scaler),
            static_encoder=StoredStaticEncoder.from_static_encoder(preprocessor.static_encoder),
            num_observations=preprocessor.num_observations,
            observation_counts=preprocessor.observation_counts,
            point_counts=preprocessor.point_counts,
            point_features=list(
                map(StoredColumnEncoder.from_column_encoder, preprocessor.feature_encoder.encoders)
            ),
        )

    def to_preprocessor(self) -> Preprocessor:
        """Build the runtime preprocessor."""
        return Preprocessor(
            variates=list(self.variates),
            states=list(self.states),
            excluded_variates=list(self.excluded_variates),
            scaling=self.scaling,
            scaler=self.scaler.to_scaler(),
            time_scaler=self.time_scaler.to_time_scaler(),
            static_encoder=self.static_encoder.to_static_encoder(),
            num_observations=self.num_observations,
            observation_counts=list(self.observation_counts),
            point_counts=list(self.point_counts),
            feature_encoder=FeatureEncoder([stored.to_column_encoder() for stored in self.point_features]),
        )
