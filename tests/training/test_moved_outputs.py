"""A cross-entropy whose probabilities are reshaped or transposed before they are output."""

import numpy as np
import pytest
from helpers.exported import Program

import timlpy as tl

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8, 2, 3, 3)).astype(np.float32)
LAST = (0, 2, 3, 1)
ENDS = {
    "softmax": lambda: [tl.Softmax(), tl.Transpose(LAST), tl.Reshape((9, 3))],
    "logits": lambda: [tl.Transpose(LAST)],
    "sigmoid": lambda: [tl.Nonlinear("sigmoid"), tl.Reshape((9, 3)), tl.Transpose((0, 2, 1))],
}


def case(name, **options):
    """A network, its targets, and their loss in float64."""
    loss = "binary_cross_entropy" if name == "sigmoid" else "cross_entropy"
    layers = [tl.Input((2, 3, 3)), tl.Conv(3, 1), *ENDS[name]()]
    net = tl.Network(layers, loss=loss, seed=0, threads=1, max_batch_size=8, **options)
    p = net.predict(X).astype(np.float64)
    y = np.eye(3)[np.random.default_rng(0).integers(3, size=p.size // 3)].reshape(p.shape)
    if name == "logits":
        p = np.exp(p) / np.exp(p).sum(-1, keepdims=True)
    return net, y, -np.log(abs(1 - y - p) if name == "sigmoid" else (p * y).sum(-1)).mean()


@pytest.mark.parametrize("name", ENDS)
def test_the_loss_is_that_of_the_output(name):
    net, y, expected = case(name, optimizer=tl.SGD(0))
    assert net.fit(X, {net.outputs[0]: y}).loss == pytest.approx([expected], rel=1e-5)
    if name != "sigmoid":
        assert net.evaluate(X, y.argmax(-1).reshape(8, 3, 3)).loss == pytest.approx(expected, rel=1e-5)
    assert net.quantize((X, y), epochs=1).evaluate(X, y).loss == pytest.approx(expected, rel=0.05)


def test_exported_c_trains_on_it(tmp_path):
    net, y, expected = case("logits")
    program = Program(net, tmp_path, training=True)
    program.train(X, y.argmax(-1), 0.1)
    assert program.results() == pytest.approx([expected], rel=1e-5)
