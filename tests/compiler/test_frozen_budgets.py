"""Seeded random networks with any of their layers frozen, under budgets, against the float64 reference."""

import functools
import random

import numpy as np
import pytest
from helpers.compare import TOLERANCE, assert_close, assert_small, gradient_errors, tensor_errors
from helpers.draws import network_with, normal
from helpers.paths import assert_plan_holds, smallest_budget
from helpers.random_networks import random_network, seeds
from helpers.reference import SAFE_MARGIN, Trace
from helpers.reference.layers import as_images
from helpers.tall_networks import tall_network

import timlpy as tl
from timlpy._compiler.plan import search, strategy

RATE = 0.05


@pytest.fixture(autouse=True)
def poisoned(monkeypatch):
    monkeypatch.setenv("TIMLPY_POISON", "1")


def tall_case(seed, rng, batch):
    """A base that bands can take, with heads that fork off it, and often a BatchNorm to end the slices."""
    base = tall_network(seed)[0]
    layers = [layer for layer in base.layers if layer._kind != "dropout"]
    if len(layers) < len(base.layers) or layers[0].input_params.crop:
        return None  # no reference follows random draws
    for index in range(rng.choice([0, 1, 1, 2])):
        fork = rng.choice([layer.name for layer in base.layers[-3:]])
        layers += [tl.Scale(inputs=fork), tl.Add([fork, fork], name=f"twice{index}"), tl.BatchNorm()]
    net = tl.Network(layers, loss="mse", seed=0)
    y = {name: normal(rng, batch, *net[name]._shape) for name in net.outputs}
    return net, {"loss": "mse"}, normal(rng, batch, *layers[0]._raw_shape), y


def any_case(seed, rng, batch):
    case = random_network(seed, deployed=True, several_ends=True)
    return case.build(), case.options, *case.batch(rng, batch)


def has_a_flat_batch_norm(trace):
    """Dividing by a channel's small spread magnifies the rounding of backward's sums."""
    learning = [layer for layer in trace.net.layers if layer._kind == "batch_norm" and layer.trainable]
    images = [as_images(trace.maps[layer.inputs[0]]) for layer in learning]
    return any((x.std((0, 2, 3)) < 0.01 * abs(x).max((0, 2, 3))).any() for x in images)


def has_a_sum_that_nearly_cancels(gradients):
    """A bias's gradient is a long sum, whose rounding follows the size of its terms."""
    largest = max(abs(each).max() for each in gradients.values())
    return any(1e-10 < abs(each).max() / largest < 2e-3 for key, each in gradients.items() if "bias" in key)


def frozen_draw(seed):
    """A way to build a network, a batch, and the reference's trace, where rounding barely matters to that."""
    rng, pick = np.random.default_rng(seed), random.Random(seed)
    for attempt in range(60):
        batch = pick.choice([1, 3, 3, 4])
        if not (case := (any_case if seed % 3 == 0 else tall_case)(1000 * seed + attempt, rng, batch)):
            continue
        first, options, x, y = case
        weighted = [layer.name for layer in first._session.request().judged if layer._parameters]
        if not weighted or (batch == 1 and any(layer._kind == "batch_norm" for layer in first.layers)):
            continue
        count = pick.randrange(len(weighted))
        base = [name for name in weighted[:-1] if name.startswith("layer")]
        frozen = pick.choice([weighted[:count], base, base, pick.sample(weighted, count)])
        options = options | {"max_batch_size": batch, "threads": pick.choice([1, 2, 3, 6, 16])}
        build = functools.partial(built, first, frozen, **options)
        with np.errstate(all="ignore"):
            double, single = (Trace(build(), x, training=True, storage=t) for t in ("float64", "float32"))
            errors = gradient_errors(single.gradients(y), double.gradients(y))
            if has_a_flat_batch_norm(double) or has_a_sum_that_nearly_cancels(double.gradients(y)):
                continue
        if double.margin > SAFE_MARGIN and max(errors.values()) < TOLERANCE["float32"] / 100:
            return build, x, y, double
    raise AssertionError(f"no well-conditioned network for seed {seed}")


def built(first, frozen, **options):
    net = network_with(first.layers, first.state_dict(), optimizer=tl.SGD(RATE), **options)
    for layer in net.layers:
        layer.trainable = layer.name not in frozen
    return net


def assert_trains_as(net, x, y, trace):
    before, gradients = net.state_dict(), trace.gradients(y)
    assert_small(gradient_errors(net.gradients(x, y), gradients))
    assert_close(net.train_step(x, y), trace.loss(y))
    stepped = {key: before[key] - RATE * gradient for key, gradient in gradients.items()}
    learning = {key.rpartition(".")[0] for key in gradients}
    statistics = {key: each for key, each in trace.statistics.items() if key.rpartition(".")[0] in learning}
    assert_small(tensor_errors(net.state_dict(), before | statistics | stepped))
    assert_plan_holds(net, training=True)


@pytest.mark.parametrize("seed", seeds(36))
def test_a_step_under_any_budget_is_the_references(seed):
    build, x, y, trace = frozen_draw(seed)
    least, most = smallest_budget(build, training=True), build().memory(training=True).planned
    for budget in least, least + int((most - least) * random.Random(seed).random() ** 3):
        net = build(memory_budget=budget)
        assert_trains_as(net, x, y, trace)
        assert net.allocated <= budget


@pytest.mark.parametrize("seed", seeds(36))
def test_a_step_by_any_strategy_with_bands_is_the_references(seed, monkeypatch):
    """Maps this small would seldom get bands from a budget."""
    build, x, y, trace = frozen_draw(seed)
    choose, pick = search.choose, random.Random(seed).choice

    def forced(request, graph, options, room):
        plain = list(options)
        option = pick([each for each in plain if each.recomputes] or plain)
        banded = [each for each, _ in strategy.with_bands(request, graph, option)] or [option]
        for each in banded:
            choose(request, graph, iter([each]), None)
        return choose(request, graph, iter([pick(banded)]), None)

    monkeypatch.setattr(search, "choose", forced)
    for _ in range(2):
        assert_trains_as(build(), x, y, trace)


def test_backward_recomputes_nothing_from_a_map_that_a_band_overwrote():
    layers = [
        tl.Input((33, 19, 5), name="x"),
        tl.Add(["x", "x"]),
        tl.Pooling(1, stride=3),
        tl.Conv(33, 5, padding="same", name="base"),
        tl.Conv(2, 5, padding="same"),
        tl.Multiply(["base", "base"]),
        tl.BatchNorm(),
    ]
    build = functools.partial(built, tl.Network(layers, seed=0), ["base"], max_batch_size=3, threads=6)
    net, rng = build(memory_budget=build().memory(training=True).minimum), np.random.default_rng(0)
    x, y = normal(rng, 3, 33, 19, 5), {name: normal(rng, 3, *net[name]._shape) for name in net.outputs}
    assert_trains_as(net, x, y, Trace(net, x, training=True))
