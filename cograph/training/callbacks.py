"""The Lightning callback and plugin that connect one network's `Trainer` to the rest of the fit."""

import signal
import threading
import time
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO

from cograph.training.checkpoint import Snapshot, copy_snapshot
from cograph.training.lightning_module import CoFormerLightningModule
from cograph.training.monitor import PROGRESS_INTERVAL_SECONDS, ProgressUpdate
from cograph.utils.processes import InterruptFlag, ProgressCallback


class InMemoryCheckpointIO(TorchCheckpointIO):
    """Holds the Lightning checkpoint at `PATH` in memory, because Lightning's files are pickles.

    Checkpoints at other paths, which the user's callbacks request, are written as usual.
    """

    PATH = "cograph snapshot"

    def __init__(self, snapshot: Snapshot | None) -> None:
        self.snapshot = snapshot

    def save_checkpoint(self, checkpoint: Snapshot, path: Any, storage_options: Any = None) -> None:
        """Replace the snapshot in memory if `path` is `PATH`, and otherwise write a file."""
        if path == self.PATH:
            self.snapshot = checkpoint | {"callbacks": {}}  # the state of user callbacks may not be storable
        else:
            super().save_checkpoint(checkpoint, path, storage_options)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> Snapshot:
        """Return a copy of the snapshot in memory."""
        return copy_snapshot(self.snapshot)


class FitControlCallback(Callback):
    """Finishes each epoch, reports progress and snapshots, and stops training gracefully on an interrupt."""

    def __init__(
        self,
        checkpoint_io: InMemoryCheckpointIO | None,
        interrupt: InterruptFlag,
        report_progress: ProgressCallback,
    ) -> None:
        self.checkpoint_io = checkpoint_io
        self.interrupt = interrupt
        self.report_progress = report_progress
        self._sigterm_handler = signal.getsignal(signal.SIGTERM)
        self._last_report_time = time.monotonic()
        self._is_epoch_partial = False  # a fit cannot resume from an epoch that lacks some steps

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Restore the program's SIGTERM handler, which Lightning has just replaced."""
        if threading.current_thread() is threading.main_thread() and self._sigterm_handler is not None:
            signal.signal(signal.SIGTERM, self._sigterm_handler)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Report progress at a limited rate, and poll the interrupt flag."""
        completed_batches = batch_idx + 1
        self._is_epoch_partial = completed_batches < trainer.num_training_batches
        if time.monotonic() > self._last_report_time + PROGRESS_INTERVAL_SECONDS and trainer.is_global_zero:
            epoch_fraction = completed_batches / trainer.num_training_batches
            self.report_progress(ProgressUpdate(trainer.current_epoch + epoch_fraction))
            self._last_report_time = time.monotonic()
        self._stop_if_interrupted(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Score the epoch, report it with a snapshot, and decide whether to stop."""
        module = cast(CoFormerLightningModule, pl_module)
        module.finish_epoch()
        is_finished = module.is_finished() and not self._is_epoch_partial
        snapshot = None
        if self.checkpoint_io and is_finished:
            snapshot = module.create_final_snapshot()
        elif self.checkpoint_io and not self._is_epoch_partial:
            trainer.save_checkpoint(InMemoryCheckpointIO.PATH, weights_only=False)
            snapshot = self.checkpoint_io.snapshot
        update = ProgressUpdate(
            completed_epochs=trainer.current_epoch + 1,
            history=module.history,
            snapshot=copy_snapshot(snapshot),
            is_finished=is_finished,
        )
        module.context.run_on_rank_zero(lambda: self.report_progress(update))
        trainer.should_stop |= module.is_finished()
        self._stop_if_interrupted(trainer)

    def _stop_if_interrupted(self, trainer: Trainer) -> None:
        if trainer.strategy.reduce_boolean_decision(self.interrupt.is_set, all=False):
            self.interrupt.is_set = True
            trainer.should_stop = True
