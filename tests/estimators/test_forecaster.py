"""The interface of `CoFormerForecaster`, with briefly trained models."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import torch
from forecast_cases import QUICK, make_queries, make_random_walks, make_series
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import cograph
from cograph import CoFormerForecaster, InputError, Observations
from cograph.inference import value_queries
from cograph.io import read_queries
from cograph.sampling import window_sources
from cograph.tasks.value_objective import TargetColumns

EVENTS = make_random_walks()
QUERIES = make_queries(
    ["s3", "s0", "s3", "s7", "s0", "s3"], [22.0, 21.0, 20.5, 30.0, 21.0, 24.0], list("ababba")
)
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(scope="module")
def data():
    return cograph.read(EVENTS)


@pytest.fixture(scope="module")
def model(data):
    return CoFormerForecaster(5, **QUICK).fit(data)


def test_prediction_is_independent_of_other_queries_and_histories(model, data, monkeypatch):
    columns = ["prediction", "q0.1", "q0.9"]
    expected = model.forecast(data, QUERIES, [0.1, 0.9])[columns]
    assert expected["prediction"].round(3).nunique() == 5  # one query is repeated
    for row, observation_id in enumerate(QUERIES["id"]):
        actual = model.forecast(data[data.ids == observation_id], QUERIES.iloc[[row]], [0.1, 0.9])
        assert_allclose(actual[columns], expected.iloc[[row]], **TOLERANCE)
    monkeypatch.setattr(window_sources, "MAX_QUERIES_PER_EXAMPLE", 2)
    assert_allclose(model.predict(data, QUERIES[::-1]), expected["prediction"][::-1], **TOLERANCE)


@pytest.mark.parametrize("queries", [None, QUERIES])
def test_chunks_concatenate_to_the_full_forecast(model, data, monkeypatch, queries):
    expected = model.forecast(data[:8], queries, [0.1], steps=2)
    monkeypatch.setattr(value_queries, "MAX_CHUNK_ROWS", 5)
    chunks = list(model.forecast_pieces(data[:8], queries, [0.1], steps=2))
    assert len(chunks) > 1
    assert max(map(len, chunks)) == 5
    pd.testing.assert_frame_equal(pd.concat(chunks, ignore_index=True), expected, **TOLERANCE)


def test_chunks_are_lazy_and_arguments_are_checked_eagerly(model, data, monkeypatch):
    monkeypatch.setattr(value_queries, "MAX_CHUNK_ROWS", 100)
    assert len(next(model.forecast_pieces(data, steps=10**12))) == 100
    unknown_id = make_queries(["nobody"], [30.0], ["a"])
    for invalid_arguments in ({"steps": 0}, {"quantiles": [2]}, {"queries": unknown_id}):
        with pytest.raises(InputError):
            model.forecast_pieces(data, **invalid_arguments)


def test_queries_can_be_a_table_a_file_or_parsed(model, data, tmp_path):
    expected = model.predict(data, QUERIES)
    QUERIES.to_csv(tmp_path / "queries.csv", index=False)
    assert_array_equal(model.predict(data, tmp_path / "queries.csv"), expected)
    assert_array_equal(model.predict(data, read_queries(QUERIES)), expected)
    names = {"id": "stay", "time": "hour", "variate": "what"}
    renamed_data = cograph.read(EVENTS.rename(columns=names), **names)
    renamed_queries = QUERIES.rename(columns=names)
    assert_array_equal(model.predict(renamed_data, renamed_queries), expected)
    assert_array_equal(model.predict(renamed_data, model.forecast(renamed_data, renamed_queries)), expected)


def test_prediction_is_invariant_to_a_time_shift(model, data):
    shifted_data = cograph.read(EVENTS.assign(time=EVENTS["time"] + 1.7e9))
    actual = model.predict(shifted_data, QUERIES.assign(time=QUERIES["time"] + 1.7e9))
    assert_allclose(actual, model.predict(data, QUERIES), **TOLERANCE)


def test_quantiles_keep_the_order_of_their_levels_and_never_cross(model, data):
    levels = np.array([0.9, 1e-6, 0.5, 0.333, 0.1, 0.999])
    quantiles = model.predict(data, QUERIES, levels)
    assert quantiles.shape == (6, 6)
    assert (np.diff(quantiles[:, levels.argsort()]) > 0).all()


@pytest.mark.parametrize(
    ("queries", "quantiles", "message"),
    [
        (make_queries("s0", [25.0, 3.0], "a"), None, "Query 2 lies inside the history"),
        (make_queries("s0", EVENTS["time"][:24].max(), "a"), None, "inside the history"),
        (make_queries("s1", [30.0, 300.0], "a"), None, "Query 2 lies too far ahead"),
        (make_queries("nobody", 25.0, "a"), None, "'nobody', which the history lacks"),
        (make_queries("s0", 25.0, "c"), None, "'c', which the model was not trained on"),
        (make_queries("s0", "2024-01-01", "a"), None, "trained on plain numbers"),
        (QUERIES, [0, 0.5], "between 0 and 1"),
        (QUERIES, [10, 90], "between 0 and 1"),
        (QUERIES, "median", "between 0 and 1"),
    ],
)
def test_invalid_queries_and_quantiles_raise(model, data, queries, quantiles, message):
    with pytest.raises(InputError, match=message):
        model.predict(data, queries, quantiles)


def test_empty_histories_and_unobserved_variates_get_finite_predictions(model):
    values = np.full((2, 1, 2), np.nan)
    values[0, 0, 0] = 1.0
    history = Observations.from_dense(values, ids=["one", "none"], variates=["a", "b"])
    queries = make_queries(["one", "none", "none"], [1.0, 1.0, 7.0], ["b", "b", "b"])
    predictions = model.predict(history, queries)
    assert (abs(predictions - 500) < 200).all()
    assert_allclose(model.predict(history[1:], queries[1:]), predictions[1:], **TOLERANCE)
    assert set(model.forecast(history)["id"]) == {"one"}
    assert model.forecast(history[1:], quantiles=0.5).shape == (0, 5)


def test_unknown_variate_in_the_history_is_ignored(model, data):
    extended = cograph.read(pd.concat([EVENTS, make_queries("s3", 20.2, "new").assign(value=1.0)]))
    with pytest.warns(UserWarning, match="'new'"):
        assert_allclose(model.predict(extended, QUERIES), model.predict(data, QUERIES), **TOLERANCE)


def test_default_queries_cover_every_variate_over_the_horizon(model, data):
    table = model.forecast(data[:3], quantiles=[0.1, 0.975], steps=4)
    assert list(table) == ["id", "time", "variate", "prediction", "q0.1", "q0.975"]
    assert len(table.drop_duplicates(["id", "time", "variate"])) == len(table) == 3 * 4 * 2
    lead_time = table["time"] - table["id"].map(EVENTS.groupby("id")["time"].max())
    assert_allclose(np.unique(lead_time.round(9)), [1.25, 2.5, 3.75, 5])
    assert_allclose(model.predict(data, table), table["prediction"], **TOLERANCE)
    with pytest.raises(InputError, match="steps"):
        model.forecast(data, steps=0)


def test_backtest_does_not_leak_its_targets(model, data):
    last_times = EVENTS.groupby("id", as_index=False)["time"].max()
    origins = last_times.assign(time=last_times["time"] - 5 + 1e-9)
    table = model.backtest(data, origins=origins)
    assert " ".join(table) == "id time variate value prediction last_value q0.1 q0.9 origin"
    is_target = EVENTS["time"] > EVENTS.groupby("id")["time"].transform("max") - 5
    assert_array_equal(np.sort(table["value"]), np.sort(EVENTS["value"][is_target]))
    assert_allclose(model.predict(cograph.read(EVENTS[~is_target]), table), table["prediction"], **TOLERANCE)
    last_values = EVENTS[~is_target].groupby(["id", "variate"])["value"].last()
    assert_array_equal(table["last_value"], last_values[pd.MultiIndex.from_frame(table[["id", "variate"]])])
    perturbed = cograph.read(EVENTS.assign(value=EVENTS["value"] + 1e4 * is_target))
    assert_array_equal(model.backtest(perturbed, origins=origins)["prediction"], table["prediction"])
    assert model.score(perturbed) < 0 < model.score(data) < 1


def test_backtest_has_rolling_origins_after_the_training_data():
    value = np.random.default_rng(0).normal(size=300).cumsum()
    model = CoFormerForecaster(10, **QUICK).fit(make_series(value[:200]))
    table = model.backtest(make_series(value))
    assert table["time"].tolist() == list(range(200, 300))
    assert table["origin"].unique().tolist() == list(range(199, 299, 10))
    expected = table[table["origin"] == 249]
    assert_allclose(model.predict(make_series(value[:250]), expected), expected["prediction"], **TOLERANCE)
    assert model.backtest(make_series(value), every=5)["origin"].nunique() == 19
    with pytest.warns(UserWarning, match="backtest is optimistic"):
        model.backtest(make_series(value[:200]))


def test_backtest_splits_short_observations_in_the_middle(model):
    short_data = cograph.read(make_queries(["p"] * 4 + ["q"], [0.0, 1, 2, 3, 0], "a").assign(value=1.0))
    assert model.backtest(short_data)[["id", "time"]].to_numpy().tolist() == [["p", 2], ["p", 3]]
    with pytest.raises(InputError, match="nothing to forecast"):
        model.backtest(short_data[1:])


def test_loaded_unpickled_and_refitted_models_give_equal_forecasts(model, data, tmp_path):
    model.save(tmp_path / "model.cograph")
    expected = model.forecast(data, QUERIES, [0.2])
    loaded = cograph.load(tmp_path / "model.cograph")
    for restored in (loaded, pickle.loads(pickle.dumps(model)), clone(model).fit(data)):
        assert restored.get_params()["horizon"] == 5
        pd.testing.assert_frame_equal(restored.forecast(data, QUERIES, [0.2]), expected, check_exact=True)
    assert not hasattr(clone(model), "horizon_")
    with pytest.raises(NotFittedError):
        clone(model).predict(data, QUERIES)


def test_transform_and_to_batch(model, data):
    embeddings = model.transform(data)
    assert len(np.unique(embeddings, axis=0)) == len(data)
    assert_allclose(model.transform(data[[5]]), embeddings[[5]], **TOLERANCE)
    assert len(model.transform(data, points=True)) == len(EVENTS)
    assert len(model.network_(model.to_batch(data, QUERIES))) == len(QUERIES)


def test_explicit_edges_give_the_same_forecasts(model, data):
    edge_model = pickle.loads(pickle.dumps(model)).set_params(edges=True)
    assert_allclose(edge_model.predict(data, QUERIES), model.predict(data, QUERIES), **TOLERANCE)


def assert_same_network_outputs(actual, expected, data, queries):
    """Compare the forecasts before their combination with statistical ones, which validation fits."""
    actual_batch, expected_batch = (model.to_batch(data, queries) for model in (actual, expected))
    assert_array_equal(actual_batch["query"].normalization, expected_batch["query"].normalization)
    with torch.no_grad():
        assert_array_equal(actual.network_(actual_batch), expected.network_(expected_batch))


def test_validation_observations_do_not_affect_scaling_or_weights(model, data):
    is_validation = EVENTS["id"].isin(model.validation_ids_)
    assert is_validation.any()
    perturbed = cograph.read(EVENTS.assign(value=EVENTS["value"] + 1e3 * is_validation * EVENTS["time"]))
    assert_same_network_outputs(clone(model).fit(perturbed), model, data, QUERIES)


def test_final_validation_range_does_not_affect_scaling_or_weights():
    value = np.random.default_rng(0).normal(size=100)
    data = make_series(value)
    model = CoFormerForecaster(4, **QUICK).fit(data)
    perturbed_model = clone(model).fit(make_series(value + 99 * (np.arange(100) >= 80)))
    assert perturbed_model.history_.validation_score > model.history_.validation_score
    queries = make_queries("only", [100.0, 102.0], "x")
    assert_same_network_outputs(perturbed_model, model, data, queries)


def test_dates_accept_a_duration_as_horizon_and_are_returned_as_dates(tmp_path):
    data = make_series(np.arange(40.0), pd.date_range("2024-01-01", periods=40, freq="h"))
    CoFormerForecaster(timedelta(hours=6), **QUICK).fit(data).save(tmp_path / "model.cograph")
    model = cograph.load(tmp_path / "model.cograph")
    assert model.horizon_ == pd.Timedelta(model.horizon).total_seconds() == 6 * 3600
    table = model.forecast(data, steps=2)
    assert table["time"].tolist() == [pd.Timestamp("2024-01-02 18:00"), pd.Timestamp("2024-01-02 21:00")]
    query_with_offset = make_queries("only", "2024-01-02T19:00+01:00", "x")
    with pytest.raises(InputError, match="has a time zone, but the events' times have none"):
        model.predict(data, query_with_offset)
    zoned_data = cograph.read(data.to_frame(), timezone="UTC")
    assert model.predict(zoned_data, query_with_offset) == pytest.approx(table["prediction"][0], abs=1e-3)
    with pytest.raises(InputError, match="runs until 2024-01-02 15:00"):
        model.predict(data, make_queries("only", "2024-01-02 03:00", "x"))


def test_static_features_are_used_and_required(data):
    static = pd.DataFrame({"id": data.ids, "age": np.arange(len(data))})
    model = CoFormerForecaster(5, **QUICK).fit(cograph.read(EVENTS, static=static))
    young = cograph.read(EVENTS, static=static.assign(age=0))
    old = cograph.read(EVENTS, static=static.assign(age=15))
    assert (model.predict(young, QUERIES) != model.predict(old, QUERIES)).all()
    assert len(model.backtest(old))
    with pytest.raises(InputError, match="static"):
        model.predict(data, QUERIES)


def test_outliers_constants_and_single_point_variates_are_handled(model, data):
    with_outlier = EVENTS.assign(value=EVENTS["value"].where(EVENTS.index != 30, 5e8))
    constant = EVENTS[EVENTS["variate"] == "a"].assign(variate="flat", value=7.0)
    age = make_queries(data.ids, np.full(len(data), -1.0), "age").assign(value=np.arange(len(data)) + 30.0)
    degenerate = cograph.read(pd.concat([with_outlier, constant, age]))
    table = clone(model).fit(degenerate).forecast(degenerate[[4]], quantiles=[0.1, 0.9], steps=1)
    table = table.set_index("variate")
    assert table["prediction"]["flat"] == pytest.approx(7, abs=1e-3)
    assert table["prediction"]["age"] == 34
    assert 0 < table["q0.1"]["b"] < table["q0.9"]["b"] < 1000


@pytest.mark.parametrize(
    ("time", "horizon", "message"),
    [
        ([0.0], 1, "two different times"),
        (np.arange(30.0), 0.5, "longer horizon"),
        ([0.0, 1], None, "horizon"),
    ],
)
def test_fit_without_training_targets_raises(time, horizon, message):
    with pytest.raises(InputError, match=message):
        CoFormerForecaster(horizon, **QUICK).fit(make_series(np.ones(len(time)), time))


def test_two_points_suffice_for_a_fit():
    data = make_series([1.0, 2.0])
    assert np.isfinite(CoFormerForecaster(1, **QUICK).fit(data).forecast(data, quantiles=0.9)["q0.9"]).all()


def test_training_data_is_recognised_without_storing_its_id(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"id": "Jane Doe", "time": np.arange(300), "x": rng.normal(size=300)})
    CoFormerForecaster(10, **QUICK).fit(cograph.read(log[:260])).save(tmp_path / "model")
    assert b"Jane" not in (tmp_path / "model").read_bytes()
    model = cograph.load(tmp_path / "model")
    assert model.backtest(cograph.read(log.assign(id="renamed")))["time"].min() == 260
    assert model.backtest(cograph.read(log.assign(x=rng.normal(size=300))))["time"].min() < 100
    with pytest.warns(UserWarning, match="backtest is optimistic"):
        model.score(cograph.read(log[:250]))


def test_future_covariate_must_have_a_value_at_each_query():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"time": np.arange(120), "price": rng.normal(size=120), "sales": rng.normal(size=120)})
    model = CoFormerForecaster(6, known="price", **QUICK).fit(cograph.read(log[:100]))
    log.loc[100:, "sales"] = np.nan
    assert len(model.forecast(cograph.read(log[:106]))) == 6
    for missing_times in ([100, 101, 102, 103, 104, 105], [102], range(105, 120)):
        history = cograph.read(log.drop(missing_times))
        with pytest.raises(InputError, match=f"'price' is known in advance.* at '{missing_times[0]}.0'"):
            model.forecast(history)


@pytest.mark.filterwarnings("ignore:.*'x'")  # the check of new data reports the new values
def test_interval_of_a_constant_variate_widens_once_it_changes():
    value = np.append(np.zeros(200), np.random.default_rng(0).normal(5, 2, 600))
    model = CoFormerForecaster(5, **QUICK).fit(make_series(value[:200]))
    assert (model.forecast(make_series(value[:200]), quantiles=0.9)["q0.9"] == 0).all()
    table = model.backtest(make_series(value))
    assert table["value"].between(table["q0.1"], table["q0.9"]).mean() == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize(("frequency", "horizon"), [("B", "7d"), ("ME", "5 months")])
def test_future_covariate_must_follow_its_calendar(frequency, horizon):
    price, sales = np.random.default_rng(0).normal(size=(2, 70))
    time = pd.date_range("2024-01-01", periods=70, freq=frequency)
    log = pd.DataFrame({"time": time, "price": price, "sales": np.where(np.arange(70) < 60, sales, np.nan)})
    model = CoFormerForecaster(horizon, known="price", **QUICK).fit(cograph.read(log[:60]))
    assert len(model.forecast(cograph.read(log))) == 5
    with pytest.raises(InputError, match=f"lack its values at '{time[61]:%Y-%m-%d}'"):
        model.forecast(cograph.read(log.drop(61)))


def test_backtest_omits_the_times_without_a_future_covariate():
    price, sales = np.random.default_rng(0).normal(size=(2, 130))
    log = pd.DataFrame({"time": np.arange(130), "price": price, "sales": sales})
    model = CoFormerForecaster(6, known="price", **QUICK).fit(cograph.read(log[:100]))
    log.loc[110:115, "price"] = np.nan
    with pytest.warns(UserWarning, match="lack its values at '110.0'.* omits the 6 forecasts"):
        table = model.backtest(cograph.read(log), None)
    assert table["time"].tolist() == [*range(100, 110), *range(116, 130)]
    log.loc[100:, "price"] = np.nan
    with pytest.raises(InputError, match=r"'price' is known in advance.* No forecast is left"):
        model.backtest(cograph.read(log), None)


@pytest.mark.slow
def test_closed_days_are_forecast_as_zero_and_explanations_add_up(tmp_path):
    time = pd.date_range("2024-01-01", periods=140)
    sales = np.random.default_rng(0).poisson(40 + np.arange(140) / 4) * (time.day_of_week < 5)
    data = cograph.read(pd.DataFrame({"time": time, "sales": sales}))
    CoFormerForecaster("7d", **QUICK | {"networks": 1}).fit(data).save(tmp_path / "model")
    model = cograph.load(tmp_path / "model")
    table = model.forecast(data, quantiles=[0.1, 0.9])
    assert_allclose(table["prediction"][:5], 76, atol=5)
    assert (table.loc[5:, ["prediction", "q0.1", "q0.9"]] == 0).all(axis=None)

    explanation = model.explain(data, table.loc[[0], ["id", "time", "variate"]])
    baseline, output, error = explanation.loc[0, ["baseline", "output", "error"]]
    assert output == pytest.approx(table["prediction"][0], abs=1e-3)
    assert explanation["contribution"].sum() == pytest.approx(output - baseline, abs=abs(error) + 1e-6)
    assert abs(error) < 0.1


def test_loss_is_minimised_by_the_mean_of_intermittent_targets(model):
    target = np.repeat([0.0, 5.0], [85, 15])
    zeros = np.zeros(100)
    y = torch.from_numpy(np.column_stack(TargetColumns(target, zeros + 1, zeros, zeros, zeros, zeros)))
    candidates = torch.linspace(0, 2, 41, dtype=torch.float64)
    outputs = torch.zeros(41, 100, 10, dtype=torch.float64)
    outputs[..., 0] = candidates[:, None]
    losses = model.model_.task.compute_loss(outputs, y).mean(1)
    assert candidates[losses.argmin()].item() == pytest.approx(target.mean())


def test_model_file_lacks_the_name_of_the_training_file(tmp_path):
    log = pd.DataFrame({"time": np.arange(40), "x": np.random.default_rng(0).normal(size=40)})
    log.to_csv(tmp_path / "jane_doe.csv", index=False)
    data = cograph.read(tmp_path / "jane_doe.csv")
    CoFormerForecaster(3, **QUICK | {"networks": 1}).fit(data).save(tmp_path / "model")
    assert b"jane_doe" not in (tmp_path / "model").read_bytes()
    table = cograph.load(tmp_path / "model").forecast(data, pd.DataFrame({"time": [41], "variate": "x"}))
    assert table["id"].tolist() == ["jane_doe"]
