"""No fold learns from its test rows, so labels that are noise get the scores of chance."""

import numpy as np
import pandas as pd
import pytest
from fitting import TINY_PARAMETERS, make_classifier, make_regressor
from recordings import make_random_walks, make_timeline, make_windows

import cograph
from cograph import (
    CoFormerForecaster,
    CoFormerImputer,
    CoFormerSurvival,
    InputError,
    Observations,
    cross_validate,
)
from cograph.datasets import simulate_survival

pytestmark = pytest.mark.slow

SUBJECT_COUNT = 100
COPY_COUNT = 5
LABELS = np.random.default_rng(1).permutation(SUBJECT_COUNT) % 2
LEVELS = np.random.default_rng(2).normal(size=(SUBJECT_COUNT, 1, 4))  # which identify a subject


def make_recordings(length):
    return LEVELS + np.random.default_rng(3).normal(0, 0.01, (SUBJECT_COUNT, length, 4))


def make_visits():
    return Observations.from_dense(
        make_recordings(5 * COPY_COUNT).reshape(-1, 5, 4), y=LABELS.repeat(COPY_COUNT)
    )


def supply_group_column():
    visits = make_visits()
    labels = pd.DataFrame({"id": visits.ids, "outcome": visits.y, "ward": visits.ids // COPY_COUNT})
    return cograph.read(visits.to_frame(), labels, "outcome", group="ward"), {}


def supply_group_argument():
    visits = make_visits()
    groups = pd.Series(visits.ids // COPY_COUNT, pd.Index(visits.ids, name="id"))
    return visits, {"groups": groups.sample(frac=1, random_state=0)}


def supply_overlapping_windows():
    return make_windows(make_recordings(20 + 4 * (COPY_COUNT - 1)), 20, 4, y=LABELS.repeat(COPY_COUNT)), {}


def supply_duplicates():
    return Observations.from_dense(
        make_recordings(10).repeat(COPY_COUNT, axis=0), y=LABELS.repeat(COPY_COUNT)
    ), {}


def supply_labels_in_time():
    return make_timeline(make_recordings(COPY_COUNT), LABELS.repeat(COPY_COUNT)), {}


def supply_one_recording():
    return make_timeline(make_recordings(15).reshape(1, -1, 4), LABELS.repeat(15)), {}


def supply_target_among_inputs():
    data = Observations.from_dense(make_recordings(5), static=pd.DataFrame({"outcome": LABELS}))
    return data, {"y": pd.Series(LABELS, pd.Index(data.ids, name="id"), name="outcome")}


@pytest.mark.filterwarnings("ignore:Left out the inputs", "ignore:One input alone")
@pytest.mark.parametrize(
    "supply",
    [
        supply_group_column,
        supply_group_argument,
        supply_overlapping_windows,
        supply_duplicates,
        supply_labels_in_time,
        supply_one_recording,
        supply_target_among_inputs,
    ],
)
def test_noise_labels_get_the_scores_of_chance(supply):
    data, arguments = supply()
    result = cross_validate(make_classifier(max_epochs=1), data, folds=2, n_jobs=1, **arguments)
    auroc = result.scores.set_index("score").loc["AUROC"]
    assert max(auroc["value"], *result.baselines.query("score == 'AUROC'")["value"]) < 0.65
    assert auroc["low"] < 0.5
    assert result.verdicts[0].outcome != "better"


def test_the_same_noise_is_memorised_if_its_groups_are_not_declared():
    result = cross_validate(make_classifier(max_epochs=1), make_visits(), folds=2, n_jobs=1)
    assert result.baselines.query("score == 'AUROC'")["value"].max() > 0.75
    assert result.verdict.startswith("The gradient boosting model is better than cograph on this data.")


def test_test_labels_do_not_change_their_own_predictions():
    data = Observations.from_dense(make_random_walks(40, 6))
    y = np.random.default_rng(0).normal(size=40)
    first = cross_validate(make_regressor(max_epochs=1), data, y, folds=2, n_jobs=1).predictions
    is_test = first["fold"] == 0
    second = cross_validate(make_regressor(max_epochs=1), data, y + 9 * is_test.to_numpy(), folds=2, n_jobs=1)
    is_equal = second.predictions["prediction"] == first["prediction"]
    assert is_equal.tolist() == is_test.tolist()


@pytest.mark.parametrize("estimator_class", [CoFormerForecaster, CoFormerImputer])
def test_later_periods_do_not_change_earlier_folds(estimator_class):
    model = estimator_class(**TINY_PARAMETERS | {"max_epochs": 1})
    if estimator_class is CoFormerForecaster:
        model.set_params(horizon=4)
    values = make_random_walks(2, 121, variate_count=1)
    first = cross_validate(model, Observations.from_dense(values), folds=2, n_jobs=1)
    values[:, 91:] *= -1
    second = cross_validate(model, Observations.from_dense(values), folds=2, n_jobs=1)
    table = first.predictions
    assert (table["fold"] == (table["time"] > 90)).all()
    assert table["time"].min() > 60
    assert not table.duplicated(["id", "time"]).any()
    columns = ["prediction", "training_mean"]
    is_early = table["fold"] == 0
    pd.testing.assert_frame_equal(second.predictions.loc[is_early, columns], table.loc[is_early, columns])
    assert second.predictions["training_mean"].equals(table["training_mean"])


def test_forecasts_of_white_noise_do_not_beat_the_mean():
    data = Observations.from_dense(np.random.default_rng(0).normal(size=(24, 12, 1)))
    model = CoFormerForecaster(3, **TINY_PARAMETERS | {"max_epochs": 1})
    result = cross_validate(model, data, folds=2, n_jobs=1)
    assert result.predictions.groupby("id")["fold"].nunique().eq(1).all()
    assert result.verdicts[0].outcome != "better"
    assert "training mean" in result.verdict


def test_overlapping_windows_of_one_recording_are_forecast_in_separate_blocks():
    data = make_windows(make_random_walks(1, 250), 20, 10, is_dated=False)
    model = CoFormerForecaster(3, **TINY_PARAMETERS | {"max_epochs": 1})
    result = cross_validate(model, data, folds=2, n_jobs=1)
    assert result.predictions.groupby("id")["fold"].unique().tolist() == [[0]] * 12 + [[1]] * 12


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_survival_is_predicted_only_if_the_outcomes_belong_to_the_readings(is_shuffled):
    data = simulate_survival(160)
    y = np.random.default_rng(0).permutation(data.y) if is_shuffled else data.y
    labels = pd.DataFrame({"id": data.ids, "event": y[:, 0].astype(int), "years": y[:, 1].astype(float)})
    data = cograph.read(data.to_frame(), labels, "event", event_time="years")
    result = cross_validate(CoFormerSurvival(**TINY_PARAMETERS | {"max_epochs": 1}), data, folds=2, n_jobs=1)
    rows = result.baselines.query("score == 'concordance'")
    assert rows["baseline"].tolist() == ["Cox model", "Cox model on all summaries", "constant prediction"]
    concordances = [result.scores.set_index("score")["value"]["concordance"], *rows["value"][:2]]
    assert max(concordances) < 0.6 if is_shuffled else min(concordances) > 0.65
    assert result.predictions.groupby("id")["fold"].nunique().eq(1).all()


def test_pretrained_model_that_saw_the_labels_is_rejected(small, small_model):
    with pytest.raises(InputError, match="was trained on this data"):
        cross_validate(make_classifier(start_from=small_model), small)
