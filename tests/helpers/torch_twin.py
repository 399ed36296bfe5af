"""Any network rebuilt in PyTorch: its own operators where it has them, and autograd for the rest.

Importing this module skips the test where PyTorch is absent, so import it inside the test.
"""

import functools
import math

import numpy as np
import pytest

from .reference import loss_input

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

    x = (x - constant(0 if options["mean"] is None else options["mean"])) * constant(options["scale"])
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
    return ACTIVATIONS[function](x)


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


def _pytorch_lstm(options, weights, x):
    module = torch.nn.LSTM(x.shape[2], options["channel"], batch_first=True, dtype=x.dtype)
    tensors = {
        "weight_ih_l0": weights["weight_ih"],
        "weight_hh_l0": weights["weight_hh"],
        "bias_ih_l0": weights["bias"],
        "bias_hh_l0": torch.zeros_like(weights["bias"]),
    }
    return torch.func.functional_call(module, tensors, (x,))[0]


def _written_out_lstm(options, weights, x):
    def clip(value, limit):
        return value.clamp(-limit, limit) if limit else value

    cifg, squash = options["cifg"], ACTIVATIONS[options["activation"]]
    peephole = weights.get("weight_peephole", x.new_zeros(3))
    h, c = x.new_zeros(len(x), weights["weight_hh"].shape[1]), x.new_zeros(len(x), options["channel"])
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
    return torch.stack(outputs, 1)


def _lstm(layer, options, weights, x):
    extras = any(options[name] for name in ("peephole", "cifg", "projection", "cell_clip"))
    run = _written_out_lstm if extras or options["activation"] != "tanh" else _pytorch_lstm
    outputs = run(options, weights, x.flip(1) if options["reverse"] else x)
    if not options["sequence"]:
        return outputs[:, -1]
    return outputs.flip(1) if options["reverse"] else outputs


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
    "lstm": _lstm,
    "concat": _concat,
    "dropout": lambda layer, options, weights, x: x,
    "softmax": lambda layer, options, weights, x: F.softmax(x, 1 if x.ndim == 4 else -1),
    "add": lambda layer, options, weights, *xs: sum(xs),
    "multiply": lambda layer, options, weights, *xs: math.prod(xs),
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

    def _maps(self, x, *, training=False, keep_statistics=True):
        maps = {}
        for layer in self.net.layers:
            weights = self.by_layer[layer.name]
            if keep_statistics:
                weights = {key: tensor.clone() for key, tensor in weights.items()}
            options = layer._arguments() | {"training": training and layer.trainable}
            inputs = [maps[name] for name in layer.inputs or ()] or [self._tensor(x)]
            maps[layer.name] = KINDS[layer._kind](layer, options, weights, *inputs)
        return maps

    def _loss(self, maps, y):
        output, y = maps[loss_input(self.net)], np.asarray(y)
        if self.net.loss != "cross_entropy":
            function = F.mse_loss if self.net.loss == "mse" else F.binary_cross_entropy_with_logits
            return function(output, self._tensor(y).reshape(output.shape))
        weight = None if self.net.class_weight is None else self._tensor(self.net.class_weight)
        logits = output.transpose(1, 2) if output.ndim == 3 else output
        if y.dtype.kind == "f":
            target = self._tensor(y.swapaxes(1, 2) if y.ndim == 3 else y)
        else:
            target = torch.tensor(y, dtype=torch.long).reshape(len(y), *logits.shape[2:])
        return F.cross_entropy(logits, target, weight)

    def state_dict(self):
        return {key: tensor.detach().numpy().copy() for key, tensor in self.tensors.items()}

    def predict(self, x, *, layer=None):
        with torch.no_grad():
            return self._maps(x)[layer or self.net.layers[-1].name].numpy()

    def gradients(self, x, y):
        gradients = torch.autograd.grad(self._loss(self._maps(x, training=True), y), [*self.learned.values()])
        return {key: gradient.numpy() for key, gradient in zip(self.learned, gradients, strict=True)}

    def train_step(self, x, y):
        self.optimizer.param_groups[0]["lr"] = self.lr(self.step)
        self.optimizer.zero_grad()
        loss = self._loss(self._maps(x, training=True, keep_statistics=False), y)
        loss.backward()
        self.optimizer.step()
        self.step += 1
        return loss.item()
