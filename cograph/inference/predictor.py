"""The inference loop, and what the predictors of all tasks share."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Batch

from cograph.data import Observations
from cograph.data.checks import check_finite_result, check_observations
from cograph.diagnostics.drift_comparison import compute_drift_table
from cograph.diagnostics.drift_profile import DriftReference
from cograph.errors import InputError
from cograph.inference.memory import check_memory
from cograph.inference.model import FittedModel
from cograph.inference.options import InferenceOptions
from cograph.inference.parallel import map_in_inference_mode, plan_parallelism
from cograph.inference.placement import get_device_copy, select_device
from cograph.inference.torch_modes import reset_torch_modes
from cograph.io import conform
from cograph.loader import PointBudgetSampler, SeededDataLoader
from cograph.metrics import Evaluation
from cograph.nn.builders import Network, get_members
from cograph.preprocessing import PreprocessedDataset
from cograph.preprocessing.point_loading import MAX_LOADED_POINTS
from cograph.sampling.batch_source import BatchSource, NetworkStep, ObservationBatchSource
from cograph.sampling.collator import BatchCollator
from cograph.sampling.long_observations import LongObservationSource
from cograph.tasks.base import Task
from cograph.transforms import TimeGraph
from cograph.utils.devices import resolve_device

MAX_BATCH_POINTS = {"cpu": 20_000, "cuda": 400_000}  # on the CPU, a batch should fit in the cache
MAX_BATCH_SERIES = 30_000  # observations times variates


class Predictor[TaskType: Task]:
    """Runs a fitted model on new data. It is cheap to create, and never changes the model.

    Subclasses add the predictions of one family of tasks.
    """

    def __init__(self, model: FittedModel[TaskType], options: InferenceOptions) -> None:
        self.model = model
        self.options = options
        self.task = model.task
        self.preprocessor = model.preprocessor

    @property
    def device(self) -> torch.device:
        """The device that the network runs on, unless `"auto"` keeps a small prediction on the CPU."""
        return resolve_device(self.options.device)

    def enforce_schema(self, data: Observations) -> Observations:
        """Return `data` as it would have been read for training."""
        return conform(check_observations(data), self.model.schema, self.options.check_units)

    def preprocess(self, data: Observations) -> PreprocessedDataset:
        """Preprocess `data` from `enforce_schema`, and check it against the training data."""
        inputs = self.task.preprocess(self.preprocessor, data)
        if self.options.check_data:
            self.task.check_new_data(inputs, self.options.check_units)
        return inputs

    def check_memory(self, data: Observations, allows_chunks: bool = True) -> None:
        """Raise `OutOfMemoryError` if prediction on `data` cannot fit on the device."""
        check_memory(
            data,
            self.model.recipe,
            self.device,
            has_explicit_edges=self.options.has_explicit_edges,
            training=False,
            allows_chunks=allows_chunks,
            window_size=self.task.get_max_window_size(data),
        )

    def create_source(self, inputs: PreprocessedDataset) -> BatchSource:
        """Return the task's examples. Long observations stay in their storage if the network takes chunks."""
        source = self.task.create_prediction_source(inputs)
        if type(source) is not ObservationBatchSource or source.sizes.max(initial=0) <= MAX_LOADED_POINTS:
            return source
        intra_k = self.model.recipe.graph.intra_k
        takes_chunks = all(member.takes_chunks(intra_k) for member in get_members(self.model.network))
        return (
            LongObservationSource(source) if takes_chunks and not self.options.has_explicit_edges else source
        )

    def build_time_graph(self) -> TimeGraph:
        """Return the transform that attaches the model's graph to a preprocessed batch."""
        return self.options.build_time_graph(
            self.model.recipe.graph, self.preprocessor.time_scaler.time_scale
        )

    def get_device_network(self) -> Network:
        """Return the network on `device`. The model's own stays on the CPU, for pickling and for threads."""
        return get_device_copy(self.model.network, self.device)

    def run_network(self, source: BatchSource, step: NetworkStep) -> np.ndarray:
        """Apply `step` to the network and each batch of `source`, and concatenate the results."""
        hidden_channels = self.model.recipe.encoder.hidden_channels
        device = select_device(self.options.device, int(source.sizes.sum()), hidden_channels)
        max_examples = max(1, MAX_BATCH_SERIES // len(self.preprocessor.variates))
        max_points = MAX_BATCH_POINTS[device.type]
        sampler = PointBudgetSampler(source.sizes, max_points, max_examples, rank=0, num_replicas=1)
        loader = SeededDataLoader(
            BatchCollator(source, self.build_time_graph()), np.arange(len(source.sizes)), sampler
        )
        parallelism = plan_parallelism(source.sizes, len(loader), hidden_channels, device)

        def run_batch(item: tuple[np.ndarray, Batch]) -> np.ndarray:
            indices, batch = item
            result = step(network, batch if device.type == "cpu" else batch.to(device)).cpu().numpy()
            return check_finite_result(result, source.inputs.data, source.observation_index[indices])

        with reset_torch_modes(device, parallelism.num_threads):
            network = get_device_copy(self.model.network, device)
            return np.concatenate(
                list(map_in_inference_mode(run_batch, loader.iter_with_rows(), parallelism))
            )

    def embed(self, data: Observations) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[G, channels]` embeddings of `data`, and the `[G]` id of each."""
        return self._embed_inputs(self.preprocess(self.enforce_schema(data))), data.ids

    def embed_points(self, data: Observations) -> pd.DataFrame:
        """Return the id, time and variate of each point, and its embedding in the columns 0, 1, ..."""
        inputs = self.preprocessor.transform(self.enforce_schema(data))
        self.task.check_new_data(inputs, self.options.check_units)
        if not any(member.encoder.use_encoder for member in self.model.recipe.member_recipes):
            raise InputError("No network of this recipe has an encoder, so the points have no vectors.")
        self.check_memory(inputs.data, allows_chunks=False)
        embeddings = self.run_network(ObservationBatchSource(inputs), _encode_points)
        return pd.concat([inputs.build_point_table(), pd.DataFrame(embeddings)], axis="columns")

    def get_embedding_size(self) -> int:
        """Return the number of channels that `embed` gives."""
        static = pd.DataFrame(index=[0], columns=self.preprocessor.static_encoder.columns)
        empty_data = Observations.from_dense(np.zeros((1, 1, 1)), static=static)[:0]
        return self._embed_inputs(self.preprocessor.transform(empty_data)).shape[1]

    def compute_drift(self, data: Observations, reference_data: Observations | None) -> pd.DataFrame:
        """Compare `data` with `reference_data`, or else with the model's statistics of its training data."""
        reference = self.model.drift_reference
        if reference_data is not None:
            reference_data = self.enforce_schema(reference_data)
            if not reference_data.sizes.any():
                raise InputError("reference has no readings to compare with.")
            reference = DriftReference.fit(self.preprocessor, reference_data, reference_data.groups)
        if reference is None:
            raise InputError(
                "This model is from an earlier release, which stored no statistics of the training data. "
                "Pass that data with --reference EVENTS, or reference= in compute_drift."
            )
        return compute_drift_table(reference, self.preprocessor, self.enforce_schema(data))

    def evaluate(self, data: Observations, y: Any = None, predictions: Any = None) -> Evaluation:
        """Return the scores on `data`, with confidence intervals."""
        raise NotImplementedError

    def _embed_inputs(self, inputs: PreprocessedDataset) -> np.ndarray:
        self.check_memory(inputs.data)
        return self.run_network(self.create_source(inputs), lambda network, batch: network.embed(batch))


def _encode_points(network: Network, batch: Batch) -> torch.Tensor:
    assert network.encoder is not None
    return network.encoder(batch)
