"""The optimisers as settings objects."""

import math
import pickle

import pytest

import timlpy as tl


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_defaults_are_pytorch_defaults(name):
    torch = pytest.importorskip("torch")
    theirs = getattr(torch.optim, name)([torch.zeros(1, requires_grad=True)]).defaults
    ours = tl.SGD(theirs["lr"]) if name == "SGD" else getattr(tl, name)()
    assert ours._arguments() == {key: theirs[key] for key in ours._arguments()}


@pytest.mark.parametrize(
    ("optimizer", "slots", "rule"),
    [
        (tl.SGD(0.5), 0, ("sgd", 0.5, 0, 0, 0, 0)),
        (tl.SGD(0.5, momentum=0.9, weight_decay=0.1, nesterov=True), 1, ("nesterov", 0.5, 0.1, 0.9, 0, 0)),
        (tl.Adam(0.5, betas=[0.1, 0.2], eps=0), 2, ("adam", 0.5, 0, 0.1, 0.2, 0)),
        (tl.AdamW(0.5, weight_decay=0), 2, ("adamw", 0.5, 0, 0.9, 0.999, 1e-8)),
    ],
    ids=repr,
)
def test_settings_survive_rebuilding(optimizer, slots, rule):
    rebuilt = type(optimizer)(**optimizer._arguments())
    for found in (optimizer, rebuilt, pickle.loads(pickle.dumps(optimizer)), eval(repr(optimizer), vars(tl))):
        assert (found._slots, found._rule(0)) == (slots, rule)


def test_a_schedule_is_called_with_the_step_and_checked():
    optimizer = tl.SGD(lambda step: 1 - step / 4)
    assert optimizer._rule(1)[1] == 0.75
    with pytest.raises(ValueError, match=r"SGD: lr\(5\) must be at least 0, not -0.25"):
        optimizer._rule(5)


def test_only_the_learning_rate_can_be_assigned():
    optimizer = tl.SGD(0.1)
    optimizer.lr = 0.5
    with pytest.raises(ValueError, match="lr must be finite"):
        optimizer.lr = math.nan
    for field in ("momentum", "learning_rate"):
        with pytest.raises(AttributeError):
            setattr(optimizer, field, 0.9)
    assert optimizer.lr == 0.5


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: tl.SGD("0.1"), TypeError, "SGD: lr must be a number"),
        (lambda: tl.SGD(0.1, nesterov=True), ValueError, "momentum must be above 0 with nesterov=True"),
        (lambda: tl.Adam(betas=(0.9, 1)), ValueError, "Adam: betas must be below 1"),
        (lambda: tl.Adam(betas=0.9), TypeError, "betas must be a pair"),
        (lambda: tl.AdamW(weight_decay=-1), ValueError, "AdamW: weight_decay must be at least 0"),
    ],
)
def test_bad_settings(make, error, message):
    with pytest.raises(error, match=message):
        make()
