"""The two references agree with each other, with finite differences and with SciPy."""

import numpy as np
import pytest
from helpers.compare import assert_close, assert_small, gradient_errors, relative_error, update_errors
from helpers.draws import normal, randomised
from helpers.layer_cases import ALL_CASES
from helpers.random_networks import random_network
from helpers.reference import Trace
from scipy import signal

import timlpy as tl


@pytest.mark.parametrize("name", list(ALL_CASES)[::4])
def test_gradients_match_finite_differences(name):
    net, weights, x, y, trace = ALL_CASES[name].draw()
    gradients, rng, step = trace.gradients(y), np.random.default_rng(0), 1e-7
    direction = {key: rng.uniform(0.5, 1, value.shape) * np.sign(value) for key, value in gradients.items()}

    def loss(distance):
        moved = {key: weights[key] + distance * value for key, value in direction.items()}
        return Trace(net, x, weights | moved, training=True).loss(y)

    slope = sum(np.sum(gradients[key] * direction[key]) for key in gradients)
    assert (loss(step) - loss(-step)) / (2 * step) == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_numpy_and_pytorch_agree(seed):
    from helpers.torch_twin import Twin

    case = random_network(seed)
    net = case.build()
    x, y = case.batch(np.random.default_rng(seed), net.max_batch_size)
    twin, trace = Twin(net, case.optimizer), Trace(net, x, training=True)
    assert_close(Trace(net, x).output, twin.predict(x), 1e-9)
    assert_small(gradient_errors(trace.gradients(y), twin.gradients(x, y)), 1e-7)
    assert_close(trace.loss(y), twin.train_step(x, y), 1e-9)
    for key, value in trace.statistics.items():
        assert_close(value, twin.state_dict()[key], 1e-9)


def test_convolution_matches_scipy():
    net = randomised([tl.Input((3, 9, 8)), tl.Conv(4, (3, 2), stride=2, padding=1, bias=False)])
    x = normal(np.random.default_rng(0), 1, 3, 9, 8).astype(np.float64)
    padded = np.pad(x[0], [(0, 0), (1, 1), (1, 1)])
    maps = [signal.correlate(padded, kernel, "valid", "direct")[0] for kernel in net["conv1"].weight]
    assert_close(Trace(net, x).output[0], np.stack(maps)[:, ::2, ::2], 1e-12)


def test_comparisons_notice_faults():
    assert relative_error([1, np.nan], [1, 2]) == np.inf
    assert relative_error([1.5, -10], [1, -10]) == 0.05
    small = {"large": np.ones(2), "small": np.full(2, 1e-6)}
    assert gradient_errors(small | {"small": np.zeros(2)}, small) == {"large": 0, "small": 1}
    before, after = {"weight": np.ones(2)}, {"weight": np.full(2, 1.0001)}
    assert update_errors(before, after, before)["weight"] > 0.99
