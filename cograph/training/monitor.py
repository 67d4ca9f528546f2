"""The receiver of all networks' progress, which writes the checkpoint and logs to standard error."""

import threading
import time
from typing import NamedTuple, Self

from cograph.training.checkpoint import Snapshot
from cograph.training.history import History
from cograph.training.settings import RuntimeSettings, TrainingJob

PROGRESS_INTERVAL_SECONDS = 0.2  # between updates within an epoch


class ProgressUpdate(NamedTuple):
    """The progress of one network. Updates within an epoch have only `completed_epochs`."""

    completed_epochs: float
    history: History | None = None
    snapshot: Snapshot | None = None
    is_finished: bool = False


class ProgressMonitor:
    """Saves snapshots, prints one line for each epoch, and shows a progress bar in a terminal.

    Any thread may call `record_progress`.
    """

    def __init__(self, jobs: list[TrainingJob], runtime: RuntimeSettings) -> None:
        # Imported here, so that prediction does not load Rich.
        import rich.console
        import rich.progress

        self._checkpoint = runtime.checkpoint
        self._lock = threading.Lock()
        self._start_time = time.monotonic()
        self.snapshots = (
            runtime.distributed_context.run_on_rank_zero(self._checkpoint.read) if self._checkpoint else {}
        )
        self._max_epochs = [job.settings.max_epochs for job in jobs]
        self._completed_epochs: dict[int, float] = {
            job_index: len(snapshot["history"]["train_loss"])
            for job_index, snapshot in self.snapshots.items()
        }
        is_quiet = not runtime.verbose or runtime.distributed_context.rank > 0
        self.console = rich.console.Console(stderr=True, highlight=False, markup=False, quiet=is_quiet)
        self._progress_bar = rich.progress.Progress(
            console=self.console,
            transient=True,
            disable=is_quiet or not self.console.is_terminal,
            redirect_stdout=False,
        )
        self._task_id = self._progress_bar.add_task("Training", total=sum(self._max_epochs))

    def __enter__(self) -> Self:
        if self._completed_epochs:
            completed_epochs = sum(self._completed_epochs.values())
            self.console.print(f"Resuming after {completed_epochs} of {sum(self._max_epochs)} epochs.")
        self._progress_bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress_bar.disable:
            self._progress_bar.stop()

    def record_progress(self, job_index: int, update: ProgressUpdate) -> None:
        """Advance the progress bar, and at the end of an epoch write the checkpoint and print a line."""
        with self._lock:
            epochs = self._max_epochs[job_index] if update.is_finished else update.completed_epochs
            self._completed_epochs[job_index] = epochs
            self._progress_bar.update(self._task_id, completed=sum(self._completed_epochs.values()))
            if self._checkpoint and update.snapshot:
                self.snapshots[job_index] = update.snapshot | {"finished": update.is_finished}
                finished_count = sum(snapshot.get("finished", False) for snapshot in self.snapshots.values())
                self._checkpoint.write(self.snapshots, finished_count == len(self._max_epochs))
            if update.history:
                self.console.print(self._format_epoch(job_index, update.history))

    def _format_epoch(self, job_index: int, history: History) -> str:
        job_count = len(self._max_epochs)
        line = f"epoch {len(history.train_loss)}/{self._max_epochs[job_index]}"
        if job_count > 1:
            line += f" of network {job_index + 1}/{job_count}"
        line += f"  loss {history.train_loss[-1]:.4f}"
        score = history.validation_score[-1]
        if score is not None:
            line += f"  validation {score:.4f}"
        return f"{line}  {time.monotonic() - self._start_time:.0f} s"
