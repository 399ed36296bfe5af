"""Random networks, some of whose channels are dead."""

import numpy as np

import timlpy as tl
from timlpy._compiler.narrow.narrowing import narrowed_layers

FUNCTIONS = ["relu", "relu", "relu6", "relu6", "prelu", "leaky_relu", "sigmoid", "tanh", "hard_swish", "abs"]


def _block(rng, name, source, channels):
    """Layers that keep the number of channels, which is a multiple of 4."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def conv(count=channels, **options):
        kernel, padding = pick((1, 0), (1, 0), (3, 1))
        return tl.Conv(count, kernel, padding=padding, bias=pick(True, True, False), **options)

    def function(**options):
        return tl.Nonlinear(pick(*FUNCTIONS), **options)

    a, b = f"{name}a", f"{name}b"
    branches = [conv(), function(name=a), conv(inputs=source), function(name=b)]
    pooling = {"method": pick("max", "mean"), "count_padding": pick(True, False)}
    return pick(
        [conv(), function()],
        [conv(), pick(tl.BatchNorm(), tl.Scale()), function()],
        [pick(tl.BatchNorm(), tl.Scale()), function(), tl.Dropout()],
        [conv(groups=pick(2, 4)), function()],
        [conv(groups=channels), function(), conv()],
        [conv(2 * channels, groups=channels), tl.Clip(-0.5, 1), conv()],
        [tl.ConvTranspose(channels, 3, padding=1, groups=pick(1, 2, channels)), function()],
        [tl.ConvTranspose(channels, 2, stride=2), function(), tl.Pooling(2, **pooling)],
        [tl.Pooling(3, stride=1, padding=1, **pooling)],
        [tl.Pad(1, value=pick(0, 0.5)), tl.Conv(channels, 3), function()],
        [tl.Pad(1, mode=pick("edge", "reflect")), tl.Slice(1, -1, axis=2), tl.Slice(2, None, axis=3)],
        [tl.Resize(scale=2, method=pick("nearest", "linear")), tl.Conv(channels, 2, stride=2)],
        [conv(name=a), tl.Add([source, a]), function()],
        [*branches, pick(tl.Add, tl.Multiply, tl.Maximum)(pick([a, b], [a, b, source]))],
        [*branches, tl.Concat([a, source, b]), conv(groups=pick(1, 2))],
        [*branches, tl.Concat([a, b], axis=2), tl.Pooling((2, 1))],
        [tl.Pooling("global", method="mean"), conv(), function(name=a), tl.Multiply([source, a])],
        [conv(1), function(name=a), tl.Add([a, source])],
        [pick(tl.LayerNorm(), tl.Softmax(), tl.Transpose((0, 1, 3, 2)), tl.Slice(None, None, -1)), conv()],
    )


def network_with_dead_channels(seed, **options):
    """With samples for it."""
    rng = np.random.default_rng(seed)
    channels = int(rng.choice([8, 12, 20]))
    layers = [tl.Input((3, 5, 4)), tl.Conv(channels, 3, padding=1), tl.Nonlinear("relu6", name="map0")]
    for index in range(4):
        layers += _block(rng, f"block{index}", f"map{index}", channels)
        layers[-1].name = layers[-1].name or f"map{index + 1}"
    heads = [
        [],
        [tl.Reshape((-1,))],
        [tl.Transpose((0, 2, 3, 1)), tl.Reshape((-1,))],
        [tl.Pooling("global", method="mean"), tl.Reshape((-1,))],
        [tl.Reshape((channels, -1)), tl.Transpose((0, 2, 1)), tl.Conv(8, 2), tl.Nonlinear("relu")],
    ]
    layers += [*heads[rng.integers(len(heads))], tl.Linear(10), tl.Nonlinear("relu"), tl.Linear(3)]
    net = tl.Network(layers, seed=seed, max_batch_size=4, threads=1, **options)
    kill_channels(net, rng)
    return net, rng.normal(size=(6, 3, 5, 4)).astype(np.float32)


def kill_channels(net, rng):
    """By zero filters, zero scales, biases far below zero, and columns of zeros."""
    for layer in net.layers[:-1]:
        if "weight" not in layer._parameters or layer._traits.is_recurrent:
            continue
        weight = 2 * layer.weight if layer.weight.ndim > 1 else rng.normal(size=layer.channel)
        weight[rng.random(len(weight)) < 0.3] = 0
        if weight.ndim > 1 and weight.shape[1] > 1:
            weight[:, rng.random(weight.shape[1]) < 0.3] = 0
        layer.weight = weight
        if "bias" in layer._parameters:
            layer.bias = rng.normal(size=layer.channel) / 2 - 30 * (rng.random(layer.channel) < 0.1)


def whole(net, **options):
    """A copy that runs every channel."""
    copy = net.copy(**options)
    copy._session.narrowed.settle([])
    return copy


def narrow(net):
    """A copy that leaves out every dead channel, however little that saves."""
    copy = net.copy()
    copy._session.narrowed.settle(narrowed_layers(copy._session.request()))
    return copy
