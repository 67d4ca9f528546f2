"""Migrations of checkpoints, as pure functions of their JSON and tensors."""

import math
import re
from collections import defaultdict
from typing import Any

import numpy as np
from torch import Tensor

from cograph.compat.presets import FORMAT_1_DEFAULT_PRESET, FORMAT_2_DEFAULT_PRESET
from cograph.compat.recipes import migrate_recipe
from cograph.serialization.checkpoint import pack_tensors
from cograph.serialization.tensor_file import FileContents
from cograph.training.checkpoint import Snapshot

_FORMAT_1_WEIGHT_NAME = re.compile(
    r"(?P<copy>network|average|best)\.(?:networks\.(?P<member>\d+)\.)?(?P<key>.+)"
)


def migrate_checkpoint(contents: FileContents) -> FileContents:
    """Return the contents of a checkpoint of formats 1 to 3 in format 4."""
    state = contents.state
    # Format 1 has neither entry, format 2 has the flag, and format 3 has `first_format`.
    first_format = state.get("first_format", 1 if state.get("began_in_format_1", True) else 2)
    preset = state.get("preset", FORMAT_1_DEFAULT_PRESET if first_format == 1 else FORMAT_2_DEFAULT_PRESET)
    if contents.version == 1:
        tensors: dict[str, Tensor] = {}
        snapshots = pack_tensors(_create_snapshots(state, contents.tensors), "snapshots", tensors)
    else:
        tensors = contents.tensors
        snapshots = state["networks"]
    migrated = {
        "origin": {
            "seed": state["seed"],
            "first_format": first_format,
            "default_preset": migrate_recipe(preset),
        },
        "fingerprint": state["fingerprint"],
        "finished": state["finished"],
        "snapshots": snapshots,
    }
    return FileContents(4, migrated, tensors)


def _create_snapshots(state: dict[str, Any], tensors: dict[str, Tensor]) -> dict[int, Snapshot]:
    """Return a Lightning checkpoint for each member of format 1, whose members alternated steps.

    They shared one history. Each resumes from its weights with a new optimiser.
    """
    member_weights: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if parts := _FORMAT_1_WEIGHT_NAME.fullmatch(name):
            member_weights[int(parts["member"] or 0)][f"{parts['copy']}.{parts['key']}"] = tensor
    losses, scores = np.array(state["curves"]).T
    epoch_count = len(losses)
    step_count = state["steps"] // len(member_weights)
    progress = dict.fromkeys(("ready", "started", "processed", "completed"), epoch_count)
    common = {
        "history": {
            "train_loss": losses.tolist(),
            "validation_score": [score if math.isfinite(score) else None for score in scores.tolist()],
            "best_epoch": int(np.nanargmin(scores)) if np.isfinite(scores).any() else epoch_count - 1,
        },
        "pytorch-lightning_version": "2.6.0",
        "epoch": epoch_count,
        "global_step": step_count,
        "loops": {"fit_loop": {"epoch_progress": {"total": progress, "current": progress}}},
        "optimizer_states": [],
        "lr_schedulers": [{"last_epoch": step_count, "lr_lambdas": []}],
    }
    return {index: common | {"state_dict": weights} for index, weights in member_weights.items()}
