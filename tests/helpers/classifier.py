"""A small classifier and data for it, for tests of behaviour."""

import numpy as np

import timlpy as tl

from .draws import normal, randomised

Y = np.arange(22) % 3
X = normal(np.random.default_rng(0), 22, 2, 7, 6) + Y.reshape(-1, 1, 1, 1).astype(np.float32)


def classifier(seed=0, dropout=0.0, **options):
    layers = [
        tl.Input(X.shape[1:]),
        tl.Conv(5, 3, bias=False, name="conv"),
        tl.BatchNorm(name="bn"),
        tl.Nonlinear("tanh", name="features"),
        tl.Dropout(dropout),
        tl.Linear(3, name="head"),
        tl.Softmax(),
    ]
    return randomised(layers, seed, **{"max_batch_size": 8} | options)
