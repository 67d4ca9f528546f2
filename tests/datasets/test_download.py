"""Tests of downloads, against the mock server."""

import pytest
from rich.progress import Progress

from cograph import InputError
from cograph.datasets import P12
from cograph.datasets.download import download_file


def read_directory(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def test_only_missing_files_are_downloaded_with_progress_on_stderr(write_files, p12_files, server, capsys):
    server.files = p12_files
    root = write_files({"set-a.tar.gz": p12_files["set-a.tar.gz"]})
    assert len(P12(root)) == 3
    assert sorted(server.requested_paths) == sorted(set(p12_files) - {"set-a.tar.gz"})
    assert read_directory(root) == p12_files
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert "Downloading set-b.tar.gz" in stderr
    assert "100%" in stderr


def test_dropped_connection_leaves_no_partial_file_and_a_retry_succeeds(tmp_path, p12_files, server):
    server.files = p12_files
    server.truncated_paths = {"set-b.tar.gz"}
    root = tmp_path / "root"
    with pytest.raises(InputError, match=r"set-b\.tar\.gz"):
        P12(root)
    assert list(read_directory(root)) == ["set-a.tar.gz"]
    server.truncated_paths = set()
    assert len(P12(root)) == 3
    assert read_directory(root) == p12_files
    assert server.requested_paths.count("set-a.tar.gz") == 1


def test_keyboard_interrupt_leaves_no_partial_file(tmp_path, server, monkeypatch):
    def raise_interrupt(*args, **kwargs):
        assert len(read_directory(tmp_path)) == 1
        assert not (tmp_path / "big").exists()
        raise KeyboardInterrupt

    server.files = {"big": bytes(100_000)}
    monkeypatch.setattr(Progress, "update", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        download_file(server.url + "big", tmp_path / "big")
    assert read_directory(tmp_path) == {}


@pytest.mark.parametrize(("files", "reason"), [({}, "404"), ({"file": b"<html>Sign in</html>"}, "web page")])
def test_error_page_is_not_saved(tmp_path, server, files, reason):
    server.files = files
    with pytest.raises(InputError, match=reason):
        download_file(server.url + "file", tmp_path / "file")
    assert read_directory(tmp_path) == {}


def test_root_that_cannot_be_created_raises(tmp_path):
    (tmp_path / "regular_file").touch()
    with pytest.raises(InputError, match="copy the files there yourself"):
        P12(tmp_path / "regular_file")
