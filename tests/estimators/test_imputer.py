"""Imputation, anomaly scores and explanations of `CoFormerImputer`."""

import numpy as np
import pandas as pd
import pytest
from forecast_cases import make_queries
from numpy.testing import assert_allclose, assert_array_equal

import cograph
from cograph import CoFormerImputer, InputError
from cograph.estimators import PRESETS
from cograph.estimators.scores import evaluate
from cograph.report import plot_anomalies
from cograph.report.imputation import plot_imputation_backtest

SHORT_RECIPE = PRESETS["default"].replace(min_steps=250, max_data_passes=1.0, batch_points=4_000)
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def make_log(size, seed):
    """Return a wide log in which `echo` is linear in the noisy `source`, and `door` encodes its sign."""
    rng = np.random.default_rng(seed)
    source = np.convolve(rng.normal(size=size + 3), np.ones(4) / 2, "valid")
    log = pd.DataFrame(
        {"time": np.arange(size), "source": source, "door": np.where(source > 0, "open", "shut")}
    )
    return log.assign(echo=50 + 10 * source + rng.normal(0, 0.5, size))


def score_echo(model, log):
    return model.anomalies(cograph.read(log)).query("variate == 'echo'").set_index("time")["score"]


@pytest.fixture(scope="module")
def model():
    return CoFormerImputer(networks=1, max_epochs=1, verbose=False).fit(cograph.read(make_log(300, 0)))


@pytest.fixture(scope="module")
def converged_model():
    return CoFormerImputer(networks=1, verbose=False, preset=SHORT_RECIPE).fit(
        cograph.read(make_log(20_000, 0))
    )


@pytest.mark.slow
def test_missing_values_are_imputed_from_other_variates_and_marked(converged_model):
    log = make_log(300, 1)
    incomplete = log.assign(
        echo=log["echo"].mask(log["time"].between(100, 139)), door=log["door"].mask(log["time"] > 279)
    )
    filled = converged_model.fill(incomplete, quantiles=[0.1, 0.9])
    assert_array_equal(filled["echo_filled"], incomplete["echo"].isna())
    pd.testing.assert_frame_equal(filled[list(log)].mask(incomplete.isna()), incomplete, check_dtype=False)
    assert (filled["echo"] - log["echo"])[100:140].abs().mean() < 3  # linear interpolation has 8
    assert (filled["door"] == log["door"])[280:].mean() >= 0.85
    assert_array_equal(filled["echo_q0.1"] < filled["echo_q0.9"], filled["echo_filled"])


def test_fill_preserves_the_long_layout(model):
    long_table = make_log(50, 1).melt("time", var_name="variate").assign(note="kept")
    incomplete = long_table.assign(value=long_table["value"].mask(long_table.index % 10 == 3))
    filled = model.fill(incomplete, ignore="note")
    assert list(filled) == [*long_table, "filled"]
    assert_array_equal(filled["filled"], incomplete["value"].isna())
    assert filled["value"].notna().all()
    assert_array_equal(
        filled["value"][~filled["filled"]].astype(str), incomplete["value"].dropna().astype(str)
    )


def test_resample_preserves_points_on_the_grid(model):
    log = make_log(20, 1)
    table = model.resample(cograph.read(log), 0.5)
    assert_array_equal(table["source_filled"], table["time"] % 1 > 0)
    integer_times = table[list(log)][::2].reset_index(drop=True)
    pd.testing.assert_frame_equal(integer_times, log, check_dtype=False, check_exact=True)


def test_prediction_is_independent_of_other_queries_and_of_a_time_shift(model):
    log = make_log(2000, 1)
    queries = make_queries("events", [1999.5, -3.0, 700.25, 40.0], ["echo", "source", "echo", "echo"])
    data = cograph.read(log)
    expected = model.predict(data, queries)
    separate = np.concatenate([model.predict(data, queries.iloc[[row]]) for row in range(len(queries))])
    assert_allclose(separate, expected, **TOLERANCE)
    shifted_data = cograph.read(log.assign(time=log["time"] + 2**30).sample(frac=1, random_state=0))
    shifted_queries = queries.assign(time=queries["time"] + 2**30)
    assert_allclose(model.predict(shifted_data, shifted_queries), expected, **TOLERANCE)
    assert expected[queries["time"] == 40].item() == log["echo"][40]


@pytest.mark.slow
def test_error_is_below_linear_interpolation_and_coverage_is_nominal(converged_model):
    scores = evaluate(converged_model, cograph.read(make_log(4000, 1))).scores.set_index(["target", "score"])
    assert scores["value"]["echo", "MAE"] < scores["baseline"]["echo", "MAE"] / 2
    assert 0.72 < scores["value"]["", "share in the 80% band"] < 0.88


@pytest.mark.slow
def test_backtest_skips_the_training_data(converged_model):
    continuation = make_log(1_000, 1).assign(time=np.arange(20_000, 21_000))
    table = converged_model.backtest(cograph.read(pd.concat([make_log(20_000, 0), continuation])))
    assert table["time"].min() >= 20_000
    assert 70 < (table["variate"] == "echo").sum() < 130
    with pytest.warns(UserWarning, match="backtest is optimistic"):
        assert converged_model.backtest(cograph.read(make_log(20_000, 0)), None)["time"].min() < 100


def test_backtest_plot_shows_the_latest_held_out_points(model):
    log = make_log(2_000, 1)
    data = cograph.read(log)
    table = model.backtest(data).query("variate == 'echo'")
    observed_line, prediction_line, target_line = (
        plot_imputation_backtest(data, table, "events", 9).axes[0].lines
    )
    latest = table.tail(20)
    assert_array_equal(target_line.get_xydata(), latest[["time", "value"]])
    assert_array_equal(prediction_line.get_ydata(), latest["prediction"])
    assert_array_equal(observed_line.get_ydata(), log["echo"][int(latest["time"].iloc[0]) :])


@pytest.mark.slow
def test_flagged_fraction_of_clean_points_is_close_to_rate(converged_model):
    table = converged_model.anomalies(cograph.read(make_log(4000, 2)), rate=0.01)
    assert " ".join(table) == "id time variate state value expected score flagged"
    assert 0.003 < table["flagged"].mean() < 0.025
    with pytest.raises(InputError, match="fraction of clean points"):
        converged_model.anomalies(cograph.read(make_log(9, 2)), rate=5)


@pytest.mark.slow
def test_spikes_stuck_sensors_and_level_shifts_are_flagged(converged_model):
    log = make_log(600, 3)
    log.loc[100, "echo"] += 30
    log.loc[200:219, "echo"] = log["echo"][200]
    log.loc[400:419, "echo"] += 12
    table = converged_model.anomalies(cograph.read(log), rate=0.01)
    flagged = table[table["variate"] == "echo"].set_index("time")["flagged"]
    assert flagged[100]
    assert flagged.loc[201:219].all()
    assert flagged.loc[400:419].mean() > 0.7
    assert flagged.loc[[*range(90), *range(480, 600)]].mean() < 0.05
    assert plot_anomalies(table).axes[0].get_title("left").startswith("echo")


@pytest.mark.slow
def test_first_point_of_a_stuck_run_is_not_flagged(converged_model):
    log = make_log(300, 3)
    start = score_echo(converged_model, log).loc[100:200].idxmin()
    log.loc[start : start + 19, "echo"] = log["echo"][start]
    scores = score_echo(converged_model, log)
    assert scores[start] < 0.99 < scores.loc[start + 1 : start + 19].min()


@pytest.mark.slow
def test_spike_does_not_distort_the_prediction_of_a_correlated_variate(converged_model):
    log = make_log(300, 3)
    log.loc[100, "source"] += 8
    table = converged_model.anomalies(cograph.read(log), rate=0.01).set_index(["variate", "time"])
    assert table["flagged"]["source", 100]
    assert abs(table["expected"]["echo", 100] - log["echo"][100]) < 15  # following the spike would add 80


def test_loaded_model_gives_equal_anomaly_scores(model, tmp_path):
    model.save(tmp_path / "model")
    data = cograph.read(make_log(100, 1))
    pd.testing.assert_frame_equal(cograph.load(tmp_path / "model").anomalies(data), model.anomalies(data))


@pytest.mark.slow
@pytest.mark.parametrize(("variate", "state"), [("echo", None), ("door", "open")])
def test_contributions_sum_to_the_prediction(converged_model, variate, state):
    log = make_log(200, 1)
    log.loc[90:110, variate] = np.nan
    log.loc[100, "source"] = 2.5
    data = cograph.read(log)
    query = make_queries("events", 100.0, variate).assign(state=state)
    table = converged_model.explain(data, query)
    first_row = table.iloc[0]
    assert table["contribution"].sum() == pytest.approx(first_row["output"] - first_row["baseline"], abs=1e-3)
    if state is None:
        assert first_row["output"] == pytest.approx(converged_model.predict(data, query).item(), abs=1e-3)
    largest = table.loc[table["contribution"].abs().idxmax()]
    assert (largest["variate"], largest["time"], largest["value"]) == ("source", 100, 2.5)


def test_events_and_constants_are_not_flagged_as_stuck_in_a_longer_log():
    def make_data(size):
        log = make_log(size, 0).assign(alarm=np.nan, volts=230.0).drop(columns="door")
        return cograph.read(log.melt("time", var_name="variate"))

    model = CoFormerImputer(networks=1, max_epochs=1, verbose=False).fit(make_data(40))
    max_scores = model.anomalies(make_data(900)).groupby("variate")["score"].max()
    assert max_scores["alarm"] == 0
    assert max_scores["volts"] < 0.9
