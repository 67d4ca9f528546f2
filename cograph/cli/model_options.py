"""The options that choose and configure an estimator, which `cograph fit` and `cograph cv` share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import cograph
from cograph.cli.console import print_status
from cograph.cli.options import (
    AlertPrecisionOption,
    AlertRateOption,
    DeviceOption,
    EmptyOption,
    PositiveOption,
    SensitivityOption,
)
from cograph.cli.support import parse_support_options
from cograph.cli.survival import HorizonsOption, split_horizons
from cograph.cli.task_inference import TaskName, infer_task
from cograph.errors import InputError

if TYPE_CHECKING:
    from cograph.data import Observations
    from cograph.estimators import CoFormerClassifier, CoFormerEstimator, CoFormerRegressor

THRESHOLD_OPTIONS = ("sensitivity", "alert_precision", "alert_rate", "positive")
# The options that are parameters of every estimator, under the same name.
COMMON_OPTIONS = ["preset", "max_epochs", "k", "radius", "intra_k", "causal", "edges", "search"]
COMMON_OPTIONS += ["hidden_channels", "heads", "num_layers", "networks", "batch_size", "learning_rate"]
COMMON_OPTIONS += ["device", "devices", "num_nodes", "precision"]


def _declare_integer_option(help: str, minimum: int = 1) -> Any:
    return Option(min=minimum, metavar="N", help=help)


@dataclass(kw_only=True)
class ModelOptions:
    """Each field is an option of the commands that `add_model_options` decorates."""

    task: Annotated[
        TaskName | None,
        Option(help="Task to train for. Imputation needs no labels. [default: inferred from the target]"),
    ] = None
    horizon: Annotated[
        str | None, Option(metavar="H", help="Train a forecaster with this horizon: a number, or e.g. 24h.")
    ] = None
    forecast: Annotated[
        list[str] | None, Option(metavar="NAME", help="Forecast only this variate. Repeatable.")
    ] = None
    known: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Variate whose future values are known to the forecaster. Repeatable."),
    ] = None
    lookback: Annotated[
        str | None,
        Option(metavar="L", help="Context length of a forecaster or an imputer: a number, or e.g. 14d."),
    ] = None
    bounds: Annotated[
        list[str] | None,
        Option(metavar="NAME=LOW:HIGH", help="Bounds of a variate's predictions, e.g. rain=0:. Repeatable."),
    ] = None
    angle: Annotated[
        list[str] | None,
        Option(metavar="NAME[=PERIOD]", help="Variate that is an angle, by default in degrees. Repeatable."),
    ] = None
    start_from: Annotated[
        Path | None,
        Option(
            metavar="MODEL",
            exists=True,
            dir_okay=False,
            help="Initialise the encoder and the input scaling from this pretrained model.",
        ),
    ] = None
    window: Annotated[
        str | None,
        Option(metavar="W", help="Input window length for labels on intervals: a number, or e.g. 5s."),
    ] = None
    horizons: HorizonsOption = None
    censored: Annotated[
        list[str] | None,
        Option(metavar="VALUE", help="Value of the event column that means censoring. [default: 0]"),
    ] = None
    sensitivity: SensitivityOption = None
    alert_precision: AlertPrecisionOption = None
    alert_rate: AlertRateOption = None
    positive: PositiveOption = None
    preset: Annotated[
        str, Option(metavar="NAME", help="The hyperparameters: default, fast, directional or paper.")
    ] = "default"
    max_epochs: Annotated[
        int | None, _declare_integer_option("Number of epochs in the schedule. Training may stop earlier.")
    ] = None
    max_time: Annotated[
        str | None,
        Option(metavar="DURATION", help="Time limit of each fit, e.g. 90s or 5min. The model is complete."),
    ] = None
    seed: Annotated[
        int, _declare_integer_option("Random seed. On the CPU, one seed gives one model.", minimum=0)
    ] = 0
    k: Annotated[
        int | None, _declare_integer_option("Number of nearest points in time that each point attends to.")
    ] = None
    radius: Annotated[
        float | None,
        Option(min=0, metavar="T", help="Attend to all points within this time, instead of --k."),
    ] = None
    intra_k: Annotated[
        int | None,
        _declare_integer_option("Number of points of the same variate that each point attends to."),
    ] = None
    causal: Annotated[bool | None, Option("--causal", help="Never attend to a later point.")] = None
    edges: Annotated[bool, Option("--edges", help="Pass messages over explicit edges (slower).")] = False
    search: Annotated[str, Option(metavar="NAME", help="Neighbour search: sweep or torch_cluster.")] = "sweep"
    hidden_channels: Annotated[int | None, _declare_integer_option("Hidden size of the encoder.")] = None
    heads: Annotated[int | None, _declare_integer_option("Number of attention heads.")] = None
    num_layers: Annotated[int | None, _declare_integer_option("Number of encoder layers.", minimum=0)] = None
    networks: Annotated[int | None, _declare_integer_option("Number of networks in the ensemble.")] = None
    batch_size: Annotated[int | None, _declare_integer_option("Observations per training step.")] = None
    learning_rate: Annotated[float | None, Option(metavar="X", help="Peak learning rate.")] = None
    device: DeviceOption = "auto"
    devices: Annotated[int, _declare_integer_option("Processes per node. More than one uses DDP.")] = 1
    num_nodes: Annotated[int, _declare_integer_option("Number of nodes for distributed training.")] = 1
    precision: Annotated[
        str, Option(metavar="NAME", help="Training precision: auto, 32-true or bf16-mixed.")
    ] = "auto"
    empty: EmptyOption = None

    @property
    def threshold_params(self) -> dict[str, Any]:
        """The classifier's threshold parameters that are set."""
        return {name: getattr(self, name) for name in THRESHOLD_OPTIONS if getattr(self, name) is not None}

    def check_combination(self, has_labels: bool) -> None:
        """Raise `InputError` for conflicting options. `has_labels` is whether --labels or --target is set."""
        is_forecasting = self.horizon is not None
        is_imputation = self.task == TaskName.imputation
        if is_forecasting and (has_labels or self.task or self.window):
            raise InputError(
                "--horizon trains a forecaster, which takes no --labels, --target, --task or --window. "
                "For a survival model, pass --horizons."
            )
        if is_imputation and (has_labels or self.window):
            raise InputError(
                "--task imputation is self-supervised, and takes no --labels, --target or --window."
            )
        if not is_forecasting and (self.forecast or self.known or (self.lookback and not is_imputation)):
            raise InputError(
                "--forecast, --known and --lookback are for a forecaster, and require --horizon H."
            )
        if (self.bounds or self.angle) and not (is_forecasting or is_imputation):
            raise InputError("--bounds and --angle require --horizon H or --task imputation.")
        parse_support_options(self.bounds, self.angle)
        if is_forecasting or is_imputation or self.task == TaskName.regression:
            _reject_threshold_params(self.threshold_params, "this model predicts values")

    def prepare_factory(
        self, quiet: bool, checkpoint: Path | None = None
    ) -> Callable[["Observations"], "CoFormerEstimator"]:
        """Validate the parameters, and return a function that creates the estimator for the training data.

        Validation can thus precede reading large tables.
        """
        params: dict[str, Any] = {name: getattr(self, name) for name in COMMON_OPTIONS}
        params |= {
            "random_state": self.seed,
            "verbose": not quiet,
            "checkpoint": checkpoint,
            "trainer_options": _parse_time_limit(self.max_time),
            "empty": self.empty.value if self.empty else None,
            "start_from": cograph.load(self.start_from) if self.start_from else None,
        }
        cograph.CoFormerClassifier(**params, **self.threshold_params).check_settings()
        horizon = _parse_duration(self.horizon, "horizon")
        window = _parse_duration(self.window, "window")
        value_params = parse_support_options(self.bounds, self.angle)
        value_params["lookback"] = _parse_duration(self.lookback, "lookback")

        def create_model(data: "Observations") -> "CoFormerEstimator":
            is_supervised = horizon is None and self.task != TaskName.imputation
            has_event_times = is_supervised and self.task is None and "event_time" in data.columns
            if self.task == TaskName.survival or has_event_times:
                _reject_threshold_params(self.threshold_params, "this model predicts survival curves")
                horizons = split_horizons(self.horizons)
                return cograph.CoFormerSurvival(
                    horizons=horizons, censored=self.censored, window=window, **params
                )
            if self.horizons or self.censored:
                raise InputError(
                    "--horizons and --censored are for a survival model, and require --event-time."
                )
            if horizon is not None:
                return cograph.CoFormerForecaster(
                    horizon, variates=self.forecast, known=self.known, **value_params, **params
                )
            if self.task == TaskName.imputation:
                return cograph.CoFormerImputer(**value_params, **params)
            model = _create_supervised_model(data, self.task, self.threshold_params, quiet)
            return model.set_params(window=window, **params)

        return create_model


def add_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `model_options` of `command` with its fields, in the signature for Typer."""
    fields = inspect.signature(ModelOptions).parameters

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        model_options = ModelOptions(**{name: options.pop(name) for name in fields})
        command(model_options=model_options, **options)

    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        parameters += fields.values() if name == "model_options" else [parameter]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return wrapper


def _reject_threshold_params(threshold_params: dict[str, Any], reason: str) -> None:
    if threshold_params:
        option_name = next(iter(threshold_params)).replace("_", "-")
        raise InputError(f"--{option_name} is for binary or multi-label classification, but {reason}.")


def _parse_time_limit(text: str | None) -> dict[str, Any] | None:
    """Return the `trainer_options` for `--max-time`."""
    from cograph.io.parsing.durations import parse_duration

    if text is None:
        return None
    try:
        return {"max_time": {"seconds": parse_duration(text, "elapsed", "max_time")}}
    except InputError:
        raise InputError(f"--max-time must be a duration such as 90s, 5min or 2h; got {text!r}.") from None


def _parse_duration(text: str | None, parameter_name: str) -> float | str | None:
    """Validate `text`, and return it as a float, or unchanged if it has a unit, as in "24h"."""
    from cograph.io.parsing.durations import parse_duration

    if text is None:
        return None
    try:
        duration: float | str = float(text)
    except ValueError:
        duration = text
    parse_duration(duration, "date" if isinstance(duration, str) else "number", parameter_name)
    return duration


def _create_supervised_model(
    data: "Observations", task: TaskName | None, threshold_params: dict[str, Any], quiet: bool
) -> "CoFormerClassifier | CoFormerRegressor":
    """Create the estimator for `task`, which is inferred from `data.y` if it is None."""
    assert data.y is not None
    if task is None:
        task, reason = infer_task(data.y)
        if task == TaskName.regression:
            _reject_threshold_params(threshold_params, reason)
        if not quiet:
            alternative = TaskName.classification if task == TaskName.regression else TaskName.regression
            print_status(f"Chose {task}, since {reason}. To override that, pass --task {alternative}.")
    if task == TaskName.classification:
        return cograph.CoFormerClassifier(**threshold_params)
    return cograph.CoFormerRegressor()
