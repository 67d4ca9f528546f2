"""Formatting of names, numbers and times for plots and the report."""

from typing import Any

import numpy as np
import pandas as pd

MINUS_SIGN = "\N{MINUS SIGN}"


def format_name(name: Any, max_length: int = 30) -> str:
    """Format `name` as one line. A long name is cut in the middle, as names often differ only at the end."""
    text = "".join(char if char.isprintable() else " " for char in str(name))
    if len(text) <= max_length:
        return text
    prefix_length = max_length // 2
    suffix_length = (max_length - 1) // 2
    return f"{text[:prefix_length]}…{text[-suffix_length:]}"


def format_number(value: float) -> str:
    """Format `value` as an integer if its magnitude is from 100 to 1e9, or else with 3 significant digits."""
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
    return text.replace("-", MINUS_SIGN)


def format_signed(value: float) -> str:
    """Format `value` with its sign, and with 2 significant digits if its magnitude is below 10."""
    rounded = value if abs(value) >= 10 else float(f"{value:.2g}")
    prefix = "+" if value > 0 else ""
    return prefix + format_number(rounded)


def format_reading(value: float) -> str:
    """Format a measured value with up to 4 significant digits, as in 101.3 or 7.354."""
    if abs(value) >= 1e3:
        return format_number(value)
    digit_count = 4 if abs(value) >= 1 else 3
    return f"{value:.{digit_count}g}".replace("-", MINUS_SIGN)


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage with 3 significant digits and no exponent."""
    percentage = round(100 * fraction, 9)
    return np.format_float_positional(percentage, 3, fractional=False, trim="-") + "%"


def format_first_time(time: pd.Series) -> str:
    """Format the first element of `time`, without trailing zeros."""
    first_time = time.iloc[0]
    if time.dtype.kind == "f":
        rounded = round(first_time, 3) if abs(first_time) >= 1 else first_time
        return f"{rounded:.13g}"
    text = str(first_time).removeprefix("0 days ")
    return text.rstrip("0") if "." in text else text


def format_variate_count(plotted_count: int, total_count: int) -> str:
    """Return the title suffix of a plot that omits variates, or an empty string if it omits none."""
    return f" ({plotted_count} of {total_count:,} variates)" if plotted_count < total_count else ""
