"""Temperature and bias calibration of logits."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

L2_PENALTY = 2.0  # on the correction; it matters only for small validation sets
MAX_CORRECTION = 5  # of the log of the scale, and of each bias


@dataclass
class Calibration:
    """The map from logits to `scale * logits + bias`.

    Attributes:
        scale: The inverse temperature.
        bias: The offset of each class.
        loss: The penalised mean log loss on the data that it was fitted to, if there was any.
    """

    scale: float
    bias: list[float]
    loss: float | None = None

    @classmethod
    def fit(
        cls,
        logits: np.ndarray,
        class_index: np.ndarray,
        weight: np.ndarray,
        prior_bias: np.ndarray,
        fit_bias: bool = True,
    ) -> Self:
        """Minimise the log loss on validation data.

        Args:
            logits: `[n, classes]` the network's outputs.
            class_index: `[n]` the true classes.
            weight: `[n]` the sample weights.
            prior_bias: `[classes]` the bias that undoes the class balancing of training batches.
            fit_bias: Whether to correct the bias. Otherwise it stays `prior_bias`.
        """
        if len(class_index) == 0:
            return cls(1.0, prior_bias.tolist())
        rows = np.arange(len(class_index))

        def compute_loss_and_gradient(correction: np.ndarray) -> tuple[float, np.ndarray]:
            log_scale, bias_correction = _split_correction(correction)
            scale = np.exp(log_scale)
            log_probabilities = log_softmax(scale * logits + prior_bias + bias_correction, axis=1)
            residual = np.exp(log_probabilities)
            residual[rows, class_index] -= 1
            residual *= weight[:, None]
            gradient = np.r_[scale * (residual * logits).sum(), residual.sum(axis=0)]
            loss = L2_PENALTY * (correction**2).sum() - weight @ log_probabilities[rows, class_index]
            return loss, gradient + 2 * L2_PENALTY * correction

        free_bounds = -MAX_CORRECTION, MAX_CORRECTION
        bounds = [free_bounds] + [free_bounds if fit_bias else (0, 0)] * len(prior_bias)
        initial = np.zeros(len(bounds))
        result = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds)
        log_scale, bias_correction = _split_correction(result.x)
        bias = prior_bias + bias_correction
        return cls(float(np.exp(log_scale)), bias.tolist(), float(result.fun) / len(class_index))

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        """Return the calibrated `[n, classes]` logits."""
        return self.scale * logits + np.array(self.bias)


def _split_correction(correction: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log of the scale and the correction of each bias, from the optimiser's vector."""
    return correction[0], correction[1:]
