"""An LSTM keeps its state between calls, or starts afresh, alike in a file and here."""

import warnings

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal, randomised
from helpers.tflite_exports import operators, wholly_int8
from helpers.tflite_graphs import TANH, Graph
from helpers.tflite_runtimes import run_litert, run_micro, steps_apart

import timlpy as tl


def call_by_call(net, x):
    return np.concatenate([net.predict(each[None], quantized=x.dtype == np.int8) for each in x])


def lstm(g, x, cells=5, kind="UNIDIRECTIONAL_SEQUENCE_LSTM"):
    *rows, features = g[x].shape
    weights, states = g.lstm_inputs(features, cells)
    return g.op(kind, x, *weights, *states, *[None] * 4, shape=(*rows, cells), fusedActivationFunction=TANH)


def are_stateful(net):
    return [layer._arguments()["stateful"] for layer in net.layers if isinstance(layer, tl.LSTM)]


@pytest.mark.parametrize(("kind", "shape"), [("UNIDIRECTIONAL_SEQUENCE_LSTM", (1, 4)), ("LSTM", (4,))])
def test_an_lstm_that_takes_a_step_a_call_keeps_its_state(kind, shape, tmp_path):
    g = Graph(1, *shape)
    g.dense(lstm(g, lstm(g, g.x, kind=kind), kind=kind), 3)
    path, x = g.save(tmp_path), normal(g.rng, 6, *shape)
    (kept,), (afresh,) = run_litert(path, x, reset=False), run_litert(path, x)
    assert abs(kept - afresh).max() > 0.01
    assert_close(call_by_call(tl.load(path), x), kept)
    assert_close(call_by_call(tl.load(path, stateful=False), x), afresh)


def test_both_directions_of_one_step_keep_their_state(tmp_path):
    g = Graph(1, 1, 4)
    (forward, first), (backward, second) = (g.lstm_inputs(4, 5) for _ in range(2))
    options = {"mergeOutputs": True, "fusedActivationFunction": TANH, "timeMajor": False}
    g.BIDIRECTIONAL_SEQUENCE_LSTM(
        g.x, *forward, *backward, *first, *second, *[None] * 9, shape=(1, 1, 10), **options
    )
    path, x = g.save(tmp_path), normal(g.rng, 6, 1, 4)
    assert_close(call_by_call(tl.load(path), x), *run_litert(path, x, reset=False))


def test_a_whole_sequence_starts_afresh_unless_the_model_is_never_reset(tmp_path):
    g = Graph(1, 3, 4)
    y = lstm(g, g.x)
    path, x = g.save(tmp_path), normal(g.rng, 6, 3, 4)
    assert_close(call_by_call(tl.load(path), x), *run_litert(path, x))
    lstm(g, g.reshape(y, 1, 1, 15))
    assert_close(call_by_call(tl.load(g.save(tmp_path)), x), *run_litert(path, x, reset=False))


def test_an_lstm_in_a_converters_stream_keeps_its_state(tmp_path):
    net = randomised([tl.Input((12, 3)), tl.Pad((2, 0)), tl.Conv(4, 3), tl.LSTM(4, sequence=True)])
    net.stream(3).save(path := tmp_path / "stream.tflite")
    path.write_bytes(path.read_bytes().replace(b"timlpy.stateful", b"nothing.of.ours"))
    x = normal(np.random.default_rng(0), 4, 3, 3)
    assert_close(call_by_call(tl.load(path), x), *run_micro(path, x, reset=False))


@pytest.mark.filterwarnings("ignore:with CMSIS-NN")
@pytest.mark.parametrize("integer", [False, True], ids=["float", "int8"])
@pytest.mark.parametrize("steps", [1, 7])
@pytest.mark.parametrize("stateful", [[False, False], [False, True], [True, False], [True, True]], ids=str)
def test_a_saved_lstm_is_stateful_only_if_its_layer_is(stateful, steps, integer, tmp_path):
    layers = [tl.Input((steps, 3)), tl.Conv(4, 1), tl.LSTM(5, sequence=True, stateful=stateful[0])]
    net = randomised([*layers, tl.Linear(4), tl.LSTM(6, stateful=stateful[1])])
    x = normal(np.random.default_rng(0), 40, steps, 3)
    if integer:
        net, x = wholly_int8(net, x), (30 * x).astype(np.int8)
    net.save(path := tmp_path / "net.tflite")
    x = np.concatenate([x[:3], x[:3]])
    expected, back = call_by_call(net, x), tl.load(path)
    assert np.array_equal(expected[:3], expected[3:]) != any(stateful)
    assert operators(path).count("LSTM") == 2 and are_stateful(back) == stateful
    assert_close(call_by_call(back, x), expected)
    assert_close(*run_micro(path, x, reset=False), expected)
    for kernels in ("BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO"):
        (y,) = run_litert(path, x, kernels, reset=False)
        assert np.array_equal(y[:3], y[3:]) != any(stateful)
        if integer:
            assert steps_apart(y, expected) <= 4
        else:
            assert_close(y, expected)


def test_saving_a_stateful_int8_lstm_points_to_the_c_file(tmp_path):
    net, path = randomised([tl.Input((1, 3)), tl.LSTM(4, stateful=True, name="it")]), tmp_path / "net.tflite"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        net.save(path)
    small = wholly_int8(net, normal(np.random.default_rng(0), 20, 1, 3))
    with pytest.warns(UserWarning, match=r"CMSIS-NN.*restart.*\(it\).*\.c file") as caught:
        small.save(path)
    assert caught[0].filename == __file__
