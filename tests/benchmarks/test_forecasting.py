"""The splits, metrics and baselines of the P12 forecasting benchmark."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.forecasting_task import compute_errors, make_problem, read_split
from benchmarks.tasks import Split
from cograph import InputError, Observations


def make_noisy_levels(observation_count):
    rng = np.random.default_rng(0)
    levels = rng.normal(size=(observation_count, 1, 2))
    noise = rng.normal(size=(observation_count, 13, 2))
    return Observations.from_dense(levels + noise, np.arange(0, 49, 4))


def test_split_file_is_matched_by_id_and_must_be_complete(tmp_path):
    path = tmp_path / "split.csv"
    path.write_text("id,split\n3,train\n0,test\n2,validation\n1,train\n")
    assert [subset.ids.tolist() for subset in read_split(make_noisy_levels(4), path)] == [[1, 3], [2], [0]]
    with pytest.raises(InputError, match="every id"):
        read_split(make_noisy_levels(5), path)


def test_horizon_includes_hours_24_and_48():
    history, future = make_problem(make_noisy_levels(10))
    assert history.get_points().time.max() == 20
    assert future["time"].min() == 24
    assert future["time"].max() == 48


def test_errors_are_averaged_within_each_variate_first():
    future = pd.DataFrame({"variate_index": [0, 0, 0, 2], "value": [1.0, 1.0, 1.0, 30.0]})
    actual = compute_errors(future, prediction=np.zeros(4), scale=np.array([1.0, 5.0, 10.0]))
    assert actual == {"mse": 5.0, "mae": 2.0}


@pytest.mark.slow
def test_lightgbm_and_forecaster_outperform_last_value():
    pytest.importorskip("lightgbm")
    from benchmarks.forecasting import P12_MODEL_TITLES, evaluate_model

    data = make_noisy_levels(200)
    split = Split(data[:120], data[120:160], data[160:])
    scores = {name: evaluate_model(name, split, "test", seed=0, max_epochs=3) for name in P12_MODEL_TITLES}
    assert max(scores["lightgbm"]["mse"], scores["cograph"]["mse"]) < 0.8 * scores["last_value"]["mse"]
    assert 0.7 < scores["cograph"]["coverage"] < 0.9
