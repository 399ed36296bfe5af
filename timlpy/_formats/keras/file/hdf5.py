"""An HDF5 file's groups and arrays. Another process finds them, and this one maps their bytes."""

from __future__ import annotations

import json
import math
import os
import subprocess
import sys
import tempfile
from typing import IO, Any

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._formats.messages import plain
from timlpy._support.archives import check_expansion
from timlpy._support.mapped import MappedFile
from timlpy.errors import FormatError

_WORKER = os.path.join(os.path.dirname(__file__), "hdf5_worker.py")


class Hdf5File:
    """`groups` has each group's attributes as lists of text, and `arrays` the values, both by their paths."""

    def __init__(self, file: IO[bytes], stored_bytes: int) -> None:
        listing = json.loads(_work("list", file, subprocess.PIPE))
        self.groups: dict[str, dict[str, list[str]]] = listing["groups"]
        entries = listing["arrays"]
        check_expansion("its arrays", stored_bytes, sum(map(_nbytes, entries.values())))
        mapped = MappedFile.of(file)
        self.arrays: dict[str, Array] = {
            path: _array(path, entry, mapped, entry["offset"])
            for path, entry in entries.items()
            if entry["offset"] is not None
        }
        if packed := {path: entry for path, entry in entries.items() if entry["offset"] is None}:
            self._unpack(file, packed)

    def _unpack(self, file: IO[bytes], entries: dict[str, Any]) -> None:
        with tempfile.TemporaryFile() as unpacked:
            _work("unpack", file, unpacked)
            mapped, offset = MappedFile.of(unpacked), 0
        for path, entry in entries.items():
            self.arrays[path] = _array(path, entry, mapped, offset)
            offset += _nbytes(entry)


def _nbytes(entry: dict[str, Any]) -> int:
    return int(math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize)


def _array(path: str, entry: dict[str, Any], mapped: MappedFile, offset: int) -> Array:
    if offset + _nbytes(entry) > len(mapped):
        raise FormatError(f"damaged or truncated: {plain(path)!r} ends beyond the file")
    values: Array = np.frombuffer(mapped, entry["dtype"], math.prod(entry["shape"]), offset)
    return values.reshape(entry["shape"])


def _work(task: str, file: IO[bytes], output: int | IO[bytes]) -> bytes:
    if not sys.executable or getattr(sys, "frozen", False):  # a frozen program would start itself again
        raise OSError("reading a Keras file needs a Python in sys.executable; convert it to .timl beforehand")
    # Not the working folder, which may have changed to one that holds other people's files.
    folders = [each for each in sys.path if isinstance(each, str) and os.path.isabs(each)]
    command = [sys.executable, "-I", _WORKER, task, *folders]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "HDF5_PLUGIN_PRELOAD": "::"}  # no plugins
    done = subprocess.run(command, stdin=file, stdout=output, stderr=subprocess.PIPE, env=environment)
    if done.returncode < 0:
        raise FormatError(f"damaged: the HDF5 library crashed or hung on it (signal {-done.returncode})")
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise FormatError(plain(reason, 400))
    return done.stdout
