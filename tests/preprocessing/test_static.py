"""Encoding of static columns."""

import numpy as np
import pandas as pd
import pytest
from fitting import make_classifier

import cograph
from cograph import InputError
from cograph.preprocessing.static_encoder import StaticEncoder


def encode_table(encoder, table, scaling):
    return encoder.encode_values(encoder.extract_values(table), scaling)


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([1.0, 2.0, 1.0, 2.0]),
        pd.to_datetime(["2020-01-01", "2020-01-02"] * 2),
        np.array([False, True, False, True], object),
        ["a", "b", "a", "b"],
    ],
)
def test_categories_of_any_dtype_are_one_hot_encoded(column):
    table = pd.DataFrame({"kind": column})
    assert encode_table(StaticEncoder.fit(table), table, "rank").tolist() == [[1, 0], [0, 1]] * 2


def test_missing_values_get_an_indicator_and_invalid_numbers_raise():
    table = pd.DataFrame({"age": pd.array([1, None, 3], "Int64")})
    encoder = StaticEncoder.fit(table)
    actual = encode_table(encoder, table.rename(columns=str.upper), "standard")
    assert actual.tolist() == [[-1, 0], [0, 1], [1, 0]]
    for value, message in [("old", "was numeric in training"), (np.inf, "infinite")]:
        with pytest.raises(InputError, match=message):
            encode_table(encoder, pd.DataFrame({"age": [value]}), "standard")


def test_absent_meds_static_code_is_a_missing_value():
    rows = []
    for subject in range(12):
        rows.append((subject, None, "SEX//F" if subject % 2 else "SEX//M", None))
        rows += [(subject, f"2024-01-01 0{hour}:00", "HR", 60.0 + subject + hour) for hour in range(5)]
    events = pd.DataFrame(rows, columns=["subject_id", "time", "code", "numeric_value"])
    data = cograph.read(events)
    with pytest.warns(UserWarning, match="almost determines the target: 'SEX//F', 'SEX//M'"):
        model = make_classifier(max_epochs=1).fit(data, [0, 1] * 6)
    subject_data = cograph.read(events[events.subject_id == 3])
    np.testing.assert_allclose(model.predict_proba(subject_data), model.predict_proba(data[[3]]), atol=1e-6)


def test_model_fitted_on_arrays_parses_a_numeric_looking_code_as_a_category(tmp_path):
    values = np.random.default_rng(0).normal(size=(12, 5, 1))
    data = cograph.Observations.from_dense(values, static={"code": ["250.00", "V58.61"] * 6})
    model = make_classifier(max_epochs=1).fit(data, np.arange(12) // 6)
    (tmp_path / "static.csv").write_text("id,code\n0,250.00\n")
    new_data = cograph.read(data[:1].to_frame(), static=tmp_path / "static.csv")
    assert model.to_batch(new_data).static.tolist() == [[1, 0]]


@pytest.mark.slow
def test_fit_and_explain_accept_ten_thousand_static_columns():
    rng = np.random.default_rng(0)
    data = cograph.Observations.from_dense(rng.normal(size=(12, 5, 1)), static=rng.normal(size=(12, 10_000)))
    model = make_classifier(max_epochs=1).fit(data, np.arange(12) % 2)
    assert len(model.explain(data[:1])) == 5 + 10_000
