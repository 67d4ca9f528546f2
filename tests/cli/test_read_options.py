"""The read options of the commands."""

import inspect
from pathlib import Path

import pytest
from command_line import normalize_lines

import cograph
from cograph.cli.reading import _declare_read_options


def test_each_parsing_option_of_read_is_a_command_option():
    other_parameters = {"events", "labels", "target", "static", "queries", "group", "schema", "remembered"}
    expected_names = set(inspect.signature(cograph.read).parameters) - other_parameters
    assert set(_declare_read_options(has_id_option=False)) == expected_names


@pytest.mark.parametrize(
    ("text", "options", "expected_line"),
    [
        ("1 1 0.5\n1 2 0.7\n", "--names id,time --names load", "load 2 1 0.5 0.6 0.7"),
        ("1,0.5\n2,0.7\n", "--no-header --time 0", "1 2 1 0.5 0.6 0.7"),
        ("time,rain\n1,0.5\n2,T\n3,<=1\n", "--replace T=0 --replace <=1=1", "rain 3 1 0 0.5 1"),
        (
            "stamp,x\n23.06.29 12:00,1\n23.06.30 12:00,5\n",
            "--yearfirst --timezone Europe/Berlin",
            "time span 2023-06-29 12:00:00+02:00 to 2023-06-30 12:00:00+02:00 (dates)",
        ),
        (
            "when,x\n1709251200000,1\n1709254800000,5\n",
            "--time when --time-unit ms",
            "time span 2024-03-01 00:00:00+00:00 to 2024-03-01 01:00:00+00:00 (dates)",
        ),
    ],
)
def test_option_reads_a_rejected_file(text, options, expected_line, run_command):
    Path("log.csv").write_text(text)
    run_command("inspect log.csv", exit_status=1)
    assert expected_line in normalize_lines(run_command(f"inspect log.csv {options}").stdout)


def test_second_value_column_is_an_error(run_command):
    Path("log.csv").write_text("time,variate,mag,err\n0,g,14.5,0.1\n")
    assert "takes one column" in run_command("inspect log.csv --value mag --value err", exit_status=1).stderr
