"""Reading tables as `Observations`, and writing CSV files.

`reader.read` runs three steps:

1. `sources` loads each file, directory or data frame as a `Table`, which can locate a cell for an error.
2. `events` converts the events table to packed points, using `variates`, `values` and `parsing`.
3. `join` adds the labels, the groups, the splits and the static features by id.

Every table carries the `ReadContext` of the call. It holds the options, the `Schema` of a model's training
data, and the `Schema` that this call infers. `schema_enforcement` compares the two schemas afterwards.

Terms used in this package:

- The *role* of a table is events, labels, static or queries. That of a column is id, time, variate or value.
- A *key* is the normalized text by which an id or a name is matched.
- A *spec* is the schema's entry for one column or variate.
- A *state* is a category of a categorical variate.
- A *count* is an entry of `Observations.counts`, which reports merged and dropped data. Prepared data sets
  store these entries, so their wording is fixed.
"""

from cograph.io.parsing.names import match_names
from cograph.io.queries import Queries, read_queries, read_query_times
from cograph.io.query_grid import regular_queries
from cograph.io.reader import read
from cograph.io.schema_enforcement import conform
from cograph.io.sources.meds import is_meds
from cograph.io.summary import describe
from cograph.io.writer import write_csv

__all__ = [
    "Queries",
    "conform",
    "describe",
    "is_meds",
    "match_names",
    "read",
    "read_queries",
    "read_query_times",
    "regular_queries",
    "write_csv",
]
