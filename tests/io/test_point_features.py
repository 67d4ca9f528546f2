"""Reading point features, and keeping them with their points."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch

from cograph import InputError, Observations, read
from cograph.data.point_features import FeatureColumn
from cograph.io import conform, describe
from cograph.transforms import DropPoints

FEATURES = ["error", "device", "embedding"]


def make_events():
    """Return unsorted events, in which `error` and `embedding` are functions of the value."""
    return pd.DataFrame(
        {
            "id": ["b", "a", "b", "a", "a"],
            "time": [2.0, 1.0, 0.0, 0.0, 3.0],
            "variate": ["x", "y", "y", "x", "x"],
            "value": [1.0, 2.0, 3.0, 4.0, np.nan],
            "error": [0.5, np.nan, 1.5, 2.0, 9.0],
            "device": ["cuff", "line", None, "cuff", "unused"],
            "embedding": [[1.0, -1.0], [2.0, -2.0], [3.0, -3.0], None, [9.0, 9.0]],
        }
    )


def assert_sample_features(data):
    assert data.feature_columns == [
        FeatureColumn("error"),
        FeatureColumn("device", categories=["cuff", "line"]),
        FeatureColumn("embedding", length=2),
    ]
    points = data.get_points()
    assert points.value.tolist() == [3, 1, 4, 2]
    expected = [[1.5, np.nan, 3, -3], [0.5, 0, 1, -1], [2, 0, np.nan, np.nan], [np.nan, 1, 2, -2]]
    np.testing.assert_array_equal(points.features, expected)


@pytest.mark.parametrize("source", ["frame", "fixed size", "parquet", "csv", "numpy csv", "round trip"])
def test_features_stay_with_their_points(source, tmp_path):
    events = make_events()
    if source == "fixed size":
        events = pa.table(events).drop_columns("embedding")
        cells = pa.array(make_events()["embedding"].tolist(), pa.list_(pa.float32(), 2))
        events = events.append_column("embedding", cells)
    elif source == "parquet":
        events.to_parquet(events := tmp_path / "events.parquet")
    elif source == "round trip":
        events = read(events, features=FEATURES).to_frame()
    elif source != "frame":
        if source == "numpy csv":
            events["embedding"] = events["embedding"].map(np.array, na_action="ignore")
        events.to_csv(events := tmp_path / "events.csv", index=False)
    data = read(events, features=FEATURES)
    assert_sample_features(data)
    assert_sample_features(read(events, **data.columns))
    assert not any("not used" in reason for reason in data.counts)
    assert describe(data)["features"] == {
        "error": "number",
        "device": "text",
        "embedding": "list of 2 numbers",
    }


def test_all_points_of_a_wide_row_share_its_features():
    events = {"time": [1, 0, 2], "x": [1.5, 2.5, None], "y": [None, 3.5, None], "error": [0.1, 0.2, 0.3]}
    table = read(events, features="error").to_frame()
    assert table[["value", "error"]].to_numpy().tolist() == [[2.5, 0.2], [3.5, 0.2], [1.5, 0.1]]


def test_events_without_values_carry_features():
    data = read({"id": [1, 1], "time": [0, 1], "variate": ["note"] * 2, "size": [4.5, 7]}, features="size")
    assert data.to_frame()[["value", "size"]].to_numpy().tolist() == [[1, 4.5], [1, 7]]


def test_table_with_only_features_needs_a_variate_column():
    with pytest.raises(InputError, match="add a column 'variate'"):
        read({"id": [1, 1], "time": [0, 1], "size": [4.5, 7]}, features="size")


def test_missing_value_markers_and_categories_apply_to_features():
    events = make_events().assign(error=[1, -200, 3, 4, 5], device=[10, 20, 10, 20, 30])
    table = read(events, features=["ERROR", "device"], gaps=-200, categories="device").to_frame()
    np.testing.assert_array_equal(table["error"], [3, 1, 4, np.nan])
    assert table["device"].tolist() == ["10", "10", "20", "20"]


ROWS = st.tuples(
    st.integers(0, 1),
    st.integers(0, 1),
    st.sampled_from([("x", "1"), ("x", "2.5"), ("state", "on"), ("state", "off")]),
    st.sampled_from([0.1, 0.7, 1e8, np.nan]),
    st.sampled_from(["p", "q", None]),
)


@settings(max_examples=12)
@given(st.lists(ROWS, min_size=1, max_size=16), st.randoms())
def test_duplicates_merge_their_features_in_any_row_order(rows, random):
    rows = [(0, 0, ("x", "1"), 0.1, "p"), (0, 0, ("state", "on"), 0.7, None), *rows]
    columns = ["id", "time", "variate", "value", "error", "device"]
    events = pd.DataFrame([(*row[:2], *row[2], *row[3:]) for row in rows], columns=columns)
    keys = ["id", "time", "variate", events["value"].where(events["variate"] == "state", "")]
    expected = events.groupby(keys).agg({"error": "mean", "device": "min"})
    tables = [
        read(table, features=["error", "device"], keep="state").to_frame()
        for table in (events, events.sample(frac=1, random_state=random.randrange(100)))
    ]
    first, second = (table.sort_values("id", kind="stable", ignore_index=True) for table in tables)
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    np.testing.assert_allclose(first["error"], expected["error"])
    assert first["device"].astype(object).fillna("").tolist() == expected["device"].fillna("").tolist()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"features": "eror"}, "has no column 'eror'.*--features"),
        ({}, {"features": "value"}, "'value' is the id, time, variate or value"),
        ({"y": [0, 1, 0, 1, 1]}, {"features": "y", "target": "y"}, "'y' is the target"),
        ({}, {"ignore": "error"}, "'error' is the target, the group or ignored"),
        ({"error": [1, np.inf, 1, 1, 1]}, {}, "row 2, column 'error': the value is infinite"),
        ({"error": [1, 1, 1e300, 1, 1]}, {"features": "error"}, "row 3, column 'error'.*too large"),
        ({"error": ["1.5", "2.5", "<3", "4.5", "5"]}, {}, "row 3, column 'error': '<3' is not a number"),
        ({"error": pd.date_range("2024", periods=5)}, {}, "Convert a date to a number"),
        ({"embedding": [[1, 2], [1], [1, 2], [1, 2], None]}, {}, "row 2.*must have 2 elements"),
        ({"embedding": [["a"]] * 5}, {}, "Use lists of numbers"),
        ({"embedding": ["[1 2]", "[1 ... 2]", "", "", ""]}, {}, "row 2.*is not a list of numbers"),
    ],
)
def test_invalid_features_raise(changes, options, message):
    with pytest.raises(InputError, match=message):
        read(make_events().assign(**changes), **{"features": FEATURES} | options)


def test_graphs_and_batches_carry_features_through_augmentation():
    data = read(make_events(), features=FEATURES)
    batch = data.collate([1, 0])
    expected = Batch.from_data_list([data[1], data[0]])["point"].features
    torch.testing.assert_close(batch["point"].features, expected, equal_nan=True)
    points = DropPoints(0.5, generator=torch.Generator().manual_seed(0))(batch)["point"]
    assert 0 < len(points.x) < 4
    assert points.features[:, 2].nan_to_num(4).equal(points.x[:, 0])


def test_prepared_data_keeps_and_verifies_features(tmp_path):
    read(make_events(), features=FEATURES).save(tmp_path / "data")
    data = Observations.open(tmp_path / "data")
    assert_sample_features(pickle.loads(pickle.dumps(data)))
    assert_sample_features(read(tmp_path / "data"))
    assert json.loads((tmp_path / "data" / "observations.json").read_text())["format_version"] == 4
    for options in ({"features": "device"}, {"ignore": ["error", "embedding"]}):
        table = read(tmp_path / "data", **options).to_frame()
        pd.testing.assert_frame_equal(table, data.to_frame().drop(columns=["error", "embedding"]))
    with pytest.raises(InputError, match="prepared without the point features 'dose'"):
        read(tmp_path / "data", features="dose")

    data[[1]].save(tmp_path / "view")
    view = Observations.open(tmp_path / "view")
    np.testing.assert_array_equal(view.get_points().features, data.get_points([1]).features)
    path = tmp_path / "view" / "features.npy"
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(InputError, match=r"checksum of features\.npy"):
        Observations.open(tmp_path / "view")


def test_new_data_is_parsed_with_the_training_features():
    events = make_events()
    columns = read(events, features=FEATURES).columns
    assert_sample_features(conform(read(events), columns))
    assert_sample_features(conform(read(events, features="error"), columns))

    blank = conform(read(events.assign(device=None, embedding=np.nan), features=FEATURES), columns)
    assert blank.feature_columns[1:] == [FeatureColumn("device", None, []), FeatureColumn("embedding", 2)]
    assert np.isnan(blank.get_points().features[:, 1:]).all()


def test_new_data_with_other_features_raises():
    events = make_events()
    columns = read(events, features=FEATURES).columns
    with pytest.raises(InputError, match=r"no column 'device'.*The model takes it as a point feature"):
        conform(read(events.drop(columns="device")), columns)
    with pytest.raises(InputError, match="In training, the points had the features"):
        conform(pickle.loads(pickle.dumps(read(events))), columns)
    with pytest.raises(InputError, match="must have 2 elements, as in training"):
        read(events.assign(embedding=[[1, 2, 3]] * 5), **columns)
    with pytest.raises(InputError, match="'kg', but was in 'g' in training"):
        unit_columns = read(events.assign(error="5 g"), features="error").columns
        conform(read(events.assign(error="5 kg"), features="error"), unit_columns)
