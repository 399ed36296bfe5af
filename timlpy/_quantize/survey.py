"""A second pass of the float network, for each channel's peaks and a few patches of each map."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.protocol import Engine
from timlpy._compiler.request import Probe
from timlpy._ir import POINT, Window
from timlpy._quantize.samples import Samples, restored, states_of
from timlpy._quantize.trials import engine_beside
from timlpy._session.session import Session
from timlpy._support.mapped import gathered
from timlpy._support.sizes import ceil_div
from timlpy.layers import Layer

_PEAKS = 16  # of each channel, each from another sample
_PATCHES, _VALUES = 2048, 1 << 15  # over all samples: for each matrix, and of each map
_MOST_PATCHES = 128  # of one sample
_ROW_FLOATS = 1 << 19  # for one sample, unless a single patch of each map needs more
_TAPS_APART = 5  # neighbouring pixels add little to a variance
_HASHED, _SEEDS = 2048, 1 << 24  # a seed follows from so many of a sample's values, and a float holds it

Key = tuple[str, str]  # a layer's name, and "peaks", "pixels" or one of its matrices
Patches = Callable[[], Iterable[NDArray[np.float32]]]  # gives arrays of (patch, tap, channel)


class Survey:
    """Of the `kept` samples, for these `maps` and for the matrices of these `layers`.

    A sample's own values decide which of its patches are kept, so the order of the samples does not matter.
    They wait in the temporary file, and the pass takes about half of `room` bytes.
    """

    def __init__(
        self,
        session: Session,
        samples: Samples,
        kept: NDArray[np.bool_],
        maps: Sequence[str],
        layers: Sequence[Layer],
        room: int,
    ) -> None:
        self.count, self._samples = int(kept.sum()), samples
        self._session, self._room, self._chosen = session, room, np.zeros(samples.count, bool)
        self._channels = {name: layer.channel for name, layer in session.by_name.items()}
        self._at_once = session.options.max_batch_size if states_of(session.layers) else 1
        self._probes = _probes(session.by_name, maps, layers, self.count, _ROW_FLOATS // self._at_once)
        self._patches: dict[Key, list[NDArray[np.float32]]] = {key: [] for key in self._probes}
        self._peak_floats = 2 * sum(self._channels[name] for name in maps)
        self._peaks = np.zeros((_PEAKS, self._peak_floats), np.float32)
        if not self._probes:
            return
        request = session.request(outputs=(), losses=(), probes=tuple(self._probes.values()))
        for rows, numbers in self._rows(session, session.borrow(request)[0], request.statistics, kept):
            self._take(rows, numbers, kept[numbers])
        self._peaks = np.sort(self._peaks, axis=0)[::-1]

    def peaks(self, name: str) -> NDArray[np.float32]:
        """(rank, side, channel): how far a map goes below zero and above it, the farthest samples first."""
        probe = self._probes[name, "peaks"]
        return self._peaks[:, probe.start - 1 : probe.stop - 1].reshape(_PEAKS, 2, -1)

    def patches(self, name: str, part: str) -> Iterator[NDArray[np.float32]]:
        """Arrays of (patch, tap, channel): a map's "pixels", or what one of a layer's matrices multiplies."""
        return self._read((name, part), self._patches.get((name, part), ()))

    def again(self, other: Session, name: str) -> Patches:
        """What a layer's weight multiplies in an `other` version of the network, at the same places."""
        probe = self._probes[name, "weight"]._replace(start=1)
        engine = engine_beside(self._session, other, outputs=(), probes=(probe,), screens=False)
        stored = [
            self._samples.keep(rows[self._chosen[numbers], probe.start :])
            for rows, numbers in self._rows(other, engine, probe.stop, self._chosen)
        ]
        return partial(self._read, (name, "weight"), [each for each in stored if len(each)])

    def has(self, name: str, part: str) -> bool:
        return bool(self._patches.get((name, part)))

    def spread_of(self, name: str) -> tuple[NDArray[np.float64], float] | None:
        """The variance of each channel that a layer's weight multiplies, and the width of their range."""
        count, sums, squares, low, high = 0, np.zeros(1), np.zeros(1), 0.0, 0.0
        for patches in self.patches(name, "weight"):
            pixels = patches[:, patches.shape[1] // 2 :: _TAPS_APART].reshape(-1, patches.shape[2])
            count += len(pixels)
            sums = sums + pixels.sum(axis=0, dtype=np.float64)
            squares = squares + np.square(pixels, dtype=np.float64).sum(axis=0)
            low, high = min(low, float(pixels.min())), max(high, float(pixels.max()))
        return (np.maximum(squares / count - np.square(sums / count), 0), high - low) if count else None

    def _read(self, key: Key, arrays: Sequence[NDArray[np.float32]]) -> Iterator[NDArray[np.float32]]:
        layer, count = self._session.by_name[key[0]], 0
        for stored in arrays:
            probe = self._probes[key]
            patches = gathered(stored).reshape(len(stored) * probe.patches, -1, self._channels[probe.layer])
            if layer._kind == "conv_transpose" and key[1] == "weight":
                yield from _at_one_tap(patches, layer, count)
            else:
                yield patches
            count += len(patches)

    def _take(self, rows: NDArray[np.float32], numbers: NDArray[np.intp], counted: NDArray[np.bool_]) -> None:
        counted = counted & np.isfinite(rows.min(axis=1)) & np.isfinite(rows.max(axis=1))
        peaks = np.concatenate([self._peaks, rows[counted, 1 : 1 + self._peak_floats]])
        peaks.partition(len(peaks) - _PEAKS, axis=0)
        self._peaks = peaks[-_PEAKS:].copy()
        self._chosen[numbers] = chosen = counted & (rows[:, 0] < _SEEDS * _PATCHES / self.count)
        for key, probe in self._probes.items():
            if probe.window and chosen.any():
                self._patches[key].append(self._samples.keep(rows[chosen, probe.start : probe.stop]))

    def _rows(
        self, session: Session, engine: Engine, width: int, wanted: NDArray[np.bool_]
    ) -> Iterator[tuple[NDArray[np.float32], NDArray[np.intp]]]:
        """The rows of some samples at a time, and their numbers. A state needs the unwanted ones too."""
        size = min(max(self._room // 8 // (4 * width), self._at_once), self._samples.count)
        rows, numbers = np.zeros((size, width), np.float32), np.zeros(size, np.intp)
        filled, states = 0, states_of(session.layers)
        with restored(states):
            for piece in self._samples.pieces:
                arrays, own = piece.read(), np.arange(piece.rows.start, piece.rows.stop)
                for part in piece.batches(min(size, session.options.max_batch_size), states):
                    taken = wanted[own[part]] | bool(states)
                    if filled + taken.sum() > size:
                        yield rows[:filled], numbers[:filled]
                        rows[:], filled = 0, 0
                    if taken.any():
                        batch = [array[part] if taken.all() else array[part][taken] for array in arrays]
                        new = slice(filled, filled + len(batch[0]))
                        rows[new, 0], numbers[new], filled = _seeds(batch), own[part][taken], new.stop
                        engine.predict(batch, [rows[new]], session.threads_now())
        yield rows[:filled], numbers[:filled]


def _at_one_tap(pixels: NDArray[np.float32], layer: Any, first: int) -> Iterator[NDArray[np.float32]]:
    """A ConvTranspose's taps meet different pixels. These take turns, scaled so that the means are right."""
    taps, phases = map(math.prod, layer._window[:2])
    for turns in np.array_split(np.arange(len(pixels)), min(taps, len(pixels))):
        patches = np.zeros((len(turns), taps, pixels.shape[2]), np.float32)
        patches[np.arange(len(turns)), (first + turns) % taps] = pixels[turns, 0] * (taps / phases)
        yield patches


def _seeds(batch: Sequence[NDArray[Any]]) -> NDArray[np.uint64]:
    """A hash of each sample."""
    sums = np.zeros(len(batch[0]), np.uint64)
    for array in batch:
        values = array.reshape(len(array), -1)[:, :: array[0].size // _HASHED | 1]
        bits = values.astype(np.float32).view(np.uint32).astype(np.uint64)
        bits += np.arange(bits.shape[1], dtype=np.uint64) << np.uint64(32)
        for _ in range(2):
            bits *= np.uint64(0x9E3779B97F4A7C15)
            bits ^= bits >> np.uint64(32)
        sums += bits.sum(axis=1)
    return sums % np.uint64(_SEEDS)


def _probes(
    by_name: Mapping[str, Layer], maps: Sequence[str], layers: Sequence[Layer], samples: int, most: int
) -> dict[Key, Probe]:
    """The peaks come first. Those with patches share `most` floats, if they can."""
    samples = min(samples, _PATCHES)
    wanted: dict[Key, tuple[Layer, Window, tuple[int, int], int]] = {}
    for name in maps:
        layer = by_name[name]
        if layer.row * layer.col > 1:
            count = ceil_div(_VALUES, layer.channel * samples)
            wanted[name, "pixels"] = layer, POINT, (layer.row, layer.col), count
    for layer in layers:
        for key, (source, window, places) in _read_by(layer, by_name).items():
            if not source._quantized:
                count = min(ceil_div(_PATCHES, samples), _MOST_PATCHES)
                wanted[layer.name, key] = source, window, places, count
    floats = sum(
        min(count, math.prod(places)) * window.taps * source.channel
        for source, window, places, count in wanted.values()
    )
    probes, start = {}, 1
    for name in maps:
        probes[name, "peaks"] = probe = Probe(name, start, 2 * by_name[name].channel)
        start = probe.stop
    for which, (source, window, places, count) in wanted.items():
        count = max(min(count, math.prod(places)) * min(most, floats) // floats, 1)
        size = count * window.taps * source.channel
        probes[which] = probe = Probe(source.name, start, size, window, places, count)
        start = probe.stop
    return probes


def _read_by(layer: Layer, by_name: Mapping[str, Layer]) -> dict[str, tuple[Layer, Window, tuple[int, int]]]:
    """For each of a layer's matrices, the map that it multiplies, through which window, and where."""
    source, places = by_name[layer.inputs[0]], (layer.row, layer.col)
    if layer._kind == "conv":
        kernel, stride, dilation, padding = layer._window  # type: ignore[attr-defined]
        return {"weight": (source, Window(*kernel, *stride, *dilation, *padding), places)}
    if layer._kind == "linear":
        return {
            "weight": (source, Window(source.row, source.col) if len(source._shape) == 3 else POINT, places)
        }
    if layer._kind == "conv_transpose":
        return {"weight": (source, POINT, (source.row, source.col))}
    if layer._traits.is_recurrent:
        return {"weight_ih": (source, POINT, (source.row, source.col)), "weight_hh": (layer, POINT, places)}
    return {}
