"""A regressor's quantiles through the command."""

from pathlib import Path

import numpy as np
import pytest
from command_line import TINY_FIT_OPTIONS, parse_stdout
from planted import get_tables

import cograph


@pytest.mark.parametrize("options", ["", "--queries queries.csv"])
def test_predict_writes_the_quantiles_of_a_regressor(run_command, options):
    events, labels, _ = get_tables()
    events.to_csv("events.csv", index=False)
    labels[["id"]].assign(dose=np.sin(labels.index)).to_csv("labels.csv", index=False)
    Path("queries.csv").write_text("id,time\nT2,26\nT1,25\n")
    run_command(f"fit events.csv --labels labels.csv --target dose {TINY_FIT_OPTIONS} --out model")

    table = parse_stdout(run_command(f"predict model events.csv --quantiles 0.1,0.9 {options}"))
    queries = "queries.csv" if options else None
    expected = cograph.load("model").predict(cograph.read("events.csv"), queries, quantiles=[0.1, 0.9])
    assert list(table)[-3:] == ["prediction", "q0.1", "q0.9"]
    np.testing.assert_allclose(table[["q0.1", "q0.9"]], expected)
