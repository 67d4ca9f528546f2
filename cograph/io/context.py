"""The state of one call of `read`: its options, its schemas, and the counts of merged and dropped data."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from cograph.errors import InputError, format_names
from cograph.io.parsing.zone_names import try_parse_zone
from cograph.io.schema import CATEGORY, SPREADSHEET_UNIT, TICKS_PER_SECOND, UNUSED, ColumnSpec, Schema
from cograph.io.text import fold_name, format_option, normalize_text

# The names that are tried for each column role, in order.
DEFAULT_COLUMN_NAMES = {
    "id": ("id", "subject_id"),
    "time": ("time",),
    "variate": ("variate",),
    "value": ("value", "numeric_value"),
}
MEDS_COLUMN_NAMES = DEFAULT_COLUMN_NAMES | {
    "id": ("subject_id", "id"),
    "variate": ("code",),
    "value": ("numeric_value", "value"),
}


def to_name_list(names: Any) -> list[str]:
    """Convert None, one name or an iterable of names to a list of strings."""
    if names is None:
        return []
    return [str(names)] if isinstance(names, str | Real) else list(map(str, names))


def _validate_timezone(timezone: Any) -> str:
    zone = try_parse_zone(str(timezone))
    if zone is None:
        raise InputError(
            f"{format_option('timezone')} must be a name such as 'Europe/Berlin' or an offset such as "
            f"'+02:00'; got {timezone!r}."
        )
    return zone


def _validate_time_unit(time_unit: Any) -> str:
    if time_unit not in (*TICKS_PER_SECOND, SPREADSHEET_UNIT):
        raise InputError(
            f"{format_option('time_unit')} must be one of {format_names(TICKS_PER_SECOND)}, or "
            f"{SPREADSHEET_UNIT!r} for the serial dates of a spreadsheet; got {time_unit!r}."
        )
    return time_unit


def _validate_replacements(replacements: Any) -> dict[str, float]:
    """Return the `replace` option with lowercased keys and float values."""
    if isinstance(replacements, Mapping):
        with suppress(TypeError, ValueError):
            numbers = {
                normalize_text(str(text)).lower(): float(value) for text, value in replacements.items()
            }
            if all(map(math.isfinite, numbers.values())):
                return numbers
    raise InputError(
        "Each entry of --replace must give a finite number to a text, as in --replace Low=40 "
        f"(replace={{'Low': 40}} in Python); got {replacements!r}. For missing values, use "
        f"{format_option('gaps')}."
    )


class ReadContext:
    """The options and the mutable state that all tables of one call of `read` share.

    An explicit option overrides the training schema, which overrides inference from the cells.

    Args:
        **options: The keyword arguments of `read`.

    Attributes:
        options: The options that are not None.
        training_schema: The schema from the `schema` option. It is empty without that option.
        schema: The schema that this call infers.
        from_training: Whether the column names come from a model's `columns_` and not from the user.
        column_names: The requested names of the id, time, variate and value columns.
        na_values: The lowercased missing-value markers from the `gaps` option and the training schema.
        categorical_names: The folded names from the `categories` option.
        keep_names: The folded names from the `keep` option.
        excluded_names: The folded names of the columns and variates that must not be inputs.
        seen_names: The folded names of all columns and variates, to detect a misspelled option value.
        keeps_duplicates: Whether repeated readings stay unmerged, for a stream that merges them later.
        head_decimal_marks: A cache of the decimal marks in a table's first rows, by its name and separator.
    """

    def __init__(self, **options: Any) -> None:
        self.options = {name: value for name, value in options.items() if value is not None}
        self.training_schema = Schema.from_dict(options.get("schema"))
        self.from_training = bool(options.get("remembered"))
        self.column_names = {role: to_name_list(options.get(role)) for role in DEFAULT_COLUMN_NAMES}
        for role in ("id", "variate", "value"):
            if len(self.column_names[role]) > 1:
                hint = " For several values in each row, use a wide table." if role == "value" else ""
                raise InputError(
                    f"{format_option(role)} takes one column; got {format_names(self.column_names[role])}."
                    f"{hint}"
                )
        self.decimal = options.get("decimal")
        self.dayfirst = options.get("dayfirst")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{format_option('decimal')} must be '.' or ','; got {self.decimal!r}.")

        parsing_options = self._merge_parsing_options()
        self.schema = Schema(parsing_options)
        self.encoding: str = parsing_options.get("encoding", "utf-8")
        self.na_values = {normalize_text(marker).lower() for marker in parsing_options.get("gaps", [])}
        self.categorical_names = self.get_folded_names("categories")
        self.keep_names = self.get_folded_names("keep")
        self.excluded_names: set[str] = set()
        self.seen_names: set[str] = set()
        self.keeps_duplicates = False
        self.head_decimal_marks: dict[tuple[str, str], str] = {}
        self._counts: dict[str, int] = {}
        self._counted_names: dict[str, list[Any]] = {}
        self._training_names: dict[str, dict[str, str]] = {}

    def _merge_parsing_options(self) -> dict[str, Any]:
        """Override the training schema's options by the explicit ones. `gaps` and `replace` accumulate."""
        merged = dict(self.training_schema.options)
        for name in ("encoding", "decimal", "sheet"):
            if name in self.options:
                merged[name] = self.options[name]
        if "dayfirst" in self.options:
            merged.pop("yearfirst", None)
        for name in ("dayfirst", "yearfirst", "single", "header"):
            if name in self.options:
                merged[name] = bool(self.options[name])
        if "timezone" in self.options:
            merged["timezone"] = _validate_timezone(self.options["timezone"])
        if "time_unit" in self.options:
            merged["time_unit"] = _validate_time_unit(self.options["time_unit"])
        if "names" in self.options:
            merged["names"] = to_name_list(self.options["names"])
        if "replace" in self.options:
            merged["replace"] = merged.get("replace", {}) | _validate_replacements(self.options["replace"])
        markers = [*merged.get("gaps", []), *to_name_list(self.options.get("gaps"))]
        if markers:
            merged["gaps"] = list(dict.fromkeys(markers))
        return merged

    @property
    def timezone(self) -> str | None:
        """The zone of dates that state none."""
        return self.schema.options.get("timezone")

    @property
    def time_unit(self) -> str | None:
        """The unit of numeric times."""
        return self.schema.options.get("time_unit")

    @property
    def replacements(self) -> dict[str, float]:
        """The number that each lowercased text of the `replace` option stands for."""
        return self.schema.options.get("replace", {})

    @cached_property
    def na_numbers(self) -> np.ndarray:
        """The markers in `na_values` that are numbers, as floats."""
        numbers = []
        for marker in self.na_values:
            with suppress(ValueError, FloatingPointError), np.errstate(over="raise"):
                number = float(marker.replace(",", ".").replace("−", "-"))
                numbers.append(number)
                if number % 1:
                    numbers.append(float(np.float32(number)))  # Parquet may store it as float32
        return np.array(numbers)

    @property
    def header_names(self) -> set[str]:
        """The folded column names that identify a header row."""
        name_lists = *self.column_names.values(), *DEFAULT_COLUMN_NAMES.values(), *MEDS_COLUMN_NAMES.values()
        return {fold_name(name) for names in name_lists for name in names}

    def get_folded_names(self, *option_names: str) -> set[str]:
        """Return the folded names that the options `option_names` list."""
        return {fold_name(name) for option in option_names for name in to_name_list(self.options.get(option))}

    def get_column_name(self, role: str) -> str:
        """Return the requested name of the column with `role`, or else its default name."""
        return self.column_names[role][-1] if self.column_names[role] else role

    def get_spec(self, section: str, name: str) -> ColumnSpec:
        """Return the spec that training or the `categories` option prescribes for `name`, or `{}`.

        `section` is a field of `Schema`: `"variates"`, `"features"`, `"static"` or `"targets"`.
        """
        specs = getattr(self.training_schema, section)
        spec = specs.get(self.get_training_name(section, name), {})
        if section == "targets" and len(specs) == 1:  # new labels may use another column name
            spec = next(iter(specs.values()))
        if spec.get("kind") == UNUSED and fold_name(name) in self.keep_names:
            spec = {}
        if self.categorical_names and fold_name(name) in self.categorical_names:
            return spec | {"kind": CATEGORY}
        return spec

    def get_training_name(self, section: str, name: str) -> str:
        """Return `name` in the letter case that it has in `section` of the training schema."""
        specs = getattr(self.training_schema, section)
        if name in specs or not specs:
            return name
        if section not in self._training_names:
            self._training_names[section] = {fold_name(spec_name): spec_name for spec_name in specs}
        return self._training_names[section].get(fold_name(name), name)

    def is_categorical(self, name: str) -> bool:
        """Return whether training or the `categories` option declares `name` categorical."""
        sections = self.training_schema.variates, self.training_schema.static, self.training_schema.targets
        was_categorical = any(specs.get(name, {}).get("kind") == CATEGORY for specs in sections)
        return was_categorical or fold_name(name) in self.categorical_names

    def select_excluded(self, description: str, names: Iterable[Any]) -> list[Any]:
        """Return the `names` that must not be inputs, and count them under `description`."""
        folded_names = {name: fold_name(name) for name in names}
        self.seen_names.update(folded_names.values())
        excluded = [
            name
            for name, folded_name in folded_names.items()
            if folded_name in self.excluded_names and folded_name not in self.keep_names
        ]
        reason = f"{description} not used as inputs, being the target, the group or ignored"
        self.add_named_count(reason, excluded)
        return excluded

    def add_count(self, reason: str, count: int | np.integer) -> None:
        """Add `count` to the entry `reason` of `counts`. A count of 0 creates no entry."""
        if count:
            self._counts[reason] = self._counts.get(reason, 0) + int(count)

    def add_counts(self, counts: dict[str, int]) -> None:
        """Add the `counts` of another context or data set."""
        for reason, count in counts.items():
            self.add_count(reason, count)

    def add_named_count(self, reason: str, names: Iterable[object]) -> None:
        """Count `names` under `reason`. The key of the entry lists the first few of them."""
        names = list(names)
        if names:
            self._counted_names.setdefault(reason, []).extend(names)

    @property
    def counts(self) -> dict[str, int]:
        """The merged and dropped data so far, as `{reason: count}`."""
        named_counts = {
            f"{reason} ({format_names(names)})": len(names) for reason, names in self._counted_names.items()
        }
        return named_counts | self._counts
