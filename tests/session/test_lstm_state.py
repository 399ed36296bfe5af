"""Stateful, reversed and stacked LSTMs, and a label for every step."""

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal, randomised
from helpers.paths import assert_plan_holds
from helpers.reference import Trace
from numpy.testing import assert_array_equal

import timlpy as tl

X = normal(np.random.default_rng(0), 3, 6, 5)


def stack(steps, stateful=True, **options):
    first = tl.LSTM(17, peephole=True, projection=9, sequence=True, stateful=stateful, name="first")
    second = tl.LSTM(7, cifg=True, stateful=stateful, name="second")
    return randomised([tl.Input((steps, 5)), first, second, tl.Linear(4)], max_batch_size=4, **options)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 1e-2)])
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_pieces_of_a_sequence_equal_the_whole(isa, steps, dtype, tolerance):
    net = stack(steps, dtype=dtype)
    for end in range(steps, 7, steps):
        expected = Trace(stack(end, stateful=False), X[:, :end]).output
        assert_close(net.predict(X[:, end - steps : end]), expected, tolerance)
        assert_plan_holds(net, training=False)


def test_a_plain_lstm_remembers_nothing():
    net = stack(6, stateful=False)
    assert_array_equal(net.predict(X), net.predict(X))


def test_reset_state_starts_again():
    net = stack(6)
    first = net.predict(X)
    assert np.abs(net.predict(X) - first).max() > 1e-4
    net.reset_state()
    assert_array_equal(net.predict(X), first)


def test_state_can_be_kept_and_put_back():
    net = stack(2)
    net.predict(X[:, :2])
    states = {name: net[name].state for name in ("first", "second")}
    assert [part.shape for part in states["first"]] == [(3, 9), (3, 17)]
    expected = net.predict(X[:, 2:4])
    for name, state in states.items():
        net[name].state = state
    assert_array_equal(net.predict(X[:, 2:4]), expected)


@pytest.mark.parametrize("rows", [2, 4])
def test_another_batch_size_needs_a_reset_and_loses_no_state(rows):
    net, other = stack(6), np.zeros((rows, 6, 5))
    net.predict(X)
    cell = net["first"].state[1]
    with pytest.raises(ValueError, match="reset_state"):
        net.predict(other)
    assert_array_equal(net["first"].state[1], cell)
    net.reset_state()
    assert net.predict(other).shape == (rows, 4)


def test_sharers_keep_their_own_states():
    net = stack(6)
    sharer = net.share()
    first = net.predict(X)
    assert_array_equal(sharer.predict(X), first)


@pytest.mark.parametrize("sequence", [False, True])
def test_reverse_equals_a_flipped_input(sequence):
    onward, back = (
        randomised([tl.Input((6, 5)), tl.LSTM(9, sequence=sequence, reverse=reverse)])
        for reverse in (False, True)
    )
    expected = onward.predict(X[:, ::-1])
    assert_close(back.predict(X), expected[:, ::-1] if sequence else expected)


def test_a_label_for_every_step_is_learned():
    """The label is the sign of the step before, which takes memory."""
    x = np.random.default_rng(0).choice([-1.0, 1.0], (256, 8, 1))
    y = np.pad(x[:, :-1, 0] > 0, [(0, 0), (1, 0)]).astype(int)
    layers = [tl.Input((8, 1)), tl.LSTM(12, sequence=True), tl.Linear(2), tl.Softmax()]
    net = tl.Network(layers, optimizer=tl.Adam(0.03), seed=0)
    net.fit(x, y, epochs=15)
    accuracy = np.mean(net.predict(x).argmax(-1) == y)
    assert accuracy > 0.97
    assert net.evaluate(x, y).accuracy == pytest.approx(accuracy)
