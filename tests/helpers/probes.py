"""See inside a training step through its gradients."""

import numpy as np

import timlpy as tl


def training_maps(layers, x, **options):
    """What the last of `layers` gives in training, a flattened row a sample."""
    return read_maps(map_reader(layers, len(x), **options), x)


def map_reader(layers, batch, **options):
    """`layers`, then a zero Linear layer with one output a sample, which training never moves."""
    head = tl.Linear(batch, bias=False, name="reader")
    net = tl.Network([*layers, head], max_batch_size=batch, loss="mse", **{"seed": 0} | options)
    net["reader"].weight = np.zeros_like(net["reader"].weight)
    return net


def read_maps(net, x):
    """With minus the identity as the target, row n of the reader's gradient is sample n's map."""
    outputs = net["reader"].channel
    gradient = net.gradients(x, -np.eye(len(x), outputs))["reader.weight"]
    return gradient[: len(x)] * (len(x) * outputs / 2)


def advance(net, x):
    """Take a training step whose gradients are all zero, so that only the random counters move."""
    net.train_step(x, np.zeros((len(x), net["reader"].channel)))
