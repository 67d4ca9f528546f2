"""The test of whether position in a record is a proxy for the readings."""

import numpy as np
import pytest
from protocols import make_noise_table, make_wear_table

import cograph
from benchmarks.position import make_protocol_table
from cograph.data import expand_queries
from cograph.model_selection.position import is_position_proxy
from cograph.preprocessing import Preprocessor

ORDER = [0, 1, 2, 3]


def probe_table(table, is_regression=False):
    data = cograph.read(table, target="y")
    targets = data.y[:, None].astype(float) if is_regression else data.y.astype(int)
    return is_position_proxy(
        expand_queries(data), targets, Preprocessor.fit(data, "robust"), not is_regression
    )


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize(
    ("subject_count", "order", "length_jitter"),
    [(6, ORDER, 0.0), (6, ORDER, 0.6), (6, [0, 1], 0.0), (1, ORDER * 20, 0.6)],
    ids=["fixed schedule", "varying durations", "two activities", "one cyclic recording"],
)
def test_protocol_is_a_proxy(subject_count, order, length_jitter, is_regression):
    table = make_protocol_table(subject_count, order, 20, length_jitter=length_jitter)
    assert probe_table(table, is_regression)


def test_protocol_of_activities_that_differ_only_in_variance_is_a_proxy():
    table = make_protocol_table(6, ORDER)
    assert probe_table(table.assign(x=table["z"] * 3.0 ** table["y"]).drop(columns="z"))


def test_age_of_a_wearing_engine_is_a_proxy():
    assert probe_table(make_wear_table(10), is_regression=True)


@pytest.mark.parametrize(
    ("expression", "is_regression"),
    [
        ("time > 30", False),
        ("time", True),
        ("x + time / 20 > 1.5", False),
        ("x + time / 20", True),
        ("x + time / 50", True),
        ("x > 0", False),
        ("0 * x", True),
    ],
)
def test_elapsed_time_is_no_proxy_if_it_has_its_own_effect_or_none(expression, is_regression):
    table = make_noise_table(12)
    assert not probe_table(table.assign(y=table.eval(expression)), is_regression)


def test_weak_trend_in_the_readings_does_not_replace_elapsed_time_as_a_numeric_target():
    table = make_noise_table(12)
    assert not probe_table(table.assign(y=table["time"], x=table.eval("x + time / 40")), is_regression=True)


def test_accumulated_history_is_no_proxy():
    table = make_noise_table(12)
    has_had_spike = (table["x"] > 2).groupby(table["id"]).cummax()
    assert not probe_table(table.assign(y=has_had_spike))


def test_missing_labels_are_ignored():
    data = cograph.read(make_protocol_table(6, ORDER), target="y")
    targets = np.column_stack([data.y >= 2, np.full(len(data.y), np.nan)])
    targets[::5, 0] = np.nan
    assert is_position_proxy(expand_queries(data), targets, Preprocessor.fit(data, "robust"), True)
