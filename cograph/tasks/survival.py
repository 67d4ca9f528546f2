"""Time to an event, with right censoring, delayed entry and competing risks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Batch, HeteroData

from cograph.config import Overrides, Recipe
from cograph.data import POINT, QUERY, Excerpts, Observations, Points, QueryTimes
from cograph.data.excerpts import get_query_times
from cograph.data.labeled import LabeledDataset
from cograph.data.points import split_into_chunks
from cograph.diagnostics import check_target_leakage
from cograph.errors import InputError
from cograph.metrics import Evaluation
from cograph.nn.builders import Head, Network, build_head
from cograph.nn.hazard import (
    LINEAR_BASIS_SIZE,
    NETWORK_BASIS_SIZE,
    HazardModel,
    HistoryClock,
    expand_basis,
    get_summary_priors,
    summarize_history,
)
from cograph.postprocessing.cox import CoxRegression, get_event_weights
from cograph.postprocessing.hazard_calibration import HeldOutRows, calibrate_hazards, count_events
from cograph.postprocessing.hazards import (
    compute_exposure,
    compute_incidence,
    compute_mean_time,
    compute_median_time,
)
from cograph.postprocessing.out_of_fold import OutOfFoldPredictions
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.preprocessing.labels import make_labeled_dataset
from cograph.preprocessing.outcomes import OutcomeEncoder, convert_outcomes
from cograph.sampling.batch_source import ObservationBatchSource
from cograph.sampling.context import CausalSequence
from cograph.sampling.landmarks import estimate_visit_schedule, sample_landmarks
from cograph.tasks.base import ValidationResults
from cograph.tasks.supervised import AffineMap, SupervisedTask
from cograph.tasks.survival_evaluation import (
    EvaluationPlan,
    build_risk_table,
    choose_horizons,
    format_horizon,
)

# The mean number of landmarks of a subject is a total divided by the number of subjects, within limits.
TRAINING_LANDMARK_COUNT = 8_000
EVALUATION_LANDMARK_COUNT = 4_000
LANDMARKS_PER_SUBJECT = (4, 64)
MAX_SUMMARY_CELLS = 40_000_000  # landmarks times summaries in the fit of the linear model
MAX_BATCH_POINTS = 50_000
MAX_LOG_EXPECTED_EVENTS = 4.0  # in one bin; beyond it the loss grows linearly
MAX_LOG_HAZARD = 80.0  # in absolute value


class ValidatedLandmarks(NamedTuple):
    """The landmarks that a fit validated on, and their out-of-fold hazards."""

    rows: np.ndarray  # the index of each landmark's subject in the validation data
    time: np.ndarray
    y: np.ndarray
    hazards: np.ndarray


@dataclass
class SurvivalInputs(PreprocessedDataset):
    """Batches with the attribute `clock`, which restores the time of the study that rebasing removes."""

    has_study_time: bool = False

    def scale_points(self, points: Points, origin: np.ndarray) -> tuple[Points, dict[str, Tensor]]:
        """Add `clock` to the attributes of `PreprocessedDataset.scale_points`."""
        scaled_points, attributes = super().scale_points(points, origin)
        factor = np.full(len(origin), float(self.has_study_time))
        clock = np.column_stack([factor * origin / self.preprocessor.time_scaler.time_scale, factor])
        return scaled_points, attributes | {"clock": torch.from_numpy(clock)}


@dataclass(kw_only=True)
class SurvivalTask(SupervisedTask):
    """A penalised linear model of the log hazards after each landmark, which the network corrects.

    A label is a subject, whose `y` is its cause, its end of follow-up and its entry. Its contexts are its
    landmarks, whose `y` is the time until that end, and the cause. A prediction is `[causes, bins]` hazards.

    Attributes:
        encoder: The causes, and where follow-up starts.
        time_kind: That of the training data.
        horizons: The ascending durations at which risks are reported.
        edges: `[bins + 1]` the durations between which the hazards are constant.
        hazard_model: The linear model, and the weight of the network's correction.
        validated: The result of the fit's validation, which is not stored.
    """

    encoder: OutcomeEncoder
    time_kind: str
    horizons: list[float] = field(default_factory=list)
    edges: np.ndarray = field(default_factory=lambda: np.zeros(1))
    hazard_model: HazardModel = field(default=None)  # type: ignore[assignment]  # from `fit_target_spec`
    validated: ValidatedLandmarks | None = None
    # The outcomes and out-of-fold linear scores of the training rows, until the calibration has used them.
    _cross_validated: tuple[np.ndarray, np.ndarray] | None = None

    name: ClassVar[str] = "survival model"
    kind: ClassVar[str] = "survival"
    is_classification: ClassVar[bool] = False

    @classmethod
    def from_labels(cls, dataset: LabeledDataset, target_names: list[Any], censored: Any = None) -> Self:
        """Return a task for the causes in the labels, which are not yet encoded."""
        encoder = OutcomeEncoder.fit(dataset, str(target_names[0]) if target_names else "event", censored)
        return cls(target_names=target_names, encoder=encoder, time_kind=dataset.data.time_kind)

    @property
    def output_names(self) -> list[str]:
        """The causes. A single one that is written as a flag has the name of the event column."""
        causes = self.encoder.causes
        if len(causes) == 1 and causes[0].isdigit():
            return [str(self.target_names[0]) if self.target_names and causes == ["1"] else "event"]
        return causes

    @property
    def horizon_labels(self) -> list[str]:
        """The horizons as text."""
        return [format_horizon(horizon, self.time_kind) for horizon in self.horizons]

    # The data.

    def create_dataset(
        self, data: Observations, y: Any = None, sample_weight: Any = None, empty: str | None = None
    ) -> LabeledDataset:
        """Return the subjects or queries that are at risk, with their encoded outcomes."""
        return self.encoder.encode(make_labeled_dataset(data, convert_outcomes(y), empty, sample_weight))

    def fit_context(self, dataset: LabeledDataset, window: float | None) -> None:
        """Select the causal policy and the default horizons from the landmarks of the encoded subjects."""
        if window:
            raise InputError("window is for labels over intervals, so a survival model takes none.")
        if len(np.unique(dataset.data.rows[dataset.y[:, 0] > 0])) < 2:
            raise InputError("A survival model needs at least two subjects with an event during follow-up.")
        landmarks = _expand_landmarks(dataset, TRAINING_LANDMARK_COUNT)
        self.context = CausalSequence.fit(landmarks.data)
        self.horizons = choose_horizons(landmarks.y, self.time_kind)

    def select_contexts(self, dataset: LabeledDataset) -> LabeledDataset:
        """Return a row for each landmark."""
        return super().select_contexts(_expand_landmarks(dataset, TRAINING_LANDMARK_COUNT))

    def plan_evaluation(self, subjects: LabeledDataset) -> EvaluationPlan:
        """Return the landmarks at which the encoded `subjects` are scored."""
        if not len(subjects):
            raise InputError("There are no observations to score.")
        landmarks = _expand_landmarks(subjects, EVALUATION_LANDMARK_COUNT)
        return EvaluationPlan(subjects, landmarks, self.horizons, self.output_names)

    def resolve_recipe(self, preset: Recipe, overrides: Overrides, is_sparse: bool) -> Recipe:
        """Return the recipe of labels in time, with the overrides of this task applied last."""
        recipe = preset.resolve_task(*self.context.get_recipe_keys(self.kind, is_sparse), self.kind)
        # A spliced history would not be the one that the linear model's expected events are of.
        return recipe.replace(**overrides | self.context.get_required_settings() | {"splice": 0.0})

    def get_strata(self, dataset: LabeledDataset) -> np.ndarray:
        """Return a single stratum, since oversampling events would bias the hazards."""
        return np.zeros(len(dataset), np.int64)

    def preprocess(self, preprocessor: Preprocessor, data: Observations) -> SurvivalInputs:
        """Return `data` with its queries and the time of the study."""
        inputs = super().preprocess(preprocessor, data)
        return SurvivalInputs(**vars(inputs), has_study_time=self.encoder.has_study_time)

    def inspect_dataset(self, inputs: PreprocessedDataset, dataset: LabeledDataset) -> None:
        """Raise or warn if an input at a subject's first landmark reveals its cause or its event time."""
        _, first_rows = np.unique(dataset.data.rows, return_index=True)
        subjects = dataset[first_rows]
        subject_inputs = inputs.preprocessor.transform(subjects.data)
        duration, cause = subjects.y.T
        check_target_leakage(subject_inputs, cause, is_classification=True)
        check_target_leakage(
            subject_inputs, duration + get_query_times(subjects.data).time, is_classification=False
        )

    # Training.

    def fit_target_spec(self, inputs: PreprocessedDataset, dataset: LabeledDataset) -> None:
        """Fit the bins and the linear model."""
        preprocessor = inputs.preprocessor
        num_variates = len(preprocessor.variates)
        clock = _fit_clock(inputs, dataset)
        priors = get_summary_priors(num_variates, len(preprocessor.static_encoder.feature_columns))
        stride = -(-len(dataset) * len(priors.scales) // MAX_SUMMARY_CELLS)
        rows = np.arange(0, len(dataset), stride)
        batches = _iter_batches(inputs)
        summaries = _take_every((summarize_history(batch, num_variates, clock) for batch in batches), stride)
        assert dataset.groups is not None
        cox = CoxRegression(priors, LINEAR_BASIS_SIZE).fit(
            summaries,
            dataset.y[rows],
            dataset.groups[rows],
            len(self.output_names),
            dataset.weight[rows],
            dataset.data.rows[rows],
        )
        self.edges = cox.edges
        self._cross_validated = (dataset.y, cox.out_of_fold_scores)
        self.hazard_model = HazardModel(
            num_variates,
            clock,
            bounds=torch.from_numpy(cox.bounds),
            coefficients=torch.from_numpy(cox.coefficients).flatten(1),
            log_baseline=torch.from_numpy(cox.log_baseline),
            linear_weight=torch.ones(len(cox.edges) - 1),
            network_weight=torch.zeros(1),
        )

    def encode_targets(self, dataset: LabeledDataset) -> Tensor:
        """Return the `[Q, 2]` durations and causes."""
        return torch.from_numpy(dataset.y)

    def create_training_source(
        self, inputs: PreprocessedDataset, dataset: LabeledDataset
    ) -> ObservationBatchSource:
        """Return the examples. Their `y` is `[Q, 2, causes, bins]` expected and observed events."""
        scores = torch.from_numpy(self._compute_linear_scores(inputs))
        hazards = (self.hazard_model.log_baseline + scores).double().exp()
        expected_events = hazards * torch.from_numpy(compute_exposure(dataset.y[:, 0], self.edges)).unsqueeze(
            1
        )
        events = torch.from_numpy(count_events(dataset.y, self.edges, len(self.output_names)))
        y = torch.stack([expected_events.float(), events], dim=1)
        return ObservationBatchSource(inputs, y, torch.tensor(dataset.weight, dtype=torch.float32))

    def create_head(self, preprocessor: Preprocessor, recipe: Recipe, in_channels: int) -> Head:
        """Return a head with the coefficients of each cause's correction."""
        out_channels = len(self.output_names) * NETWORK_BASIS_SIZE
        static_channels = len(preprocessor.static_encoder.feature_columns)
        return build_head(recipe, len(preprocessor.variates), in_channels, out_channels, static_channels)

    def compute_loss(self, outputs: Tensor, y: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """Return half the Poisson deviance: the piecewise exponential likelihood, up to a constant."""
        expected_events, events = y.unbind(1)
        log_rate = expected_events.clamp(min=1e-30).log() + expand_basis(outputs, y.size(3))
        rate = log_rate.clamp(max=MAX_LOG_EXPECTED_EVENTS).exp() * (
            1 + F.relu(log_rate - MAX_LOG_EXPECTED_EVENTS)
        )
        return (rate - events * (log_rate + 1)).sum(dim=(2, 3))

    # Post-processing.

    def fit_member_weights(
        self, out_of_fold: OutOfFoldPredictions, recipe: Recipe, groups: np.ndarray | None
    ) -> np.ndarray:
        """Keep the members equal. There are few events, and they decide the weight of the whole network."""
        return out_of_fold.member_weights

    def fit_postprocessor(self, validation: ValidationResults) -> np.ndarray:
        """Weight the linear model and the network, and return each validation subject's first prediction."""
        rows = validation.out_of_fold.rows
        landmarks = validation.dataset[rows]
        # A continued model keeps its linear model, which was not fitted to these rows.
        training_y, linear_scores = self._cross_validated or (np.zeros(0), np.zeros(0))
        self._cross_validated = None
        if not (len(linear_scores) == len(training_y) and np.array_equal(training_y, validation.dataset.y)):
            linear_scores = self._compute_linear_scores(validation.source.inputs)
        linear_scores = linear_scores[rows]
        outputs = validation.out_of_fold.pool_outputs().outputs
        if len(rows):
            weight = get_event_weights(landmarks.y, landmarks.data.rows, landmarks.weight)
            calibrate_hazards(
                self.hazard_model, self.edges, HeldOutRows(landmarks.y, weight, linear_scores, outputs)
            )
        log_hazards = self.hazard_model.combine_terms(
            torch.from_numpy(linear_scores), torch.from_numpy(outputs)
        )
        hazards = self.decode_outputs(log_hazards.flatten(1).numpy())
        self.validated = ValidatedLandmarks(
            landmarks.label_index, get_query_times(landmarks.data).time, landmarks.y, hazards
        )
        return hazards[np.unique(landmarks.label_index, return_index=True)[1]]

    # Prediction.

    def compute_outputs(self, network: Network, batch: HeteroData) -> Tensor:
        """Return the `[Q, causes * bins]` log hazards."""
        return self.hazard_model(network(batch), batch)

    def get_output_map(self) -> AffineMap:
        """Raise `InputError`, since the network's outputs are only a part of the prediction."""
        raise InputError("A survival model's network only corrects a linear model. Use the model's explain.")

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the `[Q, causes, bins]` hazards."""
        hazards = np.exp(outputs.astype(np.float64).clip(-MAX_LOG_HAZARD, MAX_LOG_HAZARD))
        return hazards.reshape(len(outputs), len(self.output_names), len(self.edges) - 1)

    def predict_targets(self, predictions: np.ndarray) -> np.ndarray:
        """Return the `[Q]` risk of any event within the longest horizon."""
        return (
            compute_incidence(predictions, self.edges, np.array(self.horizons[-1:]))
            .sum(axis=(1, 2))
            .clip(max=1)
        )

    def build_table(self, predictions: np.ndarray) -> pd.DataFrame:
        """Return the risks at the horizons, and the median and the restricted mean time until any event."""
        risk = compute_incidence(predictions, self.edges, np.array(self.horizons))
        table = build_risk_table(risk, self.horizon_labels, self.output_names)
        unit, suffix = (1, "time") if self.time_kind == "number" else (86_400, "days")
        table[f"median_{suffix}"] = compute_median_time(predictions, self.edges) / unit
        table[f"mean_{suffix}"] = compute_mean_time(predictions, self.edges) / unit
        return table

    def compute_score(self, dataset: LabeledDataset, predictions: np.ndarray) -> float:
        """Return the concordance at the landmarks `dataset`, averaged over the causes that occur."""
        plan = EvaluationPlan(dataset, dataset, self.horizons[-1:], self.output_names)
        scorer = plan.create_scorer(
            compute_incidence(predictions, self.edges, plan.times), np.arange(len(dataset))
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = scorer(dataset.weight[:, None])
        return float(pd.Series([scores[name, "concordance"].item() for name in self.output_names]).mean())

    def evaluate(self, dataset: LabeledDataset, predictions: np.ndarray, clusters: np.ndarray) -> Evaluation:
        """Return the scores of the hazards `predictions` at the landmarks `dataset`."""
        plan = EvaluationPlan(dataset, dataset, self.horizons, self.output_names)
        return plan.evaluate(compute_incidence(predictions, self.edges, plan.times), clusters)

    # Explanations.

    def select_explained_output(self, outputs: Tensor, output_index: Tensor) -> Tensor:
        """Return the logarithm of a cause's cumulative hazard within the longest horizon."""
        exposure = outputs.new_tensor(compute_exposure(np.array(self.horizons[-1:]), self.edges))
        log_hazards = outputs.unflatten(1, (len(self.output_names), -1))
        return (log_hazards + exposure.log()).logsumexp(dim=2).gather(1, output_index).squeeze(1)

    def get_explanation_map(self) -> AffineMap:
        """Return the identity."""
        return AffineMap(np.ones(len(self.output_names)), np.zeros(len(self.output_names)))

    @property
    def explanation_titles(self) -> list[str]:
        """The explained quantity of each cause."""
        return [
            f"log cumulative hazard of {name} within {self.horizon_labels[-1]}" for name in self.output_names
        ]

    def _compute_linear_scores(self, inputs: PreprocessedDataset) -> np.ndarray:
        """Return the `[Q, causes, bins]` linear predictor at the queries of `inputs`."""
        model = self.hazard_model
        scores = [torch.zeros(0, *model.log_baseline.shape)]
        for batch in _iter_batches(inputs):
            summaries = summarize_history(batch, model.num_variates, model.clock)
            scores.append(model.compute_linear_scores(summaries))
        return torch.cat(scores).numpy()


def select_entry_landmarks(subjects: LabeledDataset) -> LabeledDataset:
    """Return one landmark for each of the encoded `subjects`, at its entry."""
    return _select_landmarks(subjects, QueryTimes(np.arange(len(subjects)), subjects.y[:, 2]))


def _expand_landmarks(subjects: LabeledDataset, total_count: int) -> LabeledDataset:
    """Return a row for each landmark. Rows that are the user's own queries stay as they are."""
    if not len(subjects) or subjects.data.query_times is not None:
        return select_entry_landmarks(subjects)
    _, end, entry = subjects.y.T
    count = np.clip(total_count / len(subjects), *LANDMARKS_PER_SUBJECT)
    return _select_landmarks(subjects, sample_landmarks(subjects.data, entry, end, count))


def _select_landmarks(subjects: LabeledDataset, landmarks: QueryTimes) -> LabeledDataset:
    dataset = subjects.with_data(Excerpts(subjects.data, landmarks), landmarks.observation)
    cause, end, _ = dataset.y.T
    groups = dataset.data.rows if dataset.groups is None else dataset.groups
    return replace(dataset, y=np.column_stack([end - landmarks.time, cause]), groups=groups)


def _fit_clock(inputs: PreprocessedDataset, landmarks: LabeledDataset) -> HistoryClock:
    """Return the time scales of the training data. A visit is a time at which a subject has any reading."""
    duration, cause = landmarks.y.T
    typical_duration = np.median(duration[cause > 0] if cause.any() else duration)
    visit_times = []
    spans = []
    for batch in _iter_batches(inputs):
        offset = batch.clock[:, 0]
        points = batch[POINT]
        queries = batch[QUERY]
        query_times = pd.Series(queries.time + offset[queries.batch]).groupby(queries.batch.numpy())
        span = query_times.agg(["min", "max"]).to_numpy()
        graph_index = points.batch.numpy()
        time = (points.time + offset[points.batch]).numpy()
        is_visit = (np.diff(time, prepend=np.nan) != 0) | (np.diff(graph_index, prepend=-1) != 0)
        visit_times.append(time[is_visit & (time >= span[graph_index, 0])])
        spans.append(span)
    schedule, visit_count = estimate_visit_schedule(np.concatenate(visit_times), *np.concatenate(spans).T)
    time_scale = inputs.preprocessor.time_scaler.time_scale
    return HistoryClock(float(typical_duration / time_scale), torch.from_numpy(schedule), visit_count)


def _iter_batches(inputs: PreprocessedDataset) -> Iterator[Batch]:
    if len(inputs.data):
        for indices in split_into_chunks(ObservationBatchSource(inputs).sizes, MAX_BATCH_POINTS):
            yield inputs.build_batch(indices)


def _take_every(chunks: Iterable[Tensor], stride: int) -> np.ndarray:
    """Return every `stride`-th row of the concatenated `chunks`, without holding the others."""
    parts = []
    row_count = 0
    for chunk in chunks:
        parts.append(chunk[-row_count % stride :: stride].clone())
        row_count += len(chunk)
    return torch.cat(parts).numpy()
