"""A call that is like the last one skips the checks, and must give what they would have."""

import weakref

import numpy as np
import pytest

import timlpy as tl

X = np.random.default_rng(0).standard_normal((4, 40, 40)).astype(np.float32)


def network(**options):
    layers = [tl.Input((40, 40)), tl.Conv(40, 3), tl.Linear(3)]
    return tl.Network(layers, max_batch_size=4, seed=0, loss="mse", **options)


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def test_arrays_that_differ_in_one_way_are_each_read_rightly():
    net = network()
    same_bytes = [X.view(np.int32), X.view(">f4"), X.transpose(0, 2, 1), X[::-1], X[:3], X[:1]]
    for other in [*same_bytes, unaligned(X), X + 1, np.broadcast_to(X[0], X.shape), X.tolist()]:
        net.predict(X)
        np.testing.assert_array_equal(net.predict(other), net.share().predict(other))
        np.testing.assert_array_equal(net.predict(other), net.share().predict(other))
    net.predict(X)
    with pytest.raises(ValueError, match="expected x of shape"):
        net.predict(X[:, :39])
    with pytest.raises(ValueError, match="is for an int8 network"):
        net.predict(X, quantized=True)


def test_dicts_that_differ_in_one_way_are_each_read_rightly():
    inputs = [tl.Input((40, 40), name=name) for name in "ab"]
    net = tl.Network([*inputs, tl.Concat(inputs=["a", "b"]), tl.Linear(3)], max_batch_size=4, seed=0)
    usual = {"a": X, "b": X + 1}
    for other in {"b": X, "a": X + 1}, usual | {"b": X.transpose(0, 2, 1)}, usual | {"b": X.tolist()}:
        net.predict(usual)
        assert net._session.repeater.predict(net._session, usual, False)
        np.testing.assert_array_equal(net.predict(other), net.share().predict(other))
    faults = {"has 'c'": usual | {"c": X}, "nothing for 'b'": {"a": X, "c": X}, "must be a dict": X}
    for message, faulty in (faults | {"found 3 samples": usual | {"b": X[:3]}}).items():
        net.predict(usual)
        with pytest.raises(ValueError, match=message):
            net.predict(faulty)


def test_each_call_has_its_own_outputs():
    net = network()
    outputs = [net.predict(x[None]) for x in X]
    np.testing.assert_array_equal(outputs, [net.share().predict(x[None]) for x in X])


def test_new_weights_show_and_an_old_engine_is_freed():
    net = network()
    before = net.predict(X)
    arena = weakref.ref(net._session.engine()._blocks["arena"].array)
    net.share().train_step(X, before + 1)
    assert not np.array_equal(net.predict(X), before)
    net.train_step(X, before)
    assert arena() is None
    np.testing.assert_allclose(net.predict(X), net.share().predict(X), rtol=1e-4)


def test_a_later_sample_is_still_refused():
    net, spoilt = network().quantize(X, tolerance=None), X.copy()
    spoilt[2, 0, 0] = np.nan
    first = net.predict(X)
    with pytest.raises(ValueError, match="sample 2 of x holds nan"):
        net.predict(spoilt)
    np.testing.assert_array_equal(net.predict(X), first)


def test_a_state_that_was_reset_takes_its_rows_again():
    net = tl.Network([tl.Input((40, 40)), tl.LSTM(3, stateful=True)], max_batch_size=4, seed=0)
    first, second = net.predict(X), net.predict(X)
    net.reset_state()
    np.testing.assert_array_equal(net.predict(X), first)
    with pytest.raises(ValueError, match="its state is for 4 samples"):
        net.predict(X[:2])
    np.testing.assert_array_equal(net.predict(X), second)


def test_the_bits_stay_while_the_threads_are_tried_and_chosen():
    net = network(threads=2)
    first = net.predict(X[:1])
    for _ in range(24):
        np.testing.assert_array_equal(net.predict(X[:1]), first)
