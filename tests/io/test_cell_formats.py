"""An imputed value gets the type and the format of its variate's observed cells."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from cograph.io.cell_formats import ObservedCells, format_numbers, format_states


@pytest.mark.parametrize(
    ("cells", "parsed", "value", "expected"),
    [
        (["91%", "88%"], [91, 88], 90.4, "90%"),
        (["-68 dBm", "-70 dBm"], [-68, -70], -68.6, "-69 dBm"),
        (["1.1%", "2.0%"], [1.1, 2], -0.26, "-0.3%"),
        (["1.1%", "-2.0%"], [1.1, -2], -0.01, "0.0%"),
        (["-2,944.53", "12.50"], [-2944.53, 12.5], 1234.5, "1,234.50"),
        (["2.944,53", "12,50"], [2944.53, 12.5], -1234.5, "-1.234,50"),
        (["$5.00", "($1.25)"], [5, -1.25], -3.333, "($3.33)"),
        (["20.5", "20.25", "20"], [20.5, 20.25, 20], 20.304, "20.3"),
        (["1.50e-03", "2.25e-03"], [0.0015, 0.00225], 0.0017777, "1.78e-03"),
        (["0", "0"], [0, 0], 0.25, "0.25"),
        (["true", "false"], [1, 0], 0.56, "true"),
        (["TRUE", "TRUE"], [1, 1], 0.2, "FALSE"),
        ([True, False], [1, 0], 1.27, True),
        (np.array([250, 255], np.uint8), [250, 255], 256.7, 255),
        ([Decimal("1.10")], [1.1], 1.236, Decimal("1.24")),
        ([0.0, 1.0] * 10, [0, 1] * 10, 0.56, 1.0),
        ([1.0, 2.0], [1, 2], 1.5, 1.5),
    ],
)
def test_number_has_the_format_of_the_observed_cells(cells, parsed, value, expected):
    observed = ObservedCells(pd.Series(cells), np.array(parsed, float), [])
    assert repr(format_numbers(np.array([value]), observed, ".", "")) == repr([expected])


def test_empty_column_gets_the_unit_and_an_unambiguous_decimal_comma():
    observed = ObservedCells(pd.Series([], dtype="str"), np.zeros(0), [])
    assert format_numbers(np.array([-1.234]), observed, ",", "kg") == ["-1,2340 kg"]


@pytest.mark.parametrize(
    ("cells", "states", "names", "expected"),
    [([3], ["3"], ["3", "7"], [3, 7]), (["OPEN"], ["OPEN"], ["open", "shut"], ["OPEN", "shut"])],
)
def test_state_has_the_type_and_the_spelling_of_the_observed_cells(cells, states, names, expected):
    assert format_states(names, ObservedCells(pd.Series(cells), np.zeros(1), states)) == expected
