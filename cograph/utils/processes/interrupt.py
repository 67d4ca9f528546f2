"""Conversion of SIGINT (Ctrl-C) to a request for a graceful stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class InterruptFlag:
    """Whether a stop was requested. Long-running code polls it."""

    is_set: bool = False

    @contextmanager
    def catch_sigint(self) -> Iterator[None]:
        """Set the flag on the first SIGINT, and raise `KeyboardInterrupt` on the second.

        This has no effect outside the main thread, or if the program has installed a SIGINT handler.
        """
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous_handler = signal.getsignal(signal.SIGINT)

        def handle_sigint(*_: object) -> None:
            if self.is_set:
                raise KeyboardInterrupt
            self.is_set = True

        if previous_handler is signal.default_int_handler:
            signal.signal(signal.SIGINT, handle_sigint)
        try:
            yield
        finally:
            if previous_handler is not None:
                signal.signal(signal.SIGINT, previous_handler)
