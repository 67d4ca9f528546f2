"""A fitted model as one module of plain tensors."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram
from torch_geometric.data import HeteroData

from cograph.data import POINT, QUERY
from cograph.data.memo import with_forward_cache
from cograph.data.queries import get_age_unit
from cograph.errors import InputError, format_names
from cograph.export.checks import check_all
from cograph.export.decoding import create_decoder
from cograph.export.encoding import TensorColumnEncoder, TensorScaler, TensorStaticEncoder
from cograph.export.inputs import get_birth_column, get_input_shapes
from cograph.export.points import PADDING_ROWS, PointColumns, PointSelector, get_last_query_time, pad_rows
from cograph.inference.model import FittedModel
from cograph.inference.options import InferenceOptions
from cograph.nn.module import Module
from cograph.ops import compute_tie_tolerance
from cograph.tasks.survival import SurvivalTask

NUM_GRAPHS = 2  # the observation, and one of padding
EXAMPLE_SIZES = {"points": 101, "queries": 13, "horizons": 7}


class ExportModule(Module):
    """A classifier, regressor or survival model as one module, from raw rows to calibrated predictions.

    It predicts for one observation of any size, on the CPU. Its inputs and outputs are those of the ONNX
    file, which is converted from it.

    Args:
        model: The `model_` of a fitted estimator. The module holds a copy of its weights.

    Attributes:
        input_shapes: The shape of each argument of `forward` that this model takes. A size that is a name
            is free.

    Raises:
        InputError: If `model` is a forecaster or an imputer.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate(40, num_points=16)
        >>> model = cograph.CoFormerClassifier(max_epochs=1, networks=1, verbose=False).fit(data)
        >>> time = torch.tensor([0.0, 0.5, 2.0], dtype=torch.float64)
        >>> value = torch.tensor([0.3, -1.2, 0.8], dtype=torch.float64)
        >>> ExportModule(model.model_)(time, torch.tensor([0, 1, 0]), value)["probabilities"].shape
        torch.Size([1, 2])
    """

    rule: Tensor  # [NUM_GRAPHS, 4]

    def __init__(self, model: FittedModel[Any]) -> None:
        super().__init__()
        self.decoder = create_decoder(model.task)
        preprocessor = model.preprocessor
        self.model = model
        self.input_shapes = get_input_shapes(model)
        self.time_scale = preprocessor.time_scaler.time_scale
        self.selector = PointSelector(preprocessor, model.task.context)
        self.scaler = TensorScaler(preprocessor.scaler, preprocessor.scaling)
        self.static_encoder = TensorStaticEncoder(preprocessor.static_encoder, preprocessor.scaling)
        self.feature_encoders: Any = torch.nn.ModuleList(
            map(TensorColumnEncoder, preprocessor.feature_encoder.encoders)
        )
        self.network = copy.deepcopy(model.network)
        self.neighbor_rule = InferenceOptions().build_time_graph(model.recipe.graph, self.time_scale).rule
        self.register_buffer("rule", self.neighbor_rule.to_tensor(NUM_GRAPHS, torch.device("cpu")))
        self.eval().requires_grad_(False)

    @with_forward_cache
    def forward(
        self,
        time: Tensor,
        variate: Tensor,
        value: Tensor,
        features: Tensor | None = None,
        static: Tensor | None = None,
        query_time: Tensor | None = None,
        start_time: Tensor | None = None,
        horizons: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Predict for one observation. All inputs are float64, except `variate`.

        Args:
            time: `[N]` times in any order, in the unit of the training data or in seconds.
            variate: `[N]` int64 indices into the model's variates.
            value: `[N]` unscaled values. A row with NaN is left out, and repeats are averaged.
            features: `[N, width]` point features, for a model that has them.
            static: `[columns]` static values, for a model that has them.
            query_time: For labels in time or a survival model, the `[Q]` times to predict at. It is `[1]` if
                the training data had one label for each observation, or labels over intervals.
            start_time: For labels over intervals, the `[1]` start of the interval.
            horizons: For a survival model, the `[T]` durations after each query.

        Returns:
            A classifier's `probabilities` and `class_index`, a regressor's `prediction`, or a survival
            model's `risk`. Each has a row for each query, or one for the whole observation.

        Raises:
            InputError: If an input is absent, is not in `input_shapes`, or has an invalid value.
        """
        self._check_arguments(
            time=time,
            variate=variate,
            value=value,
            features=features,
            static=static,
            query_time=query_time,
            start_time=start_time,
            horizons=horizons,
        )
        if query_time is not None:
            query_time = check_all(query_time, query_time.abs() < torch.inf, "query_time must be finite.")
        points = self.selector(PointColumns(time, variate, value, features), query_time, start_time)
        graph = self._build_graph(points, query_time)
        if static is not None:
            self._add_static_features(graph, static, query_time)

        outputs = self.model.task.compute_outputs(self.network, graph).double()
        row_count = 1 if query_time is None else query_time.size(0)
        outputs = outputs.index_select(0, torch.arange(row_count))
        message = "The prediction is not finite. Check the units of time and value."
        outputs = check_all(outputs, outputs.abs() < torch.inf, message)
        return self.decoder(outputs) if horizons is None else self.decoder(outputs, horizons)

    def export_program(self) -> ExportedProgram:
        """Call `torch.export.export` with example inputs, for any number of points, queries and horizons.

        The program takes its inputs by keyword. Running it requires `import cograph.export`, which registers
        the operators.
        """
        inputs = {}
        shapes = {}
        for name, shape in self.input_shapes.items():
            sizes = [EXAMPLE_SIZES[size] if isinstance(size, str) else size for size in shape]
            inputs[name] = torch.zeros(sizes, dtype=_get_dtype(name))  # tracing reads no value
            shapes[name] = [Dim(size) if isinstance(size, str) else None for size in shape]
        return torch.export.export(self, (), inputs, dynamic_shapes=shapes)

    def _check_arguments(self, **inputs: Tensor | None) -> None:
        tensors = {name: tensor for name, tensor in inputs.items() if tensor is not None}
        if tensors.keys() != self.input_shapes.keys():
            raise InputError(
                f"The model takes {format_names(self.input_shapes)}; got {format_names(tensors)}."
            )
        for name, tensor in tensors.items():
            dtype = _get_dtype(name)
            shape = self.input_shapes[name]
            has_shape = tensor.dim() == len(shape) and all(
                isinstance(size, str) or size == tensor.size(dim) for dim, size in enumerate(shape)
            )
            if tensor.dtype != dtype or not has_shape:
                raise InputError(
                    f"{name} must be {dtype} of shape {shape}; got {tensor.dtype} of shape "
                    f"{list(tensor.shape)}."
                )

    def _build_graph(self, points: PointColumns, query_time: Tensor | None) -> HeteroData:
        """Return what `PreprocessedDataset.build_batch` does, followed by the padding observation."""
        task = self.model.task
        batch = pad_rows(torch.zeros_like(points.variate), 1)
        time, variate, value, features = points.pad(0.0)
        first_time = time[:1]  # the padding's 0 if there are no points

        graph = HeteroData()
        store = graph[POINT]
        store.time = ((time - first_time) / self.time_scale).where(batch == 0, 0.0)
        store.variate = variate
        store.x = self.scaler(value, variate).float().unsqueeze(1)
        store.batch = batch
        if features is not None:
            columns = features.split([encoder.column.width for encoder in self.feature_encoders], dim=1)
            pairs = zip(self.feature_encoders, columns, strict=True)
            store.features = torch.cat([encoder(column, variate) for encoder, column in pairs], dim=1)
        graph.rule = self.rule
        graph.tolerance = (compute_tie_tolerance(time.abs().amax(0)) / self.time_scale).repeat(NUM_GRAPHS)

        if query_time is not None:
            scaled_query_time = (query_time - first_time) / self.time_scale
            if task.context.query_format == "end":
                graph.end = torch.cat([scaled_query_time, torch.zeros_like(scaled_query_time)])
            else:
                graph[QUERY].time = pad_rows(scaled_query_time)
                graph[QUERY].batch = pad_rows(torch.zeros_like(query_time, dtype=torch.long), 1)
        if isinstance(task, SurvivalTask):
            factor = torch.full_like(first_time, float(task.encoder.has_study_time))
            graph.clock = torch.cat([factor * first_time / self.time_scale, factor]).repeat(NUM_GRAPHS, 1)
        return graph

    def _add_static_features(self, graph: HeteroData, static: Tensor, query_time: Tensor | None) -> None:
        """Set the graph's `static`, and that of each query if it includes an age."""
        birth_column = get_birth_column(self.model)
        if birth_column is None:
            graph.static = self.static_encoder(static.unsqueeze(0)).repeat(NUM_GRAPHS, 1)
            return
        assert query_time is not None
        # The padding rows have the last query's time, as the graph's features do.
        elapsed = torch.cat([query_time, get_last_query_time(query_time).repeat(PADDING_ROWS)])
        elapsed = elapsed - static[birth_column]
        age_unit = get_age_unit(self.model.preprocessor.time_scaler.time_kind)
        age = (elapsed / age_unit).where(elapsed >= 0, torch.nan)
        is_age = (torch.arange(static.size(0)) == birth_column) & ~static.isinf()  # the encoder rejects those
        encoded = self.static_encoder(age.unsqueeze(1).where(is_age, static))
        graph.static = encoded[-NUM_GRAPHS:]
        if QUERY in graph.node_types:
            graph[QUERY].static = encoded


def _get_dtype(input_name: str) -> torch.dtype:
    return torch.int64 if input_name == "variate" else torch.float64
