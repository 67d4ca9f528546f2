"""The hyperparameters of a model, and the presets."""

from cograph.config.presets import PRESETS, get_preset
from cograph.config.recipe import Recipe
from cograph.config.sections import (
    AugmentationConfig,
    EncoderConfig,
    EnsembleConfig,
    GraphConfig,
    HeadConfig,
    OptimizerConfig,
    Overrides,
    PreprocessingConfig,
    TrainingConfig,
)

__all__ = [
    "PRESETS",
    "AugmentationConfig",
    "EncoderConfig",
    "EnsembleConfig",
    "GraphConfig",
    "HeadConfig",
    "OptimizerConfig",
    "Overrides",
    "PreprocessingConfig",
    "Recipe",
    "TrainingConfig",
    "get_preset",
]
