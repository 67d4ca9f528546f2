"""A fitted preprocessor as a PyG transform of one observation's graph."""

from dataclasses import replace

import numpy as np
import torch
from torch_geometric.data import Batch, HeteroData
from torch_geometric.transforms import BaseTransform

from cograph.data import POINT, QUERY, Observations, Points, get_point_store
from cograph.data.graph import get_graph_attributes
from cograph.diagnostics import check_new_data
from cograph.errors import InputError
from cograph.io import match_names
from cograph.nn.predictor import PREPROCESSED
from cograph.preprocessing import Preprocessor
from cograph.preprocessing.static_encoder import StaticValues
from cograph.transforms import TimeGraph


class GraphTransform(BaseTransform):
    """Scale the graph of one observation as an estimator does, and set its neighbour rule.

    `cograph.build_network` creates it. A graph has codes instead of names for its variates and categories,
    and each data set has its own codes. So a transform takes the graphs of one data set and of its subsets,
    and `bind` returns the transform for another.

    Args:
        preprocessor: The scaling of the training data.
        time_graph: The neighbour rule, in scaled time.
        data: The data set whose graphs are transformed.
    """

    def __init__(self, preprocessor: Preprocessor, time_graph: TimeGraph, data: Observations) -> None:
        self.time_graph = time_graph
        self.inputs = preprocessor.transform(data)
        self.static_decoder = None
        if self.inputs.static_values is not None:
            self.static_decoder = _StaticDecoder(data, preprocessor, self.inputs.static_values)

    def bind(self, data: Observations) -> "GraphTransform":
        """Return a transform with the same scaling, for data that was read separately.

        Args:
            data: The other data set. Its variates, states and features are matched by name.

        Returns:
            The transform of its graphs.

        Raises:
            InputError: If `data` lacks a static or a point feature, or is evidently in other units.
        """
        transform = GraphTransform(self.inputs.preprocessor, self.time_graph, data)
        check_new_data(transform.inputs, True, False)
        return transform

    def forward(self, data: HeteroData) -> HeteroData:
        """Return the scaled graph, with the graph-level attributes of `data`, such as `y`.

        Raises:
            InputError: If `data` is a batch, is already transformed, or is not a graph of the data set.
        """
        self._check_graph(data)
        inputs = self.inputs
        attributes = get_graph_attributes(data)
        points = inputs.encode_variates(_get_visible_points(data))
        if self.static_decoder is not None:
            inputs = replace(inputs, static_features=self.static_decoder.encode_graph(data))
        graph = inputs.build_batch(np.zeros(1, np.int64), points)[0]
        for name in set(attributes) - {"static", "tolerance"}:
            graph[name] = attributes[name]
        if "end" in attributes:
            first_time, _ = points.get_time_bounds()
            graph.end = (data.end - float(first_time[0])) / inputs.preprocessor.time_scaler.time_scale
        graph[PREPROCESSED] = torch.ones(1, dtype=torch.bool)
        return self.time_graph(graph)

    def _check_graph(self, graph: HeteroData) -> None:
        points = get_point_store(graph, check_x=True)
        if isinstance(graph, Batch):
            raise InputError("The transform takes the graph of one observation. Apply it before batching.")
        if PREPROCESSED in get_graph_attributes(graph):
            raise InputError("This graph is already scaled. Apply the transform of build_network only once.")
        if QUERY in graph.node_types or graph.edge_types:
            raise InputError("The transform takes a graph with no query nodes or edges. Apply it first.")
        data = self.inputs.data
        if extra_names := set(points) - {"x", "time", "variate", "features"}:
            raise InputError(
                f"The transform sorts and drops points, so it cannot keep their {min(extra_names)!r}. "
                "Add it after the transform, or read it with cograph.read(..., features=)."
            )
        static_width = graph.static.size(1) if "static" in get_graph_attributes(graph) else 0
        feature_width = points.features.size(1) if "features" in points else 0
        if (
            (points.variate >= len(data.variates)).any()
            or static_width != (0 if data.static is None else data.static.shape[1])
            or feature_width != sum(column.width for column in data.feature_columns)
        ):
            raise InputError(
                "This graph has other variates or features than the data of the transform. For data that "
                "was read separately, use transform.bind(data)."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(scaling={self.inputs.preprocessor.scaling!r}, {self.time_graph})"


class _StaticDecoder:
    """Maps the `static` of a data set's graph, in which categories are codes, to a network's features."""

    def __init__(self, data: Observations, preprocessor: Preprocessor, values: StaticValues) -> None:
        assert data.static is not None
        self.preprocessor = preprocessor
        encoder = preprocessor.static_encoder
        columns = match_names(encoder.columns, list(map(str, data.static.columns)))
        self.numeric_columns, self.categorical_columns = np.split(columns, [len(encoder.numeric_columns)])
        self.index_by_code = []  # for each categorical column, the encoder's index of each code
        for column, category_indices in zip(self.categorical_columns, values.category_indices, strict=True):
            rows = np.flatnonzero(~data.static.iloc[:, column].duplicated())
            codes = data.collate(rows).static[:, column].tolist()
            self.index_by_code.append(dict(zip(codes, category_indices[rows], strict=True)))

    def encode_graph(self, graph: HeteroData) -> np.ndarray:
        """Return the `[1, num_features]` static features of `graph`."""
        static = graph.static.double().numpy().T
        codes = static[self.categorical_columns]
        indices = [mapping.get(code, -1) for mapping, (code,) in zip(self.index_by_code, codes, strict=True)]
        values = StaticValues(static[self.numeric_columns], codes, np.reshape(indices, codes.shape))
        return self.preprocessor.static_encoder.encode_values(values, self.preprocessor.scaling)


def _get_visible_points(graph: HeteroData) -> Points:
    """Return the points of `graph`, without those after its `end`, the time of its query."""
    store = graph[POINT]
    time = store.time.numpy()
    features = store.features.numpy() if "features" in store else None
    observation_index = np.zeros(len(time), np.int64)
    points = Points.pack(observation_index, time, store.variate.numpy(), store.x[:, 0].numpy(), 1, features)
    return points.where(points.time <= float(graph.end)) if "end" in get_graph_attributes(graph) else points
