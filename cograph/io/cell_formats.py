"""Conversion of imputed values to cells with the type and the format of a variate's observed cells."""

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from cograph.io.arrays import match_regex
from cograph.io.parsing.decimal_marks import make_number_pattern

MAX_DECIMALS = 10
MIN_FLOAT_CELLS = 20  # fewer floats may have few decimals by chance
MAX_SAMPLED_CELLS = 1_000
_NUMBER_REGEX = re.compile(
    r"(?P<padding>\s*)(?P<sign>[-+−(]?)(?P<prefix>[^\d.,+−-]*)(?P<inner_sign>[-+−]?)"
    r"(?P<number>[.,]?\d(?:[\d.,'\s]*\d)?)(?P<exponent>[eE][-+]?\d+)?(?P<suffix>[^)]*)\)?\s*"
)


class ObservedCells(NamedTuple):
    """The cells of one variate that are not missing."""

    cells: pd.Series  # as the user's table holds them
    values: np.ndarray  # the parsed numbers, or indices into `states`
    states: list[str]


@dataclass(frozen=True)
class _NumberFormat:
    """The way in which a column of text writes its numbers."""

    decimal_mark: str
    min_decimals: int = 0
    max_decimals: int | None = None  # None writes as many as the value has
    thousands_separator: str = ""
    is_scientific: bool = False
    positive_template: str = "{}"
    negative_template: str = "-{}"

    @classmethod
    def infer(cls, texts: list[str], values: np.ndarray, decimal_mark: str) -> Self | None:
        """Infer the format from a sample of cells and all `values`, or return None if no cell is a number."""
        matches = [match for match in map(_NUMBER_REGEX.fullmatch, texts) if match]
        if not matches:
            return None
        numbers = [match["number"] for match in matches]
        marks = decimal_mark, ".,".replace(decimal_mark, "")
        mark = max(marks, key=lambda mark: match_regex(pa.array(numbers), make_number_pattern(mark)).sum())
        integer_parts, _, fractions = zip(*(number.partition(mark) for number in numbers), strict=True)
        is_scientific = all(match["exponent"] for match in matches)
        min_decimals = min(map(len, fractions))
        max_decimals = max(map(len, fractions)) if is_scientific else _count_decimals(values)
        if max_decimals is not None:
            # One repeated integer, such as 0 in a dry month, says nothing about the other values.
            is_informative = min_decimals or np.ptp(values) > 0
            max_decimals = max(min_decimals, max_decimals) if is_informative else None
        templates: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
        for match in matches:
            is_negative = match["sign"] + match["inner_sign"] not in ("", "+")
            start = match.start("number")
            templates[is_negative][match.string[:start] + "{}" + match.string[match.start("suffix") :]] += 1
        first = matches[0]
        unsigned = first["prefix"] + "{}" + first["suffix"]
        templates[False].setdefault(first["padding"] + unsigned, 0)
        templates[True].setdefault(first["padding"] + "-" + unsigned, 0)
        return cls(
            decimal_mark=mark,
            min_decimals=min_decimals,
            max_decimals=max_decimals,
            thousands_separator=re.sub(r"\d", "", "".join(integer_parts))[:1],
            is_scientific=is_scientific,
            positive_template=templates[False].most_common(1)[0][0],
            negative_template=templates[True].most_common(1)[0][0],
        )

    def format_number(self, value: float) -> str:
        """Return `value` as text."""
        if self.is_scientific:
            number = f"{abs(value):.{self.max_decimals}e}".replace(".", self.decimal_mark)
        else:
            value = value if self.max_decimals is None else round(value, self.max_decimals)
            integer_part, _, fraction = np.format_float_positional(abs(value), trim="-").partition(".")
            fraction = fraction.ljust(self.min_decimals, "0")
            if self.max_decimals is None and self.decimal_mark == "," and len(fraction) == 3:
                fraction += "0"  # three decimals could be parsed as a group of thousands
            number = f"{int(integer_part):,}".replace(",", self.thousands_separator)
            number += self.decimal_mark + fraction if fraction else ""
        return (self.negative_template if value < 0 else self.positive_template).replace("{}", number, 1)


def format_numbers(values: np.ndarray, observed: ObservedCells, decimal_mark: str, unit: str) -> list[Any]:
    """Return `values` as cells like the `observed` ones.

    `decimal_mark` applies unless the observed cells have the other one, and `unit` if none is a number.
    """
    sample = observed.cells.iloc[:: max(len(observed.cells) // MAX_SAMPLED_CELLS, 1)].tolist()
    cell_type = _infer_cell_type(observed.cells)
    if cell_type is bool:
        return (values > 0.5).tolist()
    if cell_type is int:
        dtype = getattr(observed.cells.dtype, "numpy_dtype", observed.cells.dtype)
        limits = np.iinfo(dtype if dtype.kind in "iu" else np.int64)
        return [min(max(round(value), limits.min), limits.max) for value in values.tolist()]
    if cell_type is Decimal:
        return [Decimal(value).quantize(sample[0]) for value in values.tolist()]
    if cell_type is float:
        is_informative = len(observed.values) >= MIN_FLOAT_CELLS and np.ptp(observed.values) > 0
        decimals = _count_decimals(observed.values) if is_informative else None
        return (values if decimals is None else values.round(decimals) + 0.0).tolist()

    texts = [str(cell) for cell in sample]
    if texts and all(text.strip().lower() in ("true", "false") for text in texts):
        word = texts[0].strip()
        change_case = str.upper if word.isupper() else str.lower if word.islower() else str.title
        return [change_case(str(flag)) for flag in (values > 0.5).tolist()]
    number_format = _NumberFormat.infer(texts, observed.values, decimal_mark)
    if number_format is None:
        template = "{}" + unit if unit in ("", "%") else unit + "{}" if unit in "$£¥" else "{} " + unit
        number_format = _NumberFormat(
            decimal_mark, positive_template=template, negative_template="-" + template
        )
    return [number_format.format_number(value) for value in values.tolist()]


def format_states(names: list[str], observed: ObservedCells) -> list[Any]:
    """Return each state in `names` as a cell of that state among `observed`, or else as one of their type."""
    codes, first_rows = np.unique(observed.values.astype(np.int64), return_index=True)
    examples = observed.cells.iloc[first_rows].tolist()
    cell_by_name = {observed.states[code]: cell for code, cell in zip(codes, examples, strict=True)}
    cell_by_folded_name = {name.casefold(): cell for name, cell in cell_by_name.items()}
    cell_type = _infer_cell_type(observed.cells)

    def convert_state(name: str) -> Any:
        if name.casefold() in cell_by_folded_name:
            return cell_by_name.get(name, cell_by_folded_name[name.casefold()])
        if cell_type is bool and name.lower() in ("true", "false", "1", "0"):
            return name.lower() in ("true", "1")
        if cell_type is not str and re.fullmatch(r"-?\d+" if cell_type is int else r"-?\d+(\.\d+)?", name):
            return cell_type(name)
        return name

    cells = {name: convert_state(name) for name in set(names)}
    return [cells[name] for name in names]


def format_plain_numbers(values: np.ndarray, decimal_mark: str) -> list[str]:
    """Return `values` as text with all of their digits and no unit."""
    return list(map(_NumberFormat(decimal_mark).format_number, values.tolist()))


def _infer_cell_type(cells: pd.Series) -> type:
    """Return the Python type of `cells`, which a column of objects or categories has only in its values."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = (cells if len(cells) else cells.cat.categories.to_series()).astype(object)
    if cells.dtype.kind in "biuf":
        return {"b": bool, "i": int, "u": int, "f": float}[cells.dtype.kind]
    if not len(cells):
        return float if cells.dtype == object else str
    types = {"boolean": bool, "integer": int, "decimal": Decimal, "string": str}
    return types.get(pd.api.types.infer_dtype(cells.astype(object)), float)


def _count_decimals(values: np.ndarray) -> int | None:
    """Return the fewest decimals that represent all `values`, or None if `MAX_DECIMALS` do not."""
    for decimals in range(MAX_DECIMALS + 1):
        if (values.round(decimals) == values).all():
            return decimals
    return None
