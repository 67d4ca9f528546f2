"""Detection of long faults, which needs no network."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import cograph
from cograph.features.calendar import SECONDS_PER_DAY
from cograph.features.series_index import SeriesIndex
from cograph.postprocessing.faults import FaultDetector
from cograph.preprocessing import Preprocessor

ROW_COUNT = 1_000
FAULT_ROWS = slice(400, 699)  # inclusive, as in `loc`


def make_log(seed):
    """Return a log in which `echo` is linear in `source`, and the other variates are independent."""
    rng = np.random.default_rng(seed)
    hours = np.arange(ROW_COUNT)
    source = np.convolve(rng.normal(size=ROW_COUNT + 3), np.ones(4) / 2, "valid")
    return pd.DataFrame(
        {
            "time": pd.date_range("2024-01-01", periods=ROW_COUNT, freq="h"),
            "flow": rng.normal(50, 0.5, ROW_COUNT),
            "source": source,
            "echo": 50 + 10 * source + rng.normal(0, 0.5, ROW_COUNT),
            "daily": 10 * np.sin(hours * np.pi / 12) + rng.normal(0, 0.5, ROW_COUNT),
            "volts": 230.0,
            "walk": rng.normal(size=ROW_COUNT).cumsum(),
            "trend": seed * ROW_COUNT + hours + rng.normal(size=ROW_COUNT),
        }
    )


@cache
def fit_detector():
    data = cograph.read(make_log(0))
    preprocessor = Preprocessor.fit(data, "robust")
    index = SeriesIndex(preprocessor.transform(data))
    return preprocessor, FaultDetector.fit(index, ~preprocessor.is_state, [SECONDS_PER_DAY])


def find_faults(log):
    """Return a wide table that marks the faulty readings of `log`."""
    preprocessor, detector = fit_detector()
    index = SeriesIndex(preprocessor.transform(cograph.read(log)))
    masks = np.split(detector.compute_surprisal(index) > 0, index.ptr[1:-1])
    return pd.DataFrame(dict(zip(preprocessor.variates, map(pd.Series, masks), strict=True)))


def assert_only_fault_is_found(faults, variate):
    assert faults.loc[FAULT_ROWS, variate].mean() > 0.97
    faults.loc[FAULT_ROWS, variate] = False
    assert faults.to_numpy().sum() <= 5


@pytest.mark.parametrize("seed", range(1, 6))
def test_clean_data_and_a_continued_trend_have_no_fault(seed):
    assert not find_faults(make_log(seed)).to_numpy().any()


@pytest.mark.parametrize(
    ("variate", "shift"),
    [("flow", -5), ("daily", 5), ("echo", 5), ("source", 0.5), ("source", 8), ("volts", 1), ("walk", 40)],
)
def test_level_shift_is_found_throughout_and_in_no_other_reading(variate, shift):
    log = make_log(1)
    log.loc[FAULT_ROWS, variate] += shift
    assert_only_fault_is_found(find_faults(log), variate)


@pytest.mark.parametrize("variate", ["flow", "echo"])
def test_tenfold_noise_is_found_throughout_and_in_no_other_reading(variate):
    log = make_log(1)
    log.loc[FAULT_ROWS, variate] += np.random.default_rng(0).normal(0, 5, 300)
    assert_only_fault_is_found(find_faults(log), variate)


def test_spikes_are_no_long_fault():
    log = make_log(1)
    log.loc[[400, 420, 450], "flow"] += 500
    assert not find_faults(log).to_numpy().any()


def test_missing_regressor_is_no_fault():
    log = make_log(1)
    log.loc[FAULT_ROWS, "source"] = np.nan
    assert not find_faults(log)["echo"].any()
