"""States, events, missing values and units in the value column."""

import numpy as np
import pandas as pd
import pytest

from cograph.data.limits import MAX_STATES, MAX_VARIATES
from cograph.errors import InputError
from cograph.io import describe, read


def list_values(data):
    return data.to_frame()["value"].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "id,time,variate,value\na,0,pump,ON\na,1,x,5\na,2,pump,OFF\na,3,pump,NA\n",
        "id,time,x,pump\na,0,,ON\na,1,5,\na,2,,OFF\n",
        "subject_id,time,code,numeric_value,text_value\na,0,pump,,ON\na,1,x,5,five\na,2,pump,,OFF\na,3,x,,?\n",
        "id,time,variate,value,text_value\na,0,pump,,ON\na,1,x,5,\na,2,pump,,OFF\n",
    ],
)
def test_text_variate_is_categorical_in_every_layout(text, write_file):
    data = read(write_file(text))
    assert data.states == {"pump": ["OFF", "ON"]}
    assert data.storage.value.tolist() == [1, 5, 0]
    assert list_values(data) == list_values(read(data.to_frame())) == ["ON", 5, "OFF"]
    summary = describe(data)["per_variate"].set_index("variate")
    assert summary["states"]["pump"] == ["OFF", "ON"]
    assert np.isnan(summary["mean"]["pump"])


@pytest.mark.parametrize(
    "states", [["TRUE", "FALSE", "unknown"], ["None", "mild"], ["1st", "2nd"], ["1+", "2+"]]
)
def test_states_may_contain_digits_and_reserved_words(states, write_long_csv):
    assert (
        list_values(read(write_long_csv(*(f"a,{time},x,{state}" for time, state in enumerate(states)))))
        == states
    )


@pytest.mark.parametrize("order", ["1 3 1 3", "3 1 1 3", "3 3 1 1"])
def test_states_are_never_averaged(order, write_long_csv):
    lines = [f"a,0,{variate},{value}" for value in order.split() for variate in ("alarm", "x")]
    data = read(write_long_csv(*lines), categories="Alarm")
    assert list_values(data) == ["1", "3", 2]
    assert data.counts["repeats of a state at the same time, left out"] == 2


def test_declared_categories_keep_their_spelling_and_set_no_decimal_mark(write_file):
    events = write_file("id;time;dx;x\n1;0;250.00;0,5\n2;0;V58.61;1,234\n")
    static = write_file("id,code,y\n1,428.0,1\n2,V58.61,2\n", "static.csv")
    data = read(events, target="y", static=static, categories=["dx", "code", "y"])
    assert list_values(data) == ["250.00", 0.5, "V58.61", 1.234]
    assert data.static["code"].tolist() == ["428.0", "V58.61"]
    assert data.y.tolist() == ["1", "2"]
    with pytest.raises(InputError, match=r"'V58.61' is not a number.*--category"):
        read(events, static=static, categories="dx")
    with pytest.raises(InputError, match=r"named 'dz'.*--category"):
        read(events, categories=["dx", "dz"])


def test_numbers_with_another_decimal_mark_are_not_states(write_file):
    with pytest.raises(InputError, match="'80,5' has another decimal mark"):
        read(write_file("id;time;variate;value\na;0;x;0.5\na;0;y;80,5\n"))


def test_free_text_is_an_event():
    notes = [f"note {number}x" for number in range(MAX_STATES + 1)]
    data = read(pd.DataFrame({"id": 1, "time": range(len(notes)), "variate": "note", "value": notes}))
    assert data.states == {}
    assert set(data.storage.value) == {1}
    assert "free text" in str(data.counts)


@pytest.mark.parametrize("header", ["id,time,variate,value", "subject_id,time,code,numeric_value"])
def test_variate_without_values_is_an_event_and_a_blank_value_is_missing(header, write_file):
    data = read(write_file(f"{header}\na,0,glucose,120\na,1,glucose,\na,2,glucose,130\na,3,admitted,\n"))
    assert list_values(data) == [120, 130, 1]
    assert data.counts == {"empty values, left out": 1}


@pytest.mark.parametrize("header", ["id,time,variate", "subject_id,time,code"])
def test_table_without_value_column_holds_events(header, write_file, list_points):
    assert list_points(read(write_file(f"{header}\na,0,in\na,1,out\n"))) == [
        ("a", 0, "in", 1),
        ("a", 1, "out", 1),
    ]
    with pytest.raises(InputError, match="no column 'value'"):
        read(write_file(f"{header},reading\na,0,x,5\n"))


def test_custom_na_markers_are_words_or_numbers(write_file):
    text = "id;time;x;pump;off\n1;-200;Unavailable;ON;-200\n1;1;-200,0;unavailable;-200\n1;2;2,5;-200;-200\n"
    events = write_file(text)
    static = write_file("id,age,ward\n1,-200,unavailable\n", "static.csv")
    with pytest.raises(InputError, match=r"'Unavailable' is not a number.*'x'.*--gap"):
        read(events)
    data = read(events, static=static, gaps=["unavailable", -200])
    assert list_values(data) == ["ON", 2.5]
    assert data.storage.time.tolist() == [-200, 2]
    assert data.static.isna().all(axis=None)
    assert data.counts["empty values, left out"] == 7


def test_numeric_na_marker_with_events_classes_and_float32(write_long_csv, write_file):
    assert read(write_long_csv("a,0,x,1", "a,0,dead,-9"), gaps=-9).variates == ["x"]
    labels = write_file("id,y\na,0\nb,1\n", "labels.csv")
    assert read(write_long_csv("a,0,x,1", "b,0,x,0"), labels, gaps=0).y.tolist() == [0, 1]
    with pytest.raises(InputError, match="'a' has no label"):
        read(
            write_long_csv("a,0,x,1", "b,0,x,0"), write_file("id,y\na,-200\nb,1.5\n", "labels.csv"), gaps=-200
        )
    frame = pd.DataFrame({"id": 1, "time": [0, 1], "x": np.array([-99.9, 2], np.float32)})
    assert list_values(read(frame, gaps=-99.9)) == [2]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$110.50", "-$3", "$1,200.25"], [110.5, -3, 1200.25]),
        (["($5.50)", "$2", ""], [-5.5, 2]),
        (["(1.5)", "(3)", "NA"], [-1.5, -3]),
        (["61.5 kg", "70kg", "80 KG"], [61.5, 70, 80]),
        (["91%", "92 %", "100%"], [91, 92, 100]),
        (["1.200,50 €", "3,5 €", "4 €"], [1200.5, 3.5, 4]),
        (["1 day", "2 days", "30 days"], [1, 2, 30]),
        (["5 mg/dL", "6 mg/dl", "-7 mg/dL"], [5, 6, -7]),
    ],
)
def test_quantities_with_one_unit_are_numbers(cells, expected, tmp_path):
    table = pd.DataFrame({"id": [1, 2, 3], "time": 0, "variate": "x", "value": cells})
    static = pd.DataFrame({"id": [1, 2, 3], "z": cells})
    assert list_values(read(table)) == list_values(read(table.drop(columns="variate"))) == expected
    assert read(table, static=static).static["z"].dropna().tolist() == expected
    assert read(table, static[: len(expected)]).y.tolist() == expected


@pytest.mark.parametrize(
    "cells",
    [["61 kg", "130 lb", "70 kg"], ["$5", "€6", "$7"], ["91%", "0.92", "93%"], ["5 kg", "heavy", "6 kg"]],
)
def test_quantities_with_two_units_raise(cells):
    table = pd.DataFrame({"id": [1, 2, 3], "time": 0, "x": cells})
    numeric_events = table.assign(x=1)
    static = table[["id", "x"]].rename(columns={"x": "z"})
    for tables in (
        {"events": table},
        {"events": numeric_events, "static": static},
        {"events": numeric_events, "labels": static},
    ):
        with pytest.raises(InputError, match=r"row 2.*--category"):
            read(**tables)


@pytest.mark.parametrize("column", ["unit", "VALUEUOM"])
def test_unit_column_with_two_units_raises(column, write_file):
    text = f"id,time,variate,value,{column}\na,0,t,37,°C\na,1,t,38,C\na,3,t,39,\na,2,t,,F\na,0,hr,60,bpm\n"
    assert len(list_values(read(write_file(text)))) == 4
    with pytest.raises(InputError, match=r"'t' has the units '°C', 'F'.*--ignore"):
        read(write_file(text + "b,0,t,99,F\n"))
    assert len(list_values(read(write_file(text + "b,0,t,99,F\n"), ignore=column))) == 5
    with pytest.raises(InputError, match="has the units"):
        read(write_file(f"time,value,{column}\n0,37,C\n1,99,F\n"))


def test_rare_variates_are_dropped_to_meet_the_limit():
    codes = [f"rare{number}" for number in range(MAX_VARIATES + 5)] + ["a", "b", "a", "b", "a"]
    events = pd.DataFrame({"subject_id": 1, "time": range(len(codes)), "code": codes})
    data = read(events)
    assert data.variates == ["a", "b"]
    assert data.sizes.tolist() == [5]
    assert data.counts["rare variates with fewer than 2 rows, left out"] == MAX_VARIATES + 5
    assert read(events[:-3], **data.columns).variates == ["a", "b"]


def test_bulk_static_parsing_equals_individual_parsing(write_file):
    cells_by_type = {
        "number": ["1.5", "NA", "-2e3"],
        "word": ["north", "", "North"],
        "flag": ["TRUE", "false", ""],
        "mixed": ["TRUE", "FALSE", "unknown"],
        "none": ["None", "mild", "n/a"],
        "zip": ["01234", "99999", "5"],
        "day": ["2024-01-31", "", "2024-02-01"],
        "weight": ["5 kg", "6 kg", ""],
        "blank": ["", "", ""],
    }
    events = write_file("id,time,x\n3,0,1\n1,0,1\n4,0,1\n")
    table = pd.DataFrame(
        {"id": [1, 2, 3]}
        | {f"{name}{repetition}": cells for repetition in range(4) for name, cells in cells_by_type.items()}
    )
    subset_columns = [f"{name}0" for name in cells_by_type]
    bulk_data = read(events, static=write_file(table.to_csv(index=False), "static.csv"))
    subset_data = read(
        events, static=write_file(table[["id", *subset_columns]].to_csv(index=False), "static.csv")
    )
    actual = bulk_data.static.iloc[:, : len(subset_columns)].astype(object).fillna("missing")
    assert actual.equals(subset_data.static.astype(object).fillna("missing"))
    assert subset_data.columns["schema"]["static"].items() <= bulk_data.columns["schema"]["static"].items()
    table.loc[1, "number3"] = "1.5.5"
    with pytest.raises(InputError, match="line 3, column 'number3'"):
        read(events, static=write_file(table.to_csv(index=False), "static.csv"))
