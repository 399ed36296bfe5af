"""Replacing a file so that a kill or a full disk leaves either the old one or the new one, whole."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file beside `path`, which takes its place once it is complete and on disk."""
    with _draft_of(path) as file:
        yield file
        _sync(file)


def replace_together(contents: Mapping[str, Iterable[bytes]]) -> None:
    """Write several files, which are all on disk before any takes its place. The last goes first."""
    with contextlib.ExitStack() as stack:
        for path, pieces in contents.items():
            file = stack.enter_context(_draft_of(path))
            file.writelines(pieces)
            _sync(file)


@contextlib.contextmanager
def _draft_of(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    target = os.path.realpath(path)  # write through a link, as open() would
    folder, name = os.path.split(target)
    temporary = os.path.join(folder, f".{name[:48]}.{os.urandom(6).hex()}.partial")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(target, temporary)
            yield file
        os.replace(temporary, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno and error.filename in (None, temporary):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    _sync_folder(folder)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _sync_folder(folder: str) -> None:
    """Make the rename survive a power cut. Windows and some network file systems can't."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
