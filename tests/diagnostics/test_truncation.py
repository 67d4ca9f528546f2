"""The check for histories whose beginning is missing."""

import numpy as np
import pandas as pd
import pytest
from protocols import make_noise_table

import cograph
from cograph.data import expand_queries
from cograph.diagnostics.truncation import TimeOrigin, find_truncated_histories
from cograph.preprocessing.time_scaler import TimeScaler
from cograph.sampling.context import CausalSequence


def read_stays(starts, length=40, is_dated=False):
    table = make_noise_table(len(starts), length)
    time = table["time"] + np.repeat(starts, length)
    table["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(time, "h") if is_dated else time
    return cograph.read(table.assign(y=table["x"] > 0), target="y")


def find_messages(training_data, contexts):
    origin = TimeOrigin.fit(expand_queries(training_data))
    issues = find_truncated_histories(contexts, origin, TimeScaler.fit(training_data))
    return [issue.message for issue in issues]


def test_late_histories_are_named():
    (message,) = find_messages(read_stays([0, 1, 0, 2, 0]), expand_queries(read_stays([1, 30, 4])))
    assert "the observation '1' appears to be truncated: it begins at about 30" in message


def test_short_history_from_the_origin_is_not_truncated():
    assert not find_messages(read_stays([0] * 5), read_stays([0, 1], length=3))


def test_late_starts_are_reported_only_above_their_rate_in_training():
    training_data = read_stays([0] * 199 + [50])
    assert not find_messages(training_data, read_stays([0] * 198 + [50] * 2))
    assert find_messages(training_data, read_stays([0] * 180 + [50] * 20))
    assert find_messages(training_data, read_stays([50]))


@pytest.mark.parametrize(
    ("starts", "is_dated"), [([0] * 8, True), (range(0, 800, 100), False), ([0, 0], False)]
)
def test_dates_unrelated_starts_and_few_observations_have_no_origin(starts, is_dated):
    assert TimeOrigin.fit(expand_queries(read_stays(starts, is_dated=is_dated))) is None


def test_history_that_fills_the_context_is_not_truncated():
    contexts, _ = CausalSequence(8).select_contexts(expand_queries(read_stays([30])))
    assert find_messages(read_stays([0] * 5), contexts)
    assert not find_messages(read_stays([0] * 5), contexts[20:])
