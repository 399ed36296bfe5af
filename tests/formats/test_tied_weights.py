"""A weight that a file uses twice is copied for each layer, and the copies never learn apart."""

import pickle

import numpy as np
import pytest
from helpers.draws import normal
from helpers.onnx_graphs import Graph, assert_imports

import timlpy as tl

RNG = np.random.default_rng(0)
X, W, V, B = normal(RNG, 6, 4), normal(RNG, 4, 4), normal(RNG, 4, 4), normal(RNG, 4)
REFUSAL = "more than once, and the copies would learn apart"


def two_layers(g, first, second):
    return g.MatMul(g.Tanh(g.MatMul("x", first)), second)


def same(g):
    return two_layers(g, w := g._named(W), w)


def transposed(g):
    return two_layers(g, w := g._named(W), g.Transpose(w))


def scaled(g):
    return g.Gemm(g.Tanh(g.Gemm("x", w := g._named(W), alpha=0.5)), w, B, transB=1)


def cast_twice(g):
    w = g._named(W.astype(np.float16))
    return two_layers(g, g.Cast(w, to=1), g.Cast(w, to=1))


def dequantised_twice(g):
    w = g._named((40 * W).astype(np.int8))
    return two_layers(g, g.DequantizeLinear(w, 0.02), g.DequantizeLinear(w, 0.02))


def same_part(g):
    both = g._named(np.concatenate([W, V]))
    return two_layers(g, g.Slice(both, [0], [4]), g.Slice(both, [0], [4]))


def same_bias(g):
    return g.Add(g.MatMul(g.Tanh(g.Add(g.MatMul("x", W), b := g._named(B))), V), b)


def other_parts(g):
    return two_layers(g, *g.Split(g.Cast(np.concatenate([W, V]).astype(np.float16), to=1), outputs=2))


def equal_values(g):
    return two_layers(g, W, W)


def zeros_stored_once(g):
    return g.Gemm(g.Tanh(g.Gemm("x", W, zeros := g._named(np.zeros(4)))), V, zeros)


def imported(make, folder):
    g = Graph("N", 4)
    g.Gemm(g.Tanh(make(g)), normal(g.rng, 4, 4))
    return assert_imports(g.save(folder))


def linears(net):
    return [layer for layer in net.layers if isinstance(layer, tl.Linear)]


@pytest.mark.parametrize(
    "make", [same, transposed, scaled, cast_twice, dequantised_twice, same_part, same_bias]
)
def test_training_is_refused_until_every_copy_is_frozen(make, tmp_path):
    net = imported(make, tmp_path)
    first, second, head = linears(net)
    for layer in first, second:
        with pytest.raises(ValueError, match=f"^{layer.name}: .*'c[0-9]' {REFUSAL}"):
            net.train_step(X, X)
        layer.trainable = False
    before = head.weight
    net.train_step(X, X)
    assert not np.array_equal(head.weight, before)


@pytest.mark.parametrize("make", [other_parts, equal_values, zeros_stored_once])
def test_weights_that_only_look_shared_all_learn(make, tmp_path):
    net = imported(make, tmp_path)
    before = net.state_dict()
    net.train_step(X, X)
    assert not any(np.array_equal(values, before[key]) for key, values in net.state_dict().items())


def test_every_way_to_train_refuses_and_every_twin_remembers(tmp_path):
    net = imported(same, tmp_path)
    net.save(tmp_path / "net.timl")
    twins = net.copy(), net.share(), pickle.loads(pickle.dumps(net)), tl.load(tmp_path / "net.timl")
    for twin in *twins, tl.Network(pickle.loads(pickle.dumps(net.layers))):
        with pytest.raises(ValueError, match=REFUSAL):
            twin.fit(X, X)
    with pytest.raises(ValueError, match=REFUSAL):
        net.save(tmp_path / "net.c", training=True)
    net.save(tmp_path / "net.c")


def test_one_copy_alone_learns(tmp_path):
    net = tl.Network(imported(same, tmp_path).layers[:3])
    net.train_step(X, X)
    assert not np.array_equal(net.layers[1].weight, W.T)


def test_a_thawed_copy_stops_training_but_not_predictions(tmp_path):
    net = imported(same, tmp_path)
    first, second, _ = linears(net)
    first.lr_scale = second.lr_scale = 0
    net.train_step(X, X)
    expected, second.lr_scale = net.predict(X), 1
    with pytest.raises(ValueError, match=REFUSAL):
        net.train_step(X, X)
    np.testing.assert_array_equal(net.predict(X), expected)
    np.testing.assert_array_equal(first.weight, second.weight)


def test_the_float_copy_of_a_quantised_model_remembers(tmp_path):
    g, zero = Graph("N", 4), np.int8(0)
    y, w = g.QuantizeLinear("x", 0.05, zero), g._named((40 * W).astype(np.int8))
    for _ in range(2):
        y = g.QLinearMatMul(y, 0.05, zero, w, 0.01, zero, 0.05, zero)
    g.DequantizeLinear(y, 0.05, zero)
    with pytest.raises(ValueError, match=REFUSAL):
        tl.load(g.save(tmp_path), dtype="float32").train_step(X, X)


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_tflite_tensor_that_two_operators_read(is_shared, tmp_path):
    from helpers.tflite_graphs import Graph

    g = Graph(1, 4)
    w, zeros = g.constant(W), g.constant(np.zeros(4, np.float32))
    hidden = g.FULLY_CONNECTED(g.x, w, zeros, shape=(1, 4))
    g.FULLY_CONNECTED(hidden, w if is_shared else g.constant(W), zeros, shape=(1, 4))
    net = tl.load(g.save(tmp_path))
    if is_shared:
        with pytest.raises(ValueError, match=REFUSAL):
            net.train_step(X, X)
    else:
        assert net.train_step(X, X) == pytest.approx(np.mean((X @ W.T @ W.T - X) ** 2), rel=1e-5)


@pytest.mark.filterwarnings("ignore")  # the exporters have a lot to say
@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": False},
        {"dynamo": False, "do_constant_folding": False},
        {"dynamo": True},
        {"dynamo": True, "optimize": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_shared", [True, False])
def test_pytorchs_exporters(is_shared, options, tmp_path):
    torch = pytest.importorskip("torch")
    nn, x = torch.nn, normal(np.random.default_rng(1), 2, 3, 4)
    torch.manual_seed(0)
    linear = nn.Linear(4, 4, bias=False)
    second = linear if is_shared else nn.Linear(4, 4, bias=False)
    module = nn.Sequential(linear, nn.LayerNorm(4), nn.PReLU(), second, nn.LayerNorm(4), nn.PReLU()).eval()
    torch.onnx.export(module, (torch.from_numpy(x),), tmp_path / "net.onnx", **options)
    net = tl.load(tmp_path / "net.onnx")
    if is_shared:
        with pytest.raises(ValueError, match=REFUSAL):
            net.train_step(x, x)
    else:
        expected = np.mean((module(torch.from_numpy(x)).detach().numpy() - x) ** 2)
        assert net.train_step(x, x) == pytest.approx(expected, rel=1e-4)
