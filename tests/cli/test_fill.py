"""`cograph predict` with an imputer writes into the user's CSV file."""

import re
from pathlib import Path

import numpy as np
from command_line import TINY_FIT_OPTIONS

import cograph

HEADER = "time,signal,change,balance,door,flag,load,=mode"
FILL_PATTERN = r"-\d+ dBm,-?\d\.\d%,\"-\d,\d{3}\.\d\d\",(true|false),[01],\d+%,'=(run|idle)"


def test_real_cells_are_unchanged_and_fills_have_their_format(run_command):
    rng = np.random.default_rng(0)
    lines = [
        f'{time},{rng.integers(-80, -60)} dBm,{rng.normal():.1f}%,"{rng.normal(-3000, 100):,.2f}",'
        f"{rng.choice(['true', 'false'])},{rng.integers(2)},{rng.integers(80, 99)}%,"
        f"{rng.choice(['=run', '=idle'])}"
        for time in range(60)
    ]
    lines[20] = "20,,,,,,,"
    Path("logs").mkdir()
    Path("logs/log.csv").write_text("\n".join([HEADER, *lines]))
    run_command(f"fit logs/log.csv --task imputation {TINY_FIT_OPTIONS} --out model")

    run_command("predict model logs/log.csv --out filled.csv")
    header, *output_lines = Path("filled.csv").read_text().splitlines()
    assert header.startswith(f"{HEADER},'=mode_filled,")
    assert re.fullmatch(f"20,{FILL_PATTERN}" + ",True" * 7, output_lines.pop(20))
    assert output_lines == [line + ",False" * 7 for line in np.delete(lines, 20)]
    assert cograph.read("filled.csv", ignore=header.split(",")[8:]).sizes.tolist() == [420]

    first_line = run_command("predict model logs").stdout.splitlines()[1]
    assert first_line.startswith(lines[0])
