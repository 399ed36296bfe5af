"""The front ends, by way of STFT."""

from __future__ import annotations

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.tensors.padding import Padded
from timlpy._formats.importing.tensors.spectra import Frames, Spectra
from timlpy._formats.importing.tensors.views import TensorView, axis_of
from timlpy._formats.onnx.export import SWAP_STEPS_AND_FEATURES, Builder, LayerContext, writes
from timlpy._formats.onnx.nodes import OnnxNode, converts
from timlpy._numbers.spectra import cosine_transform

_POWERS = {"ReduceL2": 1, "ReduceSumSquare": 2}


@converts("STFT", onesided=(1,))
def _stft(node: OnnxNode) -> Spectra:
    shape, hop = node.value(0).shape, int(node.constant(1).item())
    fft = int(node.constant(3).item()) if node.has(3) else node.constant(2).size
    if len(shape) < 2 or shape[2:] not in ((), (1,)) or hop < 1 or not 0 < fft <= shape[1]:
        raise Unsupported(f"frames of {fft} at a step of {hop} for shape {shape}; expected a real signal")
    node.file.spend([fft], 8)
    window = node.floats(2, (fft,)) if node.has(2) else np.ones(fft)
    x, zeros = _without_last_zeros(node, window)
    count = 1 + (shape[1] - fft) // hop
    frames = Frames(x.reshape(x.shape[:2]), (shape[0], count, fft), count, hop, window[: fft - zeros], fft)
    return frames.transformed(fft, (shape[0], count, fft // 2 + 1, 2))


def _without_last_zeros(node: OnnxNode, window: Array) -> tuple[TensorView, int]:
    """The signal without any padding that meets only the window's last zeros, and that padding's length."""
    x = node.value(0)
    if isinstance(x, Padded) and x.mode == "constant" and x.value == 0:
        zeros = x.pads[1][1]
        if zeros == sum(map(sum, x.pads)) < len(window) and not window[len(window) - zeros :].any():
            return x.source, zeros
    return node.view(), 0


def magnitudes(node: OnnxNode, x: Spectra) -> TensorView:
    """For a reduction of an STFT's real and imaginary parts."""
    axes = [axis_of(axis, len(x.shape)) for axis in node.integers("axes", 1, ())]
    if axes != [3] or node.proto.op_type not in _POWERS:
        x.force(node.file)
    y = x.magnitudes(node.file, _POWERS[node.proto.op_type])
    return y.reshape((*y.shape, 1)) if node.attributes.get("keepdims", 1) else y


@writes("spectrogram", "mel_spectrogram", "mfcc")
def _write_front_end(onx: Builder, ctx: LayerContext) -> str:
    layer, settings = ctx.layer, ctx.settings
    channels = ctx.shape[1] if len(ctx.shape) == 2 else 1
    bins = settings.fft // 2 + 1
    y = onx.node("ReduceSumSquare", _transformed(onx, ctx, channels), axes=[3], keepdims=0)
    if channels > 1:  # each frame's channels become rows, one after another
        y = onx.transpose(onx.reshape(y, (channels, layer.row, bins)), (0, 2, 1, 3))
        y = onx.reshape(y, (layer.row * channels, bins))
    if settings.power == 1:
        y = onx.node("Sqrt", y)
    elif settings.power != 2:
        y = onx.node("Pow", y, onx.constant("exponent", settings.power / 2))
    if layer._bands:
        y = onx.node("MatMul", y, onx.constant("filters", np.stack(list(layer._filter_columns()), axis=1)))
        y = onx.node("Log", onx.node("Add", y, onx.constant("floor", settings.floor)))
    if layer._coefficients:
        y = onx.node(
            "MatMul", y, onx.constant("cosines", cosine_transform(layer._bands, layer._coefficients))
        )
    return onx.reshape(y, layer._shape) if channels > 1 else y


def _transformed(onx: Builder, ctx: LayerContext, channels: int) -> str:
    """(batch x channels, frames, bins, 2). STFT's frames are as long as its FFT, so both get zeros."""
    settings, first = ctx.settings, ctx.layer._skipped
    x = onx.transpose(ctx.x, SWAP_STEPS_AND_FEATURES) if channels > 1 else ctx.x
    x = onx.reshape(x, (ctx.shape[0], 1))
    if settings.preemphasis:
        earlier = _padded(onx, x, 1, -1)
        x = onx.node("Sub", x, onx.node("Mul", earlier, onx.constant("preemphasis", settings.preemphasis)))
    zeros = settings.fft - settings.frame + first
    window = onx.constant("window", np.pad(ctx.layer._window_values()[first:], (0, zeros)))
    hop, fft = (onx.constant(key, getattr(settings, key), np.int64) for key in ("hop", "fft"))
    return onx.node("STFT", _padded(onx, x, -first, zeros), hop, window, fft)


def _padded(onx: Builder, x: str, before: int, after: int) -> str:
    """A negative count cuts samples off."""
    if not before and not after:
        return x
    return onx.node("Pad", x, onx.integers("pads", [0, before, 0, 0, after, 0]))
