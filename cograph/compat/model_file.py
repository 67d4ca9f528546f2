"""Migrations of model files, as pure functions of their JSON and tensors.

Each spells out what its format meant, because today's defaults may change. Format 2 only lacks some fields of
format 3, so one migration serves both. `cograph.compat.weights` renames the weights as they load.
"""

from typing import Any

import torch
from torch import Tensor

import cograph.compat.legacy_forecaster  # noqa: F401 (it registers its stored schema)
from cograph.compat import self_supervised
from cograph.compat.preprocessor import migrate_preprocessor, migrate_scaler
from cograph.compat.recipes import migrate_recipe
from cograph.serialization.tensor_file import FileContents

State = dict[str, Any]


def migrate_model(contents: FileContents) -> FileContents:
    """Return the contents of a model file of formats 1 to 3 in format 4."""
    weights = _add_member_weights(contents.tensors) if contents.version == 1 else contents.tensors
    return FileContents(4, _migrate_state(contents.state), weights)


def _add_member_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Format 1 averaged its networks equally, and stored no weights for them."""
    member_count = len({name.split(".")[1] for name in weights if name.startswith("networks.")})
    if member_count < 2:
        return weights
    return weights | {"shares": torch.ones(member_count) / member_count}


def _migrate_state(state: State) -> State:
    parameters = state["parameters"]
    if isinstance(parameters["preset"], dict):
        parameters = parameters | {"preset": migrate_recipe(parameters["preset"])}
    is_supervised = state["kind"] not in ("forecaster", "imputer")
    return {
        "task": _migrate_supervised_task(state) if is_supervised else self_supervised.migrate_task(state),
        "recipe": migrate_recipe(state["recipe"]),
        "preprocessor": migrate_preprocessor(state["preprocessor"]),
        "columns": state["columns"],
        "parameters": parameters,
        "history": _migrate_history(state["history"]),
        "seed": state["seed"],
        "training_digests": [],  # these formats did not record the training rows
        "drift_reference": None,
    }


def _migrate_history(history: State) -> State:
    defaults = {"train_loss": [], "validation_score": [], "best_epoch": 0, "interrupted": False}
    return defaults | history | {"networks": list(map(_migrate_history, history.get("networks", [])))}


def _migrate_supervised_task(state: State) -> State:
    task = {
        "kind": state["kind"],
        "target_names": state["targets"],
        "context": _migrate_context(state.get("scope", {"name": "record"})),
    }
    if state["kind"] == "regressor":
        target_scaler = migrate_scaler(state["target_scaler"])
        task |= {"target_shape": state["target_shape"], "target_scaler": target_scaler}
        return task | {"num_variates": 0, "extrapolation": None, "conformal_quantiles": []}
    task |= {
        "classes": state["classes"],
        "thresholds": state.get("thresholds"),
        "curves": list(map(_migrate_curve, state.get("curves", []))),
    }
    if state["kind"] == "multi-label classifier":
        return task | {"calibrations": [{"loss": None} | item for item in state["calibrations"]]}
    smoother = state.get("bouts")
    return task | {
        "calibration": {"loss": None} | state["calibration"],
        "positive_index": state.get("positive", 1),
        "smoother": {"mean_durations": smoother["durations"], "step": smoother["step"]} if smoother else None,
    }


def _migrate_context(scope: State) -> State:
    if scope["name"] == "timeline":
        return {"policy": "causal sequence", "context_points": scope["history"]}
    if scope["name"] == "intervals":
        return {"policy": "interval", "window": scope["window"], "split_intervals": scope["splits"]}
    return {"policy": {"record": "full sequence", "up to the query": "prefix"}[scope["name"]]}


def _migrate_curve(curve: State) -> State:
    return {
        "thresholds": curve["thresholds"],
        "true_positives": curve["hits"],
        "false_positives": curve["false_alerts"],
        "effective_positives": curve["positives"],
    }
