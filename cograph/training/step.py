"""A whole training step that takes nothing from the host, so that a CUDA graph can capture it."""

from collections import defaultdict
from dataclasses import asdict
from importlib.metadata import version

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.training.capture import TensorGroups
from cograph.training.checkpoint import Snapshot
from cograph.training.optimizer import build_optimizer
from cograph.training.state import TrainingState


class TrainingStep:
    """The forward pass, loss, backward pass, clipping, optimizer and EMA of the network of `state`.

    The schedules enter as tensors on `device`, which `advance_schedules` sets before each step.

    Attributes:
        completed_steps: The number of steps so far, including those before a snapshot.
        loss_sum: The sum of the steps' losses.
    """

    def __init__(self, state: TrainingState, device: torch.device, snapshot: Snapshot | None = None) -> None:
        self.state = state
        self.device = device
        self.weights: list[Tensor] = list(state.network.parameters())
        self.average_weights: list[Tensor] = list(state.average.parameters())
        self.optimizer = build_optimizer(state.network, state.settings)
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self.completed_steps = 0
        if snapshot:
            state.load_state_dict(snapshot["state_dict"])
            for optimizer_state in snapshot["optimizer_states"]:  # format 1 has none
                self.optimizer.load_state_dict(optimizer_state)
            self.completed_steps = snapshot["lr_schedulers"][0]["last_epoch"]
        self.loss_sum = torch.zeros((), device=device)
        self._rate_factor = torch.zeros((), device=device)
        self._ema_weight = torch.zeros((), device=device)
        self._peak_rates = torch.tensor(self.peak_rates, device=device)
        self._rates = self._peak_rates.clone()
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group.update(lr=rate, capturable=device.type == "cuda")
        self.optimizer._warned_capturable_if_run_uncaptured = True  # type: ignore[attr-defined]

    def advance_schedules(self) -> None:
        """Set the learning rates and the EMA's weight for the next step, and count that step."""
        self._rate_factor.fill_(self.state.compute_rate_factor(self.completed_steps))
        self.completed_steps += 1
        if self.state.settings.ema_window_fraction:
            self._ema_weight.fill_(1 / self.state.compute_ema_window(self.completed_steps))

    def __call__(self, batch: HeteroData) -> Tensor:
        """Run one step on a batch of a `BatchPool`, and return its loss."""
        self.optimizer.zero_grad()
        with torch.enable_grad():
            with self.enable_autocast():
                loss = self.state.compute_row_losses(batch).sum() / batch.loss_divisor
            loss.backward()
        with torch.no_grad():
            self.state.clip_gradient_norm(self.weights)
            torch.mul(self._peak_rates, self._rate_factor, out=self._rates)
            self.optimizer.step()
            if self.state.settings.ema_window_fraction:
                # `_foreach_lerp_` would launch a kernel for each weight, given a tensor as its factor.
                changes = torch._foreach_sub(self.weights, self.average_weights)
                torch._foreach_mul_(changes, self._ema_weight)
                torch._foreach_add_(self.average_weights, changes)
            self.loss_sum += loss
        return loss.detach()

    def enable_autocast(self) -> torch.autocast:
        """Return the context of the training precision. A graph must not keep cached casts of weights."""
        is_mixed = self.state.settings.precision == "bf16-mixed"
        device_type = "cuda" if self.device.type == "cuda" else "cpu"
        return torch.autocast(device_type, torch.bfloat16, is_mixed, cache_enabled=False)

    def get_updated_tensors(self) -> TensorGroups:
        """Return all tensors that a step updates."""
        groups = defaultdict(list)
        for weight_state in self.optimizer.state.values():
            for name, tensor in weight_state.items():
                if tensor.device == self.loss_sum.device:  # Muon's unused `step` is on the CPU
                    groups[name].append(tensor)
        return groups | {
            "weights": self.weights,
            "average weights": self.average_weights,
            "buffers": list(self.state.network.buffers()),
            "loss sum": [self.loss_sum],
        }

    def create_snapshot(self) -> Snapshot:
        """Return the state after an epoch as a Lightning checkpoint, from which either loop can resume."""
        optimizer_state = self.optimizer.state_dict()
        rate_factor = self.state.compute_rate_factor(self.completed_steps)
        for group, peak_rate in zip(optimizer_state["param_groups"], self.peak_rates, strict=True):
            group.update(lr=peak_rate * rate_factor, initial_lr=peak_rate, capturable=False)
        return {
            "pytorch-lightning_version": version("lightning"),
            "epoch": len(self.state.history.train_loss) - 1,
            "global_step": self.completed_steps,
            "state_dict": self.state.state_dict(),
            "optimizer_states": [optimizer_state],
            "lr_schedulers": [{"last_epoch": self.completed_steps, "lr_lambdas": []}],
            "history": asdict(self.state.history),
        }
