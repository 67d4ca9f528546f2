"""The zone and the unit of the time axis, and the order of the parts of short dates."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from cograph import InputError
from cograph.io import conform, read, read_queries, read_query_times, regular_queries

HOURS = pd.date_range("2024-05-01", periods=24, freq="h")
NAIVE_EVENTS = pd.DataFrame({"id": "a", "time": HOURS, "x": np.arange(24) + 0.5})
ZONED_EVENTS = NAIVE_EVENTS.assign(time=HOURS.strftime("%Y-%m-%dT%H:%M+09:00"))
NAIVE_NOON = "2024-05-01 12:00"
ZONED_NOON = "2024-05-01T03:00Z"


def to_seconds(times):
    return pd.DatetimeIndex(times).as_unit("us").asi8 / 1e6


def make_log(times):
    return pd.DataFrame({"time": times, "x": np.arange(len(times)) + 0.5})


@pytest.mark.parametrize(("events", "noon"), [(ZONED_EVENTS, NAIVE_NOON), (NAIVE_EVENTS, ZONED_NOON)])
@pytest.mark.parametrize("role", ["labels", "queries", "static"])
def test_mixed_zones_need_timezone(events, noon, role):
    tables = {role: {"id": ["a"], "prediction_time": [noon]}}
    with pytest.raises(InputError, match=r"'prediction_time'.*time zone.*--timezone \(timezone="):
        read(events, **tables)
    assert read(events, **tables, timezone="Asia/Tokyo").sizes.tolist() == [13]


@pytest.mark.parametrize(("events", "noon"), [(ZONED_EVENTS, NAIVE_NOON), (NAIVE_EVENTS, ZONED_NOON)])
def test_later_queries_follow_the_zone_of_the_data(events, noon):
    queries = {"id": ["a"], "time": [noon], "variate": ["x"]}
    with pytest.raises(InputError, match="--timezone"):
        read_query_times(queries, read(events))
    with pytest.raises(InputError, match="--timezone"):
        read_queries(queries, **read(events).columns)
    data = read(events, timezone="+09:00")
    assert read_query_times(queries, data).time == data.storage.time[12]
    assert read_queries(queries, **data.columns).time == data.storage.time[12]


@pytest.mark.parametrize(
    ("events", "timezone", "expected_zone"),
    [(NAIVE_EVENTS, None, None), (ZONED_EVENTS, None, "UTC"), (NAIVE_EVENTS, "Asia/Tokyo", "Asia/Tokyo")],
)
def test_result_tables_read_back_as_the_same_times(events, timezone, expected_zone):
    data = read(events, timezone=timezone)
    assert data.timezone == expected_zone
    assert_array_equal(read_query_times(regular_queries(data, "1h"), data).time, data.storage.time)
    assert_array_equal(read(data.to_frame(), timezone=timezone).storage.time, data.storage.time)


def test_zone_of_training_applies_to_new_data(tmp_path):
    training_data = read(NAIVE_EVENTS, timezone="Asia/Tokyo")
    assert_array_equal(training_data.storage.time, read(ZONED_EVENTS).storage.time)
    for data in (
        read(NAIVE_EVENTS, **training_data.columns),
        conform(read(NAIVE_EVENTS), training_data.columns),
    ):
        assert_array_equal(data.storage.time, training_data.storage.time)
        assert data.zones.name == "Asia/Tokyo"
    read(NAIVE_EVENTS).save(tmp_path / "prepared")
    with pytest.raises(InputError, match="prepared without --timezone"):
        read(tmp_path / "prepared", **training_data.columns)


def test_timezone_applies_only_to_cells_without_a_zone():
    events = {"id": ["a", "b"], "time": [ZONED_NOON, NAIVE_NOON], "x": [1.5, 2.5]}
    with pytest.raises(InputError, match=r"row 2.*has no time zone"):
        read(events)
    assert_array_equal(read(events, timezone="Asia/Tokyo").storage.time, to_seconds([ZONED_NOON] * 2))
    for clock in ("12:00", "04:00+01:00"):
        data = read({"date": ["2024-05-01"], "time": [clock], "x": [1.5]}, timezone="Asia/Tokyo")
        assert_array_equal(data.storage.time, to_seconds([ZONED_NOON]))


@pytest.mark.parametrize(
    ("column", "offset_hours"),
    [
        ("Date Time, GMT+02:00", 2),
        ("time (UTC-5)", -5),
        ("Stamp [UTC+0530]", 5.5),
        ("timestamp_utc", 0),
        ("Time (Europe/Berlin)", 2),
        ("Date/Time", None),
        ("outcome date", None),
    ],
)
def test_zone_in_the_header_is_applied(column, offset_hours):
    data = read(make_log(HOURS).rename(columns={"time": column}))
    assert_array_equal(data.storage.time, to_seconds(HOURS) - 3600 * (offset_hours or 0))
    assert (data.timezone is None) == (offset_hours is None)


def test_abbreviated_zone_in_the_header_is_reported():
    assert "--timezone" in str(read(make_log(HOURS).rename(columns={"time": "time (PST)"})).counts)


@settings(max_examples=12, deadline=None)
@given(
    change=st.sampled_from(
        [
            ("Europe/Berlin", "2024-10-26"),
            ("America/Chicago", "2024-11-02"),
            ("Australia/Sydney", "2024-04-06"),
        ]
    ),
    step=st.sampled_from(["1h", "15min", "7min"]),
    direction=st.sampled_from([1, -1]),
    is_long=st.booleans(),
)
def test_repeated_hour_needs_timezone_and_follows_the_row_order(change, step, direction, is_long):
    zone, first_day = change
    times = pd.date_range(first_day, pd.Timestamp(first_day) + pd.Timedelta(days=2), freq=step, tz=zone)
    events = make_log(times.tz_localize(None)).assign(y=lambda log: -log["x"])[::direction]
    events = events.melt("time", var_name="variate") if is_long else events
    with pytest.raises(InputError, match=r"daylight saving.*--timezone"):
        read(events)
    points = read(events, timezone=zone).get_points()
    assert_array_equal(points.time[points.variate == 0], to_seconds(times))
    assert_array_equal(points.value[points.variate == 0], np.arange(len(times)) + 0.5)


@pytest.mark.parametrize(
    ("time", "message"), [("2024-03-31 02:30", "does not exist"), ("2024-10-27 02:30", "occurs twice")]
)
def test_unresolvable_local_time_raises(time, message):
    with pytest.raises(InputError, match=f"row 2.*{message} in Europe/Berlin"):
        read(make_log(["2024-01-01 00:00", time]), timezone="Europe/Berlin")


def test_duplicates_on_every_night_are_no_clock_change():
    times = pd.date_range("2024-10-20", "2024-10-30", freq="h")
    assert read(make_log(times.repeat(2))).sizes.tolist() == [len(times)]


@pytest.mark.parametrize(
    ("unit", "numbers"),
    [
        *((unit, HOURS.as_unit(unit).asi8) for unit in ("s", "ms", "us", "ns")),
        ("excel", 45413 + np.arange(24) / 24),
    ],
)
def test_time_unit_turns_numbers_into_dates(unit, numbers):
    events = NAIVE_EVENTS.assign(time=numbers)
    plain_data = read(events)
    assert f"--time-unit {unit} " in str(plain_data.counts)
    data = read(events, time_unit=unit)
    assert data.time_kind == "date"
    assert_array_equal(data.storage.time, to_seconds(HOURS))
    assert_array_equal(conform(plain_data, data.columns).storage.time, data.storage.time)
    assert read(events, {"id": ["a"], "prediction_time": numbers[[12]]}, **data.columns).sizes.tolist() == [
        13
    ]


def test_timezone_shifts_serial_dates_and_not_unix_times():
    expected = to_seconds([ZONED_NOON])
    for unit, time in (("excel", [45413.5]), ("s", expected)):
        assert_array_equal(read(make_log(time), time_unit=unit, timezone="Asia/Tokyo").storage.time, expected)


def test_small_times_with_a_unit_are_elapsed():
    data = read(make_log([0, 20, 1500]), time_unit="ms")
    assert data.time_kind == "elapsed"
    assert data.storage.time.tolist() == [0, 0.02, 1.5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_unit": "s"}, "looks like a Unix time in 'ms'"),
        ({"time_unit": "ns"}, "looks like a Unix time in 'ms'"),
        ({"time_unit": "weeks"}, "must be one of"),
        ({"timezone": "Europe"}, "must be a name such as"),
    ],
)
def test_invalid_axis_option_raises(options, message):
    with pytest.raises(InputError, match=message):
        read(make_log(HOURS.as_unit("ms").asi8), **options)


@pytest.mark.parametrize("date_format", ["%y.%m.%d %H:%M", "%y/%m/%d %H:%M:%S", "%y-%m-%d %H:%M"])
def test_year_first_is_offered_and_a_scrambling_order_raises(date_format):
    times = pd.date_range("2023-06-29", periods=8, freq="12h")
    events = make_log(times.strftime(date_format))
    for options in ({}, {"dayfirst": True}, {"dayfirst": False}):
        with pytest.raises(InputError, match="--yearfirst"):
            read(events, **options)
    data = read(events, yearfirst=True)
    assert_array_equal(data.storage.time, to_seconds(times))
    assert_array_equal(read(events[:1], **data.columns).storage.time, to_seconds(times[:1]))


def test_swapped_day_and_month_raise_only_if_they_scramble_sorted_rows():
    times = pd.DatetimeIndex([f"2024-{month}-{day}" for month in (1, 2) for day in range(1, 7)])
    events = make_log(times.strftime("%m/%d/%Y"))
    with pytest.raises(InputError, match=r"out of sequence.*--monthfirst"):
        read(events, dayfirst=True)
    assert_array_equal(
        read(events.sample(frac=1, random_state=0), dayfirst=False).storage.time, to_seconds(times)
    )
