"""Where, and indexing by ScatterND and GatherND, against ONNX Runtime."""

import numpy as np
import pytest
from helpers.draws import normal
from helpers.onnx_graphs import Graph, assert_imports

import timlpy as tl


def softplus(g, threshold=20.0, beta=2.0, divisor=2.0):
    x = g.Mul("x", beta)
    return g.Where(g.Greater(x, threshold), "x", g.Div(g.Softplus(x), divisor))


def guarded_mean(g):
    """As tf2onnx writes the statistics of Keras's GroupNormalization."""
    total, count = (g.ReduceSum(x, [2], noop_with_empty_axes=1) for x in ("x", g.Expand(1.0, g.Shape("x"))))
    return g.Where(g.Equal(count, 0.0), 0.0, g.Div(total, count))


def sum_of_masks(g):
    """As tf2onnx writes tf.where."""
    above = g.Greater("x", 0.0)
    return g.Add(g.Mul(g.Cast(above, to=1), "x"), g.Mul(g.Mul(0.3, "x"), g.Cast(g.Not(above), to=1)))


FUNCTIONS = {
    "sum of masks": sum_of_masks,
    "one mask": lambda g: g.Mul("x", g.Cast(g.Greater("x", 0.0), to=1)),
    "relu": lambda g: g.Where(g.Greater("x", 0.0), "x", 0.0),
    "leaky": lambda g: g.Where(g.GreaterOrEqual("x", 0.0), "x", g.Mul(0.1, "x")),
    "steep": lambda g: g.Where(g.Less("x", 0.0), g.Mul("x", 3.0), "x"),
    "negative slope": lambda g: g.Where(g.LessOrEqual("x", 0.0), g.Div("x", -2.0), "x"),
    "softplus": lambda g: g.Where(g.Greater("x", 20.0), "x", g.Softplus("x")),
    "sharp softplus": softplus,
    "turned round": lambda g: g.Where(g.Not(g.Less(0.0, "x")), g.Mul("x", np.full(4, 0.2)), "x"),
    "safe division": lambda g: g.Where(g.Equal(y := g.Relu("x"), 0.0), 0.0, g.Div(g.Tanh("x"), y)),
    "safe inverse": lambda g: g.Where(g.Less(g.Abs("x"), 5.0), 0.0, g.Div(2.0, "x")),
    "safe share": lambda g: g.Where(
        g.Greater(y := g.Relu(g.ReduceMean("x", axes=[1])), 0.0), g.Div("x", y), 0.0
    ),
    "safe divisor": lambda g: g.Div("x", g.Where(g.Equal(y := g.Relu("x"), 0.0), 3.0, y)),
    "guarded mean": guarded_mean,
    "wide condition": lambda g: g.Where(np.ones((3, 4), bool), g.ReduceMax("x", axes=[1]), "x"),
}
NEAR_MISSES = {
    "another threshold": lambda g: g.Where(g.Greater("x", 0.1), "x", 0.0),
    "another floor": lambda g: g.Where(g.Greater("x", 0.0), "x", 1.0),
    "the other side": lambda g: g.Where(g.Less("x", 0.0), "x", g.Mul("x", 0.1)),
    "another tensor": lambda g: g.Where(g.Greater("x", 0.0), "x", g.Mul(g.Tanh("x"), 0.1)),
    "an early switch": lambda g: softplus(g, threshold=2.0),
    "another divisor": lambda g: softplus(g, divisor=3.0),
    "another quotient": lambda g: g.Where(g.Equal("x", 0.0), 1.0, g.Div(g.Tanh("x"), "x")),
    "a mask": lambda g: g.Where(np.arange(4) < 2, "x", 0.0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_where_that_spells_a_function(name, tmp_path):
    g = Graph("N", 3, 4)
    assert_imports(g.save(tmp_path, FUNCTIONS[name](g)), 15 * normal(g.rng, 6, 3, 4))


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_any_other_where_is_refused(name, tmp_path):
    g = Graph("N", 3, 4)
    with pytest.raises(tl.FormatError, match=r"Where: a (computed condition|mask)"):
        tl.load(g.save(tmp_path, NEAR_MISSES[name](g)))


def assignment(rows, cols):
    g = Graph(2, 5, 4)
    indices = np.stack(np.meshgrid(range(2), rows, cols, indexing="ij"), -1)
    g.ScatterND("x", indices, g.Tanh(g.Slice("x", [0, 0], [len(rows), len(cols)], [1, 2])))
    return g


@pytest.mark.parametrize(
    ("rows", "cols"), [(range(5), range(4)), (range(1, 3), range(4)), (range(5), [0]), (range(5), [2, 3])]
)
def test_an_assignment_to_a_slice(rows, cols, tmp_path):
    assert_imports(assignment(rows, cols).save(tmp_path))


@pytest.mark.parametrize(
    ("rows", "cols"), [([0, 2], range(4)), ([0, 2, 1, 3], range(4)), ([1], [1]), (range(5), [-2, -1])]
)
def test_any_other_assignment_is_refused(rows, cols, tmp_path):
    with pytest.raises(tl.FormatError, match=r"ScatterND: .*expected one slice of one axis"):
        tl.load(assignment(rows, cols).save(tmp_path))


def test_channels_picked_between_transposes(tmp_path):
    g = Graph("N", 3, 4)
    g.Transpose(g.GatherND(g.Transpose("x", perm=[1, 0, 2]), [[2], [1], [0], [-1]]), perm=[1, 0, 2])
    assert_imports(g.save(tmp_path))
