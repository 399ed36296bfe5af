"""Recurrent layers, their states, and streams on a GPU."""

import numpy as np
import pytest
from helpers.compare import TOLERANCE, assert_close
from helpers.draws import normal, randomised
from helpers.gpu import assert_as_on_the_cpu
from helpers.paths import assert_plan_holds

import timlpy as tl

each_dtype = pytest.mark.parametrize("dtype", TOLERANCE)
X = normal(np.random.default_rng(0), 2, 24, 8)


@pytest.fixture(params=[True, False], ids=["one launch", "launches for each step"])
def fused(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr("timlpy._backends.gpu.recurrent._MOST_WEIGHT_BYTES", 0)
    return request.param


@each_dtype
def test_states_come_in_and_go_out_and_sequences_lie_in_a_concat(gpu, fused, calls, dtype):
    layers = [
        tl.Input((5, 12), name="wide"),
        tl.Input((40,), name="states"),
        tl.Slice(4, None, axis=2, inputs=["wide"], name="x"),
        tl.Slice(0, 20, inputs=["states"], name="h"),
        tl.Slice(20, 40, inputs=["states"], name="c"),
        tl.LSTM(20, sequence=True, reverse=True, inputs=["x", "h", "c"], name="lstm"),
        tl.GRU(20, sequence=True, inputs=["x", "h"], name="after"),
        tl.GRU(20, sequence=True, reverse=True, reset_after=False, inputs=["x", "c"], name="before"),
        tl.Concat(axis=2, inputs=["lstm", "after", "before"]),
        tl.FinalState("cell", inputs=["lstm"]),
        tl.FinalState(inputs=["lstm"]),
        tl.FinalState(inputs=["before"]),
    ]
    rng = np.random.default_rng(0)
    x = {"wide": normal(rng, 2, 5, 12), "states": normal(rng, 2, 40)}
    assert_as_on_the_cpu(randomised(layers, max_batch_size=2), x, gpu, dtype=dtype)
    names = [name for name, *_ in calls]
    counts = [names.count(name) for name in ("lstm_sequence", "gru_sequence", "lstm_cell", "gru_cell")]
    assert counts == ([1, 2, 0, 0] if fused else [0, 0, 5, 10])


@pytest.mark.parametrize("hoisted", [True, False])
@pytest.mark.parametrize("reset_after", [True, False])
def test_a_stateful_gru_and_lstm(gpu, fused, calls, monkeypatch, reset_after, hoisted):
    monkeypatch.setattr("timlpy._compiler.lower.nodes.recurrent.Recurrent.hoists", lambda *_: hoisted)
    gru = tl.GRU(13, sequence=True, stateful=True, reset_after=reset_after, name="gru")
    net = randomised([tl.Input((4, 8)), gru, tl.LSTM(5, stateful=True)], max_batch_size=2)
    there = net.copy(device=gpu)
    for chunk in np.split(X, 6, axis=1):
        calls.clear()
        assert_close(there.predict(chunk), net.predict(chunk))
    assert_close(there["gru"].state, net["gru"].state)
    assert [name for name, *_ in calls].count("upload") == 3  # the samples, and each layer's state


STREAMS = {
    "causal": [tl.Pad((4, 0)), tl.Conv(8, 3, dilation=2), tl.GRU(8, sequence=True)],
    "warming up": [tl.Conv(8, 4), tl.LSTM(8, sequence=True), tl.Conv(8, 2), tl.GRU(8, sequence=True)],
    "edge": [
        tl.Conv(8, 3),
        tl.Pad((2, 0), mode="edge"),
        tl.Conv(8, 3),
        tl.Pad((1, 0), value=2),
        tl.Conv(8, 2),
    ],
    "pooled": [tl.Pooling(3, stride=1, padding=(2, 0, 0, 0))],
}


@each_dtype
@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_gives_the_whole_sequences_outputs(gpu, name, steps, dtype):
    net = randomised([tl.Input(X.shape[1:]), *STREAMS[name]], max_batch_size=2)
    stream = net.copy(device=gpu, dtype=dtype).stream(steps)
    assert stream.device == gpu
    for _ in range(2):
        output = np.concatenate([stream.predict(chunk) for chunk in np.split(X, 24 // steps, axis=1)], axis=1)
        assert_close(output[:, stream.delay :], net.predict(X), TOLERANCE[dtype])
        stream.reset_state()
    assert_plan_holds(stream, training=False)
