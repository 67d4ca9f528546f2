"""All hyperparameters of a model."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from cograph.config.base import Config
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
from cograph.errors import InputError, format_names

SECTIONS: dict[str, type[Config]] = {
    "graph": GraphConfig,
    "preprocessing": PreprocessingConfig,
    "encoder": EncoderConfig,
    "head": HeadConfig,
    "augmentation": AugmentationConfig,
    "training": TrainingConfig,
    "optimizer": OptimizerConfig,
    "ensemble": EnsembleConfig,
}
SECTION_BY_SETTING = {name: section for section, config in SECTIONS.items() for name in config.model_fields}
TASK_KEYS = [
    *(
        f"{prefix}{kind}"
        for prefix in ("", "dense ", "sparse ", "timeline ", "small timeline ", "large timeline ")
        for kind in ("classifier", "regressor")
    ),
    "timeline",
    "survival",
    "forecaster",
    "imputer",
    "small forecaster",
    "small imputer",
    "wide forecaster",
    "wide imputer",
]


class Recipe(Config):
    """All hyperparameters of a model, in validated sections. The defaults are the paper's.

    A setting can be passed and read by its name alone, since names are unique: `Recipe(k=8).k` is
    `Recipe(graph=GraphConfig(k=8)).graph.k`. A model file stores its recipe, so a later change to a preset
    does not affect it.

    Attributes:
        graph: The neighbours of each point.
        preprocessing: The scaling of values.
        encoder: The point encoder.
        head: The head that gives the outputs.
        augmentation: The random changes to training batches.
        training: The batches, the loss and the length of training.
        optimizer: The optimiser.
        ensemble: The ensemble members.
        task_overrides: Overrides by task. A key is `"classifier"`, `"regressor"`, `"forecaster"`,
            `"imputer"` or `"timeline"` (labels at many times), or one of the first two after `"dense "`,
            `"sparse "`, `"timeline "`, `"small timeline "` (sparse records of up to 12,000 observations) or
            `"large timeline "` (sparse records of more).
            `"small forecaster"` and `"small imputer"` apply to up to 6,000 points if `max_epochs` is None.
            `"wide forecaster"` and `"wide imputer"` apply if over 1,000 points share a typical timestamp.

    Example:
        >>> from cograph.estimators import PRESETS
        >>> recipe = PRESETS["default"].replace(inter=False, drop_points=0.0)
        >>> recipe.encoder.inter
        False
    """

    graph: GraphConfig = Field(default_factory=GraphConfig)
    preprocessing: PreprocessingConfig = Field(default_factory=PreprocessingConfig)
    encoder: EncoderConfig = Field(default_factory=EncoderConfig)
    head: HeadConfig = Field(default_factory=HeadConfig)
    augmentation: AugmentationConfig = Field(default_factory=AugmentationConfig)
    training: TrainingConfig = Field(default_factory=TrainingConfig)
    optimizer: OptimizerConfig = Field(default_factory=OptimizerConfig)
    ensemble: EnsembleConfig = Field(default_factory=EnsembleConfig)
    task_overrides: dict[str, Overrides] = Field(default_factory=dict)

    def __init__(self, **settings: Any) -> None:
        self._initialize(settings)
        _check_new_settings(self.get_settings())

    @classmethod
    def from_stored(cls, settings: dict[str, Any]) -> Self:
        """Return the recipe of a stored file, which may have settings that the constructor rejects.

        Those are overrides that no fit applied, and `measurement_layers=0`.
        """
        recipe = cls.__new__(cls)
        recipe._initialize(settings)
        return recipe

    def _initialize(self, settings: dict[str, Any]) -> None:
        arguments = {name: value for name, value in settings.items() if name not in SECTION_BY_SETTING}
        for section, config_class in SECTIONS.items():
            values = {name: settings[name] for name in config_class.model_fields if name in settings}
            if values:
                arguments[section] = config_class(**dict(arguments.get(section, {})) | values)
        super().__init__(**arguments)

    @model_validator(mode="after")
    def _check_head(self) -> Self:
        if not self.encoder.use_encoder and self.head.readout in ("mean", "slots"):
            raise InputError(f"readout={self.head.readout!r} needs an encoder, but use_encoder is False.")
        return self

    if not TYPE_CHECKING:  # a type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name in SECTION_BY_SETTING:
                return getattr(getattr(self, SECTION_BY_SETTING[name]), name)
            return super().__getattr__(name)

    def __hash__(self) -> int:
        return hash((self.graph, self.encoder, self.head))  # overrides are dicts, which have no hash

    def get_settings(self) -> dict[str, Any]:
        """Return every setting by name. `Recipe(**settings)` is the inverse."""
        settings = {name: value for section in SECTIONS for name, value in getattr(self, section)}
        return settings | {"task_overrides": self.task_overrides}

    def replace(self, **overrides: Any) -> "Recipe":
        """Return a copy with other values for some settings.

        Args:
            **overrides: Settings by name. They hold for every task and every ensemble member, whose own
                overrides of those settings are removed.

        Raises:
            InputError: If a name is unknown or a value is invalid.
        """
        recipe = self._apply_overrides(overrides)
        _check_new_settings({name: getattr(recipe, name) for name in overrides})
        return recipe

    def _apply_overrides(self, overrides: Overrides) -> "Recipe":
        settings = self.get_settings()
        if unknown := overrides.keys() - settings.keys():
            raise InputError(f"Recipe has no setting {format_names(sorted(unknown))}. See cograph.config.")
        settings["member_overrides"] = _remove_settings(self.ensemble.member_overrides, overrides)
        settings["task_overrides"] = {
            key: _remove_settings(task_overrides, overrides)
            for key, task_overrides in self.task_overrides.items()
        }
        return Recipe.from_stored(settings | overrides)

    def resolve_task(self, *keys: str) -> "Recipe":
        """Return the recipe with the `task_overrides` of `keys` applied in order, and the rest removed."""
        recipe = self
        for key in keys:
            recipe = recipe._apply_overrides(self.task_overrides.get(key, {}))
        return recipe.replace(task_overrides={})

    def resolve_member(self, index: int) -> "Recipe":
        """Return the recipe of the ensemble member at `index`, as a single network."""
        return self._apply_overrides(
            self.ensemble.get_overrides(index) | {"networks": 1, "member_overrides": ()}
        )

    @cached_property
    def member_recipes(self) -> list["Recipe"]:
        """The recipe of each ensemble member."""
        return [self.resolve_member(index) for index in range(self.ensemble.networks)]


def _check_new_settings(settings: Overrides, location: str = "") -> None:
    """Raise `InputError` for unknown names and unusable settings, also within nested overrides."""
    if unknown_names := settings.keys() - {*SECTION_BY_SETTING, "task_overrides"}:
        raise InputError(
            f"{location}Recipe has no setting {format_names(unknown_names)}. See cograph.config."
        )
    if settings.get("measurement_layers") == 0:  # the embedding would not have the width hidden_channels
        raise InputError(f"{location}measurement_layers must be at least 1; got 0.")
    for overrides in _flatten_overrides(settings.get("member_overrides", ())):
        _check_new_settings(overrides, f"{location}In member_overrides: ")
    for key, overrides in settings.get("task_overrides", {}).items():
        if key not in TASK_KEYS:
            choices = format_names(TASK_KEYS, len(TASK_KEYS))
            raise InputError(f"{location}task_overrides has no task {key!r}. Choose from {choices}.")
        _check_new_settings(overrides, f"{location}In task_overrides[{key!r}]: ")


def _flatten_overrides(overrides: Any) -> Iterator[Overrides]:
    """Yield the dicts in nested sequences of them."""
    if isinstance(overrides, dict):
        yield overrides
    elif isinstance(overrides, list | tuple):
        for item in overrides:
            yield from _flatten_overrides(item)


def _remove_settings(overrides: Any, names: Collection[str]) -> Any:
    """Return `overrides`, or nested sequences of them, without the settings in `names`."""
    if not isinstance(overrides, dict):
        return [_remove_settings(item, names) for item in overrides]
    remaining = {name: value for name, value in overrides.items() if name not in names}
    if "member_overrides" in remaining:
        remaining["member_overrides"] = _remove_settings(remaining["member_overrides"], names)
    return remaining
