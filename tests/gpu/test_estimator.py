"""A model fitted on CUDA is the same model on the CPU."""

import numpy as np
import pytest
from timed_data import make_activities, make_stays

import cograph
from cograph.datasets import simulate_icu
from cograph.estimators import PRESETS

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_model_fitted_on_cuda_predicts_the_same_on_the_cpu(precision, device, tmp_path):
    data = simulate_icu(200)
    model = cograph.CoFormerClassifier(
        max_epochs=3, batch_size=16, device=device.type, precision=precision, verbose=False
    ).fit(data, data.y)
    expected = model.predict_proba(data)
    assert expected[data.y == 1, 1].mean() > expected[data.y == 0, 1].mean()

    model.save(tmp_path / "model.cograph")
    loaded = cograph.load(tmp_path / "model.cograph").set_params(device="cpu")
    np.testing.assert_allclose(loaded.predict_proba(data), expected, atol=1e-4)


def test_explanations_on_cuda_match_the_cpu(device):
    data = simulate_icu(40)
    model = cograph.CoFormerRegressor(max_epochs=2, device=device.type, verbose=False).fit(data, data.sizes)
    actual = model.explain(data[:2])
    expected = model.set_params(device="cpu").explain(data[:2])
    assert np.corrcoef(actual["contribution"], expected["contribution"])[0, 1] > 0.999
    np.testing.assert_allclose(actual["output"], expected["output"], rtol=1e-4)


@pytest.mark.parametrize("model", [cograph.CoFormerForecaster(horizon=12), cograph.CoFormerImputer()])
def test_backtests_on_cuda_match_the_cpu(device, model):
    data = simulate_icu(40)
    model.set_params(max_epochs=2, device=device.type, verbose=False).fit(data)
    actual = model.backtest(data[:4])
    expected = model.set_params(device="cpu").backtest(data[:4])
    for column in ("prediction", "q0.9"):
        np.testing.assert_allclose(actual[column], expected[column], rtol=1e-3, atol=1e-3)


def test_anomalies_and_their_explanations_on_cuda_match_the_cpu(device):
    data = simulate_icu(40)
    model = cograph.CoFormerImputer(max_epochs=1, device=device.type, verbose=False).fit(data)
    query = {"id": data.ids[:1], "time": [20.5], "variate": data.variates[:1]}
    actual = model.anomalies(data[:2])["expected"], model.explain(data, query)["contribution"]
    model.set_params(device="cpu")
    expected = model.anomalies(data[:2])["expected"], model.explain(data, query)["contribution"]
    for cuda_values, cpu_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(cuda_values, cpu_values, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("case", ["timeline", "intervals", "sparse", "pretrained"])
def test_each_kind_of_classifier_on_cuda_matches_the_cpu(device, case):
    data = {"timeline": make_stays, "intervals": make_activities}.get(case, lambda: simulate_icu(40))()
    options = {"max_epochs": 1, "device": device.type, "verbose": False}
    if case == "sparse":
        options["preset"] = PRESETS["default"].resolve_task("sparse classifier")
    if case == "pretrained":
        options["start_from"] = cograph.CoFormerImputer(**options).fit(data)
    model = cograph.CoFormerClassifier(**options).fit(data)
    actual = model.predict_proba(data)
    np.testing.assert_allclose(actual, model.set_params(device="cpu").predict_proba(data), atol=1e-3)
    assert actual.std(0).min() > 0
