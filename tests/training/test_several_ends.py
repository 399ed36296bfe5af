"""Networks with several inputs and several trained outputs, through the public interface."""

import pickle
import re

import numpy as np
import pytest
from helpers.compare import assert_close, assert_same_bits, assert_small, gradient_errors, tensor_errors
from helpers.paths import assert_plan_holds, on_path, smallest_budget
from helpers.plans import planned_ops
from helpers.reference import Trace
from helpers.two_ends import X, Y, first, two_ends

import timlpy as tl


def test_names_and_losses():
    net = two_ends()
    assert (net.inputs, net.outputs) == (("image", "log"), ("mask", "kind"))
    assert net.loss == {"mask": "binary_cross_entropy", "kind": "cross_entropy"}
    assert net.loss_weight == {"mask": 0.3}


@pytest.mark.parametrize("threads", [1, 3])
def test_one_output_in_slices_and_one_over_the_whole_batch(isa, threads):
    with on_path(isa):
        least = smallest_budget(lambda **options: two_ends(threads=threads, **options), training=True)
        net, x, y = two_ends(threads=threads, memory_budget=least), first(X, 7), first(Y, 7)
        trace = Trace(net, x, training=True)
        assert_small(gradient_errors(net.gradients(x, y), trace.gradients(y)))
        assert_close(net.train_step(x, y), trace.loss(y))
        assert_plan_holds(net, training=True)
    assert {sliced for op, sliced in planned_ops(net, training=True) if op.kind == "loss"} == {False, True}


def test_evaluate_gives_each_output_and_their_weighted_sum():
    net = two_ends()
    whole, outputs = net.evaluate(X, Y), net.predict(X)
    assert_close(whole.loss, Trace(net, X).loss(Y))
    assert_close(whole.loss, 0.3 * whole.outputs["mask"].loss + whole.outputs["kind"].loss)
    accuracies = np.mean((outputs["mask"] > 0) == Y["mask"]), np.mean(outputs["kind"].argmax(1) == Y["kind"])
    assert_close([each.accuracy for each in whole.outputs.values()], accuracies)
    assert_close(whole.accuracy, np.mean(accuracies))


def test_fit_on_dicts_equals_its_steps_and_a_stream_of_dicts():
    batches = [
        tuple({key: each[start : start + 8] for key, each in part.items()} for part in (X, Y))
        for start in (0, 8, 16)
    ]
    stepped, fitted, streamed = two_ends(), two_ends(), two_ends()
    for batch in batches:
        stepped.train_step(*batch)
    history = fitted.fit(dict(reversed(X.items())), Y, shuffle=False, validation=(X, Y), progress=False)
    streamed.fit(batches, progress=False)
    assert_same_bits(fitted.state_dict(), stepped.state_dict())
    assert_same_bits(streamed.state_dict(), stepped.state_dict())
    assert_close(history.validation_loss[0], fitted.evaluate(X, Y).loss)


def test_shuffling_keeps_each_sample_together():
    layers = [
        tl.Input(1, name="a"),
        tl.Input(1, name="b"),
        tl.Scale(name="c", inputs="a"),
        tl.Scale(name="d", inputs="b"),
    ]
    values = np.arange(50.0)[:, None]
    history = tl.Network(layers, max_batch_size=8).fit(
        {"a": values, "b": -values}, {"c": values, "d": -values}, progress=False
    )
    assert history.loss == [0]


def test_an_output_that_weighs_nothing_needs_no_targets_and_stays_as_it_is():
    net = two_ends(loss_weight={"kind": 0}, optimizer=tl.AdamW(0.1, weight_decay=0.5))
    before = net.state_dict()
    assert net.gradients(first(X, 8), first(Y, 8)).keys() == {
        "stem.weight",
        "stem.bias",
        "mask.weight",
        "mask.bias",
    }
    net.fit(X, {"mask": Y["mask"]}, progress=False)
    changed = {key.split(".")[0] for key, value in net.state_dict().items() if (value != before[key]).any()}
    assert changed == {"stem", "mask"}
    assert_small(tensor_errors(net.predict(X), {name: Trace(net, X).maps[name] for name in net.outputs}))
    assert_plan_holds(net, training=True)


@pytest.mark.parametrize("how", ["file", "pickle"])
def test_a_saved_network_keeps_its_state_and_trains_on_alike(tmp_path, how):
    net, x, y = two_ends(stateful=True, optimizer=tl.Adam(0.01)), first(X, 5), first(Y, 5)
    net.train_step(x, y)
    net.predict(x)
    net.save(tmp_path / "net.timl")
    loaded = tl.load(tmp_path / "net.timl", threads=1) if how == "file" else pickle.loads(pickle.dumps(net))
    for option in ("inputs", "outputs", "loss", "loss_weight", "class_weight"):
        assert getattr(loaded, option) == getattr(net, option)
    assert net["gru"].state.shape == (5, 6)
    assert_same_bits({"state": loaded["gru"].state}, {"state": net["gru"].state})
    assert_same_bits(loaded.predict(x), net.predict(x))
    assert loaded.train_step(x, y) == net.train_step(x, y)
    assert_same_bits(loaded.state_dict(), net.state_dict())


@pytest.mark.parametrize("how", ["copy", "share", "load"])
def test_input_shape_changes_the_inputs_that_it_names(tmp_path, how):
    net, shapes = two_ends(), {"image": (3, 6, 4)}
    net.save(tmp_path / "net.timl")
    other = (
        tl.load(tmp_path / "net.timl", input_shape=shapes)
        if how == "load"
        else getattr(net, how)(input_shape=shapes)
    )
    x = X | {"image": X["image"][..., :6, :4]}
    expected = Trace(other, x, net.state_dict()).maps
    assert expected["mask"].shape[1:] == (2, 12, 8)
    assert_small(tensor_errors(other.predict(x), {name: expected[name] for name in net.outputs}))


def test_a_stateful_gru_takes_a_sequence_in_pieces():
    whole = tl.Network([tl.Input((6, 4)), tl.GRU(17, sequence=True, stateful=True, name="gru")], seed=0)
    pieces, x = whole.copy(input_shape=(2, 4)), np.random.default_rng(0).normal(size=(3, 6, 4))
    expected = Trace(whole, x).output
    assert_close(np.concatenate([pieces.predict(piece) for piece in np.split(x, 3, 1)], 1), expected)
    assert_close(pieces["gru"].state, expected[:, -1])
    pieces["gru"].state = expected[:, 1]
    assert_close(pieces.predict(x[:, 2:4]), expected[:, 2:4])
    pieces.reset_state()
    assert_close(pieces.predict(x[:, :2]), expected[:, :2])


def test_memory_is_measured_and_a_step_profiled():
    net = two_ends()
    for training in (False, True):
        assert net.memory(training=training, measure=True).measured is not None
    assert "gru" in str(net.profile(first(X, 8), first(Y, 8)))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda net: net.predict(X["image"]), "x must be a dict with an array for each input"),
        (lambda net: net.predict({"image": X["image"]}), "x has nothing for 'log'"),
        (lambda net: net.predict(X | {"lag": X["log"]}), "x has 'lag'"),
        (
            lambda net: net.predict(X | {"log": X["log"][:3]}),
            "log: found 3 samples, but image has 19",
        ),
        (lambda net: net.predict(X | {"log": X["image"]}), "log: "),
        (lambda net: net.fit(X, Y["kind"]), "y must be a dict with an array for each output"),
        (
            lambda net: net.fit(X, {"kind": Y["kind"]}),
            "a loss_weight of 0 leaves an output untrained",
        ),
        (lambda net: net.fit(X, Y | {"kind": Y["kind"][:3]}), "kind"),
        (lambda net: net.fit(X, Y | {"kind": Y["kind"] + 1}), "kind"),
        (lambda net: net.copy(loss={"stem": "mse"}), "loss names 'stem', but the outputs are"),
        (lambda net: net.copy(loss_weight={"mask": -1}), "loss_weight must be at least 0"),
        (lambda net: net.copy(loss_weight=0).fit(X, Y), "every output has a loss_weight of 0"),
        (lambda net: net.copy(class_weight={"mask": [1, 2]}), "class_weight needs the loss"),
        (lambda net: net.copy(input_shape=(3, 8, 8)), "input_shape"),
        (lambda net: net.copy(input_shape={"stem": (3, 8, 8)}), "'stem'"),
    ],
)
def test_mistakes_are_named_and_change_nothing(use, message):
    net = two_ends()
    with pytest.raises(ValueError, match=re.escape(message)):
        use(net)
    assert_same_bits(net.state_dict(), two_ends().state_dict())
