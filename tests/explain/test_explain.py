"""The `explain` method of classifiers and regressors."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from planted import POINTS_PER_OBSERVATION, get_fitted_model, get_tables
from scipy.special import logit

import cograph
from cograph.estimators.explaining import typical_values
from cograph.explain import integrated, quadrature


def summarize_by_id(explanation, data):
    """Return each observation's first row, with its summed contributions in the column `total`."""
    groups = explanation.groupby("id")
    return groups.first().assign(total=groups["contribution"].sum()).loc[data.ids]


def predict_at_baseline(model, data):
    """Build the documented attribution baseline of `data` from tables, and return the model's outputs."""
    variate_values, static_values = typical_values(model)
    events = data.to_frame()
    static = pd.DataFrame({"id": data.ids, "age": static_values["age"], "ward": "never seen"})
    baseline = cograph.read(events.assign(value=variate_values[events["variate"]].to_numpy()), static=static)
    predict = model.predict_proba if model.kind == "classifier" else model.predict
    with pytest.warns(UserWarning, match="'never seen'"):
        return predict(baseline)


def test_contributions_sum_to_the_change_in_calibrated_log_odds():
    model, data = get_fitted_model("binary")
    data = data[:8]
    actual = summarize_by_id(model.explain(data), data)
    output = logit(model.predict_proba(data)[:, 1])
    baseline = logit(predict_at_baseline(model, data)[:, 1])
    np.testing.assert_allclose(actual["output"], output, atol=1e-3)
    np.testing.assert_allclose(actual["baseline"], baseline, atol=1e-3)
    np.testing.assert_allclose(actual["total"], output - baseline, atol=1e-3)
    assert actual["error"].abs().max() < 0.02 * np.abs(output - baseline).max()
    assert set(actual["explained"]) == {"log-odds of class yes"}


@pytest.mark.parametrize(("output", "column"), [(None, 0), ("days", 1)])
def test_regressor_is_explained_in_the_units_of_its_target(output, column):
    model, training_data = get_fitted_model("regression")
    data = training_data[:4]
    actual = summarize_by_id(model.explain(data, output), data)
    prediction = model.predict(data)[:, column]
    baseline = predict_at_baseline(model, data)[:, column]
    tolerance = 1e-4 * training_data.y[:, column].std()
    np.testing.assert_allclose(actual["output"], prediction, rtol=0, atol=tolerance)
    np.testing.assert_allclose(actual["total"], prediction - baseline, rtol=0, atol=tolerance)


def test_planted_points_have_the_largest_contributions():
    model, data = get_fitted_model("binary")
    sick_data = data[1:21:2]
    top_rows = model.explain(sick_data).sort_values("contribution").groupby("id").tail(3)
    is_planted = (top_rows["variate"] == "$x$") & (pd.to_numeric(top_rows["value"], errors="coerce") > 4)
    assert is_planted.mean() >= 0.8


def test_table_has_one_row_per_point_and_static_column_with_the_original_values():
    model, data = get_fitted_model("binary")
    table = model.explain(data[:2])
    points = table.loc[table["kind"] == "point", ["id", "time", "variate", "value"]]
    assert points.to_numpy().tolist() == data[:2].to_frame().to_numpy().tolist()

    static = table[table["kind"] == "static"].pivot(index="id", columns="variate", values="value")
    expected_static = get_tables().static.set_index("id").head(2)
    assert static["ward"].tolist() == expected_static["ward"].tolist()
    np.testing.assert_array_equal(static["age"].astype(float), expected_static["age"])
    row_count = POINTS_PER_OBSERVATION + len(expected_static.columns)
    assert table["id"].tolist() == ["T0"] * row_count + ["T1"] * row_count


def test_multiclass_explanation_defaults_to_the_predicted_class():
    model, data = get_fitted_model("multiclass")
    data = data[:4]
    probabilities = model.predict_proba(data)
    default_summary = summarize_by_id(model.explain(data), data)
    np.testing.assert_allclose(default_summary["output"], logit(probabilities.max(1)), atol=1e-4)
    class_summary = summarize_by_id(model.explain(data, "c"), data)
    np.testing.assert_allclose(class_summary["output"], logit(probabilities[:, 2]), atol=1e-4)
    with pytest.raises(cograph.InputError, match=r"no class or target 'z'.*'c'"):
        model.explain(data, "z")


def test_explanation_is_independent_of_batching_explicit_edges_and_grad_mode():
    model, data = get_fitted_model("binary")
    expected = model.explain(data[:3]).query("id == 'T1'")["contribution"]
    with torch.inference_mode():
        actual = copy.copy(model).set_params(edges=True).explain(data[[1]])["contribution"]
    np.testing.assert_allclose(actual, expected, atol=0.01 * expected.abs().max())
    assert all(parameter.grad is None for parameter in model.network_.parameters())


def test_observation_without_points_is_explained_by_its_static_features():
    events, _, static = get_tables()
    empty_observation = cograph.read(events[events["id"] == "T0"], static=static.head(2))[[1]]
    model, _ = get_fitted_model("binary")
    table = model.explain(empty_observation)
    assert table["variate"].tolist() == ["age", "ward"]
    assert table["contribution"].sum() == pytest.approx(table["output"][0] - table["baseline"][0])
    model_without_static, _ = get_fitted_model("multiclass")
    assert model_without_static.explain(empty_observation).empty


def test_unconverged_integral_emits_a_warning(monkeypatch):
    monkeypatch.setattr(quadrature, "INITIAL_BOUNDS", (0.0, quadrature.INITIAL_BOUNDS[-1]))
    monkeypatch.setattr(integrated, "MAX_SUBINTERVALS", 1)
    model, data = get_fitted_model("binary")
    with pytest.warns(UserWarning, match="did not converge"):
        model.explain(data[:8])
