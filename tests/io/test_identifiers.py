"""Columns that identify or group observations, and the splits of a MEDS data set."""

import json

import numpy as np
import pandas as pd
import pytest

from cograph import InputError
from cograph.io import conform, read

IDS = np.arange(60)
EVENTS = pd.DataFrame({"id": IDS.repeat(2), "time": [0, 1] * 60, "x": np.linspace(0.5, 1.5, 120)})
LABELS = pd.DataFrame({"id": IDS, "y": np.random.default_rng(0).integers(2, size=60)})
SHUFFLED_GROUPS = np.random.default_rng(1).integers(8, size=60)


def read_with_feature(layout, column, values, **options):
    features = pd.DataFrame({"id": IDS, column: values})
    if layout == "static":
        return read(EVENTS, static=features, **options)
    events = EVENTS.merge(features)
    return read(events if layout == "wide" else events.melt(["id", "time"], var_name="variate"), **options)


def list_inputs(data):
    has_points = np.bincount(data.storage.variate, minlength=len(data.variates)) > 0
    return [*np.array(data.variates)[has_points], *([] if data.static is None else data.static)]


@pytest.mark.parametrize("layout", ["wide", "long", "static"])
@pytest.mark.parametrize(("column", "stay_count"), [("who", 1), ("who", 2), ("Patient Name", 30)])
def test_identifying_text_is_no_input(layout, column, stay_count):
    names = [f"Person {chr(65 + index % 26)}{chr(97 + index // 26)}" for index in IDS // stay_count]
    data = read_with_feature(layout, column, names)
    assert list_inputs(data) == ["x"]
    assert "Person" not in json.dumps([data.columns, data.states])
    assert list_inputs(conform(read_with_feature(layout, column, "Person Aa"), data.columns)) == ["x"]
    assert column in list_inputs(read_with_feature(layout, column, names, keep=column))


@pytest.mark.parametrize("layout", ["wide", "long", "static"])
def test_shared_category_stays_an_input(layout):
    wards = np.array(list("ABCDEFGHIJ"))[IDS % 10]
    assert "ward" in list_inputs(read_with_feature(layout, "ward", wards))


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("subject", IDS // 20),
        ("site_id", SHUFFLED_GROUPS),
        ("herd", IDS % 6),
        ("herd", np.sort(SHUFFLED_GROUPS)),
        ("herd", np.array(list("ABCDEFGH"))[SHUFFLED_GROUPS]),
    ],
)
def test_unused_label_column_becomes_the_groups(column, values):
    labels = LABELS.assign(**{column: values})
    data = read(EVENTS, labels, "y")
    assert data.groups.tolist() == values.tolist()
    assert data.columns["group"] == column
    assert "used as the groups" in str(data.counts)
    assert read(EVENTS, labels, "y", ignore=column).groups is None


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("severity", SHUFFLED_GROUPS),
        ("sex", np.array(["f", "m"])[IDS % 2]),
        ("dose", IDS % 6 + 0.5),
        ("fold", IDS % 5),
        ("subject", IDS + 100),
    ],
)
def test_other_label_columns_are_no_groups(column, values):
    assert read(EVENTS, LABELS.assign(**{column: values}), "y").groups is None


def test_class_names_are_no_groups():
    labels = LABELS.assign(y=IDS % 6, activity=np.array(list("ABCDEF"))[IDS % 6])
    assert read(EVENTS, labels, "y").groups is None


@pytest.mark.parametrize("layout", ["wide", "static"])
def test_subject_column_of_the_inputs_becomes_the_groups(layout):
    data = read_with_feature(layout, "subject", IDS // 10, labels=LABELS)
    assert data.groups.tolist() == (IDS // 10).tolist()
    assert list_inputs(data) == ["x"]


def test_subject_column_is_no_candidate_for_the_target():
    assert read(EVENTS, LABELS.assign(subject=IDS // 10)).columns["target"] == "y"


SPLITS = np.array(["train", "tuning", "held_out"])[IDS % 3]
MEDS_EVENTS = EVENTS.rename(columns={"id": "subject_id", "x": "numeric_value"}).assign(code="x")
MEDS_LABELS = pd.DataFrame(
    {"subject_id": IDS, "prediction_time": 1, "boolean_value": LABELS["y"] > 0, "time_to_label_start": 2.5}
)


def write_meds_root(root, has_split_file):
    (root / "metadata").mkdir(parents=True)
    if has_split_file:
        pd.DataFrame({"subject_id": IDS, "split": SPLITS}).to_parquet(
            root / "metadata/subject_splits.parquet"
        )
    for name, events in MEDS_EVENTS.groupby(SPLITS.repeat(2)):
        path = root / (f"data/{name}.parquet" if has_split_file else f"data/{name}/0.parquet")
        path.parent.mkdir(parents=True, exist_ok=True)
        events.to_parquet(path, index=False)
    return root


@pytest.mark.parametrize("has_split_file", [True, False])
def test_meds_splits_are_read_and_prepared(has_split_file, tmp_path):
    root = write_meds_root(tmp_path / "meds", has_split_file)
    read(root).save(tmp_path / "prepared")
    for source in (root, root / "data", tmp_path / "prepared"):
        data = read(source, MEDS_LABELS)
        assert data.columns["target"] == "boolean_value"
        assert "subject_splits" not in str(data.counts)
        assert data.splits.tolist() == SPLITS[data.ids].tolist()
        assert sorted(read(source, MEDS_LABELS, split="held_out").ids) == IDS[2::3].tolist()
    with pytest.raises(InputError, match=r"split 'test'.*'held_out', 'train', 'tuning'"):
        read(root, split="test")
    with pytest.raises(InputError, match="the events have none"):
        read(EVENTS, split="train")
