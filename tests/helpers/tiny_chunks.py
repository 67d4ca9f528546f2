"""Limits with which a small batch is processed in chunks."""

import numpy as np
import pytest
from torch_geometric.data import HeteroData

from cograph.data import series_rows
from cograph.data.chunked_batch import ChunkedBatch
from cograph.nn import chunk_pass, chunk_quantiles

CHUNK_POINTS = 150


def use_tiny_chunks(monkeypatch: pytest.MonkeyPatch) -> list[int]:
    """Make every batch take chunks, and return a list that gets the size of each graph that is loaded."""
    monkeypatch.setattr(chunk_pass, "get_max_whole_bytes", lambda *_: 0)
    monkeypatch.setattr(chunk_pass.ChunkPlan, "count_chunk_points", lambda *_: CHUNK_POINTS)
    monkeypatch.setattr(series_rows, "BLOCK_POINTS", 97)
    monkeypatch.setattr(chunk_quantiles, "MAX_BLOCK_POINTS", 250)
    sizes = []
    load_graph = ChunkedBatch.load_graph

    def record_size(batch: ChunkedBatch, rows: np.ndarray) -> HeteroData:
        sizes.append(len(rows))
        return load_graph(batch, rows)

    monkeypatch.setattr(ChunkedBatch, "load_graph", record_size)
    return sizes
