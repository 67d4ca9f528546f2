"""Atomic writes, and checks that an output path is writable before any work starts."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cograph.errors import InputError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` if the block succeeds.

    A pipe or a device, such as /dev/null, is yielded itself and never replaced.
    """
    expanded_path = Path(path).expanduser()
    if _is_stream(expanded_path):
        yield expanded_path
        return
    target_path = expanded_path.resolve()
    # The suffix stays last, because writers infer their format from it.
    temporary_path = target_path.with_name(_make_temporary_name() + target_path.suffix)
    try:
        yield temporary_path
        if temporary_path.is_file():
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if target_path.is_file():
                shutil.copymode(target_path, temporary_path)
        elif temporary_path.is_dir() and target_path.is_dir():
            target_path.rmdir()  # Windows cannot rename over a directory. This fails unless it is empty.
        temporary_path.replace(target_path)
    except OSError as error:
        # Report the caller's path instead of the temporary one.
        if error.errno and (error.filename is None or str(error.filename).startswith(str(temporary_path))):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        with suppress(OSError):  # a failed cleanup must not mask the original error
            if temporary_path.is_dir():
                shutil.rmtree(temporary_path)
            else:
                temporary_path.unlink()


def check_writable_file(path: str | os.PathLike[str], allow_streams: bool = True) -> None:
    """Raise `InputError` if `atomic_path` could not write a file at `path`.

    Pipes and devices are accepted only with `allow_streams`.
    """
    expanded_path = Path(path).expanduser()
    with _translate_write_errors(path):
        if expanded_path.is_dir():
            raise InputError(f"{path} is a directory. Specify a file to write.")
        if not _is_stream(expanded_path):
            _probe_directory(expanded_path.resolve().parent)
        elif not allow_streams:
            raise InputError(f"{path} is not a regular file. Specify a file to write.")


def check_writable_directory(directory: Path, must_be_empty: bool = False) -> None:
    """Raise `InputError` if `directory` cannot be written to or, with its missing parents, created."""
    with _translate_write_errors(directory):
        if directory.exists() and not directory.is_dir():
            raise InputError(f"{directory} is a file. Specify a directory to write.")
        if must_be_empty and directory.exists() and any(directory.iterdir()):
            raise InputError(f"{directory} already exists. Choose a new directory, or remove it first.")
        candidates = (directory, *directory.resolve().parents)
        _probe_directory(next(path for path in candidates if path.exists()))


@contextmanager
def _translate_write_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        directory = Path(error.filename).parent
        raise InputError(
            f"Cannot write {path}: there is no directory {directory}. Create it first."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def _probe_directory(directory: Path) -> None:
    """Raise `OSError` if no file can be created in `directory`."""
    # On Windows, `tempfile` treats a permission error as a name collision and retries billions of times.
    probe_path = directory / _make_temporary_name()
    probe_path.touch(exist_ok=False)
    probe_path.unlink()


def _make_temporary_name() -> str:
    return f".{uuid.uuid4().hex[:12]}.partial"


def _is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe or a device."""
    return path.exists() and not (path.is_file() or path.is_dir())
