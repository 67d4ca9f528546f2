"""What `preset="default"` meant in formats 1 and 2, whose checkpoints do not store it, in their names."""

from typing import Any

FORMAT_1_DEFAULT_PRESET: dict[str, Any] = {
    **{"k": 16, "intra_k": 512, "hidden_channels": 32, "heads": 2, "num_layers": 1, "variate_channels": 8},
    **{"time_channels": 16, "measurement_layers": 2, "dropout": 0.0, "context": True, "readout": "slots"},
    **{"members": 8, "readout_dropout": 0.1, "networks": 3, "scaling": "rank", "balance": "capped"},
    **{"drop_points": 0.2, "drop_variates": 0.05, "jitter": 0.1, "shift_variates": 0.3},
    **{"batch_points": 22_000, "max_epochs": None, "learning_rate": 4e-3, "weight_decay": 0.4},
    **{"one_cycle": True, "averaging": 0.1, "gradient_clip": 1.0, "early_stopping": True},
    "tasks": {
        "regressor": {"jitter": 0.0, "shift_variates": 0.0, "drop_points": 0.05, "drop_variates": 0.0},
        "forecaster": {"networks": 1, "batch_size": 32, "training_points": 32_000_000, "weight_decay": 0.1},
    },
}

_SUMMARY_VARIANT = {
    "readout": "summaries",
    "context": True,
    "averaging": 0.1,
    "muon_rate": 0.02,
    "training_points": 32_000_000,
}
_GRID_HEAD = {"readout": "moments", "num_layers": 0, "drop_points": 0.25, "drop_time": 0.15, "crop": 0.12}
_FIXED_STEP_VARIANT = _GRID_HEAD | {"encoder": False, "resolution": 160}
_FIXED_LENGTH_VARIANT = _GRID_HEAD | {"hidden_channels": 8, "heads": 1, "resolution": 96, "stretch": True}
_REGRESSION_HEAD = {"drop_points": 0.02, "readout_dropout": 0.03}
_TIME_ENCODING = {"time_encoding": True, "measurement_layers": 2, "attention_pooling": True, "linear": True}
_NO_CROPPING = {"drop_points": 0.15, "drop_time": 0.0, "crop": 0.0}

FORMAT_2_DEFAULT_PRESET: dict[str, Any] = {
    **{"k": 16, "intra_k": 48, "hidden_channels": 24, "heads": 1, "num_layers": 1, "variate_channels": 8},
    **{"time_channels": 16, "measurement_layers": 1, "dropout": 0.0, "shape": True, "lag_layers": 1},
    **{"time_encoding": False, "readout": "summaries", "attention_pooling": False, "members": 8},
    **{"readout_dropout": 0.1, "scaling": "robust", "drop_points": 0.2, "drop_variates": 0.05},
    **{"shift_variates": 0.2, "balance": "capped", "label_smoothing": 0.1, "batch_points": 22_000},
    **{"max_epochs": None, "training_points": 18_000_000, "least_steps": 450, "learning_rate": 5e-3},
    **{"muon_rate": 0.03, "weight_decay": 0.5, "one_cycle": True, "gradient_clip": 1.0},
    **{
        "networks": 6,
        "folds": 10,
        "variants": (_SUMMARY_VARIANT, _FIXED_STEP_VARIANT, _FIXED_LENGTH_VARIANT),
    },
    "tasks": {
        "regressor": {
            "shift_variates": 0.0,
            "drop_variates": 0.0,
            "variants": (
                _SUMMARY_VARIANT | _REGRESSION_HEAD | _TIME_ENCODING,
                _FIXED_STEP_VARIANT | _NO_CROPPING,
                _FIXED_LENGTH_VARIANT | _NO_CROPPING,
            ),
        },
        "forecaster": {
            **{"intra_k": 512, "hidden_channels": 32, "heads": 2, "measurement_layers": 2},
            **{"time_encoding": True, "context": True, "shape": False, "lag_layers": 0, "scaling": "rank"},
            **{"networks": 1, "variants": (), "jitter": 0.1, "shift_variates": 0.3, "batch_size": 32},
            **{"training_points": 32_000_000, "least_steps": 0, "learning_rate": 4e-3, "muon_rate": 0.0},
            **{"weight_decay": 0.1, "averaging": 0.1, "early_stopping": True},
        },
    },
}
