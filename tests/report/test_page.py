"""The HTML report."""

from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from planted import get_fitted_model
from timed_models import get_timed_model

from cograph.estimators.scores import evaluate
from cograph.explain import importance
from cograph.metrics import format_score, score_classification
from cograph.report import curves, write_report
from cograph.report.sections import build_classification_context

PNG_URL_PREFIX = "data:image/png;base64,"


class ParsedPage(HTMLParser):
    """The tag names, URLs and text nodes of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.texts = []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text.strip())


def find_verdicts(page):
    """Return the index of each headline among the texts of `page`."""
    return [index - 1 for index, text in enumerate(page.texts) if " of cograph is " in text]


def test_each_target_has_its_verdict_plot_and_importance_before_any_score_table(tmp_path):
    model, data = get_fitted_model("regression")
    write_report(model, data[:12], tmp_path / "report.html", evaluation=evaluate(model, data[:12]))
    page = ParsedPage(tmp_path / "report.html")
    verdict_indices = find_verdicts(page)
    landmarks = {"Actual against predicted", "Variate importance", "Residuals of cost", "Scores"}
    order = [
        "verdict" if index in verdict_indices else text
        for index, text in enumerate(page.texts)
        if index in verdict_indices or text in landmarks
    ]
    answer = ["verdict", "Actual against predicted", "Variate importance"]
    assert order == [*answer, *answer, "Residuals of cost", "Scores"]
    assert "Mean absolute contribution to the prediction of days." in page.texts


@pytest.mark.parametrize(
    ("task", "image_count", "expected_texts"),
    [
        ("binary", 3, ["Confusion matrix", "Variate importance"]),
        ("multiclass", 3, ["macro F1", "<i>a</i>"]),
        ("regression", 6, ["Residuals of days", "RMSE"]),
        ("forecast", 1, ["scaled MAE"]),
        ("impute", 1, ["scaled MAE"]),
    ],
)
def test_page_is_self_contained_and_escapes_names(tmp_path, task, image_count, expected_texts):
    model, data = get_fitted_model(task)
    write_report(model, data[:12], tmp_path / "report.html", "<script>title")
    page = ParsedPage(tmp_path / "report.html")
    assert not page.tags & {"b", "i", "script", "link"}
    assert [url[: len(PNG_URL_PREFIX)] for url in page.urls] == [PNG_URL_PREFIX] * image_count
    scores = map(format_score, evaluate(model, data[:12]).scores["value"])
    assert {*expected_texts, *scores, "<script>title", "<b>pulse</b>"} <= set(page.texts)
    assert page.texts.index("<script>title") < find_verdicts(page)[0] < page.texts.index("Scores")
    if task == "binary":
        assert page.texts.index("$x$") < page.texts.index("heat")  # the planted variate ranks higher


@pytest.mark.parametrize(
    ("task", "expected_texts"),
    [
        ("risk", ["Operating points", "sensitivity 0.95", "median lead time"]),
        ("bouts", ["Operating points", "fast"]),
        ("phases", ["<b>late</b>"]),
        ("amount", ["RMSE"]),
    ],
)
def test_time_varying_labels_get_a_timeline_and_a_bounded_number_of_explanations(
    tmp_path, monkeypatch, task, expected_texts
):
    monkeypatch.setattr(importance, "MAX_SAMPLE_SIZE", 2)
    model, data = get_timed_model(task)
    write_report(model, data, tmp_path / "report.html")
    page = ParsedPage(tmp_path / "report.html")
    assert len(page.urls) == 4
    assert "b" not in page.tags
    assert {*expected_texts, "Example"} <= set(page.texts)
    prediction_count = 2 if task == "bouts" else 2 * 24  # two windows, or all queries of two stays
    assert any(f"over {prediction_count} predictions drawn at random" in text for text in page.texts)


def test_calibration_curve_of_a_rare_class_spans_its_axes():
    rng = np.random.default_rng(0)
    y_score = np.exp(rng.normal(-4.8, 1, 100_000)).clip(max=1)
    y_true = rng.random(len(y_score)) < y_score
    axes = curves.plot_calibration(y_true, y_score).axes[0]
    data_to_axes = axes.transData + axes.transAxes.inverted()
    x, y = data_to_axes.transform(axes.lines[0].get_xydata()).T
    assert len(x) >= 10
    assert min(np.ptp(x), np.ptp(y)) > 0.6
    assert np.abs(y - x).max() < 0.1
    assert np.diff(x).min() > 0.02


def test_unknown_evaluation_kind_gets_score_tables_and_no_plots(tmp_path):
    model, data = get_fitted_model("forecast")
    evaluation = replace(evaluate(model, data[:6]), kind="new task")
    write_report(model, data[:6], tmp_path / "report.html", evaluation=evaluation)
    page = ParsedPage(tmp_path / "report.html")
    assert not page.urls
    assert set(map(format_score, evaluation.scores["value"])) <= set(page.texts)


def test_confusion_matrix_merges_rare_classes():
    y = np.r_[np.arange(50), np.full(9, 40)]
    evaluation = score_classification(y, np.eye(50)[y], range(50), np.arange(len(y)))
    confusion = dict(build_classification_context(evaluation, None)["confusion"])
    assert np.diag(list(confusion.values())).tolist() == [1] * 18 + [10, 31]
    assert list(confusion)[-2:] == [40, "31 others"]
