"""Forecasts, their limits, and budgets."""

import functools

import numpy as np
import pytest
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_small, gradient_errors
from helpers.draws import normal
from helpers.paths import assert_plan_holds, cpu_paths, on_path, smallest_budget
from helpers.random_networks import random_network

import timlpy as tl

MIB = 2**20
PADDING = 256  # the most that alignment, and a sanitizer's guard, add to a buffer
MODELS = {
    "lenet": (64, 10),
    "cifar10_quick": (100, 16),
    "row_lstm": (64, 8),
    "alexnet": (32, 620),
    "mobilenet_v1": (16, 450),
    "resnet18": (16, 380),
}

each_forecast = pytest.mark.parametrize("isa", ["generic", "avx2", "avx512", "neon"])


def model(name, batch, **options):
    return getattr(tl.models, name)(max_batch_size=batch, **{"threads": 2} | options)


@each_forecast
@pytest.mark.parametrize("name", MODELS)
def test_training_is_lean_by_default(name, isa):
    batch, most = MODELS[name]
    net = model(name, batch)
    report = net.memory(training=True, isa=isa)
    assert report.planned <= most * MIB
    assert 0 <= report.planned - max(place.offset + place.size for place in report.placements) <= PADDING
    weights = 4 * sum(layer["parameter_count"] for layer in report.layers)
    assert min(report.parameters, report.optimizer_state) >= 0.99 * weights
    assert net.allocated == 0


def whole_panels(**options):
    """Every layer has a multiple of 16 outputs, so no weight is padded."""
    layers = [tl.Input((16, 8, 8)), tl.Conv(32, 3, padding=1), tl.BatchNorm(), tl.Conv(16, 1), tl.Linear(48)]
    return tl.Network(layers, max_batch_size=8, threads=1, **options)


@each_forecast
@pytest.mark.parametrize(
    ("optimizer", "copies"), [(tl.SGD(0.1), 0), (tl.SGD(0.1, momentum=0.9), 1), (tl.Adam(), 2)]
)
def test_parameters_and_optimizer_state_are_the_bytes_of_the_weights(optimizer, copies, isa):
    net = whole_panels(optimizer=optimizer)
    net["conv2"].trainable = False
    learned, frozen, statistics = 32 * (16 * 9 + 1) + 2 * 32 + 48 * (16 * 64 + 1), 16 * (32 + 1), 2 * 32
    inference, training = (net.memory(training=mode, isa=isa) for mode in (False, True))
    assert inference.parameters == training.parameters == 4 * (learned + frozen + statistics)
    assert training.optimizer_state == 4 * copies * learned
    assert inference.gradients == inference.optimizer_state == 0


@each_forecast
def test_activations_are_the_maps_that_are_needed_together(isa):
    net = tl.Network([tl.Input((16, 8, 8)), tl.Conv(32, 1)], max_batch_size=1, threads=1)
    assert 0 <= net.memory(isa=isa).activations - 4 * (16 + 32) * 8 * 8 <= 2 * PADDING


@each_forecast
def test_gradients_and_scratch_are_the_buffers_of_one_moment(isa):
    report = whole_panels().memory(training=True, isa=isa)

    def is_counted(part, op):
        sizes = [p.size for p in report.placements if p.kind == part and p.first <= op <= p.last]
        return 0 <= getattr(report, part) - sum(sizes) <= PADDING * len(sizes)

    ops = range(max(place.last for place in report.placements) + 1)
    assert any(is_counted("gradients", op) and is_counted("scratch", op) for op in ops)


@pytest.mark.parametrize("isa", ["avx2", "avx512"])
@pytest.mark.parametrize(
    ("name", "batch", "budget"),
    [("mobilenet_v1", 16, 200), ("resnet18", 16, 250), ("cifar10_quick", 1000, 12)],
)
def test_models_fit_their_budgets(name, batch, budget, isa):
    assert (
        model(name, batch, memory_budget=f"{budget} MiB").memory(training=True, isa=isa).planned
        <= budget * MIB
    )


def test_a_new_head_on_a_frozen_mobilenet_fits_40_mib():
    layers = [*model("mobilenet_v1", 16).layers[:-2], tl.Linear(5), tl.Softmax()]
    net = tl.Network(layers, max_batch_size=16, threads=2, memory_budget="40 MiB")
    for layer in net.layers[:-2]:
        layer.trainable = False
    report = net.memory(training=True)
    assert report.planned <= 40 * MIB
    assert report.gradients + report.optimizer_state < MIB / 2


@each_forecast
@pytest.mark.parametrize("training", [False, True])
def test_a_wide_kernel_on_a_large_map_is_never_unrolled(training, isa):
    net = tl.Network([tl.Input((64, 224, 224)), tl.Conv(3, 9, padding=4)], max_batch_size=16, threads=2)
    report = net.memory(training=training, isa=isa)
    assert report.scratch <= 4 * MIB
    assert report.planned < 992 * MIB / 4


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("spread", ["dilation", "stride"])
def test_scratch_follows_a_kernels_taps_and_not_its_span(training, spread):
    layers = [tl.Input((8, 8, 8)), tl.Scale(), tl.Conv(8, 3, padding=50_000, **{spread: 50_000})]
    assert tl.Network(layers, max_batch_size=2, threads=2).memory(training=training).planned < MIB / 4


def test_a_network_too_large_to_hold_can_be_forecast():
    layers = [tl.Input((3, 4096, 4096)), tl.Conv(64, 3), tl.BatchNorm(), tl.Pooling(8), tl.Linear(1000)]
    net = tl.Network(layers, max_batch_size=64)
    assert net.memory(training=True).planned > 2 * 4 * 64 * 511 * 511 * 1000
    assert net.allocated == 0


@pytest.mark.parametrize("training", [False, True])
def test_the_estimate_is_the_sum_of_the_layers_fields(training):
    net = classifier()
    total = sum(x.forward_memory + x.params_memory + training * x.backward_memory for x in net.layers)
    assert net.memory(training=training).estimate == total


@pytest.mark.parametrize("name", ["alexnet", "mobilenet_v1", "resnet18"])
def test_float16_takes_about_half(name):
    single, half = (model(name, 1, dtype=dtype).memory().planned for dtype in ("float32", "float16"))
    assert half <= 0.6 * single


@pytest.mark.parametrize("before", [tl.Conv(32, 1), tl.Pooling(2)], ids=["fused", "in place"])
def test_inference_batch_norm_costs_no_second_map(before):
    layers = [tl.Input((32, 64, 64)), before]
    plain, normalised = (
        tl.Network([*layers, *extra, tl.Conv(256, 1)], max_batch_size=1, threads=1)
        for extra in ([], [tl.BatchNorm()])
    )
    assert normalised.memory().planned - plain.memory().planned < normalised.layers[1].forward_memory / 10


def test_a_large_linear_layer_never_holds_its_gradient():
    assert model("alexnet", 32).memory(training=True).gradients < 233 * MIB / 4


@pytest.mark.parametrize(("isa", "threads"), cpu_paths())
@pytest.mark.parametrize("seed", range(4))
def test_a_forecast_for_another_path_is_what_that_path_allocates(seed, isa, threads):
    case = random_network(f"forecast {seed}")
    x, y = case.batch(np.random.default_rng(0), case.options["max_batch_size"])
    with on_path(next(iter(set(tl.cpu_info().available) - {isa}), isa), poison=False):
        elsewhere = case.build(threads=5)
        forecasts = [
            elsewhere.memory(training=mode, isa=isa, threads=threads).planned for mode in (False, True)
        ]
    with on_path(isa, poison=False):
        net = case.build(threads=threads)
        net.predict(x)
        assert net.allocated == forecasts[0]
        net.train_step(x, y)
        assert net.allocated == forecasts[1]


def test_the_promise_holds_through_a_networks_life():
    net = classifier()
    for training, action in (
        (False, lambda: net.predict(X[:1])),
        (False, lambda: net.evaluate(X, Y)),
        (False, lambda: net.gradients(X[:8], Y[:8])),
        (False, lambda: net.memory(training=True, threads=7)),
        (True, lambda: net.train_step(X[:2], Y[:2])),
        (True, lambda: net.predict(X)),
        (True, lambda: net.predict(X, layer="conv")),
        (True, lambda: net.evaluate(X, Y)),
        (True, lambda: net.gradients(X[:8], Y[:8])),
    ):
        action()
        assert_plan_holds(net, training=training)


def test_optimizer_state_follows_the_optimizer():
    net, states = classifier(), []
    for optimizer in tl.Adam(0.01), tl.SGD(0.01, momentum=0.9), tl.SGD(0.01):
        net.optimizer = optimizer
        net.train_step(X[:8], Y[:8])
        assert_plan_holds(net, training=True)
        states.append(net.memory(training=True).optimizer_state)
    assert states[0] == 2 * states[1] > states[2] == 0


@pytest.mark.parametrize("call", ["memory", "train_step", "fit", "predict"])
def test_a_budget_that_cannot_be_met_is_refused_before_any_allocation(call):
    x, y = np.zeros((64, 1, 28, 28)), np.zeros(64, int)
    arguments = {"memory": (), "predict": (x,)}.get(call, (x, y))
    net = model("lenet", 64, memory_budget="1 MiB")
    with pytest.raises(tl.MemoryBudgetError, match=r"parameters|weights|linear1") as refusal:
        getattr(net, call)(*arguments)
    assert isinstance(refusal.value, MemoryError)
    assert net.allocated == 0
    enough = model("lenet", 64, memory_budget=refusal.value.minimum)
    getattr(enough, call)(*arguments)
    assert enough.allocated <= refusal.value.minimum


def test_a_budget_may_allow_inference_but_not_training():
    net = classifier(memory_budget=smallest_budget(classifier, training=False))
    expected = net.predict(X)
    with pytest.raises(tl.MemoryBudgetError):
        net.train_step(X[:8], Y[:8])
    np.testing.assert_array_equal(net.predict(X), expected)
    assert_plan_holds(net, training=False)


def test_a_roomy_budget_changes_nothing():
    free = model("cifar10_quick", 100).memory(training=True).planned
    for budget in (free, "1 GiB"):
        assert model("cifar10_quick", 100, memory_budget=budget).memory(training=True).planned == free


@pytest.mark.parametrize("name", ["lenet", "cifar10_quick", "row_lstm", "mobilenet_v1"])
def test_every_budget_from_the_minimum_up_is_met(name):
    build = functools.partial(model, name, MODELS[name][0])
    least, most = smallest_budget(build, training=True), build().memory(training=True).planned
    assert least < most
    for budget in np.linspace(least, most, 4, dtype=int).tolist():
        assert build(memory_budget=budget).memory(training=True).planned <= budget


def test_a_large_network_meets_its_least_budget_where_more_cuts_hold_more():
    """In a large network the search skips some plans."""

    def blocks(*widths):
        return [
            each
            for width in widths
            for each in (tl.Conv(width, 3, padding=1), tl.BatchNorm(), tl.Nonlinear("relu"))
        ]

    def planned(budget):
        body = [*blocks(64, 64, 32, 128, 16, 64, 128, 64, 128, 32), tl.Pooling(8), *blocks(*[16] * 130)]
        layers = [tl.Input((3, 32, 32)), *body, tl.Pooling("global"), tl.Linear(10), tl.Softmax()]
        return (
            tl.Network(layers, max_batch_size=4, threads=2, memory_budget=budget)
            .memory(training=True)
            .planned
        )

    with pytest.raises(tl.MemoryBudgetError) as refusal:
        planned(1)
    assert planned(refusal.value.minimum) == refusal.value.minimum


def test_a_tight_budget_gives_the_same_gradients_on_a_long_sequence():
    layers = [tl.Input((200, 6)), tl.LSTM(24, sequence=True), tl.LSTM(9), tl.Linear(3), tl.Softmax()]
    build = functools.partial(tl.Network, layers, max_batch_size=21, seed=0, threads=2)
    tight, roomy = build(memory_budget=smallest_budget(build, training=True)), build()
    x = normal(np.random.default_rng(0), 21, 200, 6)
    for net in (tight, roomy):
        net.train_step(x, Y[:21])
    assert tight.allocated < roomy.allocated
    assert_small(gradient_errors(tight.gradients(x, Y[:21]), roomy.gradients(x, Y[:21])))


def test_the_minimum_is_the_smallest_plan_that_any_budget_gives():
    layers = [tl.Input((3, 2, 40)), tl.Scale(), tl.Nonlinear("tanh"), tl.Conv(8, 5, padding=(4, 2, 0, 1))]
    build = functools.partial(tl.Network, layers, max_batch_size=1, threads=3, loss="mse")
    planned = build().memory(training=True, isa="avx2").planned
    with pytest.raises(tl.MemoryBudgetError) as refusal:
        while True:
            planned = build(memory_budget=planned - 1).memory(training=True, isa="avx2").planned
    assert refusal.value.minimum == planned
