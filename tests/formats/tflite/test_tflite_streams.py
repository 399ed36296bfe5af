"""Streaming models keep their past in variables, in both directions."""

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal, randomised
from helpers.tflite_graphs import VALID, Graph
from helpers.tflite_runtimes import open_litert, run_micro

import timlpy as tl

pytest.importorskip("tflite")
both = pytest.mark.parametrize("integer", [False, "int8", "int16"], ids=["float", "int8", "int16"])


def call_by_call(net, x):
    return np.concatenate([net.predict(each[None], quantized=x.dtype.kind == "i") for each in x])


def draw(integer, *shape):
    rng = np.random.default_rng(1)
    if not integer:
        return normal(rng, *shape)
    return rng.integers(np.iinfo(integer).min, np.iinfo(integer).max + 1, shape, integer)


@both
@pytest.mark.parametrize("steps", [2, 6])
def test_an_exported_stream_goes_on_from_call_to_call(steps, integer, tmp_path):
    layers = [tl.Input((24, 3)), tl.Pad((2, 0), value=0.5), tl.Conv(4, 3), tl.Nonlinear("relu", name="fork")]
    layers += [tl.Pad((4, 0)), tl.Conv(4, 3, dilation=2, name="wide"), tl.Add(["fork", "wide"])]
    net = randomised([*layers, tl.Pooling(4, stride=2), tl.Conv(2, 2)])
    stream = (net.quantize(draw(False, 20, 24, 3), maps=integer, tolerance=None) if integer else net).stream(
        steps
    )
    stream.save(path := tmp_path / "stream.tflite")
    x = draw(integer, 8, steps, 3)
    expected = call_by_call(stream, x)
    assert_close(*run_micro(path, x, reset=False), expected)
    assert_close(call_by_call(tl.load(path), x), expected)
    interpreter = open_litert(path, "AUTO")
    theirs = [interpreter.get_signature_runner()(input1=each[None])["conv2"] for each in x]
    assert abs(np.concatenate(theirs) - expected.astype(float)).max() <= (3 if integer else 1e-4)


def ring(g, cols, one_step):
    """As Keras's streaming wrappers leave it. With `one_step`, the variable also holds the newest row."""
    rows, numbers = 4 if one_step else 3, g.numbers(g.x)
    variable = g.VAR_HANDLE(shape=[], dtype="resource", container="", sharedName="ring")
    past = g.READ_VARIABLE(variable, shape=(1, rows, cols, 2), numbers=numbers)

    def tail(x):
        return g.STRIDED_SLICE(
            x, [0, -3, 0, 0], [0] * 4, [1] * 4, shape=(1, 3, cols, 2), like=x, beginMask=13, endMask=15
        )

    joined = g.CONCATENATION(tail(past) if one_step else past, g.x, shape=(1, 4, cols, 2), like=g.x, axis=1)
    g.ASSIGN_VARIABLE(variable, joined if one_step else tail(joined), shapes=[])
    g.conv(joined, 5, (4, cols), padding=VALID)


@both
@pytest.mark.parametrize("one_step", [False, True])
@pytest.mark.parametrize("cols", [1, 3])
def test_ring_buffers(cols, one_step, integer, tmp_path):
    """The judge is the same convolution, given each whole window."""
    g, whole = (Graph(1, rows, cols, 2, integer=integer) for rows in (1, 4))
    ring(g, cols, one_step)
    whole.conv(whole.x, 5, (4, cols), padding=VALID)
    x = draw(integer, 7, 1, cols, 2)
    ours = call_by_call(tl.load(g.save(tmp_path)), x)
    rest = np.full((3, cols, 2), g.numbers(g.x)[1] if integer else 0, x.dtype)
    windows = np.array([np.concatenate([rest, x[:, 0]])[start : start + 4] for start in range(7)])
    assert_close(ours, *run_micro(whole.save(tmp_path), windows))


def test_another_variable_is_refused(tmp_path):
    g = Graph(1, 1, 1, 2)
    ring(g, 1, one_step=False)
    g.graph.operators[3].builtinOptions.beginMask = 15
    with pytest.raises(tl.FormatError, match="READ_VARIABLE: a variable that is no ring buffer"):
        tl.load(g.save(tmp_path))
