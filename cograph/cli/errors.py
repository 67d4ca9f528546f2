"""Conversion of exceptions and warnings to one-line messages and exit statuses."""

import errno
import functools
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import typer

from cograph.cli.console import configure_stream_encoding, print_status
from cograph.errors import InputError, translate_memory_errors

EXIT_FAILURE = 1
EXIT_INTERRUPTED = 130  # 128 + SIGINT, as a shell reports it


def handle_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that input errors, OS errors, interrupts and warnings each print one line.

    Any other exception is a bug in cograph and keeps its traceback.
    """

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        configure_stream_encoding()
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            try:
                with translate_memory_errors():
                    command(**options)
                sys.stdout.flush()
            except InputError as error:
                _exit_with_message(f"Error: {error}")
            except OSError as error:
                _discard_unwritable_stdout()
                _exit_with_message(f"Error: {_format_os_error(error)}")
            except KeyboardInterrupt:
                _exit_with_message("Interrupted.", EXIT_INTERRUPTED)

    return wrapper


def _print_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    single_line = " ".join(str(message).split())
    print_status(f"Warning: {single_line}")


def _exit_with_message(message: str, exit_status: int = EXIT_FAILURE) -> NoReturn:
    with suppress(BrokenPipeError):
        print_status(message)
    raise typer.Exit(exit_status)


def _format_os_error(error: OSError) -> str:
    if isinstance(error, BrokenPipeError):
        return "The output pipe was closed before all output was written."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space, or write to another disk."
    if error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def _discard_unwritable_stdout() -> None:
    """Redirect a failing stdout to the null device, or Python's flush at exit would report it again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
