"""Recipes of formats 1 to 3, which had other names for some settings."""

from typing import Any

Settings = dict[str, Any]

# Every setting of format 3, in its stored order, with the value that its absence from an earlier file means.
FORMAT_3_DEFAULTS: Settings = {
    **{"k": 30, "radius": None, "intra_k": None, "causal": False, "encoder": True, "hidden_channels": 256},
    **{"heads": 8, "num_layers": 4, "variate_channels": 32, "time_channels": None, "measurement_layers": 3},
    **{"dropout": 0.1, "context": False, "shape": False, "lag_layers": 0, "intra": True, "inter": True},
    **{"time_encoding": True, "variate_encoding": True, "readout": "mean", "attention_pooling": True},
    **{"members": 1, "readout_dropout": 0.0, "bins": 2, "linear": False, "extrapolate": False},
    **{"moment_channels": 48, "moment_levels": 4, "resolution": 64, "stretch": False, "scaling": "standard"},
    **{"drop_points": 0.0, "drop_variates": 0.0, "drop_time": 0.0, "crop": 0.0, "jitter": 0.0},
    **{"shift_variates": 0.0, "balance": "equal", "label_smoothing": 0.0, "batch_size": 128},
    **{"batch_points": 600_000, "max_epochs": 20, "training_points": 24_000_000, "least_steps": 0},
    **{"passes": 12.0, "learning_rate": 1e-4, "muon_rate": 0.0, "weight_decay": 0.0, "one_cycle": False},
    **{"averaging": 0.0, "gradient_clip": None, "early_stopping": False, "networks": 1, "folds": 0},
    **{"variants": [], "tasks": {}},
}
FORMAT_4_NAMES = {
    "encoder": "use_encoder",
    "members": "num_ensemble_heads",
    "moment_channels": "grid_channels",
    "moment_levels": "grid_levels",
    "resolution": "max_grid_size",
    "stretch": "normalize_duration",
    "shift_variates": "variate_offset_std",
    "balance": "sampling_strategy",
    "training_points": "max_training_points",
    "least_steps": "min_steps",
    "passes": "max_data_passes",
    "muon_rate": "muon_learning_rate",
    "averaging": "ema_window_fraction",
    "variants": "member_overrides",
    "tasks": "task_overrides",
}
# The settings that format 4 added, with the values that an earlier file means.
FORMAT_4_ADDITIONS: Settings = {"architecture": "paper"}
FORMAT_3_NAMES = {new: old for old, new in FORMAT_4_NAMES.items()}


def migrate_recipe(settings: Settings) -> Settings:
    """Return the format 4 settings of a recipe of formats 1 to 3."""
    return FORMAT_4_ADDITIONS | _rename_settings(FORMAT_3_DEFAULTS | settings, FORMAT_4_NAMES)


def revert_recipe(settings: Settings) -> Settings:
    """Return format 4 `settings` with the names and in the order of format 3, for its fingerprint."""
    renamed = _rename_settings(settings, FORMAT_3_NAMES)
    return {name: renamed[name] for name in FORMAT_3_DEFAULTS}


def _rename_settings(value: Any, names: dict[str, str]) -> Any:
    """Rename the keys of all nested dicts, in their order, and omit `FORMAT_4_ADDITIONS`.

    No task's key is the name of a setting.
    """
    if isinstance(value, dict):
        return {
            names.get(key, key): _rename_settings(item, names)
            for key, item in value.items()
            if key not in FORMAT_4_ADDITIONS
        }
    if isinstance(value, list | tuple):
        return [_rename_settings(item, names) for item in value]
    return value
