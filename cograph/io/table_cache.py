"""A cache of the source tables of some `Observations`, so that a model can parse them with its schema."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import pyarrow as pa

from cograph.io.arrays import is_text
from cograph.io.context import ReadContext
from cograph.io.prepared import PreparedSource
from cograph.io.table import Table

if TYPE_CHECKING:
    from cograph.data import Observations

TablesByRole = dict[str, Any]  # a `Table` for each role and for "splits". The events may be prepared.
MAX_CACHED_BYTES = 1 << 26  # larger tables are released, since they take more memory than their points


class ParseResult(NamedTuple):
    """The observations that the cached tables give with a model's `columns_`."""

    columns: dict[str, Any]
    data: "Observations"


@dataclass
class TableCache:
    """The loaded tables of one call of `read`, which is stored as `Observations.source`."""

    tables: TablesByRole
    options: dict[str, Any]  # the explicit options of that call
    counts: dict[str, int]  # the counts from loading the tables
    last_result: ParseResult | None = None

    @classmethod
    def try_create(
        cls, tables: TablesByRole, context: ReadContext, file_roles: Collection[str]
    ) -> Self | None:
        """Cache `tables`, or return None if they exceed `MAX_CACHED_BYTES`.

        `file_roles` are the roles of the tables that were loaded from disk. The others are copied.
        """
        arrow_tables = [table.arrow for table in tables.values() if isinstance(table, Table)]
        may_be_too_large = sum(arrow.get_total_buffer_size() for arrow in arrow_tables) > MAX_CACHED_BYTES
        # `nbytes` is slower, but excludes the parts of the buffers that lie outside a sliced frame.
        if may_be_too_large and sum(arrow.nbytes for arrow in arrow_tables) > MAX_CACHED_BYTES:
            return None
        cached_tables = {
            role: table if role in file_roles else _copy_non_text_columns(table)
            for role, table in tables.items()
        }
        return cls(cached_tables, context.options, context.counts)

    def bind_context(self, context: ReadContext) -> TablesByRole:
        """Return the tables with `context` attached, and add the counts from loading to it."""
        context.add_counts(self.counts)
        return {
            role: table if isinstance(table, PreparedSource) else replace(table, context=context)
            for role, table in self.tables.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle as None, so that a pickle of `Observations` contains no excluded rows or columns."""
        return type(None), ()


def _copy_non_text_columns(table: Table) -> Table:
    """Copy the columns that may share memory with a data frame that the caller modifies later."""
    columns = [
        cells if is_text(cells) or not len(cells) else pa.concat_arrays(cells.chunks)
        for cells in table.arrow.itercolumns()
    ]
    return replace(table, arrow=pa.table(columns, table.columns))
