"""Migration of state dicts whose keys name a submodule or a buffer that has been renamed."""

from collections.abc import Container, Iterable, Mapping

# For each class of `cograph.nn`, the stored names of its direct submodules and buffers, and their current
# names. The rows of a class also apply to its subclasses.
RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "CoFormer": {"shape": "temporal_features"},
    "CoFormerForecastNetwork": {
        "slots": "lin_series",
        "context": "lin_context",
        "own": "lin_history",
        "shared": "lin_shared",
        "variate": "variate_embedding",
        "lead": "lin_lead",
        "source": "lin_source",
        "query": "lin_query",
    },
    "Ensemble": {"shares": "member_weights"},
    "MomentReadout": {"shape": "temporal_features", "read": "interpolation_conv", "count": "grid_size"},
    "PointEmbedding": {"dictionary": "variate_embedding"},
    "QueryReadout": {"states": "running_encoder", "mix": "lin_series", "whole": "lin_global"},
    "RunningStatisticsEncoder": {"shape": "temporal_features", "fading": "decay_rates"},
    "ShapeFeatures": {"usual_change": "change_scale"},
    "SummaryReadout": {"shape": "temporal_features"},
    "ValueReadout": {
        "states": "running_encoder",
        "context": "lin_context",
        "shared": "lin_shared",
        "others": "lin_covariates",
        "specific": "lin_variate",
        "own": "lin_query",
        "variate": "variate_embedding",
        "trust": "prior_logits",
        "usual_swing": "residual_scale",
    },
    "VariatewiseHeads": {
        "summarized": "lin_summaries",
        "pooled": "lin_pooled",
        "static": "lin_global",
        "mix": "lin_hidden",
        "sees": "input_mask",
    },
}


def migrate_state_dict[Value](
    state_dict: Mapping[str, Value], prefix: str, class_names: Iterable[str], attribute_names: Container[str]
) -> dict[str, Value]:
    """Return a copy of `state_dict` in which one module's submodules and buffers have their current names.

    Only the first component after `prefix` is renamed. Each submodule migrates the next one.

    Args:
        state_dict: The tensors to load. It is not modified.
        prefix: The start of the module's keys, such as `"networks.0.readout."`.
        class_names: The names of the module's class and of its base classes.
        attribute_names: The names of the module's submodules, parameters and buffers. A key that has one of
            them is never renamed, so a subclass may use a stored name for an attribute of its own.

    Returns:
        The same values in the same order. A key stays as it is if its new name is already in `state_dict`,
        so that strict loading reports the duplicate.
    """
    renames = {
        old_name: new_name
        for class_name in class_names
        for old_name, new_name in RENAMED_ATTRIBUTES.get(class_name, {}).items()
        if old_name not in attribute_names
    }
    migrated = {}
    for key, value in state_dict.items():
        new_key = _rename_key(key, prefix, renames)
        migrated[key if new_key in state_dict else new_key] = value
    return migrated


def _rename_key(key: str, prefix: str, renames: Mapping[str, str]) -> str:
    if not key.startswith(prefix):
        return key
    name, separator, suffix = key.removeprefix(prefix).partition(".")
    return prefix + renames.get(name, name) + separator + suffix
