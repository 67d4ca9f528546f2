"""Validation of a command's output paths, which runs before the command does any work."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cograph.errors import InputError, format_names
from cograph.utils.files import check_writable_directory, check_writable_file

IMAGE_SUFFIXES = ".png", ".svg", ".pdf"


def check_output_files(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], allow_streams: bool = False
) -> None:
    """Raise `InputError` unless the `outputs` are distinct, writable and separate from the `inputs`.

    None entries are skipped. With `allow_streams`, an output may be a pipe or a device.
    """
    output_paths = [path for path in outputs if path]
    input_paths = [path for path in inputs if path]
    if len({path.resolve() for path in output_paths}) < len(output_paths):
        raise InputError(f"Two outputs have the same path, {output_paths[-1]}. Use a separate file for each.")
    for path in output_paths:
        _check_not_input(path, input_paths)
        check_writable_file(path, allow_streams)


def check_output_directory(
    directory: Path, inputs: Iterable[Path | None] = (), must_be_empty: bool = False
) -> None:
    """Raise `InputError` unless `directory` is writable and separate from the `inputs`."""
    _check_not_input(directory, [path for path in inputs if path])
    check_writable_directory(directory, must_be_empty)


@contextmanager
def lock_output_file(path: Path) -> Iterator[None]:
    """Reserve `path` for this process, or raise `InputError` at once if another process has reserved it.

    The operating system releases the lock when the process ends, even if it is killed.
    """
    from filelock import FileLock, Timeout  # slow to import

    lock_path = Path(f"{path.expanduser().resolve()}.lock")
    try:
        lock = FileLock(lock_path).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another fit is writing {path}. Wait for it to finish, or choose another path for --out."
        ) from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot remove an open file, and filelock removes it there
                lock_path.unlink()


def check_image_suffix(path: Path | None, option_name: str) -> None:
    """Raise `InputError` if the suffix of `path` is not that of a supported image format."""
    if path and path.suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"{option_name} must end in one of {format_names(IMAGE_SUFFIXES)}; got {path}.")


def _check_not_input(path: Path, input_paths: list[Path]) -> None:
    for input_path in filter(Path.exists, input_paths):
        if path.exists() and path.samefile(input_path):
            raise InputError(f"Cannot write {path}: it is the input {input_path}. Choose another path.")
        if input_path.is_dir() and _is_inside(path, input_path):
            raise InputError(
                f"Cannot write {path}: it is in the input directory {input_path}. Choose another path."
            )


def _is_inside(path: Path, directory: Path) -> bool:
    """Return whether `path` is under `directory`, or is a link to a file under it."""
    if any(parent.exists() and parent.samefile(directory) for parent in path.resolve().parents):
        return True
    return path.is_file() and any(file.is_file() and file.samefile(path) for file in directory.rglob("*"))
