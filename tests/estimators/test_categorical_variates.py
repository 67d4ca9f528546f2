"""Categorical variates and events, in the estimators and their plots."""

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import TINY_PARAMETERS, make_classifier
from scipy.special import logit

import cograph
from cograph import CoFormerForecaster, InputError, Observations
from cograph.estimators.explaining import typical_values
from cograph.preprocessing import Preprocessor
from cograph.preprocessing.categories import MAX_CATEGORIES
from cograph.report import plot_explanation, plot_forecast

STATES = ["$idle$", "jam", "run"]


def make_machine_data(count, seed, state_order=STATES, format_state=str):
    """Return observations that are positive if `mode` is "jam" at any time.

    The code of "jam" is the mean of the other two, so the mean of the codes is uninformative.
    """
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 2
    state_index = rng.choice([0, 2], (count, 6))
    state_index[y == 1, rng.integers(0, 6, y.sum())] = STATES.index("jam")
    codes = np.array([state_order.index(state) for state in STATES])[state_index]
    values = np.stack([rng.normal(size=(count, 6)), codes], axis=2)
    data = Observations.from_dense(values, variates=["load", "mode"], y=y)
    data.states = {"mode": list(map(format_state, state_order))}
    return data


def make_heater_data(count, seed):
    """Return observations in which `heat` follows the state of `switch` with a lag of one step."""
    rng = np.random.default_rng(seed)
    switch = rng.integers(0, 2, (count, 13))
    previous_switch = switch[:, :-1]
    current_switch = switch[:, 1:]
    heat = 10.0 * previous_switch + 0.1 * rng.normal(size=(count, 12))
    data = Observations.from_dense(np.stack([current_switch, heat], axis=2), variates=["switch", "heat"])
    data.states = {"switch": ["OFF", "ON"]}
    return data


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("states") / "model"
    with pytest.warns(UserWarning, match="almost determines the target: 'mode'"):
        make_classifier(max_epochs=10).fit(make_machine_data(120, seed=0)).save(path)
    return cograph.load(path)


def test_states_are_learned_and_matched_by_case_insensitive_name(model):
    data = make_machine_data(40, seed=1)
    assert model.variates_ == ["load", "mode"]
    assert model.score(data) >= 0.95
    state_order = ["run", "unused", "$idle$", "jam"]
    reordered = make_machine_data(40, seed=1, state_order=state_order, format_state=str.upper)
    np.testing.assert_array_equal(model.predict_proba(reordered), model.predict_proba(data))


def test_unknown_state_gives_a_warning(model):
    data = make_machine_data(4, seed=1, format_state=lambda state: state.replace("jam", "fire"))
    with pytest.warns(UserWarning, match="states 'fire' of 'mode'"):
        model.predict(data)


def test_variate_cannot_change_between_numeric_and_categorical(model):
    numeric_data = make_machine_data(4, seed=1)
    numeric_data.states = {}
    with pytest.raises(InputError, match="'mode' had states in training"):
        model.predict(numeric_data)
    numeric_model = make_classifier(max_epochs=1).fit(numeric_data)
    with pytest.raises(InputError, match="'mode' had numbers in training"):
        numeric_model.predict(make_machine_data(4, seed=1))


def test_states_are_ignored_for_a_variate_that_was_an_event_in_training():
    categorical_data = make_machine_data(20, seed=0)
    points = categorical_data.get_points()
    event_points = points._replace(value=np.where(points.variate == 1, 1, points.value))
    event_data = Observations(event_points, range(20), ["load", "mode"])
    model = make_classifier(max_epochs=1).fit(event_data, categorical_data.y)
    np.testing.assert_array_equal(model.predict_proba(categorical_data), model.predict_proba(event_data))


def test_rare_states_share_one_input_and_keep_their_names():
    codes = np.r_[np.arange(300), np.arange(150)]
    data = Observations.from_dense(codes[None, :, None], variates=["code"])
    data.states = {"code": [f"c{code}" for code in range(300)]}
    inputs = Preprocessor.fit(data, "rank").transform(data)
    points = inputs.load_points(np.arange(1))
    assert len(set(points.variate)) == MAX_CATEGORIES + 1
    assert set(points.value) == {1}
    assert inputs.build_point_table()["state"].tolist() == [f"c{code}" for code in codes]


def test_embeddings_explanations_and_plots_show_states_by_name(model):
    data = make_machine_data(2, seed=1)[[1]]
    loads, codes = data.get_points().value.reshape(-1, 2).T
    state_names = [STATES[int(code)] for code in codes]
    embeddings = model.transform(data, points=True)
    assert embeddings["state"][embeddings["variate"] == "mode"].tolist() == state_names

    with torch.inference_mode():
        explanation = model.explain(data)
    explained_loads, explained_states = explanation["value"].to_numpy().reshape(-1, 2).T
    assert explained_states.tolist() == state_names
    assert explained_loads.tolist() == loads.tolist()
    top_row = explanation.loc[explanation["contribution"].idxmax()]
    assert top_row[["variate", "value"]].tolist() == ["mode", "jam"]

    figure = plot_explanation(explanation)
    figure.draw_without_rendering()
    load_texts = {f"{load:.3g}".replace("-", "\N{MINUS SIGN}") for load in loads}
    assert {text.get_text() for text in figure.axes[0].texts} - load_texts == set(state_names)


@pytest.mark.parametrize("num_variates", [6, pytest.param(120, marks=pytest.mark.slow)])
def test_event_that_determines_the_label_ranks_first_and_contributions_sum_to_the_output(num_variates):
    numeric_variate = 0
    label_variate = 1
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    values = np.where(rng.random((200, 2, num_variates)) < 0.3, 1.0, np.nan)
    values[:, :, numeric_variate] = rng.normal(size=(200, 2))
    values[:, :, label_variate] = np.nan
    values[y == 1, 0, label_variate] = 1
    data = Observations.from_dense(values, y=y)
    with pytest.warns(UserWarning, match="almost determines the target: '1'"):
        model = make_classifier(max_epochs=12).fit(data)

    positives = data[1:8:2]
    explanation = model.explain(positives)
    by_id = explanation.groupby("id")
    assert explanation["variate"][by_id["contribution"].idxmax()].tolist() == [label_variate] * 4

    variate_medians, _ = typical_values(model)
    baseline_values = np.full((1, 2, num_variates), np.nan)
    baseline_values[:, :, numeric_variate] = variate_medians[numeric_variate]
    baseline = logit(model.predict_proba(Observations.from_dense(baseline_values))[0, 1])
    outputs = logit(model.predict_proba(positives)[:, 1])
    np.testing.assert_allclose(by_id["baseline"].first(), baseline, atol=2e-3)
    np.testing.assert_allclose(by_id["contribution"].sum(), outputs - baseline, atol=2e-3)


@pytest.mark.slow
def test_forecaster_learns_from_states_and_forecasts_their_probabilities():
    parameters = TINY_PARAMETERS | {"max_epochs": 8, "hidden_channels": 16}
    model = CoFormerForecaster(horizon=1, **parameters).fit(make_heater_data(60, seed=0))
    test_data = make_heater_data(40, seed=1)
    backtest = model.backtest(test_data)
    forecast = model.forecast(test_data[:1], steps=2)
    assert set(backtest["variate"]) == set(forecast["variate"]) == {"heat", "switch"}

    heat = backtest[backtest["variate"] == "heat"]
    assert (heat["prediction"] - heat["value"]).abs().mean() < 2.5  # 5 without the switch

    state_forecast = forecast.dropna(subset="state")
    assert state_forecast.groupby("time")["prediction"].sum().tolist() == pytest.approx([1, 1])
    assert model.predict(test_data, state_forecast) == pytest.approx(state_forecast["prediction"], abs=1e-5)
    with pytest.raises(InputError, match="column 'state'"):
        model.predict(test_data, pd.DataFrame({"id": [0], "time": [12], "variate": ["switch"]}))

    assert {axes.get_title("left") for axes in plot_forecast(test_data, forecast).axes} == {"heat", "switch"}


def test_forecaster_needs_no_continuous_variate():
    data = Observations.from_dense(np.zeros((12, 5, 1)), variates=["switch"])
    data.states = {"switch": ["ON"]}
    forecast = CoFormerForecaster(horizon=1, **TINY_PARAMETERS).fit(data).forecast(data[:1], steps=1)
    assert forecast["prediction"][0] == 1
