"""Frozen layers, and networks that copy or share weights."""

import gc

import numpy as np
import pytest
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_close, assert_same_bits, assert_small, gradient_errors
from helpers.draws import normal, randomised
from helpers.paths import assert_plan_holds, smallest_budget
from helpers.reference import Trace
from numpy.testing import assert_array_equal

import timlpy as tl


def changed_layers(net):
    """The layers that an epoch of training changes."""
    before = net.state_dict()
    net.fit(X, Y)
    assert_plan_holds(net, training=True)
    return {key.split(".")[0] for key, value in net.state_dict().items() if (value != before[key]).any()}


@pytest.mark.parametrize(
    "frozen", [{"conv"}, {"bn"}, {"head"}, {"conv", "bn"}], ids=lambda names: "+".join(sorted(names))
)
def test_frozen_layers_stand_still_and_pass_gradients_on(frozen):
    net = classifier(optimizer=tl.AdamW(0.01, weight_decay=0.5))
    for name in frozen:
        net[name].trainable = False
    expected = Trace(net, X[:8], training=True).gradients(Y[:8])
    assert_small(gradient_errors(net.gradients(X[:8], Y[:8]), expected))
    assert changed_layers(net) == {"conv", "bn", "head"} - frozen


def test_freezing_and_thawing_replan():
    net = classifier()
    net.fit(X, Y)
    thawed = net.memory(training=True)
    net["conv"].trainable = net["bn"].trainable = False
    assert changed_layers(net) == {"head"}
    frozen = net.memory(training=True)
    assert frozen.optimizer_state < thawed.optimizer_state
    assert frozen.planned < thawed.planned
    net["conv"].trainable = net["bn"].trainable = True
    assert changed_layers(net) == {"conv", "bn", "head"}
    assert net.allocated == thawed.planned


@pytest.mark.parametrize("call", ["predict", "inspect", "evaluate", "gradients", "profile", "memory", "save"])
def test_a_call_that_only_reads_leaves_a_frozen_layers_optimizer_state(tmp_path, call):
    net, calm = (classifier(optimizer=tl.Adam(0.01)) for _ in range(2))
    for each in net, calm:
        each.fit(X, Y)
    net["conv"].trainable = False
    {
        "predict": lambda: net.predict(X),
        "inspect": lambda: net.predict(X, layer="bn"),
        "evaluate": lambda: net.evaluate(X, Y),
        "gradients": lambda: net.gradients(X[:8], Y[:8]),
        "profile": lambda: net.profile(X[:8]),
        "memory": lambda: net.memory(training=True),
        "save": lambda: net.save(tmp_path / "frozen.timl"),
    }[call]()
    net["conv"].trainable = True
    for each in net, calm:
        each.fit(X, Y)
    assert_same_bits(net.state_dict(), calm.state_dict())


def test_training_needs_a_trainable_layer():
    net = classifier()
    for layer in net.layers:
        layer.trainable = False
    with pytest.raises(ValueError, match=r"trainable|frozen"):
        net.train_step(X[:8], Y[:8])


def test_a_new_head_on_trained_weights():
    old = classifier()
    old.fit(X, Y)
    new = tl.Network([*old.layers[:-2], tl.Linear(5), tl.Softmax()])
    assert_close(new.predict(X, layer="features"), old.predict(X, layer="features"))
    before = old.state_dict()
    new.fit(X, Y)
    assert_same_bits(old.state_dict(), before)


def test_a_copy_has_its_own_weights_and_the_same_options():
    net = classifier(threads=1, loss="cross_entropy")
    before, copy = net.state_dict(), net.copy(max_batch_size=5)
    assert_same_bits(copy.state_dict(), before)
    assert (copy.max_batch_size, copy.threads, copy.layers[0].input_params.shared) == (5, 1, False)
    assert changed_layers(copy) == {"conv", "bn", "head"}
    assert_same_bits(net.state_dict(), before)


def test_a_copy_in_float16_is_close():
    net = classifier()
    assert_close(net.copy(dtype="float16").predict(X), net.predict(X), 1e-2)


def test_a_sharer_counts_no_weights():
    net = classifier()
    sharer = net.share(max_batch_size=3)
    assert sharer.layers[0].input_params.shared
    assert not net.layers[0].input_params.shared
    assert [layer.params_memory for layer in sharer.layers] == [0] * len(net.layers)
    assert sharer.memory().parameters == 0 < net.memory().parameters
    for each in (sharer, net):
        each.predict(X)
        assert_plan_holds(each, training=False)


def wide_network():
    """Its plan may keep transformed weights and folded statistics, which could go stale."""
    body = [tl.Conv(32, 3, padding=1, name="conv"), tl.BatchNorm(name="bn"), tl.Nonlinear("tanh")]
    head = [tl.Pooling("global", method="mean"), tl.Linear(3), tl.Softmax()]
    return randomised([tl.Input((32, 16, 16)), *body, *head], max_batch_size=4, optimizer=tl.SGD(0.5))


WIDE_X = normal(np.random.default_rng(0), 4, 32, 16, 16)
UPDATES = {
    "train_step": lambda net: net.train_step(WIDE_X, Y[:4]),
    "assignment": lambda net: setattr(net["conv"], "weight", -net["conv"].weight),
    "load_state_dict": lambda net: net.load_state_dict(
        {key: 2 * value for key, value in net.state_dict().items()}
    ),
}


@pytest.mark.parametrize("updater", [0, 1], ids=["by the owner", "by a sharer"])
@pytest.mark.parametrize("update", UPDATES)
def test_no_network_sees_stale_weights(update, updater):
    owner = wide_network()
    family = [owner, owner.share(), owner.share(max_batch_size=1).share()]
    before = [net.predict(WIDE_X) for net in family]
    UPDATES[update](family[updater])
    expected = Trace(family[updater], WIDE_X).output
    assert np.abs(expected - before[0]).max() > 1e-2
    for net in family:
        assert_close(net.predict(WIDE_X), expected)


def test_shared_weights_outlive_their_owner():
    owner = classifier()
    expected, sharer = owner.predict(X), owner.share()
    del owner
    gc.collect()
    assert_array_equal(sharer.predict(X), expected)
    assert changed_layers(sharer) == {"conv", "bn", "head"}


@pytest.mark.parametrize("method", ["share", "copy"])
def test_another_input_shape_and_budget(method):
    net, x = wide_network(), normal(np.random.default_rng(0), 5, 32, 9, 21)

    def build(**options):
        return getattr(net, method)(input_shape=x.shape[1:], **options)

    budget = smallest_budget(build, training=False)
    other = build(memory_budget=budget)
    assert_close(other.predict(x), Trace(other, x, net.state_dict()).output)
    assert other.allocated <= budget
    assert net.memory_budget is None


@pytest.mark.parametrize("method", ["share", "copy"])
def test_an_input_shape_that_the_weights_do_not_fit(method):
    with pytest.raises(ValueError, match="head"):
        getattr(classifier(), method)(input_shape=(2, 9, 9))


def test_sharing_cannot_change_the_dtype():
    with pytest.raises(ValueError, match=r"dtype|float16"):
        classifier().share(dtype="float16")
