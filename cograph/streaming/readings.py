"""Conversion between `Observations` and the readings of single ids, whose encoding no update affects."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from cograph.data import Observations, Points
from cograph.data.point_features import FeatureColumn
from cograph.data.queries import BirthTimes, get_age_unit
from cograph.data.zones import TimeZones
from cograph.inference.model import FittedModel
from cograph.io.duplicates import merge_duplicates
from cograph.io.schema import Schema
from cograph.streaming.backend import Arrays, IdAttributes, IdUpdate

FEATURE_PREFIX = "feature:"


class ReadingConverter:
    """Converts for one model.

    Readings are `Arrays` with a row for each point: `time`, `variate` (an index into the model's variates),
    `value`, and where they apply `state` (a name), `utc_offset`, and one array for each point feature.
    """

    def __init__(self, model: FittedModel[Any]) -> None:
        self.model = model
        self.preprocessor = model.preprocessor
        self.time_kind: Any = model.preprocessor.time_scaler.time_kind
        self.age_column = Schema.from_dict(model.schema.get("schema")).age

    def split_points(self, data: Observations) -> list[Arrays]:
        """Return the readings of each observation, without those of variates that the model lacks."""
        name_indices = self.preprocessor.match_variates(data)
        points = data.get_points()
        points = points.where(name_indices[points.variate] >= 0)
        columns = {"time": points.time, "variate": name_indices[points.variate], "value": points.value}
        if self.preprocessor.is_state.any() or data.states:
            states = np.full(len(points.time), None)
            for name, state_names in data.states.items():
                rows = np.flatnonzero(points.variate == data.variates.index(name))
                states[rows] = np.array(state_names, object)[points.value[rows].astype(np.int64)]
            columns["state"] = states
            columns["value"] = np.where(pd.isna(states), points.value, 0.0)
        if data.zones is not None:
            columns["utc_offset"] = data.zones.get_utc_offsets(data.rows[points.observation], points.time)
        feature_encoder = self.preprocessor.feature_encoder
        matches = feature_encoder.match_columns(data.feature_columns) if len(points.time) else []
        for encoder, feature, matrix_columns in matches:
            assert points.features is not None
            values = points.features[:, matrix_columns]
            if feature.categories is not None:
                codes = np.nan_to_num(values[:, 0], nan=-1).astype(np.int64)
                values = np.array([*feature.categories, None], object)[codes]
            elif feature.length is None:
                values = values[:, 0]
            columns[FEATURE_PREFIX + encoder.column.name] = values
        return split_readings(columns, points.ptr)

    def split_attributes(self, data: Observations) -> list[IdAttributes]:
        """Return the attributes of each observation."""
        table = pd.DataFrame(index=range(len(data))) if data.static is None else data.static
        names = {name.casefold(): name for name in self.preprocessor.static_encoder.columns}
        columns = {
            names[str(name).casefold()]: column.astype(object).where(column.notna(), None).tolist()
            for name, column in table.items()
            if str(name).casefold() in names
        }
        birth_times = np.full(len(data), np.nan) if data.births is None else data.births.time[data.rows]
        zone = None if data.zones is None else data.zones.name
        if zone is not None and zone.startswith(("UTC+", "UTC-")):  # a later update may have another offset
            zone = None
        return [
            IdAttributes(
                static={name: values[index] for name, values in columns.items()},
                birth_time=None if np.isnan(birth_time) else birth_time,
                zone=zone,
            )
            for index, birth_time in enumerate(birth_times.tolist())
        ]

    def build_observations(
        self, updates: Sequence[IdUpdate], histories: Sequence[Arrays] | None = None
    ) -> Observations:
        """Return what `cograph.read` gives for the ids of `updates`, which have one time zone.

        Their readings are `histories`, or else all that their states hold.
        """
        keys = [update.key for update in updates]
        attributes = [update.attributes for update in updates]
        if histories is None:
            histories = [update.state.readings for update in updates]
        columns = concatenate_readings([self._create_empty_columns(), *histories])
        observation_index = np.repeat(np.arange(len(keys)), [len(history["time"]) for history in histories])
        variates = self.preprocessor.variate_names
        variate = columns["variate"]
        value = columns["value"].copy()
        states = {}
        is_state = np.zeros(len(variates), bool)
        if "state" in columns:
            is_state[variate[pd.notna(columns["state"])]] = True
        for index in np.flatnonzero(is_state).tolist():
            rows = np.flatnonzero(variate == index)
            value[rows], names = pd.factorize(columns["state"][rows], sort=True)
            states[variates[index]] = names.tolist()
        feature_columns, features = _encode_features(columns)
        points = Points.pack(observation_index, columns["time"], variate, value, len(keys), features)
        points = merge_duplicates(points, is_state, feature_columns).points

        zones = None
        if attributes and attributes[0].zone is not None:
            zones = TimeZones(attributes[0].zone)
        elif "utc_offset" in columns:
            zones = TimeZones.from_rows(observation_index, columns["time"], columns["utc_offset"])
        static, births = self._build_static(attributes, points)
        return Observations(
            points,
            np.array(keys, object),
            variates,
            static=static,
            births=births,
            states=states,
            feature_columns=feature_columns,
            time_kind=self.time_kind,
            zones=zones,
            columns=self.model.schema,
        )

    def _create_empty_columns(self) -> Arrays:
        """Return readings with no rows that have the model's point features."""
        columns = create_empty_readings()
        for encoder in self.preprocessor.feature_encoder.encoders:
            name, length, categories = encoder.column
            shape = (0,) if length is None else (0, length)
            columns[FEATURE_PREFIX + name] = np.zeros(shape, np.float64 if categories is None else object)
        return columns

    def _build_static(
        self, attributes: Sequence[IdAttributes], points: Points
    ) -> tuple[pd.DataFrame | None, BirthTimes | None]:
        encoder = self.preprocessor.static_encoder
        if not encoder.columns:
            return None, None
        columns = {
            name: np.array([item.static.get(name) for item in attributes], object) for name in encoder.columns
        }
        if self.age_column not in columns or all(item.birth_time is None for item in attributes):
            return pd.DataFrame(columns, dtype=object), None
        birth_times = np.array([item.birth_time for item in attributes], np.float64)
        births = BirthTimes(self.age_column, birth_times, get_age_unit(self.time_kind))
        _, last_time = points.get_time_bounds()
        columns[self.age_column] = births.compute_ages(np.arange(len(attributes)), last_time)
        return pd.DataFrame(columns, dtype=object), births


def create_empty_readings() -> Arrays:
    """Return readings with no rows."""
    return {"time": np.zeros(0), "variate": np.zeros(0, np.int64), "value": np.zeros(0)}


def take_readings(readings: Arrays, index: np.ndarray | slice) -> Arrays:
    """Return the rows at `index`."""
    return {name: column[index] for name, column in readings.items()}


def split_readings(readings: Arrays, ptr: np.ndarray) -> list[Arrays]:
    """Return the rows between each two consecutive entries of `ptr`."""
    return [take_readings(readings, slice(start, stop)) for start, stop in pairwise(ptr.tolist())]


def concatenate_readings(parts: Sequence[Arrays]) -> Arrays:
    """Return the rows of all `parts`. One without `state` or `utc_offset` has no states, or is in UTC."""
    parts = [part for part in parts if len(part["time"])] or parts[:1]
    names = parts[0].keys()
    if all(part.keys() == names for part in parts):
        return {name: np.concatenate([part[name] for part in parts]) for name in names}
    fill_values = {"state": None, "utc_offset": 0.0}
    return {
        name: np.concatenate(
            [part[name] if name in part else np.full(len(part["time"]), fill_values[name]) for part in parts]
        )
        for name in dict.fromkeys(name for part in parts for name in part)
    }


def _encode_features(columns: Arrays) -> tuple[list[FeatureColumn], np.ndarray | None]:
    """Return the layout and the matrix of the point features among `columns`."""
    feature_columns = []
    blocks = []
    for key, values in columns.items():
        if not key.startswith(FEATURE_PREFIX):
            continue
        name = key.removeprefix(FEATURE_PREFIX)
        if values.dtype == object:
            codes, categories = pd.factorize(values, sort=True)
            feature_columns.append(FeatureColumn(name, categories=categories.tolist()))
            blocks.append(np.where(codes < 0, np.nan, codes))
        else:
            feature_columns.append(FeatureColumn(name, values.shape[1] if values.ndim > 1 else None))
            blocks.append(values)
    return feature_columns, np.column_stack(blocks) if blocks else None
