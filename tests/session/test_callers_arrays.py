"""Samples and targets of every type are read where they lie."""

import numpy as np
import pytest
from helpers import processes
from helpers.compare import assert_same_bits

import timlpy as tl

TYPES = ["?", "g", *"i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 >i2 >u4 >i8 >f2 >f4 >f8".split()]  # noqa: SIM905


def scattered(values, dtype):
    """The same values, unaligned, with every axis reversed in memory and in Fortran's order."""
    dtype = np.dtype(dtype)
    store = np.zeros(values.size * dtype.itemsize + 1, np.uint8)[1:].view(dtype)
    array = np.flip(store.reshape(values.shape, order="F"))
    array[...] = values
    return array


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(19, 3, 4), (4, 19), (19,)])
def test_any_type_and_order_gives_the_bits_of_plain_arrays(isa, dtype, shape):
    rng, kind = np.random.default_rng(0), np.dtype(dtype).kind
    x = rng.integers(-100 * (kind in "if"), 2 if kind == "b" else 100, (7, *shape))
    axis = 1 if len(shape) == 3 else -1
    labels = rng.integers(0, 2 if kind == "b" else 19, np.delete(x.shape, axis))
    one_hot = np.moveaxis(np.eye(19)[labels], -1, axis)
    for loss, y, weights in [
        ("cross_entropy", labels, np.arange(19) + 1),
        ("cross_entropy", one_hot, None),
        ("binary_cross_entropy", one_hot, None),
        ("mse", x, None),
    ]:
        layers = [tl.Input(shape, scale=0.01), tl.Scale()]
        plain, odd = (
            tl.Network(layers, loss=loss, class_weight=weights, max_batch_size=3, seed=0) for _ in "ab"
        )
        arrays = x.astype(np.float32), y.astype(np.int64 if y is labels else np.float32)
        others = scattered(x, dtype), scattered(y, dtype)
        assert odd.fit(*others) == plain.fit(*arrays)
        assert odd.evaluate(*others) == plain.evaluate(*arrays)
        assert_same_bits(odd.state_dict(), plain.state_dict())
        assert np.array_equal(odd.predict(others[0]), plain.predict(arrays[0]))


def test_no_call_copies_a_batch():
    """The smallest batch here, of uint8 labels, takes 2 MiB."""
    script = """
        import numpy as np, timlpy as tl
        from timlpy._support.resident import PeakGrowth, resident_pages

        def calls(side, x_type, y_type, loss, labels, **options):
            x = np.ones((33, 2, side, side), x_type)
            y = np.ones((33, side, side) if labels else x.shape, y_type)
            layers = [tl.Input(x.shape[1:]), tl.Conv(2, 1, name="conv"), tl.Scale()]
            net = tl.Network(layers, loss=loss, threads=2, **options)
            planned = net.memory(training=True).planned
            growth = PeakGrowth()
            net.fit(x, y, validation=(x, y)), net.evaluate(x, y), net.train_step(x[:32], y[:32])
            learning = growth.read() - planned
            with resident_pages(4 * x.size):
                growth = PeakGrowth()
            net.predict(x)
            net.predict(x, layer="conv")
            return max(learning, growth.read())

        for side in 32, 256:  # the first round loads code and starts threads
            excess = [
                calls(side, "f4", "f4", "mse", False),
                calls(side, "u2", ">f8", "mse", False),
                calls(side, "f2", "u1", "cross_entropy", False),
                calls(side, ">i4", "u1", "cross_entropy", True, class_weight=[1, 2]),
                calls(side, "?", "f4", "cross_entropy", True),
            ]
        print(*excess)"""
    excess = list(map(int, processes.output_of(script).split()))
    assert max(excess) < 1 << 20, excess


def kinds_run(net, x):
    with net._session.engine().timed() as timings:
        net.predict(x)
    return {timing.op for timing in timings}


@pytest.mark.parametrize("shape", [(600,), (40, 15), (1, 20, 30)])
@pytest.mark.parametrize("samples", [1, 5])
def test_dense_floats_are_read_where_they_lie_and_left_alone(shape, samples):
    """The activation works in place in the plan."""
    net = tl.Network([tl.Input(shape), tl.Nonlinear("abs")], max_batch_size=5, threads=2)
    x = np.random.default_rng(0).standard_normal((samples, *shape), np.float32)
    before, unaligned = x.copy(), np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    assert kinds_run(net, x) == {"activation"}
    for copied in unaligned, x.astype(np.float64), x.astype(">f4"), np.repeat(x, 2, axis=-1)[..., ::2]:
        assert kinds_run(net, copied) == {"input", "activation"}
        np.testing.assert_array_equal(net.predict(copied), np.abs(before))
    np.testing.assert_array_equal(net.predict(x), np.abs(before))
    np.testing.assert_array_equal(x, before)


def test_outputs_that_are_one_map_or_the_input_each_get_their_values():
    layers = [
        tl.Input((2000,), name="x"),
        tl.Dropout(0.5, name="same"),
        tl.Nonlinear("abs", inputs=["x"], name="y"),
    ]
    ends = [tl.Dropout(0.5, name="a"), tl.Reshape((2, 1000), inputs=["y"], name="b")]
    net = tl.Network([*layers, *ends], max_batch_size=3)
    x = np.random.default_rng(0).standard_normal((7, 2000), np.float32)
    outputs = net.predict(x)
    for name, expected in ("same", x), ("a", np.abs(x)), ("b", np.abs(x)):
        np.testing.assert_array_equal(outputs[name].reshape(x.shape), expected)
