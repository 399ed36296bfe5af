"""A network that reads an image and a log, and gives a mask and a class; and data for it."""

import numpy as np

import timlpy as tl

from .draws import normal, randomised

_rng = np.random.default_rng(0)
X = {"image": normal(_rng, 19, 3, 16, 16), "log": normal(_rng, 19, 5, 4)}
Y = {"mask": _rng.integers(0, 2, (19, 2, 32, 32)).astype(np.float32), "kind": np.arange(19) % 3}


def first(arrays, count):
    return {name: array[:count] for name, array in arrays.items()}


def two_ends(*, stateful=False, batch_norm=True, **options):
    layers = [
        tl.Input(X["image"].shape[1:], name="image"),
        tl.Input(X["log"].shape[1:], name="log"),
        tl.Conv(9, 3, padding=1, name="stem", inputs="image"),
        tl.Nonlinear("gelu", name="features"),
        tl.ConvTranspose(2, 2, stride=2, name="mask"),
        tl.Pooling("global", method="mean", inputs="features"),
        tl.Linear(5, name="seen"),
        tl.GRU(6, stateful=stateful, name="gru", inputs="log"),
        tl.Concat(["seen", "gru"]),
        tl.BatchNorm() if batch_norm else tl.LayerNorm(),
        tl.Linear(3),
        tl.Softmax(name="kind"),
    ]
    losses = {
        "loss": {"mask": "binary_cross_entropy"},
        "loss_weight": {"mask": 0.3},
        "class_weight": {"kind": [0.3, 1, 2]},
    }
    return randomised(layers, **{"max_batch_size": 8, "threads": 1} | losses | options)
