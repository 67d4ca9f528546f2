"""Validation of an estimator's parameters, and their division into recipe, runtime and stored ones."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from cograph.config import Overrides, Recipe
from cograph.config.recipe import SECTION_BY_SETTING
from cograph.errors import InputError
from cograph.io.parsing.durations import parse_duration, serialize_duration
from cograph.metrics.thresholds import CONSTRAINT_METRICS
from cograph.preprocessing.labels import check_empty_policy
from cograph.training import RuntimeSettings
from cograph.training.distributed import DistributedContext
from cograph.training.run import check_trainer_options, start_time_limit
from cograph.utils.devices import resolve_device
from cograph.utils.files import check_writable_file

Parameters = dict[str, Any]

# These describe one machine or one run, so they are not saved.
RUNTIME_PARAMETERS = {"verbose", "edges", "search", "device", "precision", "devices", "num_nodes"}
RUNTIME_PARAMETERS |= {"start_from", "checkpoint", "check_units", "empty", "trainer_options"}
# These act after training, so a fit may resume with other values.
POSTPROCESSING_PARAMETERS = {*CONSTRAINT_METRICS, "positive", "horizons"}


def check_parameters(parameters: Parameters) -> None:
    """Validate the parameters that neither the recipe nor the graph transform validates."""
    random_state = parameters["random_state"]
    is_seed = isinstance(random_state, Integral) and 0 <= int(random_state) < 2**64
    if not (is_seed or isinstance(random_state, np.random.RandomState | np.random.Generator | None)):
        raise InputError(
            "random_state (--seed) must be an int in [0, 2**64), a RandomState, a Generator or None; got "
            f"{random_state!r}."
        )
    for name in ("devices", "num_nodes"):
        if not (isinstance(parameters[name], Integral) and parameters[name] >= 1):
            raise InputError(f"{name} must be an int of at least 1; got {parameters[name]!r}.")
    for name in ("causal", "edges", "check_units"):  # the string "no" would count as True
        if not isinstance(parameters[name], Integral | np.bool_ | None):
            raise InputError(f"{name} must be True or False; got {parameters[name]!r}.")
    check_empty_policy(parameters["empty"])
    if "horizon" in parameters:
        _check_duration(parameters["horizon"], "horizon")
    for name in ("lookback", "window"):
        if parameters.get(name) is not None:
            _check_duration(parameters[name], name)
    if not isinstance(parameters["checkpoint"], str | os.PathLike | None):
        raise InputError(f"checkpoint must be the path of a file; got {parameters['checkpoint']!r}.")
    trainer_options = parameters["trainer_options"]
    if not isinstance(trainer_options, dict | None):
        raise InputError(f"trainer_options must be a dict; got {trainer_options!r}.")
    if trainer_options:
        check_trainer_options(trainer_options)


def _check_duration(duration: Any, name: str) -> None:
    """Raise `InputError` unless `duration` is valid for numeric times or for dates."""
    try:
        parse_duration(duration, "number", name)
    except InputError:
        parse_duration(duration, "date", name)


def create_runtime(parameters: Parameters) -> RuntimeSettings:
    """Return the devices and processes of a fit, and check that its checkpoint can be written."""
    cluster = DistributedContext.from_environment(int(parameters["devices"]), int(parameters["num_nodes"]))
    device = resolve_device(parameters["device"], cluster.devices_per_node)
    if parameters["checkpoint"] is not None and cluster.rank == 0:
        try:
            check_writable_file(Path(parameters["checkpoint"]).expanduser().absolute(), allow_streams=False)
        except InputError as error:
            raise InputError(f"checkpoint must be a writable file. {error}") from None
    options = parameters["trainer_options"] or {}
    return RuntimeSettings(
        device, cluster, parameters["verbose"], trainer_options=options, time_limit=start_time_limit(options)
    )


def get_recipe_overrides(parameters: Parameters) -> Overrides:
    """Return the parameters that are settings of a recipe and are not None."""
    return {
        name: value for name, value in parameters.items() if name in SECTION_BY_SETTING and value is not None
    }


def get_stored_parameters(parameters: Parameters, seed: int) -> Parameters:
    """Return the parameters of a model file. `seed` replaces a random number generator."""
    stored = {
        name: serialize_duration(value)
        for name, value in parameters.items()
        if name not in RUNTIME_PARAMETERS
    }
    if np.ndim(parameters.get("horizons", 0)):
        stored["horizons"] = list(map(serialize_duration, parameters["horizons"]))
    if isinstance(parameters["random_state"], np.random.RandomState | np.random.Generator):
        stored["random_state"] = seed
    if isinstance(parameters["preset"], Recipe):
        stored["preset"] = dict(sorted(parameters["preset"].get_settings().items()))
    return stored


def restore_parameters(stored: Parameters) -> Parameters:
    """Return the inverse of `get_stored_parameters`."""
    preset = stored["preset"]
    return stored | {"preset": Recipe.from_stored(preset) if isinstance(preset, dict) else preset}


def get_training_parameters(parameters: Parameters, seed: int) -> Parameters:
    """Return the stored parameters that affect training, for the fingerprint of a checkpoint."""
    stored = get_stored_parameters(parameters, seed)
    return {name: value for name, value in stored.items() if name not in POSTPROCESSING_PARAMETERS}
