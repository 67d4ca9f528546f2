"""The horizons at which a survival model is reported, and its scores at landmarks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cograph.data.labeled import LabeledDataset
from cograph.errors import InputError
from cograph.metrics import Evaluation
from cograph.metrics.bootstrap import Scorer, bootstrap_scores
from cograph.metrics.confidence_intervals import SampleSizes
from cograph.metrics.survival import CensoredSample, make_survival_scorer

DEFAULT_HORIZON_LEVELS = (0.25, 0.5, 0.75)  # quantiles of the time from a landmark until an event
BRIER_STEP_COUNT = 20
SECONDS_BY_UNIT = {"d": 86_400, "h": 3_600, "min": 60, "s": 1}


def choose_horizons(y: np.ndarray, time_kind: str) -> list[float]:
    """Return up to three round durations, for the `[Q, 2]` durations and causes of landmarks."""
    duration, cause = y.T
    horizons = set()
    for quantile in np.quantile(duration[cause > 0] if cause.any() else duration, DEFAULT_HORIZON_LEVELS):
        units = [1] if time_kind == "number" else SECONDS_BY_UNIT.values()
        unit = next((seconds for seconds in units if seconds <= quantile), 1)
        horizons.add(min(unit * float(f"{quantile / unit:.1g}"), float(duration.max())))
    return sorted(horizons)


def format_horizon(horizon: float, time_kind: str) -> str:
    """Format a duration as a number, or for dates and elapsed times in the largest unit that divides it."""
    if time_kind == "number":
        return f"{horizon:.12g}"
    unit = next((unit for unit, seconds in SECONDS_BY_UNIT.items() if horizon % seconds == 0), "s")
    return f"{horizon / SECONDS_BY_UNIT[unit]:.12g}{unit}"


def build_risk_table(risk: np.ndarray, labels: list[str], cause_names: list[str]) -> pd.DataFrame:
    """Name `[Q, causes, H]` risks: `risk_<horizon>`, and for several causes `risk_<horizon>_<cause>`."""
    columns = {
        f"risk_{label}": risk[..., index].sum(axis=1).clip(max=1) for index, label in enumerate(labels)
    }
    if len(cause_names) > 1:
        columns |= {
            f"risk_{label}_{name}": risk[:, cause_index, index]
            for cause_index, name in enumerate(cause_names)
            for index, label in enumerate(labels)
        }
    return pd.DataFrame(columns)


@dataclass
class EvaluationPlan:
    """The landmarks and the horizons at which any model's risks are scored.

    Attributes:
        subjects: A row for each subject, whose `y` is the cause, the end of follow-up and the entry.
        landmarks: A row for each landmark, whose `y` is the time until that end, and the cause.
        horizons: The ascending durations at which risks are reported.
        cause_names: The name of each cause.
    """

    subjects: LabeledDataset
    landmarks: LabeledDataset
    horizons: list[float]
    cause_names: list[str]

    @cached_property
    def times(self) -> np.ndarray:
        """The `[T]` durations at which the scores need risks: the horizons, and a grid up to the longest."""
        return np.union1d(np.linspace(0, self.horizons[-1], BRIER_STEP_COUNT + 1), self.horizons)

    @property
    def horizon_labels(self) -> list[str]:
        """The horizons as text."""
        return [format_horizon(horizon, self.landmarks.data.time_kind) for horizon in self.horizons]

    def create_scorer(self, risk: np.ndarray, cluster_index: np.ndarray) -> Scorer:
        """Return the scorer of the `[Q, causes, T]` risks at `times`."""
        expected_shape = (len(self.landmarks), len(self.cause_names), len(self.times))
        if risk.shape != expected_shape:
            raise InputError(f"The risks must have the shape {list(expected_shape)}; got {list(risk.shape)}.")
        horizons = dict(zip(self.horizon_labels, self.horizons, strict=True))
        return make_survival_scorer(
            self.landmarks.y, risk, self.times, horizons, self.cause_names, cluster_index
        )

    def evaluate(self, risk: np.ndarray, cluster_index: np.ndarray) -> Evaluation:
        """Score the `[Q, causes, T]` risks at `times`, with intervals from resampling the clusters."""
        y = self.landmarks.y
        sample = CensoredSample(y)
        causes = range(1, len(self.cause_names) + 1)
        incidence = np.array([sample.estimate_incidence(cause, self.times) for cause in causes])
        scores = bootstrap_scores(
            self.create_scorer(risk, cluster_index),
            self.create_scorer(np.broadcast_to(incidence, risk.shape), cluster_index),
            cluster_index,
            self._count_cases(cluster_index),
        )
        subject_count = len(np.unique(self.landmarks.data.rows))
        notes = [
            f"The scores pool {len(y):,} prediction times of {subject_count:,} subjects at risk. The "
            f"concordance and the Brier score cover the next {self.horizon_labels[-1]}."
        ]
        for label, horizon in zip(self.horizon_labels, self.horizons, strict=True):
            if horizon > sample.max_time:
                scores.loc[scores["score"] == f"mean risk at {label}", "baseline"] = np.nan
                notes.append(f"No follow-up in this data lasts {label}, so that horizon cannot be scored.")
        estimator_name = "Kaplan-Meier" if len(causes) == 1 else "Aalen-Johansen"
        return Evaluation(
            kind="survival",
            scores=scores,
            baseline=f"the {estimator_name} risk of this data",
            names=self.cause_names,
            truth=y,
            predicted=risk[..., self.times.searchsorted(self.horizons)],
            horizons=dict(zip(self.horizon_labels, self.horizons, strict=True)),
            clusters=cluster_index,
            notes=notes,
        )

    def build_table(self, risk: np.ndarray) -> pd.DataFrame:
        """Return the risks at the horizons, from the `[Q, causes, T]` risks at `times`."""
        horizon_risk = risk[..., self.times.searchsorted(self.horizons)]
        return build_risk_table(horizon_risk, self.horizon_labels, self.cause_names)

    def _count_cases(self, cluster_index: np.ndarray) -> SampleSizes:
        """Return the number of clusters with an event within its horizon, for each score of the ranking."""
        duration, cause = self.landmarks.y.T
        horizons = {
            f"AUROC at {label}": horizon
            for label, horizon in zip(self.horizon_labels, self.horizons, strict=True)
        }
        horizons["concordance"] = self.horizons[-1]
        return {
            (name, score): len(np.unique(cluster_index[(cause == code) & (duration <= horizon)]))
            for code, name in enumerate(self.cause_names, start=1)
            for score, horizon in horizons.items()
        }
