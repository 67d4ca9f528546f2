"""Detection of times in another unit."""

import numpy as np
import pytest

from cograph import Observations, datasets
from cograph.diagnostics.time_checks import (
    MIN_TIME_MISMATCH_FRACTION,
    has_time_unit_mismatch,
    measure_sampling,
)
from cograph.preprocessing.time_scaler import TimeScaler


def rescale_times(data, factor):
    points = data.get_points()
    return Observations(points._replace(time=points.time * factor), data.ids, data.variates)


def is_rejected(time_scaler, data):
    sampling = measure_sampling(time_scaler, data.get_points())
    mismatch_fraction = sampling.is_unit_mismatch.mean()
    return has_time_unit_mismatch(time_scaler, sampling) or mismatch_fraction >= MIN_TIME_MISMATCH_FRACTION


def test_sparse_observation_in_days_is_distinguished_from_short_one_in_hours():
    time_scaler = TimeScaler.fit(datasets.simulate_icu(50))
    sparse_data = Observations.from_dense(np.ones((1, 3, 1)), np.array([0, 611, 1903]) / 60)
    short_data = Observations.from_dense(np.ones((1, 3, 1)), np.array([0, 25, 79]) / 60)
    assert is_rejected(time_scaler, rescale_times(sparse_data, 1 / 24))
    assert not is_rejected(time_scaler, sparse_data)
    assert not is_rejected(time_scaler, short_data)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["P12", "P19"])
def test_real_data_is_accepted_in_hours_and_rejected_in_minutes_and_days(real_data, name):
    data = getattr(datasets, name)(real_data / name.lower())
    training_rows, *other_splits = data.split(1)
    time_scaler = TimeScaler.fit(data[training_rows])
    new_data = data[np.concatenate(other_splits)]
    rng = np.random.default_rng(0)
    subsets = [rng.choice(len(new_data), size) for size in (2, 3, 5, 20, 1000) for _ in range(20)]
    singletons = [[row] for row in range(len(new_data))]
    assert not any(is_rejected(time_scaler, new_data[rows]) for rows in singletons + subsets)

    first_time, last_time = new_data.get_points().get_time_bounds()
    rows_with_duration = np.flatnonzero(first_time < last_time)  # a single time has no unit
    for factor in (60, 1 / 24):
        rescaled_data = rescale_times(new_data, factor)
        assert all(is_rejected(time_scaler, rescaled_data[rows]) for rows in subsets)
        # The exceptions have one or two time deltas, which would be plausible in hours.
        assert np.mean([is_rejected(time_scaler, rescaled_data[[row]]) for row in rows_with_duration]) > 0.998
