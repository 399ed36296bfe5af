"""Keeps Ctrl-C out of the middle of a change."""

from __future__ import annotations

import signal
from types import FrameType
from typing import Any


class Uninterrupted:
    """A block that Ctrl-C waits for. The program's own handler then runs as the block ends."""

    __slots__ = ("_handler", "_pending")

    def __enter__(self) -> None:
        self._pending = False
        self._handler: Any = signal.getsignal(signal.SIGINT)
        if callable(self._handler):
            try:
                signal.signal(signal.SIGINT, self._postpone)
            except ValueError:  # not the main thread, which alone is interrupted
                self._handler = None

    def __exit__(self, *exception: object) -> None:
        if callable(self._handler):
            signal.signal(signal.SIGINT, self._handler)
            if self._pending:
                self._handler(signal.SIGINT, None)

    def _postpone(self, number: int, frame: FrameType | None) -> None:
        self._pending = True
