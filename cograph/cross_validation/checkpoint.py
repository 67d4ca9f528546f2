"""The directory in which a cross-validation keeps its folds' models, so that it can resume."""

import hashlib
import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import cloudpickle
import joblib
import numpy as np
import pandas as pd

from cograph.config import get_preset
from cograph.cross_validation.protocol import ValidationProtocol
from cograph.data import Observations
from cograph.data.points import split_into_chunks
from cograph.estimators import CoFormerEstimator
from cograph.estimators.parameters import get_stored_parameters
from cograph.inference.model import FittedModel
from cograph.preprocessing.labels import get_column_names
from cograph.utils.files import check_writable_directory
from cograph.utils.json_encoding import encode_json
from cograph.version import __version__

FINGERPRINT_LENGTH = 24  # hexadecimal digits in a file name


class FoldStore(NamedTuple):
    """The files of one run. Their names contain its `fingerprint`, so another run never reads them."""

    directory: Path
    fingerprint: str

    @classmethod
    def open(
        cls,
        directory: str | os.PathLike[str],
        model: CoFormerEstimator,
        protocol: ValidationProtocol,
        pretrained: FittedModel[Any] | None,
    ) -> Self:
        """Create `directory` if it is missing, and return the store for this model, data and folds."""
        path = Path(directory).expanduser().absolute()
        check_writable_directory(path)
        path.mkdir(parents=True, exist_ok=True)
        parts = [_describe_model(model, pretrained), _describe_rows(protocol)]
        digest = hashlib.sha256(encode_json(parts).encode())
        return cls(path, digest.hexdigest()[:FINGERPRINT_LENGTH])

    def get_model_path(self, fold_index: int) -> Path:
        """Return the model file of a finished fold."""
        return self.directory / f"{self.fingerprint}-fold-{fold_index}.cograph"

    def get_checkpoint_path(self, fold_index: int) -> Path:
        """Return the checkpoint of an unfinished fold."""
        return self.get_model_path(fold_index).with_suffix(".resume")


def _describe_model(model: CoFormerEstimator, pretrained: FittedModel[Any] | None) -> list[Any]:
    """Return everything of the estimator that affects a fit, as values that JSON can hold."""
    parameters = model.get_params(deep=False)
    description = [
        __version__,
        model.kind,
        get_stored_parameters(parameters, parameters["random_state"]),
        get_preset(model.preset).get_settings(),
        [model.precision, model.devices, model.num_nodes, model.empty],
        hashlib.sha256(cloudpickle.dumps(model.trainer_options)).hexdigest(),
    ]
    if pretrained is not None:
        weights = {name: weight.numpy() for name, weight in pretrained.network.state_dict().items()}
        description += [joblib.hash(weights), vars(pretrained.preprocessor.scaler)]
    return description


def _describe_rows(protocol: ValidationProtocol) -> list[Any]:
    """Return the digests of the data, the labels and the folds."""
    dataset = protocol.dataset
    arguments = protocol.arguments
    user_y = arguments.data.y if arguments.y is None else np.asarray(arguments.y)
    columns = [user_y, dataset.y, dataset.weight, dataset.groups, dataset.label_index]
    return [
        _describe_observations(arguments.data),
        list(map(_hash_table, columns)),
        [get_column_names(arguments.y), get_column_names(arguments.groups), arguments.has_groups],
        [_hash_table(rows) for fold in protocol.folds for rows in fold],
        protocol.split_description,
    ]


def _describe_observations(data: Observations) -> list[Any]:
    return [
        [joblib.hash(data.get_points(indices)) for indices in split_into_chunks(data.sizes)],
        joblib.hash([data.query_times, data.births, data.zones]),
        list(map(_hash_table, [data.ids, data.rows, data.static, data.splits])),
        [data.variates, data.feature_columns, list(data.states.items()), data.time_kind, data.columns],
    ]


def _hash_table(values: np.ndarray | pd.DataFrame | None) -> str:
    """Hash the names, types and cells of a table. Its pickle would also depend on its layout in memory."""
    if values is None:
        return ""
    table = pd.DataFrame(values)
    cell_hashes = pd.util.hash_pandas_object(table, index=False).to_numpy()
    return joblib.hash([encode_json([table.columns, table.dtypes]), cell_hashes])
