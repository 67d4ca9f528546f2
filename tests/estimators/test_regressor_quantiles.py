"""The regressor's conformal quantiles."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cograph
from cograph import CoFormerRegressor, InputError
from cograph.postprocessing.conformal import ConformalQuantiles
from cograph.postprocessing.row_summaries import RowSummaries

pytestmark = pytest.mark.filterwarnings("ignore:.*almost determines the target")
SETTINGS = {"networks": 1, "hidden_channels": 8, "num_layers": 0, "max_epochs": 4, "verbose": False}


def simulate_means(count, seed):
    """Return 2 or 20 noisy readings of each mean, and the means."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=count)
    ids = np.repeat(np.arange(count), np.where(np.arange(count) % 2, 20, 2))
    events = pd.DataFrame({"id": ids, "time": rng.random(len(ids)), "x": rng.normal(means[ids])})
    return cograph.read(events), means


def make_summaries(count):
    """Return summaries of one variate with `count` points."""
    column = torch.tensor(count, dtype=torch.float32).unsqueeze(1)
    return RowSummaries(0 * column, column, 0 * column, 0 * column, column[:, :0])


def fit_conformal(residual, count):
    zeros = np.zeros(len(residual))
    return ConformalQuantiles.fit(make_summaries(count), zeros, residual, zeros + 1, np.arange(len(zeros)))


@pytest.fixture(scope="module")
def model():
    return CoFormerRegressor(**SETTINGS).fit(*simulate_means(1200, 0), validation=simulate_means(600, 1))


def test_interval_covers_and_is_wider_for_fewer_readings(model):
    data, means = simulate_means(2000, 2)
    lower, upper = model.predict(data, quantiles=[0.1, 0.9]).T
    is_covered = (lower <= means) & (means <= upper)
    assert is_covered[::2].mean() == pytest.approx(0.8, abs=0.06)
    assert is_covered[1::2].mean() == pytest.approx(0.8, abs=0.06)
    assert (upper - lower)[::2].mean() > 1.5 * (upper - lower)[1::2].mean()


def test_loaded_model_gives_the_same_table(model, tmp_path):
    data, _ = simulate_means(6, 2)
    model.save(tmp_path / "model")
    table = cograph.load(tmp_path / "model").predict_table(data, quantiles=[0.9, 0.1])
    assert list(table) == ["id", "prediction", "q0.9", "q0.1"]
    np.testing.assert_allclose(table["prediction"], model.predict(data))
    np.testing.assert_allclose(table[["q0.1", "q0.9"]], model.predict(data, quantiles=[0.1, 0.9]))
    assert model.predict(data[:0], quantiles=0.5).shape == (0, 1)


def test_several_targets_have_their_own_quantiles_and_counts_stay_non_negative():
    data, means = simulate_means(100, 0)
    counts = np.random.default_rng(0).poisson(0.5, 100)
    targets = pd.DataFrame({"level": 100 * means, "count": counts}, pd.Index(data.ids, name="id"))
    model = CoFormerRegressor(**SETTINGS).fit(data, targets)
    quantiles = model.predict(data, quantiles=[0.001, 0.999])
    assert quantiles.shape == (100, 2, 2)
    assert quantiles[:, 0, 0].mean() < -100
    assert (quantiles[:, 1, 0] == 0).all()
    table = model.predict_table(data, quantiles=[0.001, 0.999])
    np.testing.assert_allclose(table["count_q0.999"], quantiles[:, 1, 1])


def test_invalid_level_raises(model):
    with pytest.raises(InputError, match="between 0 and 1"):
        model.predict(simulate_means(2, 0)[0], quantiles=[10, 90])


def test_model_of_an_earlier_format_asks_for_a_new_fit():
    model = cograph.load(Path(__file__).parents[1] / "fixtures/format_3/regressor.cograph")
    with pytest.raises(InputError, match="Fit it again"):
        model.model_.task.check_has_quantiles()


@pytest.mark.parametrize("sample_size", [2, 5, 19])
def test_few_residuals_cover_on_average(sample_size):
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(200):
        conformal = fit_conformal(rng.normal(size=sample_size), np.ones(sample_size))
        lower, upper = conformal.predict(make_summaries([1]), np.zeros(1), np.array([0.025, 0.975]))[0]
        new_residuals = rng.normal(size=200)
        coverages.append(((lower < new_residuals) & (new_residuals < upper)).mean())
    assert np.mean(coverages) == pytest.approx(0.95, abs=0.025)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    residual=st.lists(st.floats(-1e3, 1e3), min_size=2, max_size=40),
    levels=st.lists(st.floats(1e-6, 1 - 1e-6), min_size=2, max_size=6),
)
def test_quantiles_are_finite_and_never_cross(residual, levels):
    conformal = fit_conformal(np.array(residual), np.arange(len(residual)))
    quantiles = conformal.predict(make_summaries([0, 7, 1e6]), np.array([0, 1, -1e9]), np.sort(levels))
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()
