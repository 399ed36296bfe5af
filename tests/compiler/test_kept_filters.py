"""Winograd's filters, where they are kept, which is in the plan and never stale, or never stored."""

import pickle

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.layer_checks import LayerCase, check_on_every_path
from helpers.paths import assert_plan_holds, cpu_paths, on_path
from helpers.plans import planned_ops
from helpers.reference import Trace

import timlpy as tl

X = normal(np.random.default_rng(0), 3, 90, 15, 14)


def build(conv=None, **options):
    layers = [tl.Input(X.shape[1:]), conv or tl.Conv(40, 3, padding=1), tl.Nonlinear("tanh")]
    return tl.Network(layers, **{"max_batch_size": 3, "loss": "mse", "seed": 0, **options})


def keeps_filters(net):
    return bool(net._session.plan(net._session.request()).filter_ops)


def assert_predicts_from_its_weights(net):
    for _ in range(2):  # a repeated call takes a shorter way
        assert_close(net.predict(X[:1]), Trace(net, X[:1]).output)


@pytest.mark.parametrize(("isa", "threads"), cpu_paths())
@pytest.mark.parametrize("conv", [{"channel": 30, "kernel": 5}, {"channel": 124, "kernel": 3, "groups": 2}])
def test_they_are_planned_and_right(isa, threads, conv):
    with on_path(isa):
        net = build(tl.Conv(padding=2, **conv), threads=threads)
        assert keeps_filters(net)
        assert_predicts_from_its_weights(net)
        assert_close(net.predict(X), Trace(net, X).output)
        assert_plan_holds(net, training=False)


def _load(net):
    net.load_state_dict({key: -2 * value for key, value in net.state_dict().items()})


def _train(net):
    net.train_step(X, np.ones_like(net.predict(X)))


def _fit(net):
    net.fit(X, np.ones_like(net.predict(X)), epochs=2)


@pytest.mark.parametrize("change", [_load, _train, _fit])
def test_a_change_of_the_weights_renews_them(change):
    net = build(optimizer=tl.SGD(1.0))
    twin = net.share()
    before = net.predict(X[:1]), twin.predict(X[:1])
    assert keeps_filters(twin)
    change(net)
    for each, earlier in zip((net, twin, pickle.loads(pickle.dumps(net))), (*before, before[0]), strict=True):
        assert np.abs(each.predict(X[:1]) - earlier).max() > 1e-3
        assert_predicts_from_its_weights(each)


def test_a_score_of_one_sample_renews_them():
    net = build()
    y = np.zeros_like(net.predict(X[:1]))
    _load(net)
    assert_close(net.evaluate(X[:1], y).loss, np.square(Trace(net, X[:1]).output).mean())


def test_a_budget_gives_them_up_first():
    planned = build().memory().planned
    assert keeps_filters(build(memory_budget=planned))
    tighter = build(memory_budget=planned - 1)
    assert not keeps_filters(tighter)
    assert tighter.memory().planned < planned
    assert_predicts_from_its_weights(tighter)


def test_a_large_network_keeps_none():
    layers = [tl.Input(X.shape[1:]), tl.Conv(40, 3, padding=1), tl.Linear(200)]
    assert not keeps_filters(tl.Network(layers))


@pytest.mark.parametrize("shape", [(200, 7, 7), (130, 8, 12), (140, 4, 20), (150, 11, 8)])
def test_filters_that_are_made_in_registers(shape):
    case = LayerCase(shape, [tl.Conv(213, 3, padding=1)], batch=1, probe=False)
    net = tl.Network(case.all_layers(), max_batch_size=1, threads=1)
    assert any(op.arguments.get("in_registers") for op, _ in planned_ops(net, isa="avx512"))
    check_on_every_path(case)
