"""The fitted preprocessor, and the view of a data set through it that produces network inputs."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Batch

from cograph.data import Observations, Points, expand_queries, to_batch
from cograph.data.batch import add_query_nodes
from cograph.data.points import expand_spans
from cograph.errors import InputError
from cograph.io import is_meds, match_names
from cograph.ops import compute_tie_tolerance
from cograph.preprocessing.categories import match_categories
from cograph.preprocessing.feature_encoder import FeatureEncoder, FeatureMatch, FeatureSample
from cograph.preprocessing.point_loading import (
    QueryFormat,
    index_series,
    iter_point_chunks,
    load_finite_points,
)
from cograph.preprocessing.reference_range import ReferenceRange
from cograph.preprocessing.scaler import Scaler, Scaling
from cograph.preprocessing.static_encoder import StaticEncoder, StaticValues
from cograph.preprocessing.time_scaler import TimeScaler
from cograph.preprocessing.variates import OTHER_STATE, Vocabulary, select_network_variates

MAX_SAMPLED_VALUES = 2_000_000  # over all variates, to fit the scaler


@dataclass
class Preprocessor:
    """The variates, the scalers and the feature encoders, fitted on the training data only.

    A network has `V` variates: one for each continuous or event variate of the data, and one for each state
    of a categorical variate. The points of a state are events, so its index never reaches the network.
    """

    variates: list[Any]  # [V] names, repeated for each state
    scaling: Scaling
    scaler: Scaler
    time_scaler: TimeScaler
    static_encoder: StaticEncoder
    excluded_variates: list[Any] = field(
        default_factory=list
    )  # variates excluded as a target or as the group
    states: list[str | None] = field(default_factory=list)  # [V] None where the variate is not categorical
    # Statistics of the training data, for the check of new data. Models of format 1 lack them.
    num_observations: int = 0  # the number of non-empty observations
    observation_counts: list[int] = field(
        default_factory=list
    )  # for each variate name, the observations that have it
    point_counts: list[int] = field(default_factory=list)  # [V] the number of points
    feature_encoder: FeatureEncoder = field(default_factory=FeatureEncoder)

    def __post_init__(self) -> None:
        self.states = self.states or [None] * len(self.variates)

    @classmethod
    def fit(cls, data: Observations, scaling: Scaling, exclude: Collection[Any] = ()) -> Self:
        """Fit to `data`, without the inputs that `exclude` names in any letter case."""
        excluded_names = {str(name).casefold() for name in exclude}

        def is_excluded(name: object) -> bool:
            return str(name).casefold() in excluded_names

        vocabulary = Vocabulary.from_data(data)
        token_counts, observation_counts = _count_tokens_and_series(data, vocabulary)
        data_variates = [
            variate
            for variate, name in enumerate(data.variates)
            if observation_counts[variate] and not is_excluded(name)
        ]
        if not data_variates:
            raise InputError(
                "The training observations have no points. Check that their ids match the ids of the labels."
            )
        value_samples = _sample_values(data, vocabulary.sum_by_variate(token_counts))
        network_variates = select_network_variates(data, data_variates, token_counts)
        static_table = pd.DataFrame() if data.static is None else data.static
        static_table = static_table[[name for name in static_table.columns if not is_excluded(name)]]
        preprocessor = cls(
            variates=[data.variates[variate] for variate, _ in network_variates],
            scaling=scaling,
            scaler=Scaler.fit(
                value_samples[variate] if state is None else np.ones(1) for variate, state in network_variates
            ),
            time_scaler=TimeScaler.fit(data),
            static_encoder=StaticEncoder.fit(static_table),
            excluded_variates=[name for name in data.variates if is_excluded(name)],
            states=[state for _, state in network_variates],
            num_observations=int((data.sizes > 0).sum()),
            observation_counts=observation_counts[data_variates].tolist(),
        )
        token_variates = preprocessor._map_tokens(data, vocabulary)
        is_mapped = token_variates >= 0
        point_counts = np.bincount(token_variates[is_mapped], token_counts[is_mapped])
        preprocessor.point_counts = point_counts.astype(np.int64).tolist()
        if data.feature_columns:
            sample = _sample_feature_rows(data, vocabulary, token_variates, point_counts)
            preprocessor.feature_encoder = FeatureEncoder.fit(data, sample, len(point_counts), is_excluded)
            preprocessor.excluded_variates += [
                column.name for column in data.feature_columns if is_excluded(column.name)
            ]
        return preprocessor

    @property
    def feature_channels(self) -> int:
        """The width of a batch's point features, which is 0 if it has none."""
        return self.feature_encoder.out_channels

    @cached_property
    def variate_names(self) -> list[Any]:
        """The distinct variate names, as users know them."""
        return list(dict.fromkeys(self.variates))

    @cached_property
    def name_indices(self) -> np.ndarray:
        """The index of each network variate among the distinct names, `[V]`, in ascending order."""
        indices, _ = pd.factorize(pd.Series(self.variates, dtype=object))
        return indices

    @cached_property
    def is_state(self) -> np.ndarray:
        """Whether each network variate is a state of a categorical variate, `[V]`."""
        return np.array([state is not None for state in self.states])

    @cached_property
    def is_event(self) -> np.ndarray:
        """Whether each network variate had a constant value in training, as every state has, `[V]`."""
        return self.scaler.knots[:, 0] == self.scaler.knots[:, -1]

    @cached_property
    def is_other_state(self) -> np.ndarray:
        """Whether each network variate represents the rare and unseen states of its variate, `[V]`."""
        return np.array([state == OTHER_STATE for state in self.states])

    @cached_property
    def reference_range(self) -> ReferenceRange:
        """The plausible range of each network variate. It is cached because every prediction checks it."""
        series_counts = (
            np.array(self.observation_counts)[self.name_indices] if self.observation_counts else None
        )
        return ReferenceRange.from_scaler(self.scaler, series_counts)

    def transform(self, data: Observations) -> "PreprocessedDataset":
        """Match the variates, states and features of `data` by name, and encode the static columns."""
        vocabulary = Vocabulary.from_data(data)
        static_values = None
        static_features = None
        if self.static_encoder.feature_columns:
            static_values = self.static_encoder.extract_values(self._get_static_table(data))
            static_features = self.static_encoder.encode_values(static_values, self.scaling)
        return PreprocessedDataset(
            preprocessor=self,
            data=data,
            vocabulary=vocabulary,
            token_variates=self._map_tokens(data, vocabulary),
            static_values=static_values,
            static_features=static_features,
            feature_matches=self.feature_encoder.match_columns(data.feature_columns),
        )

    def match_variates(self, data: Observations) -> np.ndarray:
        """Return the index of each of `data.variates` among the distinct training names, or -1."""
        if list(map(str, data.variates)) == list(map(str, self.variate_names)):
            return np.arange(len(self.variate_names))
        return match_names(data.variates, self.variate_names)

    def find_unknown_variates(self, data: Observations) -> np.ndarray:
        """Return the mask of the `data.variates` that are neither inputs nor excluded."""
        return (self.match_variates(data) < 0) & (match_names(data.variates, self.excluded_variates) < 0)

    def _map_tokens(self, data: Observations, vocabulary: Vocabulary) -> np.ndarray:
        """Return the network variate of each token of `data`, or -1."""
        name_indices = self.match_variates(data)
        # Each variate of the data corresponds to the network variates `start:stop`.
        starts = self.name_indices.searchsorted(name_indices, "left")
        stops = self.name_indices.searchsorted(name_indices, "right")
        token_variates = np.where(name_indices < 0, -1, starts)
        token_variates = token_variates.repeat(np.diff(vocabulary.ptr)).astype(np.int32)
        is_categorical = (name_indices >= 0) & (vocabulary.has_states | self.is_state[starts])
        for variate in np.flatnonzero(is_categorical).tolist():
            start = starts[variate]
            stop = stops[variate]
            tokens = vocabulary.get_token_slice(variate)
            if vocabulary.has_states[variate] and self.is_state[start]:
                known_states = cast(list[str], self.states[start:stop])
                state_indices = match_categories(data.states[data.variates[variate]], known_states)
                fallback = stop - 1 if OTHER_STATE in known_states else -1
                token_variates[tokens] = np.where(state_indices >= 0, start + state_indices, fallback)
            elif self.is_state[start] or not self.is_event[start]:
                # The type differs from training. The check of new data rejects any point of this variate.
                token_variates[tokens] = -1
        return token_variates

    def _get_static_table(self, data: Observations) -> pd.DataFrame | None:
        """Return `data.static`, for MEDS data with absent codes added as columns of missing values.

        In MEDS, a static code becomes a column only if some subject has it.
        """
        if not is_meds(data.columns):
            return data.static
        table = pd.DataFrame(index=range(len(data))) if data.static is None else data.static
        present_names = {str(name).casefold() for name in table.columns}
        absent_names = [
            name
            for name in self.static_encoder.missing_indicator_columns
            if name.casefold() not in present_names
        ]
        return table.reindex(columns=[*table.columns, *absent_names])


@dataclass
class PreprocessedDataset:
    """A data set with the preprocessor of one model.

    Points are scaled batch by batch, so memory-mapped data stays on disk.
    """

    preprocessor: Preprocessor
    data: Observations
    vocabulary: Vocabulary
    token_variates: np.ndarray  # the network variate of each token, or -1
    static_values: StaticValues | None
    static_features: np.ndarray | None  # [G, num_features] the encoded static columns
    query_format: QueryFormat = "none"
    feature_matches: list[FeatureMatch] = field(default_factory=list)

    def check_finite(self) -> None:
        """Raise `InputError` now if loading any batch would raise it for a non-finite time or value."""
        for _ in iter_point_chunks(self.data):
            pass

    def load_points(self, index: np.ndarray) -> Points:
        """Return the points of the observations at `index`, with network variates and unscaled values."""
        return self.encode_variates(load_finite_points(self.data, index, bool(self.feature_matches)))

    def encode_variates(self, points: Points) -> Points:
        """Convert the data's variates to network variates, and drop the points of unknown ones."""
        variate = self.token_variates[self.vocabulary.tokenize_points(points)]
        has_states = self.vocabulary.has_states
        value = np.where(has_states[points.variate], 1.0, points.value) if has_states.any() else points.value
        points = points._replace(variate=variate, value=value)
        return points.where(variate >= 0) if (self.token_variates < 0).any() else points

    def encode_features(self, features: np.ndarray | None, variate: np.ndarray) -> np.ndarray | None:
        """Return the `[N, feature_channels]` float32 encoding of the data's stored point `features`.

        `variate` holds their `[N]` network variates. The result is None for a model without point features.
        """
        if not self.feature_matches:
            return None
        assert features is not None
        blocks = [
            encoder.encode_values(column, features[:, matrix_columns], variate)
            for encoder, column, matrix_columns in self.feature_matches
        ]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def build_point_table(self) -> pd.DataFrame:
        """Return the id, time and variate of each point of a known variate.

        For a model with categorical variates, the column `state` holds the state as the data spells it.
        """
        data = self.data
        preprocessor = self.preprocessor
        points = data.get_points(with_features=False)
        tokens = self.vocabulary.tokenize_points(points)
        is_known = self.token_variates[tokens] >= 0
        tokens = tokens[is_known]
        name_indices = preprocessor.name_indices[self.token_variates[tokens]]
        table = {
            "id": data.ids[points.observation[is_known]],
            "time": data.decode_times(points.time[is_known]),
            "variate": pd.Categorical.from_codes(name_indices, preprocessor.variate_names),
        }
        if preprocessor.is_state.any():
            token_states = np.full(len(self.vocabulary), None)
            for variate in np.flatnonzero(self.vocabulary.has_states).tolist():
                token_states[self.vocabulary.get_token_slice(variate)] = data.states[data.variates[variate]]
            table["state"] = token_states[tokens]
        return pd.DataFrame(table)

    def scale_points(self, points: Points, origin: np.ndarray) -> tuple[Points, dict[str, torch.Tensor]]:
        """Return the scaled `points`, with times from each graph's `origin`, and the graphs' attributes."""
        preprocessor = self.preprocessor
        time_scale = preprocessor.time_scaler.time_scale
        scaled_points = points._replace(
            time=(points.time - np.repeat(origin, points.sizes)) / time_scale,
            value=preprocessor.scaler.transform(preprocessor.scaling, points.value, points.variate),
            features=self.encode_features(points.features, points.variate),
        )
        # Rounding errors depend on the magnitude of the raw times, which the shifted times do not show.
        _, last_time = points.get_time_bounds()
        tolerance = compute_tie_tolerance(np.maximum(abs(origin), abs(last_time))) / time_scale
        return scaled_points, {"tolerance": torch.from_numpy(tolerance)}

    def build_batch(
        self, index: np.ndarray, points: Points | None = None, **per_graph: torch.Tensor
    ) -> Batch:
        """Build the scaled batch of the observations at `index`.

        Times are measured from each observation's first point, and divided by the time scale.

        Args:
            index: The observations, which supply the static features and the queries.
            points: Points with network variates, to use instead of the observations' points.
            **per_graph: Further attributes of the batch, with one row for each graph.
        """
        time_scale = self.preprocessor.time_scaler.time_scale
        if points is None:
            points = self.load_points(index)
        first_time, _ = points.get_time_bounds()
        scaled_points, attributes = self.scale_points(points, first_time)
        per_graph |= attributes
        static = None if self.static_features is None else torch.from_numpy(self.static_features[index])

        queries = None if self.query_format == "none" else self.data.select_queries(index)
        if queries is None:
            return to_batch(scaled_points, static=static, **per_graph)
        query_time = (queries.time - first_time[queries.observation]) / time_scale
        queries = queries._replace(time=query_time, start=None)
        if self.query_format == "end":
            last_queries = np.flatnonzero(np.diff(queries.observation, append=-1))
            end = torch.from_numpy(queries.time[last_queries])
            return to_batch(scaled_points, static=static, end=end, **per_graph)
        query_static = self._encode_query_static(index)
        batch = to_batch(scaled_points, static=static, **per_graph)
        return add_query_nodes(batch, queries, static=query_static)

    def _encode_query_static(self, index: np.ndarray) -> torch.Tensor | None:
        """Return the static features at each query, if they include an age that changes between queries."""
        if self.data.births is None:
            return None
        features = self.preprocessor.transform(expand_queries(self.data[index])).static_features
        return None if features is None else torch.from_numpy(features)


def _count_tokens_and_series(data: Observations, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of points of each token, and the number of observations that have each variate."""
    num_variates = len(data.variates)
    token_counts = np.zeros(len(vocabulary), np.int64)
    series_counts = np.zeros(num_variates, np.int64)
    for _, points in iter_point_chunks(data):
        token_counts += np.bincount(vocabulary.tokenize_points(points), minlength=len(vocabulary))
        _, chunk_series_counts = index_series(points.variate, points.observation, num_variates)
        series_counts += chunk_series_counts
    return token_counts, series_counts


def _sample_feature_rows(
    data: Observations, vocabulary: Vocabulary, token_variates: np.ndarray, point_counts: np.ndarray
) -> FeatureSample:
    """Sample the points of each network variate, with a fixed seed, to its part of `MAX_SAMPLED_VALUES`."""
    sampling_rates = MAX_SAMPLED_VALUES / len(point_counts) / point_counts.clip(min=1)
    rng = np.random.default_rng(0)
    row_chunks = []
    variate_chunks = []
    for indices, points in iter_point_chunks(data):
        variate = token_variates[vocabulary.tokenize_points(points)]
        is_sampled = (variate >= 0) & (rng.random(len(variate)) < sampling_rates[variate])
        row_chunks.append(expand_spans(*data.get_spans(indices))[is_sampled])
        variate_chunks.append(variate[is_sampled])
    return FeatureSample(np.concatenate(row_chunks), np.concatenate(variate_chunks))


def _sample_values(data: Observations, point_counts: np.ndarray) -> list[np.ndarray]:
    """Return the values of each variate, subsampled with a fixed seed to its part of `MAX_SAMPLED_VALUES`."""
    num_variates = len(point_counts)
    sampling_rates = MAX_SAMPLED_VALUES / num_variates / point_counts.clip(min=1)
    rng = np.random.default_rng(0)
    variate_chunks = []
    value_chunks = []
    for _, points in iter_point_chunks(data):
        is_sampled = rng.random(len(points.value)) < sampling_rates[points.variate]
        variate_chunks.append(points.variate[is_sampled])
        value_chunks.append(points.value[is_sampled])
    variates = np.concatenate(variate_chunks)
    stops = np.bincount(variates, minlength=num_variates).cumsum()
    sorted_values = np.concatenate(value_chunks)[variates.argsort(kind="stable")]
    return np.split(sorted_values, stops[:-1])
