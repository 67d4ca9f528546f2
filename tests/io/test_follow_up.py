"""Reading `event_time` and `entry_time`, and the guard against a regression on censored times."""

import numpy as np
import pandas as pd
import pytest

import cograph
from cograph import InputError

EVENTS = pd.DataFrame({"id": [1, 1, 2, 3], "time": [0.0, 1.0, 0.0, 0.0], "pulse": [70.5, 72.0, 80.0, 66.0]})
LABELS = pd.DataFrame(
    {"id": [3, 1, 2], "died": [1, 0, 1], "days": [3.0, 1.5, 2.0], "entered": [0.5, 0.0, 1.0]}
)
EXPECTED_Y = [[0, 1.5, 0], [1, 2, 1], [1, 3, 0.5]]


@pytest.mark.parametrize(
    ("event_time", "entry_time"), [("days", "entered"), ("time", "entry"), ("stop", "start")]
)
@pytest.mark.parametrize("role", ["labels", "static"])
def test_times_are_joined_by_id_under_any_name_and_are_no_inputs(event_time, entry_time, role):
    table = LABELS.rename(columns={"days": event_time, "entered": entry_time})
    data = cograph.read(EVENTS, target="died", event_time=event_time, entry_time=entry_time, **{role: table})
    assert data.y.tolist() == EXPECTED_Y
    assert (data.variates, data.static, data.queries) == (["pulse"], None, None)


def test_times_may_be_constant_columns_of_the_events_and_the_target_is_inferred():
    merged = EVENTS.merge(LABELS)
    data = cograph.read(merged, target="died", event_time="days", entry_time="entered")
    assert (data.y.tolist(), data.variates) == (EXPECTED_Y, ["pulse"])
    assert cograph.read(EVENTS, LABELS, event_time="days", entry_time="entered").y.tolist() == EXPECTED_Y


def test_new_data_needs_no_outcomes():
    columns = cograph.read(EVENTS, LABELS, "died", event_time="days").columns
    assert cograph.read(EVENTS, **columns).y is None
    assert cograph.read(EVENTS, LABELS, **columns).y.tolist() == [row[:2] for row in EXPECTED_Y]


def test_dates_are_on_the_axis_of_the_events():
    events = EVENTS.assign(time=["2024-01-01", "2024-01-02", "2024-01-01", "2024-01-01"])
    labels = LABELS.assign(days=["2024-01-31", "2024-01-11", "2024-01-21"])
    data = cograph.read(events, labels, "died", event_time="days")
    assert ((data.y[:, 1] - data.get_time_bounds()[0]) / 86_400).tolist() == [10, 20, 30]
    with pytest.raises(InputError, match="as the events' times are written, which are dates"):
        cograph.read(events, LABELS, "died", event_time="days")


@pytest.mark.parametrize("events", [[1, 0, 1], ["dead", "alive", "transplant"]])
def test_prepared_data_keeps_its_outcomes(tmp_path, events):
    labels = LABELS.assign(died=events)
    data = cograph.read(EVENTS, labels, "died", event_time="days")
    data.save(tmp_path / "prepared")
    for options in ({}, data.columns, {"labels": labels}):
        reread = cograph.read(tmp_path / "prepared", **options)
        assert (reread.y.tolist(), reread.columns["event_time"]) == (data.y.tolist(), "days")


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (LABELS, {"event_time": "months"}, "no column 'months'"),
        (LABELS, {"entry_time": "entered"}, "also needs --event-time"),
        (LABELS, {"event_time": "died"}, "must be the one column that says whether"),
        (LABELS.assign(days=[3, np.nan, 2]), {"event_time": "days"}, "observation '1' has no label"),
        (pd.concat([LABELS, LABELS.assign(days=9.0)]), {"event_time": "days"}, "differs from"),
    ],
)
def test_invalid_follow_up_is_rejected(labels, options, message):
    with pytest.raises(InputError, match=message):
        cograph.read(EVENTS, labels, "died", **options)


@pytest.mark.parametrize(
    ("duration", "flag", "is_rejected"),
    [
        ("years", "status", True),
        ("futime", "death", True),
        ("OS_MONTHS", "OS_STATUS", True),
        ("time_to_failure", "failed", True),
        ("years", "sex", False),
        ("weight", "died", False),
    ],
)
def test_regression_on_a_duration_beside_an_event_flag_is_rejected(duration, flag, is_rejected):
    events = cograph.datasets.simulate(12, num_points=2).to_frame()
    labels = pd.DataFrame({"id": range(12), duration: np.arange(12) + 0.5, flag: np.arange(12) % 2})
    regressor = cograph.CoFormerRegressor()
    regressor.prepare_labels(cograph.read(events, labels, duration, ignore=flag))
    if not is_rejected:
        regressor.prepare_labels(cograph.read(events, labels, duration))
        return
    for target in (duration, [duration, flag]):
        with pytest.raises(InputError, match=f"--target {flag} --event-time {duration}"):
            regressor.fit(cograph.read(events, labels, target))
    with pytest.raises(InputError, match="Use CoFormerSurvival"):
        regressor.fit(cograph.read(events, labels, flag, event_time=duration))


def test_guard_also_covers_a_single_table_and_prepared_data(tmp_path):
    events = pd.DataFrame({"id": range(12), "time": 0.0, "pulse": np.linspace(60, 80, 12)})
    data = cograph.read(events.assign(futime=events["id"] + 0.5, status=events["id"] % 2), target="futime")
    data.save(tmp_path / "prepared")
    for source in (data, cograph.read(tmp_path / "prepared")):
        with pytest.raises(InputError, match="--target status --event-time futime"):
            cograph.CoFormerRegressor().fit(source)
