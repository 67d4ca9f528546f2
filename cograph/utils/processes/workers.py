"""Worker processes that run functions, report progress, and stop on request.

They are loky processes, which never import the main module, so the user's program needs no `__main__` guard
and can be a notebook. A worker exits when its connection closes, so none outlives its parent.
"""

import gc
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import cloudpickle  # serializes by value the callbacks that the main module defines
import psutil
from joblib.externals.loky.backend import get_context

from cograph.utils.processes.interrupt import InterruptFlag

ProgressCallback = Callable[[Any], None]
IDLE_TIMEOUT_SECONDS = 60  # a worker is kept for the next fit, because its imports take several seconds
POLL_INTERVAL_SECONDS = 0.05
STOP_MESSAGE = b"stop"
MIN_OUT_OF_BAND_BYTES = 1 << 20  # a larger array is sent from its own memory, and not copied into the pickle

_idle_workers: list["Worker"] = []


class Worker:
    """A process that imports `module`, and then runs one call at a time."""

    def __init__(self, module: str, environment: dict[str, str]) -> None:
        self.connection, child_connection = Pipe()
        self.process = get_context("loky").Process(
            target=_serve_calls,
            args=(child_connection, module),
            daemon=True,
            env=environment | {"PYTHONSAFEPATH": "1"},
        )
        self.process.start()
        child_connection.close()
        self.idle_timer: threading.Timer | None = None
        self._has_started = False

    def is_ready(self) -> bool:
        """Return whether the worker has finished its imports, after waiting up to one poll interval."""
        if not self._has_started and self.connection.poll(POLL_INTERVAL_SECONDS):
            self._has_started = self._receive_message()
        return self._has_started

    def call_function[Result](
        self,
        function: Callable[[InterruptFlag, ProgressCallback], Result],
        interrupt: InterruptFlag,
        report_progress: ProgressCallback,
    ) -> Result:
        """Run `function` in the worker, with proxies of `interrupt` and `report_progress` as arguments.

        An exception in `function` is raised here. If the worker dies, `ChildProcessError` is raised.
        """
        while not self.is_ready():
            pass
        self._send_messages(*_serialize_call(function))
        has_sent_stop = False
        while True:
            if interrupt.is_set and not has_sent_stop:
                self._send_messages(STOP_MESSAGE)
                has_sent_stop = True
            if self.connection.poll(POLL_INTERVAL_SECONDS):
                message_type, payload = self._receive_message()
                if message_type == "result":
                    return payload
                if message_type == "error":
                    raise payload
                report_progress(payload)

    def kill(self) -> None:
        """Kill the process, and wait for it to exit."""
        with suppress(psutil.NoSuchProcess):
            if self.process.is_alive():
                psutil.Process(self.process.pid).kill()
        self.process.join()

    def _send_messages(self, *messages: bytes | memoryview) -> None:
        with suppress(OSError):  # `_receive_message` reports a dead worker
            for message in messages:
                self.connection.send_bytes(message)

    def _receive_message(self) -> Any:
        try:
            return pickle.loads(self.connection.recv_bytes())
        except (EOFError, ConnectionError):
            self.process.join(1)
            raise ChildProcessError(
                f"A training process terminated unexpectedly, with exit status {self.process.exitcode}."
            ) from None


@contextmanager
def run_workers[Result](
    count: int,
    drive_worker: Callable[[int, Worker], Result],
    module: str,
    environment: dict[str, str],
    reuse: bool,
) -> Iterator[list[Future[Result]]]:
    """Start workers, and yield the futures of their threads. The `with` block must wait for those.

    Args:
        count: The number of workers.
        drive_worker: Called with the index of a worker and the worker, in one thread for each.
        module: The name of the module that each worker imports before it is ready.
        environment: Additional environment variables of new workers.
        reuse: Whether to take idle workers, and to leave the workers idle afterwards. Otherwise, and after an
            exception, they are killed when the block ends.
    """
    workers: list[Worker] = []
    with ThreadPoolExecutor(max(count, 1)) as executor:
        try:
            for _ in range(count):
                idle_worker = _acquire_idle_worker() if reuse else None
                workers.append(idle_worker or Worker(module, environment))
            yield [executor.submit(drive_worker, index, worker) for index, worker in enumerate(workers)]
            while reuse and workers:
                _release_worker(workers.pop())
        finally:
            for worker in workers:
                worker.kill()


def _acquire_idle_worker() -> Worker | None:
    while True:
        try:
            worker = _idle_workers.pop()  # atomic, unlike a check for emptiness before it
        except IndexError:
            return None
        if worker.idle_timer:
            worker.idle_timer.cancel()
        if worker.process.is_alive():
            return worker


def _release_worker(worker: Worker) -> None:
    """Add `worker` to the idle workers, and kill it if it is still there after the idle timeout."""

    def kill_if_idle() -> None:
        with suppress(ValueError):  # another fit has acquired it
            _idle_workers.remove(worker)
            worker.kill()

    worker.idle_timer = threading.Timer(IDLE_TIMEOUT_SECONDS, kill_if_idle)
    worker.idle_timer.daemon = True
    worker.idle_timer.start()
    _idle_workers.append(worker)


def _serialize_call(function: Callable[..., Any]) -> list[bytes | memoryview]:
    """Return the messages of a call: the number of out-of-band buffers, the pickle, and those buffers."""
    buffers: list[memoryview] = []

    def divert_large_buffer(buffer: pickle.PickleBuffer) -> bool:
        is_in_band = buffer.raw().nbytes < MIN_OUT_OF_BAND_BYTES
        if not is_in_band:
            buffers.append(buffer.raw())
        return is_in_band

    pickled_function = cloudpickle.dumps(function, buffer_callback=divert_large_buffer)
    return [b"%d" % len(buffers), pickled_function, *buffers]


def _serve_calls(connection: Connection, module: str) -> None:
    """Run the main loop of a worker process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent forwards it as `STOP_MESSAGE`
    calls: SimpleQueue[tuple[list[bytearray], InterruptFlag]] = SimpleQueue()

    def receive_messages(count: int) -> list[bytearray]:
        return [bytearray(connection.recv_bytes()) for _ in range(count)]  # bytearrays keep arrays writable

    def receive_calls() -> None:
        interrupt = InterruptFlag()
        with suppress(EOFError, OSError):
            while header := connection.recv_bytes():
                if header == STOP_MESSAGE:
                    interrupt.is_set = True
                else:
                    interrupt = InterruptFlag()
                    buffer_count = int(header)
                    # A local variable would keep the buffers alive after the call.
                    calls.put((receive_messages(1 + buffer_count), interrupt))
        os._exit(1)

    def send_message(message: object) -> None:
        connection.send_bytes(cloudpickle.dumps(message))

    def report_progress(progress: object) -> None:
        send_message(("progress", progress))

    def run_call(messages: list[bytearray], interrupt: InterruptFlag) -> tuple[str, object]:
        try:
            function = pickle.loads(messages.pop(0), buffers=messages)
            return "result", function(interrupt, report_progress)
        except Exception as error:
            error.add_note(f"In a worker process:\n{''.join(traceback.format_exception(error))}")
            return "error", error

    threading.Thread(target=receive_calls, daemon=True).start()
    import_module(module)
    send_message(True)  # ready
    while True:
        response = run_call(*calls.get())
        gc.collect()  # a trainer's reference cycles hold its data, and the next call brings another copy
        send_message(response)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_workers.clear)
