"""The weights, schedules and history of one network in training, which both training loops share."""

import copy
import math
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.postprocessing.validation_output import ValidationOutput
from cograph.training.checkpoint import Snapshot
from cograph.training.history import History
from cograph.training.optimizer import WARMUP_FRACTION, compute_one_cycle_factor
from cograph.training.settings import DivergedError, TrainingJob, TrainingResult

BEST_WEIGHTS_PREFIX = "best."


class TrainingState(torch.nn.Module):
    """The state of one job. The names of the three submodules are stored in checkpoints.

    Attributes:
        network: The network that the optimizer updates.
        average: The EMA of `network`, which is validated. Without averaging it is `network` itself.
        best: A copy of `average` from the best epoch, which is the result of training.
        total_steps: The number of optimizer steps in all epochs.
        time_fraction: The fraction of any time limit that had passed after the last step.
    """

    def __init__(self, job: TrainingJob) -> None:
        super().__init__()
        self.job = job
        self.settings = job.settings
        self.history = History()
        self.network = job.network.train()
        self.best = copy.deepcopy(self.network).requires_grad_(False)
        self.average = copy.deepcopy(self.best) if self.settings.ema_window_fraction else self.network
        self.total_steps = self.settings.max_epochs * len(job.training_loader)
        self.time_fraction = 0.0

    def compute_epoch_seed(self, epoch: int, rank: int = 0) -> int:
        """Return torch's seed for `epoch`, so that dropout is the same after resuming."""
        return int(np.random.default_rng([self.settings.seed, epoch, rank]).integers(2**62))

    def compute_rate_factor(self, step: int) -> float:
        """Return the fraction of the peak learning rates for the zero-based `step`."""
        progress = (step + 0.5) / self.total_steps
        # The rate anneals within the time limit. Slow first steps do not count, so that a limit that is
        # never reached changes nothing.
        if self.time_fraction > WARMUP_FRACTION:
            progress = max(progress, self.time_fraction)
        return compute_one_cycle_factor(progress) if self.settings.one_cycle else 1.0

    def compute_ema_window(self, completed_steps: int) -> float:
        """Return the EMA's window in steps. It starts short, so that the initial weights decay quickly."""
        return max(1.0, min(self.settings.ema_window_fraction * self.total_steps, completed_steps / 4))

    def compute_row_losses(self, batch: HeteroData) -> Tensor:
        """Return the weighted loss of each row, averaged over the heads."""
        head_outputs = self.network.forward_heads(batch).float()
        return self.job.objective.loss(head_outputs, batch.y).mean(0) * batch.weight

    def clip_gradient_norm(self, weights: list[Tensor]) -> None:
        """Limit the total norm of the gradients of `weights`, if the settings have a limit."""
        if self.settings.gradient_clip:
            torch.nn.utils.clip_grad_norm_(weights, self.settings.gradient_clip, foreach=True)

    def copy_buffers_to_average(self) -> None:
        """Give the averaged network the current buffers."""
        for average_buffer, buffer in zip(self.average.buffers(), self.network.buffers(), strict=True):
            average_buffer.copy_(buffer)

    def check_finite(self, loss: float) -> None:
        """Raise `DivergedError` if the `loss` of the current epoch or an averaged weight is not finite."""
        if not (math.isfinite(loss) and all(weight.isfinite().all() for weight in self.average.parameters())):
            raise DivergedError(
                f"Training diverged in epoch {len(self.history.train_loss) + 1}: the loss or a weight is not "
                "finite. Lower learning_rate, or train with precision='32-true'."
            )

    def compute_score(self, outputs: list[ValidationOutput]) -> float | None:
        """Return the validation score of `outputs`, if there is a finite one."""
        outputs = [output for output in outputs if len(output.y)]
        score = self.job.objective.score(concatenate_outputs(outputs)) if outputs else math.nan
        return score if math.isfinite(score) else None

    def record_epoch(self, loss: float, score: float | None) -> None:
        """Add an epoch to the history, and update `best`."""
        history = self.history
        history.train_loss.append(loss)
        history.validation_score.append(score)
        epoch = len(history.train_loss) - 1
        best_score = history.validation_score[history.best_epoch]
        has_improved = best_score is None or (score is not None and score < best_score)
        if self.settings.uses_last_epoch or epoch == 0 or has_improved:
            history.best_epoch = epoch
            self.copy_buffers_to_average()
            self.best.load_state_dict(self.average.state_dict())

    def is_finished(self) -> bool:
        """Return whether all epochs have run, or early stopping applies."""
        completed_epochs = len(self.history.train_loss)
        max_epochs = self.settings.max_epochs
        if completed_epochs >= max_epochs:
            return True
        # Attention often starts on a plateau, so the first half of the epochs always runs.
        if self.settings.early_stopping_epochs is None or 2 * completed_epochs < max_epochs:
            return False
        return completed_epochs > self.history.best_epoch + self.settings.early_stopping_epochs

    def create_final_snapshot(self) -> Snapshot:
        """Return the snapshot of a finished network, which has only the history and the best weights."""
        weights = self.best.state_dict(prefix=BEST_WEIGHTS_PREFIX)
        return {"history": asdict(self.history), "state_dict": weights}

    def restore_best(self, snapshot: Snapshot) -> None:
        """Restore the history and the best weights. The loop restores the rest if training continues."""
        self.history = History(**copy.deepcopy(snapshot["history"]))
        # The stored names are passed on unchanged, so that the network's load hooks can migrate them.
        best_weights = {
            name.removeprefix(BEST_WEIGHTS_PREFIX): weight
            for name, weight in snapshot["state_dict"].items()
            if name.startswith(BEST_WEIGHTS_PREFIX)
        }
        self.best.load_state_dict(best_weights)

    def create_result(self, weights: dict[str, Tensor], outputs: list[ValidationOutput]) -> TrainingResult:
        """Return the result, given the best `weights` and their `outputs` on the whole validation set."""
        validation_output = concatenate_outputs(outputs)
        scores = self.history.validation_score
        if not len(validation_output.y):
            scores.clear()
        elif scores[self.history.best_epoch] is None:
            scores[self.history.best_epoch] = self.job.objective.score(validation_output)
        return TrainingResult(weights, self.history, validation_output)


def concatenate_outputs(outputs: list[ValidationOutput]) -> ValidationOutput:
    """Return the outputs of several batches as one."""
    return ValidationOutput(*map(torch.cat, zip(*outputs, strict=True)))
