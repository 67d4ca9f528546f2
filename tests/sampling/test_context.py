"""Predictions at any time: which points each query may use, under each context policy."""

import copy

import numpy as np
import pandas as pd
import pytest
from fitting import have_equal_weights, make_classifier, make_regressor
from timed_data import copy_observations, make_activities, make_queries, make_stays, truncate_observations

import cograph
from cograph import InputError
from cograph.config import PRESETS
from cograph.data import POINT, QueryTimes, expand_queries
from cograph.data.queries import BirthTimes
from cograph.estimators import GroupFolds
from cograph.estimators.scores import evaluate
from cograph.nn import DirectionalCoFormer, QueryReadout
from cograph.sampling.context import CausalSequence, Interval, Prefix

# The label is a function of one input, and early queries see short records.
pytestmark = pytest.mark.filterwarnings("ignore:One input alone", "ignore:.*far (shorter|longer)")
STAYS = make_stays()
NEW_STAYS = make_stays(6, seed=1)
ACTIVITIES = make_activities()
PARAMETERS = {"max_epochs": 8, "learning_rate": 0.01, "check_units": False}
DIRECTIONAL_RECIPE = PRESETS["default"].replace(architecture="directional")
TOLERANCES = {"rtol": 1e-4, "atol": 1e-5}


def with_single_query(data, time):
    """Return `data` with one query for each observation, whose label is whether `time` is after 30."""
    return copy_observations(data, y=time > 30, queries=QueryTimes(np.arange(len(data)), time))


@pytest.fixture(scope="module")
def models():
    timeline = make_classifier(**PARAMETERS, networks=2).fit(STAYS)
    chunked = copy.deepcopy(timeline)
    chunked.model_.task.context.context_points = 10
    return {
        "timeline": timeline,
        "directional timeline": make_classifier(**PARAMETERS, preset=DIRECTIONAL_RECIPE).fit(STAYS),
        "chunked timeline": chunked,
        "full sequence": make_classifier(check_units=False).fit(
            truncate_observations(STAYS, 99), np.arange(30) % 2
        ),
        "prefix": make_classifier(**PARAMETERS).fit(with_single_query(STAYS, np.tile([24.0, 60.0], 15))),
        "intervals": make_classifier(check_units=False, window=5).fit(
            copy_observations(STAYS, queries=STAYS.query_times._replace(start=STAYS.query_times.time - 1))[:8]
        ),
    }


@pytest.fixture(
    params=["timeline", "directional timeline", "chunked timeline", "full sequence", "prefix", "intervals"]
)
def model(request, models):
    return models[request.param]


@pytest.mark.parametrize("seed", range(3))
def test_points_after_a_query_do_not_change_its_prediction(model, seed):
    rng = np.random.default_rng(seed)
    points = NEW_STAYS.get_points()
    time = rng.integers(0, 23)
    is_late = points.time > time
    changed_points = points._replace(
        time=points.time + 5 * is_late,
        value=np.where(is_late, rng.normal(3, 5, len(is_late)), points.value),
        variate=np.where(is_late, (points.variate + 1) % 3, points.variate).astype(np.int32),
    )
    early = NEW_STAYS.queries["time"] <= time
    expected = model.predict_proba(NEW_STAYS)
    actual = model.predict_proba(
        copy_observations(NEW_STAYS, changed_points.where(~is_late | (rng.random(len(is_late)) < 0.7)))
    )
    np.testing.assert_allclose(actual[early], expected[early], **TOLERANCES)
    assert np.abs(actual - expected)[~early].max() > 1e-4
    truncated = model.predict_proba(truncate_observations(NEW_STAYS, time), make_queries(NEW_STAYS, time))
    np.testing.assert_allclose(truncated, expected[NEW_STAYS.queries["time"] == time], **TOLERANCES)


def test_predictions_follow_the_order_of_the_queries(model):
    rows = np.random.default_rng(0).integers(0, len(NEW_STAYS.y), 50)
    table = model.predict_table(NEW_STAYS, NEW_STAYS.queries.iloc[rows])
    np.testing.assert_allclose(
        table["p_" + str(model.classes_[1])], model.predict_proba(NEW_STAYS)[rows, 1], **TOLERANCES
    )
    pd.testing.assert_frame_equal(table[["id", "time"]], NEW_STAYS.queries.iloc[rows].reset_index(drop=True))


@pytest.mark.filterwarnings("ignore:.*appears to be truncated")
def test_interval_uses_only_its_own_points(model):
    queries = make_queries(NEW_STAYS, 15, start_time=6.0)
    np.testing.assert_allclose(
        model.predict_proba(NEW_STAYS, queries),
        model.predict_proba(truncate_observations(NEW_STAYS, 15, 6), queries),
        **TOLERANCES,
    )


def test_warning_is_attributed_to_the_caller(models):
    with pytest.warns(UserWarning, match="far shorter") as records:
        models["full sequence"].predict(NEW_STAYS, make_queries(NEW_STAYS, 1))
    assert records[0].filename == __file__


def test_loaded_model_has_the_same_policy_and_predictions(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model").set_params(check_units=False)
    assert loaded.model_.task.context == model.model_.task.context
    np.testing.assert_allclose(loaded.predict_proba(NEW_STAYS), model.predict_proba(NEW_STAYS), **TOLERANCES)


def test_data_without_queries_gets_one_prediction_for_each_observation(model):
    without_queries = truncate_observations(NEW_STAYS, 99)
    assert len(model.predict(without_queries)) == len(model.transform(without_queries)) == 6
    assert len(model.transform(NEW_STAYS)) == len(NEW_STAYS.y)
    assert model.predict_proba(NEW_STAYS[:0]).shape == (0, 2)
    assert np.isfinite(model.predict_proba(NEW_STAYS, make_queries(NEW_STAYS, -5))).all()


def test_explanation_output_equals_the_prediction_at_its_query(model):
    queries = pd.DataFrame({"id": [2, 0], "time": [17.0, 3.0]})
    table = model.explain(NEW_STAYS, queries=queries)
    risk = model.predict_proba(NEW_STAYS, queries)[:, 1]
    ends = table.drop_duplicates("id")
    assert ends["query_time"].tolist() == [17, 3] and not (table["time"] > table["query_time"]).any()
    np.testing.assert_allclose(ends["output"], np.log(risk / (1 - risk)), atol=1e-4)


def test_labels_select_the_context_policy(models):
    assert models["timeline"].model_.task.context == CausalSequence() and models["timeline"].recipe_.causal
    assert models["prefix"].model_.task.context == Prefix()
    assert models["intervals"].model_.task.context == Interval(5, split_intervals=True)
    with pytest.raises(InputError, match="no start_time"):
        make_classifier(window=3).fit(STAYS)


def test_directional_encoder_learns_labels_in_time(models):
    model = models["directional timeline"]
    assert isinstance(model.network_.encoder, DirectionalCoFormer)
    assert isinstance(model.network_.readout, QueryReadout)
    assert model.score(NEW_STAYS) > 0.85


def test_timeline_takes_one_pass_over_each_stay(models):
    model = models["timeline"]
    assert model.score(NEW_STAYS) > 0.85
    assert len(model.to_batch(NEW_STAYS)[POINT].x) == truncate_observations(NEW_STAYS, 23).sizes.sum()
    assert len(models["chunked timeline"].to_batch(NEW_STAYS)[POINT].x) <= 2.5 * NEW_STAYS.sizes.sum()


def test_point_ages_are_measured_from_the_query(models):
    soon, late = (
        models["prefix"].predict_proba(NEW_STAYS, make_queries(NEW_STAYS, time))[:, 1] for time in (24, 60)
    )
    assert soon.max() < 0.5 < late.min()


def test_timeline_computes_the_age_at_each_query(models):
    model = models["timeline"]
    aging = copy_observations(NEW_STAYS, births=BirthTimes("weight", np.full(6, -60.0), 1.0))
    for time in (2, 20):
        fixed = copy_observations(NEW_STAYS, static=pd.DataFrame({"weight": [60.0 + time] * 6}))
        rows = NEW_STAYS.queries["time"] == time
        np.testing.assert_allclose(
            model.predict_proba(aging)[rows], model.predict_proba(fixed)[rows], **TOLERANCES
        )


def test_points_after_the_last_query_do_not_affect_training():
    early = STAYS.query_times.time <= 12
    data = copy_observations(STAYS, y=STAYS.y[early], queries=STAYS.query_times.take(early))
    points = STAYS.get_points()
    corrupted_points = points._replace(value=np.where(points.time > 12, 1e4, points.value))
    first = make_classifier().fit(data)
    second = make_classifier().fit(copy_observations(data, corrupted_points))
    assert have_equal_weights(first, second)
    np.testing.assert_array_equal(first.preprocessor_.scaler.knots, second.preprocessor_.scaler.knots)


def test_validation_and_bootstrap_keep_an_observation_whole(models):
    model = models["timeline"]
    assert set(pd.Series(model.validation_ids_).value_counts()) == {24}
    validation_queries = expand_queries(STAYS)[model.validation_rows_]
    assert validation_queries.ids.tolist() == model.validation_ids_.tolist()
    assert (
        evaluate(model, validation_queries, None, model.validation_predictions_).scores["value"].notna().all()
    )
    # Four observations are too few for an interval, however many queries they have.
    assert evaluate(model, NEW_STAYS[:4]).scores["low"].isna().all()
    assert sorted(np.concatenate([test for _, test in GroupFolds(3).split(STAYS)])) == list(range(720))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_single_recording_is_validated_on_blocks_of_all_of_it(preset):
    model = make_classifier(preset=preset).fit(make_stays(1, hours=200))
    assert len(model.validation_rows_) == 40
    assert set(model.validation_rows_ // 40) == {0, 1, 2, 3, 4}


def test_validation_tail_of_one_class_does_not_bias_the_calibration():
    data = make_stays(1, hours=400)
    y = np.where(np.arange(400) < 320, np.random.default_rng(0).integers(0, 3, 400), 0)
    mean_probabilities = make_classifier().fit(data, y).predict_proba(data).mean(axis=0)
    assert mean_probabilities[0] < 0.65


def test_rare_labels_get_calibrated_probabilities():
    data = make_stays(1500, hours=4, rate=2)
    rare = copy_observations(data, y=(np.random.default_rng(0).random(len(data.y)) < 0.02).astype(int))
    risk = make_classifier(max_epochs=1, batch_size=64).fit(rare).predict_proba(rare)[:, 1]
    assert risk.mean() == pytest.approx(0.02, abs=0.01)


@pytest.mark.slow
def test_timeline_supports_regression_multiple_labels_and_weights():
    hours = STAYS.query_times.time
    assert make_regressor(**PARAMETERS).fit(STAYS, hours).score(NEW_STAYS, NEW_STAYS.query_times.time) > 0.9
    labels = pd.DataFrame({"high": STAYS.y, "late": np.where(hours % 5, hours > 12, np.nan)})
    assert make_classifier().fit(STAYS, labels).predict_proba(NEW_STAYS).shape == (len(NEW_STAYS.y), 2)
    stay_weights = np.arange(30) % 3
    first, second = (
        make_classifier().fit(STAYS, sample_weight=weight)
        for weight in (stay_weights, stay_weights.repeat(24))
    )
    assert have_equal_weights(first, second)
    with pytest.raises(InputError, match="720 queries of 30 observations"):
        make_classifier().fit(STAYS, np.arange(31))
    with pytest.raises(InputError, match="must follow data"):
        make_classifier().fit(STAYS, pd.Series(STAYS.y)[::-1])


def test_activities_are_learned_from_windows_and_predicted_in_a_new_recording():
    model = make_classifier(**PARAMETERS).fit(ACTIVITIES)
    new = make_activities(1, seed=1)
    assert model.model_.task.context.split_intervals and model.model_.task.context.window == pytest.approx(
        48, abs=1
    )
    assert model.score(new) == 1 and len(model.validation_predictions_) == len(model.validation_rows_) == 6
    inside = pd.DataFrame({"id": 0, "time": np.arange(6) * 300.0 + 100})
    assert model.predict(new, inside).tolist() == new.y.tolist()


def test_disjoint_intervals_and_regression_targets_are_not_split():
    queries = ACTIVITIES.query_times
    disjoint = expand_queries(
        copy_observations(ACTIVITIES, queries=queries._replace(start=queries.time - 100))
    )
    assert Interval.fit(disjoint, True, None) == Interval(100, split_intervals=False)
    assert Interval.fit(expand_queries(ACTIVITIES), False, None) == Interval(299, split_intervals=False)


def test_recipe_of_sparse_records_depends_on_the_cohort_size(monkeypatch):
    def resolve_recipe(is_sparse):
        policy = CausalSequence.fit(expand_queries(STAYS))
        return PRESETS["default"].resolve_task(*policy.get_recipe_keys("classifier", is_sparse))

    dense_recipe = resolve_recipe(is_sparse=False)
    small_recipe = resolve_recipe(is_sparse=True)
    assert small_recipe.max_data_passes < dense_recipe.max_data_passes
    assert small_recipe.scaling == dense_recipe.scaling == "robust"
    monkeypatch.setattr("cograph.sampling.context.MAX_SMALL_COHORT_OBSERVATIONS", len(STAYS) - 1)
    assert resolve_recipe(is_sparse=False) == dense_recipe
    assert resolve_recipe(is_sparse=True) == dense_recipe.replace(scaling="rank")
