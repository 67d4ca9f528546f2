"""Migration of the preprocessor in model files of formats 1 to 3 to the current stored schema.

The functions take and return plain JSON, and do not modify their argument. They spell out the values that an
absent key had in its format, because runtime defaults may change.
"""

from typing import Any

State = dict[str, Any]


def migrate_preprocessor(state: State) -> State:
    """Convert the `"preprocessor"` entry of a model file to the fields of `StoredPreprocessor`."""
    return {
        "variates": state["variates"],
        "states": state.get("states") or [None] * len(state["variates"]),
        "excluded_variates": state.get("withheld", []),
        "scaling": state["scaling"],
        "scaler": migrate_scaler(state["scaler"]),
        "time_scaler": _migrate_time_scaler(state["clock"]),
        "static_encoder": _migrate_static_encoder(state["static"]),
        "num_observations": state.get("observations", 0),
        "observation_counts": state.get("coverage", []),
        "point_counts": state.get("readings", []),
        "point_features": [],
    }


def migrate_scaler(state: State) -> State:
    """Convert a scaler, such as a regressor's `"target_scaler"`, to the fields of `StoredScaler`."""
    return {
        "center": state["center"],
        "scale": state["scale"],
        "knots": state["knots"],
        "scores": state["scores"],
        "monotonic_tails": state.get("rising", False),  # format 1 clips extreme values
    }


def _migrate_time_scaler(state: State) -> State:
    return {
        "time_kind": state["kind"],
        "time_scale": state["unit"],
        "spacing_quantiles": state["spacing"],
        "max_duration": state["longest"],
        "resolution": state.get("tick", 0.0),
        "duration_quantiles": state.get("lengths", []),
    }


def _migrate_static_encoder(state: State) -> State:
    return {
        "numeric_columns": state["numeric"],
        "scaler": migrate_scaler(state["scaler"]),
        "categories": state["categories"],
        "missing_indicator_columns": state["gapped"],
        "rare_fractions": state.get("rare", {}),
        "missing_fractions": state.get("gap_shares", {}),
        "non_missing_counts": state.get("counts", []),
    }
