"""Regression of one or several targets."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data.labeled import LabeledDataset
from cograph.errors import InputError, format_names
from cograph.features.support import LOW_QUANTILE_LEVEL
from cograph.metrics import Evaluation, score_regression
from cograph.model_selection.resampling import assign_label_clusters
from cograph.nn.builders import Network
from cograph.postprocessing.conformal import MIN_ROWS, ConformalQuantiles
from cograph.postprocessing.linear_extrapolation import LinearExtrapolation
from cograph.postprocessing.row_summaries import RowSummaries, summarize_rows, summarize_sample
from cograph.preprocessing import PreprocessedDataset, Scaler
from cograph.sampling.context import CausalSequence
from cograph.tasks.base import ValidationResults
from cograph.tasks.supervised import AffineMap, SupervisedTask, get_target_columns

HUBER_DELTA = 5.0  # in standard deviations, so that one extreme target cannot dominate the loss


@dataclass(kw_only=True)
class RegressionTask(SupervisedTask):
    """The network predicts standardised targets.

    Attributes:
        target_shape: The shape of one row of `y`: `[]` or `[targets]`.
        target_scaler: The standardisation of the targets, which `fit_target_spec` learns.
        num_variates: The number of the network's variates.
        extrapolation: The continuation beyond the training range of the inputs. Formats 1 to 3 have none.
        conformal_quantiles: The distribution of each target's residual, if there was enough validation data.
    """

    target_shape: list[int]
    target_scaler: Scaler = field(init=False)
    num_variates: int = 0
    extrapolation: LinearExtrapolation | None = None
    conformal_quantiles: list[ConformalQuantiles] = field(default_factory=list)

    name: ClassVar[str] = "regressor"
    kind: ClassVar[str] = "regressor"
    is_classification: ClassVar[bool] = False

    @classmethod
    def from_labels(cls, dataset: LabeledDataset, target_names: list[Any]) -> Self:
        """Return a task for the shape of the targets, which must be finite numbers."""
        task = cls(target_names=target_names, target_shape=list(dataset.y.shape[1:]))
        if len(dataset.y) < 2 or not task._parse_targets(dataset).size:
            raise InputError("A regressor needs at least two observations and one target.")
        return task

    @property
    def output_names(self) -> list[str]:
        """The names of the targets."""
        return self.get_column_names(int(np.prod(self.target_shape)))

    def get_strata(self, dataset: LabeledDataset) -> np.ndarray:
        """Return a single stratum."""
        return np.zeros(len(dataset.y), np.int64)

    def fit_target_spec(self, inputs: PreprocessedDataset, dataset: LabeledDataset) -> None:
        """Learn the targets' scaling, and their linear dependence on the inputs."""
        self.target_scaler = Scaler.fit(self._parse_targets(dataset).T)
        self.num_variates = len(inputs.preprocessor.variates)
        source = self.create_prediction_source(inputs)
        rows, summaries = summarize_sample(source, np.arange(len(dataset)), self._summarize_rows)
        targets = self.encode_targets(dataset)[rows].double().numpy()
        self.extrapolation = LinearExtrapolation.fit(summaries, targets, inputs.preprocessor)

    def encode_targets(self, dataset: LabeledDataset) -> Tensor:
        """Return the `[Q, targets]` standardised targets."""
        return torch.from_numpy(self.target_scaler.standardize(self._parse_targets(dataset))).float()

    def compute_loss(self, outputs: Tensor, y: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """Return twice the Huber loss, which is the squared error up to `HUBER_DELTA`."""
        return 2 * F.huber_loss(outputs, y.expand_as(outputs), reduction="none", delta=HUBER_DELTA).mean(-1)

    def fit_postprocessor(self, validation: ValidationResults) -> np.ndarray:
        """Also fit the distribution of each target's residual."""
        rows = validation.out_of_fold.rows
        if len(rows) >= MIN_ROWS:
            positions, summaries = summarize_sample(validation.source, rows, self._summarize_rows)
            outputs, y, weight = (column[positions] for column in validation.out_of_fold.pool_outputs())
            clusters, _ = assign_label_clusters(validation.dataset[rows])
            self.conformal_quantiles = [
                ConformalQuantiles.fit(summaries, output, target - output, weight, clusters[positions])
                for output, target in zip(outputs.T, y.T, strict=True)
            ]
        return super().fit_postprocessor(validation)

    def compute_outputs(self, network: Network, batch: HeteroData) -> Tensor:
        """Return the network's outputs, continued linearly beyond the training range of the inputs."""
        if self.extrapolation is None:
            return network(batch)
        return self.extrapolation.run_network(network, batch, self.num_variates, self._is_causal)

    def check_has_quantiles(self) -> None:
        """Raise `InputError` if the model cannot predict quantiles."""
        if not self.conformal_quantiles:
            raise InputError(
                f"This regressor has no quantiles, because it had fewer than {MIN_ROWS} validation labels or "
                "was fitted by a release before 0.2. Fit it again, with more data if that was the cause."
            )

    def predict_with_quantiles(self, network: Network, batch: HeteroData, levels: np.ndarray) -> np.ndarray:
        """Return the `[Q, targets, 1 + len(levels)]` predictions and quantiles, in the targets' units."""
        outputs = self.compute_outputs(network, batch).double().cpu().numpy()
        summaries = self._summarize_rows(batch)
        quantiles = [
            conformal.predict(summaries, output, levels)
            for conformal, output in zip(self.conformal_quantiles, outputs.T, strict=True)
        ]
        # The targets are on the last axis here, as the scaler requires.
        scores = np.concatenate([outputs[:, None], np.stack(quantiles, axis=2)], axis=1)
        values = self.target_scaler.inverse_standardize(scores)
        values[:, 1:] = values[:, 1:].clip(min=self._get_lower_bounds())
        return values.transpose(0, 2, 1)

    def get_output_map(self) -> AffineMap:
        """Return the inverse of the standardisation."""
        return AffineMap(self.target_scaler.scale, self.target_scaler.center)

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return `[Q, *target_shape]` values in the targets' units."""
        return self.target_scaler.inverse_standardize(outputs).reshape(len(outputs), *self.target_shape)

    def build_table(self, predictions: np.ndarray) -> pd.DataFrame:
        """Return the column `prediction`, or one for each of several targets."""
        columns = self.output_names if len(self.output_names) > 1 else ["prediction"]
        return pd.DataFrame(predictions, columns=columns)

    def compute_score(self, dataset: LabeledDataset, predictions: np.ndarray) -> float:
        """Return R²."""
        from sklearn.metrics import r2_score  # it imports Rich, which draws from Python's random state

        return float(r2_score(self._parse_targets(dataset), predictions, sample_weight=dataset.weight))

    def evaluate(self, dataset: LabeledDataset, predictions: np.ndarray, clusters: np.ndarray) -> Evaluation:
        """Return the scores of each target."""
        predictions = predictions.reshape(len(clusters), -1)
        return score_regression(self._parse_targets(dataset), predictions, self.output_names, clusters)

    @property
    def _is_causal(self) -> bool:
        return isinstance(self.context, CausalSequence)

    def _summarize_rows(self, batch: HeteroData) -> RowSummaries:
        return summarize_rows(batch, self.num_variates, self._is_causal)

    def _get_lower_bounds(self) -> np.ndarray:
        """Return 0 for each target that came near 0 in training and never crossed it, else minus infinity."""
        minimum, low_quantile = self.target_scaler.get_quantiles(np.array([0, LOW_QUANTILE_LEVEL])).T
        return np.where((minimum >= 0) & (low_quantile < self.target_scaler.scale), 0, -np.inf)

    def _parse_targets(self, dataset: LabeledDataset) -> np.ndarray:
        """Return the `[Q, targets]` targets as finite floats."""
        columns = get_target_columns(dataset, len(self.output_names))
        try:
            targets = columns.astype(np.float64)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"A regressor's targets must be numbers, but the labels are not numbers ({error}). For "
                "classes, use a classifier."
            ) from error
        is_invalid = ~np.isfinite(targets).all(axis=1)  # from text such as "inf"
        if is_invalid.any():
            ids = format_names(dataset.data.ids[is_invalid])
            raise InputError(f"y is missing or infinite for the observations {ids}.")
        return targets
