"""The start of a fit: new, or from an unfinished checkpoint."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cograph.config import PRESETS, Recipe
from cograph.estimators.opening import get_fit_procedure, read_checkpoint
from cograph.serialization.checkpoint import CHECKPOINT_FORMAT, CheckpointFile, FitOrigin, StoredCheckpoint
from cograph.training.distributed import DistributedContext
from cograph.training.procedure import FitProcedure


class FitStart(NamedTuple):
    """What every process of a fit begins with. A resumed fit keeps what it had."""

    seed: int
    default_preset: Recipe
    procedure: FitProcedure
    checkpoint: CheckpointFile | None


def plan_fit_start(
    random_state: Any, checkpoint: str | os.PathLike[str] | None, cluster: DistributedContext
) -> FitStart:
    """Return the start of a fit. Without an int `random_state`, the seed is the checkpoint's or is drawn."""
    path = None if checkpoint is None else Path(checkpoint).expanduser().absolute()
    is_fixed_seed = isinstance(random_state, Integral)
    rng = np.random.default_rng() if is_fixed_seed or random_state is None else random_state
    new_seed = int.from_bytes(rng.bytes(4)) // 2

    def find_origin() -> dict[str, Any]:
        if path is not None and path.exists():
            stored = StoredCheckpoint.model_validate(read_checkpoint(path).state)
            if not stored.finished:
                return stored.origin.model_dump()
        settings = PRESETS["default"].get_settings()
        return FitOrigin(
            seed=new_seed, first_format=CHECKPOINT_FORMAT.version, default_preset=settings
        ).model_dump()

    fields = cluster.run_in_first_program(find_origin)
    origin = FitOrigin(**fields | {"seed": int(random_state)} if is_fixed_seed else fields)
    return FitStart(
        origin.seed,
        Recipe(**origin.default_preset),
        get_fit_procedure(origin.first_format),
        None if path is None else CheckpointFile(path, origin, read_checkpoint),
    )
