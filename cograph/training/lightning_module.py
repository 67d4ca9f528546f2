"""The Lightning module of one network: training steps, weight averaging and validation."""

import math
from dataclasses import asdict
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch_geometric.data import Batch

from cograph.loader import SeededDataLoader
from cograph.postprocessing.validation_output import ValidationOutput
from cograph.training.checkpoint import Snapshot
from cograph.training.distributed import DistributedContext
from cograph.training.network import TrainableNetwork
from cograph.training.optimizer import build_optimizer
from cograph.training.settings import TrainingJob, TrainingResult
from cograph.training.state import TrainingState
from cograph.training.time_limit import TimeLimit


class CoFormerLightningModule(TrainingState, LightningModule):
    """Trains the network of one job."""

    def __init__(
        self, job: TrainingJob, context: DistributedContext, time_limit: TimeLimit | None = None
    ) -> None:
        super().__init__(job)
        self.context = context
        self.time_limit = time_limit
        self._epoch_loss_sum: Tensor | float = 0.0  # kept on the device, so that no step synchronizes
        self._epoch_step_count = 0
        self._validation_outputs: list[ValidationOutput] = []

    def train_dataloader(self) -> SeededDataLoader:
        """Return this rank's shard of the training batches."""
        return self._shard_loader(self.job.training_loader)

    def val_dataloader(self) -> SeededDataLoader:
        """Return this rank's shard of the validation batches."""
        return self._shard_loader(self.job.validation_loader)

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """Move `batch` to an accelerator without blocking."""
        return batch if device.type == "cpu" else batch.to(device, non_blocking=True)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        """Build the optimizer and its learning rate scheduler."""
        self._weights: list[Tensor] = list(self.network.parameters())
        self._average_weights: list[Tensor] = list(self.average.parameters())
        self.total_steps = max(int(self.trainer.estimated_stepping_batches), 1)
        optimizer = build_optimizer(self.network, self.settings)
        # The scheduler's state would include the attributes of a bound method, but not those of a function.
        scheduler = LambdaLR(optimizer, lambda step: self.compute_rate_factor(step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_train_epoch_start(self) -> None:
        """Seed torch from the epoch and the rank."""
        seed = self.compute_epoch_seed(self.current_epoch, self.context.rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Return the weighted loss, averaged over the heads and over the rows of all ranks."""
        losses = self.compute_row_losses(batch)
        if self.context.world_size == 1:
            loss = losses.sum() / max(len(losses), 1)
        else:
            # DDP averages gradients over the ranks, so dividing by their mean row count weights rows equally.
            row_count = losses.new_full((), len(losses))
            mean_row_count = self.trainer.strategy.reduce(row_count, reduce_op="mean")
            loss = losses.sum() / mean_row_count.clamp(min=1e-6)
            # DDP also waits for the gradient of every weight, and a small shard may not use them all.
            loss = loss + 0 * sum(weight.sum() for weight in self._weights)
        self._epoch_loss_sum = self._epoch_loss_sum + loss.detach()
        self._epoch_step_count += 1
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Clip the gradients, which Lightning does not support for a fused optimizer in mixed precision."""
        self.clip_gradient_norm(self._weights)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        """Update the EMA of the weights, and stop training at the time limit."""
        if self.time_limit:
            # All ranks follow one clock, since they must have the same learning rate and the same last step.
            self.time_fraction = self.context.run_on_rank_zero(self.time_limit.get_elapsed_fraction)
            self.trainer.should_stop |= self.time_fraction == 1
        if self.settings.ema_window_fraction:
            update_ema = get_ema_multi_avg_fn(1 - 1 / self.compute_ema_window(self.global_step))
            update_ema(self._average_weights, self._weights, self.global_step)

    def on_validation_start(self) -> None:
        """Give the averaged network the current buffers."""
        self.copy_buffers_to_average()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        """Collect the outputs of the averaged network."""
        self._validation_outputs.append(_evaluate_batch(self.average, batch))

    def finish_epoch(self) -> None:
        """Record the loss and the validation score of the epoch, and update `best`.

        This is not a hook, because Lightning would call a hook after the callbacks that need its results.

        Raises:
            DivergedError: If the loss or a weight is not finite.
        """
        local_loss = self._epoch_loss_sum / self._epoch_step_count
        loss = float(self.trainer.strategy.reduce(local_loss, reduce_op="mean"))
        self.check_finite(loss)
        outputs = [output for part in self.context.all_gather(self._validation_outputs) for output in part]
        # One rank computes it, so that all stop in the same epoch even if their machines round differently.
        score = self.context.run_on_rank_zero(lambda: self.compute_score(outputs))
        self._epoch_loss_sum = 0.0
        self._epoch_step_count = 0
        self._validation_outputs = []
        self.record_epoch(loss, score)
        metrics = {"train_loss": loss, "validation_score": math.nan if score is None else score}
        self.log_dict(metrics, batch_size=1, sync_dist=True)

    def on_save_checkpoint(self, checkpoint: Snapshot) -> None:
        """Add the history to Lightning's checkpoint."""
        checkpoint["history"] = asdict(self.history)

    def on_load_checkpoint(self, checkpoint: Snapshot) -> None:
        """Set Lightning's counters for a snapshot of the concurrent loop, which has no state of its loops."""
        if "loops" not in checkpoint:
            fit_loop: Any = self.trainer.fit_loop
            fit_loop.epoch_progress.current.processed = len(self.history.train_loss)
            optimizer_progress = fit_loop.epoch_loop.automatic_optimization.optim_progress.optimizer
            optimizer_progress.step.total.completed = checkpoint["global_step"]

    def compute_result(self, device: torch.device) -> TrainingResult:
        """Evaluate the best weights on the whole validation set, and return them with the history."""
        # Running statistics differ between ranks, because each rank has seen only its shards.
        weights = self.context.run_on_rank_zero(lambda: self.best.to("cpu").state_dict())
        self.best.load_state_dict(weights)
        network = self.best.to(device).eval()
        with torch.no_grad():
            outputs = [_evaluate_batch(network, batch.to(device)) for batch in self.job.validation_loader]
        return self.create_result(weights, outputs)

    def _shard_loader(self, loader: SeededDataLoader) -> SeededDataLoader:
        return SeededDataLoader(
            loader.collate_fn, loader.rows, loader.sampler, self.context.rank, self.context.world_size
        )


def _evaluate_batch(network: TrainableNetwork, batch: Batch) -> ValidationOutput:
    return ValidationOutput(network(batch).float().cpu(), batch.y.cpu(), batch.weight.cpu())
