"""What a program needs to build an exported model's inputs and to read its outputs."""

from typing import Any

import numpy as np

from cograph.export.inputs import get_birth_column
from cograph.inference.model import FittedModel
from cograph.io.schema import EVENT, ColumnSpec, Schema
from cograph.preprocessing.variates import OTHER_STATE
from cograph.sampling.context import CausalSequence, Interval
from cograph.tasks.survival import SurvivalTask
from cograph.tasks.thresholded import ThresholdedClassificationTask
from cograph.utils.json_encoding import encode_json
from cograph.version import __version__


def build_metadata(model: FittedModel[Any]) -> dict[str, str]:
    """Return the entries of the file's metadata, each as JSON."""
    schema = Schema.from_dict(model.schema.get("schema"))
    time_kind = model.preprocessor.time_scaler.time_kind
    metadata = {
        "cograph_version": __version__,
        "task": model.task.name,
        "time_kind": time_kind,
        "time_unit": None if time_kind == "number" else "s",
        "variates": _describe_variates(model, schema),
        "features": _describe_features(model, schema),
        "static": _describe_static_columns(model, schema),
        **_describe_outputs(model.task),
    }
    policy = model.task.context
    if isinstance(policy, CausalSequence):
        metadata["context_points"] = policy.context_points
    elif isinstance(policy, Interval):
        metadata["window"] = policy.window
    return {key: encode_json(value) for key, value in metadata.items()}


def _describe_variates(model: FittedModel[Any], schema: Schema) -> list[dict[str, Any]]:
    preprocessor = model.preprocessor
    entries = []
    for name, state in zip(preprocessor.variates, preprocessor.states, strict=True):
        if state is None:
            is_event = schema.variates.get(str(name), {}).get("kind") == EVENT
            entries.append(_describe_column(name, "event" if is_event else "number", schema.variates))
        elif state == OTHER_STATE:
            entries.append({"name": name, "kind": "other_states"})
        else:
            entries.append({"name": name, "kind": "state", "state": state})
    return entries


def _describe_features(model: FittedModel[Any], schema: Schema) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    for encoder in model.preprocessor.feature_encoder.encoders:
        name, length, categories = encoder.column
        if categories is not None:
            entries.append({"name": name, "kind": "category", "categories": categories})
        elif length is not None:
            entries.append({"name": name, "kind": "list", "length": length})
        else:
            entries.append(_describe_column(name, "number", schema.features))
    return entries


def _describe_static_columns(model: FittedModel[Any], schema: Schema) -> list[dict[str, Any]]:
    encoder = model.preprocessor.static_encoder
    birth_column = get_birth_column(model)
    entries = [
        _describe_column(name, "birth_time" if index == birth_column else "number", schema.static)
        for index, name in enumerate(encoder.numeric_columns)
    ]
    for name, categories in encoder.categories.items():
        entries.append({"name": name, "kind": "category", "categories": categories})
    return entries


def _describe_column(name: Any, kind: str, specs: dict[str, ColumnSpec]) -> dict[str, Any]:
    unit = specs.get(str(name), {}).get("unit")
    return {"name": name, "kind": kind} | ({"unit": unit} if unit else {})


def _describe_outputs(task: Any) -> dict[str, Any]:
    if isinstance(task, SurvivalTask):
        return {"causes": task.output_names, "horizons": task.horizons, "max_follow_up": task.edges[-1]}
    if not isinstance(task, ThresholdedClassificationTask):
        return {"targets": task.output_names}
    thresholds = [rule.threshold for rule in task.decision_rules]
    if np.ndim(task.classes) == 2:
        return {"targets": task.output_names, "classes": task.classes, "threshold": thresholds}
    entries = {"targets": task.get_column_names(1), "classes": task.classes}
    for rule in task.decision_rules:
        entries |= {"threshold": rule.threshold, "positive_index": rule.positive}
    return entries
