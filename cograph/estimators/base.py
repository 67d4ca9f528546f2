"""The parameters and methods that all estimators share."""

import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import TransformerTags
from torch_geometric.data import Batch

from cograph.config import Recipe, get_preset
from cograph.data import Observations
from cograph.data.checks import check_observations
from cograph.data.labeled import LabeledDataset
from cograph.errors import InputError
from cograph.estimators import parameters
from cograph.estimators.opening import read_model
from cograph.estimators.resuming import plan_fit_start
from cograph.inference.model import FittedModel
from cograph.inference.options import InferenceOptions
from cograph.inference.predictor import Predictor
from cograph.inference.torch_modes import reset_torch_modes
from cograph.io import conform
from cograph.io.identifiers import remove_recording_id
from cograph.nn.builders import Network
from cograph.preprocessing import Preprocessor
from cograph.preprocessing.labels import align_groups, get_column_names
from cograph.serialization.model_file import SavedModel, write_model
from cograph.streaming import Stream
from cograph.streaming.store import StateStore
from cograph.tasks.base import Task
from cograph.training import History, RuntimeSettings
from cograph.training.fit import FitConfig, fit_model
from cograph.transforms import TimeGraph
from cograph.utils.devices import resolve_precision


@dataclass(repr=False, eq=False, kw_only=True)
class CoFormerEstimator(BaseEstimator):
    """The base of all estimators. A parameter that is None takes the preset's value.

    Args:
        preset: `"default"`, `"fast"`, `"directional"`, `"paper"`, or a `Recipe`.
        start_from: A fitted estimator of any kind, or its model file. The fit begins with its encoder weights
            and its scaling, and does not validate on labels that the encoder was trained on. A model of the
            same task is continued whole, at lower learning rates, with its heads and its threshold goal.
        max_epochs: The number of epochs in the learning-rate schedule. Training may stop earlier.
        random_state: The seed, or a NumPy `RandomState` or `Generator` to draw it from. With None, one is
            drawn. On the CPU, one seed and one thread count give one model.
        verbose: Whether to show progress on standard error.
        hidden_channels: The width of the encoder.
        heads: The number of attention heads, which must divide `hidden_channels`.
        num_layers: The number of pairs of intra-variate and inter-variate attention blocks.
        networks: The number of ensemble members. Each is trained on a core of its own.
        k: The number of inter-variate neighbours of a point, which are the nearest in time.
        radius: If set, the inter-variate neighbours are the points within this time, in the data's unit or
            in seconds for dates.
        intra_k: The number of neighbours of a point in its own variate.
        causal: Whether a point attends only to points at its own time or earlier.
        edges: Whether to build explicit edges and use PyG's message passing. It changes no prediction.
        search: The neighbour search, as in `TimeGraph`. It changes no prediction.
        batch_size: The maximum number of observations in a training batch.
        learning_rate: The peak learning rate of AdamW.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        precision: The training precision: `"32-true"`, `"bf16-mixed"`, or `"auto"`, which selects bfloat16
            from a width of 128 where the hardware supports it. Predictions always use float32.
        devices: The number of devices on each node. More than one trains with DDP, as torchrun does.
        num_nodes: The number of machines that train with DDP.
        checkpoint: A file that is written after each epoch. An interrupted fit resumes from it, and raises
            `InputError` if the data or any parameter but a threshold goal differs. A new fit may overwrite
            the checkpoint of a finished one. Concurrent fits must not share one.
        check_units: Whether times and values that are evidently in another unit than in training raise
            `InputError`.
        empty: Whether to `"keep"` or `"drop"` labelled ids that have no events, in fitting and scoring. With
            None they are kept, unless there are at least 20 that are over a tenth of all ids, or at least 3
            that are over half. That raises `InputError`, since the tables probably do not match.
        trainer_options: Arguments for each network's Lightning `Trainer`, such as `logger` and `callbacks`.
            `max_time` limits the whole fit.

    Attributes:
        model_: The `FittedModel`, which holds everything that prediction needs.
        history_: The training loss and validation score of each epoch. For an ensemble it is the mean of
            `history_.networks`.
        seed_: The seed that the fit used.
        validation_rows_: The positions in `y` of the validation labels. They are not saved.
        validation_ids_: The ids of the validation labels. They are not saved.
        validation_predictions_: Their predictions, from the networks that did not train on them. They are
            not saved.
    """

    preset: str | Recipe = "default"
    start_from: "CoFormerEstimator | str | os.PathLike[str] | None" = None
    max_epochs: int | None = None
    random_state: int | np.random.RandomState | np.random.Generator | None = 0
    verbose: bool = True
    hidden_channels: int | None = None
    heads: int | None = None
    num_layers: int | None = None
    networks: int | None = None
    k: int | None = None
    radius: float | None = None
    intra_k: int | None = None
    causal: bool | None = None
    edges: bool = False
    search: Any = "sweep"
    batch_size: int | None = None
    learning_rate: float | None = None
    device: str = "auto"
    precision: str = "auto"
    devices: int = 1
    num_nodes: int = 1
    checkpoint: str | os.PathLike[str] | None = None
    check_units: bool = True
    empty: str | None = None
    trainer_options: dict[str, Any] | None = None

    if TYPE_CHECKING:  # at run time, dataclass fields would be parameters
        model_: FittedModel[Any] = field(init=False)
        history_: History = field(init=False)
        seed_: int = field(init=False)
        validation_rows_: np.ndarray = field(init=False)
        validation_ids_: np.ndarray = field(init=False)
        validation_predictions_: np.ndarray | None = field(init=False)

    kind: ClassVar[str]

    @property
    def network_(self) -> Network:
        """The trained `CoFormerPredictor`, or an `Ensemble` of them."""
        return self._get_model().network

    @network_.setter
    def network_(self, network: Network) -> None:
        self.model_ = replace(self._get_model(), network=network)

    @property
    def recipe_(self) -> Recipe:
        """The hyperparameters that the fit used."""
        return self._get_model().recipe

    @property
    def preprocessor_(self) -> Preprocessor:
        """The variates, their scaling and the static encoding."""
        return self._get_model().preprocessor

    @property
    def variates_(self) -> list[Any]:
        """The names of the input variates."""
        return self.preprocessor_.variate_names

    @property
    def columns_(self) -> dict[str, Any]:
        """How the training tables were read. `cograph.read(path, **model.columns_)` reads others alike."""
        return self._get_model().schema

    def get_predictor(self) -> Predictor[Any]:
        """Return the object that runs `model_` with this estimator's current options, such as `device`."""
        return Predictor(self._get_model(), self._get_options())

    def check_settings(self) -> None:
        """Check the parameters, without any data.

        Raises:
            InputError: If `fit` would reject a parameter.
        """
        self._validate_parameters()

    def prepare_labels(
        self, data: Observations, y: Any = None, groups: Any = None, sample_weight: Any = None
    ) -> tuple[Task, LabeledDataset]:
        """Return the unfitted task and the rows that `fit` would learn from, for the same arguments."""
        return self._create_task(data, y, align_groups(groups, data), sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically. `cograph.load` reads it.

        Args:
            path: The file to write or replace.

        Raises:
            InputError: If the layers of `network_` were changed, since the file stores only weights.
        """
        model = self._get_model()
        stored_parameters = parameters.get_stored_parameters(self._get_effective_parameters(), self.seed_)
        write_model(path, SavedModel(model, stored_parameters, self.history_, self.seed_))

    def export_onnx(self, path: str | os.PathLike[str], data: Observations | None = None) -> float:
        """Write a classifier, regressor or survival model as one ONNX file, atomically.

        The file holds the scaling, the neighbour search, the networks and the calibration. It is written only
        if ONNX Runtime reproduces the library's predictions to 1e-4 on simulated observations, including an
        empty one. The conversion can take a few minutes, and requires the extra `onnx`.

        Args:
            path: The file to write or replace. Its name must end in `.onnx`.
            data: Further observations to verify the file on.

        Returns:
            The largest difference, in a probability or in standard deviations of a regressor's target.

        Raises:
            InputError: If the model is a forecaster or an imputer, the extra is missing, `path` cannot be
                written, or the verification fails.
        """
        from cograph.export import export_onnx  # prediction does not need torch's exporter

        return export_onnx(self.get_predictor().model, path, data)

    def compute_drift(self, data: Observations, reference: Observations | None = None) -> pd.DataFrame:
        """Compare each variate's values and sampling rate with the training data.

        A variate has drifted if a difference is both significant and large: a `shift` of 0.25, or a ratio of
        1.25 in either direction. The tests count observations or groups, or the time ranges of a few long
        recordings, and not readings. Together they have a false alarm probability of about 1%.

        Args:
            data: New observations, of which a random sample of at most 10,000 is used. They need no labels
                or static features.
            reference: Data to compare with instead. A model file of formats 1 to 3 requires it.

        Returns:
            A table with a row for each `variate` or, for a categorical one, each `state`. `training_median`
            and `median` are medians of the observations' means. `shift` is the change of the mean normal
            score, in standard deviations, and `spread_ratio` the ratio of the mean absolute scores.
            `training_rate`, `rate` and `rate_ratio` count readings per unit of time, or per hour for dates
            and elapsed times. `drifted` is the verdict, and `status` is `"ok"`, `"values"`, `"rate"`,
            `"values and rate"`, `"unknown variate"` or `"too little data"`.

        Raises:
            InputError: If `data` has no readings, or there is nothing to compare with.
        """
        return self.get_predictor().compute_drift(data, reference)

    def open_stream(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        ignore: str | Sequence[str] | None = None,
        quantiles: ArrayLike | None = None,
    ) -> Stream:
        """Return a stream, which predicts from readings as they arrive.

        Args:
            path: A file from `Stream.save` or `cograph serve` to restore. Updates do not change it.
            ignore: Columns or variates of the updates to exclude.
            quantiles: For a forecaster, levels strictly between 0 and 1, which add a column for each.

        Raises:
            InputError: If `path` does not exist, is damaged, or holds the state of another model.
        """
        predictor = self.get_predictor()
        store = StateStore.open_in_memory(predictor.model, path)
        return Stream(predictor, store, ignore=ignore, quantiles=quantiles)

    def predict_pieces(self, data: Observations) -> Iterator[pd.DataFrame]:
        """Return the table that `cograph predict` writes, in consecutive chunks."""
        raise NotImplementedError

    def to_batch(self, data: Observations) -> Batch:
        """Return `data` scaled and with its graph, as `network_` takes it."""
        raise NotImplementedError

    # These are not `TransformerMixin`'s, whose wrapper renames `data` and the columns of a table of points.

    def transform(self, data: Observations, points: bool = False) -> Any:
        """Compute embeddings.

        Args:
            data: The observations.
            points: Whether to embed each point, rather than each observation. With `causal=True`, later
                points never change a point's embedding.

        Returns:
            A `[G, channels]` array, or the table that `set_output` selects, with a row for each observation
            or query. A forecaster or an imputer embeds the window at the end of each observation. With
            `points`, a table of `id`, `time`, `variate` and, for a model with states, `state`, followed by
            the embedding in the columns 0, 1, ...
        """
        predictor = self.get_predictor()
        if points:
            return predictor.embed_points(data)
        embeddings, ids = predictor.embed(data)
        output_config = getattr(self, "_sklearn_output_config", {})
        container = output_config.get("transform", get_config()["transform_output"])
        if container == "default":
            return embeddings
        from sklearn.preprocessing import FunctionTransformer  # slow to import

        table = pd.DataFrame(embeddings, pd.Index(ids, name="id"), self._name_features(embeddings.shape[1]))
        converter = FunctionTransformer(feature_names_out="one-to-one").set_output(transform=container)
        return converter.fit_transform(table)

    def fit(self, data: Observations, y: Any = None) -> Self:
        """Train the model."""
        raise NotImplementedError

    def fit_transform(self, data: Observations, y: Any = None, **options: Any) -> Any:
        """Call `fit` with `y` and `options`, and return `transform` of the same data."""
        return self.fit(data, y, **options).transform(data)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Select the container that `transform` returns.

        Args:
            transform: `"default"` for an array, `"pandas"` for a table indexed by id, or `"polars"`. None
                changes nothing.

        Returns:
            The estimator.
        """
        if transform not in (None, "default", "pandas", "polars"):
            raise InputError(f"transform must be 'default', 'pandas', 'polars' or None; got {transform!r}.")
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # `clone` copies it by this name
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`. `input_features` is ignored."""
        return self._name_features(self.get_predictor().get_embedding_size())

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_clone__(self) -> Self:
        """Keep `start_from` fitted, which `clone` would replace by an unfitted copy."""
        template = copy.copy(self)
        template.start_from = None
        return super(CoFormerEstimator, template).__sklearn_clone__().set_params(start_from=self.start_from)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    def _create_task(
        self, data: Observations, y: Any, groups: np.ndarray | None, sample_weight: Any
    ) -> tuple[Task, LabeledDataset]:
        """Return the unfitted task for the training data, and the rows that it learns from."""
        raise NotImplementedError

    def _get_effective_parameters(self) -> dict[str, Any]:
        """Return the parameters, with those that the last fit inherited from `start_from`."""
        return self.get_params(deep=False)

    def _finish_fit(self) -> None:
        """Run the last step of a fit. The estimator is already fitted, so an error here loses nothing."""

    def _fit(self, data: Observations, y: Any, groups: Any, validation: Any, sample_weight: Any) -> Self:
        """Fit a model. The estimator changes only once that has succeeded."""
        if not len(check_observations(data)):
            raise InputError("There are no observations to fit.")
        runtime = self._validate_parameters()
        start = plan_fit_start(self.random_state, self.checkpoint, runtime.distributed_context)
        current_parameters = self.get_params(deep=False)
        config = FitConfig(
            preset=start.default_preset if self.preset == "default" else get_preset(self.preset),
            overrides=parameters.get_recipe_overrides(current_parameters),
            seed=start.seed,
            precision=self.precision,
            schema=remove_recording_id(data.columns),
            group_names=get_column_names(groups),
            pretrained=self._get_pretrained_model(),
            options=self._get_options(),
            parameters=parameters.get_training_parameters(current_parameters, start.seed),
            procedure=start.procedure,
        )
        with reset_torch_modes(runtime.device):
            aligned_groups = align_groups(groups, data) if validation is None else None
            task, dataset = self._create_task(data, y, aligned_groups, sample_weight)
            dataset = start.procedure.select_training_rows(
                task, dataset, data, use_data_groups=groups is None
            )
            if validation is not None:
                validation = self._create_validation_set(task, validation, config.schema)
            result = fit_model(
                task, dataset, config, replace(runtime, checkpoint=start.checkpoint), validation
            )
        self.model_ = result.model
        self.history_ = result.history
        self.seed_ = start.seed
        self.validation_rows_ = result.validation_rows
        self.validation_ids_ = result.validation_ids
        self.validation_predictions_ = result.validation_predictions
        self._finish_fit()
        if self.history_.interrupted:
            raise KeyboardInterrupt("The estimator keeps the best weights so far.")
        return self

    def _create_validation_set(self, task: Task, validation: Any, schema: dict[str, Any]) -> LabeledDataset:
        """Convert `data`, `(data, y)` or `(data, y, sample_weight)`."""
        is_tuple = isinstance(validation, tuple | list) and 1 <= len(validation) <= 3
        data, y, sample_weight = [*(validation if is_tuple else [validation]), None, None][:3]
        data = conform(check_observations(data), schema, self.check_units)
        return task.create_dataset(data, y, sample_weight, self.empty)

    def _validate_parameters(self) -> RuntimeSettings:
        """Raise `InputError` for an invalid parameter. Return the devices and processes that they select."""
        current_parameters = self.get_params(deep=False)
        parameters.check_parameters(current_parameters)
        overrides = parameters.get_recipe_overrides(current_parameters)
        recipe = get_preset(self.preset).resolve_task(self.kind).replace(**overrides)
        _ = recipe.member_recipes  # validates the settings in combination with each member's own
        runtime = parameters.create_runtime(current_parameters)
        graph = recipe.graph
        TimeGraph(graph.k, graph.radius, graph.intra_k, search=self.search)  # validates `search`
        resolve_precision(self.precision, runtime.device, recipe.encoder.hidden_channels)
        return runtime

    def _get_pretrained_model(self) -> FittedModel[Any] | None:
        source = self.start_from
        if source is None:
            return None
        if isinstance(source, str | os.PathLike):
            return read_model(source).model
        if not (isinstance(source, CoFormerEstimator) and source.__sklearn_is_fitted__()):
            raise InputError(f"start_from must be a fitted model or the path of one; got {source!r}.")
        return source.model_

    def _get_model(self) -> FittedModel[Any]:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit, or cograph.load.")
        return self.model_

    def _get_options(self) -> InferenceOptions:
        return InferenceOptions(self.device, self.edges, self.search, self.check_units, self.empty)

    def _name_features(self, count: int) -> np.ndarray:
        return np.array([f"{type(self).__name__.lower()}{index}" for index in range(count)], object)
