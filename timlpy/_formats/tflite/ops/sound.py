"""The STFT that tf.signal and Keras spell out: GATHER cuts the frames, and RFFT2D transforms them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.nodes import Converter
from timlpy._formats.importing.tensors.spectra import Frames, Spectra
from timlpy._formats.importing.tensors.views import TensorView, Value, axis_of
from timlpy._formats.tflite.export.builder import Builder
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.file.model import Operator
from timlpy._formats.tflite.nodes import TfliteNode, converts

_RESHAPES = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
_PADS = ("PAD", "PADV2")


def framed_tensors(operators: Sequence[Operator]) -> set[int]:
    """Those that reach an RFFT2D by no more than reshapes, products and padding."""
    found: set[int] = set()
    for operator in reversed(operators):
        leads_there = operator.kind in (*_RESHAPES, *_PADS, "MUL") and not found.isdisjoint(operator.outputs)
        if leads_there or operator.kind == "RFFT2D":
            found.update(operator.inputs)
    return found


def as_frames(node: TfliteNode) -> Frames | None:
    """The result of a GATHER that takes evenly spaced runs of a signal's blocks."""
    x = node.value(0)
    if not isinstance(x, TensorView) or not node.is_constant(1) or node.option("BatchDims"):
        return None
    picks, axis = node.constant(1), axis_of(node.option("Axis"), x.ndim)
    if picks.ndim != 2 or not picks.size or picks.dtype.kind != "i" or not node.output.is_float:
        return None
    node.file.spend(picks.shape, 8)
    (count, blocks), block = picks.shape, math.prod(x.shape[axis + 1 :])
    hop = int(picks[1, 0]) if count > 1 else x.shape[axis]
    is_even = hop > 0 and (picks == hop * np.arange(count)[:, None] + np.arange(blocks)).all()
    if not is_even or picks[-1, -1] >= x.shape[axis]:
        return None
    node.file.spend([blocks, block], 8)
    shape = (*x.shape[:axis], *picks.shape, *x.shape[axis + 1 :])
    signal = x.reshape((*x.shape[:axis], x.shape[axis] * block))
    return Frames(signal, shape, count, hop * block, np.ones(blocks * block), blocks * block)


def continued(node: TfliteNode, converter: Converter) -> Value | None:
    """The result of an ordinary operator that is part of an STFT."""
    x = next((each for each in node.inputs if isinstance(each, (Frames, Spectra))), None)
    if x is None or node.option("FusedActivationFunction") or node.output.quantization:
        return None
    if node.kind in (*_RESHAPES, "SHAPE") and x is node.inputs[0]:
        stand_in = np.broadcast_to(np.int8(0), x.shape)
        (y,) = converter.results(replace(node, inputs=[stand_in, *node.inputs[1:]]))
        return y if node.kind == "SHAPE" else replace(x, shape=y.shape)
    return _of_frames(node, x) if isinstance(x, Frames) else _of_parts(node, x)


def _of_frames(node: TfliteNode, x: Frames) -> Frames | None:
    side = int(x is node.inputs[0])
    if x.shape[-1] != x.length or not node.has(side) or not node.is_constant(side):
        return None
    if node.kind == "MUL":
        window = node.floats(side)
        if window.ndim > len(x.shape) or math.prod(window.shape[:-1]) != 1:
            return None
        return replace(x, window=x.window * np.broadcast_to(window.ravel(), x.length)[: len(x.window)])
    if node.kind in _PADS and not (node.has(2) and node.floats(2).any()):
        *others, zeros = node.integers(1)
        if not any(others) and zeros >= 0:
            return replace(x, shape=(*x.shape[:-1], x.length + zeros), length=x.length + zeros)
    return None


def _of_parts(node: TfliteNode, x: Spectra) -> Value | None:
    """Keras adds the squares of the real and the imaginary parts."""
    other = node.inputs[-1]
    squares = node.kind == "SQUARE" or (node.kind == "MUL" and node.inputs[0] is other)
    if node.kind == "POW" and node.is_constant(1):
        squares = node.floats(1).shape in ((), (1,)) and node.floats(1).item() == 2
    if squares and x.part in ("real", "imag"):
        return replace(x, part=f"{x.part} squared")
    if node.kind != "ADD" or not isinstance(other, Spectra) or other.frames is not x.frames:
        return None
    if other.shape != x.shape or {x.part, other.part} != {"real squared", "imag squared"}:
        return None
    return x.magnitudes(node.file, 2).reshape(x.shape)


@converts("RFFT2D", gives_complex=True)
def _transform(node: TfliteNode) -> Spectra:
    x, (rows, fft) = node.value(0), node.integers(1)
    if rows != 1 or x.shape[-2:-1] != (1,):
        raise Unsupported("a transform along two axes; expected one along the last")
    length = x.shape[-1]
    if not isinstance(x, Frames):  # each run along the last axis is a frame
        view = node.view()
        view.keep_samples_apart([view.ndim - 1])
        node.file.spend([length], 8)
        x = Frames(view, view.shape, 1, length, np.ones(length), length)
    if length != x.length:
        raise Unsupported(f"a transform of {length} values at a time; expected a frame's {x.length}")
    return x.transformed(fft, (*x.shape[:-1], fft // 2 + 1))


@converts("COMPLEX_ABS", "REAL", "IMAG")
def _of_complex(node: TfliteNode) -> Value:
    x = node.value(0)
    if not isinstance(x, Spectra) or x.part:
        raise Unsupported("expected the result of an RFFT2D")
    if node.kind == "COMPLEX_ABS":
        return x.magnitudes(node.file, 1).reshape(x.shape)
    return replace(x, part=node.kind.lower())


@writes("spectrogram", "mel_spectrogram", "mfcc")
def _write_front_end(tfl: Builder, ctx: LayerContext) -> NoReturn:
    raise Unsupported(f"TFLite Micro has no builtin operator for a {ctx.layer._builtin.__name__}")
