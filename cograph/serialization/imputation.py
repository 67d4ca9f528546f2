"""The stored schema of the imputation task."""

from dataclasses import asdict
from typing import Self

import numpy as np

from cograph.postprocessing.anomalies import AnomalyScoreCalibrator, TailDistributions
from cograph.postprocessing.faults import (
    FaultDetector,
    RegressionReference,
    ResidualBaseline,
    SeasonalReference,
)
from cograph.postprocessing.segment_baseline import SegmentBaseline
from cograph.serialization.base import StoredModel
from cograph.serialization.self_supervised import StoredSelfSupervisedTask
from cograph.serialization.tasks import register_task
from cograph.tasks.imputation import ImputationTask


class StoredTails(StoredModel):
    """A `TailDistributions`."""

    quantiles: list[list[float]]
    max_surprisal: float

    @classmethod
    def from_tails(cls, tails: TailDistributions) -> Self:
        """Return the stored form of `tails`."""
        return cls(quantiles=tails.quantiles.tolist(), max_surprisal=tails.max_surprisal)

    def to_tails(self) -> TailDistributions:
        """Return the runtime object."""
        return TailDistributions(np.array(self.quantiles), self.max_surprisal)


class StoredVariateTails(StoredModel):
    """An entry of `AnomalyScoreCalibrator.variate_tails`."""

    name_index: int
    tails: StoredTails


class StoredSegmentBaseline(StoredModel):
    """A `SegmentBaseline`."""

    center: float
    std: float
    scales: list[float]
    drift_margin: float
    sample_size: float
    step_scale: float

    def to_baseline(self) -> SegmentBaseline:
        """Return the runtime object."""
        return SegmentBaseline(
            self.center, self.std, self.scales, self.drift_margin, self.sample_size, self.step_scale
        )


class StoredResidualBaseline(StoredModel):
    """A `ResidualBaseline`."""

    level: StoredSegmentBaseline
    noise: StoredSegmentBaseline
    mean_roughness: float
    max_time_span: float

    def to_baseline(self) -> ResidualBaseline:
        """Return the runtime object."""
        return ResidualBaseline(
            self.level.to_baseline(), self.noise.to_baseline(), self.mean_roughness, self.max_time_span
        )


class StoredSeasonalReference(StoredModel):
    """A `SeasonalReference`."""

    period: float
    means: list[float]
    baseline: StoredResidualBaseline

    def to_reference(self) -> SeasonalReference:
        """Return the runtime object."""
        return SeasonalReference(self.period, self.means, self.baseline.to_baseline())


class StoredRegressionReference(StoredModel):
    """A `RegressionReference`."""

    regressors: list[int]
    coefficients: list[float]
    prediction_range: list[float]
    baseline: StoredResidualBaseline

    def to_reference(self) -> RegressionReference:
        """Return the runtime object."""
        return RegressionReference(
            self.regressors, self.coefficients, self.prediction_range, self.baseline.to_baseline()
        )


class StoredFaultReferences(StoredModel):
    """The references of one variate in a `FaultDetector`."""

    variate: int
    seasonal: StoredSeasonalReference
    regression: StoredRegressionReference | None

    @classmethod
    def from_detector(cls, detector: FaultDetector, variate: int) -> Self:
        """Return the stored form of the references of `variate`."""
        regression = detector.regressions.get(variate)
        return cls(
            variate=variate,
            seasonal=StoredSeasonalReference(**asdict(detector.seasonal[variate])),
            regression=StoredRegressionReference(**asdict(regression)) if regression else None,
        )


class StoredAnomalyCalibrator(StoredModel):
    """An `AnomalyScoreCalibrator` and a `FaultDetector`."""

    run_surprisal: list[list[float]]
    pooled_tails: StoredTails
    variate_tails: list[StoredVariateTails]
    fault_references: list[StoredFaultReferences]


@register_task("imputer", ImputationTask)
class StoredImputationTask(StoredSelfSupervisedTask):
    """A fitted `ImputationTask`."""

    anomaly_calibrator: StoredAnomalyCalibrator
    reference_variates: list[int] | None

    @classmethod
    def from_task(cls, task: ImputationTask) -> Self:
        """Return the stored form of `task`."""
        calibrator = task.anomaly_calibrator
        detector = task.fault_detector
        stored = StoredAnomalyCalibrator(
            run_surprisal=calibrator.run_surprisal.tolist(),
            pooled_tails=StoredTails.from_tails(calibrator.pooled_tails),
            variate_tails=[
                StoredVariateTails(name_index=name_index, tails=StoredTails.from_tails(tails))
                for name_index, tails in calibrator.variate_tails.items()
            ],
            fault_references=[
                StoredFaultReferences.from_detector(detector, variate) for variate in detector.seasonal
            ],
        )
        return cls(
            **cls._get_shared_fields(task),
            anomaly_calibrator=stored,
            reference_variates=task.reference_variates,
        )

    def to_task(self) -> ImputationTask:
        """Return the fitted task."""
        task = ImputationTask()
        self._set_shared_attributes(task)
        task.reference_variates = self.reference_variates
        stored = self.anomaly_calibrator
        task.anomaly_calibrator = AnomalyScoreCalibrator(
            run_surprisal=np.array(stored.run_surprisal),
            pooled_tails=stored.pooled_tails.to_tails(),
            variate_tails={entry.name_index: entry.tails.to_tails() for entry in stored.variate_tails},
        )
        entries = stored.fault_references
        task.fault_detector = FaultDetector(
            seasonal={entry.variate: entry.seasonal.to_reference() for entry in entries},
            regressions={
                entry.variate: entry.regression.to_reference() for entry in entries if entry.regression
            },
        )
        return task
