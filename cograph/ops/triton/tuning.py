"""Tile sizes. They are fixed, not autotuned, so that results are reproducible and the first call is fast."""

from typing import NamedTuple

import torch


class Tiling(NamedTuple):
    """The queries and keys in one kernel's tile, and its numbers of warps and pipeline stages."""

    queries: int
    keys: int
    warps: int
    stages: int


class Tilings(NamedTuple):
    """The tiling of each attention kernel."""

    forward: Tiling
    query_gradients: Tiling
    key_gradients: Tiling


def get_default_tilings(dtype: torch.dtype, head_size: int) -> Tilings:
    """Return the tilings for these inputs. `python -m benchmarks.gpu_tiles` times others for heads to 32."""
    if head_size * dtype.itemsize > 256:
        return Tilings(*[Tiling(16, 16, 4, 1)] * 3)
    if head_size > 32:
        return Tilings(*[Tiling(32, 32, 2, 1)] * 3)
    # Short ranges favour small tiles: the union of a tile's ranges exceeds each of them by the tile's height.
    small = Tiling(32, 16, 1, 2)
    if dtype == torch.float32:
        return Tilings(small, small, Tiling(16, 32, 1, 1))
    if head_size > 16:
        return Tilings(Tiling(64, 32, 4, 2), Tiling(64, 32, 4, 3), Tiling(16, 32, 1, 2))
    return Tilings(small, small, Tiling(16, 32, 1, 2))
