"""Each function gives a layer's output, and a function from its gradient to ([inputs'], {weights'})."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage, special


@dataclass
class Call:
    layer: object
    arguments: dict
    weights: dict
    training: bool
    margin: float = np.inf
    statistics: dict = field(default_factory=dict)
    sources: list = field(default_factory=list)  # the calls of the layers that it reads
    final: dict = field(default_factory=dict)  # a recurrent layer's last state, by part
    final_gradients: dict = field(default_factory=dict)

    def note_gaps(self, gaps, values):
        """Record distances to a kink. Exact hits come from constants, and carry no gradient."""
        gaps = np.abs(gaps) / max(np.abs(values).max(), 1e-30)
        self.margin = min(self.margin, gaps[gaps > 1e-13].min(initial=np.inf))


def channel_axis(batch):
    return 1 if batch.ndim == 4 else batch.ndim - 1


def as_images(batch):
    if batch.ndim == 2:
        return batch[:, :, None, None]
    return batch.transpose(0, 2, 1)[..., None] if batch.ndim == 3 else batch


def from_images(images, ndim):
    if ndim == 2:
        return images[:, :, 0, 0]
    return images[..., 0].transpose(0, 2, 1) if ndim == 3 else images


def on_images(function):
    """Let a layer written for (batch, channel, row, col) take sequences and vectors too."""

    @functools.wraps(function)
    def wrapped(call, x):
        y, backward = function(call, as_images(x))

        def wrapped_backward(dy):
            (dx,), of_weights = backward(as_images(dy))
            return [from_images(dx, x.ndim)], of_weights

        return from_images(y, x.ndim), wrapped_backward

    return wrapped


def per_channel(values):
    return np.asarray(values, np.float64).reshape(-1, 1, 1)


def channel_sum(images):
    return images.sum((0, 2, 3))


@on_images
def input_(call, x):
    mean = call.arguments["mean"]
    mean = np.asarray(0.0 if mean is None else mean, np.float64)
    top, left, bottom, right = call.layer.input_params.padding
    border = (0, 0), (0, 0), (top, bottom), (left, right)
    x = np.pad(x, border)
    y = x - (np.pad(as_images(mean[None]), border) if mean.ndim > 1 else per_channel(mean))
    y = y * per_channel(call.arguments["scale"])
    rows, cols = call.layer.row, call.layer.col
    top, left = (x.shape[2] - rows) // 2, (x.shape[3] - cols) // 2
    return y[:, :, top : top + rows, left : left + cols], None


class Windows:
    """Where a sliding window's taps fall in a padded map."""

    def __init__(self, layer, x, ceil=False):
        self.kernel, self.stride, self.dilation, padding = layer._window
        self.size, self.before, self.after = x.shape[2:], padding[:2], padding[2:]
        self.counts, self.overhang = [], []
        for axis in (0, 1):
            stride, padded = self.stride[axis], self.before[axis] + self.size[axis] + self.after[axis]
            span = self.dilation[axis] * (self.kernel[axis] - 1) + 1
            count = (math.ceil if ceil else math.floor)((padded - span) / stride) + 1
            if ceil and (count - 1) * stride >= self.before[axis] + self.size[axis]:
                count -= 1
            self.counts.append(count)
            self.overhang.append(max((count - 1) * stride + span - padded, 0))

    def pad(self, x, padding=0.0, overhang=0.0):
        x = np.pad(x, [(0, 0), (0, 0), *zip(self.before, self.after, strict=True)], constant_values=padding)
        return np.pad(x, [(0, 0), (0, 0), *((0, n) for n in self.overhang)], constant_values=overhang)

    def unpad(self, x):
        (top, left), (rows, cols) = self.before, self.size
        return x[:, :, top : top + rows, left : left + cols]

    def taps(self):
        """For each tap, in row-major order, the index of the pixels that it sees."""
        for tap in np.ndindex(*self.kernel):
            axes = zip(tap, self.dilation, self.stride, self.counts, strict=True)
            yield (..., *(slice(t * d, t * d + s * (n - 1) + 1, s) for t, d, s, n in axes))

    def gather(self, padded):
        """(batch, channel, tap, row, col)"""
        return np.stack([padded[tap] for tap in self.taps()], axis=2)

    def scatter(self, gathered, padded):
        total = np.zeros_like(padded)
        for number, tap in enumerate(self.taps()):
            total[tap] += gathered[:, :, number]
        return self.unpad(total)


@on_images
def conv(call, x):
    windows, groups, weight = Windows(call.layer, x), call.arguments["groups"], call.weights["weight"]
    padded = windows.pad(x)
    gathered = windows.gather(padded)
    matrix = weight.reshape(groups, len(weight) // groups, -1)
    columns = gathered.reshape(len(x), groups, matrix.shape[2], -1)
    y = (matrix @ columns).reshape(len(x), -1, *windows.counts) + per_channel(call.weights.get("bias", 0))

    def backward(dy):
        rows = dy.reshape(len(x), groups, matrix.shape[1], -1)
        of_weights = {"weight": (rows @ columns.swapaxes(2, 3)).sum(0).reshape(weight.shape)}
        if "bias" in call.weights:
            of_weights["bias"] = channel_sum(dy)
        return [windows.scatter((matrix.swapaxes(1, 2) @ rows).reshape(gathered.shape), padded)], of_weights

    return y, backward


@on_images
def conv_transpose(call, x):
    """Each tap adds a copy of the map to a canvas, whose sides are then cut away."""
    kernel, stride, dilation, padding = call.layer._window
    extra, groups = call.layer.conv_transpose_params.output_padding, call.arguments["groups"]
    weight = call.weights["weight"].reshape(groups, x.shape[1] // groups, -1, *kernel)
    grouped, reach = x.reshape(len(x), groups, -1, *x.shape[2:]), (np.array(x.shape[2:]) - 1) * stride + 1
    size = reach + (np.array(kernel) - 1) * dilation + extra
    canvas = np.zeros((len(x), groups, weight.shape[2], *size))
    inside = (..., *(slice(padding[axis], size[axis] - padding[axis + 2]) for axis in (0, 1)))
    places = {
        tap: (
            ...,
            *(slice(t * d, t * d + n, s) for t, d, n, s in zip(tap, dilation, reach, stride, strict=True)),
        )
        for tap in np.ndindex(*kernel)
    }
    for tap, place in places.items():
        canvas[place] += np.einsum("ngirc,gio->ngorc", grouped, weight[(..., *tap)])
    y = canvas[inside]

    def backward(dy):
        d_canvas, dx, d_weight = np.zeros_like(canvas), np.zeros_like(grouped), np.zeros_like(weight)
        d_canvas[inside] = dy.reshape(y.shape)
        for tap, place in places.items():
            dx += np.einsum("ngorc,gio->ngirc", d_canvas[place], weight[(..., *tap)])
            d_weight[(..., *tap)] = np.einsum("ngirc,ngorc->gio", grouped, d_canvas[place])
        of_weights = {"weight": d_weight.reshape(call.weights["weight"].shape), "bias": channel_sum(dy)}
        return [dx.reshape(x.shape)], {key: of_weights[key] for key in call.weights}

    return y.reshape(len(x), -1, *y.shape[3:]) + per_channel(call.weights.get("bias", 0)), backward


@on_images
def pooling(call, x):
    windows = Windows(call.layer, x, call.arguments["ceil"])
    if call.arguments["method"] == "max":
        padded = windows.pad(x, -np.inf, -np.inf)
        gathered = windows.gather(padded)
        y = gathered.max(2)
        call.note_gaps(y[:, :, None] - gathered, x)
        share = np.arange(gathered.shape[2])[:, None, None] == gathered.argmax(2)[:, :, None]
    else:
        padded = windows.pad(x)
        gathered = windows.gather(padded)
        counted = windows.gather(windows.pad(np.ones_like(x[:1, :1]), call.arguments["count_padding"]))
        share = np.broadcast_to(1 / counted.sum(2, keepdims=True), gathered.shape)
        y = (gathered * share).sum(2)
    return y, lambda dy: ([windows.scatter(share * dy[:, :, None], padded)], {})


def _gate(function, x):
    """The value and slope of a function that is an activation itself, or that multiplies x in one."""
    if function in ("sigmoid", "silu"):
        return special.expit(x), special.expit(x) * special.expit(-x)
    if function == "gelu":
        return special.ndtr(x), np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    if function == "gelu_tanh":
        root = math.sqrt(2 / math.pi)
        tanh = np.tanh(root * (x + 0.044715 * x**3))
        return (1 + tanh) / 2, (1 - tanh**2) * root * (1 + 3 * 0.044715 * x**2) / 2
    if function == "mish":
        tanh = np.tanh(np.logaddexp(0, x))
        return tanh, (1 - tanh**2) * special.expit(x)
    assert function in ("hard_sigmoid", "hard_swish"), function
    return np.clip(x / 6 + 0.5, 0, 1), (np.abs(x) < 3) / 6


_FORMULAS = {
    "tanh": lambda x: (np.tanh(x), 1 - np.tanh(x) ** 2),
    "softplus": lambda x: (np.logaddexp(0, x), special.expit(x)),
    "exp": lambda x: (np.exp(x), np.exp(x)),
    "log": lambda x: (np.log(x), 1 / x),
    "sqrt": lambda x: (np.sqrt(x), 0.5 / np.sqrt(x)),
    "abs": lambda x: (np.abs(x), np.sign(x)),
    "reciprocal": lambda x: (1 / x, -1 / x**2),
}


def activate(call, function, x, alpha=None):
    """An activation's value and slope."""
    kinks = {"relu6": (0, 6), "hard_sigmoid": (-3, 3), "hard_swish": (-3, 3)}
    kinks |= dict.fromkeys(("relu", "leaky_relu", "prelu", "elu", "abs"), (0,))
    for kink in kinks.get(function, ()):
        call.note_gaps(x - kink, x)
    if function in ("relu", "leaky_relu", "prelu"):
        slope = np.where(x > 0, 1.0, 0.0 if function == "relu" else alpha)
        return x * slope, slope
    if function == "relu6":
        return np.clip(x, 0, 6), 1.0 * ((x > 0) & (x < 6))
    if function == "elu":
        negative = np.minimum(x, 0)
        return np.where(x > 0, x, alpha * np.expm1(negative)), np.where(x > 0, 1, alpha * np.exp(negative))
    if function == "power":
        return x**alpha, alpha * x ** (alpha - 1)
    if function in _FORMULAS:
        return _FORMULAS[function](x)
    gate, slope = _gate(function, x)
    return (gate, slope) if function.endswith("sigmoid") else (x * gate, gate + x * slope)


@on_images
def nonlinear(call, x):
    function = call.arguments["function"]
    alpha = per_channel(call.weights["weight"]) if function == "prelu" else call.arguments["alpha"]
    y, slope = activate(call, function, x, alpha)

    def backward(dy):
        return [dy * slope], {"weight": channel_sum(dy * np.minimum(x, 0))} if function == "prelu" else {}

    return y, backward


@on_images
def norm(call, x):
    size, alpha, beta, k = (call.arguments[name] for name in ("size", "alpha", "beta", "k"))
    axes = {"cross_map": (1,), "in_map_1d": (3,), "in_map_2d": (2, 3)}[call.arguments["region"]]
    if call.arguments["scaled"]:
        alpha /= size ** len(axes)

    def window_sum(values):
        for axis in axes:
            values = ndimage.correlate1d(values, np.ones(size), axis, mode="constant")
        return values

    base = k + alpha * window_sum(x * x)
    y = x * base**-beta
    return y, lambda dy: ([dy * base**-beta - 2 * alpha * beta * x * window_sum(dy * y / base)], {})


def linear(call, x):
    weight = call.weights["weight"]
    rows = x.reshape(-1, weight.shape[1])
    y = rows @ weight.T + call.weights.get("bias", 0)

    def backward(dy):
        dy = dy.reshape(y.shape)
        of_weights = {"weight": dy.T @ rows} | ({"bias": dy.sum(0)} if "bias" in call.weights else {})
        return [(dy @ weight).reshape(x.shape)], of_weights

    return y.reshape(*x.shape[: 2 if x.ndim == 3 else 1], -1), backward


def dropout(call, x):
    return x, lambda dy: ([dy], {})


@on_images
def softmax(call, x):
    y = special.softmax(x, 1)
    if call.arguments["log"]:
        return special.log_softmax(x, 1), lambda dy: ([dy - y * dy.sum(1, keepdims=True)], {})
    return y, lambda dy: ([y * (dy - (dy * y).sum(1, keepdims=True))], {})


@on_images
def batch_norm(call, x):
    weights, count = call.weights, x[:, 0].size
    mean, variance = weights["running_mean"], weights["running_var"]
    if call.training:
        momentum = call.arguments["momentum"]
        mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3))
        for key, value in ("running_mean", mean), ("running_var", variance * count / (count - 1)):
            call.statistics[key] = (1 - momentum) * weights[key] + momentum * value
    inverse = per_channel(variance + call.arguments["eps"]) ** -0.5
    unit = (x - per_channel(mean)) * inverse

    def backward(dy):
        of_weights = {"weight": channel_sum(dy * unit), "bias": channel_sum(dy)}
        if call.training:
            dy = dy - (per_channel(of_weights["bias"]) + unit * per_channel(of_weights["weight"])) / count
        return [dy * per_channel(weights["weight"]) * inverse], of_weights

    return unit * per_channel(weights["weight"]) + per_channel(weights["bias"]), backward


@on_images
def scale(call, x):
    factor = per_channel(call.weights["weight"])

    def backward(dy):
        of_weights = {"weight": channel_sum(dy * x), "bias": channel_sum(dy)}
        return [dy * factor], {key: of_weights[key] for key in call.weights}

    return x * factor + per_channel(call.weights.get("bias", 0)), backward


def _normalised(call, x, grouped, axes):
    """Normalises over these `axes` of `x` in the shape `grouped`."""
    values, factor = x.reshape(grouped), per_channel(call.weights["weight"])
    inverse = (values.var(axes, keepdims=True) + call.arguments["eps"]) ** -0.5
    unit = (values - values.mean(axes, keepdims=True)) * inverse

    def backward(dy):
        d_unit = (dy * factor).reshape(grouped)
        dx = d_unit - d_unit.mean(axes, keepdims=True) - unit * (d_unit * unit).mean(axes, keepdims=True)
        of_weights = {"weight": channel_sum(dy * unit.reshape(x.shape)), "bias": channel_sum(dy)}
        return [(dx * inverse).reshape(x.shape)], of_weights

    return unit.reshape(x.shape) * factor + per_channel(call.weights["bias"]), backward


@on_images
def layer_norm(call, x):
    return _normalised(call, x, x.shape, 1)


@on_images
def group_norm(call, x):
    return _normalised(call, x, (len(x), call.arguments["groups"], -1), 2)


def clip(call, x):
    low, high = call.arguments["low"], call.arguments["high"]
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    for bound in low, high:
        call.note_gaps(x - bound, x)
    return np.clip(x, low, high), lambda dy: ([dy * ((low < x) & (x < high))], {})


KINDS = {
    function.__name__.rstrip("_"): function
    for function in (
        *(input_, conv, pooling, nonlinear, norm, linear, dropout, softmax, batch_norm, scale),
        *(conv_transpose, layer_norm, group_norm, clip),
    )
}
