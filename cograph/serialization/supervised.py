"""The stored schemas of the supervised tasks."""

from dataclasses import asdict
from typing import Any, Literal, Self

from cograph.diagnostics.truncation import TimeOrigin
from cograph.metrics.thresholds import OperatingCurve
from cograph.postprocessing.calibration import Calibration
from cograph.postprocessing.conformal import ConformalQuantiles
from cograph.postprocessing.linear_extrapolation import LinearExtrapolation
from cograph.postprocessing.smoothing import ViterbiSmoother
from cograph.sampling.context import CausalSequence, ContextPolicy, FullSequence, Interval, Prefix
from cograph.serialization.base import StoredArrays, StoredModel
from cograph.serialization.preprocessor import StoredScaler
from cograph.serialization.tasks import StoredTask, register_task
from cograph.tasks import ClassificationTask, MultiLabelTask, RegressionTask
from cograph.tasks.multi_label import make_class_pairs
from cograph.tasks.thresholded import make_class_array


class StoredTimeOrigin(StoredModel):
    """A `TimeOrigin`."""

    median_start: float
    max_start: float
    late_fraction: float


class StoredFullSequence(StoredModel):
    """A `FullSequence` policy."""

    policy: Literal["full sequence"] = "full sequence"


class StoredPrefix(StoredModel):
    """A `Prefix` policy."""

    policy: Literal["prefix"] = "prefix"
    origin: StoredTimeOrigin | None = None


class StoredCausalSequence(StoredModel):
    """A `CausalSequence` policy."""

    policy: Literal["causal sequence"] = "causal sequence"
    context_points: int
    origin: StoredTimeOrigin | None = None


class StoredInterval(StoredModel):
    """An `Interval` policy."""

    policy: Literal["interval"] = "interval"
    window: float
    split_intervals: bool


StoredContext = StoredFullSequence | StoredPrefix | StoredCausalSequence | StoredInterval


class StoredCalibration(StoredModel):
    """A `Calibration`."""

    scale: float
    bias: list[float]
    loss: float | None


class StoredCurve(StoredModel):
    """An `OperatingCurve`."""

    thresholds: list[float]
    true_positives: list[float]
    false_positives: list[float]
    effective_positives: float


class StoredSmoother(StoredModel):
    """A `ViterbiSmoother`."""

    mean_durations: list[float]
    step: float


@register_task("classifier", ClassificationTask)
class StoredClassificationTask(StoredTask):
    """A `ClassificationTask`."""

    target_names: list[Any]
    context: StoredContext
    classes: list[Any]
    calibration: StoredCalibration
    thresholds: list[float] | None
    curves: list[StoredCurve]
    positive_index: int
    smoother: StoredSmoother | None

    @classmethod
    def from_task(cls, task: ClassificationTask) -> Self:
        """Return the stored form of `task`."""
        smoother = task.smoother
        return cls(
            target_names=task.target_names,
            context=serialize_context(task.context),
            classes=task.classes.tolist(),
            calibration=_serialize_calibration(task.calibration),
            thresholds=task.thresholds,
            curves=list(map(_serialize_curve, task.curves)),
            positive_index=task.positive_index,
            smoother=StoredSmoother(mean_durations=smoother.mean_durations, step=smoother.step)
            if smoother
            else None,
        )

    def to_task(self) -> ClassificationTask:
        """Return the fitted task."""
        smoother = self.smoother
        return ClassificationTask(
            target_names=self.target_names,
            context=deserialize_context(self.context),
            classes=make_class_array(self.classes),
            calibration=_deserialize_calibration(self.calibration),
            thresholds=self.thresholds,
            curves=list(map(_deserialize_curve, self.curves)),
            positive_index=self.positive_index,
            smoother=ViterbiSmoother(smoother.mean_durations, smoother.step) if smoother else None,
        )


@register_task("multi-label classifier", MultiLabelTask)
class StoredMultiLabelTask(StoredTask):
    """A `MultiLabelTask`."""

    target_names: list[Any]
    context: StoredContext
    classes: list[list[Any]]
    calibrations: list[StoredCalibration]
    thresholds: list[float] | None
    curves: list[StoredCurve]

    @classmethod
    def from_task(cls, task: MultiLabelTask) -> Self:
        """Return the stored form of `task`."""
        return cls(
            target_names=task.target_names,
            context=serialize_context(task.context),
            classes=task.classes.tolist(),
            calibrations=list(map(_serialize_calibration, task.calibrations)),
            thresholds=task.thresholds,
            curves=list(map(_serialize_curve, task.curves)),
        )

    def to_task(self) -> MultiLabelTask:
        """Return the fitted task."""
        return MultiLabelTask(
            target_names=self.target_names,
            context=deserialize_context(self.context),
            classes=make_class_pairs(self.classes),
            calibrations=list(map(_deserialize_calibration, self.calibrations)),
            thresholds=self.thresholds,
            curves=list(map(_deserialize_curve, self.curves)),
        )


class StoredExtrapolation(StoredArrays):
    """A `LinearExtrapolation`."""

    lower: list[float]
    upper: list[float]
    slopes: list[list[float]]
    is_rank: list[bool]


class StoredConformalQuantiles(StoredArrays):
    """A `ConformalQuantiles`."""

    variates: list[int]
    lower: list[float]
    upper: list[float]
    coefficients: list[float]
    intercept: float
    levels: list[float]
    scores: list[float]
    score_std: float
    sample_size: int


@register_task("regressor", RegressionTask)
class StoredRegressionTask(StoredTask):
    """A `RegressionTask`."""

    target_names: list[Any]
    context: StoredContext
    target_shape: list[int]
    target_scaler: StoredScaler
    num_variates: int
    extrapolation: StoredExtrapolation | None
    conformal_quantiles: list[StoredConformalQuantiles]

    @classmethod
    def from_task(cls, task: RegressionTask) -> Self:
        """Return the stored form of `task`."""
        extrapolation = task.extrapolation
        return cls(
            target_names=task.target_names,
            context=serialize_context(task.context),
            target_shape=task.target_shape,
            target_scaler=StoredScaler.from_scaler(task.target_scaler),
            num_variates=task.num_variates,
            extrapolation=StoredExtrapolation.from_arrays(extrapolation) if extrapolation else None,
            conformal_quantiles=list(map(StoredConformalQuantiles.from_arrays, task.conformal_quantiles)),
        )

    def to_task(self) -> RegressionTask:
        """Return the fitted task."""
        extrapolation = self.extrapolation
        task = RegressionTask(
            target_names=self.target_names,
            context=deserialize_context(self.context),
            target_shape=self.target_shape,
            num_variates=self.num_variates,
            extrapolation=LinearExtrapolation(**extrapolation.to_arrays()) if extrapolation else None,
            conformal_quantiles=[ConformalQuantiles(**item.to_arrays()) for item in self.conformal_quantiles],
        )
        task.target_scaler = self.target_scaler.to_scaler()
        return task


def serialize_context(context: ContextPolicy) -> StoredContext:
    """Return the stored form of a context policy."""
    origin = StoredTimeOrigin(**asdict(context.origin)) if context.origin else None
    match context:
        case FullSequence():
            return StoredFullSequence()
        case Prefix():
            return StoredPrefix(origin=origin)
        case CausalSequence():
            return StoredCausalSequence(context_points=context.context_points, origin=origin)
        case Interval():
            return StoredInterval(window=context.window, split_intervals=context.split_intervals)
    raise TypeError(f"{type(context).__name__} has no stored schema.")


def deserialize_context(stored: StoredContext) -> ContextPolicy:
    """Return the policy that `serialize_context` stored."""
    match stored:
        case StoredFullSequence():
            return FullSequence()
        case StoredPrefix():
            return Prefix(origin=_deserialize_origin(stored.origin))
        case StoredCausalSequence():
            return CausalSequence(stored.context_points, origin=_deserialize_origin(stored.origin))
        case StoredInterval():
            return Interval(stored.window, stored.split_intervals)


def _deserialize_origin(stored: StoredTimeOrigin | None) -> TimeOrigin | None:
    return TimeOrigin(**stored.model_dump()) if stored else None


def _serialize_calibration(calibration: Calibration) -> StoredCalibration:
    return StoredCalibration(scale=calibration.scale, bias=calibration.bias, loss=calibration.loss)


def _deserialize_calibration(stored: StoredCalibration) -> Calibration:
    return Calibration(stored.scale, stored.bias, stored.loss)


def _serialize_curve(curve: OperatingCurve) -> StoredCurve:
    return StoredCurve(
        thresholds=curve.thresholds,
        true_positives=curve.hits,
        false_positives=curve.false_alerts,
        effective_positives=curve.positives,
    )


def _deserialize_curve(stored: StoredCurve) -> OperatingCurve:
    return OperatingCurve(
        stored.thresholds, stored.true_positives, stored.false_positives, stored.effective_positives
    )
