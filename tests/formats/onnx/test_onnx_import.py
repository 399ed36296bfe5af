"""Real files, and graphs in the styles of tf2onnx, Keras and CNTK, against ONNX Runtime."""

import itertools
import math
import random
from pathlib import Path

import numpy as np
import pytest
from helpers.compare import assert_close, assert_small, tensor_errors
from helpers.draws import normal
from helpers.onnx_graphs import Graph, assert_imports, kinds, onnx, predictions, run
from helpers.random_networks import seeds

import timlpy as tl

TO_CHANNELS_FIRST, TO_CHANNELS_LAST, SWAP = [0, 3, 1, 2], [0, 2, 3, 1], [1, 0, 2]
END = np.iinfo(np.int64).max


def test_the_outside_models_match(shared_data):
    paths = sorted((shared_data / "onnx_models").glob("*.onnx"))
    assert len(paths) >= 9
    for path in paths:
        expected = dict(np.load(path.with_suffix(".npz")))
        x = expected.pop("input")
        net = tl.load(path, input_shape=x.shape[1:] if path.stem == "keras_lstm" else None, max_batch_size=4)
        assert_small(tensor_errors(predictions(net, x), expected), what=path.name)


@pytest.mark.parametrize("keras", ["keras", "tf_keras"])
@pytest.mark.parametrize("name", ["classifier", "mobile", "conv1d", "bidirectional", "autoencoder"])
def test_what_keras_exported(name, keras):
    assert_imports(Path(__file__).parent / "keras" / f"{keras}_{name}.onnx")


def test_a_channels_last_network_moves_values_once_and_trains(tmp_path):
    g = Graph("N", 9, 8, 3, opset=11, dtype=np.uint8)
    x = g.Sub(g.Mul(g.Cast("x", to=1), 1 / 127.5), [1.0, 0.9, 1.1])
    x = g.Transpose(g.Pad(x, [0, 0, 0, 0, 0, 1, 1, 0]), perm=TO_CHANNELS_FIRST)
    x = g.Transpose(g.Conv(x, g.weights(4, 3, 3, 3), strides=[2, 2]), perm=TO_CHANNELS_LAST)
    x = g.Add(g.Mul(g.Relu(g.Add(x, g.weights(4))), g.weights(4)), g.weights(1, 1, 1, 4))
    count = g.Slice(g.Cast(g.Shape(x), to=onnx.TensorProto.INT32), [0], [1], [0])
    x = g.Reshape(x, g.Cast(g.Concat(count, np.int32([-1]), axis=0), to=onnx.TensorProto.INT64))
    g.Identity(g.Softmax(g.Add(g.MatMul(x, g.weights(64, 3)), g.weights(3))))
    pixels = np.random.default_rng(0).integers(0, 256, (12, 9, 8, 3), np.uint8)
    net = assert_imports(g.save(tmp_path), pixels, optimizer=tl.Adam(0.05))
    assert kinds(net) == "Transpose Scale Conv Nonlinear Scale Linear Softmax"
    before, labels = net.state_dict(), np.arange(12) % 3
    losses = [net.train_step(pixels, labels) for _ in range(30)]
    assert losses[-1] < losses[0] / 4
    moved = {
        key.rpartition(".")[0] for key, value in net.state_dict().items() if (value != before[key]).any()
    }
    assert moved == {layer.name for layer in net.layers if isinstance(layer, tl.Conv | tl.Linear)}


def test_tensorflows_conv1d_and_dense_on_steps(tmp_path):
    g = Graph("N", 10, 3, opset=13)
    x = g.Transpose(g.Unsqueeze("x", [-3]), perm=TO_CHANNELS_FIRST)
    x = g.Conv(x, g.weights(4, 3, 1, 3), g.weights(4), pads=[0, 1, 0, 1])
    x = g.MaxPool(x, kernel_shape=[1, 2], strides=[1, 2])
    x = g.Squeeze(g.Transpose(x, perm=TO_CHANNELS_LAST), [-3])
    kept = g.Gather(g.Shape(x), [0, 1])
    rows = g.Reshape(x, g.Concat(g.ReduceProd(kept), [4], axis=0))
    g.Add(g.Reshape(g.MatMul(rows, g.weights(4, 2)), g.Concat(kept, [2], axis=0)), g.weights(2))
    assert kinds(assert_imports(g.save(tmp_path))) == "Conv Pooling Linear"


def lstm(g, x, features, *more, directions=1, **attributes):
    weights = g.weights(directions, 16, features), g.weights(directions, 16, 4), g.weights(directions, 32)
    return g.LSTM(x, *weights, *more, hidden_size=4, outputs=3, **attributes)


@pytest.mark.parametrize("batch", ["N", 1])
def test_tensorflows_lstm_with_a_computed_state_and_lengths(batch, tmp_path):
    g = Graph(batch, "steps", 3, opset=15)
    x = g.Transpose("x", perm=SWAP)
    steps, count = (g.Slice(g.Shape(x), [axis], [axis + 1]) for axis in range(2))
    zeros = g.Unsqueeze(g.Expand(0.0, g.Concat(count, [4], axis=0)), [0])
    lengths = g.Tile(g.Cast(steps, to=onnx.TensorProto.INT32), count)
    x = g.Squeeze(lstm(g, x, 3, lengths, zeros, zeros)[0], [1])
    g.Squeeze(g.Slice(x, [-1], [END], [0]), [0])
    path = g.save(tmp_path)
    with pytest.raises(tl.FormatError, match=r"left open, as \('\?', 3\); give it with input_shape="):
        tl.load(path)
    assert kinds(assert_imports(path, input_shape=(6, 3))) == "LSTM"


@pytest.mark.parametrize("coupled", [0, 1])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_lstm_gates_biases_and_peepholes(direction, coupled, tmp_path):
    g, count = Graph("N", 5, 3), 1 + (direction == "bidirectional")
    options = {"direction": direction, "directions": count, "input_forget": coupled}
    options["activations"] = ["Sigmoid", "Tanh", "Tanh", "Sigmoid", "Relu", "Relu"][: 3 * count]
    steps, final, _ = lstm(g, g.Transpose("x", perm=SWAP), 3, "", "", "", g.weights(count, 12), **options)
    assert_imports(g.save(tmp_path, g.Transpose(steps, perm=[2, 0, 1, 3]), g.Transpose(final, perm=SWAP)))


def test_a_batch_first_lstm(tmp_path):
    """ONNX Runtime lacks layout=1, so the reference is the same LSTM between transposes."""
    ours, theirs = Graph("N", 5, 3), Graph("N", 5, 3)
    options = {"direction": "bidirectional", "directions": 2}
    net = tl.load(ours.save(tmp_path, *lstm(ours, "x", 3, layout=1, **options)[:2]))
    steps, final, _ = lstm(theirs, theirs.Transpose("x", perm=SWAP), 3, **options)
    outputs = theirs.Transpose(steps, perm=[2, 0, 1, 3]), theirs.Transpose(final, perm=SWAP)
    x = normal(ours.rng, 2, 5, 3)
    for actual, expected in zip(
        net.predict(x).values(), run(theirs.save(tmp_path, *outputs), x).values(), strict=True
    ):
        assert_close(actual, expected)


@pytest.mark.parametrize("batch", ["N", 1, 2])
def test_a_time_major_model_takes_its_batch_first_and_says_so(batch, tmp_path):
    g = Graph(5, batch, 3)
    g.Squeeze(lstm(g, "x", 3)[0], [1])
    path, x = g.save(tmp_path), normal(g.rng, 5, 1 if batch == 1 else 2, 3)
    with pytest.warns(UserWarning, match="has its batch on axis 1") as caught:
        net = tl.load(path)
    assert len(caught) == 2
    assert_close(net.predict(x.swapaxes(0, 1)).swapaxes(0, 1), *run(path, x).values())


def test_cntk_reshapes_its_weights_and_has_a_batch_of_one(tmp_path):
    g = Graph(1, 2, 7, 7, opset=7)
    x = g.Add(g.Conv(g.Div("x", 255.0), g.weights(3, 2, 2, 2), auto_pad="SAME_LOWER"), g.weights(3, 1, 1))
    x = g.MatMul(g.Reshape(g.weights(4, 3, 7, 7), [4, 147]), g.Reshape(x, [147, 1]))
    g.Add(g.Reshape(x, [1, 4]), g.weights(4))
    assert kinds(assert_imports(g.save(tmp_path))) == "Conv Linear"


@pytest.mark.parametrize("shape", [[1, -1], [1, 12]])
def test_a_reshape_to_a_batch_of_one_serves_any_batch(shape, tmp_path):
    g = Graph("N", 3, 4)
    weight = g.weights(12, 2)
    g.MatMul(g.Reshape("x", shape), weight)
    x = normal(g.rng, 5, 3, 4)
    assert_close(tl.load(g.save(tmp_path)).predict(x), x.reshape(5, 12) @ weight)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("op", ["Conv", "MaxPool", "AveragePool"])
def test_auto_pad_puts_the_odd_pixel_at_either_end(op, auto_pad, tmp_path):
    g = Graph("N", 2, 7, 8)
    weights = [g.weights(3, 2, 4, 3)] if op == "Conv" else []
    getattr(g, op)("x", *weights, kernel_shape=[4, 3], strides=[1, 2], auto_pad=auto_pad)
    assert_imports(g.save(tmp_path))


@pytest.mark.parametrize(("opset", "axis"), list(itertools.product([7, 12, 13], [None, 1, 2, 3])))
def test_softmax_flattens_before_opset_13(opset, axis, tmp_path):
    g = Graph("N", 2, 3, 4, opset=opset)
    g.Softmax("x", axis=axis)
    assert_imports(g.save(tmp_path))


def padded(g, x, value=0.0, **attributes):
    return g.Pad(x, [0, 0, 1, 0, 0, 0, 1, 2], value, **attributes)


def shifted_relu6(g, shift=3.0):
    return g.Clip(g.Add("x", shift), 0.0, 6.0)


def weights_from_arithmetic(g):
    columns = g.Cast(g.Range(-7, 8, 3), to=1), g.Cast(g.Div([-7, 7, 5, -1, 9], 2), to=1)
    weight = g.Where(g.Less(*columns), g.Sqrt(g.Abs(columns[0])), g.Mod(columns[1], 3.0, fmod=1))
    return g.MatMul("x", weight)


GLUE = {  # on a (4, 6, 5) image: the graph, and the layers that it must become where that is settled
    "pad, max": (lambda g: g.MaxPool(padded(g, "x"), kernel_shape=[3, 3]), None),
    "relu, pad, max": (lambda g: g.MaxPool(padded(g, g.Relu("x")), kernel_shape=[3, 3]), "Nonlinear Pooling"),
    "pad with -inf, max": (lambda g: g.MaxPool(padded(g, "x", -np.inf), kernel_shape=[3, 3]), "Pooling"),
    "pad, mean": (lambda g: g.AveragePool(padded(g, "x"), kernel_shape=[3, 3], strides=[2, 2]), "Pooling"),
    "pad, padded mean": (lambda g: g.AveragePool(padded(g, "x"), kernel_shape=[3, 3], pads=[1] * 4), None),
    "pad, mean rounded up": (
        lambda g: g.AveragePool(padded(g, "x"), kernel_shape=[3, 3], strides=[3, 3], ceil_mode=1),
        None,
    ),
    "pad with 2, conv": (lambda g: g.Conv(padded(g, "x", 2.0), g.weights(2, 4, 3, 3)), None),
    "edge pad": (lambda g: padded(g, "x", mode="edge"), "Pad"),
    "pad channels and crop": (lambda g: g.Pad("x", [0, 2, -1, 1, 0, 1, 0, -2]), None),
    "relu6 by min": (lambda g: g.Min(g.Relu(g.Add("x", 5.5)), 6.0), "Scale Nonlinear"),
    "clip": (lambda g: g.Clip("x", -0.5, 1.0), "Clip"),
    "distant clip": (lambda g: g.Clip("x", -1e9, 1e9), None),
    "clip below zero": (lambda g: g.Clip("x", -1.0, -0.25), None),
    "clip above": (lambda g: g.Clip("x", "", 0.5), None),
    "keras's hard sigmoid": (lambda g: g.HardSigmoid(g.Mul("x", 3.0)), None),
    "spelled-out hard sigmoid": (lambda g: g.Mul(shifted_relu6(g), 1 / 6), "Nonlinear"),
    "spelled-out hard swish": (lambda g: g.Div(g.Mul("x", shifted_relu6(g)), 6.0), "Nonlinear"),
    "nearly a hard sigmoid": (lambda g: g.Mul(shifted_relu6(g, 2.0), 1 / 6), "Scale Nonlinear Scale"),
    "tile": (lambda g: g.Tile("x", [1, 2, 1, 3]), None),
    "product of constants": (lambda g: g.Add("x", g.MatMul(g.weights(6, 2), g.weights(2, 5))), None),
    "product with zeros": (lambda g: g.Add("x", g.MatMul(np.zeros((6, 2)), g.weights(2, 5))), None),
    "selu": (lambda g: g.Selu("x"), None),
    "prelu by position": (lambda g: g.PRelu("x", g.weights(4, 6, 5)), None),
    "constant minus x": (lambda g: g.Sub(g.weights(6, 1), "x"), None),
    "a larger constant": (lambda g: g.Mul(g.ReduceMax("x", axes=[2]), g.weights(4, 3, 5)), None),
    "spatial gate": (lambda g: g.Mul(g.ReduceMean("x", axes=[1]), "x"), None),
    "outer sum": (lambda g: g.Add(g.ReduceMean("x", axes=[2]), g.ReduceMax("x", axes=[3])), None),
    "sum and mean": (lambda g: g.Mean(g.Sum("x", g.Neg(g.Tanh("x")), 1.0), g.Pow("x", 2.0)), None),
    "gemm": (
        lambda g: g.Gemm(
            g.Transpose(g.Flatten("x")), g.weights(120, 3), g.weights(3), transA=1, alpha=2.0, beta=0.5
        ),
        "Linear",
    ),
    "gather": (lambda g: g.Gather("x", [3, -1, 0, 0], axis=2), None),
    "reversed slice": (lambda g: g.Slice("x", [-2, 1], [-END, END], [3, 1], [-2, 2]), "Slice Slice"),
    "split and swap": (lambda g: g.Concat(*g.Split("x", [1, 3], axis=1, outputs=2)[::-1], axis=1), None),
    "expand": (lambda g: g.Expand(g.GlobalMaxPool("x"), [1, 1, 2, 3]), "Pooling Resize"),
    "dropout": (lambda g: g.Dropout("x", 0.3, False, outputs=2), "Dropout"),
    "constant arithmetic": (weights_from_arithmetic, None),
    "identity": (lambda g: g.Identity("x"), "Reshape"),
}


@pytest.mark.parametrize("batch", ["N", 1])
@pytest.mark.parametrize("name", GLUE)
def test_glue(name, batch, tmp_path):
    g, (build, expected) = Graph(batch, 4, 6, 5), GLUE[name]
    build(g)
    assert expected in (None, kinds(assert_imports(g.save(tmp_path))))


def test_old_opsets_give_settings_as_attributes(tmp_path):
    g = Graph("N", 4, 6, 5, opset=9)
    x = g.Pad(g.Clip(g.Slice("x", starts=[1], ends=[5], axes=[2]), min=0.0, max=6.0), pads=[0, 0, 1, 1] * 2)
    x = g.LRN(g.Dropout(g.AveragePool(x, kernel_shape=[3, 3]), ratio=0.25), size=3, alpha=0.5)
    g.Unsqueeze(g.Squeeze(g.ReduceSum(x, axes=[3]), axes=[3]), axes=[1])
    net = assert_imports(g.save(tmp_path))
    assert [layer._arguments()["probability"] for layer in net.layers if isinstance(layer, tl.Dropout)] == [
        0.25
    ]


def test_external_data_unsorted_nodes_and_unused_ops(tmp_path):
    g = Graph("N", 5)
    g.Erf("x")
    g.Relu(g.Gemm("x", g.weights(5, 3), g.weights(3)))
    model, path = g.model(), tmp_path / "model.onnx"
    model.graph.node.reverse()
    (tmp_path / "data").mkdir()
    onnx.save(model, path, save_as_external_data=True, location="data/weights", size_threshold=0)
    assert kinds(assert_imports(path)) == "Linear Nonlinear"


def test_input_shape_resizes_a_convolutional_model(tmp_path):
    g = Graph("N", 2, "rows", "columns")
    g.Conv("x", g.weights(3, 2, 3, 3))
    path = g.save(tmp_path)
    assert assert_imports(path, input_shape=(2, 9, 4)).layers[-1]._shape == (3, 7, 2)
    with pytest.raises(tl.FormatError, match=r"input_shape is \(9, 4\); expected 3 sizes"):
        tl.load(path, input_shape=(9, 4))


class Shuffled:
    """A random chain of ops on axes in any order. `reckless` ops may use `batch`, the batch's axis."""

    def __init__(self, seed, reckless):
        self.rng, self.reckless = random.Random(seed), reckless
        self.shape = [
            self.rng.choice([1, 2, 3]),
            *self.rng.choices([1, 2, 3, 4, 6], k=self.rng.randint(1, 3)),
        ]
        self.g, self.x, self.batch = Graph(*self.shape), "x", 0
        for _ in range(8):
            self.rng.choice([self.transpose, self.reshape, self.along, self.along, self.join])()
        self.transpose([self.batch, *(axis for axis in range(len(self.shape)) if axis != self.batch)])
        self.g.Reshape(self.x, [self.shape[0], -1])

    def transpose(self, order=None):
        order = order or self.rng.sample(range(len(self.shape)), len(self.shape))
        self.x = self.g.Transpose(self.x, perm=order)
        self.shape, self.batch = [self.shape[axis] for axis in order], order.index(self.batch)

    def factors(self, sizes):
        left, factors = math.prod(sizes), []
        for _ in range(self.rng.randint(0, 2)):
            factors.append(self.rng.choice([size for size in range(1, 13) if left % size == 0]))
            left //= factors[-1]
        return [*factors, left]

    def reshape(self):
        before, after = self.factors(self.shape[: self.batch]), self.factors(self.shape[self.batch + 1 :])
        self.shape, self.batch = [*before, self.shape[self.batch], *after], len(before)
        if self.reckless and self.rng.random() < 0.2:
            size = self.shape[self.batch]
            self.rng.shuffle(self.shape)
            self.batch = self.shape.index(size)
        self.x = self.g.Reshape(self.x, self.shape)

    def axis(self):
        daring = self.reckless and self.rng.random() < 0.2
        return self.rng.choice([axis for axis in range(len(self.shape)) if daring or axis != self.batch])

    def along(self):
        g, axis = self.g, self.axis()
        size, kind = self.shape[axis], self.rng.randrange(10)
        if kind == 0:
            self.x = g.Softmax(self.x, axis=axis)
        elif kind == 1:
            sizes = [n if index in (axis, self.axis()) else 1 for index, n in enumerate(self.shape)]
            self.x = self.rng.choice([g.Mul, g.Add, g.PRelu])(self.x, g.weights(*sizes))
        elif kind == 2 and axis != self.batch:
            start, stop = sorted(self.rng.sample(range(size + 1), 2))
            self.x, self.shape[axis] = g.Slice(self.x, [start], [stop], [axis]), stop - start
        elif kind == 3 and axis != self.batch:
            parts = self.rng.sample([self.x, g.Tanh(self.x)], 2)
            self.x, self.shape[axis] = g.Concat(*parts, axis=axis), 2 * size
        elif kind > 4 and axis != self.batch:
            self.x, self.shape[axis] = self.lengthened(axis, size, kind)
        elif self.batch != len(self.shape) - 1:
            self.x, self.shape[-1] = g.MatMul(self.x, g.weights(self.shape[-1], 4)), 4

    def lengthened(self, axis, size, kind):
        g, rng = self.g, self.rng

        def on_axis(value, elsewhere):
            return [value if index == axis else elsewhere for index in range(len(self.shape))]

        if kind == 5:
            picks = rng.choices(range(-size, size), k=rng.randint(1, 4))
            return g.Gather(self.x, picks, axis=axis), len(picks)
        if kind == 6:
            before, after = rng.randrange(size), rng.randrange(size)
            mode = rng.choice(["constant", "edge", "reflect"])
            return g.Pad(self.x, on_axis(before, 0) + on_axis(after, 0), mode=mode), before + size + after
        if kind == 7:
            return g.Tile(self.x, on_axis(2, 1)), 2 * size
        if kind == 8:
            return g.Resize(self.x, "", on_axis(1.5, 1.0)), size * 3 // 2
        step = rng.choice([2, 3, -1, -2])
        ends = (0, END) if step > 0 else (-1, -END)
        return g.Slice(self.x, [ends[0]], [ends[1]], [axis], [step]), len(range(size)[::step])

    def join(self):
        g, axis = self.g, self.axis()
        other = self.rng.choice([g.ReduceMean, g.ReduceMax])(self.x, axes=sorted({axis, self.axis()}))
        if self.rng.random() < 0.5:
            other = g.Softmax(self.x, axis=axis)
        self.x = self.rng.choice([g.Add, g.Mul, g.Max, g.Min])(*self.rng.sample([self.x, other], 2))


@pytest.mark.parametrize("seed", seeds(60))
def test_random_ops_on_shuffled_axes(seed, tmp_path):
    assert_imports(Shuffled(seed, reckless=False).g.save(tmp_path))


def test_graphs_that_may_mix_samples_are_refused_or_right(tmp_path):
    refused = 0
    for seed in seeds(60):
        try:
            assert_imports(Shuffled(seed, reckless=True).g.save(tmp_path))
        except tl.FormatError as error:
            assert "across the samples" in str(error) or "batch on an axis of its own" in str(error)
            refused += 1
    assert 0 < refused < len(seeds(60))
