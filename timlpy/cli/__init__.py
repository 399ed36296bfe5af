"""The `timlpy` command."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

from ._parser import UsageError, build_parser
from ._stderr import held_warnings, say

__all__ = ["main"]

_MISTAKES = (ValueError, TypeError, OSError, MemoryError, ImportError, ArithmeticError, RuntimeError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 0, 1 for a failure, or 2 for wrong usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class's name may not suit the terminal
    try:
        with held_warnings() as show_warnings:
            arguments = build_parser().parse_args(argv)
            arguments.show_warnings = show_warnings
            arguments.run(arguments)
            sys.stdout.flush()
    except UsageError as error:
        return _fail(str(error), 2)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except _MISTAKES as error:
        return _fail(_describe(error), 1)
    return 0


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def _fail(message: str, status: int) -> int:
    say(f"error: {message}")
    return status
