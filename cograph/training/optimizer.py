"""The optimizer, which is AdamW with Muon for the hidden weights, and its learning rate schedule."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from cograph.training.network import TrainableNetwork
from cograph.training.settings import OptimizationSettings

WARMUP_FRACTION = 0.1  # of all steps

# The defaults of `torch.optim.Muon`.
MUON_MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
MAX_DIRECT_ASPECT_RATIO = 32  # a wider matrix is iterated as its Gram matrix, in a fifth of the operations


class MuonAdamW(torch.optim.AdamW):
    """AdamW that updates the parameter groups with `"muon": True` as `torch.optim.Muon` does.

    A weight is flattened to a matrix with one row for each output channel, and the weights of a Muon group
    must have the same shape. `torch.optim.Muon` accepts only matrices, orthogonalizes them one at a time, and
    uses bfloat16 even on a CPU that must emulate it. It would also be a second optimizer, which requires
    manual optimization in Lightning.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the Muon groups and then the AdamW groups, and return the result of `closure`."""
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                if group.get("muon"):
                    weights = [weight for weight in group["params"] if weight.grad is not None]
                    if weights:
                        self._apply_muon(weights, group["lr"], group["weight_decay"])
        super().step()
        return loss

    def _apply_muon(self, weights: list[Tensor], learning_rate: float | Tensor, weight_decay: float) -> None:
        """Update `weights` of one shape, and clear their gradients so that AdamW skips them."""
        for weight in weights:
            if not self.state[weight]:
                # `AdamW.load_state_dict` expects these keys.
                self.state[weight].update(exp_avg=torch.zeros_like(weight), step=torch.zeros(()))
        gradients = [cast(Tensor, weight.grad) for weight in weights]
        momenta = [self.state[weight]["exp_avg"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        updates = torch.stack(torch._foreach_lerp(gradients, momenta, MUON_MOMENTUM))  # Nesterov momentum
        updates = _orthogonalize_matrices(updates.flatten(2)).reshape(updates.shape)
        num_rows, num_columns = weights[0].flatten(1).shape
        step_size = learning_rate * max(1, num_rows / num_columns) ** 0.5
        torch._foreach_mul_(weights, 1 - learning_rate * weight_decay)
        if isinstance(step_size, Tensor):  # as `alpha`, it would be copied to the host
            torch._foreach_sub_(weights, (step_size * updates).contiguous().unbind())
        else:
            torch._foreach_sub_(weights, updates.unbind(), alpha=step_size)
        for weight in weights:
            weight.grad = None


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of `[n, rows, columns]` matrices near 1, by Newton-Schulz iteration."""
    if matrices.size(1) > matrices.size(2):
        return _orthogonalize_matrices(matrices.mT).mT
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    if x.size(2) > MAX_DIRECT_ASPECT_RATIO * x.size(1):
        return _compute_orthogonalizing_factor((x @ x.mT).double()).to(x.dtype) @ x
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        gram_polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.baddbmm(x, gram_polynomial, x, beta=linear)
    return x


def _compute_orthogonalizing_factor(gram: Tensor) -> Tensor:
    """Return the matrices by which Newton-Schulz iteration multiplies `x`, given `gram = x @ x.mT`."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    identity = torch.eye(gram.size(1), dtype=gram.dtype, device=gram.device)
    factor = identity
    for _ in range(NEWTON_SCHULZ_STEPS):
        step = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic) + linear * identity
        factor = step @ factor
        gram = step @ gram @ step
    return factor


def build_optimizer(network: TrainableNetwork, settings: OptimizationSettings) -> torch.optim.Optimizer:
    """Build the optimizer of `network`. Biases, gains and learned encodings have no weight decay."""
    muon_weights = set(network.get_hidden_weights()) if settings.muon_learning_rate else set()
    muon_weights_by_shape = defaultdict(list)
    decay_weights = []
    no_decay_weights = []
    for name, weight in network.named_parameters():
        if weight in muon_weights:
            muon_weights_by_shape[weight.shape].append(weight)
        elif weight.dim() > 1 and name.endswith("weight"):
            decay_weights.append(weight)
        else:
            no_decay_weights.append(weight)
    groups: list[dict[str, Any]] = [
        {"params": decay_weights},
        {"params": no_decay_weights, "weight_decay": 0.0},
    ]
    for weights in muon_weights_by_shape.values():
        groups.append({"params": weights, "lr": settings.muon_learning_rate, "muon": True})
    optimizer_class = MuonAdamW if muon_weights else torch.optim.AdamW
    return optimizer_class(groups, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)


def compute_one_cycle_factor(progress: float) -> float:
    """Return the fraction of the peak learning rate at `progress` in [0, 1]: linear warmup, cosine decay."""
    warmup_factor = min(1.0, progress / WARMUP_FRACTION)
    decay_progress = max(0.0, progress - WARMUP_FRACTION) / (1 - WARMUP_FRACTION)
    return warmup_factor * (1 + math.cos(math.pi * decay_progress)) / 2
