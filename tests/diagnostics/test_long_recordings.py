"""The drift statistics of long observations come from a sample of bounded size."""

import numpy as np

from cograph import Observations
from cograph.diagnostics import drift_profile
from cograph.diagnostics.drift_profile import LEVEL, ROOT_RATE, ObservationSample
from cograph.preprocessing import Preprocessor


def test_the_sample_keeps_rates_rare_variates_and_the_level_of_a_periodic_signal(monkeypatch):
    rng = np.random.default_rng(0)
    values = np.full((3, 12_000, 2), np.nan)
    values[:, :, 0] = np.cos(np.arange(12_000) * 2 * np.pi / 12)
    values[:, ::1_000, 1] = rng.normal(size=(3, 12))
    data = Observations.from_dense(values)
    preprocessor = Preprocessor.fit(data, "robust")
    expected = ObservationSample.draw(preprocessor, data, None).compute_profile(0.0)

    monkeypatch.setattr(drift_profile, "MAX_SAMPLED_POINTS", 3 * 1_012)  # the stride is the period, 12
    sample = ObservationSample.draw(preprocessor, data, None)
    actual = sample.compute_profile(0.0)
    assert len(sample.weight) == 3 * 1_012
    np.testing.assert_allclose(actual.mean[ROOT_RATE], expected.mean[ROOT_RATE])
    np.testing.assert_allclose(actual.mean[:, 1], expected.mean[:, 1])
    np.testing.assert_allclose(actual.mean[LEVEL], expected.mean[LEVEL], atol=0.02)
