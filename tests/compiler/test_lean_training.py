"""`compact`, `micro_batch` and stretches of long sequences: the same training in less memory."""

import functools
import itertools

import numpy as np
import pytest
from helpers.compare import assert_same_bits, assert_small, gradient_errors, update_errors
from helpers.exported import Program
from helpers.network_checks import described, training_draw
from helpers.paths import cpu_paths, on_path, smallest_budget
from helpers.random_networks import seeds

import timlpy as tl

STRETCHES = "recomputes stretches of steps in backward"


def flat(tensors):
    return np.concatenate([each.ravel() for each in tensors.values()])


@pytest.mark.parametrize("seed", seeds(24))
def test_random_networks_keep_their_gradients_in_16_bits_and_in_parts(seed):
    case, (isa, threads) = training_draw(seed, bool(seed % 2))[0], cpu_paths()[seed % len(cpu_paths())]
    with described(case), on_path(isa):
        exact = case.build(threads=threads, micro_batch=2 if seed % 3 == 0 else None)
        build = functools.partial(case.build, threads=threads, micro_batch=exact.micro_batch, compact=True)
        net = build(memory_budget=smallest_budget(build, training=True) if seed % 4 < 2 else None)
        x, y = case.batch(np.random.default_rng(seed), net._trainer.usable(net.max_batch_size))
        found, expected = flat(net.gradients(x, y)), flat(exact.gradients(x, y))
        assert np.linalg.norm(found - expected) <= 0.02 * np.linalg.norm(expected)
        assert net.train_step(x, y) == pytest.approx(exact.train_step(x, y), rel=1e-4)
        assert net.allocated == net.memory(training=True).planned


def test_compact_halves_the_state_and_the_saved_maps():
    blocks = [[tl.Conv(16, 3, padding=1), tl.BatchNorm(), tl.Nonlinear("relu")] for _ in range(20)]
    net = tl.Network([tl.Input((3, 32, 32)), *itertools.chain(*blocks)], optimizer=tl.Adam(), threads=1)
    full, half = (net.copy(compact=each).memory(training=True) for each in (False, True))
    assert half.activations < 0.6 * full.activations
    assert half.optimizer_state < 0.52 * full.optimizer_state


@pytest.mark.parametrize("model", ["row_lstm", "lenet", "cifar10_quick"])
def test_compact_never_costs_memory(model):
    build = functools.partial(getattr(tl.models, model), max_batch_size=64, threads=2)
    assert build(compact=True).memory(training=True).planned < build().memory(training=True).planned


@pytest.mark.parametrize("scale", [1e-7, 1, 1e6])
def test_compact_state_follows_tiny_and_huge_gradients_and_slow_changes(scale):
    """After the first step, Adam's squares shrink by a thousandth a step, which is below bfloat16's grain."""
    net = tl.Network([tl.Input((64,)), tl.Linear(32, bias=False)], loss="mae", optimizer=tl.Adam(1e-4, eps=0))
    x, y, moves = np.full((1, 64), scale), np.full((1, 32), 1e9), []
    for each in net, net.copy(compact=True):
        before = flat(each.state_dict())
        for step in range(600):
            each.train_step(x * (0.03 if step else 1), y)
        moves.append((flat(each.state_dict()) - before).mean())
    assert moves[1] == pytest.approx(moves[0], rel=0.01)


def test_compact_keeps_a_clip_that_float16_cannot_hold():
    layers = [tl.Input((70, 4)), tl.LSTM(16, cell_clip=0.1, sequence=True), tl.Linear(300), tl.Linear(2)]
    net, x = tl.Network(layers, seed=0), 3 * np.random.default_rng(0).normal(size=(3, 70, 4))
    assert_small(
        gradient_errors(net.copy(compact=True).gradients(x, x[..., :2]), net.gradients(x, x[..., :2])), 5e-3
    )


def test_a_saved_state_opens_with_or_without_compact(tmp_path):
    net, x = tl.Network([tl.Input((5,)), tl.Linear(5)], compact=True, seed=0), np.eye(5)
    net.train_step(x, x)
    net.save(tmp_path / "half.timl")
    tl.load(tmp_path / "half.timl", compact=False).save(tmp_path / "full.timl")
    again = tl.load(tmp_path / "full.timl", compact=True)
    assert again.train_step(x, x) == net.train_step(x, x)
    assert_same_bits(again.state_dict(), net.state_dict())
    with pytest.raises(ValueError, match="without compact"):
        net.save(tmp_path / "net.c", training=True)


@pytest.mark.parametrize(
    ("model", "batch", "micro_batch", "mebibytes"),
    [("mobilenet_v1", 16, 2, 70), ("resnet18", 16, 2, 140), ("alexnet", 32, None, 380)],
)
def test_large_models_fit_small_budgets(model, batch, micro_batch, mebibytes):
    options = {"micro_batch": micro_batch, "compact": True, "memory_budget": mebibytes << 20}
    net = getattr(tl.models, model)(max_batch_size=batch, threads=2, **options)
    assert net.memory(training=True).planned <= mebibytes << 20


def test_ten_thousand_steps_train_in_4_mib():
    layers = [tl.Input((10_000, 28)), tl.LSTM(128), tl.Linear(10), tl.Softmax()]
    net = tl.Network(layers, threads=2, memory_budget="4 MiB", seed=0)
    x = np.random.default_rng(0).normal(size=(1, 10_000, 28))
    assert net.train_step(x, [3]) > net.evaluate(x, [3]).loss
    assert net.allocated <= 4 << 20


SEQUENCES = {
    "last": lambda: [tl.LSTM(20), tl.Linear(3)],
    "variants": lambda: [tl.LSTM(20, cifg=True, peephole=True, projection=3, sequence=True, reverse=True)],
    "stacked": lambda: [tl.Linear(5), tl.GRU(19, sequence=True), tl.GRU(18, reset_after=False, reverse=True)],
    "plain": lambda: [tl.RNN(19, sequence=True, reverse=True), tl.RNN(18, activation="relu")],
    "handed on": lambda: [
        tl.LSTM(20, sequence=True, name="first"),
        tl.FinalState("output", inputs="first", name="output"),
        tl.FinalState("cell", inputs="first", name="cell"),
        tl.LSTM(20, inputs=["first", "output", "cell"]),
    ],
}


def sequence_case(name, threads=1):
    build = functools.partial(tl.Network, [tl.Input((203, 3)), *SEQUENCES[name]()], max_batch_size=3, seed=1)
    net, rng = build(threads=threads), np.random.default_rng(3)
    return net, rng.normal(size=(3, 203, 3)), rng.normal(size=(3, *net.layers[-1]._shape))


@pytest.mark.parametrize("name", SEQUENCES)
@pytest.mark.parametrize("threads", [1, 2])
def test_stretches_change_no_update(name, threads):
    net, x, y = sequence_case(name, threads)
    before, least = net.state_dict(), net.memory(training=True).minimum
    lean = [net.copy(memory_budget=budget) for budget in (least, int(1.3 * least))]
    loss = net.train_step(x, y)
    assert STRETCHES in lean[0].memory(training=True).to_dict()["trades"]
    for each in lean:
        assert each.train_step(x, y) == pytest.approx(loss, rel=1e-5)
        assert_small(update_errors(each.state_dict(), net.state_dict(), before))


def test_stretches_train_in_exported_c(tmp_path):
    net, x, y = sequence_case("last")
    report = net.memory(
        target="portable", training=True, ram=net.memory(target="portable", training=True).minimum
    )
    assert STRETCHES in report.to_dict()["trades"]
    program = Program(net, tmp_path, "sanitized", target="portable", training=True, ram=report.working)
    losses = program.train(x, y, net.optimizer.lr).train(x, y, net.optimizer.lr).results()
    assert losses == pytest.approx([net.train_step(x, y), net.train_step(x, y)], rel=1e-4)
