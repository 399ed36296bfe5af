"""CIFAR-10's batch files, in their binary and their Python version, unpacked or in the tar archive."""

from __future__ import annotations

import itertools
import pickletools
import posixpath
import tarfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.archives import damage_reported
from timlpy.errors import FormatError

from ._limits import MAX_CIFAR_BATCH_BYTES, MAX_CIFAR_PICKLE_OPCODES, MAX_TAR_MEMBERS
from ._samples import unpacked

Batch = tuple[NDArray[Any], NDArray[Any]]

ARCHIVES = ("cifar-10-binary.tar.gz", "cifar-10-python.tar.gz")
_FOLDERS = (".", "cifar-10-batches-bin", "cifar-10-batches-py")
_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_SHAPE = (3, 32, 32)
_IMAGE_BYTES = 3 * 32 * 32


def find(folder: Path) -> list[Path] | None:
    """The six batch files, or one archive."""
    choices = [
        [folder / inner / (name + suffix) for name in _BATCHES]
        for inner in _FOLDERS
        for suffix in (".bin", "")
    ]
    choices += [[folder / name] for name in ARCHIVES]
    return next((files for files in choices if all(file.is_file() for file in files)), None)


def read(files: list[Path]) -> tuple[Batch, Batch]:
    """The training and the test set, from what `find` gave."""
    batches = _read_archive(files[0]) if len(files) == 1 else [_read_file(file) for file in files]
    x_train, y_train = (np.concatenate(arrays) for arrays in zip(*batches[:-1], strict=True))
    x_test, y_test = batches[-1]
    return (x_train, y_train), (x_test.copy(), y_test)


def _read_file(path: Path) -> Batch:
    with open(path, "rb") as file:
        return _read_batch(file, path.stat().st_size, str(path))


def _read_archive(path: Path) -> list[Batch]:
    batches = {}
    with (
        unpacked(path) as (stream, _),
        damage_reported(str(path), tarfile.TarError, MemoryError),
        tarfile.open(fileobj=stream, mode="r:") as archive,
    ):
        for count, member in enumerate(archive):
            if count == MAX_TAR_MEMBERS:
                raise FormatError(f"{path}: holds more than the limit of {MAX_TAR_MEMBERS} files")
            name = posixpath.basename(member.name).removesuffix(".bin")
            wanted = name in _BATCHES and member.isfile() and not member.issparse()
            if wanted and (file := archive.extractfile(member)):
                batches[name] = _read_batch(file, member.size, f"{path}: {member.name!r}")
    if missing := [name for name in _BATCHES if name not in batches]:
        raise FormatError(f"{path}: lacks CIFAR-10's {', '.join(missing)}")
    return [batches[name] for name in _BATCHES]


def _read_batch(file: IO[bytes], size: int, label: str) -> Batch:
    if size > MAX_CIFAR_BATCH_BYTES:
        raise FormatError(f"{label}: has {size:,} bytes; the limit for a batch is {MAX_CIFAR_BATCH_BYTES:,}")
    data = file.read(size)
    if data.startswith(b"\x80"):
        x, y = _scan_pickle(data, label)
    elif data and len(data) % (1 + _IMAGE_BYTES) == 0:
        records = np.frombuffer(data, np.uint8).reshape(-1, 1 + _IMAGE_BYTES)
        x, y = records[:, 1:], records[:, 0]
    else:
        raise FormatError(f"{label}: found {len(data):,} bytes, expected records of {1 + _IMAGE_BYTES:,}")
    if y.max() > 9:
        raise FormatError(f"{label}: found the label {y.max()}, expected 0 to 9")
    return x.reshape(-1, *_SHAPE), y.astype(np.int64)


def _scan_pickle(data: bytes, label: str) -> Batch:
    """Pick the labels and the pixels out of a pickle's opcodes. Unpickling could run the file's code."""
    labels: list[int] = []
    pixels = last_text = b""
    with damage_reported(label):
        opcodes = pickletools.genops(data)
        for opcode, argument, _ in itertools.islice(opcodes, MAX_CIFAR_PICKLE_OPCODES):
            if isinstance(argument, str | bytes | bytearray):
                last_text = argument.encode("latin-1") if isinstance(argument, str) else bytes(argument)
                pixels = max(pixels, last_text, key=len)
            elif last_text == b"labels" and opcode.name == "BININT1" and argument is not None:
                labels.append(argument)
    if not labels or len(pixels) != len(labels) * _IMAGE_BYTES:
        raise FormatError(
            f"{label}: found {len(labels)} labels and {len(pixels):,} bytes of pixels, "
            f"expected {_IMAGE_BYTES:,} bytes a label"
        )
    return np.frombuffer(pixels, np.uint8), np.array(labels)
