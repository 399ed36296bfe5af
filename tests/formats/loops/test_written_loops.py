"""Loops in spellings that no converter has, against ONNX Runtime; and loops that only look recurrent."""

import numpy as np
import pytest
from helpers.onnx_graphs import Graph, assert_imports, kinds, onnx

import timlpy as tl

STEPS, FEATURES, UNITS = 6, 3, 4
BOOL, FLOAT, INT64 = onnx.TensorProto.BOOL, onnx.TensorProto.FLOAT, onnx.TensorProto.INT64


class Body(Graph):
    """Its tensors' names differ from those of the graph around it."""

    def __init__(self):
        super().__init__()
        self.nodes = [onnx.helper.make_node("Identity", ["going"], [f"idle{index}"]) for index in range(9)]

    def _named(self, value):
        name = super()._named(value)
        if not isinstance(value, str):
            name = self.initializers[-1].name = f"inner {name}"
        return name

    def sums(self, x, h):
        both = self.Add(
            self.MatMul(x, self.weights(FEATURES, UNITS)), self.MatMul(h, self.weights(UNITS, UNITS))
        )
        return self.Add(both, self.weights(UNITS))


def saved(
    folder, cell, states=1, *, limit=STEPS, index=None, goes_on=None, output=None, first=0.0, turned=True
):
    """The cell takes the body, a step and the states, and gives the new ones. The outputs are stacked."""
    g, b = Graph("N", STEPS, FEATURES) if turned else Graph(STEPS, 1, FEATURES), Body()
    sequence = g.Transpose("x", perm=(1, 0, 2)) if turned else "x"
    batch = g.Slice(g.Shape(sequence), [1], [2])
    start = g.Expand(first, g.Concat(batch, [UNITS], axis=0))
    names = [f"state{place}" for place in range(states)]
    new = cell(b, b.Gather(sequence, index(b) if index else "turn"), *names)
    ends = [
        goes_on(b) if goes_on else b.Identity("going"),
        *new,
        output(b, *new) if output else b.Identity(new[0]),
    ]
    value = onnx.helper.make_tensor_value_info
    inputs = [
        value("turn", INT64, []),
        value("going", BOOL, []),
        *(value(name, FLOAT, None) for name in names),
    ]
    outputs = [value(name, FLOAT if place else BOOL, None) for place, name in enumerate(ends)]
    body = onnx.helper.make_graph(b.nodes, "body", inputs, outputs, b.initializers)
    *_, every = g.Loop(limit, True, *[start] * states, body=body, outputs=states + 1)
    return g.save(folder, g.Transpose(every, perm=(1, 0, 2)))


def rnn(b, x, h):
    return [b.Tanh(b.sums(x, h))]


def joined_rnn(b, x, h):
    return [b.Relu(b.Sub(0.5, b.MatMul(b.Concat(h, x, axis=1), b.weights(UNITS + FEATURES, UNITS))))]


def gru(b, x, h, *, z_keeps=True):
    z, r = (b.Sigmoid(b.sums(x, h)) for _ in range(2))
    late = b.Mul(b.Gemm(h, b.weights(UNITS, UNITS), b.weights(UNITS), transB=1), r)
    n = b.Tanh(b.Add(late, b.MatMul(x, b.weights(FEATURES, UNITS))))
    return [b.Add(n, b.Mul(z, b.Sub(h, n))) if z_keeps else b.Add(h, b.Mul(b.Sub(n, h), z))]


def lstm(b, x, h, c, *, shown="Tanh"):
    """As TensorFlow 1 has it: one matrix, the gates in another order, and 1 added to the forget gate."""
    sums = b.MatMul(b.Concat(x, h, axis=1), b.weights(FEATURES + UNITS, 4 * UNITS))
    i, g, f, o = b.Split(b.Add(sums, b.weights(4 * UNITS)), axis=1, outputs=4)
    c = b.Add(b.Mul(b.Tanh(g), b.Sigmoid(i)), b.Mul(c, b.Sigmoid(b.Add(f, 1.0))))
    return [b.Mul(getattr(b, shown)(c), b.Sigmoid(o)), c]


def with_ones(b, x, h):
    """As Keras 2 leaves recurrent dropout."""
    one = onnx.numpy_helper.from_array(np.ones(1, np.float32))
    return rnn(b, x, b.Mul(h, b.ConstantOfShape(b.Shape(h), value=one)))


SPELLINGS = {
    "a mask of ones": ("RNN", with_ones, {}),
    "one product for both": ("RNN", joined_rnn, {}),
    "a condition": ("RNN", rnn, {"limit": 2**62, "goes_on": lambda b: b.Less(b.Add("turn", 1), STEPS)}),
    "one product less": ("GRU", gru, {}),
    "an update gate that forgets": ("GRU", lambda *given: gru(*given, z_keeps=False), {}),
    "another order of gates": ("LSTM", lstm, {"states": 2}),
    "the cell first": (
        "LSTM",
        lambda b, x, c, h: lstm(b, x, h, c)[::-1],
        {"states": 2, "output": lambda b, c, h: b.Identity(h)},
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_any_spelling_becomes_the_layer(name, tmp_path):
    kind, cell, options = SPELLINGS[name]
    assert kinds(assert_imports(saved(tmp_path, cell, **options))) == kind


def test_a_first_state_that_is_a_constant(tmp_path):
    assert_imports(saved(tmp_path, lstm, 2, first=np.arange(UNITS) / 4))


def test_an_input_that_has_its_steps_first(tmp_path):
    with pytest.warns(UserWarning, match="has its batch on axis 1"):
        net = tl.load(saved(tmp_path, rnn, turned=False))
    assert_imports(path := saved(tmp_path, rnn))
    x = np.random.default_rng(0).normal(size=(2, STEPS, FEATURES))
    assert np.array_equal(net.predict(x), tl.load(path).predict(x))


def squared_often(b, x, h):
    y = b.sums(x, h)
    for _ in range(60):
        y = b.Mul(y, y)
    return [y]


def very_long(b, x, h):
    for _ in range(300):
        h = b.Identity(h)
    return rnn(b, x, h)


NEAR_MISSES = {
    "endless": (rnn, {"limit": 2**62}, "one turn for each of its sequence's 6 steps"),
    "too short": (rnn, {"limit": STEPS - 1}, "one turn for each"),
    "a gap": (rnn, {"goes_on": lambda b: b.Not(b.Equal("turn", 2))}, "the op Equal"),
    "a gap by a cast": (rnn, {"goes_on": lambda b: b.Cast(b.Sub("turn", 2), to=BOOL)}, "mixes counts with"),
    "one step again and again": (rnn, {"index": lambda b: 0}, "in a way that no layer"),
    "shuffled steps": (
        rnn,
        {"index": lambda b: b.Gather([0, 2, 1, 3, 4, 5], "turn")},
        "picks other constants",
    ),
    "the turn as a term": (
        lambda b, x, h: rnn(b, b.Add(x, b.Cast("turn", to=FLOAT)), h),
        {},
        "number of the turn",
    ),
    "a leak": (lambda b, x, h: [b.Add(*rnn(b, x, h), b.Mul(h, 0.01))], {}, "in a way that no layer"),
    "two activations": (lambda *given: lstm(*given, shown="Relu"), {"states": 2}, "in a way that no layer"),
    "every cell": (lstm, {"states": 2, "output": lambda b, h, c: b.Identity(c)}, "other than its outputs"),
    "turned units": (lambda b, x, h: rnn(b, x, b.Gather(h, [1, 0, 2, 3], axis=1)), {}, "no layer|rearranges"),
    "another sample": (
        lambda b, x, h: rnn(b, x, b.Slice(h, [-1], [-99], [0], [-1])),
        {},
        "mixes the samples",
    ),
    "a huge polynomial": (squared_often, {}, "more sums and products"),
    "a long body": (very_long, {}, "its body has 3.. ops"),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_any_other_loop_is_refused(name, tmp_path):
    cell, options, message = NEAR_MISSES[name]
    with pytest.raises(tl.FormatError, match=f"Loop: .*({message}).*expected the loop of an LSTM"):
        tl.load(saved(tmp_path, cell, **options))
