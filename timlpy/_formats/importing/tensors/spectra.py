"""A signal on its way through a short-time Fourier transform, up to the magnitudes that a layer can give."""

from __future__ import annotations

import dataclasses
import math
from typing import NoReturn

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.graph import Shape, Step
from timlpy._formats.importing.tensors.selection import select
from timlpy._formats.importing.tensors.views import Pending, TensorView
from timlpy._numbers.spectra import LEAST_FFT, MOST_FFT, WINDOWS, window_of


@dataclasses.dataclass
class Frames(Pending):
    """`count` frames of the last axis of `source`, each times the `window`, and with zeros up to `length`.

    Its values are in the order of (the source's other axes, frame, sample), whatever its `shape`.
    """

    source: TensorView
    shape: Shape
    count: int
    hop: int
    window: Array
    length: int

    def force(self, allowance: Allowance) -> NoReturn:
        raise Unsupported("it changes the frames of an STFT; expected a window, and zeros after them")

    def transformed(self, fft: int, shape: Shape) -> Spectra:
        if fft & (fft - 1) or not LEAST_FFT <= fft <= MOST_FFT:
            raise Unsupported(f"an FFT of {fft}; expected a power of two from {LEAST_FFT} to {MOST_FFT:,}")
        return Spectra(self.source, shape, dataclasses.replace(self, window=self.window[:fft], length=fft))


@dataclasses.dataclass
class Spectra(Pending):
    """The complex bins of some frames, or a `part` of them such as "real", or "real squared"."""

    source: TensorView
    shape: Shape
    frames: Frames
    part: str = ""

    def force(self, allowance: Allowance) -> NoReturn:
        raise Unsupported("it uses the phases of an STFT; expected only its magnitudes")

    def magnitudes(self, allowance: Allowance, power: float) -> TensorView:
        """As (the source's other axes, frame, bin)."""
        x, frames, last = self.source, self.frames, self.source.ndim - 1
        x.keep_samples_apart([last])
        frame, bins = len(frames.window), frames.length // 2 + 1
        if 1 + (x.shape[last] - frame) // frames.hop > frames.count:
            x = select(allowance, x, last, range((frames.count - 1) * frames.hop + frame))
        channels, order = math.prod(x.sizes[:last]), (last, *range(last))
        signal = x.lay(order, (x.sizes[last], channels) if channels > 1 else x.sizes[last:])
        settings = {
            "frame": frame,
            "hop": frames.hop,
            "fft": frames.length,
            "window": _named(frames.window),
            "power": power,
        }
        step = Step("Spectrogram", (signal,), (frames.count, channels * bins), settings)
        return TensorView.over(step, (*x.sizes[:last], frames.count, bins), (*order, last + 1), x.batch)


def _named(window: Array) -> str | Array:
    for name in WINDOWS:
        if np.allclose(window, window_of(name, len(window)), rtol=0, atol=5e-7):
            return name
    return np.array(window, np.float32)
