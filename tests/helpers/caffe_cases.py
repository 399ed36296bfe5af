"""Small Caffe networks, each with the function that Caffe computes, in float64 NumPy and SciPy."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, special

from .caffe_files import dense, input_layer, layer

IMAGE = (2, 4, 7, 6)


class Case(NamedTuple):
    """`function` takes the input and then every blob, in order. The network's top is "out"."""

    layers: str
    function: object
    blobs: dict
    shape: tuple

    @property
    def text(self):
        return input_layer(*self.shape) + self.layers

    def draw(self):
        """An input, the weights by layer, and the expected output."""
        rng = np.random.default_rng(0)
        x = (3 * rng.standard_normal(self.shape)).astype(np.float32)
        weights = {
            name: [rng.uniform(0.2 if name == "bn" else -1, 1, shape).astype(np.float32) for shape in shapes]
            for name, shapes in self.blobs.items()
        }
        blobs = [array.astype(np.float64) for arrays in weights.values() for array in arrays]
        return x, weights, self.function(x.astype(np.float64), *blobs)


def case(layers, function, shape=IMAGE, **blobs):
    return Case(layers, function, blobs, shape)


def one(kind, settings, function, *blobs, shape=IMAGE):
    return Case(layer(kind, "out", "data", settings), function, {"out": blobs} if blobs else {}, shape)


def along(values, x):
    """Values for axis 1 of `x`."""
    return values.reshape(-1, *[1] * (x.ndim - 2))


def conv(x, weight, bias=None, stride=(1, 1), pad=(0, 0), dilation=(1, 1)):
    out, depth, rows, cols = weight.shape
    spread = np.zeros((out, depth, (rows - 1) * dilation[0] + 1, (cols - 1) * dilation[1] + 1))
    spread[:, :, :: dilation[0], :: dilation[1]] = weight
    padded = np.pad(x, [(0, 0), (0, 0), (pad[0],) * 2, (pad[1],) * 2])
    groups = np.split(padded, x.shape[1] // depth, axis=1)
    maps = [signal.correlate(groups[o * len(groups) // out], spread[o : o + 1], "valid") for o in range(out)]
    y = np.concatenate(maps, axis=1)[:, :, :: stride[0], :: stride[1]]
    return y if bias is None else y + along(bias, y)


def deconv(x, weight, bias=None, stride=(1, 1), pad=(0, 0), dilation=(1, 1), groups=1):
    """Each tap of the kernel adds a spread copy of the input."""
    count, _, rows, cols = x.shape
    spans = [(length - 1) * step + 1 for length, step in zip((rows, cols), stride, strict=True)]
    size = [span + (taps - 1) * d for span, taps, d in zip(spans, weight.shape[2:], dilation, strict=True)]
    y = np.zeros((count, groups * weight.shape[1], *size))
    for u, v in np.ndindex(weight.shape[2:]):
        taps = weight[:, :, u, v].reshape(groups, -1, weight.shape[1])
        added = np.einsum("ngirc,gio->ngorc", x.reshape(count, groups, -1, rows, cols), taps)
        shifted = y[:, :, u * dilation[0] :, v * dilation[1] :]
        shifted[:, :, : spans[0] : stride[0], : spans[1] : stride[1]] += added.reshape(count, -1, rows, cols)
    y = y[:, :, pad[0] : size[0] - pad[0], pad[1] : size[1] - pad[1]]
    return y if bias is None else y + along(bias, y)


def interpolated(x, rows, cols):
    """Bilinear, with the corners aligned."""
    return ndimage.zoom(x, (1, 1, rows / x.shape[2], cols / x.shape[3]), order=1, mode="nearest")


def pool(x, mean, kernel, stride, pad=(0, 0), rounding=math.ceil):
    def windows(axis):
        length = x.shape[2 + axis]
        count = rounding((length + 2 * pad[axis] - kernel[axis]) / stride[axis]) + 1
        starts = [index * stride[axis] - pad[axis] for index in range(count)]
        return [(at, min(at + kernel[axis], length + pad[axis])) for at in starts if at < length]

    def reduce(top, bottom, left, right):
        inside = x[:, :, max(top, 0) : bottom, max(left, 0) : right]
        return inside.sum((2, 3)) / ((bottom - top) * (right - left)) if mean else inside.max((2, 3))

    return np.array([[reduce(*rows, *cols) for cols in windows(1)] for rows in windows(0)]).transpose(
        2, 3, 0, 1
    )


def lrn(x, window, alpha, beta, k):
    return x / (k + alpha * ndimage.uniform_filter(x * x, window, mode="constant")) ** beta


def normalise(x, mean, variance, total, eps=1e-5):
    return (x - along(mean / total, x)) / np.sqrt(along(variance / total, x) + eps)


def scaled(x, factor, shift=None):
    return x * along(factor, x) + (0 if shift is None else along(shift, x))


def _convolution(settings, kind="Convolution", *blobs, **window):
    return one(kind, f"convolution_param {{ {settings} }}", lambda *arrays: conv(*arrays, **window), *blobs)


def _deconvolution(settings, *blobs, **window):
    settings = f"convolution_param {{ {settings} }}"
    return one("Deconvolution", settings, lambda *arrays: deconv(*arrays, **window), *blobs)


def _interp(settings, function):
    return one("Interp", f"interp_param {{ {settings} }}", function)


def _pooling(settings, *arguments, **more):
    return one("Pooling", f"pooling_param {{ {settings} }}", lambda x: pool(x, *arguments, **more))


def _with_tanh(kind, bottoms, settings, function):
    return case(layer("TanH", "t") + layer(kind, "out", bottoms, settings), lambda x: function(x, np.tanh(x)))


_STATISTICS = [(4,), (4,), (1,)]
_AVERAGE = layer("Pooling", "mean", "data", "pooling_param { pool: AVE global_pooling: true }")
_SMALLER = layer("Convolution", "small", "data", "convolution_param { num_output: 2 kernel_size: [4, 3] }")
_POSITIVE = layer("Sigmoid", "s")
_SEQUENCE = (2, 4, 5)

CASES = {
    "conv with _h and _w": _convolution(
        "num_output: 5 kernel_h: 3 kernel_w: 2 stride_h: 2 stride_w: 1 pad_h: 0 pad_w: 1",
        *("Convolution", (5, 4, 3, 2), (5,)),
        stride=(2, 1),
        pad=(0, 1),
    ),
    "conv with lists, dilation and groups": _convolution(
        "num_output: 6 kernel_size: [2, 3] pad: 2 pad: 1 dilation: 2 group: 2 bias_term: false engine: CAFFE",
        *("Convolution", (6, 2, 2, 3)),
        pad=(2, 1),
        dilation=(2, 2),
    ),
    "ConvolutionDepthwise": _convolution(
        "num_output: 4 kernel_size: 3", "ConvolutionDepthwise", (4, 1, 3, 3), (4,)
    ),
    "DepthwiseConvolution": _convolution(
        "num_output: 8 group: 4 kernel_size: 3", "DepthwiseConvolution", (8, 1, 3, 3), (8,)
    ),
    "Deconvolution": _deconvolution(
        "num_output: 3 kernel_size: 4 stride: 2 pad: 1", (4, 3, 4, 4), (3,), stride=(2, 2), pad=(1, 1)
    ),
    "Deconvolution with groups, _h and _w": _deconvolution(
        "num_output: 6 group: 2 kernel_h: 2 kernel_w: 3 stride_h: 3 stride_w: 1 pad_h: 0 pad_w: 1",
        *((4, 3, 2, 3), (6,)),
        stride=(3, 1),
        pad=(0, 1),
        groups=2,
    ),
    "Deconvolution with dilation": _deconvolution(
        "num_output: 2 kernel_size: 3 dilation: 2 bias_term: false", (4, 2, 3, 3), dilation=(2, 2)
    ),
    "Slice in equal parts": case(
        layer("Slice", "halves", tops="a b")
        + layer("Eltwise", "out", "a b", "eltwise_param { operation: MAX }"),
        lambda x: np.maximum(x[:, :2], x[:, 2:]),
    ),
    "Slice at points": case(
        layer("Slice", "parts", "data", "slice_param { axis: 2 slice_point: [1, 5] }", "a b c")
        + layer("Concat", "out", "c a b", "concat_param { axis: 2 }"),
        lambda x: np.roll(x, 2, 2),
    ),
    "slice_dim of three axes": case(
        layer("Slice", "parts", "data", "slice_param { slice_dim: 2 slice_point: 2 }", "a out")
        + layer("Silence", "silence", "a", tops=""),
        lambda x: x[:, :, 2:],
        _SEQUENCE,
    ),
    "Crop": case(
        _SMALLER + layer("Crop", "out", "data small", "crop_param { offset: 2 }"),
        lambda x, *_: x[:, :, 2:6, 2:6],
        small=[(2, 4, 4, 3), (2,)],
    ),
    "Crop of channels too": case(
        _SMALLER + layer("Crop", "out", "data small", "crop_param { axis: 1 offset: [1, 3, 0] }"),
        lambda x, *_: x[:, 1:3, 3:, :4],
        small=[(2, 4, 4, 3), (2,)],
    ),
    "Upsample": one("Upsample", "upsample_param { scale: 3 }", lambda x: x.repeat(3, 2).repeat(3, 3)),
    "Interp zooms": _interp("zoom_factor: 4", lambda x: interpolated(x, 25, 21)),
    "Interp shrinks": _interp("shrink_factor: 2", lambda x: interpolated(x, 4, 3)),
    "Interp shrinks, then zooms": _interp(
        "shrink_factor: 2 zoom_factor: 3", lambda x: interpolated(x, 10, 7)
    ),
    "Interp to a size": _interp("height: 5 width: 11", lambda x: interpolated(x, 5, 11)),
    "Interp crops first": _interp(
        "zoom_factor: 2 pad_beg: -1 pad_end: -2", lambda x: interpolated(x[:, :, 1:-2, 1:-2], 7, 5)
    ),
    "Interp to a second bottom": case(
        _AVERAGE + layer("Interp", "out", "mean data"),
        lambda x: np.broadcast_to(x.mean((2, 3), keepdims=True), x.shape),
    ),
    "pooling rounds up": _pooling("kernel_size: 3 stride: 2", False, (3, 3), (2, 2)),
    "pooling has stride 1 by default": _pooling("kernel_size: 2", False, (2, 2), (1, 1)),
    "pooling counts padding": _pooling(
        "pool: AVE kernel_size: 3 stride: 2 pad: 1", True, (3, 3), (2, 2), (1, 1)
    ),
    "pooling drops a window in the padding": _pooling(
        "kernel_size: 2 stride: 2 pad: 1", False, (2, 2), (2, 2), (1, 1)
    ),
    "pooling with _h and _w": _pooling(
        "pool: AVE kernel_h: 2 kernel_w: 3 stride_h: 2 stride_w: 1 pad_h: 0 pad_w: 1",
        True,
        (2, 3),
        (2, 1),
        (0, 1),
    ),
    "pooling wider than its input": _pooling("pool: AVE kernel_size: 7 stride: 2", True, (7, 7), (2, 2)),
    "round_mode": _pooling(
        "kernel_size: 3 stride: 2 round_mode: FLOOR", False, (3, 3), (2, 2), rounding=math.floor
    ),
    "ceil_mode": _pooling(
        "kernel_size: 3 stride: 2 ceil_mode: false", False, (3, 3), (2, 2), rounding=math.floor
    ),
    "global pooling": _pooling("global_pooling: true", False, (7, 6), (1, 1)),
    "LRN": one("LRN", "lrn_param { local_size: 3 k: 2 }", lambda x: lrn(x, (1, 3, 1, 1), 1, 0.75, 2)),
    "LRN within a channel ignores k": one(
        "LRN",
        "lrn_param { local_size: 3 alpha: 0.5 beta: 0.6 k: 7 norm_region: WITHIN_CHANNEL }",
        lambda x: lrn(x, (1, 1, 3, 3), 0.5, 0.6, 1),
    ),
    "InnerProduct": case(
        dense("out", "data", 3), lambda x, w, b: x.reshape(2, -1) @ w.T + b, out=[(3, 168), (3,)]
    ),
    "InnerProduct flattens three axes too": case(
        dense("out", "data", 3), lambda x, w, b: x.reshape(2, -1) @ w.T + b, _SEQUENCE, out=[(3, 20), (3,)]
    ),
    "InnerProduct transposed, on the last axis": one(
        "InnerProduct",
        "inner_product_param { num_output: 3 axis: -1 transpose: true bias_term: false }",
        lambda x, w: x @ w,
        (6, 3),
    ),
    "BatchNorm alone": case(
        layer("BatchNorm", "bn", "data", "batch_norm_param { eps: 0.1 }", "out"),
        lambda *arrays: normalise(*arrays, eps=0.1),
        bn=_STATISTICS,
    ),
    "BatchNorm and Scale in place": case(
        layer("BatchNorm", "bn", tops="out")
        + layer("Scale", "s", "out", "scale_param { bias_term: true }", "out"),
        lambda x, m, v, t, g, b: scaled(normalise(x, m, v, t), g, b),
        bn=_STATISTICS,
        s=[(4,), (4,)],
    ),
    "a BatchNorm that others read too": case(
        layer("BatchNorm", "bn") + layer("Scale", "s", "bn") + layer("Eltwise", "out", "bn s"),
        lambda x, m, v, t, g: scaled(normalise(x, m, v, t), g + 1),
        bn=_STATISTICS,
        s=[(4,)],
    ),
    "channels of three axes": case(
        layer("BatchNorm", "bn") + layer("Scale", "s", "bn") + layer("PReLU", "out", "s"),
        lambda x, m, v, t, g, a: np.where((y := scaled(normalise(x, m, v, t), g)) > 0, y, scaled(y, a)),
        _SEQUENCE,
        bn=_STATISTICS,
        s=[(4,)],
        out=[(4,)],
    ),
    "Scale by one number": one("Scale", "scale_param { num_axes: 0 }", scaled, ()),
    "Scale by its filler": one("Scale", "scale_param { filler { value: 0.017 } }", lambda x: 0.017 * x),
    "Bias": one("Bias", "", lambda x, b: x + along(b, x), (4,)),
    "Scale by a second bottom": case(
        _AVERAGE + layer("Flatten", "f", "mean") + layer("Scale", "out", "data f", "scale_param { axis: 0 }"),
        lambda x: x * x.mean((2, 3), keepdims=True),
    ),
    "Scale of three axes by a second bottom": case(
        dense("gate", "data", 4) + layer("Scale", "out", "data gate", "scale_param { axis: 0 }"),
        lambda x, w, b: x * (x.reshape(2, -1) @ w.T + b)[:, :, None],
        _SEQUENCE,
        gate=[(4, 20), (4,)],
    ),
    "Bias by one value a sample": case(
        dense("shift", "data", 1) + layer("Bias", "out", "data shift", "bias_param { axis: 0 }"),
        lambda x, w, b: x + (x.reshape(2, -1) @ w.T + b)[:, :, None, None],
        shift=[(1, 168), (1,)],
    ),
    "Axpy": case(
        _AVERAGE + layer("TanH", "t") + layer("Axpy", "out", "mean data t"),
        lambda x: x * x.mean((2, 3), keepdims=True) + np.tanh(x),
    ),
    "shared PReLU": one(
        "PReLU", "prelu_param { channel_shared: true }", lambda x, a: np.where(x > 0, x, a * x), ()
    ),
    "negative_slope": one("ReLU", "relu_param { negative_slope: 0.1 }", lambda x: np.maximum(x, 0.1 * x)),
    "ReLU6": one("ReLU6", "", lambda x: x.clip(0, 6)),
    "Clip": one("Clip", "clip_param { min: 0 max: 6 }", lambda x: x.clip(0, 6)),
    "Clip to other bounds": one("Clip", "clip_param { min: -1 max: 2.5 }", lambda x: x.clip(-1, 2.5)),
    "BNLL": one("BNLL", "", lambda x: np.logaddexp(x, 0)),
    "Exp": one("Exp", "", np.exp),
    "Exp with a base": one("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", lambda x: 2 ** (1 + x / 2)),
    "Log": case(_POSITIVE + layer("Log", "out", "s"), special.log_expit),
    "Log with a base": one(
        "Log", "log_param { base: 10 scale: 2 shift: 30 }", lambda x: np.log10(30 + 2 * x)
    ),
    "Swish with a beta": one("Swish", "swish_param { beta: 1.7 }", lambda x: x * special.expit(1.7 * x)),
    **{
        f"Power of {power}": one(
            "Power", f"power_param {{ power: {power} shift: 15 }}", lambda x, power=power: (15 + x) ** power
        )
        for power in (0.5, -1, -0.75, 0)
    },
    "Power of 3": one("Power", "power_param { power: 3 }", lambda x: x**3),
    "ELU": one("ELU", "elu_param { alpha: 0.7 }", lambda x: np.where(x > 0, x, 0.7 * np.expm1(x))),
    "AbsVal": one("AbsVal", "", np.abs),
    "Swish": one("Swish", "", lambda x: x * special.expit(x)),
    "Sigmoid": one("Sigmoid", "", special.expit),
    "Power": one("Power", "power_param { scale: -0.5 shift: 2 }", lambda x: 2 - 0.5 * x),
    "Power of 2": one("Power", "power_param { power: 2 shift: 1 }", lambda x: (1 + x) ** 2),
    "Dropout": one("Dropout", "dropout_param { dropout_ratio: 0.3 }", lambda x: x),
    "scale_train": one(
        "Dropout", "dropout_param { dropout_ratio: 0.3 scale_train: false }", lambda x: 0.7 * x
    ),
    "Softmax": one("Softmax", "", lambda x: special.softmax(x, 1)),
    "Softmax along rows": one("Softmax", "softmax_param { axis: 2 }", lambda x: special.softmax(x, 2)),
    "Softmax of three axes": one("Softmax", "", lambda x: special.softmax(x, 1), shape=_SEQUENCE),
    "Softmax of the last of three": one(
        "Softmax", "softmax_param { axis: 2 }", lambda x: special.softmax(x, 2), shape=_SEQUENCE
    ),
    "coefficients": _with_tanh(
        "Eltwise", "data t data", "eltwise_param { coeff: [1, -2, 0.5] }", lambda x, t: 1.5 * x - 2 * t
    ),
    "PROD": _with_tanh("Eltwise", "data t", "eltwise_param { operation: PROD }", np.multiply),
    "MAX": _with_tanh("Eltwise", "data t", "eltwise_param { operation: MAX }", np.maximum),
    "Concat": _with_tanh("Concat", "t data", "", lambda x, t: np.concatenate([t, x], 1)),
    "Concat of columns": _with_tanh(
        "Concat", "data t", "concat_param { axis: -1 }", lambda *both: np.concatenate(both, 3)
    ),
    "concat_dim": _with_tanh(
        "Concat", "data t", "concat_param { concat_dim: 2 }", lambda *both: np.concatenate(both, 2)
    ),
    "Flatten a part": one("Flatten", "flatten_param { axis: 2 }", lambda x: x.reshape(2, 4, 42)),
    "Reshape": one(
        "Reshape", "reshape_param { shape { dim: [0, -1, 0, 2] } }", lambda x: x.reshape(2, 12, 7, 2)
    ),
    "Reshape with a free batch": one(
        "Reshape", "reshape_param { shape { dim: [-1, 168] } }", lambda x: x.reshape(2, 168)
    ),
    "Reshape a part": one(
        "Reshape", "reshape_param { shape { dim: 28 } axis: 1 num_axes: 2 }", lambda x: x.reshape(2, 28, 6)
    ),
    "Permute": one("Permute", "permute_param { order: [0, 2] }", lambda x: x.transpose(0, 2, 1, 3)),
    "ShuffleChannel": one(
        "ShuffleChannel",
        "shuffle_channel_param { group: 2 }",
        lambda x: x[:, [0, 3, 1, 4, 2, 5]],
        shape=(2, 6, 3, 2),
    ),
    "Split and Silence": case(
        layer("Split", "split", tops="a b")
        + layer("Sigmoid", "unused", "a")
        + layer("Silence", "silence", "unused", tops="")
        + layer("TanH", "out", "b"),
        np.tanh,
    ),
    "a blob read before and after work in place": case(
        layer("TanH", "t")
        + layer("Sigmoid", "s", "t")
        + layer("ReLU", "relu", "t", tops="t")
        + layer("Eltwise", "out", "s t"),
        lambda x: special.expit(np.tanh(x)) + np.tanh(x).clip(0),
    ),
}
