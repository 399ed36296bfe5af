"""The float kernels of microcontrollers: every shape of tile, and the exponentials."""

import numpy as np
import pytest
from helpers.compare import assert_close, assert_small, update_errors
from helpers.draws import normal, randomised
from helpers.exported import Program
from helpers.network_checks import UPDATE_TOLERANCE
from helpers.plans import planned_ops

import timlpy as tl

MOST_STACK = 1024
BUILDS = pytest.mark.parametrize(
    ("target", "machine"),
    [("portable", "sanitized"), ("portable", "m3"), ("cortex-m4", "m4"), ("cortex-m55", "m55")],
)


def every_tile(batch):
    """Ragged blocks of pixels, terms and outputs, with and without a pending BatchNorm."""
    layers = [
        tl.Input((3, 13, 11)),
        tl.Conv(19, 3, padding=1),
        tl.Conv(19, 3, groups=19, padding=(2, 1), stride=(1, 2), dilation=(2, 1)),
        *(tl.BatchNorm(), tl.Nonlinear("relu6"), tl.Conv(6, (3, 2), padding=(1, 2), stride=(2, 1))),
        tl.Conv(18, 2, groups=6, dilation=2, stride=(1, 2), padding=1),
        *(tl.BatchNorm(), tl.Nonlinear("relu"), tl.Conv(18, 3, groups=18, padding=1)),
        *(tl.BatchNorm(), tl.ConvTranspose(10, (2, 4), stride=(3, 2), groups=2, padding=(0, 1))),
        *(tl.BatchNorm(), tl.Conv(14, 3, groups=2, stride=3, dilation=2, padding=2), tl.Nonlinear("tanh")),
        *(tl.Pooling(2), tl.Reshape((2, -1)), tl.LSTM(5, sequence=True), tl.GRU(7)),
        *(tl.Linear(9), tl.Nonlinear("relu"), tl.Linear(2)),
    ]
    return randomised(layers, max_batch_size=batch, threads=1, loss="mse", optimizer=tl.SGD(0.1))


@BUILDS
def test_every_tile_predicts_and_trains_as_python_does(target, machine, tmp_path):
    net, taught, rng = every_tile(5), every_tile(5), np.random.default_rng(0)
    x, y, before = normal(rng, 5, 3, 13, 11), normal(rng, 5, 2), net.state_dict()
    program = Program(net, tmp_path, machine, target=target, training=True)
    (predicted,), loss, learned, stack = program.predict(x[:1]).train(x, y, 0.1).learned().stack().results()
    assert_close(predicted, net.predict(x[:1])[0])
    assert_close(loss, net.train_step(x, y))
    taught.load_learned(learned)
    assert_small(update_errors(taught.state_dict(), net.state_dict(), before), UPDATE_TOLERANCE)
    assert stack <= MOST_STACK


def test_a_vector_target_trains_a_layer_whose_gradient_the_desktop_scatters(tmp_path):
    layers = [tl.Input((20, 12, 12)), tl.Scale(), tl.Conv(50, 5)]
    options = {"max_batch_size": 12, "threads": 1, "loss": "mse", "optimizer": tl.SGD(0.1)}
    net, taught, rng = randomised(layers, **options), randomised(layers, **options), np.random.default_rng(0)
    assert "winograd_scatter" in [op.kind for op, _ in planned_ops(net, training=True, isa="avx2")]
    x, y, before = normal(rng, 12, 20, 12, 12), normal(rng, 12, 50, 8, 8), net.state_dict()
    program = Program(net, tmp_path, "quick", target="avx2", training=True, ram="1 GiB")
    loss, learned = program.train(x, y, 0.1).learned().results()
    assert_close(loss, net.train_step(x, y))
    taught.load_learned(learned)
    assert_small(update_errors(taught.state_dict(), net.state_dict(), before), UPDATE_TOLERANCE)


@BUILDS
def test_a_nan_spoils_just_what_it_reaches(target, machine, tmp_path):
    layers = [tl.Conv(6, 3, padding=1), tl.Nonlinear("relu6"), tl.Conv(6, 3, groups=6), tl.Nonlinear("relu")]
    net = randomised([tl.Input((3, 9, 9)), *layers, tl.Pooling(2, stride=1)], threads=1)
    x = normal(np.random.default_rng(0), 1, 3, 9, 9)
    x[0, 2, 1, 7] = np.nan
    ((y,),), (expected,) = Program(net, tmp_path, machine, target=target).predict(x).results(), net.predict(x)
    assert 0 < np.isnan(expected).mean() < 1
    assert np.array_equal(np.isnan(y), np.isnan(expected))
    assert_close(np.nan_to_num(y), np.nan_to_num(expected))


@BUILDS
def test_exponentials_are_precise_over_their_whole_range(target, machine, tmp_path):
    sizes = np.concatenate([np.geomspace(1e-20, 1, 200), np.linspace(0, 80, 801), [1e30, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    references = {
        "exp": np.exp,
        "tanh": np.tanh,
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    }
    layers = [tl.Nonlinear(name, inputs="x", name=name) for name in references]
    net = tl.Network([tl.Input(x.shape, name="x"), *layers], threads=1)
    (results,) = Program(net, tmp_path, machine, target=target).predict(x[None]).results()
    # Rounding x itself would move e^x by about this share.
    allowed = np.finfo(np.float32).eps * (4 + np.minimum(abs(np.nan_to_num(x)), 80))
    for name, actual in zip(net.outputs, results, strict=True):
        with np.errstate(all="ignore"):
            expected = references[name](x.astype(np.float64))
            is_right = (actual == expected) | (abs(actual - expected) <= allowed * abs(expected))
        assert np.array_equal(is_right, ~np.isnan(x)), (name, x[~is_right])
        assert np.isnan(actual[np.isnan(x)]).all()
