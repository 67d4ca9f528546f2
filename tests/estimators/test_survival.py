"""The survival model: its curves, its labels, what it may not use, and what it learns."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from estimator_cases import PARAMETERS, get_estimator_case
from fitting import RunAtStep, SimulatedCrash, raise_crash
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from timed_data import copy_observations, make_queries

import cograph
from cograph import CoFormerSurvival, InputError
from cograph.data import POINT, QueryTimes
from cograph.datasets import simulate_survival
from cograph.estimators.scores import evaluate
from cograph.nn.hazard import SERIES_PRIOR_SCALES, SLOPE_PENALTY, HistoryClock, summarize_history
from cograph.sampling.landmarks import estimate_visit_schedule, sample_landmarks

DATA = simulate_survival(48, competing=True)
EVENTS = DATA.to_frame()
STATIC = DATA.static.assign(id=DATA.ids)
LABELS = pd.DataFrame({"id": DATA.ids, "event": DATA.y[:, 0], "years": DATA.y[:, 1].astype(float)})
HAS_EVENT = DATA.y[:, 0] != "censored"


@pytest.fixture
def model():
    return copy.copy(get_estimator_case("survival").model)


def read_cohort(events=EVENTS, labels=LABELS, **options):
    return cograph.read(events, labels, "event", STATIC, event_time="years", **options)


def test_curves_never_rise_and_causes_add_up(model):
    queries = make_queries(DATA, 1)
    horizons = np.linspace(0, 6, 25)
    survival = model.predict_survival(DATA, queries, horizons)
    risks = [model.predict_risk(DATA, queries, horizons, cause) for cause in model.causes_]
    assert model.causes_ == ["death", "transplant"]
    assert (survival[:, 0] == 1).all() and (np.diff(survival) < 0).all() and (np.diff(risks) > 0).all()
    np.testing.assert_allclose(survival + sum(risks), 1)
    np.testing.assert_allclose(model.predict_survival(DATA, queries, [6, 0.25]), survival[:, [-1, 1]])


def test_horizons_apply_after_the_fit_and_agree_between_methods(model):
    table = model.set_params(horizons=[2.5, 1]).predict_table(DATA)
    assert list(table)[:4] == ["id", "time", "risk_1", "risk_2.5"]
    np.testing.assert_array_equal(table["time"], DATA.get_time_bounds()[1])
    np.testing.assert_allclose(table["risk_2.5"], model.predict(DATA))
    np.testing.assert_allclose(
        table["risk_1"], 1 - model.predict_survival(DATA, table[["id", "time"]])[:, 0], atol=1e-6
    )
    with pytest.warns(UserWarning, match="exceeds the longest follow-up"):
        model.predict_survival(DATA, horizons=100)
    for horizons in (-1, [], ["1 day"]):
        with pytest.raises(InputError, match="horizon"):
            model.predict_survival(DATA, horizons=horizons)


def test_prediction_uses_no_later_reading_and_no_other_query(model):
    model.model_ = copy.deepcopy(model.model_)
    model.model_.task.hazard_model.network_weight.fill_(1)
    truncated = cograph.read(EVENTS[EVENTS["time"] <= 1], static=STATIC)
    queries = pd.concat([make_queries(DATA, 3), make_queries(DATA, 1)])
    expected = model.predict_survival(DATA, queries)[len(DATA) :]
    np.testing.assert_allclose(model.predict_survival(truncated, make_queries(DATA, 1)), expected, atol=1e-6)


@pytest.mark.slow
def test_fit_uses_no_reading_from_the_end_of_follow_up_on(model):
    late = LABELS.assign(variate="marker", value=50.0 * HAS_EVENT)
    late_events = [late.assign(time=late["years"] + delay)[list(EVENTS)] for delay in (0, 0.5)]
    refitted = clone(model).fit(read_cohort(pd.concat([EVENTS.astype({"variate": str}), *late_events])))
    np.testing.assert_array_equal(refitted.predict(DATA), model.predict(DATA))


def test_explanation_sums_to_the_log_cumulative_hazard(model):
    query = {"id": [0], "time": [1.0]}
    tables = [model.explain(DATA, cause, query) for cause in model.causes_]
    for table in tables:
        assert table["time"].max() <= 1
        assert table["contribution"].sum() == pytest.approx(
            table["output"][0] - table["baseline"][0], abs=0.01
        )
    cumulative_hazard = sum(np.exp(table["output"][0]) for table in tables)
    assert -np.expm1(-cumulative_hazard) == pytest.approx(model.predict(DATA, query).item(), abs=1e-5)


def test_landmarks_lie_in_follow_up_at_a_rate_that_does_not_depend_on_its_length():
    data = cograph.Observations.from_dense(np.zeros((400, 1, 1)))
    end = np.tile([3.0, 12.0], 200)
    landmarks = sample_landmarks(data, np.ones(400), end, 20)
    assert (landmarks.time >= 1).all() and (landmarks.time < end[landmarks.observation]).all()
    short_count, long_count = np.bincount(landmarks.observation[landmarks.time < 3] % 2)
    assert short_count == pytest.approx(long_count, rel=0.05)


def test_expected_visits_jump_at_scheduled_times_despite_dropout():
    end = np.repeat([3.0, 9.0], 50)
    visits = np.repeat([0.0, 2.0, 6.0], [100, 80, 25])  # 80% and 50% of those at risk attend
    schedule, visit_count = estimate_visit_schedule(visits, np.zeros(100), end)
    clock = HistoryClock(1.0, torch.from_numpy(schedule), visit_count)
    time = torch.tensor([0, 1.9, 2 - 1e-9, 5, 6], dtype=torch.float64)
    np.testing.assert_allclose(clock.count_visits(time), [1, 1, 1.8, 1.8, 2.3], atol=0.01)


def test_slope_summaries_equal_weighted_ridge_regressions_on_time(model):
    predictor = model.get_predictor()
    clock = predictor.task.hazard_model.clock
    queries = predictor.expand_queries(DATA, make_queries(DATA, 8))
    batch = predictor.task.preprocess(predictor.preprocessor, queries).build_batch(np.arange(len(DATA)))
    summaries = summarize_history(batch, 2, clock)
    points = batch[POINT]
    for name, fraction in [("short slope", 0.25), ("long slope", 1)]:
        expected = []
        for index in range(len(DATA)):
            is_selected = (points.batch == index) & (points.variate == 0)
            time = points.time[is_selected].numpy() / (fraction * clock.typical_duration)
            level = 4 * np.arcsinh(points.x[is_selected, 0].numpy() / 4)
            weight = np.exp(time - time[-1])
            expected.append(Ridge(SLOPE_PENALTY).fit(time[:, None], level, weight).coef_.item())
        np.testing.assert_allclose(summaries[:, list(SERIES_PRIOR_SCALES).index(name)], expected, atol=1e-5)


def test_queries_at_risk_are_the_landmarks_of_an_evaluation(model):
    data = read_cohort(queries=make_queries(DATA, 2))
    _, subjects = model.prepare_labels(data)
    assert subjects.data.ids.tolist() == LABELS["id"][LABELS["years"] > 2].tolist()
    landmarks = model.plan_evaluation(data).landmarks
    np.testing.assert_allclose(landmarks.y[:, 0], LABELS["years"][LABELS["years"] > 2] - 2)


def test_every_form_of_y_gives_the_same_outcomes():
    years = LABELS["years"].to_numpy()
    structured = np.array(list(zip(HAS_EVENT, years, strict=True)), [("event", bool), ("time", float)])
    table = pd.DataFrame(
        {"event": np.where(HAS_EVENT, "dead", "alive"), "years": years}, pd.Index(DATA.ids, name="id")
    )
    cases = [(structured, None), (table[::-1], None), (np.column_stack([1 + HAS_EVENT, years]), 1)]
    for y, censored in cases:
        _, subjects = CoFormerSurvival(censored=censored).prepare_labels(DATA, y)
        np.testing.assert_array_equal(subjects.y, np.column_stack([HAS_EVENT, years, 0 * years]))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"event": HAS_EVENT}, "needs an event and an event time"),
        ({"years": LABELS["years"], "event": HAS_EVENT}, "precede the times"),
        ({"event": 1 + HAS_EVENT, "years": LABELS["years"]}, "none is 0"),
        ({"censored": ~HAS_EVENT, "years": LABELS["years"]}, "1 may mean censoring"),
        ({"event": 0, "years": LABELS["years"]}, "no event to learn"),
        ({"event": DATA.ids == 0, "years": LABELS["years"]}, "at least two subjects"),
        ({"event": HAS_EVENT, "years": LABELS["years"], "entry": 3.0}, "entry time is after"),
        ({"event": HAS_EVENT, "years": LABELS["years"] / 365}, "another unit"),
        ({"event": HAS_EVENT, "years": -LABELS["years"]}, "no time at risk"),
    ],
)
def test_ambiguous_or_invalid_outcomes_are_rejected(columns, message):
    with pytest.raises(InputError, match=message):
        CoFormerSurvival().fit(DATA, pd.DataFrame(columns).rename_axis("id"))


def test_unknown_cause_in_new_labels_is_rejected(model):
    with pytest.raises(InputError, match="the events 'lost'"):
        model.score(read_cohort(labels=LABELS.replace("censored", "lost")))


@pytest.mark.slow
@pytest.mark.parametrize("column", ["event", "years"])
def test_static_copy_of_the_outcome_is_rejected(column):
    labels = LABELS.assign(event=HAS_EVENT.astype(int))
    data = cograph.read(EVENTS, labels, "event", STATIC.assign(outcome=labels[column]), event_time="years")
    with pytest.raises(InputError, match="target is copied"):
        CoFormerSurvival(**PARAMETERS).fit(data)


@pytest.mark.slow
def test_interrupted_fit_resumes_to_the_same_model(model, tmp_path):
    expected = clone(model).set_params(max_epochs=2).fit(DATA).predict(DATA)
    resumed = clone(model).set_params(max_epochs=2, checkpoint=tmp_path / "checkpoint")
    with pytest.raises(SimulatedCrash):
        resumed.set_params(trainer_options={"callbacks": [RunAtStep(1, 0, raise_crash)]}).fit(DATA)
    with pytest.raises(InputError, match="checkpoint"):
        resumed.set_params(trainer_options=None).fit(
            read_cohort(labels=LABELS.assign(years=LABELS["years"] + 0.1))
        )
    resumed.set_params(horizons=1).fit(DATA)
    np.testing.assert_array_equal(resumed.set_params(horizons=None).predict(DATA), expected)


@pytest.mark.slow
def test_start_from_copies_the_encoder_of_any_model(model):
    data = simulate_survival(60, competing=True, seed=1)
    imputer = cograph.CoFormerImputer(**PARAMETERS).fit(DATA)
    for source in (imputer, model):
        refitted = clone(model).set_params(start_from=source, learning_rate=1e-9).fit(data)
        expected = next(source.network_.encoder.parameters())
        np.testing.assert_allclose(
            next(refitted.network_.encoder.parameters()).detach(), expected.detach(), atol=0.05
        )
        assert refitted.causes_ == model.causes_


@pytest.mark.slow
def test_scikit_learn_and_a_separate_validation_set(model):
    data = simulate_survival(150)
    assert cross_val_score(clone(model), data, data.y, cv=2).min() > 0.6
    fitted = clone(model).fit(data[:100], validation=data[100:])
    np.testing.assert_array_equal(fitted.validation_ids_, data.ids[100:])
    hazards = fitted.get_predictor().predict(
        fitted.get_predictor().expand_queries(data[100:], make_queries(data[100:], 0))
    )
    np.testing.assert_allclose(fitted.validation_predictions_, hazards, rtol=1e-4)
    with pytest.warns(UserWarning, match="trained on"):
        fitted.score(data[:100])


@pytest.mark.slow
def test_dates_give_horizons_with_units(tmp_path):
    def to_dates(table, column):
        days = 365 * table[column] + 10 * table["id"]
        return table.assign(**{column: pd.Timestamp("2015-01-01") + pd.to_timedelta(days, "D").dt.round("s")})

    data = read_cohort(to_dates(EVENTS, "time"), to_dates(LABELS, "years"))
    CoFormerSurvival(horizons=[pd.Timedelta(days=90), "52 weeks"], **PARAMETERS).fit(data).save(
        tmp_path / "model"
    )
    model = cograph.load(tmp_path / "model")
    table = model.predict_table(data)
    assert {"risk_90d", "risk_364d_death", "median_days"} <= set(table) and table["time"].dtype.kind == "M"
    assert 0.05 < table["risk_364d"].mean() < 0.3
    with pytest.raises(InputError, match="needs a unit"):
        model.predict_survival(data, horizons=365)


@pytest.mark.slow
def test_delayed_entry_gives_the_risk_of_the_whole_population():
    rng = np.random.default_rng(0)
    event_time = rng.exponential(4, 1_500)
    entry = rng.uniform(0, 4, len(event_time)) * (rng.random(len(event_time)) < 0.8)
    labels = pd.DataFrame({"event": event_time < 8, "years": event_time.clip(max=8), "entry": entry})
    labels = labels[event_time > entry].rename_axis("id").reset_index()
    events = labels[["id"]].assign(time=0.0, marker=rng.normal(size=len(labels)))
    data = cograph.read(events, labels, "event", event_time="years", entry_time="entry")
    model = CoFormerSurvival(**PARAMETERS | {"batch_size": 128}).fit(data)
    assert (labels["years"] < 2).mean() < 0.25  # the risk if the entry were ignored
    assert model.predict_risk(data, make_queries(data, 0), 2).mean() == pytest.approx(
        1 - np.exp(-0.5), abs=0.04
    )


@pytest.mark.slow
def test_default_model_ranks_new_subjects_and_is_calibrated_to_its_cohort():
    cohort = simulate_survival(500, competing=True)
    model = CoFormerSurvival(horizons=2, verbose=False, networks=2).fit(cohort)
    new_cohort = simulate_survival(800, competing=True, seed=1)
    scores = evaluate(model, new_cohort).scores.set_index(["target", "score"])
    assert scores.loc[("death", "concordance"), "value"] > 0.73
    assert scores.loc[("transplant", "concordance"), "value"] > 0.62
    brier = scores.loc[("death", "integrated Brier")]
    assert brier["value"] < 0.9 * brier["baseline"]
    # The observed risks of two cohorts of this size differ by about 2 points.
    validation_scores = (
        model.get_predictor()
        .evaluate_validation(cohort, model.validation_rows_, model.validation_predictions_)
        .scores
    )
    risks = validation_scores[validation_scores["score"] == "mean risk at 2"]
    np.testing.assert_allclose(risks["value"], risks["baseline"], atol=0.02)


@pytest.mark.slow
def test_network_learns_an_interaction_that_the_linear_model_cannot():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1_200, 1, 2))
    event_time = rng.exponential(np.exp(-1.5 * np.tanh(2 * values).prod(axis=(1, 2))))
    data = cograph.Observations.from_dense(
        values, y=np.column_stack([event_time < 2, event_time.clip(max=2)])
    )
    model = CoFormerSurvival(verbose=False, networks=2).fit(data[:800])
    test = copy_observations(data[800:], queries=QueryTimes(np.arange(400), np.zeros(400)))
    assert model.score(test) > 0.66
    model.model_.task.hazard_model.network_weight.zero_()
    assert model.score(test) < 0.56
