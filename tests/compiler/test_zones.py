"""A much padded convolution, which takes only the taps that fall inside the map."""

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.exported import Program
from helpers.layer_checks import LayerCase, check_on_every_path
from helpers.plans import planned_ops
from helpers.reference import Trace

import timlpy as tl


def has_zones(net, **options):
    return any(op.arguments.get("in_zones") for op, _ in planned_ops(net, isa="avx2", **options))


@pytest.mark.parametrize(
    ("shape", "conv"),
    [
        ((70, 33, 31), {"channel": 70, "kernel": 3, "padding": 12, "dilation": 12}),
        ((20, 21, 25), {"channel": 33, "kernel": 3, "padding": 30, "dilation": 30}),
        ((12, 45, 50), {"channel": 40, "kernel": 3, "padding": 18, "dilation": (18, 17), "stride": (2, 1)}),
        ((24, 20, 22), {"channel": 48, "kernel": 1, "padding": (9, 0, 11, 8), "groups": 2}),
        ((400, 16), {"channel": 24, "kernel": 3, "padding": "same", "dilation": 256}),
    ],
)
@pytest.mark.parametrize("after", [[], [tl.BatchNorm()], [tl.Nonlinear("silu")]], ids=str)
def test_zones_give_the_padded_result(shape, conv, after):
    case = LayerCase(shape, [tl.Conv(**conv), *after], batch=2, probe=False, paths=(0, 4, -2, -1))
    net = tl.Network(case.all_layers(), max_batch_size=case.batch, loss="mse")
    assert has_zones(net) and has_zones(net, training=True)
    check_on_every_path(case)


def test_random_windows_give_the_padded_result():
    rng, zoned = np.random.default_rng(0), 0
    for _ in range(30):
        kernel, stride, dilation = (tuple(map(int, rng.integers(1, end, 2))) for end in (4, 3, 25))
        padding = tuple(map(int, rng.integers(8, 30, 4)))
        conv = tl.Conv(int(rng.integers(9, 70)), kernel, stride=stride, dilation=dilation, padding=padding)
        case = LayerCase((5, 35, 38), [conv], batch=1, probe=False, paths=(int(rng.integers(9)),))
        zoned += has_zones(tl.Network(case.all_layers()))
        check_on_every_path(case)
    assert zoned >= 20


def test_an_exported_file_for_vectors_has_zones_too(tmp_path):
    net = tl.Network([tl.Input((8, 30, 30)), tl.Conv(24, 3, padding=11, dilation=11)], seed=0)
    x = normal(np.random.default_rng(0), 1, 8, 30, 30)
    (found,) = Program(net, tmp_path, "quick", target="avx2", ram="1 GiB").predict(x).results()
    assert ".in_zones = " in (tmp_path / "model.c").read_text()
    assert_close(found, Trace(net, x).output)
