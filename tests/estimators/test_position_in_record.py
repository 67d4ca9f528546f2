"""Models of labels in time rely on position in the record only where it has an effect of its own."""

import numpy as np
import pytest
from protocols import make_noise_table, make_wear_table
from sklearn.linear_model import LogisticRegression

import cograph
from benchmarks.position import make_protocol_table
from cograph import CoFormerClassifier, CoFormerRegressor
from cograph.config import PRESETS

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:One input alone")]
SHORT_RECIPE = PRESETS["default"].replace(networks=1, min_steps=120, batch_size=12)
ORDER = [0, 1, 2, 3]


def read_points(table):
    return cograph.read(table, target="y")


def read_intervals(table):
    labels = table.groupby(["id", "y"], as_index=False)["time"].agg(start_time="min", prediction_time="max")
    return cograph.read(table.drop(columns="y"), labels, "y")


def fit_estimator(estimator_class, data):
    return estimator_class(preset=SHORT_RECIPE, verbose=False).fit(data)


def test_classifier_of_a_protocol_beats_logistic_regression_in_other_orders_and_lengths():
    training_table = make_protocol_table(12, ORDER)
    model = fit_estimator(CoFormerClassifier, read_points(training_table))
    peer = LogisticRegression().fit(training_table[["x", "z"]], training_table["y"])
    for order, length in [(ORDER, 40), ([3, 2, 1, 0], 40), ([1, 0, 3, 2], 15), ([2, 0, 3, 1], 120)]:
        table = make_protocol_table(12, order, length, seed=1)
        assert model.score(read_points(table)) > peer.score(table[["x", "z"]], table["y"]) + 0.05


@pytest.mark.filterwarnings("ignore:.*far (shorter|longer)")
@pytest.mark.parametrize("estimator_class", [CoFormerClassifier, CoFormerRegressor])
def test_model_of_intervals_does_not_learn_their_durations(estimator_class):
    lengths = np.array([40, 46, 52, 58])
    model = fit_estimator(estimator_class, read_intervals(make_protocol_table(12, ORDER, lengths)))
    assert model.score(read_intervals(make_protocol_table(6, ORDER, lengths[::-1], seed=1))) > 0.9


def test_remaining_life_holds_up_on_a_truncated_history_which_is_reported(tmp_path):
    fit_estimator(CoFormerRegressor, read_points(make_wear_table(20))).save(tmp_path / "model")
    model = cograph.load(tmp_path / "model")
    table = make_wear_table(10, seed=1)
    assert model.score(read_points(table)) > 0.75
    truncated = read_points(table[table["y"].between(20, 39)])
    with pytest.warns(UserWarning, match="all 10 observations appears to be truncated"):
        predictions = model.predict(truncated)
    assert predictions[truncated.y == 20].mean() == pytest.approx(20, abs=6)


def test_elapsed_time_counts_where_it_has_its_own_effect():
    def read_stays(seed):
        table = make_noise_table(12, seed=seed)
        return read_points(table.assign(y=table["x"] + table["time"] / 20))

    # The readings alone would give an R² of 0.57.
    assert fit_estimator(CoFormerRegressor, read_stays(0)).score(read_stays(1)) > 0.95
