"""Detection of whether Triton can run, and the fallback to the tiles backend."""

import subprocess
import sys
import sysconfig
import warnings
from types import SimpleNamespace

import pytest
import torch

from cograph.errors import InputError
from cograph.ops import attention_operator, range_attention, triton


def test_cpu_is_not_supported():
    assert not triton.supports_attention(torch.randn(3, 2, 16))
    assert not triton.is_available(torch.device("cpu"))


def test_triton_backend_on_the_cpu_raises_and_suggests_tiles():
    pytest.importorskip("triton")
    x = torch.randn(3, 2, 16)
    position = torch.arange(3)
    with pytest.raises(InputError, match="backend='tiles'"):
        range_attention(x, x, x, position, position + 1, backend="triton")


@pytest.fixture
def toolchain_directory(tmp_path, monkeypatch):
    """The directory with the compiler and headers of a mock host on which Triton works."""
    (tmp_path / "gcc").touch(0o755)
    (tmp_path / "Python.h").touch()
    driver = SimpleNamespace(active=SimpleNamespace(get_current_target=lambda: "sm_90"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    monkeypatch.setattr(triton, "find_spec", lambda name: name)
    monkeypatch.setitem(sys.modules, "triton.runtime", SimpleNamespace(driver=driver))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    for cached_function in (triton.is_available, triton._can_launch):
        cached_function.cache_clear()
    yield tmp_path
    for cached_function in (triton.is_available, triton._can_launch):
        cached_function.cache_clear()


def select_backends_on_two_gpus():
    """Return the selected backends and the warning messages."""
    attributes = {"is_cpu": False, "is_cuda": True, "dtype": torch.float32, "size": lambda dim: 16}
    queries = [SimpleNamespace(device=torch.device("cuda", index), **attributes) for index in (0, 1, 0)]
    with warnings.catch_warnings(record=True) as records, pytest.MonkeyPatch.context() as patch:
        warnings.simplefilter("always")
        patch.setattr(attention_operator, "load_kernels", str)
        backends = {attention_operator._select_backend(None, q) for q in queries}
    return backends, [str(record.message) for record in records]


def test_triton_is_selected_without_a_warning_if_it_can_build(toolchain_directory):
    assert select_backends_on_two_gpus() == ({"triton.attention"}, [])


@pytest.mark.parametrize(("missing", "reason"), [("gcc", "C compiler"), ("Python.h", "Python's headers")])
def test_missing_build_tool_selects_tiles_with_one_warning(toolchain_directory, missing, reason):
    (toolchain_directory / missing).unlink()
    backends, (message,) = select_backends_on_two_gpus()
    assert backends == {"tiles"}
    assert reason in message


def test_cc_variable_selects_the_compiler(toolchain_directory, monkeypatch):
    (toolchain_directory / "gcc").rename(toolchain_directory / "conda-cc")
    monkeypatch.setenv("CC", "conda-cc")
    assert select_backends_on_two_gpus() == ({"triton.attention"}, [])


def test_failed_build_selects_tiles_with_one_warning(toolchain_directory):
    def raise_build_error():
        raise subprocess.CalledProcessError(1, "gcc")

    sys.modules["triton.runtime"].driver.active.get_current_target = raise_build_error
    backends, (message,) = select_backends_on_two_gpus()
    assert backends == {"tiles"}
    assert "'gcc' returned non-zero" in message


@pytest.mark.slow
def test_ops_imports_without_triton():
    program = "import sys; sys.modules['triton'] = None; import cograph.ops.triton"
    subprocess.run([sys.executable, "-c", program], check=True)
