"""Seeded random networks: graphs of every layer, with odd sizes and 1 to 70 channels.

Set TIMLPY_TEST_SEEDS to a number to try that many networks in each test.
"""

import os
import random
from dataclasses import dataclass

import numpy as np

import timlpy as tl

from ..draws import network_with, normal, random_weights
from .deployed import DeployedGraph
from .graph import Graph, channels_of


def seeds(usual):
    return range(max(usual, int(os.environ.get("TIMLPY_TEST_SEEDS", 0))))


def each_array(function, arrays):
    """Applies a function to an array, or to each of a dict's."""
    return (
        {key: function(value) for key, value in arrays.items()}
        if isinstance(arrays, dict)
        else function(arrays)
    )


def one_or_dict(values):
    return values if len(values) > 1 else next(iter(values.values()))


@dataclass
class Head:
    """An output that is trained."""

    loss: str
    shape: tuple
    one_hot: bool

    def targets(self, rng, count):
        shape = (count, *self.shape)
        if self.loss == "mse":
            return normal(rng, *shape)
        if self.loss == "binary_cross_entropy":
            return rng.integers(0, 2, shape).astype(np.float32)
        classes = channels_of(self.shape)
        labels = rng.integers(0, classes, shape[:2] if len(shape) == 3 else count)
        return np.eye(classes, dtype=np.float32)[labels].reshape(shape) if self.one_hot else labels


@dataclass
class RandomNetwork:
    """`heads` is a Head, or with several outputs a dict of those that weigh anything."""

    layers: list
    weights: dict
    options: dict
    optimizer: tuple
    frozen: list
    heads: Head | dict
    input_shape: tuple | dict

    def __str__(self):
        return "\n".join(map(str, [*self.layers, self.options, self.optimizer, f"frozen: {self.frozen}"]))

    def build(self, **options):
        name, settings = self.optimizer
        options = self.options | {"optimizer": getattr(tl, name)(**settings)} | options
        net = network_with(self.layers, self.weights, **options)
        for layer in self.frozen:
            net[layer].trainable = False
        return net

    def batch_sizes(self, rng):
        """A full batch, a partial one, and any one."""
        most = self.options["max_batch_size"]
        least = min(3, most) if any(isinstance(layer, tl.BatchNorm) for layer in self.layers) else 1
        return [most, int(rng.integers(least, max(most, least + 1))), int(rng.integers(least, most + 1))]

    def samples(self, rng, count):
        return each_array(lambda shape: normal(rng, count, *shape), self.input_shape)

    def batch(self, rng, count):
        return self.samples(rng, count), each_array(lambda head: head.targets(rng, count), self.heads)


def _side_heads(graph):
    """Ends some branches off the graph. Gives their heads, and the network's options by output."""
    trunk, forks = graph.tip, list(graph.shapes)
    heads, options = {}, {"loss": {}, "loss_weight": {}, "class_weight": {}}
    for _ in range(graph.pick(0, 1, 1, 2)):
        graph.tip = graph.pick(*forks)
        if graph.chance(0.4):
            graph.grow()
        if graph.chance(0.5):
            loss, own = graph.head()
        else:  # a whole map, which a batch in slices never holds at once
            graph.same_size(graph.rng.randint(1, 9))
            loss, own = "mse", {"loss": "mse"}
        own["loss_weight"] = graph.pick(0, 0.3, 1, 2.5)
        for key, value in own.items():
            options[key][graph.tip] = value
        if own["loss_weight"]:
            heads[graph.tip] = Head(loss, graph.shape, one_hot=False)
    graph.tip = trunk
    return heads, options


def random_network(
    seed,
    *,
    random_draws=False,
    side_outputs=False,
    smooth=False,
    deployed=False,
    several_ends=False,
    rnns=False,
):
    """The network for `seed`, an int or a text.

    `random_draws` allows dropout, crops and mirrors, which no reference can follow in training.
    `side_outputs` allows several outputs for inference. `smooth` leaves out every kink.
    `deployed` adds the layers of detectors, segmenters and voice models to those of classifiers.
    With it, `several_ends` allows several inputs and several trained outputs, whose arrays come in dicts,
    and `rnns` puts RNNs in the GRUs' places.
    """
    rng = random.Random(seed)
    graph = (DeployedGraph if deployed else Graph)(rng, random_draws, smooth)
    graph.several_inputs, graph.has_rnns = several_ends, rnns
    graph.input()
    for _ in range(rng.randint(2, 6)):
        graph.grow()
    heads, by_output = _side_heads(graph) if several_ends and graph.chance(0.6) else ({}, {})
    if side_outputs and graph.chance(0.4):
        trunk, graph.tip = (
            graph.tip,
            graph.pick(*(name for name in graph.shapes if name not in by_output.get("loss_weight", ()))),
        )
        graph.grow()
        graph.tip = trunk
    loss, options = graph.head()
    if by_output.get("loss_weight"):
        for key, value in options.items():
            by_output[key][graph.tip] = value
        options = {key: value for key, value in by_output.items() if value}
    has_batch_norm = any(isinstance(layer, tl.BatchNorm) for layer in graph.layers)
    options |= {"max_batch_size": graph.pick(4, 5, 7, 9, *[6] if has_batch_norm else [1, 2, 13])}
    options |= {"seed": rng.randrange(2**31)}
    net = tl.Network(graph.layers)
    weights = random_weights(net, np.random.default_rng(options["seed"]))
    weighted = list(dict.fromkeys(key.rpartition(".")[0] for key in weights))
    count = rng.randrange(len(weighted))
    frozen = graph.pick([], [], [], weighted[:count], rng.sample(weighted, count))
    shapes = one_or_dict({name: tuple(net[name]._raw_shape) for name in net.inputs})
    last = Head(loss, graph.shape, one_hot=loss == "cross_entropy" and graph.chance(0.3))
    if "loss_weight" in options:  # the layers that could train may all lead to an output that weighs nothing
        frozen = [name for name in frozen if name != weighted[-1]]
    heads = heads | {graph.tip: last} if "loss_weight" in options else last
    return RandomNetwork(graph.layers, weights, options, graph.optimizer(), frozen, heads, shapes)
