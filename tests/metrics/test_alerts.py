"""Tests of the metrics of binary decisions and of alerts over time."""

import numpy as np
import pytest
from scipy.special import expit

from cograph.metrics import DecisionRule, TimeIndex, bootstrap, classification, score_classification

# The hourly labels and alerts of each observation.
STAYS = [
    ("00000111", "01001110"),  # a false alarm, and one that begins an hour early
    ("00011110", "00000100"),  # two hours late
    ("00110000", "11000011"),  # missed, between two false alarms
    ("01100110", "11111111"),  # the second episode's lead time starts when the first one ends
    ("00000000", "11000000"),  # this alarm does not continue that of the previous observation
]
Y = np.array([int(digit) for labels, _ in STAYS for digit in labels])
ALERT = np.array([int(digit) for _, alerts in STAYS for digit in alerts])
OBSERVATION_INDEX, HOUR = np.divmod(np.arange(len(Y)), 8)


def to_two_columns(y_score):
    return np.column_stack([1 - y_score, y_score])


def compute_scores(*args, **kwargs):
    return score_classification(*args, **kwargs).scores.set_index("score")


@pytest.mark.parametrize("is_in_seconds", [False, True])
def test_event_metrics_do_not_depend_on_row_order(is_in_seconds):
    rows = np.random.default_rng(0).permutation(len(Y))
    time_index = TimeIndex(OBSERVATION_INDEX, HOUR * (3600.0 if is_in_seconds else 1.0), is_in_seconds).take(
        rows
    )
    actual = compute_scores(
        Y[rows],
        to_two_columns(0.01 + 0.1 * ALERT)[rows],
        [0, 1],
        OBSERVATION_INDEX[rows],
        DecisionRule(0.05),
        time_index,
    )
    assert actual["value"]["episodes alerted in time"] == 4 / 5
    assert (
        actual["value"]["median lead time (hours)" if is_in_seconds else "median lead time"] == 1
    )  # of -2, 1, 1, 2
    false_alarm_rate = actual["value"][
        "false alarms per day" if is_in_seconds else "false alarms per observation"
    ]
    assert false_alarm_rate == pytest.approx(4 / (5 * 7 / 24 if is_in_seconds else 5))
    assert actual["value"]["accuracy"] == np.mean(Y == ALERT)
    assert (
        actual["low"].isna().tolist() == actual.index.str.startswith("median").tolist()
    )  # it has only 3 clusters


def test_zero_false_alarms_have_a_positive_upper_bound():
    actual = compute_scores(
        Y,
        to_two_columns(0.1 + 0.8 * Y),
        [0, 1],
        OBSERVATION_INDEX,
        time_index=TimeIndex(OBSERVATION_INDEX, HOUR, is_in_seconds=False),
    )
    bounds = actual.loc["false alarms per observation", ["low", "high"]].tolist()
    assert bounds == pytest.approx([0, 3.689 / 5], abs=1e-3)  # the Poisson limit


def test_repeated_labels_in_one_observation_do_not_narrow_an_interval():
    y = np.ones(100, int)
    y_score = np.resize([0.9, 0.1], 100)
    widths = []
    for num_copies in (1, 20):
        actual = compute_scores(
            y.repeat(num_copies),
            to_two_columns(y_score.repeat(num_copies)),
            [0, 1],
            np.arange(100).repeat(num_copies),
        )
        widths.append(actual["high"]["sensitivity"] - actual["low"]["sensitivity"])
    assert widths == pytest.approx([2 * 1.96 * 0.05] * 2, rel=0.15)


def test_operating_points_equal_the_scores_at_their_thresholds():
    rng = np.random.default_rng(0)
    y = 1 * (rng.random(400) < 0.2)
    y_score = expit(2 * y + rng.normal(size=400) - 3)
    cluster_index = np.arange(400)
    operating_points = score_classification(
        y, to_two_columns(y_score), [0, 1], cluster_index
    ).operating_points.set_index(["goal", "score"])
    operating_point = operating_points.loc["sensitivity 0.9"]
    expected = compute_scores(
        y, to_two_columns(y_score), [0, 1], cluster_index, DecisionRule(operating_point["threshold"].iloc[0])
    ).loc[operating_point.index]
    np.testing.assert_allclose(operating_point[["value", "low", "high"]], expected[["value", "low", "high"]])
    assert 0.9 <= operating_point["value"]["sensitivity"] < 0.95


@pytest.mark.parametrize(
    ("y", "probability", "decision_rule", "expected_text"),
    [
        ("a" * 19 + "b", [[0.9, 0.1]] * 20, None, "never predicts the class 'b', which is 5.0%"),
        ("a" + "b" * 19, [[0.1, 0.9]] * 20, None, "--positive 'a'"),
        ("a" * 20 + "b" * 20, [[0.9, 0.1]] * 39 + [[0.1, 0.9]], None, "finds only 5.0% of the class 'b'"),
        ("abc", [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.5, 0.1, 0.4]], None, "never predicts 'c'"),
        ("ab", [[0.99, 0.01], [0.9, 0.1]], DecisionRule(0.05), None),
        ("aa", [[0.9, 0.1]] * 2, None, None),
    ],
)
def test_notes_name_a_class_with_negligible_recall(y, probability, decision_rule, expected_text):
    names = list("abc"[: len(probability[0])])
    notes = score_classification(
        np.array(list(y)), np.array(probability), names, np.arange(len(y)), decision_rule
    ).notes
    assert [expected_text in note for note in notes] == ([True] if expected_text else [])


def test_subsampling_thresholds_preserves_values_and_approximates_intervals(monkeypatch):
    monkeypatch.setattr(bootstrap, "MAX_RESAMPLES", 200)
    y = np.arange(2_000) % 2
    y_score = expit(y + np.random.default_rng(0).normal(size=len(y)))
    args = (y, to_two_columns(y_score), [0, 1], np.arange(len(y)) // 10)
    exact = compute_scores(*args)
    monkeypatch.setattr(classification, "MAX_RESAMPLED_THRESHOLDS", 300)
    approximate = compute_scores(*args)
    assert approximate["value"].equals(exact["value"])
    assert not approximate["low"].equals(exact["low"])
    np.testing.assert_allclose(approximate[["low", "high"]], exact[["low", "high"]], atol=0.003)
