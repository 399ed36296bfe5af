"""The normalisations and GELU, whole and as exporters spell them, against ONNX Runtime."""

import math

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.onnx_graphs import Graph, assert_imports, kinds, onnx, run

import timlpy as tl

IMAGE, SEQUENCE = ("batch", 6, 4, 5), ("batch", 5, 6)


def named(g, name, *shape):
    g.initializers.append(onnx.numpy_helper.from_array(1 + g.weights(*shape), name))
    return name


def terms(g, *shape):
    return named(g, "norm.weight", *shape), named(g, "norm.bias", *shape)


def scaled(g, x, *shape):
    weight, bias = terms(g, *shape)
    return g.Add(bias, g.Mul(weight, x))


def pytorchs(g, x, axes, *shape):
    centred = g.Sub(x, g.ReduceMean(x, axes=axes))
    variance = g.ReduceMean(g.Pow(centred, 2.0), axes=axes)
    return scaled(g, g.Div(centred, g.Sqrt(g.Add(variance, 0.01))), *shape)


def channels_first(g):
    mean = g.ReduceMean("x", axes=[1])
    variance = g.ReduceMean(g.Pow(g.Sub("x", mean), 2.0), axes=[1])
    weight, bias = (g.Unsqueeze(term, [1, 2]) for term in terms(g, 6))
    return g.Add(g.Mul(weight, g.Div(g.Sub("x", mean), g.Sqrt(g.Add(variance, 0.01)))), bias)


def tensorflows(g, x, axes, weight, bias):
    mean = g.ReduceMean(x, axes=axes)
    centred = g.Sub(x, mean)
    variance = g.ReduceMean(g.Mul(centred, centred), axes=axes)
    factor = g.Mul(g.Reciprocal(g.Sqrt(g.Add(variance, 0.01))), weight)
    return g.Add(g.Mul(x, factor), g.Sub(bias, g.Mul(mean, factor)))


def by_moments(g):
    """Keras 3's."""
    weight, bias = (g.Reshape(term, [1, 1, 6]) for term in terms(g, 6))
    mean, squares = (g.Unsqueeze(g.ReduceMean(x, axes=[2], keepdims=0), [2]) for x in ("x", g.Mul("x", "x")))
    factor = g.Mul(g.Pow(g.Add(g.Sub(squares, g.Pow(mean, 2.0)), 0.01), -0.5), weight)
    return g.Add(g.Mul("x", factor), g.Add(g.Mul(g.Neg(mean), factor), bias))


def by_batch_norm(g):
    """Keras 2's: each step is a channel of a batch normalisation that trains."""
    x = g.Reshape("x", [1, -1, 6, 1])
    count = g.Slice(g.Shape(x), [1], [2])
    mean = g.ReduceMean(x, axes=[0, 2, 3])
    variance = g.Div(g.ReduceSumSquare(g.Sub(x, mean), axes=[0, 2, 3], keepdims=0), 6.0)
    y = g.BatchNormalization(
        x, g.Expand(1.0, count), g.Expand(0.0, count), g.Squeeze(mean, [0, 2, 3]), variance, epsilon=0.01
    )
    return scaled(g, g.Reshape(y, g.Shape("x")), 6)


def by_instance_norm(g, x, groups, *shape):
    y = g.InstanceNormalization(
        g.Reshape(x, [0, groups, -1]), np.ones(groups), np.zeros(groups), epsilon=0.01
    )
    return scaled(g, g.Reshape(y, g.Shape(x)), *shape)


def groups_last(g):
    """Keras's GroupNormalization."""
    weight, bias = (g.Reshape(term, [1, 1, 2, 3]) for term in terms(g, 6))
    return g.Reshape(tensorflows(g, g.Reshape("x", [-1, 5, 2, 3]), [1, 3], weight, bias), [-1, 5, 6])


def turned(g, there, function):
    return g.Transpose(function(g.Transpose("x", perm=there)), perm=np.argsort(there).tolist())


def whole(g, op, x, shape, **attributes):
    return getattr(g, op)(x, *terms(g, *shape), epsilon=0.01, **attributes)


NORMS = {  # by name: the input, the graph, and its one layer
    "layer": (SEQUENCE, lambda g: whole(g, "LayerNormalization", "x", [6]), "LayerNorm"),
    "layer of a vector": (("batch", 6), lambda g: whole(g, "LayerNormalization", "x", [6]), "LayerNorm"),
    "layer of pixels": (
        IMAGE,
        lambda g: turned(g, (0, 2, 3, 1), lambda x: whole(g, "LayerNormalization", x, [6])),
        "LayerNorm",
    ),
    "layer of a map": (
        IMAGE,
        lambda g: whole(g, "LayerNormalization", "x", [4, 5], axis=2),
        "Reshape LayerNorm Reshape",
    ),
    "instance": (IMAGE, lambda g: whole(g, "InstanceNormalization", "x", [6]), "GroupNorm"),
    "pytorch": (SEQUENCE, lambda g: pytorchs(g, "x", [-1], 6), "LayerNorm"),
    "global": (IMAGE, lambda g: pytorchs(g, "x", [1, 2, 3], 1, 6, 1, 1), "GroupNorm"),
    "spelled instance": (IMAGE, lambda g: pytorchs(g, "x", [2, 3], 6, 1, 1), "GroupNorm"),
    "channels first": (IMAGE, channels_first, "LayerNorm"),
    "tensorflow": (SEQUENCE, lambda g: tensorflows(g, "x", [2], *terms(g, 6)), "LayerNorm"),
    "moments": (SEQUENCE, by_moments, "LayerNorm"),
    "batch norm": (SEQUENCE, by_batch_norm, "LayerNorm"),
    "groups": (IMAGE, lambda g: by_instance_norm(g, "x", 2, 6, 1, 1), "GroupNorm"),
    "one group": (IMAGE, lambda g: by_instance_norm(g, "x", 1, 6, 1, 1), "GroupNorm"),
    "groups of a vector": (("batch", 6), lambda g: by_instance_norm(g, "x", 2, 6), "GroupNorm"),
    "groups of a sequence": (
        SEQUENCE,
        lambda g: turned(g, (0, 2, 1), lambda x: by_instance_norm(g, x, 3, 6, 1)),
        "GroupNorm",
    ),
    "groups last": (SEQUENCE, groups_last, "GroupNorm"),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_normalisation_is_one_layer_with_the_files_weights(name, tmp_path):
    shape, build, layers = NORMS[name]
    g = Graph(*shape)
    net = assert_imports(g.save(tmp_path, build(g)))
    assert kinds(net) == layers and all(layer.trainable for layer in net.layers)
    state = net.state_dict(style="torch")
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in g.initializers if "norm." in each.name}
    assert state.keys() == stored.keys() and all(np.array_equal(state[key], stored[key]) for key in stored)


@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 6)])
def test_group_normalization(opset, count, tmp_path):
    g = Graph(*IMAGE, opset=opset)
    path = g.save(tmp_path, whole(g, "GroupNormalization", "x", [count], num_groups=2))
    net, x = tl.load(path), normal(np.random.default_rng(0), 3, 6, 4, 5)
    weight, bias = (
        onnx.numpy_helper.to_array(each).repeat(6 // count).reshape(6, 1, 1) for each in g.initializers
    )
    groups = x.reshape(3, 2, -1).astype(np.float64)
    plain = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 0.01)
    assert kinds(net) == "GroupNorm"
    assert_close(net.predict(x), plain.reshape(x.shape) * weight + bias)


@pytest.mark.parametrize("seed", range(40))
def test_any_axes_with_any_weights(seed, tmp_path):
    rng, g = np.random.default_rng(seed), Graph(*IMAGE)
    split = [[2, 3, 4, 5], [6, 20], [3, 8, 5], [6, 2, 10], [4, 30]][seed % 5]
    x = g.Transpose(
        g.Reshape("x", [-1, *split]), perm=[0, *(order := rng.permutation(len(split)) + 1).tolist()]
    )
    axes = rng.choice(order, rng.integers(1, len(split) + 1), replace=False).tolist()
    y = pytorchs(g, x, axes, *(split[axis - 1] if rng.random() < 0.6 else 1 for axis in order))
    assert "Pooling" not in kinds(assert_imports(g.save(tmp_path, g.Reshape(y, [-1, 120]))))


def unbiased(g):
    centred = g.Sub("x", g.ReduceMean("x", axes=[2]))
    return g.Div(centred, g.Sqrt(g.Add(g.Div(g.ReduceSum(g.Mul(centred, centred), [2]), 5.0), 0.01)))


def crossed(g):
    """Each step's statistics go to the feature of that number."""
    centred = g.Sub("x", g.ReduceMean("x", axes=[2]))
    return g.Div(centred, g.Reshape(g.Sqrt(g.ReduceMean(g.Mul(centred, centred), axes=[2])), [-1, 1, 6]))


def eps_outside(g):
    centred = g.Sub("x", g.ReduceMean("x", axes=[2]))
    return g.Div(centred, g.Add(g.Sqrt(g.ReduceMean(g.Mul(centred, centred), axes=[2])), 1e-8))


def other_axes(g):
    centred = g.Sub("x", g.ReduceMean("x", axes=[1]))
    return g.Div(centred, g.Sqrt(g.ReduceMean(g.Mul(centred, centred), axes=[2])))


def root_mean_square(g):
    return g.Div("x", g.Sqrt(g.Add(g.ReduceMean(g.Pow("x", 2.0), axes=[2]), 0.01)))


def other_cubic(g):
    return g.Mul("x", g.Add(g.Tanh(g.Mul(g.Add("x", g.Mul(g.Pow("x", 3.0), 0.05)), 0.7978846)), 1.0))


@pytest.mark.parametrize("build", [unbiased, crossed, eps_outside, other_axes, root_mean_square, other_cubic])
def test_what_only_looks_like_an_idiom_stays_as_it_is(build, tmp_path):
    g = Graph("batch", 6, 6)
    net = assert_imports(g.save(tmp_path, build(g)))
    assert "Norm" not in kinds(net) and "gelu" not in repr(net)


ROOT = math.sqrt(2)
GELUS = {
    "whole": lambda g: g.Gelu("x"),
    "whole tanh": lambda g: g.Gelu("x", approximate="tanh"),
    "pytorch": lambda g: g.Mul(g.Mul("x", g.Add(g.Erf(g.Div("x", ROOT)), 1.0)), 0.5),
    "keras": lambda g: g.Mul(g.Mul(0.5, "x"), g.Add(1.0, g.Erf(g.Mul("x", 1 / ROOT)))),
    "erfc": lambda g: g.Mul(g.Mul("x", 0.5), g.Sub(1.0, g.Erf(g.Mul(g.Neg("x"), g.Sqrt(0.5))))),
    "onnx's own": lambda g: g.Mul(g.Mul(0.5, "x"), g.Sum(1.0, g.Erf(g.Div("x", g.Sqrt(2.0))))),
    "tf2onnx": lambda g: g.Mul(
        g.Transpose(g.Mul(0.5, "x"), perm=[0, 2, 1]),
        g.Add(1.0, g.Erf(g.Transpose(g.Mul("x", 1 / ROOT), perm=[0, 2, 1]))),
    ),
    "sum": lambda g: g.Add(half := g.Div("x", 2.0), g.Mul(half, g.Erf(g.Div("x", ROOT)))),
    "factored tanh": lambda g: g.Mul(
        g.Mul("x", 0.5),
        g.Add(g.Tanh(g.Mul(g.Mul("x", 0.7978845608), g.Add(g.Mul(g.Mul("x", 0.044715), "x"), 1.0))), 1.0),
    ),
    "microsoft": lambda g: g.Gelu("x", domain="com.microsoft"),
    "microsoft tanh": lambda g: g.FastGelu("x", domain="com.microsoft"),
    "microsoft bias": lambda g: g.BiasGelu("x", g.weights(6), domain="com.microsoft"),
    "microsoft bias tanh": lambda g: g.FastGelu("x", g.weights(6), domain="com.microsoft"),
}


@pytest.mark.parametrize("name", GELUS)
def test_a_gelu_is_one_layer(name, tmp_path):
    g = Graph(*SEQUENCE, opset=20)
    model = g.model(GELUS[name](g))
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, tmp_path / "model.onnx")
    net = assert_imports(tmp_path / "model.onnx")
    assert kinds(net).removesuffix(" Transpose") == "Scale " * ("bias" in name) + "Nonlinear"
    assert net.layers[1 + ("bias" in name)].nonlinear_params.function == (
        "gelu_tanh" if "tanh" in name else "gelu"
    )


def test_a_gelu_whose_halves_lie_differently_is_refused(tmp_path):
    g = Graph("N", 4, 4)
    g.Mul(g.Mul(0.5, "x"), g.Transpose(g.Add(1.0, g.Erf(g.Div("x", ROOT))), perm=[0, 2, 1]))
    with pytest.raises(tl.FormatError, match="only supported within a GELU"):
        tl.load(g.save(tmp_path))


def test_an_erf_alone_is_refused(tmp_path):
    g = Graph(*SEQUENCE)
    g.Mul(g.Add(g.Erf(g.Relu("x")), 1.0), "x")
    with pytest.raises(tl.FormatError, match="an Erf, which is only supported within a GELU"):
        tl.load(g.save(tmp_path))


@pytest.mark.parametrize("shape", [IMAGE[1:], SEQUENCE[1:], (6,)])
def test_export_and_back(shape, tmp_path):
    layers = [tl.LayerNorm(eps=0.01), tl.Nonlinear("gelu"), tl.GroupNorm(2), tl.Nonlinear("gelu_tanh")]
    net = tl.Network([tl.Input(shape), *layers, *[tl.GroupNorm(6)] * (len(shape) > 1)])
    rng, path = np.random.default_rng(0), tmp_path / "net.onnx"
    net.load_state_dict({key: 1 + normal(rng, 6) / 4 for key in net.state_dict()})
    net.save(path)
    onnx.checker.check_model(path, full_check=True)
    x = normal(rng, 3, *shape)
    assert_close(run(path, x)[net.outputs[0]], net.predict(x))
    back = assert_imports(path)
    assert kinds(back) == kinds(net) and list(back.state_dict()) == list(net.state_dict())
