"""Worker processes, and the handling of SIGINT.

This package must import no heavy library, so that a new worker starts to ignore SIGINT immediately.
"""

from cograph.utils.processes.interrupt import InterruptFlag
from cograph.utils.processes.workers import ProgressCallback, Worker, run_workers

__all__ = ["InterruptFlag", "ProgressCallback", "Worker", "run_workers"]
