"""The presets: the paper's recipe, the default one, its fast form, and its form with directional networks."""

from cograph.config.recipe import Recipe
from cograph.config.sections import Overrides
from cograph.errors import InputError, format_names

# The three variants of the default ensemble make different errors. This one sees levels and counts.
_SUMMARY_VARIANT: Overrides = {
    "readout": "summaries",
    "context": True,
    "ema_window_fraction": 0.1,
    "muon_learning_rate": 0.02,
    "max_training_points": 32_000_000,
}
_TIME_ENCODING: Overrides = {"time_encoding": True, "measurement_layers": 2, "attention_pooling": True}
# In every second round it has the time encoding, and only its pooling attends.
_SECOND_SUMMARY_VARIANT: Overrides = {
    **_SUMMARY_VARIANT,
    **_TIME_ENCODING,
    "num_layers": 0,
    "label_smoothing": 0.02,
    "variate_offset_std": 0.25,
    "max_training_points": 22_000_000,
}
_GRID_HEAD: Overrides = {
    "readout": "moments",
    "num_layers": 0,
    "drop_points": 0.25,
    "drop_time": 0.15,
    "crop": 0.12,
}
# One time step for all observations, so this variant sees frequencies.
_FIXED_STEP_VARIANT: Overrides = {**_GRID_HEAD, "use_encoder": False, "max_grid_size": 160}
# One grid length for all observations, so this variant sees the whole trajectory at any speed.
_FIXED_LENGTH_VARIANT: Overrides = {
    **_GRID_HEAD,
    "hidden_channels": 8,
    "heads": 1,
    "max_grid_size": 96,
    "normalize_duration": True,
}

# Whole records of signals. The members have one architecture, and differ in their seeds and validation folds.
_DIRECTIONAL: Overrides = {
    "architecture": "directional",
    "k": 64,
    "intra_k": 24,
    "hidden_channels": 48,
    "num_layers": 2,
    "readout": "branches",
    "bins": 3,
    "drop_points": 0.33,
    "min_steps": 1_000,
    "max_training_points": 32_000_000,
    "muon_learning_rate": 0.01,
    "networks": 4,
    "member_overrides": [],
}

# Sparse records have too few points for a time grid. A variate-wise head is as accurate, and much faster.
_VARIATEWISE_VARIANT: Overrides = {
    "readout": "slots",
    "shape": False,
    "lag_layers": 0,
    "num_layers": 0,
    "context": True,
    "hidden_channels": 32,
    "heads": 2,
    "jitter": 0.1,
    "variate_offset_std": 0.3,
    "ema_window_fraction": 0.1,
    "learning_rate": 4e-3,
    "muon_learning_rate": 0.0,
    "weight_decay": 0.4,
    "max_training_points": 40_000_000,
    **_TIME_ENCODING,
}
_SPARSE_CLASSIFIER: Overrides = {
    "scaling": "rank",
    "label_smoothing": 0.02,
    "networks": 2,
    "member_overrides": [[_SUMMARY_VARIANT | {"max_training_points": 26_000_000}, _VARIATEWISE_VARIANT]],
}

# A regression target depends on the exact value and time of each point, so augmentation is weaker.
_REGRESSION_HEAD: Overrides = {
    "drop_points": 0.02,
    "readout_dropout": 0.03,
    "extrapolate": True,
    "max_training_points": 24_000_000,
}
_NO_CROPPING: Overrides = {"drop_points": 0.15, "drop_time": 0.0, "crop": 0.0}
_REGRESSOR: Overrides = {
    "variate_offset_std": 0.0,
    "drop_variates": 0.0,
    "member_overrides": [
        _SUMMARY_VARIANT | _REGRESSION_HEAD | _TIME_ENCODING,
        _FIXED_STEP_VARIANT | _NO_CROPPING,
        _FIXED_LENGTH_VARIANT | _NO_CROPPING,
    ],
}

_DIRECTIONAL_REGRESSOR: Overrides = {"drop_points": 0.1, "readout_dropout": 0.03}

# Labels at many times of each observation. The task sets causal=True and readout="queries".
_TIMELINE: Overrides = {
    "hidden_channels": 8,
    "num_ensemble_heads": 4,
    "drop_points": 0.1,
    "label_smoothing": 0.0,
    "ema_window_fraction": 0.1,
    "learning_rate": 0.01,
    "muon_learning_rate": 0.04,
    "weight_decay": 0.2,
    "max_training_points": 56_000_000,
    "networks": 4,
    "member_overrides": [{}, {"use_encoder": False, "max_training_points": 40_000_000}],
}

# Applied after `_TIMELINE`. A few thousand sparse records are memorised in more passes or with less noise.
_SMALL_TIMELINE_CLASSIFIER: Overrides = {
    "drop_points": 0.2,
    "drop_variates": 0.1,
    "jitter": 0.1,
    "variate_offset_std": 0.3,
    "readout_dropout": 0.2,
    "min_steps": 300,
    "max_data_passes": 6.0,
}

# Applied after `_TIMELINE`. On a linear scale, `variate_offset_std` hides the detail of a skewed variate.
_LARGE_TIMELINE_CLASSIFIER: Overrides = {"scaling": "rank"}

# Applied after `_TIMELINE`. A cohort has few events, so training is short, and every subject is validated.
_SURVIVAL: Overrides = {
    "scaling": "rank",
    "networks": 4,
    "folds": 4,
    "member_overrides": [[{}, {"use_encoder": False}]],
    "min_steps": 60,
    "max_data_passes": 2.0,
    "splice": 0.0,
    "drop_variates": 0.0,
}

# The self-supervised tasks have a `ValueReadout`, whatever `readout` is.
_IMPUTER: Overrides = {
    "networks": 2,
    "member_overrides": [],
    "context": True,
    "readout_dropout": 0.0,
    "early_stopping": True,
    "drop_points": 0.0,
    "drop_variates": 0.0,
    "variate_offset_std": 0.0,
    "batch_points": 10_000,
    "max_training_points": 24_000_000,
    "min_steps": 300,
    "learning_rate": 4e-3,
    "muon_learning_rate": 0.02,
    "weight_decay": 0.1,
    "ema_window_fraction": 0.1,
}
# A log has few independent days, so a network overfits early. Training is shorter, and has more members.
_FORECASTER: Overrides = {
    **_IMPUTER,
    "networks": 4,
    "batch_points": 16_000,
    "min_steps": 200,
    "max_data_passes": 3.0,
    "member_overrides": [{}, {"use_encoder": False, "readout_dropout": 0.1}],
}
# Applied after either. A full batch would hold small data many times over, so the passes set the length.
_SMALL_FORECASTER: Overrides = {"batch_points": 2_000, "min_steps": 40}
_SMALL_IMPUTER: Overrides = {
    "batch_points": 2_000,
    "min_steps": 48,
    "max_data_passes": 6.0,
    "learning_rate": 0.012,
    "muon_learning_rate": 0.04,
    "member_overrides": [{}, {"use_encoder": False}],
}
# Attention among simultaneous points is quadratic. The head still combines the variates.
_WIDE_TABLE: Overrides = {"inter": False}

# The fast preset has at most two networks, so that two cores train them at once.
_FAST_SCHEDULE: Overrides = {"networks": 2, "min_steps": 200, "max_data_passes": 5.0}
_FAST_VARIANT: Overrides = {
    "architecture": "directional",
    "hidden_channels": 48,
    "num_layers": 0,
    "readout": "branches",
    "bins": 3,
    "drop_points": 0.33,
    "muon_learning_rate": 0.02,
}
_FAST_TASK_OVERRIDES: dict[str, Overrides] = {
    "classifier": {**_FAST_SCHEDULE, "member_overrides": [_FAST_VARIANT, _FIXED_LENGTH_VARIANT]},
    "regressor": {
        **_REGRESSOR,
        **_FAST_SCHEDULE,
        "member_overrides": [_FAST_VARIANT | _DIRECTIONAL_REGRESSOR, _FIXED_LENGTH_VARIANT | _NO_CROPPING],
    },
    "timeline": _TIMELINE | _FAST_SCHEDULE,
    "small timeline classifier": _SMALL_TIMELINE_CLASSIFIER | _FAST_SCHEDULE,
    "forecaster": {**_FORECASTER, "networks": 2, "max_training_points": 8_000_000},
    "imputer": {**_IMPUTER, "max_training_points": 8_000_000},
}

PRESETS = {
    "paper": Recipe(),
    "default": Recipe(
        k=16,
        intra_k=48,
        hidden_channels=24,
        heads=1,
        num_layers=1,
        variate_channels=8,
        time_channels=16,
        measurement_layers=1,
        dropout=0.0,
        shape=True,
        lag_layers=1,
        time_encoding=False,
        readout="summaries",
        attention_pooling=False,
        num_ensemble_heads=8,
        readout_dropout=0.1,
        scaling="robust",
        drop_points=0.2,
        drop_variates=0.05,
        variate_offset_std=0.2,
        splice=0.9,
        sampling_strategy="capped",
        label_smoothing=0.1,
        batch_points=22_000,
        max_epochs=None,
        max_training_points=18_000_000,
        min_steps=450,
        learning_rate=5e-3,
        muon_learning_rate=0.03,
        weight_decay=0.5,
        one_cycle=True,
        gradient_clip=1.0,
        networks=6,
        folds=10,
        member_overrides=[
            [_SUMMARY_VARIANT, _SECOND_SUMMARY_VARIANT],
            _FIXED_STEP_VARIANT,
            _FIXED_LENGTH_VARIANT,
        ],
        task_overrides={
            "regressor": _REGRESSOR,
            "timeline": _TIMELINE,
            "timeline regressor": _REGRESSION_HEAD,
            "sparse classifier": _SPARSE_CLASSIFIER,
            "timeline classifier": {"drop_variates": 0.03, "variate_offset_std": 0.12},
            "small timeline classifier": _SMALL_TIMELINE_CLASSIFIER,
            "large timeline classifier": _LARGE_TIMELINE_CLASSIFIER,
            "survival": _SURVIVAL,
            "forecaster": _FORECASTER,
            "imputer": _IMPUTER,
            "small forecaster": _SMALL_FORECASTER,
            "small imputer": _SMALL_IMPUTER,
            "wide forecaster": _WIDE_TABLE,
            "wide imputer": _WIDE_TABLE,
        },
    ),
}
"""The recipes that an estimator's `preset` can name: `"default"`, `"fast"`, `"directional"` and `"paper"`."""
PRESETS["fast"] = PRESETS["default"].replace(
    task_overrides=PRESETS["default"].task_overrides | _FAST_TASK_OVERRIDES
)
PRESETS["directional"] = PRESETS["default"].replace(
    task_overrides=PRESETS["default"].task_overrides
    | {"dense classifier": _DIRECTIONAL, "dense regressor": _DIRECTIONAL | _DIRECTIONAL_REGRESSOR}
)


def get_preset(preset: str | Recipe) -> Recipe:
    """Return the recipe that `preset` names, or `preset` itself if it is one."""
    if isinstance(preset, Recipe):
        return preset
    if not isinstance(preset, str):
        raise InputError(f"preset must be a name or a Recipe; got {preset!r}.")
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Choose from {format_names(PRESETS)}.")
    return PRESETS[preset]
