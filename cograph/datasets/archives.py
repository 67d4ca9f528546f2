"""Reading the archives and text tables in which data sets are published."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cograph.errors import InputError

_ARCHIVE_ERRORS = (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@contextmanager
def translate_parse_errors(path: Path) -> Iterator[None]:
    """Translate decompression and parsing errors into an `InputError` that names `path`."""
    try:
        yield
    except (*_ARCHIVE_ERRORS, ValueError, LookupError) as error:
        raise InputError(f"Could not read {path} ({error}). Remove it to download it again.") from error


def iter_tar_files(archive_path: Path, suffix: str) -> Iterator[tuple[str, bytes]]:
    """Yield the stem and content of each file with `suffix` in a tar archive, without extracting to disk."""
    with tarfile.open(archive_path) as archive:
        for member in archive:
            _, _, name = member.name.rpartition("/")
            if member.isfile() and name.endswith(suffix) and not name.startswith("."):
                content = archive.extractfile(member).read()  # type: ignore[union-attr]
                yield name.removesuffix(suffix), content
        # `tarfile` stops silently at a corrupt header. Reading to the end verifies the length and checksum.
        while archive.fileobj.read(1 << 20):
            pass


def strip_header(name: str, content: bytes, expected_header: bytes) -> bytes:
    """Check the header line of the text table `name`, and return the other lines, each newline-terminated."""
    header, _, rows = content.partition(b"\n")
    if header.strip() != expected_header:
        raise ValueError(f"record {name} does not have the published columns")
    return rows.rstrip() + b"\n" if rows.strip() else b""
