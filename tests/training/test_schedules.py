"""Cosine and StepDecay."""

import copy
import json
import pickle
import zipfile

import numpy as np
import pytest
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_same_bits

import timlpy as tl

SCHEDULES = [tl.Cosine(0.1, 11, warmup=2, final=0.003), tl.StepDecay(np.float32(0.1), np.int8(2), 0.7)]


def torch_rates(make, count):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.3)
    scheduler, rates = make(torch.optim.lr_scheduler, optimizer), []
    for _ in range(count):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return pytest.approx(rates, rel=1e-9, abs=1e-15)


@pytest.mark.parametrize(("warmup", "final"), [(0, 0), (0, 0.01), (5, 0), (19, 0.02)])
def test_cosine_equals_pytorchs(warmup, final):
    def make(module, optimizer):
        fall = module.CosineAnnealingLR(optimizer, 20 - warmup, final)
        if not warmup:
            return fall
        rise = module.LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1)
        return module.SequentialLR(optimizer, [rise, fall], [warmup])

    schedule = tl.Cosine(0.3, 20, warmup=warmup, final=final)
    assert list(map(schedule, range(21))) == torch_rates(make, 21)
    assert schedule(21) == schedule(10**12) == final


def test_step_decay_equals_pytorchs():
    expected = torch_rates(lambda module, optimizer: module.StepLR(optimizer, 3), 20)
    assert list(map(tl.StepDecay(0.3, 3), range(20))) == expected


def test_a_cosine_may_be_all_warm_up():
    assert list(map(tl.Cosine(1, 2, warmup=2), range(3))) == [0.5, 1, 0]


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: tl.Cosine(-1, 10), "Cosine: lr"),
        (lambda: tl.Cosine(0.1, 0), "Cosine: steps"),
        (lambda: tl.Cosine(0.1, 10.5), "steps must be an integer"),
        (lambda: tl.Cosine(0.1, 10, warmup=11), "warmup must be at most 10"),
        (lambda: tl.Cosine(0.1, 10, final=np.nan), "final"),
        (lambda: tl.StepDecay(0.1, 0), "StepDecay: every"),
        (lambda: tl.StepDecay(0.1, 1, -0.5), "factor"),
        (lambda: tl.StepDecay(0.1, 1, 10), "a factor of 10 would make the rate grow.* such as 0.1"),
    ],
)
def test_bad_settings(make, text):
    with pytest.raises((ValueError, TypeError), match=text):
        make()


@pytest.mark.parametrize("schedule", SCHEDULES, ids=repr)
def test_training_follows_the_schedule_and_resumes_bit_for_bit(schedule, tmp_path):
    by_hand = classifier(optimizer=tl.Adam())
    for step in range(6):
        by_hand.optimizer.lr = schedule(step)
        by_hand.train_step(X[step % 3 * 8 :][:8], Y[step % 3 * 8 :][:8])
    net = classifier(optimizer=tl.Adam(schedule))
    net.fit(X, Y, shuffle=False, checkpoint=tmp_path / "a.timl")
    for resumed in tl.load(tmp_path / "a.timl"), pickle.loads(pickle.dumps(net)), copy.deepcopy(net), net:
        assert resumed.optimizer.lr == schedule
        resumed.fit(X, Y, shuffle=False)
        assert_same_bits(resumed.state_dict(), by_hand.state_dict())


def test_fit_refuses_to_start_after_a_cosine_has_fallen_to_zero():
    net = classifier(optimizer=tl.SGD(tl.Cosine(0.1, 1)))
    net.fit(X, Y, progress=False)
    with pytest.raises(ValueError, match="fell to 0 at its step 1, so no weight would change"):
        net.fit(X, Y, progress=False)
    net.optimizer.lr = tl.Cosine(0.1, 1, final=0.01)
    assert [len(net.fit(X, Y, progress=False).loss) for _ in range(2)] == [1, 1]


def test_a_subclass_is_not_saved_as_its_base(tmp_path):
    class Halved(tl.Cosine):
        def __call__(self, step):
            return super().__call__(step) / 2

    classifier(optimizer=tl.SGD(Halved(0.1, 5))).save(tmp_path / "a.timl")
    with pytest.raises(ValueError, match="give it again"):
        tl.load(tmp_path / "a.timl").fit(X, Y)


@pytest.mark.parametrize(
    "lr", [{}, {"type": "Linear", "arguments": {}}, {"type": "Cosine", "arguments": {"lr": 1, "steps": 0}}]
)
def test_a_damaged_schedule_is_refused(lr, tmp_path):
    classifier().save(tmp_path / "a.timl")
    with pytest.raises(tl.FormatError, match=r"b\.timl"):
        load_with_lr(tmp_path / "a.timl", lr)


def load_with_lr(path, lr):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(path.with_name("b.timl"), "w") as new:
        root = json.loads(old.read("network.json"))
        root["optimizer"]["arguments"]["lr"] = lr
        for name in old.namelist():
            new.writestr(name, json.dumps(root) if name == "network.json" else old.read(name))
    return tl.load(path.with_name("b.timl"))


def test_a_stored_factor_above_one_opens_and_is_named_when_it_overflows(tmp_path):
    classifier().save(tmp_path / "a.timl")
    lr = {"type": "StepDecay", "arguments": {"lr": 0.5, "every": 2, "factor": 4.0}}
    net = load_with_lr(tmp_path / "a.timl", lr)
    for schedule in net.optimizer.lr, pickle.loads(pickle.dumps(net)).optimizer.lr:
        assert schedule(5) == 8
        with pytest.raises(ValueError, match="factor of 4 has made the rate overflow"):
            schedule(10**4)


SECOND = tl.Cosine(0.05, 7, warmup=2)


def second(step):
    return SECOND(step)


def after_a_first_schedule(lr=SECOND):
    net = classifier(optimizer=tl.SGD(lr))
    net.fit(X, Y, epochs=3)
    return net


def assert_follows_the_second(net, first_step=0):
    """Against plain gradient descent, in float64."""
    for step in range(first_step, first_step + 3):
        weight, gradient = net["head"].weight, net.gradients(X[:8], Y[:8])["head.weight"]
        net.train_step(X[:8], Y[:8])
        expected = weight - SECOND(step) * gradient.astype(np.float64)
        np.testing.assert_allclose(net["head"].weight, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("lr", [SECOND, second])
@pytest.mark.parametrize("first", [0.01, SECOND])
@pytest.mark.parametrize("way", ["optimizer", "lr", "load"])
def test_a_newly_assigned_schedule_starts_at_its_own_step_0(way, first, lr, tmp_path):
    net = after_a_first_schedule(first)
    if way == "optimizer":
        net.optimizer = tl.SGD(lr)
    elif way == "lr":
        net.optimizer.lr = lr
    else:
        net.save(tmp_path / "a.timl")
        net = tl.load(tmp_path / "a.timl", optimizer=tl.SGD(lr))
    assert_follows_the_second(net)


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("lr", [SECOND, second])
def test_a_second_schedule_resumes_bit_for_bit(lr, steps, tmp_path):
    net = after_a_first_schedule()
    net.optimizer.lr = lr
    for _ in range(steps):
        net.train_step(X[:8], Y[:8])
    net.save(tmp_path / "a.timl")
    loaded = tl.load(tmp_path / "a.timl")
    if lr is second:
        loaded.optimizer.lr = second
    for resumed in net, loaded, pickle.loads(pickle.dumps(net)), copy.deepcopy(net):
        assert_follows_the_second(resumed, steps)
        assert_same_bits(resumed.state_dict(), net.state_dict())


def test_a_built_in_schedule_in_place_of_a_lost_function_is_new(tmp_path):
    after_a_first_schedule(second).save(tmp_path / "a.timl")
    net = tl.load(tmp_path / "a.timl")
    net.optimizer.lr = SECOND
    assert_follows_the_second(net)


def test_networks_with_one_optimizer_each_start_its_new_schedule():
    one = after_a_first_schedule()
    other = classifier(optimizer=one.optimizer)
    other.fit(X, Y)
    one.optimizer.lr = second
    assert_follows_the_second(one)
    assert_follows_the_second(other)
