"""Tests of saving and opening prepared data sets."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sample_graphs import assert_same_graphs
from timed_data import make_activities, make_stays

from cograph import InputError, Observations
from cograph.data import Points, QueryTimes, expand_queries
from cograph.data.queries import BirthTimes
from cograph.data.storage import _compute_digest

# Written by the first release, from `make_dataset()`. Do not regenerate it: users have this format on disk.
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "prepared_v1"


def make_dataset():
    return Observations(
        Points.pack([0, 0, 2], [1700000000, 1700000001.5, 1700000060], [1, 0, 1], [0, -3, 36.6], 3),
        ["T1", "T11", "007"],
        ["HR", "Température"],
        y=["died", "lived", "lived"],
        static=pd.DataFrame({"age": [50, None, 70], "unit": ["b", None, "a"]}),
        groups=[4, 4, 5],
        time_kind="date",
        columns={"id": "stay"},
        counts={"empty values": np.int64(2)},
    )


def assert_datasets_equal(actual, expected):
    for name in ("ids", "y", "groups", "variates", "states", "time_kind", "columns", "counts", "query_times"):
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name))
    np.testing.assert_equal(tuple(actual.get_points()), tuple(expected.get_points()))
    if expected.static is not None:
        pd.testing.assert_frame_equal(actual.static, expected.static, check_dtype=len(expected) > 1)


@pytest.fixture
def prepared_directory(tmp_path):
    return shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "prepared")


def test_format_1_opens():
    assert_datasets_equal(Observations.open(FORMAT_1_DIRECTORY), make_dataset())
    assert_same_graphs(Observations.open(FORMAT_1_DIRECTORY), make_dataset())


@pytest.mark.parametrize(
    "data",
    [
        make_dataset(),
        make_dataset()[[2, 0]],
        make_dataset()[[]],
        Observations.from_dense(np.ones((2, 3, 2)), y=np.eye(2)),
    ],
)
def test_round_trip(data, tmp_path):
    data.save(tmp_path / "new" / "set")
    assert_datasets_equal(Observations.open(tmp_path / "new" / "set"), data)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["set"]


@pytest.mark.parametrize("variates", [["door", "1"], [0, 1], np.array([7, 3]), ["1", 1]])
def test_states_remain_keyed_by_their_variates(variates, tmp_path):
    data = make_dataset()
    data.variates = list(variates)
    data.states = {variates[1]: ["OFF", "ON", "3"]}
    data.save(tmp_path / "set")
    opened = Observations.open(tmp_path / "set")
    assert opened.states == {opened.variates[1]: ["OFF", "ON", "3"]} == data.states


def test_memory_mapped_dataset_pickles_as_its_path(tmp_path, monkeypatch):
    data = Observations.from_dense(np.random.default_rng(0).normal(size=(3, 5000, 2)))
    monkeypatch.chdir(tmp_path)
    data.save("set")
    opened = Observations.open("set")
    assert not opened.storage.time.flags.writeable
    pickled = pickle.dumps(opened[[2, 0]])
    monkeypatch.chdir(tmp_path.parent)
    assert len(pickled) < 5000
    assert_datasets_equal(pickle.loads(pickled), data[[2, 0]])


@pytest.mark.parametrize(
    "data", [make_stays(3, hours=4)[[2, 0]], make_activities(2, 2, 5), make_stays(2, hours=2)[[]]]
)
def test_only_datasets_with_queries_use_format_3(data, tmp_path):
    data.save(tmp_path / "with_queries")
    make_dataset().save(tmp_path / "without_queries")
    assert_datasets_equal(Observations.open(tmp_path / "with_queries"), data)
    headers = [
        json.loads((tmp_path / name / "observations.json").read_text())
        for name in ("with_queries", "without_queries")
    ]
    assert [header["format_version"] for header in headers] == [3, 2]


def test_birth_times_are_stored_or_inferred_from_ages(tmp_path):
    data = make_dataset()
    data.births = BirthTimes("age", np.array([1.0, 2, 3]), 2)
    data.columns = {"schema": {"age": "age", "times": {}}}
    data[[2, 0]].save(tmp_path / "set")
    np.testing.assert_equal(
        Observations.open(tmp_path / "set").births, BirthTimes("age", np.array([3, 1]), 2)
    )

    path = tmp_path / "set" / "observations.json"
    header = json.loads(path.read_text())
    del header["age"], header["identity"]
    path.write_text(json.dumps(header | {"identity": _compute_digest(header)}))
    year_earlier_query = QueryTimes(np.array([0]), np.array([1700000060 - 365.25 * 86400]))
    assert expand_queries(Observations.open(tmp_path / "set"), year_earlier_query).static["age"].tolist() == [
        69
    ]


def test_save_does_not_overwrite(prepared_directory):
    with pytest.raises(InputError, match="already exists"):
        make_dataset()[:1].save(prepared_directory)
    assert len(Observations.open(prepared_directory)) == 3


def test_directory_without_a_header_raises(tmp_path):
    with pytest.raises(InputError, match="not a prepared data set"):
        Observations.open(tmp_path)


def test_newer_format_raises(prepared_directory):
    path = prepared_directory / "observations.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        Observations.open(prepared_directory)


@pytest.mark.parametrize("name", ["time.npy", "ids.parquet", "observations.json"])
def test_truncated_file_raises(prepared_directory, name):
    (prepared_directory / name).write_bytes((prepared_directory / name).read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        Observations.open(prepared_directory)


@pytest.mark.parametrize("column", [np.zeros(2), np.array([1, 2, None])], ids=["short", "pickled"])
def test_replaced_column_raises(prepared_directory, column):
    np.save(prepared_directory / "value.npy", column)
    with pytest.raises(InputError, match="damaged"):
        Observations.open(prepared_directory)
