"""Common defects of real tables, tested end to end through an estimator or the command."""

import copy
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from fitting import EARLY_STOPPING_PRESET, have_equal_weights, make_classifier
from sklearn.metrics import roc_auc_score

import cograph
from cograph import InputError, Observations
from cograph.cli import main
from cograph.data import INTER, POINT
from cograph.datasets import simulate, simulate_icu

DATA = simulate(40, num_points=16)
EVENTS = DATA.to_frame()
LABELS = pd.DataFrame({"id": DATA.ids, "label": DATA.y})
FIRST_VARIATE = DATA.variates[0]
# For tests that predict on a few handwritten points.
ALLOW_SHORT_RECORDS = pytest.mark.filterwarnings("ignore:The records of .* are far shorter")


def make_events(*rows):
    return pd.DataFrame(rows, columns=["id", "time", "variate", "value"])


def convert_to_dates(events):
    return events.assign(time=pd.Timestamp("2024-03-01") + pd.to_timedelta(events["time"].round(2), "h"))


@pytest.fixture(scope="module")
def model():
    return make_classifier().fit(DATA)


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys, model):
    """Return a function that writes CSV files, runs a command, and returns status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    model.save("model")

    def run_line(line, **tables):
        for name, frame in tables.items():
            frame.to_csv(f"{name}.csv", index=False)
        size_options = (
            " --max-epochs 1 --hidden-channels 8 --device cpu --out fitted" if line[:3] == "fit" else ""
        )
        with pytest.raises(SystemExit) as exit_info:
            main((line + size_options).split())
        return (exit_info.value.code or 0, *capsys.readouterr())

    return run_line


@ALLOW_SHORT_RECORDS
def test_zero_and_negative_values_are_data_and_missing_values_are_counted(model, run_command):
    events = make_events(*[(1, time, FIRST_VARIATE, value) for time, value in enumerate([0, -3, None, 2])])
    assert model.transform(cograph.read(events), points=True)["time"].tolist() == [0, 1, 3]
    status, _, errors = run_command("predict model events.csv", events=events)
    assert status == 0 and any("empty" in line and "1" in line for line in errors.splitlines())


def test_missing_label_or_infinite_value_is_named_before_training(run_command):
    events, labels = (frame.assign(id="s" + frame["id"].astype(str)) for frame in (EVENTS, LABELS))
    unlabelled = labels.assign(label=labels["label"].mask(labels["id"] == "s17"))
    infinite = events.assign(value=events["value"].mask(events["id"] == "s17", np.inf))
    for tables in ({"events": events, "labels": unlabelled}, {"events": infinite, "labels": labels}):
        status, _, errors = run_command("fit events.csv --labels labels.csv", **tables)
        assert status == 1 and "s17" in errors and "epoch" not in errors
    with pytest.raises(InputError, match="'17'"):
        make_classifier().fit(DATA, np.where(DATA.ids == 17, np.nan, DATA.y))


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.slow
def test_constant_single_point_and_extreme_variates_keep_the_accuracy(preset):
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    clean = Observations.from_dense(10 + y[:, None, None] + 0.5 * rng.normal(size=(400, 4, 1))).to_frame()
    dirty = clean.assign(value=clean["value"].mask(clean.index == 0, 1e7), variate="level")
    dirty = pd.concat(
        [dirty, make_events((1, 0, "once", 3), *[(row, 1, "constant", 5) for row in range(400)])]
    )
    scores = []
    for events in (clean, dirty):
        data = cograph.read(events)
        model = make_classifier(preset=preset, max_epochs=4, learning_rate=0.01)
        with pytest.warns(UserWarning, match="One input alone"):
            model.fit(data[:200], y[:200], validation=(data[200:300], y[200:300]))
        assert np.isfinite(model.history_.train_loss).all()
        scores.append(roc_auc_score(y[300:], model.predict_proba(data[300:])[:, 1]))
    assert min(scores) > 0.95 and scores[1] > scores[0] - 0.03


@pytest.mark.parametrize("preset", ["default", "paper"])
@ALLOW_SHORT_RECORDS
def test_observations_of_five_one_and_zero_points_are_predicted(preset):
    events = make_events(
        *[("five", time, FIRST_VARIATE, time) for time in range(5)], ("one", 0, FIRST_VARIATE, 1)
    )
    data = cograph.read(events, pd.DataFrame({"id": ["five", "one", "none"], "label": [0, 1, 0]}))
    assert data.sizes.tolist() == [5, 1, 0]
    model = make_classifier(preset=preset, k=30, max_epochs=1).fit(DATA)
    probabilities = model.predict_proba(data)
    assert probabilities.shape == (3, 2) and np.isfinite(probabilities).all()
    np.testing.assert_allclose(model.predict_proba(data[2:]), probabilities[2:], atol=1e-6)


@ALLOW_SHORT_RECORDS
@pytest.mark.filterwarnings("ignore:The values of .* are about 83.3")  # far from the training range
def test_duplicate_points_are_averaged_and_counted_in_any_row_order(run_command):
    orders = [(80, 80, 90), (90, 80, 80), (80, 90, 80), (250 / 3,)]
    results = [
        run_command("predict model a.csv", a=make_events(*[(1, 0, FIRST_VARIATE, value) for value in order]))
        for order in orders
    ]
    assert len({out for _, out, _ in results}) == 1 and results[0][0] == 0
    assert "2" in results[0][2] and "repeat" in results[0][2]


@ALLOW_SHORT_RECORDS
def test_time_deltas_are_exact_and_a_time_shift_changes_no_prediction(model):
    start = pd.Timestamp("2023-11-14 22:13:20")
    on_numbers = copy.copy(model).set_params(check_units=False)
    on_dates = make_classifier().fit(cograph.read(convert_to_dates(EVENTS)), DATA.y)
    dates = start + pd.to_timedelta([0, 1, 60], "s")
    zoned = dates.tz_localize("Asia/Tokyo")
    for estimator, time_columns in [
        (on_numbers, [np.array([0, 1, 60]) + shift for shift in (0, 1_700_000_000, -500)]),
        (on_dates, [dates, zoned, [time.isoformat() for time in zoned], dates + pd.Timedelta(days=9_999)]),
    ]:
        results = []
        for times in time_columns:
            data = cograph.read(make_events(*[(1, time, FIRST_VARIATE, 0.5) for time in times]))
            time = (
                estimator.to_batch(data)[POINT].time.numpy() * estimator.preprocessor_.time_scaler.time_scale
            )
            np.testing.assert_allclose(np.diff(time), [1, 59], rtol=1e-12)
            results.append(estimator.predict_proba(data).tolist())
        assert results == results[:1] * len(time_columns)


def test_time_shift_of_the_training_data_changes_no_weight():
    rounded = EVENTS.assign(time=(EVENTS["time"] * 3600).round())
    shifted = rounded.assign(time=rounded["time"] + 1_700_000_000 + 86_400 * rounded["id"])
    assert have_equal_weights(
        *(make_classifier().fit(cograph.read(events), DATA.y) for events in (rounded, shifted))
    )


def test_dates_and_plain_numbers_are_not_interchangeable(model):
    with pytest.raises(InputError, match="trained on plain numbers, but these times are dates"):
        model.predict(cograph.read(convert_to_dates(EVENTS)))
    with pytest.raises(InputError, match="trained on dates, but these times are plain numbers"):
        make_classifier(max_epochs=1).fit(cograph.read(convert_to_dates(EVENTS)), DATA.y).predict(DATA)


@pytest.mark.parametrize("factor", [60, 1 / 24])
@pytest.mark.parametrize("count", [1, 40])
def test_another_time_unit_is_rejected_unless_overridden(run_command, factor, count):
    events = EVENTS[EVENTS["id"] < count].assign(time=lambda frame: frame["time"] * factor)
    status, out, errors = run_command("predict model events.csv", events=events)
    assert (status, out) == (1, "") and "another unit" in errors
    status, out, _ = run_command("predict model events.csv --no-check-units")
    assert status == 0 and len(out.splitlines()) == 1 + count


def test_simultaneous_points_are_all_neighbors_in_any_row_order():
    data = Observations.from_dense(np.random.default_rng(0).normal(size=(12, 2, 40)), y=np.arange(12) % 2)
    model = make_classifier(k=30, max_epochs=1).fit(data)
    events = data[:1].to_frame()
    shuffled = cograph.read(events.sample(frac=1, random_state=0))
    np.testing.assert_allclose(model.predict_proba(shuffled), model.predict_proba(data[:1]), atol=1e-6)
    batch = model.set_params(edges=True).to_batch(shuffled)
    source, target = batch[POINT].time[batch[INTER].edge_index]
    assert len(source) == 80 * 40 and (source == target).all()


@pytest.mark.filterwarnings("ignore:This data has no reading of")  # the variate that the test removes
def test_variates_are_matched_by_name(model):
    absent = EVENTS[EVENTS["variate"] != FIRST_VARIATE].astype({"variate": str})
    points = DATA.get_points()
    without = Observations(points.where(points.variate != 0), DATA.ids, DATA.variates)
    wide = absent.pivot(index=["id", "time"], columns="variate", values="value").iloc[:, ::-1].reset_index()
    np.testing.assert_allclose(
        model.predict_proba(cograph.read(wide)), model.predict_proba(without), atol=1e-6
    )
    with pytest.warns(UserWarning, match="'lactate'"):
        actual = model.predict_proba(cograph.read(pd.concat([absent, make_events((0, -5, "lactate", 1))])))
    np.testing.assert_allclose(actual, model.predict_proba(without), atol=1e-6)
    with pytest.raises(InputError, match="none of the variates 'lactate'"):
        model.predict(cograph.read(make_events((0, 0, "lactate", 1))))


def test_scaling_uses_only_the_training_rows():
    data = Observations.from_dense([[[1]], [[3]], [[1000]]], y=[0, 1, 1], static={"age": [1, 3, 1000]})
    model = make_classifier(preset="paper", max_epochs=1).fit(data[:2], validation=data[2:])
    batch = model.to_batch(data[:2])
    assert batch[POINT].x.flatten().tolist() == batch.static.flatten().tolist() == [-1, 1]


def test_early_stopping_holdout_does_not_affect_the_scaling():
    model = make_classifier(preset=EARLY_STOPPING_PRESET, max_epochs=1).fit(cograph.read(EVENTS), DATA.y)
    is_validation = EVENTS["id"].isin(model.validation_ids_)
    changed = cograph.read(EVENTS.assign(value=EVENTS["value"].mask(is_validation, 1000)))
    scaler = (
        make_classifier(preset=EARLY_STOPPING_PRESET, max_epochs=1).fit(changed, DATA.y).preprocessor_.scaler
    )
    assert is_validation.any()
    np.testing.assert_array_equal(scaler.center, model.preprocessor_.scaler.center)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_no_patient_is_in_both_training_and_validation(run_command, monkeypatch, seed):
    saved = []
    monkeypatch.setattr(cograph.CoFormerClassifier, "save", lambda model, _: saved.append(model))
    tables = {"events": EVENTS[EVENTS["id"] < 20], "labels": LABELS[:20].assign(patient=np.arange(20) // 2)}
    line = f"fit events.csv --labels labels.csv --target label --group patient --seed {seed}"
    assert run_command(line, **tables)[0] == 0
    validation_ids = saved[0].validation_ids_
    assert len(validation_ids) and set(np.bincount(validation_ids // 2)) <= {0, 2}


def test_tables_are_joined_by_id_and_names_keep_their_spelling(run_command):
    events = make_events(*[(name, 0, "Heart rate", n) for n, name in enumerate(["T1", "T2", "T11"])])
    labels = pd.DataFrame({"id": ["T11", "T1", "T2"], "outcome": ["007", "Died", "007"]})
    assert cograph.read(events, labels).y.tolist() == ["Died", "007", "007"]
    assert run_command("fit events.csv --labels labels.csv", events=events, labels=labels)[0] == 0
    lines = run_command("predict fitted events.csv")[1].splitlines()
    assert lines[0] == "id,prediction,p_007,p_Died" and cograph.load("fitted").variates_ == ["Heart rate"]
    assert [line.split(",")[0] for line in lines[1:]] == ["T1", "T2", "T11"]


def test_ids_without_events_without_a_label_or_with_two_labels(run_command):
    labels = pd.concat([LABELS[1:], pd.DataFrame({"id": [99, 5], "label": [0, DATA.y[5]]})])
    data = cograph.read(EVENTS, labels)
    assert sorted(data.ids) == [*range(1, 40), 99] and data.sizes[data.ids == 99] == 0
    assert len(make_classifier(max_epochs=1).fit(data).predict(data)) == 40
    status, _, errors = run_command("fit events.csv --labels labels.csv", events=EVENTS, labels=labels)
    assert status == 0 and "no events" in errors and "no label" in errors
    labels.iloc[-1, 1] = 1 - DATA.y[5]
    status, _, errors = run_command("fit events.csv --labels labels.csv", labels=labels)
    assert status == 1 and "'5'" in errors


@pytest.mark.filterwarnings("ignore:.*(has the target.s name|have the name of the target)")
def test_target_is_never_an_input(model, run_command):
    leaks = make_events(*[(name, 1.0, "Label", y) for name, y in zip(DATA.ids, DATA.y, strict=True)])
    events = pd.concat([EVENTS, leaks])
    static = LABELS.assign(age=np.arange(40))
    line = "fit events.csv --labels labels.csv --static static.csv"
    assert run_command(line, events=events, labels=LABELS, static=static)[0] == 0
    # In Python too, where only the name of y says what the target is.
    data = cograph.read(events, static=static)
    named = make_classifier(max_epochs=1).fit(data, LABELS.set_index("id")["label"])
    for estimator in (cograph.load("fitted"), named):
        assert estimator.variates_ == model.variates_ and estimator.preprocessor_.static_encoder.columns == [
            "age"
        ]
    clean = cograph.read(EVENTS, static=static.drop(columns="label"))
    np.testing.assert_array_equal(named.predict_proba(data), named.predict_proba(clean))


@pytest.mark.parametrize("size", [1, 2])
def test_batch_size_changes_no_prediction(model, size):
    parts = [model.predict_proba(DATA[:5][start : start + size]) for start in range(0, 5, size)]
    np.testing.assert_allclose(np.concatenate(parts), model.predict_proba(DATA[:5]), atol=1e-6)


MEMORY_SCRIPT = """
import numpy as np, torch, cograph
from torch.profiler import profile

def make_series(count, last=0.0):
    return cograph.Observations.from_dense([np.r_[np.sin(np.arange(count - 1)), last][:, None]])

data = cograph.Observations.from_dense(np.random.default_rng(0).normal(size=(8, 9, 1)), y=[0, 1] * 4)
for preset in ("default", "paper"):
    model = cograph.CoFormerClassifier(preset=preset, hidden_channels=8, heads=1, num_layers=1, max_epochs=1,
                                       device="cpu").fit(data)
    used = []
    for count in (15_000, 30_000):
        with profile(profile_memory=True) as trace:
            vectors = model.transform(make_series(count), points=True)
        used.append(sum(max(0, event.self_cpu_memory_usage) for event in trace.events()))
        assert len(vectors) == count
    assert 1.5 < used[1] / used[0] < 2.3, used
    assert (model.transform(make_series(count, last=2.0)) != model.transform(make_series(count))).any()
"""


@pytest.mark.slow
def test_memory_is_linear_in_the_points_and_none_is_truncated():
    process = subprocess.run([sys.executable, "-c", MEMORY_SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_non_numeric_value_is_located_by_file_line_and_column(run_command):
    events = make_events((1, 0, FIRST_VARIATE, "12"), (1, 1, FIRST_VARIATE, ">60/minute"))
    status, _, errors = run_command("predict model events.csv", events=events)
    assert status == 1 and all(part in errors for part in ("events.csv", "line 3", "'value'", ">60/minute"))


@pytest.mark.filterwarnings("ignore:The static columns .* are empty", "ignore:The model has not learned")
def test_static_categories_missing_values_and_unseen_categories_are_distinct():
    static = pd.DataFrame(
        {"id": DATA.ids, "ward": ["a", "b", "a", None] * 10, "age": [50, None, 60, 70] * 10}
    )
    model = make_classifier().fit(cograph.read(EVENTS, LABELS, static=static))
    cases = [("a", 60), ("b", 60), (None, 60), ("new", 60), ("a", None)]
    actual = [
        model.predict_proba(
            cograph.read(EVENTS, static=static.assign(ward=ward, age=age)[["age", "ward", "id"]])
        )
        for ward, age in cases
    ]
    assert np.isfinite(actual).all() and len({result[0, 1] for result in actual}) == len(cases)
    with pytest.raises(InputError, match="static features 'age', 'ward'"):
        model.predict(DATA)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_probabilities_match_a_rare_class_despite_balanced_batches(preset):
    rng = np.random.default_rng(0)
    y = np.arange(3000) % 25 == 0
    data = Observations.from_dense(y[:, None, None] + rng.normal(size=(3000, 2, 1)), y=y)
    model = make_classifier(preset=preset, batch_size=64, learning_rate=0.01).fit(data[:2000])
    assert model.predict_proba(data[2000:])[:, 1].mean() == pytest.approx(0.04, abs=0.015)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_twelve_observations_with_one_class_or_a_singleton_class(preset):
    data = simulate_icu(12)
    model = make_classifier(preset=preset, max_epochs=1, batch_size=None)
    with pytest.raises(InputError, match="only one class"):
        model.fit(data, ["a"] * 12)
    for y in (["a", "b"] * 6, ["a"] * 11 + ["b"], ["a"] * 6 + ["b"] * 5 + ["c"]):
        probabilities = model.fit(data, y).predict_proba(data)
        assert probabilities.shape == (12, len(set(y))) and (probabilities > 0).all()


def test_two_fits_with_one_seed_are_identical(model):
    refitted = make_classifier().fit(DATA)
    assert (
        have_equal_weights(refitted, model)
        and (refitted.predict_proba(DATA) == model.predict_proba(DATA)).all()
    )


@pytest.mark.slow
def test_prediction_depends_on_no_other_row_and_needs_no_repeated_option(run_command):
    codes = np.resize(["250.00", "V58.61", "E11"], 40)
    events = EVENTS.assign(value=EVENTS["value"].round(3))
    static = pd.DataFrame(
        {"id": DATA.ids, "dx": codes, "ok": np.resize(["TRUE", "FALSE", "unknown", "TRUE"], 40)}
    )
    pump = make_events(*[(name, 1.0, "pump", state) for name, state in zip(DATA.ids, codes, strict=True)])
    events = pd.concat([events, pump, make_events((0, 2.0, FIRST_VARIATE, -200))])
    tables = {
        "events": events,
        "static": static,
        "labels": LABELS.assign(label=codes[::-1][np.arange(40) // 2]),
    }
    line = "events.csv --static static.csv"
    assert run_command(f"fit {line} --labels labels.csv --category pump --gap -200", **tables)[0] == 0
    model = cograph.load("fitted")
    all_predictions = pd.read_csv(io.StringIO(run_command(f"predict fitted {line}")[1]))
    expected = all_predictions.head(1).filter(like="p_").to_numpy()

    single_id_tables = {name: frame[frame["id"] == 0][::-1] for name, frame in tables.items()}
    printed = pd.read_csv(io.StringIO(run_command(f"predict fitted {line}", **single_id_tables)[1]))
    np.testing.assert_allclose(printed.filter(like="p_"), expected, atol=1e-6)
    for sources in (
        ["events.csv", "labels.csv", "static.csv"],
        [pd.read_csv(f"{name}.csv") for name in ("events", "labels", "static")],
    ):
        data = cograph.read(*sources[:2], static=sources[2])
        np.testing.assert_allclose(model.predict_proba(data), expected, atol=1e-6)
        assert model.score(data) == (
            all_predictions["prediction"].astype(str)[0] == single_id_tables["labels"]["label"].item()
        )

    assert (
        run_command(f"prepare {line} --out plain")[0] == 0
        and "--model" in run_command("predict fitted plain")[2]
    )
    assert run_command(f"prepare {line} --model fitted --out ready")[0] == 0
    printed = pd.read_csv(io.StringIO(run_command("predict fitted ready")[1]))
    np.testing.assert_allclose(printed.filter(like="p_"), expected, atol=1e-6)
