"""The model file: the weights in safetensors, and everything else as JSON in its metadata."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import torch
from pydantic import ValidationError
from torch import Tensor

# Importing these modules registers the tasks' schemas.
import cograph.serialization.imputation
import cograph.serialization.self_supervised
import cograph.serialization.supervised
import cograph.serialization.survival  # noqa: F401
from cograph.config import Recipe
from cograph.errors import InputError, format_names, translate_memory_errors
from cograph.inference.model import FittedModel
from cograph.inference.torch_modes import reset_torch_modes
from cograph.serialization.base import StoredModel
from cograph.serialization.drift_reference import StoredDriftReference
from cograph.serialization.preprocessor import StoredPreprocessor
from cograph.serialization.tasks import deserialize_task, serialize_task
from cograph.serialization.tensor_file import TensorFileFormat
from cograph.serialization.training_digest import StoredTrainingDigest
from cograph.serialization.weight_budget import WeightBudget
from cograph.training import History

MODEL_FORMAT = TensorFileFormat("cograph", 4, "model file", "Copy the model file again.")


class SavedModel(NamedTuple):
    """What a model file holds: the model, and its estimator's parameters, history and seed."""

    model: FittedModel[Any]
    parameters: dict[str, Any]
    history: History
    seed: int


class StoredHistory(StoredModel):
    """A `History`."""

    train_loss: list[float]
    validation_score: list[float | None]
    best_epoch: int
    interrupted: bool
    networks: list["StoredHistory"]

    @classmethod
    def from_history(cls, history: History) -> Self:
        """Return the stored form of `history`."""
        return cls(
            train_loss=history.train_loss,
            validation_score=history.validation_score,
            best_epoch=history.best_epoch,
            interrupted=history.interrupted,
            networks=[cls.from_history(member) for member in history.networks],
        )

    def to_history(self) -> History:
        """Return the history."""
        members = [member.to_history() for member in self.networks]
        return History(self.train_loss, self.validation_score, self.best_epoch, self.interrupted, members)


class StoredEstimator(StoredModel):
    """The JSON of a model file.

    Attributes:
        task: The `"kind"` of the task, and the fields of that kind's `StoredTask`.
        recipe: Every setting of the recipe, by its public name.
        preprocessor: The variates, their scaling and the static encoding.
        columns: How the training tables were read, as public arguments of `cograph.read`.
        parameters: The estimator's public parameters. A `preset` that is not a name is stored like `recipe`.
        history: The losses and scores of the fit.
        seed: The seed of the fit.
        training_digests: Hashes by which the model recognises the labelled rows that it was trained on.
        drift_reference: Aggregate statistics of the training data, if the fit recorded them.
    """

    task: dict[str, Any]
    recipe: dict[str, Any]
    preprocessor: StoredPreprocessor
    columns: dict[str, Any]
    parameters: dict[str, Any]
    history: StoredHistory
    seed: int
    training_digests: list[StoredTrainingDigest]
    drift_reference: StoredDriftReference | None


@reset_torch_modes(num_threads=1)
def write_model(path: str | os.PathLike[str], saved: SavedModel) -> None:
    """Write a model file in the newest format, atomically."""
    model = saved.model
    _check_network_is_rebuildable(model)
    reference = model.drift_reference
    stored = StoredEstimator(
        task=serialize_task(model.task),
        recipe=model.recipe.get_settings(),
        preprocessor=StoredPreprocessor.from_preprocessor(model.preprocessor),
        columns=model.schema,
        parameters=saved.parameters,
        history=StoredHistory.from_history(saved.history),
        seed=saved.seed,
        training_digests=list(map(StoredTrainingDigest.from_digest, model.training_digests)),
        drift_reference=None if reference is None else StoredDriftReference.from_reference(reference),
    )
    MODEL_FORMAT.write(path, stored.model_dump(), model.network.state_dict())


def deserialize_model(state: dict[str, Any], weights: dict[str, Tensor]) -> SavedModel:
    """Return the model for the JSON `state` and the `weights` of a file in the newest format."""
    stored = StoredEstimator.model_validate(state)
    recipe = Recipe.from_stored(stored.recipe)
    task = deserialize_task(stored.task)
    preprocessor = stored.preprocessor.to_preprocessor()
    # A constructor may list its layers' sizes before it creates a tensor that the budget could count.
    encoder = recipe.encoder
    if max(encoder.num_layers, encoder.measurement_layers, encoder.lag_layers) > len(weights):
        raise ValueError("the recipe describes more layers than there are weights")
    with torch.random.fork_rng([]), WeightBudget(weights):  # new layers draw initial weights
        network = task.create_network(recipe, preprocessor).float()
    network.load_state_dict(weights)
    schema = preprocessor.static_encoder.add_schema(stored.columns)
    digests = [digest.to_digest() for digest in stored.training_digests]
    reference = None if stored.drift_reference is None else stored.drift_reference.to_reference()
    model = FittedModel(recipe, schema, preprocessor, task, network.eval(), digests, reference)
    return SavedModel(model, stored.parameters, stored.history.to_history(), stored.seed)


@contextmanager
def translate_load_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Report any failure to interpret a file's contents as an `InputError` that names `path`."""
    try:
        with translate_memory_errors():
            yield
    except MemoryError:
        raise
    except (LookupError, AttributeError, TypeError, ValueError, ArithmeticError, RuntimeError) as error:
        raise InputError(
            f"Cannot load {path}: its weights and settings are inconsistent ({_summarize_error(error)}). "
            f"{MODEL_FORMAT.recovery_advice}"
        ) from error


def _summarize_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        details = error.errors()[0]
        return f"{'.'.join(map(str, details['loc']))}: {details['msg']}"
    return f"{type(error).__name__}: {' '.join(str(error).split()):.200}"


def _check_network_is_rebuildable(model: FittedModel[Any]) -> None:
    """Raise `InputError` if the layers differ from those that loading would build from the recipe."""
    with torch.random.fork_rng([]):  # new layers draw initial weights
        rebuilt = model.task.create_network(model.recipe, model.preprocessor)
    differences = _describe_structure(model.network) ^ _describe_structure(rebuilt)
    if differences:
        names = sorted({name or "network_" for name, _ in differences})
        raise InputError(
            f"network_ was changed by hand at {format_names(names, 3)}, so a model file could not rebuild "
            "it. Only the values of its weights may change. Undo that, or store the model with pickle."
        )


def _describe_structure(network: torch.nn.Module) -> set[tuple[str, object]]:
    module_types = [(name, type(module)) for name, module in network.named_modules()]
    weight_shapes = [(name, weight.shape) for name, weight in network.state_dict().items()]
    return {*module_types, *weight_shapes}
