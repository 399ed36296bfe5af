"""Small networks that need many of the kernels."""

import numpy as np

import timlpy as tl
from helpers.draws import normal


def many_kinds(**options):
    layers = [
        tl.Input((4, 8, 8), padding=1, crop=8, mirror=True),
        *(tl.Conv(8, 3, padding=1), tl.BatchNorm(), tl.Nonlinear("relu"), tl.Conv(8, 3, groups=8)),
        *(tl.GroupNorm(2), tl.Nonlinear("gelu"), tl.Pooling(2), tl.Norm(3), tl.Resize(scale=2)),
        *(
            tl.Reshape((8, 36)),
            tl.LayerNorm(),
            tl.GRU(6, sequence=True),
            tl.LSTM(5),
        ),
        *(tl.Dropout(0.2), tl.Linear(3), tl.Softmax()),
    ]
    return tl.Network(layers, seed=0, max_batch_size=4, optimizer=tl.Adam(eps=0.01, clip_norm=1), **options)


def integers():
    layers = [tl.Conv(8, 3), tl.Nonlinear("relu"), tl.Conv(8, 3, groups=8), tl.Pooling(2), tl.Reshape((4, 8))]
    net = tl.Network([tl.Input((3, 8, 8)), *layers, tl.LSTM(4), tl.Linear(5), tl.Softmax()], seed=0)
    return net.quantize(normal(np.random.default_rng(0), 8, 3, 8, 8), tolerance=None)
