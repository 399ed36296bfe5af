"""Other projects' LSTM and LRN test numbers, from timlpy and from both references."""

import numpy as np
import pytest
from helpers.published import LSTM_FILES, published_lstm, published_norms
from helpers.reference import Trace, recurrent
from helpers.reference.layers import Call
from numpy.testing import assert_allclose

import timlpy as tl


def test_every_file_is_covered(shared_data):
    covered = {"lrn_radius", *(f"lstm_{name}" for name in LSTM_FILES)}
    assert {path.stem for path in (shared_data / "lstm").iterdir()} == covered


@pytest.mark.parametrize("steps", [None, 1], ids=["whole", "a step at a time"])
@pytest.mark.parametrize("name", LSTM_FILES)
def test_lstm(shared_data, isa, name, steps):
    case = published_lstm(shared_data, name)
    net = case.build(steps)
    net["lstm"].state = case.state
    pieces = np.split(case.x, case.x.shape[1], axis=1) if steps else [case.x]
    output = np.concatenate([net.predict(piece) for piece in pieces], axis=1)
    assert_allclose(output, case.output, rtol=0, atol=case.tolerance)
    assert_allclose(net["lstm"].state[0], case.output[:, -1], rtol=0, atol=case.tolerance)
    if case.cell is not None:
        assert_allclose(net["lstm"].state[1], case.cell, rtol=0, atol=case.tolerance)


def test_norm(shared_data, isa):
    for layers, x, expected, tolerance in published_norms(shared_data):
        assert_allclose(tl.Network(layers).predict(x), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", LSTM_FILES)
def test_reference_lstm(shared_data, name):
    case = published_lstm(shared_data, name)
    call, (h, c) = Call(None, case.options, case.weights, training=False), case.state
    for t in range(case.x.shape[1]):
        h, c, _ = recurrent.lstm_step(call, case.x[:, t], h, c)
        assert_allclose(h, case.output[:, t], rtol=0, atol=case.tolerance)
    if case.cell is not None:
        assert_allclose(c, case.cell, rtol=0, atol=case.tolerance)


def test_reference_norm(shared_data):
    for layers, x, expected, tolerance in published_norms(shared_data):
        assert_allclose(Trace(tl.Network(layers), x).output, expected, rtol=0, atol=tolerance)


def test_twin_lstm_from_a_zero_state(shared_data):
    from helpers.torch_twin import Twin

    cases = [published_lstm(shared_data, name) for name in LSTM_FILES]
    cases = [case for case in cases if not any(part.any() for part in case.state)]
    assert len(cases) >= 5
    for case in cases:
        assert_allclose(Twin(case.build()).predict(case.x), case.output, rtol=0, atol=case.tolerance)
