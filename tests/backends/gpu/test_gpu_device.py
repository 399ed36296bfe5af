"""A network's life on a GPU: transfers, memory, limits, state and errors."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import random_weights
from helpers.gpu import described
from helpers.gpu_networks import LABELS, SEQUENCES, X, recurrent, small
from helpers.paths import assert_plan_holds, smallest_budget
from numpy.testing import assert_array_equal

import timlpy as tl


def test_a_predict_is_one_upload_some_launches_and_one_download(gpu, calls, monkeypatch):
    side = tl.Pooling(2, inputs=["maps"])
    net, expected = small(side, device=gpu), small(side).predict(X)
    net.predict(X)
    calls.clear()
    building = f"timlpy._backends.gpu.{gpu}.context.Context._build"
    monkeypatch.setattr(building, lambda *_: pytest.fail("a program was built twice"))
    for name, output in net.predict(X).items():
        assert_close(output, expected[name])
    first, *between, last = (name for name, *_ in calls)
    assert (first, last) == ("upload", "download")
    assert not {"upload", "download", "fold"} & set(between)
    small(side, device=gpu).predict(X)


def test_new_weights_reach_the_device(gpu):
    owner = small()
    sharer = owner.share(device=gpu)
    before = sharer.predict(X)
    owner.train_step(X, LABELS)
    assert np.abs(sharer.predict(X) - before).max() > 1e-3
    assert_close(sharer.predict(X), owner.predict(X))
    sharer.load_state_dict(random_weights(owner, np.random.default_rng(5)))
    assert_close(sharer.predict(X), owner.predict(X))
    assert_plan_holds(sharer, training=False)


def test_batch_norm_works_in_place(gpu):
    def activations(*layers):
        return tl.Network([tl.Input((8, 30, 30)), *layers], device=gpu).memory().placements

    maps = [place.name for place in activations(tl.BatchNorm(name="norm")) if place.kind == "activations"]
    assert "norm" not in maps
    assert "norm" in [place.name for place in activations(tl.Norm(name="norm"))]


@pytest.mark.parametrize("share", [0, 0.4, 0.9])
def test_a_budget_holds(gpu, share):
    free = small(device=gpu)
    least = smallest_budget(lambda **options: small(device=gpu, **options), training=False)
    budget = int(least + share * (free.memory().planned - least))
    net = small(device=gpu, memory_budget=budget)
    assert_close(net.predict(X), free.predict(X))
    assert net.evaluate(X, LABELS).loss == pytest.approx(free.evaluate(X, LABELS).loss, rel=1e-5)
    assert net.allocated == net.memory().planned <= budget
    assert net.memory().trades
    with pytest.raises(tl.MemoryBudgetError):
        small(device=gpu, memory_budget=least - 1).predict(X)


@pytest.mark.parametrize("tight", [False, True], ids=["whole batch", "a sample at a time"])
def test_state_is_carried_as_on_the_cpu(gpu, tight):
    least = smallest_budget(lambda **options: recurrent(device=gpu, **options), training=False)
    there, here = recurrent(device=gpu, memory_budget=least if tight else None), recurrent()
    targets = np.ones((5, 7))
    for _ in range(3):
        assert_close(there.predict(SEQUENCES), here.predict(SEQUENCES))
        assert_close(there.predict(SEQUENCES, layer="first"), here.predict(SEQUENCES, layer="first"))
        assert_close(there.evaluate(SEQUENCES, targets).loss, here.evaluate(SEQUENCES, targets).loss)
    for name in ("first", "second"):
        assert_close(np.hstack(there[name].state), np.hstack(here[name].state))
    there.reset_state()
    assert_close(there.predict(SEQUENCES[:2]), recurrent().predict(SEQUENCES[:2]))


def test_weights_and_batches_larger_than_an_allocation_are_cut(gpu, limit_device, calls):
    largest = 2 * 16 * 512 * 4  # two panels of the Linear layer's five
    limit_device(largest_allocation=largest)
    net, x = small(device=gpu).copy(max_batch_size=70), np.tile(X, (10, 1, 1, 1))
    assert_close(net.predict(x), small().predict(x))
    assert max(target.size for name, target, *_ in calls if name == "upload") <= largest
    assert "at a time" in net.memory().trades[0]
    assert_plan_holds(net, training=False)


@pytest.mark.parametrize(
    ("limits", "message"),
    [({"memory": 100_000}, "but .* has 97.7 KiB"), ({"largest_allocation": 20_480}, "linear1.weight needs")],
)
def test_too_little_device_memory(gpu, limit_device, limits, message):
    limit_device(**limits)
    net = small(device=gpu)
    assert net.memory().planned > 100_000
    with pytest.raises(MemoryError, match=message):
        net.predict(X)
    assert net.allocated == 0


def test_training_is_refused(gpu):
    net = small(device=gpu)
    for train in (net.fit, net.train_step, net.gradients):
        with pytest.raises(ValueError, match=r"copy\(device='cpu'\)"):
            train(X, LABELS)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_an_error_rather_than_a_hang(gpu):
    net = small(device=gpu)
    net.predict(X)

    def predict():
        with pytest.raises(RuntimeError, match="spawn"):
            net.predict(X)

    child = multiprocessing.get_context("fork").Process(target=predict, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_networks_in_threads_keep_apart(gpu):
    nets = [small(device=gpu, seed=seed) for seed in range(3)]
    expected = [net.predict(X) for net in nets]
    with ThreadPoolExecutor(4) as pool:
        for index, output in enumerate(pool.map(lambda net: net.predict(X), nets * 8)):
            assert_array_equal(output, expected[index % 3])


def test_profile_uses_the_devices_clock(gpu):
    profile = small(device=gpu).profile(X)
    rows = {row["name"]: row for row in profile.layers}
    assert described(gpu).name in str(profile)
    assert rows["conv1"]["gflops"] * rows["conv1"]["seconds"] * 1e9 == pytest.approx(2 * 7 * 64 * 8 * 36)


def test_a_large_batch_reaches_a_discrete_device_through_pinned_memory(gpu, limit_device, calls):
    limit_device(is_discrete=True)
    net = tl.Network([tl.Input((3, 400, 400)), tl.Pooling(8, method="mean")], max_batch_size=11, threads=3)
    there, x = (
        net.copy(device=gpu),
        np.random.default_rng(0).integers(0, 256, (11, 3, 400, 400), np.uint8),
    )
    for samples in (x, x[::-1].astype(np.float32), x[:7, :, ::-1].astype(np.float64)):
        assert_close(there.predict(samples), net.predict(samples))
    assert len({call[2].ctypes.data for call in calls if call[0] == "upload"}) == 1
    assert_plan_holds(there, training=False)
    tighter = there.copy(memory_budget=there.allocated - 1)
    assert_close(tighter.predict(x), net.predict(x))
    assert tighter.allocated == there.allocated - 4 * x.size
