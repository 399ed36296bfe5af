"""Deep networks with long skips, under budgets that make them recompute maps that lie in a Concat."""

import functools

import numpy as np
import pytest
from helpers.compare import assert_close, assert_small, gradient_errors
from helpers.draws import normal, randomised
from helpers.layer_cases.routes import shuffle
from helpers.paths import assert_plan_holds, on_path, smallest_budget
from helpers.reference import Trace

import timlpy as tl


def block(channels, norm, name):
    return [tl.Conv(channels, 3, padding=1), norm(), tl.Nonlinear("gelu", name=name)]


def u_net(norm):
    layers = [tl.Input((3, 24, 24))]
    for level in range(2):
        layers += [*block(6, norm, None), *block(10, norm, f"skip{level}"), tl.Pooling(2, method="mean")]
    ups = tl.Resize(scale=2, method="linear", name="up0"), tl.ConvTranspose(6, 2, stride=2, name="up1")
    for level in 1, 0:
        layers += [ups[level], tl.Concat([f"skip{level}", f"up{level}"]), *block(8, norm, None)]
    return [*layers, tl.Conv(3, 1)]


def dense_net(norm):
    layers = [tl.Input((3, 16, 16)), tl.Conv(8, 1, name="all0")]
    for number in range(5):
        layers += [norm(), tl.Nonlinear("silu"), tl.Conv(6, 3, padding=1, name=f"new{number}")]
        layers += [tl.Concat([f"all{number}", f"new{number}"], name=f"all{number + 1}")]
    return [*layers, tl.Pooling("global", method="mean"), tl.Linear(3)]


def shuffle_net(norm):
    layers = [tl.Input((3, 12, 12)), tl.Conv(20, 1)]
    for number in range(5):
        whole, kept, changed = (f"{name}{number}" for name in ("whole", "kept", "changed"))
        layers += [
            tl.Nonlinear("tanh", name=whole),
            tl.Slice(0, 10, name=kept),
            tl.Slice(10, 20, inputs=whole),
        ]
        layers += [*block(10, norm, changed), tl.Concat([kept, changed]), *shuffle(2, 20, 12, 12)]
    return [*layers, tl.Linear(3)]


def recurrent_stack(norm):
    layers = [tl.Input((30, 5)), tl.GRU(12, sequence=True, name="run0")]
    for number in range(4):
        layers += [norm(name=f"normal{number}"), tl.FinalState(name=f"last{number}", inputs=f"run{number}")]
        kind, inputs = (tl.LSTM, tl.GRU)[number % 2], [f"normal{number}", f"last{number}"]
        layers += [kind(12, sequence=True, name=f"run{number + 1}", inputs=inputs)]
    return [*layers, tl.Concat(["run0", "run4"]), tl.Linear(3)]


@pytest.mark.parametrize(
    ("norm", "threads"),
    [(tl.BatchNorm, 2), (functools.partial(tl.GroupNorm, 2), 3)],
    ids=["whole batch", "by sample"],
)
@pytest.mark.parametrize("make", [u_net, dense_net, shuffle_net, recurrent_stack])
def test_every_budget_gives_the_same_gradients(make, norm, threads):
    build = functools.partial(randomised, make(norm), max_batch_size=6, threads=threads)
    roomy, rng = build(), np.random.default_rng(0)
    x = normal(rng, 5, *roomy.layers[0]._shape)
    trace = Trace(roomy, x, training=True)
    y, trades = normal(rng, *trace.output.shape), set()
    expected = trace.gradients(y)
    for budget in np.geomspace(
        smallest_budget(build, training=True), roomy.memory(training=True).planned, 3, endpoint=False
    ):
        with on_path(tl.cpu_info().isa):
            net = build(memory_budget=round(budget))
            assert_small(gradient_errors(net.gradients(x, y), expected), what=f"under {budget:.0f} bytes")
            assert_close(net.train_step(x, y), trace.loss(y))
            assert_plan_holds(net, training=True)
        trades.update(net.memory(training=True).trades)
    assert "recomputes maps in backward" in trades
