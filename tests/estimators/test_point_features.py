"""Point features through every estimator: they are used, stored and explained, and they never leak."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from fitting import TINY_PARAMETERS, make_classifier, make_regressor
from sklearn.metrics import accuracy_score, r2_score

import cograph
from cograph import CoFormerClassifier, CoFormerForecaster, CoFormerImputer, CoFormerRegressor, InputError
from cograph.preprocessing import Preprocessor

FEATURES = ["signal", "device", "embedding"]
STEP_COUNT = 12


def make_events(count=24, step_count=STEP_COUNT, seed=0):
    """Return events of two variates, in which the values and all features are independent noise."""
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([range(count), np.arange(float(step_count)), ["a", "b"]])
    events = index.to_frame(index=False, name=["id", "time", "variate"])
    return events.assign(
        value=rng.normal(size=len(events)),
        signal=np.where(rng.random(len(events)) < 0.2, np.nan, rng.normal(size=len(events))),
        device=rng.choice(["cuff", "line", None], len(events)),
        embedding=list(rng.normal(size=(len(events), 20))),
    )


def make_queries(time):
    return pd.DataFrame({"id": [0, 1], "time": time, "variate": "a"})


@cache
def fit_tiny_model(kind):
    """Return a tiny model of `make_events`, with one member that has no encoder where its default has one."""
    events = make_events()
    parameters = TINY_PARAMETERS | {"max_epochs": 1, "networks": 2}
    if kind in ("forecaster", "imputer"):
        model = CoFormerImputer(**parameters) if kind == "imputer" else CoFormerForecaster(2.0, **parameters)
        return model.fit(cograph.read(events, features=FEATURES))
    labels = pd.DataFrame({"id": range(24)})
    if kind == "timeline":
        labels = labels.merge(pd.DataFrame({"prediction_time": [3.0, 7.0, 11.0]}), how="cross")
    labels["y"] = np.random.default_rng(0).permutation(len(labels)) % 2
    estimator_class = CoFormerRegressor if kind == "regressor" else CoFormerClassifier
    return estimator_class(**parameters).fit(cograph.read(events, labels, features=FEATURES))


def predict_values(model, events, time=5.5):
    """Return the outputs for the first two ids, whose events are read without naming the features."""
    data = cograph.read(events[events["id"] < 2])
    if model.kind in ("forecaster", "imputer"):
        return model.predict(data, make_queries(STEP_COUNT + 0.5 if model.kind == "forecaster" else time))
    return model.predict(data) if model.kind == "regressor" else model.predict_proba(data)[:, 1]


def perturb_features(events, mask):
    """Return `events` with other features in the rows of `mask`."""
    other = make_events(seed=1)
    return events.assign(**{name: events[name].mask(mask, other[name]) for name in FEATURES})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classifier", "regressor", "timeline", "forecaster", "imputer"])
def test_model_uses_stores_and_explains_each_feature(kind, tmp_path):
    model = fit_tiny_model(kind)
    events = make_events()
    expected = predict_values(model, events)
    for name in FEATURES:
        changed = events.assign(**{name: make_events(seed=1)[name]})
        assert (predict_values(model, changed) != expected).all()
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(predict_values(cograph.load(tmp_path / "model"), events), expected)
    np.testing.assert_array_equal(predict_values(model, events.sort_values(["id", "value"])), expected)

    data = cograph.read(events[events["id"] < 2])
    queries = {"forecaster": [make_queries(STEP_COUNT + 0.5)], "imputer": [make_queries(5.5)]}
    table = model.explain(data, *queries.get(kind, []))
    by_id = table.groupby("id")
    change = by_id["output"].first() - by_id["baseline"].first()
    np.testing.assert_allclose(by_id["contribution"].sum(), change, atol=1e-5)
    assert table[[f"{name}_contribution" for name in FEATURES]].any().all()


@pytest.mark.slow
def test_prediction_in_time_ignores_later_features():
    model = fit_tiny_model("timeline")
    events = make_events()
    queries = pd.DataFrame({"id": 0, "time": [5.0, 11.0]})
    changed = perturb_features(events, events["time"] > 5)
    before, after = (model.predict_proba(cograph.read(table), queries)[:, 1] for table in (events, changed))
    assert before[0] == pytest.approx(after[0], abs=1e-7)
    assert before[1] != pytest.approx(after[1], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["forecaster", "imputer"])
def test_backtest_ignores_the_features_of_hidden_points(kind):
    model = fit_tiny_model(kind)
    events = make_events(seed=2)
    options = {"origins": pd.DataFrame({"id": range(24), "time": 8.0})} if kind == "forecaster" else {}
    expected = model.backtest(cograph.read(events), **options)
    keys = ["id", "time", "variate"]
    is_hidden = pd.MultiIndex.from_frame(events[keys]).isin(pd.MultiIndex.from_frame(expected[keys]))
    assert is_hidden.sum() == len(expected) > 0
    hidden_changed, visible_changed = (
        model.backtest(cograph.read(perturb_features(events, mask)), **options)
        for mask in (is_hidden, ~is_hidden)
    )
    pd.testing.assert_frame_equal(hidden_changed, expected, check_exact=True)
    assert (visible_changed["prediction"] != expected["prediction"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["forecaster", "imputer"])
def test_training_windows_hold_only_the_features_of_their_points(kind):
    fitted = fit_tiny_model(kind).get_predictor().model
    events = make_events()
    data = cograph.read(events.assign(signal=events["value"]), features=FEATURES)
    dataset = fitted.task.create_dataset(data)
    inputs = fitted.preprocessor.transform(data)
    source = fitted.task.create_training_source(inputs, dataset)
    points = source.build_batch(np.arange(len(source.sizes)), np.random.default_rng(0))["point"]
    for variate in range(2):  # both are increasing functions of the value
        mask = points.variate == variate
        assert (points.features[mask, -2][points.x[mask, 0].argsort()].diff() >= 0).all()


@pytest.mark.slow
def test_classifier_requires_and_checks_its_features():
    model = fit_tiny_model("classifier")
    events = make_events()
    with pytest.raises(InputError, match="no column 'signal'"):
        model.predict(cograph.read(events.drop(columns="signal")))
    for changes, message in [
        ({"signal": events["signal"] * 1000}, "'signal' are about .* times those in training"),
        ({"signal": events["signal"] / 1000}, "'signal' are about .* times those in training"),
        ({"device": "probe"}, "categories 'probe' of the point feature 'device'"),
        ({"embedding": None}, "'embedding' is empty here"),
    ]:
        with pytest.warns(UserWarning, match=message):
            assert np.isfinite(model.predict_proba(cograph.read(events.assign(**changes)))).all()


def test_numbers_are_scaled_for_each_variate_on_the_training_data():
    events = make_events()
    rescaled = events.assign(
        signal=events["signal"].where(events["variate"] == "a", 5 + 1e4 * events["signal"])
    )
    batches = []
    for table in (events, rescaled):
        data = cograph.read(table, features=FEATURES)
        batches.append(Preprocessor.fit(data[:20], "robust").transform(data).build_batch(np.arange(24)))
    features = batches[0]["point"].features.numpy()
    np.testing.assert_allclose(batches[1]["point"].features, features, atol=1e-5)
    signal, indicator = features[:, -2:].T
    is_missing = events["signal"].isna()
    np.testing.assert_array_equal(indicator > 0, is_missing)
    assert not signal[is_missing].any()
    assert signal[~is_missing].std() == pytest.approx(1, abs=0.15)


def test_feature_that_copies_the_target_is_rejected():
    events = make_events(40)
    labels = pd.DataFrame({"id": range(40), "y": np.arange(40) % 2})
    with pytest.raises(InputError, match="copied among the inputs, as 'flag'"):
        make_classifier().fit(cograph.read(events.assign(flag=events["id"] % 2), labels, features="flag"))


@pytest.mark.slow
def test_pretrained_encoder_keeps_its_feature_scaling():
    source = fit_tiny_model("imputer")
    events = make_events(seed=1).dropna()
    labels = pd.DataFrame({"id": range(24), "y": np.sin(np.arange(24))})
    data = cograph.read(events, labels, features=FEATURES)
    model = make_regressor(start_from=source, max_epochs=1).fit(data)
    encoders = [fitted.preprocessor_.feature_encoder.encoders for fitted in (source, model)]
    for expected, actual in zip(*encoders, strict=True):
        np.testing.assert_array_equal(actual.scale, expected.scale)
    for features in ("signal", None):
        data = cograph.read(events, labels, features=features)
        model = make_regressor(start_from=source, max_epochs=1).fit(data)
        assert model.preprocessor_.feature_channels == (features is not None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:One input alone almost determines the target")
@pytest.mark.parametrize(
    ("estimator_class", "step_count", "feature"),
    [
        (CoFormerClassifier, 20, "embedding"),
        (CoFormerClassifier, 4, "signal"),
        (CoFormerRegressor, 20, "signal"),
    ],
    ids=["classifier", "sparse classifier", "regressor"],
)
def test_default_learns_a_target_that_only_a_feature_carries(estimator_class, step_count, feature):
    events = make_events(300, step_count)
    level = np.random.default_rng(1).normal(size=300)
    events[feature] += (2 if feature == "signal" else 0.5) * level[events["id"]]
    labels = pd.DataFrame(
        {"id": range(300), "y": level if estimator_class is CoFormerRegressor else level > 0}
    )
    data = cograph.read(events, labels, features=feature)
    model = estimator_class(networks=3, max_epochs=10, verbose=False).fit(data[:220])
    is_classifier = estimator_class is CoFormerClassifier
    score = (accuracy_score if is_classifier else r2_score)(data.y[220:], model.predict(data[220:]))
    assert score > 0.85


@pytest.mark.slow
def test_summary_branch_of_the_directional_preset_takes_the_features():
    datasets = [
        cograph.read(table, features="signal")
        for table in (
            make_events(4, 60),
            make_events(4, 60).assign(signal=make_events(4, 60, seed=1)["signal"]),
        )
    ]
    network, transform = cograph.build_network(datasets[0], out_channels=2, preset="directional")
    assert isinstance(network.readout, cograph.nn.BranchReadout)
    first, second = (network.eval().forward_heads(transform(data[0]))[-1] for data in datasets)
    assert not first.allclose(second)


@pytest.mark.slow
def test_default_learns_labels_in_time_that_only_a_feature_carries():
    events = make_events(100, 20)
    rows = events[events["variate"] == "a"].dropna(subset="signal")
    labels = pd.DataFrame({"id": rows["id"], "prediction_time": rows["time"], "y": rows["signal"] > 0})
    data = cograph.read(events, labels, features="signal")
    model = CoFormerClassifier(networks=2, max_epochs=10, verbose=False).fit(data[:75])
    assert accuracy_score(data[75:].y, model.predict(data[75:])) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["forecaster", "imputer"])
def test_default_learns_values_that_only_the_previous_feature_carries(kind):
    events = make_events(100, 30)
    events["signal"] = events.groupby(["id", "variate"])["value"].shift(-1)
    model = CoFormerImputer() if kind == "imputer" else CoFormerForecaster(1.0)
    model.set_params(networks=1, max_epochs=15, verbose=False)
    model.fit(cograph.read(events[events["id"] < 70], features="signal"))
    test_events = events[events["id"] >= 70]
    targets = test_events[test_events["time"] == 20]
    history = test_events.query("time != 20" if kind == "imputer" else "time < 20")
    predictions = model.predict(cograph.read(history), targets[["id", "time", "variate"]])
    assert r2_score(targets["value"], predictions) > 0.7
