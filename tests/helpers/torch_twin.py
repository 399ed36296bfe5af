"""Any network rebuilt in PyTorch: its own operators where it has them, and autograd for the rest.

Importing this module skips the test where PyTorch is absent, so import it inside the test.
"""

import functools
import math

import numpy as np
import pytest

from .reference import by_name, judges
from .reference.moves import lined_up, pad_sides, resize_matrix

torch = pytest.importorskip("torch")
F = torch.nn.functional

ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": F.silu,
    "hard_sigmoid": F.hardsigmoid,
    "hard_swish": F.hardswish,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "mish": F.mish,
    "softplus": functools.partial(F.softplus, threshold=50),
    **{name: getattr(torch, name) for name in ("exp", "log", "sqrt", "abs", "reciprocal")},
}


def channels_first(function):
    """PyTorch wants a sequence as (batch, features, steps)."""

    @functools.wraps(function)
    def wrapped(layer, options, weights, x):
        if x.ndim == 3:
            return function(layer, options, weights, x.transpose(1, 2)).transpose(1, 2)
        return function(layer, options, weights, x)

    return wrapped


def _per_channel(values, x):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _input(layer, options, weights, x):
    def constant(value):
        value = torch.tensor(np.asarray(value, np.float64), dtype=x.dtype)
        return _per_channel(value, x) if x.ndim == 4 and value.ndim < 2 else value

    mean = constant(0 if options["mean"] is None else options["mean"])
    if x.ndim == 4:
        top, left, bottom, right = layer.input_params.padding
        x = F.pad(x, (left, right, top, bottom))
        mean = F.pad(mean, (left, right, top, bottom)) if np.ndim(options["mean"]) == 3 else mean
    x = (x - mean) * constant(options["scale"])
    if x.ndim == 4:
        top, left = (x.shape[2] - layer.row) // 2, (x.shape[3] - layer.col) // 2
        return x[:, :, top : top + layer.row, left : left + layer.col]
    return x


@channels_first
def _conv(layer, options, weights, x):
    _, stride, dilation, (top, left, bottom, right) = layer._window
    weight, bias, groups = weights["weight"], weights.get("bias"), options["groups"]
    if x.ndim == 3:
        return F.conv1d(F.pad(x, (top, bottom)), weight, bias, stride[0], 0, dilation[0], groups)
    return F.conv2d(F.pad(x, (left, right, top, bottom)), weight, bias, stride, 0, dilation, groups)


@channels_first
def _conv_transpose(layer, options, weights, x):
    _, stride, dilation, (top, left, bottom, right) = layer._window
    weight, bias, groups = weights["weight"], weights.get("bias"), options["groups"]
    extra = layer.conv_transpose_params.output_padding
    if x.ndim == 3:
        return F.pad(
            F.conv_transpose1d(x, weight, bias, stride[0], 0, extra[0], groups, dilation[0]), (-top, -bottom)
        )
    return F.pad(
        F.conv_transpose2d(x, weight, bias, stride, 0, extra, groups, dilation),
        (-left, -right, -top, -bottom),
    )


@channels_first
def _resize(layer, options, weights, x):
    method, coordinates = options["method"], options["coordinates"]
    if (coordinates is None and options["rounding"] is None) or (method, coordinates) == (
        "linear",
        "align_corners",
    ):
        mode = "bilinear" if (method, x.ndim) == ("linear", 4) else method
        return F.interpolate(
            x.contiguous(), options["size"], options["scale"], mode, bool(coordinates) or None
        )
    for axis in range(2, x.ndim):
        matrix = torch.tensor(resize_matrix(options, axis - 2, x.shape[axis]), dtype=x.dtype)
        x = F.linear(x.movedim(axis, -1), matrix).movedim(-1, axis)
    return x


def _pad(layer, options, weights, x):
    mode = {"edge": "replicate"}.get(options["mode"], options["mode"])
    for axis, sides in enumerate(pad_sides(options, x.ndim)):
        lines = x.movedim(axis, -1)
        padded = F.pad(lines.reshape(-1, x.shape[axis]), tuple(sides), mode, options["value"] or None)
        x = padded.reshape(*lines.shape[:-1], -1).movedim(-1, axis)
    return x


def _slice(layer, options, weights, x):
    """PyTorch's slices cannot run backward."""
    axis = options["axis"]
    taken = range(x.shape[axis])[options["start"] : options["stop"] : options["step"]]
    return x.index_select(axis, torch.tensor(taken))


@channels_first
def _pooling(layer, options, weights, x):
    if x.ndim == 3:
        return _pooling(layer, options, weights, x[..., None])[..., 0]
    kernel, stride, _, (top, left, bottom, right) = layer._window
    is_max, ceil = options["method"] == "max", options["ceil"]
    if options["kernel"] == "global":
        return (F.adaptive_max_pool2d if is_max else F.adaptive_avg_pool2d)(x, 1)
    if (top, left) == (bottom, right):
        if is_max:
            return F.max_pool2d(x, kernel, stride, (top, left), ceil_mode=ceil)
        return F.avg_pool2d(x, kernel, stride, (top, left), ceil, options["count_padding"])
    assert not ceil, "PyTorch has no rule for rounding up with uneven padding"
    sides = (left, right, top, bottom)
    if is_max:
        return F.max_pool2d(F.pad(x, sides, value=-math.inf), kernel, stride)
    counted = F.pad(torch.ones_like(x), sides, value=float(options["count_padding"]))
    return F.avg_pool2d(F.pad(x, sides), kernel, stride) / F.avg_pool2d(counted, kernel, stride)


@channels_first
def _nonlinear(layer, options, weights, x):
    function = options["function"]
    if function == "prelu":
        return F.prelu(x, weights["weight"])
    if function in ("leaky_relu", "elu"):
        return getattr(F, function)(x, options["alpha"])
    return x ** options["alpha"] if function == "power" else ACTIVATIONS[function](x)


def _clip(layer, options, weights, x):
    low, high = options["low"], options["high"]
    return x.clamp(-math.inf if low is None else low, high)


def _softmax(layer, options, weights, x):
    return (F.log_softmax if options["log"] else F.softmax)(x, 1 if x.ndim == 4 else -1)


def _layer_norm(layer, options, weights, x):
    channels = 1 if x.ndim == 4 else -1
    y = F.layer_norm(
        x.movedim(channels, -1), [layer.channel], weights["weight"], weights["bias"], options["eps"]
    )
    return y.movedim(-1, channels)


@channels_first
def _group_norm(layer, options, weights, x):
    return torch.group_norm(
        x.contiguous(), options["groups"], weights["weight"], weights["bias"], options["eps"]
    )


@channels_first
def _norm(layer, options, weights, x):
    size, alpha, beta, k = (options[name] for name in ("size", "alpha", "beta", "k"))
    if options["region"] == "cross_map":
        alpha *= 1 if options["scaled"] else size
        return F.local_response_norm(x.reshape(*x.shape[:2], -1), size, alpha, beta, k).reshape(x.shape)
    rows = size if options["region"] == "in_map_2d" else 1
    mean = F.avg_pool2d(F.pad(x * x, [size // 2] * 2 + [rows // 2] * 2), (rows, size), 1)
    return x / (k + alpha * mean * (1 if options["scaled"] else rows * size)) ** beta


@channels_first
def _batch_norm(layer, options, weights, x):
    tensors = (weights[key] for key in ("running_mean", "running_var", "weight", "bias"))
    return F.batch_norm(x.contiguous(), *tensors, options["training"], options["momentum"], options["eps"])


@channels_first
def _scale(layer, options, weights, x):
    y = x * _per_channel(weights["weight"], x)
    return y + _per_channel(weights["bias"], x) if options["bias"] else y


def _linear(layer, options, weights, x):
    return F.linear(x.flatten(1) if x.ndim == 4 else x, weights["weight"], weights.get("bias"))


def _pytorch_lstm(options, weights, x, h, c):
    module = torch.nn.LSTM(x.shape[2], options["channel"], batch_first=True, dtype=x.dtype)
    tensors = {
        "weight_ih_l0": weights["weight_ih"],
        "weight_hh_l0": weights["weight_hh"],
        "bias_ih_l0": weights["bias"],
        "bias_hh_l0": torch.zeros_like(weights["bias"]),
    }
    outputs, (h, c) = torch.func.functional_call(module, tensors, (x, (h[None], c[None])))
    return outputs, h[0], c[0]


def _written_out_lstm(options, weights, x, h, c):
    def clip(value, limit):
        return value.clamp(-limit, limit) if limit else value

    cifg, squash = options["cifg"], ACTIVATIONS[options["activation"]]
    peephole = weights.get("weight_peephole", x.new_zeros(3))
    outputs = []
    for sums in F.linear(x, weights["weight_ih"], weights["bias"]).unbind(1):
        *i, f, g, o = (sums + F.linear(h, weights["weight_hh"])).split(options["channel"], 1)
        f = torch.sigmoid(f + peephole[-2] * c)
        i = 1 - f if cifg else torch.sigmoid(i[0] + peephole[0] * c)
        c = clip(f * c + i * squash(g), options["cell_clip"])
        h = torch.sigmoid(o + peephole[-1] * c) * squash(c)
        if options["projection"]:
            h = F.linear(h, weights["weight_projection"], weights["bias_projection"])
            h = clip(h, options["projection_clip"])
        outputs.append(h)
    return torch.stack(outputs, 1), h, c


def _pytorch_gru(options, weights, x, h):
    module = torch.nn.GRU(x.shape[2], options["channel"], batch_first=True, dtype=x.dtype)
    tensors = {f"{key}_l0": tensor for key, tensor in weights.items()}
    outputs, h = torch.func.functional_call(module, tensors, (x, h[None]))
    return outputs, h[0]


def _pytorch_rnn(options, weights, x, h):
    module = torch.nn.RNN(
        x.shape[2], options["channel"], nonlinearity=options["activation"], batch_first=True, dtype=x.dtype
    )
    tensors = {f"{key}_l0": tensor for key, tensor in weights.items()}
    outputs, h = torch.func.functional_call(module, tensors, (x, h[None]))
    return outputs, h[0]


def _sigmoid_rnn(options, weights, x, h):
    outputs = []
    for step in x.unbind(1):
        sums = step @ weights["weight_ih"].T + h @ weights["weight_hh"].T
        h = torch.sigmoid(sums + weights["bias_ih"] + weights["bias_hh"])
        outputs.append(h)
    return torch.stack(outputs, 1), h


def _gru_that_resets_first(options, weights, x, h):
    of_r, of_z, of_n = zip(weights["weight_hh"].chunk(3), weights["bias_hh"].chunk(3), strict=True)
    outputs = []
    for sums in F.linear(x, weights["weight_ih"], weights["bias_ih"]).unbind(1):
        r, z, n = sums.chunk(3, 1)
        r, z = torch.sigmoid(r + F.linear(h, *of_r)), torch.sigmoid(z + F.linear(h, *of_z))
        h = torch.lerp(torch.tanh(n + F.linear(r * h, *of_n)), h, z)
        outputs.append(h)
    return torch.stack(outputs, 1), h


def _recurrent(layer, options, weights, x, *given):
    """The result carries the last state along, for FinalState."""
    if layer._kind == "gru":
        run, widths = _pytorch_gru if options["reset_after"] else _gru_that_resets_first, [layer.channel]
    elif layer._kind == "rnn":
        run, widths = _sigmoid_rnn if options["activation"] == "sigmoid" else _pytorch_rnn, [layer.channel]
    else:
        extras = any(options[name] for name in ("peephole", "cifg", "projection", "cell_clip"))
        run = _written_out_lstm if extras or options["activation"] != "tanh" else _pytorch_lstm
        widths = [layer.channel, options["channel"]]
    first = [*given, *(x.new_zeros(len(x), width) for width in widths[len(given) :])]
    outputs, *last = run(options, weights, x.flip(1) if options["reverse"] else x, *first)
    y = outputs[:, -1] if not options["sequence"] else outputs.flip(1) if options["reverse"] else outputs
    y.final = dict(zip(("output", "cell"), last, strict=False))
    return y


def _concat(layer, options, weights, *xs):
    channels = 1 if xs[0].ndim == 4 else -1
    return torch.cat(xs, channels if options["axis"] is None else options["axis"])


KINDS = {
    "input": _input,
    "conv": _conv,
    "pooling": _pooling,
    "nonlinear": _nonlinear,
    "norm": _norm,
    "linear": _linear,
    "batch_norm": _batch_norm,
    "scale": _scale,
    "lstm": _recurrent,
    "gru": _recurrent,
    "rnn": _recurrent,
    "conv_transpose": _conv_transpose,
    "resize": _resize,
    "pad": _pad,
    "slice": _slice,
    "clip": _clip,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "concat": _concat,
    "dropout": lambda layer, options, weights, x: x,
    "final_state": lambda layer, options, weights, x: x.final[options["part"]],
    "maximum": lambda layer, options, weights, *xs: functools.reduce(torch.maximum, lined_up(xs)),
    "add": lambda layer, options, weights, *xs: sum(lined_up(xs)),
    "multiply": lambda layer, options, weights, *xs: math.prod(lined_up(xs)),
    "reshape": lambda layer, options, weights, x: x.reshape(len(x), *np.ravel(options["shape"])),
    "transpose": lambda layer, options, weights, x: x.permute(*options["axes"]),
}


class Twin:
    """A copy of `net` with the same methods. Dropout passes its input through, and crops are central.

    `optimizer` is the name of a class in both `torch.optim` and `timlpy`, and its keyword arguments.
    """

    def __init__(self, net, optimizer=None, dtype="float64"):
        self.net, self.dtype, self.step = net, getattr(torch, dtype), 0
        self.tensors = {key: self._tensor(value) for key, value in net.state_dict().items()}
        self.learned, self.by_layer = {}, {layer.name: {} for layer in net.layers}
        for key, tensor in self.tensors.items():
            name, _, suffix = key.rpartition(".")
            self.by_layer[name][suffix] = tensor
            if net[name].trainable and not suffix.startswith("running_"):
                self.learned[key] = tensor.requires_grad_()
        if optimizer:
            name, settings = optimizer
            self.lr = settings["lr"] if callable(settings["lr"]) else lambda step: settings["lr"]
            self.optimizer = getattr(torch.optim, name)(self.learned.values(), **settings | {"lr": 1.0})

    def _tensor(self, array):
        return torch.tensor(np.array(array, np.float64, order="C"), dtype=self.dtype)

    def _maps(self, x, wanted, *, training=False, keep_statistics=True):
        """Runs only the layers that the `wanted` ones depend on."""
        maps, x, needed = {}, by_name(x, self.net.inputs), set(wanted)
        for layer in reversed(self.net.layers):
            needed.update(layer.inputs if layer.name in needed else ())
        for layer in (layer for layer in self.net.layers if layer.name in needed):
            weights = self.by_layer[layer.name]
            if keep_statistics:
                weights = {key: tensor.clone() for key, tensor in weights.items()}
            options = layer._arguments() | {"training": training and layer.trainable}
            inputs = [maps[name] for name in layer.inputs or ()] or [self._tensor(x[layer.name])]
            maps[layer.name] = KINDS[layer._kind](layer, options, weights, *inputs)
        return maps

    def _loss(self, x, y, **options):
        every = list(judges(self.net, y))
        maps = self._maps(x, [judge.reads for judge in every], training=True, **options)
        return sum(judge.weight * self._judged(judge, maps[judge.reads]) for judge in every)

    def _judged(self, judge, output):
        y = judge.y
        if judge.function != "cross_entropy":
            function = F.mse_loss if judge.function == "mse" else F.binary_cross_entropy_with_logits
            return function(output, self._tensor(y).reshape(output.shape))
        weight = None if judge.class_weight is None else self._tensor(judge.class_weight)
        logits = output.transpose(1, 2) if output.ndim == 3 else output
        if y.dtype.kind == "f":
            target = self._tensor(y.swapaxes(1, 2) if y.ndim == 3 else y)
        else:
            target = torch.tensor(y, dtype=torch.long).reshape(len(y), *logits.shape[2:])
        return F.cross_entropy(logits, target, weight)

    def state_dict(self):
        return {key: tensor.detach().numpy().copy() for key, tensor in self.tensors.items()}

    def predict(self, x, *, layer=None):
        names = [layer] if layer else self.net.outputs
        with torch.no_grad():
            maps = self._maps(x, names)
        return maps[names[0]].numpy() if len(names) == 1 else {name: maps[name].numpy() for name in names}

    def gradients(self, x, y):
        gradients = torch.autograd.grad(self._loss(x, y), [*self.learned.values()], allow_unused=True)
        return {
            key: each.numpy() for key, each in zip(self.learned, gradients, strict=True) if each is not None
        }

    def train_step(self, x, y):
        self.optimizer.param_groups[0]["lr"] = self.lr(self.step)
        self.optimizer.zero_grad()
        loss = self._loss(x, y, keep_statistics=False)
        loss.backward()
        self.optimizer.step()
        self.step += 1
        return loss.item()
