"""A memory-mapped column of points whose checksums are verified block by block on access."""

import os
import weakref
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from cograph.errors import InputError

BLOCK_BITS = 16  # part of the stored format
BLOCK_POINTS = 1 << BLOCK_BITS


def compute_block_checksum(block: np.ndarray) -> int:
    """Return the CRC-32 of a block's dtype and contents."""
    return zlib.crc32(block.data, zlib.crc32(block.dtype.str.encode()))


def make_corruption_error(directory: Path, reason: object) -> InputError:
    """Return the error to raise for a corrupt prepared data set."""
    return InputError(f"The prepared data set {directory} is damaged ({reason}). Prepare it again.")


class _FileStatus(NamedTuple):
    size: int
    mtime_ns: int


class MappedColumn(np.lib.mixins.NDArrayOperatorsMixin):
    """A read-only array. Indexing verifies the blocks that the index covers, and any other use verifies all.

    Each block is verified once, and again after the file is modified. If the file is removed or replaced, the
    mapping keeps its original contents.

    Args:
        path: A `.npy` file.
        checksums: One checksum per block. If None, any modification of the file counts as corruption.
        reduce: Implements `__reduce__`, so that a pickle refers to the file and contains no points.
    """

    def __init__(self, path: Path, checksums: list[int] | None, reduce: Callable[[], tuple]) -> None:
        self._path = path
        self._checksums = checksums
        self._reduce = reduce
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._file_status = self._read_file_status()
        self._array = np.asarray(np.load(path, mmap_mode="r"))
        self.shape = self._array.shape
        self.dtype = self._array.dtype
        self._is_unverified = np.full(len(checksums or ()), True)  # [num_blocks]

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: Any) -> Any:
        self.verify_blocks(index)
        return self._array[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **kwargs: Any) -> Any:
        arrays = (operand[:] if isinstance(operand, MappedColumn) else operand for operand in inputs)
        return getattr(ufunc, method)(*arrays, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        return iter(self[:])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.verify_blocks()
        return getattr(self._array, name)

    def __reduce__(self) -> tuple:
        return self._reduce()

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def verify_blocks(self, index: Any = slice(None)) -> None:
        """Raise `InputError` unless the blocks that `index` covers match their checksums."""
        file_status = self._read_file_status()
        if file_status != self._file_status:
            # Reading a mapping beyond the end of a truncated file would kill the process.
            if self._checksums is None or file_status.size != self._file_status.size:
                reason = f"{self._path.name} changed while it was in use"
                raise make_corruption_error(self._path.parent, reason)
            self._is_unverified[:] = True
            self._file_status = file_status
        if self._checksums is None or not self._is_unverified.any():
            return
        for block in np.flatnonzero(self._is_unverified & self._make_block_mask(index)):
            start = block * BLOCK_POINTS
            if compute_block_checksum(self._array[start : start + BLOCK_POINTS]) != self._checksums[block]:
                reason = f"the checksum of {self._path.name} does not match"
                raise make_corruption_error(self._path.parent, reason)
            self._is_unverified[block] = False

    def _make_block_mask(self, index: Any) -> np.ndarray:
        """Return a `[num_blocks]` mask of the blocks that `index` may access."""
        mask = np.zeros_like(self._is_unverified)
        if isinstance(index, slice):
            span = range(len(self))[index]
            if span:
                first_block, last_block = sorted((span[0] >> BLOCK_BITS, span[-1] >> BLOCK_BITS))
                mask[first_block : last_block + 1] = True
            return mask
        indices = None if isinstance(index, tuple) else np.asarray(index)
        if indices is None or indices.dtype.kind != "i":
            mask[:] = True
        elif indices.size:
            if indices.min() < 0:
                indices = indices % len(self)
            mask[indices >> BLOCK_BITS] = True
        return mask

    def _read_file_status(self) -> _FileStatus:
        status = os.fstat(self._descriptor)
        return _FileStatus(status.st_size, status.st_mtime_ns)
