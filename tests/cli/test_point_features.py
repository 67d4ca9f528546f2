"""`--features` through the commands."""

import numpy as np
import pandas as pd
import pytest
from command_line import TINY_FIT_OPTIONS, normalize_lines, parse_stdout, prints_warning


@pytest.fixture
def events(working_directory):
    """The events of the working directory, with an error and an embedding on each point."""
    table = pd.read_csv("events.csv")
    rng = np.random.default_rng(0)
    table = table.assign(error=rng.random(len(table)), note=rng.random((len(table), 2)).round(2).tolist())
    table.to_csv("events.csv", index=False)
    return table


def test_inspect_lists_the_features(events, run_command):
    lines = normalize_lines(run_command("inspect events.csv --features error,note").stdout)
    assert {"feature error number", "feature note list of 2 numbers"} <= lines


@pytest.mark.slow
@prints_warning
def test_model_reads_its_features_from_files_and_prepared_data(events, run_command):
    run_command("prepare events.csv --features error --features note --out prepared")
    run_command(f"fit prepared --labels labels.csv --target sick --out model {TINY_FIT_OPTIONS}")
    expected = parse_stdout(run_command("predict model prepared"))
    pd.testing.assert_frame_equal(parse_stdout(run_command("predict model events.csv")), expected)

    events.assign(error=1 - events["error"]).to_csv("changed.csv", index=False)
    assert not parse_stdout(run_command("predict model changed.csv")).equals(expected)
    events.drop(columns="note").to_csv("incomplete.csv", index=False)
    assert "no column 'note'" in run_command("predict model incomplete.csv", exit_status=1).stderr

    run_command(f"explain model events.csv --id {events['id'][0]} --table table.csv")
    assert pd.read_csv("table.csv")[["error_contribution", "note_contribution"]].any().all()
