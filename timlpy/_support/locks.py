"""Locks that a forked child can still use: it has only one of its parent's threads."""

from __future__ import annotations

import _thread
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident
from typing import Any

from timlpy._runtime import Readers

# How often a waiting writer looks for itself, in case an interrupt swallowed the last reader's signal.
_RECHECK_SECONDS = 0.05

# Not a WeakSet: that removes its dead in Python code, where Ctrl-C would be swallowed.
_live_locks: set[weakref.ref[Any]] = set()


class NetworkLock(_thread.RLock):  # type: ignore[misc]
    """A re-entrant lock for `with`. Entering and leaving run in C, so Ctrl-C cannot leave it held."""

    def __init__(self) -> None:
        _live_locks.add(weakref.ref(self, _live_locks.discard))

    def _forget_other_threads(self) -> None:
        if not self._is_owned():  # type: ignore[attr-defined]
            self._at_fork_reinit()  # type: ignore[attr-defined]


class _Hold:
    """A pair of calls as a context manager."""

    __slots__ = ("_acquire", "_release")

    def __init__(self, acquire: Callable[[], None], release: Callable[[], None]) -> None:
        self._acquire = acquire
        self._release = release

    def __enter__(self) -> None:
        self._acquire()

    def __exit__(self, *exception: object) -> None:
        self._release()


class ReadWriteLock(Readers):
    """Many readers or one writer, and neither side starves the other.

    A thread never blocks on its own holds, so it may nest them in any order, and a hold that Ctrl-C
    strands does not stop that thread. A reader that asks to write lets other writers go first.
    `version` counts the writes, so that a copy of the guarded data can tell when it is stale.

    A reader announces itself and then looks for a writer; a writer does the reverse. The GIL orders
    those steps, so one always sees the other, and an uncontended read takes no lock at all.
    """

    def __init__(self) -> None:
        self._write_depth = 0
        self._gate = NetworkLock()  # the writer holds it from before it waits until it is done
        self._turnstile = NetworkLock()  # held by the next in line, so the last writer cannot cut in
        self._reader_left = threading.Lock()  # used as a signal
        _live_locks.add(weakref.ref(self, _live_locks.discard))

    def _let_writer_go_first(self) -> None:
        """For a reader that has announced itself, and then seen a writer."""
        me = get_ident()
        del self._readers[me]
        self._wake_writer()
        with self._turnstile, self._gate:
            self._readers[me] = 1

    def acquire_write(self) -> None:
        """Waits until no other thread reads or writes."""
        me = get_ident()
        if self._writer == me:
            self._write_depth += 1
            return
        # Two readers that both waited to write would wait for each other.
        own_reads = self._readers.pop(me, 0)
        try:
            with self._turnstile:
                self._gate.acquire()
            self._writer = me
            self._write_depth = 1
            while self._readers:
                self._reader_left.acquire(timeout=_RECHECK_SECONDS)
        except BaseException:
            if self._writer == me:
                self._writer = None
            with suppress(RuntimeError):  # interrupted before the gate was ours
                self._gate.release()
            raise
        finally:
            if own_reads:
                self._readers[me] = own_reads

    def release_write(self) -> None:
        """Ends one `acquire_write` of this thread."""
        self.version += 1
        self._stop_excluding()

    def reading(self) -> _Hold:
        """Holds the lock as a reader for a `with` block."""
        return _Hold(self.acquire_read, self.release_read)

    def writing(self) -> _Hold:
        """Holds the lock as the writer for a `with` block."""
        return _Hold(self.acquire_write, self.release_write)

    def excluding(self) -> _Hold:
        """As `writing`, for a block that leaves the guarded data, and so `version`, unchanged."""
        return _Hold(self.acquire_write, self._stop_excluding)

    def _stop_excluding(self) -> None:
        if self._writer != get_ident():
            raise RuntimeError("this thread does not hold the write lock")
        self._write_depth -= 1
        if self._write_depth == 0:
            self._writer = None
            self._gate.release()

    def _wake_writer(self) -> None:
        with suppress(RuntimeError):  # the signal is already set
            self._reader_left.release()

    def _forget_other_threads(self) -> None:
        me = get_ident()
        self._readers = {thread: depth for thread, depth in self._readers.items() if thread == me}
        self._reader_left = threading.Lock()
        if self._writer != me:
            self._writer = None


def _after_fork() -> None:
    for reference in list(_live_locks):
        if lock := reference():
            lock._forget_other_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
