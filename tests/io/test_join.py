"""The join of events, labels, groups and static features by id."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

from cograph.errors import InputError
from cograph.io import read


@pytest.fixture
def events(write_long_csv):
    return write_long_csv("T2,0,x,2", "T11,0,x,11", "T1,0,x,1", "T2,1,x,2")


@pytest.fixture
def write_labels(write_file):
    return lambda text: write_file(text, "labels.csv")


@pytest.fixture
def write_static(write_file):
    return lambda text: write_file(text, "static.csv")


def test_tables_are_joined_by_id(events, write_labels, write_static):
    features = write_static("id,age\nT1,1\nT9,9\nT8,8\n")
    data = read(events, write_labels("id,y\nT9,d\nT1,a\nT2,b\nT1,a\n"), static=features)
    assert data.ids.tolist() == ["T2", "T1", "T9"]
    assert data.y.tolist() == ["b", "a", "d"]
    assert data.sizes.tolist() == [2, 1, 0]
    assert data.get_points().value.tolist() == [2, 2, 1]
    assert data.static["age"].fillna(-1).tolist() == [-1, 1, 9]
    assert data.counts == {
        "ids in the static table alone, left out": 1,
        "ids with no events, kept as empty observations": 1,
        "observations with no label, left out": 1,
        "observations with no static row, given gaps": 1,
    }
    assert read(events, static=features).ids.tolist() == ["T2", "T11", "T1", "T9", "T8"]


def test_ids_join_across_types(write_labels, tmp_path):
    pd.DataFrame({"id": [1, 2], "age": [10, 20]}).set_index("id").to_parquet(tmp_path / "static.parquet")
    events = pd.DataFrame({"id": [2.0, 1.0], "time": 0, "x": 1})
    data = read(events, write_labels("ID,y\n1,a\n2,b\n"), static=tmp_path / "static.parquet")
    assert data.ids.tolist() == [2, 1]
    assert data.y.tolist() == ["b", "a"]
    assert data.static["age"].tolist() == [20, 10]
    series = pd.Series([True, False], pd.Index(["1", "2"], name="id"))
    assert read(events, series).y.tolist() == [False, True]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0", "1", "-1"], [0, 1, -1]),
        (["0.50", "1", "1e3"], [0.5, 1.0, 1000.0]),
        (["01", "02", "10"], ["01", "02", "10"]),
        (["+1", "-1", "+1"], ["+1", "-1", "+1"]),
        (["None", "NA", "mild"], ["None", "NA", "mild"]),
        (["TRUE", "FALSE", "TRUE"], ["TRUE", "FALSE", "TRUE"]),
        (["1", "2", "4a"], ["1", "2", "4a"]),
    ],
)
def test_labels_keep_their_spelling(cells, expected, events, write_labels):
    data = read(events, write_labels("id,y\nT2,{}\nT11,{}\nT1,{}\n".format(*cells)))
    assert repr(data.y.tolist()) == repr(expected)  # `repr` distinguishes 1 from 1.0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,y\nT1,1\nT2,\n", "line 3, column 'y': observation 'T2' has no label"),
        ("id,y\nT1,1\nT2,NA\n", "observation 'T2' has no label"),
        ("id,y\nT1,yes\nT2,n/a\n", "observation 'T2' has no label"),
        ("id,y\nT1,1\nT2,inf\n", "observation 'T2' has an infinite value"),
        ("id,y\nT1,1\nT2,0\nT1,0\n", "line 4.*differs.*observation 'T1'"),
        ("id,y\nT1,1.5\nT11,2\nT2,>3\n", "line 4.*'>3' is not a number"),
        ("id,y,z\nT1,1,1\n", "'id', 'y', 'z'.*--target"),
        ("id,y\nA,1\n", "no id in common"),
        ("id,y\nT1,1\nt2,1\n", "line 3.*'t2' is written 'T2'"),
    ],
)
def test_invalid_labels_raise(text, message, events, write_labels):
    with pytest.raises(InputError, match=message):
        read(events, write_labels(text))


def test_id_without_its_leading_zeros_raises(write_long_csv, write_labels):
    with pytest.raises(InputError, match="'7' is written '007'"):
        read(write_long_csv("007,0,x,1", "123,0,x,1"), write_labels("id,y\n7,0\n123,1\n"))


def test_multiple_targets_and_a_group(events, write_labels):
    path = write_labels("id,a,b,Patient\nT1,1,0.5,01\nT2,2,1.5,01\nT11,3,2.5,02\n")
    data = read(events, path, ["b", "A"], group="patient")
    assert data.y.tolist() == [[1.5, 2], [2.5, 3], [0.5, 1]]
    assert data.groups.tolist() == ["01", "02", "01"]
    for options in ({"target": "c"}, {"target": "a", "group": "c"}):
        with pytest.raises(InputError, match=r"no column 'c'.*'a', 'b', 'Patient'"):
            read(events, path, **options)


def test_multiple_targets_may_have_missing_labels(events, write_labels):
    path = write_labels("id,a,b,c\nT2,1,,yes\nT11,,2,NA\nT1,3,4,no\n")
    np.testing.assert_array_equal(read(events, path, ["a", "b"]).y, [[1, np.nan], [np.nan, 2], [3, 4]])
    assert read(events, path, ["b", "c"]).y.tolist() == [[None, "yes"], [2, None], [4, "no"]]
    with pytest.raises(InputError, match="'T11' has no label in any of 'a', 'c'"):
        read(events, path, ["a", "c"])


@pytest.mark.parametrize(
    "text",
    [
        "id,time,x,DIED,Ward\na,0,5,1,3\n",
        "id,time,variate,value\na,0,x,5\na,0,Died,yes\na,0,WARD,3\n",
        "subject_id,time,code,numeric_value\na,0,x,5\na,,Died,\na,,ward,3\n",
    ],
)
@pytest.mark.parametrize("target", ["died", None])
def test_target_and_group_are_never_inputs(text, target, write_file, write_labels, write_static):
    features = write_static("id,age,Died,WARD\na,50,1,3\n")
    labels = write_labels("id,died,ward\na,1,3\n")
    with pytest.warns(UserWarning, match="has the target's name"):
        data = read(write_file(text), labels, target, features, group="ward")
    assert data.variates == ["x"]
    assert list(data.static) == ["age"]
    assert data.storage.value.tolist() == [5]


def test_target_is_found_without_a_labels_table(write_file, write_long_csv, write_static):
    assert read(write_long_csv("a,0,x,1", "a,0,y,up", "b,0,y,down"), target="y").y.tolist() == ["up", "down"]
    wide_path = write_file("id,time,x,y\na,0,1,0\na,1,1,\nb,0,1,1\n")
    assert read(wide_path, target="y").y.tolist() == [0, 1]
    data = read(wide_path, target="z", static=write_static("id,z\nb,5\na,6\n"))
    assert data.y.tolist() == [6, 5]
    assert data.static is None
    assert data.queries is None


def test_ignore_excludes_columns_and_variates(write_file, write_long_csv, write_static):
    data = read(
        write_file("id,time,x,Note\na,0,1,ok\n"),
        static=write_static("id,age,stay\na,1,2\n"),
        ignore=["note", "Stay"],
    )
    assert data.variates == ["x"]
    assert list(data.static) == ["age"]
    events = write_long_csv("a,0,x,1", "a,0,note,ok")
    assert read(events, **data.columns).variates == ["x"]
    with pytest.raises(InputError, match=r"named 'sty'.*--ignore"):
        read(events, ignore=["note", "sty"])


def test_static_column_types_are_inferred(events, write_static):
    text = "id,age,sex,zip,smokes,born\nT2,NA,f,01234,true,1970-01-02\nT11,60.5,,99999,FALSE,\nT1,7,m,,,\n"
    assert read(events, static=write_static(text)).static.astype(object).fillna("missing").to_dict(
        "list"
    ) == {
        "age": ["missing", 60.5, 7],
        "sex": ["f", "missing", "m"],
        "zip": ["01234", "99999", "missing"],
        "smokes": [1, 0, "missing"],
        "born": [86400, "missing", "missing"],
    }
    with pytest.raises(InputError, match="line 4, column 'age': '>89' is not a number"):
        read(events, static=write_static("id,age\nT1,50\nT2,60\nT11,>89\n"))
    with pytest.raises(InputError, match=r"line 3.*differs"):
        read(events, static=write_static("id,age\nT1,50\nT1,60\n"))


def test_training_columns_apply_to_other_layouts(write_file, write_labels):
    names = {"id": "stay", "time": "hour", "variate": "item", "value": "reading"}
    events = write_file("Stay,Hour,Item,Reading\na,0,x,1\n")
    data = read(events, write_labels("stay,died,ward\na,1,3\n"), group="ward", **names)
    columns = json.loads(json.dumps(data.columns))
    assert columns["id"] == "Stay"
    assert columns["target"] == "died"
    assert columns["group"] == "ward"
    for text in (
        "stay,hour,item,reading\nb,0,x,1\nb,1,x,1\n",
        "id,time,variate,value\nb,0,x,1\nb,1,x,1\n",
        "id,time,x,died\nb,0,1,0\nb,1,1,1\n",
    ):
        new_data = read(write_file(text), **columns)
        assert new_data.variates == ["x"]
        assert new_data.sizes.tolist() == [2]
        assert new_data.y is None
        assert new_data.groups is None
    assert read(write_file(text), write_labels("id,died\nb,1\n"), **columns).y.tolist() == [1]


def test_prepared_directory_is_joined_without_copying(write_labels, write_static, tmp_path):
    events = pd.DataFrame({"stay": np.repeat([1, 2], 5000), "time": np.arange(10_000), "x": 1.0, "z": 0.0})
    original_data = read(events, write_labels("stay,y,ward\n1,a,7\n2,b,8\n"), id="stay", group="ward")
    directory = tmp_path / "prepared"
    original_data.save(directory)
    reopened_data = read(directory)
    assert reopened_data.y.tolist() == ["a", "b"]
    assert reopened_data.groups.tolist() == [7, 8]
    assert reopened_data.columns == original_data.columns

    data = read(
        directory, write_labels("stay,w,ward\n3,0,9\n2,1,8\n"), static=write_static("stay,age\n2,20\n")
    )
    assert data.ids.tolist() == [2, 3]
    assert data.y.tolist() == [1, 0]
    assert data.sizes.tolist() == [10_000, 0]
    assert isinstance(data.storage.value.base, np.memmap)
    pickled = pickle.dumps(data)
    assert len(pickled) < 10_000
    assert pickle.loads(pickled).sizes.tolist() == [10_000, 0]

    with pytest.warns(UserWarning, match="'z' has the target's name"):
        data = read(directory, write_labels("stay,Z\n1,0\n2,1\n"))
    assert data.variates == ["x"]
    assert data.sizes.tolist() == [5000, 5000]
    assert data.groups.tolist() == [7, 8]
    assert read(
        directory, static=write_static("stay,age\n2,20\n3,30\n"), **original_data.columns
    ).ids.tolist() == [1, 2, 3]
