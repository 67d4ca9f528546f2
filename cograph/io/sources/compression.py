"""Decompression of files, with a limit on the expansion ratio."""

from pathlib import Path

import pyarrow as pa

from cograph.data.limits import MAX_COMPRESSION_RATIO
from cograph.errors import InputError

CODEC_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_MAX_UNCHECKED_BYTES = 1 << 26  # any file may expand to this size
_CHUNK_BYTES = 1 << 22


def strip_compression_suffix(path: Path) -> Path:
    """Return `path` without a suffix such as `.gz`."""
    return path.with_suffix("") if path.suffix.lower() in CODEC_BY_SUFFIX else path


def decompress_file(path: Path) -> pa.Buffer:
    """Decompress `path` into memory, checking the expansion ratio after each chunk."""
    compressed = pa.BufferReader(path.read_bytes())
    decompressed = pa.BufferOutputStream()
    with compressed, pa.input_stream(compressed, compression=CODEC_BY_SUFFIX[path.suffix.lower()]) as stream:
        while len(chunk := stream.read_buffer(_CHUNK_BYTES)):
            decompressed.write(chunk)
            check_expansion_ratio(path, compressed.tell(), decompressed.tell())
    return decompressed.getvalue()


def check_expansion_ratio(path: Path, compressed_bytes: int, decompressed_bytes: int) -> None:
    """Raise `InputError` if `decompressed_bytes` exceeds both 64 MiB and `MAX_COMPRESSION_RATIO`."""
    if decompressed_bytes > max(_MAX_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise InputError(
            f"{path} expands to more than {MAX_COMPRESSION_RATIO} times its size, which is the limit. If it "
            "is a valid table, pass it as an uncompressed CSV file."
        )
