"""Tests of the scripts in examples/, and of the code, public names and links in the manual."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import torch
from service_process import start_service
from typer.testing import CliRunner

from cograph.cli import app
from cograph.datasets.p19 import COLUMNS

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
API_TABLE_ROW = re.compile(r"^\| `(cograph[\w.]*)` \| (.*) \| \[.*\]\((.*)\) \|$", re.MULTILINE)
MANUAL_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("datasets/*.md"))]
PAGES_WITH_CODE = [page for page in MANUAL_PAGES if PYTHON_BLOCK.search(page.read_text("utf-8"))]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    torch.manual_seed(0)


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.stem)
def test_example_script_runs_and_writes_no_files(script, capsys, tmp_path):
    if "torch_cluster" in script.stem:
        pytest.importorskip("torch_cluster")
    runpy.run_path(str(script), run_name="__main__")
    output = capsys.readouterr().out
    if "torch_cluster" in script.stem:
        assert output.count("same as the sweep's: True") == 2
        assert max(map(float, re.findall(r"two paths: (\S+)", output))) < 1e-4
    else:
        assert float(re.search(r"Held-out \w+ on simulated data: (\S+)", output)[1]) > 0.7  # chance is 0.5
    assert not any(tmp_path.iterdir())


def write_synthetic_p19():
    """Write both P19 directories in the publisher's layout. Sepsis raises the mean of every variate."""
    rng = np.random.default_rng(0)
    for directory, first_id in {"training_setA": 1, "training_setB": 100_001}.items():
        Path(directory).mkdir()
        for patient_id in range(first_id, first_id + 120):
            hours = np.arange(1, rng.integers(20, 40))
            sepsis = 1 * (hours > hours[-10]) * (patient_id % 4 == 0)
            values = rng.normal(50 + 4 * sepsis[:, None], 5, (len(hours), len(COLUMNS))).round(1)
            table = pd.DataFrame(values, columns=COLUMNS).mask(rng.random(values.shape) < 0.7)
            table = table.assign(ICULOS=hours, SepsisLabel=sepsis)
            table.to_csv(f"{directory}/p{patient_id:06}.psv", sep="|", na_rep="NaN", index=False)


def run_commands(text):
    """Run each indented `cograph` command in `text` that ends by itself, with fits limited to one epoch."""
    for line in re.findall(r"^    cograph (?!serve)(.*)", text, re.MULTILINE):
        arguments = shlex.split(line)
        if line.startswith("fit"):
            arguments += ["--max-epochs", "1"]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output


def run_service_commands(text):
    """Start the `cograph serve` command in `text` on a free port, and run its `curl` commands against it."""
    pytest.importorskip("fastapi")
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    (arguments,) = re.findall(r"^    cograph serve (.*)", text, re.MULTILINE)
    responses = []
    with start_service(*shlex.split(arguments)) as service:
        for line in re.findall(r"^    curl http://127\.0\.0\.1:8000(.*)", text, re.MULTILINE):
            command = ["curl", "--disable", "--noproxy", "*", "--fail", *shlex.split(service.url + line)]
            responses.append(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))
    *updates, deletion = responses
    assert [row["status"] for update in updates for row in update["predictions"]] == ["ok", "ok"]
    assert deletion == {"deleted": True}


@pytest.mark.slow
# The pages use small simulated data, in which one input decides the label and few positives are validated.
@pytest.mark.filterwarnings("ignore:One input alone", "ignore:The threshold for .* rests on fewer")
@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.stem)
def test_code_in_page_runs(page, monkeypatch):
    text = page.read_text("utf-8")
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)  # where pickle and PyG look up the page's classes
    if page.stem == "export":
        pytest.importorskip("onnxruntime")
    if page.stem in ("early-warning", "production"):
        write_synthetic_p19()
        run_commands(text)
    for block in PYTHON_BLOCK.finditer(text):
        code = block[1]
        if "torch_cluster" in code:
            pytest.importorskip("torch_cluster")
        padding = "\n" * text.count(
            "\n", 0, block.start(1)
        )  # so that tracebacks have the page's line numbers
        exec(compile(padding + code, page, "exec"), vars(module))
    if page.stem == "production":
        run_service_commands(text)


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_point_to_existing_files_and_headings():
    for page in (*MANUAL_PAGES, ROOT / "CHANGELOG.md"):
        for path, anchor in RELATIVE_LINK.findall(page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.is_file(), f"{page.name} links to {path}"
            assert not anchor or anchor in get_anchors(target), f"{page.name} links to {path}#{anchor}"


def test_public_names_exist_and_are_in_the_api_reference():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    rows = API_TABLE_ROW.findall(text)
    assert len(rows) == len(re.findall(r"^\| `cograph", text, re.MULTILINE)) > 0
    for module, names, reference_page in rows:
        reference = (ROOT / "docs" / reference_page).read_text("utf-8")
        documented_paths = re.findall(r"^::: (\S+)", reference, re.MULTILINE)
        for name in re.findall(r"`([\w.]+)`", names):
            public_object = resolve_name(f"{module}.{name}")
            candidates = [path for path in documented_paths if path.endswith(f".{name}")]
            assert any(resolve_name(path) is public_object for path in candidates), (
                f"{reference_page} lacks {name}"
            )
