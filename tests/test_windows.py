"""Where Windows differs. These tests imitate it, so they run anywhere."""

import errno
import io
import os
import sys

import numpy as np
import pytest

from cograph import InputError, Observations
from cograph.cli import main
from cograph.utils.files import atomic_path, check_writable_file

DATA = Observations.from_dense(np.arange(12.0).reshape(2, 3, 2), variates=["体温", "SpO₂"])


@pytest.fixture
def locked_directory(tmp_path, monkeypatch):
    """A directory whose access list forbids new files, which `os.access` does not see on Windows."""
    directory = tmp_path / "locked"
    directory.mkdir()
    original_open = os.open
    attempts = []

    def deny_open(path, *arguments, **options):
        if not str(path).startswith(str(directory)):
            return original_open(path, *arguments, **options)
        attempts.append(path)
        if len(attempts) > 1:
            pytest.fail("os.open was retried.")
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    windows = vars(os) | {"name": "nt", "open": deny_open}
    monkeypatch.setattr(os, "open", deny_open)
    monkeypatch.setattr("tempfile._os", type("os", (), windows))
    return directory


def test_locked_directory_is_rejected_after_one_attempt(locked_directory):
    with pytest.raises(InputError, match="Permission denied"):
        check_writable_file(locked_directory / "model")


def test_command_rejects_a_locked_directory_after_one_attempt(locked_directory, tmp_path, capsys):
    DATA.save(tmp_path / "data")
    with pytest.raises(SystemExit, match="1"):
        main(["prepare", str(tmp_path / "data"), "--out", str(locked_directory / "again")])
    assert "Permission denied" in capsys.readouterr().err


def test_write_check_leaves_no_file(tmp_path):
    check_writable_file(tmp_path / "model")
    assert not any(tmp_path.iterdir())


@pytest.fixture
def strict_renames(monkeypatch):
    original_replace = os.replace

    def replace_like_windows(source, target):
        if os.path.isdir(target):  # noqa: PTH112
            raise PermissionError(errno.EACCES, "Access is denied", str(source))
        original_replace(source, target)

    monkeypatch.setattr(os, "replace", replace_like_windows)


def test_data_is_saved_into_an_empty_directory(tmp_path, strict_renames):
    (tmp_path / "empty").mkdir()
    DATA.save(tmp_path / "empty")
    assert Observations.open(tmp_path / "empty").to_frame().equals(DATA.to_frame())


def test_directory_that_was_filled_concurrently_is_not_replaced(tmp_path, strict_renames):
    (tmp_path / "out").mkdir()
    with pytest.raises(OSError, match="not empty"), atomic_path(tmp_path / "out") as temporary_path:
        temporary_path.mkdir()
        (tmp_path / "out" / "other_file").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "other_file"]


class Terminal(io.BytesIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("buffer_class", "expected"), [(io.BytesIO, "体温".encode()), (Terminal, rb"\u4f53\u6e29")]
)
def test_unicode_names_are_printed_under_code_page_cp1252(tmp_path, monkeypatch, buffer_class, expected):
    DATA.save(tmp_path / "data")
    streams = {name: io.TextIOWrapper(buffer_class(), "cp1252") for name in ("stdout", "stderr")}
    for name, stream in streams.items():
        monkeypatch.setattr(sys, name, stream)
    for events, status, name in [("data", "0", "stdout"), ("体温.csv", "[12]", "stderr")]:
        with pytest.raises(SystemExit, match=status):
            main(["inspect", str(tmp_path / events)])
        assert expected in streams[name].buffer.getvalue()
