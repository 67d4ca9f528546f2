"""The schema that `read` infers, with which later tables are parsed in the same way."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

# The kinds of a variate, a point feature, a static column or a target. Model files store these values.
NUMBER = "number"
QUANTITY = "amount"  # a number with its unit in the same cell, such as "61.5 kg"
CATEGORY = "category"
EVENT = "event"  # a variate with times but no values
DATE = "date"
LIST = "list"  # a point feature with a list of numbers in each cell, whose spec has their "length"
UNUSED = "unused"

# The values of the `time_unit` option. Model files store them too.
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SPREADSHEET_UNIT = "excel"  # days since 30 December 1899

# A "kind" and, where they apply, a "unit", "dayfirst", and the "spellings" of categories such as 250.00.
# The spec of a time column has a `TimeKind`, and may have "zoned", the "zone" in its name, "yearfirst",
# "stamps" (20240131) and "hhmm" (1430).
ColumnSpec = dict[str, Any]


@dataclass
class Schema:
    """The column types and parsing conventions of one call of `read`.

    It is stored as JSON in `Observations.columns["schema"]` and in model files, so the field names are part
    of the file format.

    Attributes:
        options: The parsing options that the user set, such as the encoding.
        variates: The spec of each variate.
        features: The spec of each point feature.
        static: The spec of each static column.
        targets: The spec of each target.
        times: The specs of the time columns, under `"events"`, `"prediction_time"` and `"start_time"`.
        marks: The decimal marks that were seen in files with each separator.
        timeless: The static columns that came from events with no time.
        age: The static column that was computed from the time of birth.
        recording: The id that was generated for an events table with no id column.
        varying_target: The table, `"events"` or `"labels"`, in which the target varied over time.
        event_flag: A target that is plainly a duration, and the column that flags its event.
        dropped_rare: Whether rare variates were dropped to stay within `MAX_VARIATES`.
    """

    options: dict[str, Any] = field(default_factory=dict)
    variates: dict[str, ColumnSpec] = field(default_factory=dict)
    features: dict[str, ColumnSpec] = field(default_factory=dict)
    static: dict[str, ColumnSpec] = field(default_factory=dict)
    targets: dict[str, ColumnSpec] = field(default_factory=dict)
    times: dict[str, ColumnSpec] = field(default_factory=dict)
    marks: dict[str, str] = field(default_factory=dict)
    timeless: list[str] = field(default_factory=list)
    age: str | None = None
    recording: str | None = None
    varying_target: str | None = None
    event_flag: list[str] = field(default_factory=list)
    dropped_rare: bool = False

    @classmethod
    def from_dict(cls, serialized: dict[str, Any] | None) -> Self:
        """Build a schema from its serialized form, ignoring unknown keys."""
        field_names = {schema_field.name for schema_field in fields(cls)}
        return cls(**{name: value for name, value in (serialized or {}).items() if name in field_names})

    def to_dict(self) -> dict[str, Any]:
        """Return the non-empty fields as a JSON-serializable dict."""
        return {name: value for name, value in vars(self).items() if value}

    @property
    def describes_events(self) -> bool:
        """Whether the schema covers an events table. Models of format 1 or fitted on arrays have none."""
        return "events" in self.times

    def get_decimal_mark(self, separator: str) -> str | None:
        """Return the decimal mark to assume in a file with `separator`, or None if it is undetermined."""
        marks = self.options.get("decimal") or self.marks.get(separator, "")
        return marks if len(marks) == 1 else None
