"""Several binary labels, some of them missing."""

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import make_classifier
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import cross_val_score

import cograph
from cograph import InputError, Observations
from cograph.estimators.scores import evaluate
from cograph.report import write_report
from cograph.tasks import MultiLabelTask

pytestmark = pytest.mark.filterwarnings("ignore:One input alone")
RNG = np.random.default_rng(0)
LEVELS = RNG.normal(size=(300, 3))
DATA = Observations.from_dense(LEVELS[:, None] + 0.1 * RNG.normal(size=(300, 4, 3)), variates=list("abc"))
LABELS = pd.DataFrame((LEVELS > [0, 0.5, -0.5]).astype(int), columns=["flu", "cold", "cough"])
PARTIAL_LABELS = LABELS.mask(RNG.random(LABELS.shape) < [0, 0.3, 0.6])


@pytest.fixture(scope="module")
def model():
    return make_classifier(max_epochs=8).fit(DATA[:220], PARTIAL_LABELS[:220])


def test_each_label_is_learned_and_missing_is_not_treated_as_negative(model):
    probability = model.predict_proba(DATA[220:])
    y_true = LABELS[220:].to_numpy()
    assert (roc_auc_score(y_true, probability, average=None) > 0.9).all()
    np.testing.assert_allclose(probability.mean(axis=0), y_true.mean(axis=0), atol=0.15)
    assert model.predict(DATA[220:]).tolist() == (probability > 0.5).astype(int).tolist()
    assert model.score(DATA[220:], y_true) == accuracy_score(y_true, model.predict(DATA[220:]))


def test_missing_label_has_zero_gradient():
    outputs = torch.randn(2, 3, 2, requires_grad=True)
    y = torch.tensor([[1.0, -1], [-1, 0], [0, 1]])
    task = MultiLabelTask(target_names=[], classes=np.empty((2, 2)))
    task.compute_loss(outputs, y, label_smoothing=0.1).sum().backward()
    assert torch.equal(outputs.grad == 0, (y == -1).expand(2, -1, -1))


def test_scores_ignore_missing_labels_and_match_columns_by_name(model):
    is_present = PARTIAL_LABELS["cough"][220:].notna()
    probability = model.predict_proba(DATA[220:])
    scores = evaluate(model, DATA[220:], PARTIAL_LABELS[220:].iloc[:, ::-1]).scores.set_index(
        ["target", "score"]
    )
    expected = roc_auc_score(LABELS["cough"][220:][is_present], probability[is_present, 2])
    assert scores.loc[("cough", "AUROC"), "value"] == pytest.approx(expected)
    assert model.score(DATA, PARTIAL_LABELS) > model.score(DATA, LABELS)


def test_model_is_saved_explained_and_reported(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model")
    table = loaded.predict_table(DATA[:5])
    pd.testing.assert_frame_equal(table, model.predict_table(DATA[:5]))
    assert list(table) == ["id", "flu", "cold", "cough", "p_flu", "p_cold", "p_cough"]

    explanation = loaded.explain(DATA[:5], "cold")
    assert explanation["contribution"].abs().groupby(explanation["variate"]).sum().idxmax() == "b"
    log_odds = np.log(table["p_cold"] / (1 - table["p_cold"]))
    np.testing.assert_allclose(explanation.groupby("id")["output"].first(), log_odds, atol=1e-3)

    write_report(loaded, DATA[:12], tmp_path / "page.html", evaluation=evaluate(loaded, DATA, PARTIAL_LABELS))
    assert "Curves of cough" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("names", [["no", "yes"], [False, True]])
def test_classes_keep_their_type_even_for_a_label_without_positives(small, tmp_path, names):
    y = [[names[row % 2], [names[0], None, ""][row % 3]] for row in range(len(small))]
    make_classifier(max_epochs=1).fit(small, y).save(tmp_path / "model")
    loaded = cograph.load(tmp_path / "model")
    assert loaded.classes_.tolist() == [names] * 2
    assert {(type(name), name) for name in loaded.predict(small).ravel().tolist()} <= {
        (type(name), name) for name in names
    }


def test_cross_val_score_accepts_two_labels():
    scores = cross_val_score(
        make_classifier(max_epochs=6),
        DATA,
        LABELS.to_numpy()[:, :2],
        cv=2,
        scoring="roc_auc",
        error_score="raise",
    )
    assert scores.min() > 0.8


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (PARTIAL_LABELS.assign(cold=np.arange(300) % 3), "two classes.*'cold'"),
        (PARTIAL_LABELS.assign(cold=np.nan), "two classes.*'cold'"),
        (PARTIAL_LABELS * np.nan, "Every label is missing"),
    ],
)
def test_invalid_labels_are_rejected(y, message):
    with pytest.raises(InputError, match=message):
        make_classifier().fit(DATA, y)


def test_input_that_copies_a_partly_missing_label_is_rejected():
    data = Observations.from_dense(LEVELS[:, None], static={"label_copy": LABELS["cough"]})
    with pytest.raises(InputError, match=r"copied.*'label_copy'"):
        make_classifier().fit(data, PARTIAL_LABELS)
