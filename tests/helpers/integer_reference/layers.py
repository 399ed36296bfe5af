"""Each function gives a layer's integers from those of its inputs, before they are cut to its format."""

import dataclasses
import functools
import math

import numpy as np
from scipy import ndimage, special

from timlpy._numbers.curves import softmax_curves

from .. import reference
from ..reference.layers import Windows, as_images, from_images
from ..reference.moves import lined_up, resize_matrix
from .arithmetic import (
    apply,
    dequantize,
    divide,
    exp_of_minus,
    fraction_product,
    nearest,
    quantize,
    reciprocal,
    rescale,
    saturate,
    sigmoid,
    split,
    tanh,
)
from .gru import gru
from .lstm import lstm
from .rnn import rnn


def on_images(function):
    @functools.wraps(function)
    def wrapped(call, x):
        return from_images(function(call, as_images(x)), x.ndim)

    return wrapped


def per_channel(values):
    return np.reshape(values, (-1, 1, 1))


def in_float64(call, *xs, weights=(), **arguments):
    """The float reference. It is exact on whole numbers of this size."""
    changed = dataclasses.replace(call, arguments=call.arguments | arguments, weights=dict(weights))
    return reference.KINDS[call.layer._kind](changed, *(x.astype(np.float64) for x in xs))[0]


def requantize(q, source, target):
    return rescale(q - source[1], source[0] / target[0]) + target[1]


def _from_sums(call, sums, scales):
    return (
        call.rescale_sums(sums, call.inputs[0][0] * scales.astype(np.float64) / call.output[0])
        + call.output[1]
    )


@on_images
def input_(call, x):
    """The mean and the scale act as a Scale layer whose weights are 64."""
    (raw,), options = call.inputs, call.arguments
    steps = in_float64(call, x - raw[1], mean=None, scale=1.0).astype(np.int64)
    factors = np.broadcast_to(per_channel(options["scale"]), steps.shape).astype(np.float64)
    shifts = in_float64(call, np.zeros_like(from_images(x, len(call.layer._shape) + 1)))
    scales = (np.abs(factors) / 64).astype(np.float32).astype(np.float64)
    sums = steps * nearest(factors / scales) + nearest(as_images(shifts) / (raw[0] * scales))
    return _from_sums(call, sums, scales)


@on_images
def conv(call, x):
    weights = {key: call.weights[key] for key in ("weight", "bias") if key in call.weights}
    if call.layer._kind == "conv_transpose":  # it stores its weights as a Conv does
        by_group = np.split(weights["weight"], call.arguments["groups"])
        weights["weight"] = np.concatenate([each.swapaxes(0, 1) for each in by_group])
    sums = in_float64(call, x - call.inputs[0][1], weights=weights).astype(np.int64)
    return _from_sums(call, sums, per_channel(call.weights["weight_scale"]))


def linear(call, x):
    rows = x.reshape(len(x), -1) if x.ndim == 4 else x
    sums = (rows - call.inputs[0][1]) @ call.weights["weight"].T + call.weights.get("bias", 0)
    return _from_sums(call, sums, call.weights["weight_scale"])


@on_images
def scale(call, x):
    if call.layer._quantized.folded:
        return x
    sums = (x - call.inputs[0][1]) * per_channel(call.weights["weight"]) + per_channel(
        call.weights.get("bias", 0)
    )
    return _from_sums(call, sums, per_channel(call.weights["weight_scale"]))


def _joining(pair):
    """Joins two at a time, through the quantization of the first 2, the first 3 and so on."""

    def join(call, *xs):
        (joined, *others), numbers = lined_up(xs), call.inputs[0]
        for count, (x, source) in enumerate(zip(others, call.inputs[1:], strict=True), 2):
            target = call.inner.get(f"first {count}", call.output)
            steps = pair(joined - numbers[1], x - source[1], numbers[0], source[0], target[0], call.bits)
            joined, numbers = saturate(steps + target[1], call.bits), target
        return joined

    return join


@_joining
def add(a, b, a_scale, b_scale, target, bits):
    common, room = 2 * max(a_scale, b_scale), 2**20 if bits == 8 else 2**15
    total = rescale(a * room, a_scale / common) + rescale(b * room, b_scale / common)
    return rescale(total, common / (room * target))


@_joining
def multiply(a, b, a_scale, b_scale, target, _):
    return rescale(a * b, a_scale * b_scale / target)


@on_images
def pooling(call, x):
    (source,), options = call.inputs, call.arguments
    if options["method"] == "max":
        return in_float64(call, x).astype(np.int64)
    if options["kernel"] == "global":  # the division joins the multiplier
        count, (multiplier, exponent) = x[0, 0].size, split(source[0] / call.output[0])
        bits = min(int(math.log2(count)), 31 + exponent)
        sums = (x - source[1]).sum((2, 3), keepdims=True)
        return apply(sums, multiplier * 2**bits // count, exponent - bits) + call.output[1]
    windows, counts_padding = Windows(call.layer, x, options["ceil"]), int(options["count_padding"])
    sums = windows.gather(windows.pad(x, counts_padding * source[1], 0)).sum(2)
    return divide(sums, windows.gather(windows.pad(np.ones_like(x), counts_padding, 0)).sum(2))


def _ratio(call, factor=1):
    """From the input's steps to the output's."""
    return call.inputs[0][0] * float(np.float32(factor)) / call.output[0]


def clip(call, x, low=None, high=None):
    low, high = call.arguments.get("low", low), call.arguments.get("high", high)
    ends = call.quantize([-np.inf if low is None else low, np.inf if high is None else high])
    return np.clip(rescale(x - call.inputs[0][1], _ratio(call)) + call.output[1], *ends)


@on_images
def nonlinear(call, x):
    function, (source,), target = call.arguments["function"], call.inputs, call.output
    steps = x - source[1]
    if function in ("relu", "relu6"):
        return clip(call, x, 0, 6 if function == "relu6" else None)
    if function == "leaky_relu":
        slope = _ratio(call, call.arguments["alpha"])
        below = rescale(steps, abs(slope)) * int(np.sign(slope))
        return np.where(steps < 0, below, rescale(steps, _ratio(call))) + target[1]
    if function == "prelu":  # its slopes become int8 too
        slopes = per_channel(call.weights["weight"])
        unit = float(np.abs(slopes).max() / np.float32(127))
        below = rescale(steps * quantize(slopes, (unit, 0)), source[0] * unit / target[0])
        return np.where(steps < 0, below + target[1], requantize(x, source, target))
    if function == "abs":
        return rescale(abs(steps), _ratio(call)) + target[1]
    if call.bits == 16 and function in ("sigmoid", "tanh") and source[0] * 3 * 2**12 <= 2**15:
        bits = min(max(math.floor(math.log2(32767 / (source[0] * 3 * 2**12))), 0), 31)
        tripled = (x * int(source[0] * 3 * 2**12 * 2**bits) + 2**bits // 2) // 2**bits
        return (tanh if function == "tanh" else sigmoid)(tripled, None)
    call.is_table = True
    with np.errstate(all="ignore"):
        real = np.nan_to_num(in_float64(call, dequantize(x, source)), posinf=1e30, neginf=-1e30)
    return call.quantize(real.clip(-1e30, 1e30))


def _along_curve(curve, places):
    """The tables' own values are held to the functions elsewhere, and to TFLite Micro's."""
    points = np.frombuffer(softmax_curves().contents(), np.int16).reshape(2, -1).astype(np.int64)
    index, rest = np.divmod(places, 128)
    below, above = (points[curve, index + step] for step in (0, 1))
    return below + ((above - below) * rest + 64) // 128


def _int16_softmax(call, x):
    below = rescale(x - x.max(1, keepdims=True), call.inputs[0][0] / (10 / 65535))
    powers = _along_curve(0, np.maximum(below + 65535, 0))
    total = powers.sum(1, keepdims=True)
    bits = np.frexp(total)[1].astype(np.int64) - 1
    share = _along_curve(1, np.minimum(divide(total * 2**16, 2**bits) - 2**16, 65535))
    return divide(powers * share, 2**bits)


@on_images
def softmax(call, x):
    if call.arguments["log"]:
        call.is_table = True
        logits = x * call.inputs[0][0]
        real = special.log_softmax(logits, axis=1)
        # As in TFLite Micro, an int8 that is far below the largest counts for nothing.
        farthest = 31 * 2**26 // 2 ** max(int(split(min(call.inputs[0][0] * 2**26, 2**31 - 1))[1]), 0)
        is_lost = (x.max(1, keepdims=True) - x > farthest) & (call.bits == 8)
        return call.quantize(np.where(is_lost, -np.inf, real))
    if call.bits == 16:
        return _int16_softmax(call, x)
    multiplier, exponent = split(min(call.inputs[0][0] * 2**26, 2**31 - 1))
    below = x.max(1, keepdims=True) - x
    counts = below <= 31 * 2**26 // 2 ** max(exponent, 0)
    powers = exp_of_minus(-apply(-below * counts, multiplier, exponent)) * counts
    total = divide(powers, 2**12).sum(1, keepdims=True)
    bits = np.frexp(total)[1].astype(np.int64)
    return divide(fraction_product(reciprocal(total * 2**32 // 2**bits), powers), 2 ** (bits + 3)) - 128


@on_images
def norm(call, x):
    """The factor is linear between the sums of squares that have six significant bits."""
    options, (source,), target = call.arguments, call.inputs, call.output
    axes = {"cross_map": (1,), "in_map_1d": (3,), "in_map_2d": (2, 3)}[options["region"]]
    alpha = options["alpha"] / (options["size"] ** len(axes) if options["scaled"] else 1)
    squares = (x - source[1]) ** 2
    for axis in axes:
        squares = ndimage.correlate1d(squares, np.ones(options["size"]), axis, mode="constant")

    def factor(squares):
        real = (options["k"] + alpha * source[0] ** 2 * squares) ** -options["beta"]
        return nearest(np.minimum(real * source[0] / target[0], 256) * 2**20)

    gap = 2 ** np.maximum(np.frexp(squares)[1].astype(np.int64) - 6, 0)
    below = squares // gap * gap
    between = (
        factor(below) + (factor(below + gap) - factor(below)) * ((squares - below) * 2**16 // gap) // 2**16
    )
    return divide((x - source[1]) * between, 2**20) + target[1]


def _standardised(values, bits, eps):
    """One group's integers, with 14 fraction bits. Python's own integers hold any sum."""
    one, count = 2 ** (23 - bits), values.size
    total = int(values.sum())
    whole = int(math.copysign(abs(total) // count, total))
    fraction = int(math.copysign(abs(total - whole * count) * one // count, total))
    variance = max(int(((values - whole) ** 2).sum()) * one**2 // count - fraction**2, 0) + eps
    root_bits = (variance.bit_length() + 1) // 2
    multiplier = 2**47 // (2 * math.isqrt(variance * 2**32 // 4**root_bits) + 1)
    return apply((values - whole) * one - fraction, multiplier, np.int64(15 - root_bits)).clip(
        -(2**23), 2**23
    )


@on_images
def normalize(call, x):
    eps = round(min(max(call.arguments["eps"] * 4 ** (23 - call.bits) / call.inputs[0][0] ** 2, 1), 2**60))
    eps -= eps % 2 ** max(eps.bit_length() - 30, 0)
    if groups := call.arguments.get("groups"):
        z = np.apply_along_axis(_standardised, 2, x.reshape(len(x), groups, -1), call.bits, eps).reshape(
            x.shape
        )
    else:
        z = np.apply_along_axis(_standardised, 1, x, call.bits, eps)
    weight, bias, scales = (per_channel(call.weights[key]) for key in ("weight", "bias", "weight_scale"))
    return rescale(z * weight + bias, 2**-14 * scales.astype(np.float64) / call.output[0]) + call.output[1]


def _linear_taps(options, axis, inputs):
    """`resize_matrix` in 1024ths. In the modes that TFLite has, the step is what is rounded."""
    real = resize_matrix(options | {"coordinates": options["coordinates"] or "half_pixel"}, axis, inputs)
    outputs, mode = len(real), options["coordinates"] or "half_pixel"
    given = None if options["scale"] is None else np.resize(options["scale"], 2)[axis]
    places, index = np.rint(1024 * real @ np.arange(inputs)).astype(np.int64), np.arange(outputs)
    if mode == "align_corners" and outputs > 1:
        places = index * divide(1024 * (inputs - 1), outputs - 1)
    elif given is None or given * inputs == outputs:
        step = divide(1024 * inputs, outputs)
        if mode == "asymmetric":
            places = index * step
        elif mode.startswith("half_pixel") or (mode == "pytorch_half_pixel" and outputs > 1):
            places = index * step + step // 2 - 512
    distances = places.clip(0, 1024 * (inputs - 1))[:, None] - 1024 * np.arange(inputs)
    return np.maximum(1024 - np.abs(distances), 0)


def resize(call, batch):
    if call.arguments["method"] == "nearest":
        return moved(call, batch)
    x = as_images(batch)
    rows = _linear_taps(call.arguments, 0, x.shape[2])
    cols = _linear_taps(call.arguments, 1, x.shape[3]) if batch.ndim == 4 else np.array([[1024]])
    return from_images(divide(rows @ x @ cols.T, 2**20), batch.ndim)


def pad(call, x):
    return in_float64(call, x, value=call.quantize(call.arguments["value"])).astype(np.int64)


def moved(call, *xs):
    return in_float64(call, *xs).astype(np.int64)


def final_state(call, _):
    return call.quantize(call.sources[0].final["output"])


KINDS = {
    **dict.fromkeys(("reshape", "transpose", "slice", "concat", "maximum", "dropout"), moved),
    **{"add": add, "multiply": multiply, "batch_norm": scale, "conv_transpose": conv},
    **dict.fromkeys(("layer_norm", "group_norm"), normalize),
    **{
        function.__name__.rstrip("_"): function
        for function in (
            input_,
            conv,
            linear,
            scale,
            pooling,
            clip,
            nonlinear,
            softmax,
            norm,
            resize,
            pad,
            lstm,
            gru,
            rnn,
            final_state,
        )
    },
}
