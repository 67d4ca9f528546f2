"""The points of one long observation, which stay in their storage and are scaled when a chunk loads them."""

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch

from cograph.data import POINT, Points
from cograph.data.point_source import POINT_ATTRIBUTES, POINT_SOURCE
from cograph.data.series_rows import SeriesRows, iter_row_blocks
from cograph.preprocessing.preprocessor import PreprocessedDataset


class StoredPointSource:
    """The `PointSource` of the observation `index` of `inputs`. It omits the points of unknown variates."""

    def __init__(self, inputs: PreprocessedDataset, index: int) -> None:
        self.inputs = inputs
        self.indices = np.array([index])
        (self._start,), (stop,) = inputs.data.get_spans(self.indices)
        self._known_offsets: np.ndarray | None = None  # of the points with a network variate, from `_start`
        num_points = stop - self._start
        if (inputs.token_variates < 0).any():
            blocks = iter_row_blocks(num_points)
            known_blocks = [rows[self.get_variates(rows) >= 0].astype(np.int32) for rows in blocks]
            self._known_offsets = np.concatenate(known_blocks)
            num_points = len(self._known_offsets)
        self.ptr = np.array([0, num_points])
        self._first_time = inputs.data.storage.time[self._get_storage_rows(np.arange(min(num_points, 1)))]

    def get_times(self, rows: np.ndarray) -> np.ndarray:
        """Return the times of `rows` as `PreprocessedDataset.build_batch` scales them."""
        time = self.inputs.data.storage.time[self._get_storage_rows(rows)]
        return (time - self._first_time) / self.inputs.preprocessor.time_scaler.time_scale

    def get_variates(self, rows: np.ndarray) -> np.ndarray:
        """Return the network variates of `rows`."""
        tokens = self.inputs.vocabulary.tokenize_points(self._take_points(rows, with_features=False))
        return self.inputs.token_variates[tokens]

    def load_points(self, rows: np.ndarray) -> dict[str, Tensor]:
        """Return the scaled `POINT_ATTRIBUTES` of the ascending `rows`."""
        points = self._build_batch(rows)[POINT]
        points.time = points.time.new_tensor(self.get_times(rows))  # from the observation's first point
        return {name: points[name] for name in POINT_ATTRIBUTES if name in points}

    def build_end_batch(self) -> Batch:
        """Return the batch of the first and last point of each series, with this as its `POINT_SOURCE`."""
        index = SeriesRows(self, len(self.inputs.preprocessor.variates), is_causal=False)
        batch = self._build_batch(index.get_end_rows(index.ptr[:-1], index.ptr[1:]))
        if index.num_points:
            batch[POINT_SOURCE] = self
        return batch

    def _build_batch(self, rows: np.ndarray) -> Batch:
        points = self._take_points(rows, with_features=bool(self.inputs.feature_matches))
        return self.inputs.build_batch(self.indices, self.inputs.encode_variates(points))

    def _take_points(self, rows: np.ndarray, with_features: bool) -> Points:
        storage = self.inputs.data.storage
        columns = (storage if with_features else storage._replace(features=None)).columns
        storage_rows = self._get_storage_rows(rows)
        return Points(np.array([0, len(rows)]), *(column[storage_rows] for column in columns.values()))

    def _get_storage_rows(self, rows: np.ndarray) -> np.ndarray:
        return self._start + (rows if self._known_offsets is None else self._known_offsets[rows])
