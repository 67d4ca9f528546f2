"""The join of events, labels, groups and static features by id."""

from typing import Any

import numpy as np
import pandas as pd

from cograph.data import Points
from cograph.data.limits import MAX_STATIC_FEATURES, check_limit
from cograph.data.queries import BirthTimes
from cograph.data.store import HELD_OUT_SPLIT, ObservationStore
from cograph.errors import InputError, format_names
from cograph.io.context import ReadContext
from cograph.io.labels import LabelReader
from cograph.io.lookup import TableSet
from cograph.io.parsing.names import decode_keys, match_keys
from cograph.io.sources.meds import BIRTH_CODE
from cograph.io.splits import match_splits, select_splits
from cograph.io.static import read_static_features
from cograph.io.table import Table
from cograph.io.text import fold_name


class TableJoin:
    """A join that selects the ids of the queries, or else of the labels, or else of all tables.

    Args:
        tables: The tables of the `read` call.
        target_names: The target columns.
        has_outcomes: Whether the labels have columns other than ids and times. The targets must then exist.
        splits: The ids and their splits, or None.
        context: The state of the `read` call.

    Attributes:
        all_ids: The ids of `points`: those of the events, followed by those that only other tables have.
        selected_indices: The indices into `all_ids` of the observations in the result.
        selected_ids: The ids of those observations.
        splits: The split of each of `all_ids`, or None.
        y: The labels, or None.
        queries: The queries, with indices into `all_ids`, or None.
    """

    def __init__(
        self,
        tables: TableSet,
        target_names: list[str],
        has_outcomes: bool,
        splits: Table | None,
        context: ReadContext,
    ) -> None:
        self.tables = tables
        self.events = tables.events
        self.context = context
        self.all_ids = np.concatenate([self.events.ids, self._find_ids_without_events()])
        self.splits = None if splits is None else match_splits(splits, self.all_ids)
        candidate_indices = self._select_candidates()

        label_reader = LabelReader(tables, self.all_ids, candidate_indices, has_outcomes, context)
        self.y = label_reader.read_labels(target_names)
        self.queries = label_reader.queries
        self.selected_indices = candidate_indices
        if self.queries is not None:
            self.selected_indices = candidate_indices[np.isin(candidate_indices, self.queries.observation)]
        self.selected_ids = self.all_ids[self.selected_indices]
        if not len(self.selected_ids):
            candidate_ids = format_names(self.all_ids[candidate_indices])
            raise InputError(f"{self.events.name} has no label for {candidate_ids}. Check the ids.")
        empty_count = (self.selected_indices >= len(self.events.ids)).sum()
        context.add_count("ids with no events, kept as empty observations", empty_count)
        reason = f"observations with no {'query' if tables.queries else 'label'}, left out"
        context.add_count(reason, len(self.all_ids) - len(self.selected_ids))

        self.points = _append_empty_observations(self.events.points, len(self.all_ids) - len(self.events.ids))
        self.births: BirthTimes | None = None
        if label_reader.has_cutoff_times:
            self._drop_points_after_cutoff()

    def _find_ids_without_events(self) -> np.ndarray:
        """Return the ids to add as empty observations, from the queries, the labels or the static table."""
        events = self.events
        primary_table = self.tables.queries or self.tables.labels
        new_ids = (
            primary_table.find_unmatched_ids(events.ids, events.name) if primary_table else events.ids[:0]
        )
        if not self.tables.static:
            return new_ids
        static_ids = self.tables.static.find_unmatched_ids(np.concatenate([events.ids, new_ids]), events.name)
        if not primary_table:
            return static_ids
        self.context.add_count("ids in the static table alone, left out", len(static_ids))
        return new_ids

    def _select_candidates(self) -> np.ndarray:
        """Return indices into `all_ids`, in the order of the queries table, or else ascending."""
        if self.tables.queries:
            indices = match_keys(self.tables.queries.ids, self.all_ids)
        elif self.tables.labels:
            indices = np.sort(match_keys(self.tables.labels.ids, self.all_ids))
        else:
            indices = np.arange(len(self.all_ids))
        if not len(indices):
            raise InputError(f"{self.events.name} has column names and no rows.")
        return indices

    def _drop_points_after_cutoff(self) -> None:
        late_mask = np.asarray(self.points.time) > self._compute_end_times()[self.points.observation]
        self.context.add_count("events after the prediction time, left out", late_mask.sum())
        if late_mask.any():
            self.points = self.points.where(~late_mask)

    def _compute_end_times(self) -> np.ndarray:
        """Return for each of `all_ids` the time of its last query, or else of its last point, or NaN."""
        if self.queries is None:
            _, last_times = self.points.get_time_bounds()
            return np.where(self.points.sizes > 0, last_times, np.nan)
        end_times = np.full(len(self.all_ids), np.nan)
        np.fmax.at(end_times, self.queries.observation, self.queries.time)
        return end_times

    def read_groups(self, column: str | None, required: bool) -> np.ndarray | None:
        """Return the group of each selected observation. Unless `required`, an invalid column gives None."""
        tables = self.tables
        try:
            reference = tables.find_column(column) if column else None
            if reference:
                return reference.keyed_table.read_groups(reference.column, self.selected_ids)
            if column is None or fold_name(column) in map(fold_name, tables.get_prepared_names("group")):
                return tables.take_prepared_values(
                    self.events.groups, self.selected_indices, self.all_ids, "group"
                )
            raise tables.make_missing_column_error(column, "group")
        except InputError:
            if required:
                raise
            return None

    def read_features(self) -> pd.DataFrame:
        """Return the static features of the selected observations, from the events and the static table."""
        context = self.context
        static_table = self.tables.static
        event_columns: dict[str, Any] = {}
        if self.events.static is not None:
            selected_rows = self.events.static.reindex(self.selected_indices).reset_index(drop=True)
            event_columns = dict(selected_rows.items())
        table_names = static_table.data_columns if static_table else []
        if self.events.births is not None or context.training_schema.age:
            event_columns |= self._compute_age_column(set(map(fold_name, [*event_columns, *table_names])))
        excluded_names = set(context.select_excluded("static columns", [*event_columns, *table_names]))
        dropped_names = excluded_names.union(table_names)  # the static table overrides the events
        if self.births and self.births.column in dropped_names:
            self.births = None
        event_features = pd.DataFrame(
            {name: values for name, values in event_columns.items() if name not in dropped_names}
        )
        if not static_table:
            return event_features

        check_limit(MAX_STATIC_FEATURES, len(table_names), "static columns", "Use fewer columns.")
        has_queries = bool(self.queries or context.training_schema.varying_target)
        input_names = [name for name in table_names if name not in excluded_names]
        table_features = read_static_features(static_table, input_names, self.selected_ids, has_queries)
        if not len(event_features.columns):
            return table_features
        return pd.concat([event_features, table_features], axis="columns")

    def _compute_age_column(self, existing_names: set[str]) -> dict[str, np.ndarray]:
        """Return the age at each observation's end time, by column name, and set `births`."""
        births = self.events.births
        schema = self.context.schema
        training_name = self.context.training_schema.age
        if births is None:  # there are no birth events, or a prepared data set already has the ages
            name = training_name or ""
            if fold_name(name) in existing_names:
                return {}
            return {name: np.full(len(self.selected_indices), np.nan)}
        name = f"{births.column} from {BIRTH_CODE}" if births.column in existing_names else births.column
        schema.age = schema.age or training_name or name
        birth_times = np.pad(births.time, (0, len(self.all_ids) - len(births.time)), constant_values=np.nan)
        self.births = BirthTimes(schema.age, birth_times, births.unit)
        end_times = self._compute_end_times()[self.selected_indices]
        return {schema.age: self.births.compute_ages(self.selected_indices, end_times)}

    def build_observations(
        self, groups: np.ndarray | None, features: pd.DataFrame, columns: dict[str, Any]
    ) -> ObservationStore:
        """Return the selected observations as a view of all of them, so that no points are copied."""
        events = self.events
        # An unselected observation gets the metadata of row 0, which the view never exposes.
        metadata_index = np.zeros(len(self.all_ids), np.int64)
        metadata_index[self.selected_indices] = np.arange(len(self.selected_indices))
        ids = decode_keys(self.selected_ids, events.has_text_ids)
        split_index = select_splits(
            None if self.splits is None else self.splits[self.selected_indices], self.context
        )
        if self.splits is not None:
            held_out_count = (self.splits[self.selected_indices[split_index]] == HELD_OUT_SPLIT).sum()
            self.context.add_count(
                f"observations in the split {HELD_OUT_SPLIT}, which no fit uses", held_out_count
            )
        data = ObservationStore(
            self.points,
            ids[metadata_index],
            events.variates,
            y=self.y if self.y is None or self.queries else self.y[metadata_index],
            queries=self.queries,
            births=self.births,
            static=features.take(metadata_index) if len(features.columns) else None,
            groups=None if groups is None else groups[metadata_index],
            splits=self.splits,
            states=events.states,
            feature_columns=events.feature_columns,
            time_kind=events.time_kind,
            zones=events.zones,
            columns=columns,
            counts=self.context.counts,
        )
        return data.index_select(self.selected_indices[split_index])


def _append_empty_observations(points: Points, count: int) -> Points:
    """Return `points` followed by `count` empty observations, without copying the columns."""
    return points._replace(ptr=np.pad(points.ptr, (0, count), "edge")) if count else points
