"""Running out of memory gives one message, wherever it happens."""

import numpy as np
import pytest
import torch
from fitting import make_classifier
from typer.testing import CliRunner

import cograph
from cograph.cli import app
from cograph.datasets import simulate
from cograph.errors import OutOfMemoryError

DATA = simulate(20, num_points=8)


def make_failure(error):
    def raise_error():
        raise error

    return raise_error


# The first two really allocate more than any address space. The others have CUDA's messages.
FAILURES = {
    "torch": (
        lambda: torch.empty(2**60, dtype=torch.uint8),
        f"Out of memory while allocating {2**60} bytes.",
    ),
    "numpy": (lambda: np.empty(2**60, np.uint8), "Out of memory while allocating 1.00 EiB."),
    "cuda": (
        make_failure(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB. GPU 0 has")),
        "Out of memory on the GPU while allocating 20.00 GiB.",
    ),
    "cublas": (
        make_failure(
            RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
        ),
        "Out of memory on the GPU.",
    ),
}


@pytest.fixture(scope="module")
def model():
    return make_classifier(max_epochs=1).fit(DATA)


@pytest.fixture
def inject_failure(model):
    hooks = []
    yield lambda trigger_failure: hooks.append(
        torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: trigger_failure())
    )
    for hook in hooks:
        hook.remove()


@pytest.mark.parametrize(("trigger_failure", "expected_prefix"), FAILURES.values(), ids=FAILURES)
def test_library_raises_out_of_memory_error_with_advice(
    model, inject_failure, trigger_failure, expected_prefix
):
    inject_failure(trigger_failure)
    forecaster = cograph.CoFormerForecaster(horizon=5.0, max_epochs=1, verbose=False)
    for method in (make_classifier().fit, forecaster.fit, model.predict, model.transform, model.explain):
        with pytest.raises(OutOfMemoryError, match="--batch-size") as caught:
            method(DATA)
        assert str(caught.value).startswith(expected_prefix)
        assert isinstance(caught.value, MemoryError) and isinstance(caught.value, cograph.InputError)


def test_other_torch_errors_are_unchanged(model, inject_failure):
    inject_failure(lambda: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        model.predict(DATA)


def test_load_reports_lack_of_memory_and_not_a_damaged_file(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model")
    for target_class, name in [(torch.nn.Module, "load_state_dict"), (torch.Tensor, "clone")]:
        monkeypatch.setattr(target_class, name, lambda *_: FAILURES["cuda"][0]())
        with pytest.raises(OutOfMemoryError):
            cograph.load(tmp_path / "model")


@pytest.mark.parametrize(("trigger_failure", "expected_prefix"), FAILURES.values(), ids=FAILURES)
def test_command_prints_one_error_line(tmp_path, monkeypatch, trigger_failure, expected_prefix):
    DATA.save(tmp_path / "data")
    monkeypatch.setattr("cograph.io.reader.read_dataset", lambda directory: trigger_failure())
    result = CliRunner().invoke(app, ["inspect", str(tmp_path / "data")], catch_exceptions=False)
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1 and line.startswith(f"Error: {expected_prefix}")
