"""Atomic HTTP downloads with retries and a progress bar."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import requests

from cograph.errors import InputError
from cograph.utils.files import atomic_path

if TYPE_CHECKING:
    from rich.progress import Progress

MAX_CONNECTIONS = 8
TIMEOUT_SECONDS = 60  # without any data from the server


@contextmanager
def open_session(url: str, directory: Path) -> Iterator[requests.Session]:
    """Open a session for downloading `url` into `directory`, and translate I/O errors into `InputError`."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with requests.Session() as session:
            retries = requests.adapters.Retry(3, backoff_factor=0.2, status_forcelist=(429, 500, 502, 503))
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retries))
            yield session
    except OSError as error:  # also the base class of the exceptions of `requests`
        raise InputError(
            f"Could not download {url} into {directory} ({error}). Try again, which keeps the files that are "
            "complete, or copy the files there yourself."
        ) from error


def download_file(url: str, path: Path, sha256: str | None = None) -> Path:
    """Download `url` to `path` unless that file exists, and return `path`."""
    if path.is_file():
        return path
    with open_session(url, path.parent) as session, _create_progress_bar() as progress:
        task = progress.add_task(f"Downloading {path.name}", total=None)

        def report_progress(downloaded_bytes: int, total_bytes: int | None) -> None:
            progress.update(task, completed=downloaded_bytes, total=total_bytes)

        _stream_to_file(session, url, path, sha256, report_progress)
    return path


def download_files(base_url: str, names: list[str], directory: Path) -> None:
    """Download those of the small files `names` that are missing from `directory`, concurrently."""
    missing_names = [name for name in names if not (directory / name).is_file()]
    with (
        open_session(base_url, directory) as session,
        _create_progress_bar() as progress,
        ThreadPoolExecutor(MAX_CONNECTIONS) as pool,
    ):
        # Exiting this loop early, through an error or Ctrl-C, cancels the downloads that have not started.
        for _ in progress.track(
            pool.map(lambda name: _stream_to_file(session, base_url + name, directory / name), missing_names),
            total=len(missing_names),
            description=f"Downloading {directory.name}",
        ):
            pass


def _create_progress_bar() -> "Progress":
    # Imported lazily, because importing Rich advances the state of Python's `random`.
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), redirect_stdout=False)


def _stream_to_file(
    session: requests.Session,
    url: str,
    path: Path,
    sha256: str | None = None,
    report_progress: Callable[[int, int | None], None] | None = None,
) -> None:
    with (
        session.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response,
        atomic_path(path) as temporary_path,
    ):
        response.raise_for_status()
        if response.headers.get("Content-Type", "").startswith("text/html") or response.status_code != 200:
            raise OSError("the server sent a web page, not the file")
        total_bytes = int(response.headers.get("Content-Length", 0)) or None
        digest = hashlib.sha256()
        with temporary_path.open("wb") as file:
            for block in response.iter_content(1 << 16):
                file.write(block)
                digest.update(block)
                if report_progress is not None:
                    report_progress(file.tell(), total_bytes)
        if response.raw.length_remaining:  # urllib3 checks this itself only from version 2
            raise OSError("the connection closed early")
        if sha256 not in (None, digest.hexdigest()):
            raise OSError("its SHA-256 does not match that of the published file")
