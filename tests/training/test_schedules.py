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
    with zipfile.ZipFile(tmp_path / "a.timl") as good, zipfile.ZipFile(tmp_path / "b.timl", "w") as bad:
        root = json.loads(good.read("network.json"))
        root["optimizer"]["arguments"]["lr"] = lr
        for name in good.namelist():
            bad.writestr(name, json.dumps(root) if name == "network.json" else good.read(name))
    with pytest.raises(tl.FormatError, match=r"b\.timl"):
        tl.load(tmp_path / "b.timl")
