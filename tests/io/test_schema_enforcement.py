"""`read(..., **columns)` and `conform` both parse new tables with the training schema."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cograph import Observations
from cograph.errors import InputError
from cograph.io import conform, read

# Each list holds the cells of a column, of which some subsets would be inferred as another type.
VARIATE_CELLS = [
    ["1,5", "1,234", "1.234", "7", "", "off"],
    ["ON", "OFF", "None", ""],
    ["TRUE", "FALSE", "unknown"],
    ["5 kg", "6,5 kg", ""],
    ["-200", "3", "4"],
    [""],
]
TARGET_CELLS = [
    ["250.00", "V58.61", "401.9"],
    ["TRUE", "FALSE", "unknown"],
    ["1", "2", "4a"],
    ["007", "7", "12"],
    ["1,5", "1,234", "2"],
]
STATIC_CELLS = [
    *TARGET_CELLS,
    ["31/01/2024", "01/02/2024", "02/01/2024"],
    ["91%", "92%"],
    ["None", "mild"],
]
TIME_CELLS = [
    ["0,5", "1,234", "1.234", "7"],
    ["31/01/2024", "01/02/2024", "02/01/2024"],
    ["5", "20240131", "9", "1"],
]
ROW_COUNT = 8


def get_content_by_id(data):
    """Return the points, the static features and the label of each observation, independent of the others."""
    points = data.to_frame().astype({"variate": str}).set_index("id")
    static = data.static.astype(object).where(data.static.notna(), None)
    return {
        str(observation_id): (
            sorted(map(tuple, points[points.index == observation_id].values.tolist()), key=str),
            static.iloc[index].to_dict(),
            str(data.y[index]).removesuffix(".0"),
        )
        for index, observation_id in enumerate(data.ids)
    }


def round_trip_pickle(data):
    return pickle.loads(pickle.dumps(data))


@st.composite
def generate_tables(draw):
    """Draw events, static features with labels, and some ids. The complete tables are unambiguous."""

    def draw_column(cells):
        extra_count = ROW_COUNT - len(cells)
        return cells + draw(st.lists(st.sampled_from(cells), min_size=extra_count, max_size=extra_count))

    ids = [f"T{index}" for index in range(ROW_COUNT)]
    events = pd.DataFrame({"id": ids, "time": draw_column(draw(st.sampled_from(TIME_CELLS))), "sure": "0,5"})
    for index, cells in enumerate(draw(st.lists(st.sampled_from(VARIATE_CELLS), min_size=1, max_size=3))):
        events[f"v{index}"] = draw_column(cells)
    if draw(st.booleans()):
        events = events.melt(["id", "time"], var_name="variate")
    static = pd.DataFrame({"id": ids, "y": draw_column(draw(st.sampled_from(TARGET_CELLS)))})
    for index, cells in enumerate(draw(st.lists(st.sampled_from(STATIC_CELLS), min_size=1, max_size=3))):
        static[f"s{index}"] = draw_column(cells)
    return events, static, draw(st.lists(st.sampled_from(ids), min_size=1, max_size=3, unique=True))


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True)
@given(generate_tables(), st.integers(0, 9))
def test_shuffled_subset_parses_as_in_the_complete_table(tmp_path_factory, tables, seed):
    events, static, subset_ids = tables
    directory = tmp_path_factory.mktemp("tables")

    def read_as_csv(events, static, **options):
        events.to_csv(directory / "events", sep=";", index=False)
        static.to_csv(directory / "static", sep=";", index=False)
        return read(directory / "events", static=directory / "static", **{"target": "y"} | options)

    code_columns = [name for name, cells in static.items() if "250.00" in cells.tolist()]
    complete_data = read_as_csv(events, static, gaps=["off", -200], categories=code_columns)
    columns = json.loads(json.dumps(complete_data.columns))
    complete_content = get_content_by_id(complete_data)
    expected = {observation_id: complete_content[observation_id] for observation_id in subset_ids}
    subsets = [
        frame[frame["id"].isin(subset_ids)].sample(frac=1, random_state=seed) for frame in (events, static)
    ]
    assert get_content_by_id(conform(read_as_csv(*subsets, **columns), columns)) == expected
    try:
        inferred_data = read_as_csv(*subsets)
    except InputError as error:  # without the schema, a subset may be ambiguous
        hints = "--decimal", "--dayfirst", "--gap", "--category", "origin"
        assert any(hint in str(error) for hint in hints)
    else:
        assert get_content_by_id(conform(inferred_data, columns)) == expected


@pytest.fixture
def training_columns(write_file):
    events = write_file("id,time,x,z\n1,0,1.5,1\n2,0,-200,1\n3,0,1,1\n4,0,1,1\n")
    static_text = "id,dx,ok\n1,250.00,TRUE\n2,250.00,TRUE\n3,V58.61,unknown\n4,V58.61,FALSE\n"
    return read(events, static=write_file(static_text, "static.csv"), gaps=-200, categories="dx").columns


def test_conforming_data_is_not_reparsed(write_long_csv):
    columns = read(write_long_csv("a,0,x,1.5", "a,0,pump,ON", "b,0,in,")).columns
    data = read(write_long_csv("c,0,x,2", "c,0,pump,OFF"))
    assert conform(data, columns) is data


def test_reparsing_restores_spellings_and_ignores_later_changes_to_the_frame(training_columns):
    static = pd.DataFrame({"id": [5, 6], "dx": [250.0, 1.5], "ok": [True, False]})
    events = pd.DataFrame({"id": [5, 5, 6], "time": 0, "x": [-200.0, 4.0, 2.0]})
    data = read(events, static=static)
    events.iloc[1, events.columns.get_loc("x")] = 99.0
    actual = conform(data[[1, 0]], training_columns)
    assert actual.static.to_dict("list") == {"dx": ["1.5", "250.00"], "ok": ["False", "TRUE"]}
    assert actual.get_points().value.tolist() == [2, 4]


def test_mismatch_without_cached_tables_raises(training_columns, write_file, tmp_path):
    events = write_file("id,time,x\n5,0,1\n")
    static = write_file("id,dx,ok\n5,250.00,unknown\n", "static.csv")
    data = read(events, static=static)
    prepared_path = tmp_path / "prepared"
    data.save(prepared_path)
    for uncached_data in (round_trip_pickle(data), read(prepared_path, **training_columns)):
        with pytest.raises(InputError, match=r"'dx' was read as numbers, but as categories.*model.columns_"):
            conform(uncached_data, training_columns)
    assert conform(read(prepared_path, static=static), training_columns).static["dx"].tolist() == ["250.00"]
    conforming_data = round_trip_pickle(read(events, static=static, **training_columns))
    assert len(conform(conforming_data, training_columns)) == 1
    assert len(conform(Observations.from_dense([[[1.0]]]), training_columns)) == 1
    with pytest.raises(InputError, match="'-200' marked a missing value"):
        conform(Observations.from_dense([[[-200.0]]]), training_columns)


def test_parsing_options_are_stored_and_explicit_ones_override_them(write_file, list_points):
    text = "id;time;größe\na;01/02/1970;1,234\na;01/03/1970;?\n"
    path = write_file(text, encoding="cp1252")
    columns = read(path, encoding="cp1252", decimal=",", dayfirst=True, gaps="?").columns
    assert list_points(read(path, **columns)) == [("a", pd.Timestamp("1970-02-01"), "größe", 1.234)]
    data = read(write_file(text), encoding="utf-8", decimal=".", dayfirst=False, **columns)
    assert list_points(conform(data, columns)) == [("a", pd.Timestamp("1970-01-02"), "größe", 1234)]


@pytest.mark.parametrize(
    ("training_row", "unambiguous_row", "ambiguous_row", "flag"),
    [
        ("0;0,5", "0;0.5", "1;1.234", "--decimal"),
        ("31/01/2024;1", "01/31/2024;1", "01/02/2024;1", "--dayfirst"),
    ],
)
def test_other_convention_is_accepted_only_for_unambiguous_rows(
    training_row, unambiguous_row, ambiguous_row, flag, write_file
):
    training_data = read(write_file(f"time;x\n{training_row}\n"))
    actual = read(write_file(f"time;x\n{unambiguous_row}\n"), **training_data.columns)
    pd.testing.assert_frame_equal(actual.to_frame(), training_data.to_frame())
    with pytest.raises(InputError, match=f"line 3.*{flag}"):
        read(write_file(f"time;x\n{unambiguous_row}\n{ambiguous_row}\n"), **training_data.columns)


def test_wide_columns_match_training_in_any_letter_case(write_file):
    columns = read(write_file("id,time,hr,Pump\na,0,1,ON\n")).columns
    actual = conform(read(write_file("ID,TIME,HR,PUMP\na,0,1,ON\n")), columns)
    assert actual.variates == ["Pump", "hr"]
    assert actual.states == {"Pump": ["ON"]}


def test_conform_selects_the_role_columns_of_training(write_file, list_points):
    path = write_file("stay,time,hour,x\na,9,0,1\nb,9,0,1\n")
    columns = read(path, id="stay", time="hour", ignore="time").columns
    actual = conform(read(write_file("stay,time,hour,x\n7,9,2,5\n")), columns)
    assert list_points(actual) == [(7, 2, "x", 5)]


@pytest.mark.parametrize(
    "template", ["id,time,variate,value,unit\na,0,t,37,{}\n", "id,time,t\na,0,37.5 {}\n"]
)
def test_changed_unit_raises_unless_the_check_is_disabled(template, write_file):
    columns = read(write_file(template.format("°C"))).columns
    assert len(conform(read(write_file(template.format("C"))), columns)) == 1
    path = write_file(template.format("°F"))
    for data in (read(path), read(path, **columns)):
        with pytest.raises(InputError, match=r"'t' is in '°F', but was in '°C'.*--no-check-units"):
            conform(data, columns)
        assert len(conform(data, columns, check_units=False)) == 1


@pytest.mark.parametrize("cell", ["high", "4 kg"])
def test_text_in_a_numeric_training_variate_raises_with_its_location(cell, write_long_csv):
    columns = read(write_long_csv("a,0,x,1")).columns
    with pytest.raises(InputError, match=f"line 2, column 'value': '{cell}' is not a number"):
        conform(read(write_long_csv(f"a,0,x,{cell}")), columns)


def test_format_1_model_gets_points_parsed_as_in_its_training(write_long_csv, write_file):
    shared_columns = {"time": "time", "remembered": True}
    long_columns = shared_columns | {"id": "id", "variate": "variate", "value": "value"}
    assert conform(read(write_long_csv("a,0,x,1", "a,0,y,")), long_columns).variates == ["x"]
    assert conform(read(write_long_csv("a,0,x,1", "a,0,y,")), {}).variates == ["x"]
    meds_columns = shared_columns | {"id": "subject_id", "variate": "code", "value": "numeric_value"}
    path = write_file("subject_id,time,code,numeric_value\n1,0,MEDS_BIRTH,\n1,1,x,5\n1,2,x,\n")
    actual = conform(read(path), meds_columns)
    assert actual.variates == ["MEDS_BIRTH", "x"]
    assert actual.static is None
    np.testing.assert_array_equal(actual.get_points().value, [1, 5, 1])
