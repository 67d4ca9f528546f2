"""Each ensemble member's outputs for the rows that it did not train on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from torch import Tensor

from cograph.postprocessing.validation_output import ValidationOutput

L2_PENALTY = 1.5  # towards equal member weights; it matters only for small validation sets
LOSS_OFFSET = 0.05  # below this loss, a further decrease is weak evidence
MAX_EFFECTIVE_ROWS_PER_GROUP = 25
MAX_PARAMETER = 8


class PooledOutputs(NamedTuple):
    """The ensemble's `[n, channels]` outputs for the validation rows, their targets and sample weights."""

    outputs: np.ndarray
    y: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """The validation outputs of an ensemble. Each field has one entry for each member.

    Attributes:
        member_rows: The rows of the validation set that the member was validated on.
        member_outputs: Its outputs for those rows, with their targets and sample weights.
        oversampling: The oversampling of each stratum in its training.
        member_weights: Its weight in the ensemble's mean.
    """

    member_rows: list[np.ndarray]
    member_outputs: list[ValidationOutput]
    oversampling: list[np.ndarray]
    member_weights: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        """The sorted rows that any member with a nonzero weight was validated on."""
        rows = [rows for rows, weight in zip(self.member_rows, self.member_weights, strict=True) if weight]
        return np.unique(np.concatenate(rows))

    def fit_member_weights(
        self, variant_count: int, loss: Callable[[Tensor, Tensor], Tensor], groups: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the member weights that minimise `loss`, where member `i` is of variant `i % variant_count`.

        Only complete rounds count, in which one member of each variant was validated on the same rows. Rows
        of one of the `groups` have correlated errors, which limits the effective sample size.
        """
        rounds = self._get_complete_rounds(variant_count)
        if variant_count < 2 or not sum(len(members[0].y) for members in rounds):
            return self.member_weights
        round_outputs = [torch.stack([member.outputs for member in members]) for members in rounds]
        outputs = torch.cat(round_outputs, dim=1).double()  # [variants, n, channels]
        y = torch.cat([members[0].y for members in rounds])
        y = y.double() if y.is_floating_point() else y
        weight = torch.cat([members[0].weight for members in rounds])
        effective_size = len(y)
        if groups is not None:
            group_count = len(pd.unique(groups[self.rows]))
            effective_size = min(effective_size, MAX_EFFECTIVE_ROWS_PER_GROUP * group_count)

        def compute_loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = torch.tensor(vector, requires_grad=True)
            # The scale and the bias stand in for the calibration that follows.
            variant_logits, log_scale, bias = parameters.tensor_split([variant_count, variant_count + 1])
            mixture = log_scale.exp() * torch.einsum("v,vqc->qc", variant_logits.softmax(0), outputs) + bias
            mean_loss = (loss(mixture.unsqueeze(0), y)[0] * weight).mean()
            # The negative log-likelihood of errors of unknown variance, plus the penalty.
            total = (
                effective_size / 2 * (mean_loss + LOSS_OFFSET).log() + L2_PENALTY * parameters.square().sum()
            )
            (gradient,) = torch.autograd.grad(total, parameters)
            return total.item(), gradient.numpy()

        initial = np.zeros(variant_count + 1 + outputs.size(2))
        bounds = [(-MAX_PARAMETER, MAX_PARAMETER)] * len(initial)
        with torch.enable_grad():
            result = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds)
        variant_index = np.arange(len(self.member_rows)) % variant_count
        return (softmax(result.x[:variant_count]) / np.bincount(variant_index))[variant_index]

    def pool_outputs(self) -> PooledOutputs:
        """Return, for each of `rows`, the weighted mean of the members that were validated on it."""
        rows = self.rows
        first = self.member_outputs[0]
        total_weight = np.zeros((len(rows), 1))
        outputs = np.zeros((len(rows), first.outputs.size(1)))
        y = np.zeros((len(rows), *first.y.shape[1:]), first.y.numpy().dtype)
        sample_weight = np.zeros(len(rows))
        members = zip(self.member_rows, self.member_outputs, self.member_weights, strict=True)
        for member_rows, member, member_weight in members:
            if member_weight:
                index = rows.searchsorted(member_rows)
                total_weight[index] += member_weight
                outputs[index] += member_weight * member.outputs.double().numpy()
                y[index] = member.y.numpy()
                sample_weight[index] = member.weight.numpy()
        return PooledOutputs(outputs / total_weight, y, sample_weight)

    def _get_complete_rounds(self, variant_count: int) -> list[list[ValidationOutput]]:
        rounds = []
        for start in range(0, len(self.member_rows) - variant_count + 1, variant_count):
            members = slice(start, start + variant_count)
            if all(np.array_equal(self.member_rows[start], rows) for rows in self.member_rows[members]):
                rounds.append(self.member_outputs[members])
        return rounds
