"""Random weights and batches that leave no term of a formula at 0 or 1."""

import numpy as np

import timlpy as tl


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def random_weights(net, rng):
    """A `state_dict` for `net` that keeps every map's values near 1."""
    weights = {}
    for key, value in net.state_dict().items():
        suffix, shape = key.rpartition(".")[2], value.shape
        if suffix == "running_var":
            drawn = rng.uniform(0.5, 1.5, shape)
        elif suffix == "weight" and value.ndim == 1:
            drawn = rng.uniform(0.5, 1.5, shape) * rng.choice([1, 1, -1], shape)
        elif value.ndim == 1 or suffix == "weight_peephole":
            drawn = 0.3 * normal(rng, *shape)
        else:
            drawn = normal(rng, *shape) * (1.5 / value[0].size) ** 0.5
        weights[key] = drawn.astype(np.float32)
    return weights


def network_with(layers, weights, **options):
    net = tl.Network(layers, **options)
    net.load_state_dict(weights)
    return net


def randomised(layers, seed=0, **options):
    """A network with `random_weights`, whose own random draws follow `seed` too."""
    net = tl.Network(layers, seed=seed, **options)
    net.load_state_dict(random_weights(net, np.random.default_rng(seed)))
    return net
