"""Parsing of duration parameters, such as a horizon."""

from datetime import timedelta

import numpy as np
import pytest

from cograph import InputError
from cograph.io.parsing.durations import parse_duration


@pytest.mark.parametrize("horizon", [24, 24.0, "24", np.int32(24)])
def test_number_requires_numeric_times(horizon):
    assert parse_duration(horizon, "number", "horizon") == 24
    with pytest.raises(InputError, match="needs a unit, as in '24h'"):
        parse_duration(horizon, "date", "horizon")


@pytest.mark.parametrize("horizon", ["24h", "1d", "1 day", "24:00:00", timedelta(1), np.timedelta64(1, "D")])
def test_duration_with_a_unit_requires_dates_or_elapsed_times(horizon):
    assert (
        parse_duration(horizon, "date", "horizon") == parse_duration(horizon, "elapsed", "horizon") == 86_400
    )
    with pytest.raises(InputError, match="times are plain numbers"):
        parse_duration(horizon, "number", "horizon")


@pytest.mark.parametrize("horizon", [None, 0, -1, np.nan, np.inf, True, "", "soon", "-2h", "1M", [1]])
def test_invalid_duration_raises(horizon):
    with pytest.raises(InputError, match="The horizon is a length of time"):
        parse_duration(horizon, "date", "horizon")


@pytest.mark.parametrize(
    ("horizon", "day_count"),
    [("12 months", 366), ("12mo", 366), ("1y", 366), ("1 Month", 31), ("1 quarter", 92), ("2 weeks", 14)],
)
def test_calendar_duration_has_its_greatest_length(horizon, day_count):
    assert parse_duration(horizon, "date", "horizon") == day_count * 86_400


def test_months_require_dates():
    with pytest.raises(InputError, match="needs dates"):
        parse_duration("3 months", "elapsed", "horizon")
