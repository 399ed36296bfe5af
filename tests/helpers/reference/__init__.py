"""Every layer and loss in float64 NumPy and SciPy, with gradients worked out by hand.

It reads a network's structure and nothing that the network computes. Dropout passes its input through
and crops are central, so training agrees only where neither is random.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from . import layers, moves, recurrent, sound
from .layers import Call, channel_axis

KINDS = layers.KINDS | moves.KINDS | recurrent.KINDS | sound.KINDS

# Nearer to a kink than this share of a map's largest value, rounding may pick the other side's gradient.
SAFE_MARGIN = 5e-6


class Judge(NamedTuple):
    """One output's loss. It `reads` the logits, where the last layer only squashes them."""

    reads: str
    function: str
    class_weight: object
    weight: float
    y: np.ndarray


def by_name(arrays, names):
    return arrays if isinstance(arrays, dict) else {names[0]: arrays}


def judges(net, y):
    """One for each output that weighs anything."""

    def setting(option, name):
        return option.get(name) if isinstance(option, dict) else option

    for name in net.outputs:
        last, weight = net[name], setting(net.loss_weight, name)
        squash = last._arguments()["function"] if last._kind == "nonlinear" else last._kind
        implied = {"softmax": "cross_entropy", "sigmoid": "binary_cross_entropy"}.get(squash)
        function = setting(net._session.options.loss, name) or implied or "mse"
        if weight != 0:
            reads, target = last.inputs[0] if function == implied else name, by_name(y, net.outputs)[name]
            yield Judge(reads, function, setting(net.class_weight, name), weight or 1, np.asarray(target))


def _mse(output, y, _):
    difference = output - y.reshape(output.shape)
    return np.mean(difference**2), 2 * difference / output.size


def _binary_cross_entropy(logits, y, _):
    y = y.reshape(logits.shape)
    return np.mean(np.logaddexp(0, logits) - y * logits), (special.expit(logits) - y) / logits.size


def _cross_entropy(logits, y, class_weight):
    axis = channel_axis(logits)
    rows = np.moveaxis(logits, axis, -1)
    classes = rows.shape[-1]
    weight = np.ones(classes) if class_weight is None else np.asarray(class_weight, np.float64)
    if y.shape == logits.shape and y.dtype.kind == "f":
        # PyTorch divides by the count for probabilities, but by the labels' weights for integers.
        target = np.moveaxis(y, axis, -1) * weight / (rows.size // classes)
    else:
        target = np.eye(classes)[y.reshape(rows.shape[:-1])] * weight
        target /= target.sum()
    gradient = special.softmax(rows, -1) * target.sum(-1, keepdims=True) - target
    return -np.sum(target * special.log_softmax(rows, -1)), np.moveaxis(gradient, -1, axis)


LOSSES = {"mse": _mse, "binary_cross_entropy": _binary_cross_entropy, "cross_entropy": _cross_entropy}


class Trace:
    """One forward pass, from which the loss and the gradients follow.

    `maps` has every layer's output, `statistics` the running statistics after this batch, and `margin`
    the nearest that any value came to a kink or a tie. `storage` rounds weights and maps to that type,
    which shows how much rounding alone can matter.
    """

    def __init__(self, net, x, weights=None, *, training=False, storage=np.float64):
        def stored(array):
            return np.asarray(array).astype(storage).astype(np.float64)

        weights = net.state_dict() if weights is None else weights
        self.net, self.maps, self.statistics, self.margin, self._backward = net, {}, {}, np.inf, {}
        calls, x = {}, by_name(x, net.inputs)
        for layer in net.layers:
            own = {
                key.rpartition(".")[2]: stored(value)
                for key, value in weights.items()
                if key.rpartition(".")[0] == layer.name
            }
            call = calls[layer.name] = Call(layer, layer._arguments(), own, training and layer.trainable)
            call.sources = [calls[name] for name in layer.inputs or ()]
            inputs = [self.maps[name] for name in layer.inputs or ()] or [
                np.asarray(x[layer.name], np.float64)
            ]
            output, self._backward[layer.name] = KINDS[layer._kind](call, *inputs)
            self.maps[layer.name] = stored(output)
            self.margin = min(self.margin, call.margin)
            self.statistics |= {f"{layer.name}.{key}": value for key, value in call.statistics.items()}
        self.output = self.maps[net.layers[-1].name]

    def _losses(self, y):
        for judge in judges(self.net, y):
            loss, gradient = LOSSES[judge.function](self.maps[judge.reads], judge.y, judge.class_weight)
            yield judge.reads, judge.weight * loss, judge.weight * gradient

    def loss(self, y):
        return sum(loss for _, loss, _ in self._losses(y))

    def gradients(self, y):
        """The loss's gradient for each learned tensor of the trainable layers that it depends on."""
        flowing, gradients = {}, {}
        for name, _, gradient in self._losses(y):
            flowing[name] = flowing.get(name, 0) + gradient
        for layer in reversed(self.net.layers):
            if layer.name not in flowing or not layer.inputs:
                continue
            of_inputs, of_weights = self._backward[layer.name](flowing.pop(layer.name))
            for name, gradient in zip(layer.inputs, of_inputs, strict=True):
                flowing[name] = flowing.get(name, 0) + gradient
            if layer.trainable:
                gradients |= {f"{layer.name}.{key}": value for key, value in of_weights.items()}
        return gradients
