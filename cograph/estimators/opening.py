"""Reading of model files and checkpoints in any released format. Migrations are imported only if needed."""

import os
from pathlib import Path

from cograph.inference.torch_modes import reset_torch_modes
from cograph.serialization.checkpoint import CHECKPOINT_FORMAT
from cograph.serialization.model_file import (
    MODEL_FORMAT,
    SavedModel,
    deserialize_model,
    translate_load_errors,
)
from cograph.serialization.tensor_file import FileContents
from cograph.training.procedure import FitProcedure


@reset_torch_modes(num_threads=1)
def read_model(path: str | os.PathLike[str]) -> SavedModel:
    """Return the model in the file at `path`."""
    contents = MODEL_FORMAT.read(path)
    with translate_load_errors(path):
        if contents.version < MODEL_FORMAT.version:
            from cograph.compat.model_file import migrate_model

            contents = migrate_model(contents)
        elif contents.state["task"]["kind"] == "legacy forecaster":
            import cograph.compat.legacy_forecaster  # noqa: F401 (it registers its stored schema)
        return deserialize_model(contents.state, contents.tensors)


def read_checkpoint(path: Path) -> FileContents:
    """Return the contents of the checkpoint at `path`, in the newest format."""
    contents = CHECKPOINT_FORMAT.read(path)
    if contents.version == CHECKPOINT_FORMAT.version:
        return contents
    from cograph.compat.checkpoint import migrate_checkpoint

    return migrate_checkpoint(contents)


def get_fit_procedure(first_format: int) -> FitProcedure:
    """Return the procedure of a fit that began with checkpoints of `first_format`."""
    if first_format == CHECKPOINT_FORMAT.version:
        return FitProcedure()
    from cograph.compat.procedures import PROCEDURES

    return PROCEDURES[first_format]
