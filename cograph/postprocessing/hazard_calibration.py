"""The weights of a survival model's linear and network terms, and its baseline, fitted on held-out rows."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from cograph.nn.hazard import HazardModel, expand_basis, get_bin_positions
from cograph.postprocessing.hazards import compute_exposure, find_bins

# The means and standard deviations of normal priors, which decide where there are few events.
PRIOR_NETWORK_WEIGHT = 0.25
NETWORK_WEIGHT_STD = 0.25
LINEAR_WEIGHT_STD = 0.2  # around 1, and of its change over the bins around 0
INTERCEPT_STD = 0.5
BIN_OFFSET_STD = 0.25
MAX_LOG_HAZARD_RATIO = 30.0


class HeldOutRows(NamedTuple):
    """The rows that neither the linear model nor the network trained on."""

    y: np.ndarray  # [n, 2] durations and causes
    weight: np.ndarray  # [n] from `get_event_weights`
    linear_scores: np.ndarray  # [n, causes, bins]
    network_outputs: np.ndarray  # [n, channels]


def count_events(y: np.ndarray, edges: np.ndarray, cause_count: int) -> np.ndarray:
    """Return the `[n, causes, bins]` indicator of each row's event."""
    duration, cause = y.T
    rows = np.flatnonzero(cause)
    events = np.zeros((len(y), cause_count, len(edges) - 1), np.float32)
    events[rows, cause[rows].astype(np.int64) - 1, find_bins(duration[rows], edges)] = 1
    return events


def calibrate_hazards(model: HazardModel, edges: np.ndarray, rows: HeldOutRows) -> None:
    """Set the weights and shift the baseline of `model` to the posterior mode on `rows`, in place.

    The network's weight is not negative, and at 0 the model is the linear one.
    """
    cause_count, bin_count = model.log_baseline.shape
    weight = torch.from_numpy(rows.weight).view(-1, 1, 1)
    exposure = torch.from_numpy(compute_exposure(rows.y[:, 0], edges)).unsqueeze(1)
    expected_events = weight * exposure * model.log_baseline.double().exp()
    events = weight * torch.from_numpy(count_events(rows.y, edges, cause_count))
    linear_scores = torch.from_numpy(rows.linear_scores).double()
    network_term = expand_basis(torch.from_numpy(rows.network_outputs).double(), bin_count)
    positions = get_bin_positions(bin_count).double()
    sizes = [1, 1, 1, cause_count, cause_count * bin_count]

    def unpack_parameters(standardized: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        network, linear, slope, intercepts, bin_offsets = standardized.split(sizes)
        network_weight = PRIOR_NETWORK_WEIGHT + NETWORK_WEIGHT_STD * network
        linear_weight = 1 + LINEAR_WEIGHT_STD * (linear + slope * positions)
        shift = INTERCEPT_STD * intercepts.unsqueeze(1) + BIN_OFFSET_STD * bin_offsets.view(-1, bin_count)
        return network_weight, linear_weight, shift

    def compute_loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        standardized = torch.tensor(vector, requires_grad=True)
        network_weight, linear_weight, shift = unpack_parameters(standardized)
        log_ratio = shift + linear_weight * linear_scores + network_weight * network_term
        log_ratio = log_ratio.clamp(max=MAX_LOG_HAZARD_RATIO)
        loss = (
            expected_events * log_ratio.exp() - events * log_ratio
        ).sum() + standardized.square().sum() / 2
        (gradient,) = torch.autograd.grad(loss, standardized)
        return loss.item(), gradient.numpy()

    bounds = [(-PRIOR_NETWORK_WEIGHT / NETWORK_WEIGHT_STD, None)] + [(None, None)] * (sum(sizes) - 1)
    with torch.enable_grad():
        result = minimize(
            compute_loss_and_gradient,
            np.zeros(sum(sizes)),
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            tol=1e-6,
        )
    network_weight, linear_weight, shift = unpack_parameters(torch.from_numpy(result.x))
    model.network_weight.copy_(network_weight)
    model.linear_weight.copy_(linear_weight)
    model.log_baseline.add_(shift)
