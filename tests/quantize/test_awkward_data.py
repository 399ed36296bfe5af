"""Random trained networks on awkward data: each result holds on fresh samples of the same kind."""

import warnings

import numpy as np
import pytest
from helpers.random_networks import seeds
from helpers.tolerance import assert_within

import timlpy as tl

KINDS = "rare class", "mixed units", "whole numbers", "heavy tails"
CLASSES = 4
# Fresh samples go beyond the calibrated ranges, and 400 samples measure an error only roughly.
MARGIN = 1.5


class Source:
    """Samples of one kind, which show their class, and the Input that evens them out or not."""

    def __init__(self, rng, kind, shape):
        self.rng, self.kind, self.shape = rng, kind, shape
        self.centres = 1.5 * rng.normal(size=(CLASSES, *shape))
        channels = shape[0] if len(shape) == 3 else shape[-1]
        along = (-1, 1, 1) if len(shape) == 3 else -1
        self.deviation = (10 ** rng.uniform(-2, 2, channels)).reshape(along)
        self.mean = self.deviation * (rng.normal(size=channels) * 10 ** rng.uniform(0, 2, channels)).reshape(
            along
        )
        self.loudness, self.top = 10 ** rng.uniform(0.5, 2), rng.choice([1, 3, 15, 255, 4095])

    def draw(self, count):
        rng, shares = self.rng, [0.33, 0.32, 0.32, 0.03] if self.kind == "rare class" else None
        y = rng.choice(CLASSES, count, p=shares)
        each = (count, *[1] * len(self.shape))
        x = self.centres[y] + rng.normal(size=(count, *self.shape))
        if self.kind == "rare class":
            x *= np.where(y == 3, self.loudness, 1).reshape(each)
        elif self.kind == "mixed units":
            x = self.mean + self.deviation * x
        elif self.kind == "whole numbers":
            x = np.round((x / 8 + 0.5) * self.top).clip(0, self.top)
        else:
            x = self.centres[y] + rng.standard_t(3, x.shape) * rng.lognormal(0, 0.4, each)
        return x.astype(np.float32), y

    def first_layers(self, x):
        if self.rng.random() < 0.5:
            return [tl.Input(self.shape), tl.BatchNorm()]
        axes = (0, 2, 3) if x.ndim == 4 else tuple(range(x.ndim - 1))
        return [tl.Input(self.shape, mean=x.mean(axes), scale=1 / x.std(axes))]


def body(rng, shape):
    def activation():
        return tl.Nonlinear(str(rng.choice(["relu", "relu", "relu6", "tanh", "hard_swish", "silu", "elu"])))

    if len(shape) == 1:
        return [tl.Linear(16), activation(), tl.Linear(12), activation()]
    if len(shape) == 2 and rng.random() < 0.5:
        return [(tl.LSTM if rng.random() < 0.7 else tl.GRU)(10)]
    layers = [tl.Pooling(2, method="mean")] if rng.random() < 0.4 else []
    layers += [tl.Conv(8, 3, padding=1), tl.BatchNorm(), activation()]
    layers[-1].name = "trunk"
    layers += [tl.Conv(8, 3, padding=1, groups=int(rng.choice([1, 8])), name="branch")]
    layers += [(tl.Add, tl.Concat)[rng.integers(2)](["trunk", "branch"]), activation()]
    return [*layers, tl.Pooling("global", method=str(rng.choice(["max", "mean"])))]


@pytest.mark.parametrize("seed", seeds(48))
def test_a_result_meets_its_tolerance_on_fresh_samples(seed):
    rng = np.random.default_rng(seed)
    source = Source(rng, KINDS[seed % 4], [(10,), (12, 3), (2, 8, 8)][seed // 4 % 3])
    x, y = source.draw(1000)
    layers = [*source.first_layers(x), *body(rng, source.shape), tl.Linear(CLASSES)]
    classifies = seed // 12 % 2 == 0
    layers.append(tl.Softmax() if classifies else tl.Scale(name="units"))
    net = tl.Network(layers, optimizer=tl.Adam(0.01), seed=seed, threads=1)
    if not classifies:
        net["units"].trainable = False
    net.fit(x, y if classifies else np.eye(CLASSES)[y], epochs=4, progress=False)
    if not classifies:
        net["units"].weight = 10 ** rng.uniform(-1, 2, CLASSES)
    tolerance, (x, y) = rng.choice([0.05, 0.1, 0.2, 0.2]), source.draw(400)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        small = net.quantize((x, y) if classifies else x, tolerance=tolerance)
    glitches = [number for warning in caught for number in warning.message.args[0]]
    assert len(glitches) <= 4
    assert_within(small, net, np.delete(x, glitches, 0), tolerance)
    assert_within(small, net, source.draw(1000)[0], MARGIN * tolerance)
