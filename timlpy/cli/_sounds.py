"""Sounds at the rate and in the shape that a model takes."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from timlpy._training.data import sample_rate
from timlpy.datasets import AudioFolder
from timlpy.datasets._sounds import centred, find_sounds, read_sound

from ._model import input_shape

_CHANGES = ("shift", "gain", "noise")


def is_a_stream(net: tl.Network) -> bool:
    return bool(net._delay) or any(layer._kind == "past" for layer in net.layers)


def _takes_a_signal(net: tl.Network) -> bool:
    shape = input_shape(net)
    return max(shape) == math.prod(shape)


def sounds_in(path: Path, net: tl.Network) -> list[str]:
    """Those of a folder, if the model could take them."""
    return find_sounds(path) if path.is_dir() and _takes_a_signal(net) else []


def _rate_and_length(name: object, arguments: Namespace, net: tl.Network) -> tuple[int, int]:
    """The samples in a second, and in one input of the model."""
    if not _takes_a_signal(net):
        raise ValueError(f"{name}: found sound, but the model takes samples of shape {input_shape(net)}")
    length, own, seconds = max(input_shape(net)), sample_rate(net), arguments.seconds
    if own and arguments.rate not in (None, own):
        raise ValueError(f"found --rate {arguments.rate}, but the model takes sound at {own} Hz")
    rate = own or arguments.rate or (round(length / seconds) if seconds else None)
    if not rate:
        raise ValueError(f"{name}: the model does not say at which rate it takes sound; pass --rate")
    if seconds is not None and round(seconds * rate) != length:
        raise ValueError(
            f"found --seconds {seconds:g}, but the model takes {length} samples, "
            f"which at {rate} Hz are {length / rate:g} seconds"
        )
    return rate, length


class SoundFolder(AudioFolder):
    """A folder whose batches have the model's own shape."""

    def __init__(self, path: Path, arguments: Namespace, net: tl.Network) -> None:
        if is_a_stream(net):
            raise ValueError(f"{path}: holds whole clips, so give the model that the stream was made from")
        rate, length = _rate_and_length(path, arguments, net)
        self._input_shape = input_shape(net)
        super().__init__(
            path, rate=rate, seconds=length / rate, batch_size=net.max_batch_size, **_changes(arguments)
        )

    def remember(self, net: tl.Network) -> None:
        """The model keeps the rate and the length, so that later commands need not repeat them."""
        net._table = (net._table or {}) | {"rate": self._rate, "seconds": self._samples / self._rate}

    def _read(self, file: str, rng: np.random.Generator | None) -> NDArray[Any]:
        return super()._read(file, rng).reshape(self._input_shape)


def _changes(arguments: Namespace) -> dict[str, Any]:
    return {key: value for key in _CHANGES if (value := getattr(arguments, key, None)) is not None}


def check_changes(arguments: Namespace, data: object) -> None:
    if _changes(arguments) and not isinstance(data, SoundFolder):
        raise ValueError("--shift, --gain and --noise go with a folder of sounds")


def clip_reader(name: str, arguments: Namespace, net: tl.Network) -> Callable[[list[str]], NDArray[Any]]:
    """What turns files into a batch."""
    rate, length = _rate_and_length(name, arguments, net)

    def read(files: list[str]) -> NDArray[Any]:
        clips = [centred(read_sound(file, rate, length), length) for file in files]
        return np.reshape(clips, (len(files), *input_shape(net)))

    return read


def sound_batches(
    files: list[str], arguments: Namespace, net: tl.Network, size: int
) -> Iterator[tuple[list[str], NDArray[Any]]]:
    """The names and values of samples. A stream gets a whole recording, and silence in its last call."""
    if not is_a_stream(net):
        read = clip_reader(files[0], arguments, net)
        for start in range(0, len(files), size):
            yield files[start : start + size], read(files[start : start + size])
        return
    (file,) = files
    rate, length = _rate_and_length(file, arguments, net)
    sound = read_sound(file, rate)
    for call, part in enumerate(np.pad(sound, (0, -len(sound) % length)).reshape(-1, 1, *input_shape(net))):
        yield [f"{file}[{call * length}:{(call + 1) * length}]"], part
