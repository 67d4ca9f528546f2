"""The results, arguments, processes and checkpoints of `cross_validate`."""

import numpy as np
import pandas as pd
import pytest
from fitting import RunAtStep, SimulatedCrash, make_classifier, make_regressor, raise_crash
from recordings import make_random_walks
from sklearn.metrics import roc_auc_score
from timed_data import copy_observations, make_activities

from cograph import GroupFolds, InputError, Observations, cross_validate
from cograph.cross_validation.checkpoint import FoldStore
from cograph.cross_validation.protocol import FitArguments, ValidationProtocol
from cograph.cross_validation.supervised import SupervisedProtocol

DATA = Observations.from_dense(
    make_random_walks(30, 6), y=np.arange(30) % 2, static=pd.DataFrame({"ward": list("abc") * 10})
)


def test_scores_are_those_of_the_folds_own_predictions():
    model = make_classifier(max_epochs=1)
    result = cross_validate(model, DATA, folds=2, n_jobs=1)
    table = result.predictions
    assert not model.__sklearn_is_fitted__()
    assert table["id"].tolist() == DATA.ids.tolist()
    _, (training, test) = GroupFolds(2).split(DATA)
    assert np.flatnonzero(table["fold"] == 1).tolist() == test.tolist()
    expected = model.fit(DATA[training]).predict_proba(DATA[test])
    np.testing.assert_allclose(table.loc[test, ["p_0", "p_1"]], expected)
    auroc = roc_auc_score(table["true_y"], table["p_1"])
    assert result.scores.set_index("score")["value"]["AUROC"] == pytest.approx(auroc)
    rows = result.baselines.query("score == 'AUROC'")
    assert rows["baseline"].tolist() == ["linear model", "gradient boosting model", "constant prediction"]
    np.testing.assert_allclose(rows["value"] + rows["difference"], auroc)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (None, {}, "must be a cograph estimator"),
        (make_classifier(), {"folds": 1}, "at least 2"),
        (make_classifier(), {"folds": 2.5}, "must be an int"),
        (make_classifier(), {"groups": np.arange(30) % 3}, "at most the 3 groups"),
        (make_classifier(), {"n_jobs": 0}, "n_jobs"),
        (make_classifier(checkpoint="fit.resume"), {}, "cannot share"),
    ],
)
def test_invalid_arguments_are_rejected(model, arguments, message, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        cross_validate(model, DATA, **arguments)


def test_every_change_of_data_or_settings_changes_the_checkpoint_files(tmp_path):
    def compute_fingerprint(data=DATA, y=None, groups=None, sample_weight=None, folds=2, **parameters):
        model = make_regressor(**parameters)
        protocol = SupervisedProtocol(model, FitArguments(data, y, groups, sample_weight), folds, 0)
        return FoldStore.open(tmp_path, model, protocol, None).fingerprint

    points = DATA.get_points()
    is_last = np.arange(len(points.time)) == len(points.time) - 1
    changes = [
        {},
        {"data": copy_observations(DATA, points._replace(value=points.value + 1e-9 * is_last))},
        {"data": copy_observations(DATA, points._replace(time=points.time + is_last))},
        {"data": copy_observations(DATA, static=DATA.static.replace("c", "d"))},
        {"data": DATA[::-1]},
        {"y": 1 - DATA.y},
        {"y": pd.Series(DATA.y, name="ward")},
        {"groups": np.arange(30) // 2},
        {"sample_weight": 1 + DATA.y},
        {"folds": 3},
        {"random_state": 1},
        {"learning_rate": 0.5},
        {"preset": "paper"},
        {"precision": "bf16-mixed"},
        {"trainer_options": {"max_time": "00:00:01:00"}},
    ]
    assert len({compute_fingerprint(**change) for change in changes}) == len(changes)
    assert compute_fingerprint(copy_observations(DATA), verbose=True) == compute_fingerprint()


@pytest.mark.slow
def test_interrupted_run_resumes_with_the_same_result(tmp_path, monkeypatch):
    def run(**arguments):
        return cross_validate(make_classifier(), DATA, folds=2, n_jobs=1, **arguments)

    expected = run()
    fit_fold = ValidationProtocol.fit_fold

    def crash_in_second_fold(protocol, model, fold_index):
        if fold_index:
            model.set_params(trainer_options={"callbacks": [RunAtStep(1, 0, raise_crash)]})
        fit_fold(protocol, model, fold_index)

    monkeypatch.setattr(ValidationProtocol, "fit_fold", crash_in_second_fold)
    with pytest.raises(SimulatedCrash):
        run(checkpoint=tmp_path)
    assert [path.suffix for path in sorted(tmp_path.iterdir())] == [".cograph", ".resume"]

    fitted_folds = []

    def record_fold(protocol, model, fold_index):
        fitted_folds.append(fold_index)
        fit_fold(protocol, model, fold_index)

    monkeypatch.setattr(ValidationProtocol, "fit_fold", record_fold)
    result = run(checkpoint=tmp_path)
    assert fitted_folds == [1]
    pd.testing.assert_frame_equal(result.predictions, expected.predictions)
    pd.testing.assert_frame_equal(result.baselines, expected.baselines)
    run(checkpoint=tmp_path, y=1 - DATA.y)
    assert fitted_folds == [1, 0, 1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:One input alone")
def test_worker_processes_give_the_same_result_and_pass_on_warnings():
    y = pd.Series(DATA.y, name="ward")
    results = []
    for n_jobs in (1, 2):
        with pytest.warns(UserWarning, match="Left out the inputs 'ward'") as records:
            results.append(cross_validate(make_classifier(), DATA, y, folds=2, n_jobs=n_jobs))
        assert sum("Left out" in str(record.message) for record in records) == 1
    pd.testing.assert_frame_equal(results[0].predictions, results[1].predictions, atol=1e-5)


@pytest.mark.slow
def test_class_that_a_fold_never_saw_gets_the_probability_zero():
    y = np.where(np.arange(30) == 7, "a", np.where(DATA.y, "b", "c"))
    result = cross_validate(make_classifier(max_epochs=1), DATA, y, folds=2, n_jobs=1)
    table = result.predictions
    assert ((table["p_a"] == 0) == (table["fold"] == table["fold"][7])).all()
    assert result.verdicts[0].score == "accuracy"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The threshold for", "ignore:No threshold gives")
def test_several_labels_are_decided_by_the_thresholds_of_their_folds():
    y = np.column_stack([DATA.y, np.where(np.arange(30) % 7, np.arange(30) % 5 < 2, np.nan)])
    result = cross_validate(make_classifier(max_epochs=1, alert_rate=0.4), DATA, y, folds=2, n_jobs=1)
    table = result.predictions
    for index, model in enumerate(result.models):
        is_test = (table["fold"] == index).to_numpy()
        np.testing.assert_array_equal(table.loc[is_test, ["y0", "y1"]], model.predict(DATA[is_test]))
    labeled = table.dropna(subset="true_y1")
    accuracy = result.scores.set_index(["target", "score"])["value"]["y1", "accuracy"]
    assert accuracy == pytest.approx((labeled["y1"] == labeled["true_y1"]).mean())
    assert [verdict.target for verdict in result.verdicts] == ["y0", "y1"]
    assert "accuracy" not in set(result.baselines["score"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:One input alone")
def test_baselines_learn_intervals_and_the_predefined_test_split_is_unused():
    data = copy_observations(make_activities(7, 4, 100), splits=["train"] * 6 + ["held_out"])
    result = cross_validate(make_classifier(max_epochs=1), data, folds=2, n_jobs=1)
    assert result.predictions[["id", "start_time", "time"]].equals(data[:6].queries)
    assert result.baselines.query("score == 'accuracy'")["value"].tolist() == [1, 1, 0.5]
