"""The script that reads an HDF5 file, which is its standard input, in a process of its own.

On a damaged file the HDF5 library can crash, loop for ever or take all memory, and here that ends only this
process. Its arguments are a task and the caller's `sys.path`. It imports nothing of timlpy.
"""

from __future__ import annotations

import json
import math
import re
import resource
import signal
import sys
from collections.abc import Iterator
from typing import Any

MAX_OBJECTS = 10_000
MAX_TEXT_CHARACTERS = 2**23  # of all names and attributes
MAX_GROWTH_BYTES = 2**27
MAX_CALL_SECONDS = 1.0  # of processor time, for one object or one piece of an array
PIECE_VALUES = 2**20

_ATTRIBUTES = re.compile(r"model_config|training_config|keras_version|backend|weight_names\d*")


class Refused(Exception):
    pass


def _restart_clock() -> None:
    signal.setitimer(signal.ITIMER_PROF, MAX_CALL_SECONDS)  # its signal ends the process


def _limit_resources() -> None:
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        with open("/proc/self/statm") as figures:
            most = int(figures.read().split()[0]) * resource.getpagesize() + MAX_GROWTH_BYTES
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft == resource.RLIM_INFINITY or most < soft:
            resource.setrlimit(resource.RLIMIT_AS, (most, hard))


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


class Reader:
    def __init__(self, h5py: Any) -> None:
        self._h5py = h5py
        self._file = h5py.File(sys.stdin.buffer, "r")
        self._characters = 0

    def listing(self) -> dict[str, Any]:
        """The attributes of each group, and the type, shape and place of each array."""
        groups, arrays = {"": self._attributes(self._file)}, {}
        for name, found in self._objects():
            if isinstance(found, self._h5py.h5g.GroupID):
                groups[name] = self._attributes(self._h5py.Group(found))
            elif isinstance(found, self._h5py.h5d.DatasetID) and (entry := self._entry(name, found)):
                arrays[name] = entry
        return {"groups": groups, "arrays": arrays}

    def unpack(self) -> None:
        """Write the values of the arrays that have no place, one after another."""
        for name, found in self._objects():
            entry = self._entry(name, found) if isinstance(found, self._h5py.h5d.DatasetID) else None
            if entry and entry["offset"] is None:
                self._write(self._h5py.Dataset(found), ())

    def _write(self, array: Any, index: tuple[int, ...]) -> None:
        shape = array.shape[len(index) :]
        rows = PIECE_VALUES // max(math.prod(shape[1:]), 1)
        if not shape:
            sys.stdout.buffer.write(array[...].tobytes())
        elif rows:
            for start in range(0, shape[0], rows):
                _restart_clock()
                sys.stdout.buffer.write(array[(*index, slice(start, start + rows))].tobytes())
        else:
            for row in range(shape[0]):
                self._write(array, (*index, row))

    def _objects(self) -> Iterator[tuple[str, Any]]:
        h5l, links = self._h5py.h5l, list[tuple[bytes, int]]()

        def note(name: bytes, link: Any) -> bool | None:
            _restart_clock()
            links.append((name, link.type))
            return len(links) > MAX_OBJECTS or None  # anything else ends the visit

        self._file.id.links.visit(note, info=True)  # this follows no link to another place
        if len(links) > MAX_OBJECTS:
            raise Refused(f"it has more groups and arrays than the limit of {MAX_OBJECTS:,}")
        for name, kind in links:
            if kind != h5l.TYPE_HARD:
                link = "a soft link" if kind == h5l.TYPE_SOFT else "an external link"
                raise Refused(f"{_text(name)!r:.200} is {link}, which is never followed")
        for name, _ in links:
            _restart_clock()
            yield self._counted(name), self._h5py.h5o.open(self._file.id, name)

    def _counted(self, value: Any) -> str:
        text = _text(value)
        self._characters += len(text) + 8
        if self._characters > MAX_TEXT_CHARACTERS:
            raise Refused(f"its names and attributes exceed the limit of {MAX_TEXT_CHARACTERS:,} characters")
        return text

    def _attributes(self, group: Any) -> dict[str, list[str]]:
        found = {}
        for key in filter(_ATTRIBUTES.fullmatch, map(_text, group.attrs)):
            value = group.attrs[key]
            found[key] = [self._counted(each) for each in getattr(value, "flat", [value])]
        return found

    def _entry(self, name: str, array: Any) -> dict[str, Any] | None:
        """None for an array of anything but numbers. `offset` is None unless the values lie there plainly."""
        h5py, storage = self._h5py, array.get_create_plist()
        if storage.get_layout() == h5py.h5d.VIRTUAL:
            raise Refused(f"{name!r:.200} is a virtual dataset, whose sources are never opened")
        if storage.get_external_count():
            raise Refused(f"{name!r:.200} has external storage, which is never opened")
        h5z = h5py.h5z
        built_in = h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_LZF
        for index in range(storage.get_nfilters()):
            if (number := storage.get_filter(index)[0]) not in built_in:  # it would look for a plugin
                raise Refused(f"{name!r:.200} needs the HDF5 filter {number}; expected none, gzip or lzf")
        dtype, shape = array.dtype, array.shape
        if dtype.kind not in "iuf" or shape is None or 0 in shape:
            return None
        is_plain = array.get_type() == h5py.h5t.py_create(dtype) and array.get_storage_size()
        return {"dtype": dtype.str, "shape": shape, "offset": array.get_offset() if is_plain else None}


def main() -> None:
    task = sys.argv[1]
    sys.path[:] = sys.argv[2:]
    import h5py

    _limit_resources()
    _restart_clock()
    try:
        if task == "list":
            sys.stdout.write(json.dumps(Reader(h5py).listing()))
        else:
            Reader(h5py).unpack()
    except Refused as error:
        sys.exit(str(error))
    except Exception as error:
        sys.exit(f"damaged or truncated ({str(error) or type(error).__name__})")


if __name__ == "__main__":
    main()
