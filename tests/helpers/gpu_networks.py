"""Small networks, and samples for them, that the tests of both GPU drivers use."""

import numpy as np

import timlpy as tl

from .draws import normal, randomised

X = normal(np.random.default_rng(0), 7, 4, 10, 10)
SEQUENCES = normal(np.random.default_rng(1), 5, 3, 6)
LABELS = np.arange(7)


def small(*more, **options):
    layers = [tl.Input((4, 10, 10)), tl.Conv(8, 3), tl.BatchNorm(), tl.Nonlinear("relu", name="maps")]
    return randomised([*layers, tl.Linear(70), tl.Softmax(), *more], max_batch_size=7, **options)


def scaled(**options):
    return randomised([tl.Input((4, 10, 10)), tl.Scale()], max_batch_size=7, **options)


def recurrent(**options):
    first = tl.LSTM(17, projection=9, sequence=True, stateful=True, name="first")
    layers = [tl.Input((3, 6)), first, tl.LSTM(7, cifg=True, stateful=True, name="second")]
    return randomised(layers, max_batch_size=5, **options)
