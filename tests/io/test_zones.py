"""Time zones and UTC offsets of dates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import cograph

TIMES = pd.date_range("2024-03-30", periods=4, freq="D", tz="Europe/Rome")
EVENTS = pd.DataFrame({"id": "a", "time": TIMES, "x": np.arange(4.0) ** 2})


def get_offset_hours(data):
    points = data.get_points()
    return data.zones.get_utc_offsets(data.rows[points.observation], points.time) / 3600


@pytest.mark.parametrize("date_format", [None, "%Y-%m-%dT%H:%M%:z", "%d %b %Y %H:%M:%S %z"])
def test_offsets_follow_the_zone_or_the_text(date_format, tmp_path):
    text = date_format and TIMES.strftime(date_format.replace("%:z", "%z")).str.replace(
        r"(?<=T.{8})00$", ":00", regex=True
    )
    data = cograph.read(EVENTS if date_format is None else EVENTS.assign(time=text))
    data.save(tmp_path / "prepared")
    for dataset in (
        data,
        cograph.Observations.open(tmp_path / "prepared"),
        cograph.read(tmp_path / "prepared"),
    ):
        assert_array_equal(get_offset_hours(dataset), [1, 1, 2, 2])


def test_each_observation_keeps_its_offset(tmp_path):
    times = ["2024-01-01 10:00-05:30", "2024-01-01 10:00Z", "2024-01-01 10:00+09:00"]
    data = cograph.read(pd.DataFrame({"id": list("abc"), "time": times, "x": 1.5}))
    assert_array_equal(get_offset_hours(data), [-5.5, 0, 9])
    data[[2, 0]].save(tmp_path / "prepared")
    assert_array_equal(get_offset_hours(cograph.Observations.open(tmp_path / "prepared")), [9, -5.5])
    assert_array_equal(get_offset_hours(cograph.read(pd.DataFrame({"time": times[:1], "x": 1.5}))), [-5.5])


def test_naive_dates_have_no_zones():
    assert cograph.read(EVENTS.assign(time=TIMES.tz_localize(None))).zones is None
