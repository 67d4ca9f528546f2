"""The encoded targets and the loss of forecasting and imputation."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import logit
from torch import Tensor

from cograph.features.variates import VariateSpec, VariateType
from cograph.nn.value_readout import QUANTILE_LEVELS
from cograph.sampling.targets import Targets
from cograph.tasks.normalization import Normalization
from cograph.utils.devices import create_constant

MAX_NORMALIZED_TARGET = 1e3
MAX_EXPONENTIAL_LOG_RATE = 8.0  # beyond it, the loss of a non-event grows linearly


class TargetColumns[Column: (np.ndarray, Tensor)](NamedTuple):
    """The `[Q]` columns of a training batch's `y`."""

    target: Column  # normalised
    loss_weight: Column
    variate: Column
    variate_type: Column
    calibration_bin: Column
    base_log_odds: Column  # of a category


def encode_targets(
    targets: Targets, normalization: Normalization, spec: VariateSpec, loss_weights: np.ndarray
) -> Tensor:
    """Return the `TargetColumns` of `targets` as one float32 tensor. `loss_weights` has shape `[V]`."""
    variate = targets.queries.variate
    normalized = (
        spec.support.wrap_differences(targets.value - normalization.loc, variate) / normalization.scale
    )
    base_log_odds = logit(np.where(spec.is_categorical, spec.base_rates, 0.5))
    columns = TargetColumns(
        target=normalized.clip(-MAX_NORMALIZED_TARGET, MAX_NORMALIZED_TARGET),
        loss_weight=loss_weights[variate],
        variate=variate,
        variate_type=spec.types[variate],
        calibration_bin=normalization.calibration_bin,
        base_log_odds=base_log_odds[variate],
    )
    return torch.from_numpy(np.column_stack(columns)).float()


def compute_value_loss(outputs: Tensor, y: Tensor, spec: VariateSpec, huber_delta: float) -> Tensor:
    """Compute the `[M, Q]` loss of the `[M, Q, 1 + K]` outputs of `M` heads.

    A continuous variate has the Huber loss of its point prediction plus the pinball loss of its quantiles.
    A category has the binary cross-entropy, and an event the negative Poisson log-likelihood.
    """
    columns = TargetColumns(*y.unbind(1))
    prediction = outputs[..., 0]
    levels = create_constant(QUANTILE_LEVELS, outputs)
    quantile_residuals = columns.target.unsqueeze(1) - outputs[..., 1:]
    pinball = torch.maximum(levels * quantile_residuals, (levels - 1) * quantile_residuals).mean(-1)
    target = columns.target.expand_as(prediction)
    huber = F.huber_loss(prediction, target, reduction="none", delta=huber_delta) / min(huber_delta, 1)
    loss = 2 * (huber + pinball)
    if not spec.is_continuous.all():
        logits = prediction + columns.base_log_odds
        category_loss = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
        event_loss = torch.where(target > 0, -prediction, _compute_bounded_exp(prediction))
        discrete_loss = category_loss.where(columns.variate_type == VariateType.CATEGORICAL, event_loss)
        loss = loss.where(columns.variate_type == VariateType.CONTINUOUS, discrete_loss)
    return columns.loss_weight * loss


def _compute_bounded_exp(log_rate: Tensor) -> Tensor:
    """Return `exp(log_rate)`, continued by its tangent beyond `MAX_EXPONENTIAL_LOG_RATE`."""
    excess = (log_rate - MAX_EXPONENTIAL_LOG_RATE).relu()
    return (1 + excess) * log_rate.clamp(max=MAX_EXPONENTIAL_LOG_RATE).exp()
