"""What can't be imported is refused with one FormatError, which names all of it."""

import contextlib
import os
import tracemalloc

import numpy as np
import pytest
from helpers.data_files import damaged
from helpers.onnx_graphs import Graph, onnx
from hypothesis import given, settings
from hypothesis import strategies as st

import timlpy as tl
from timlpy._formats.onnx.file import wire
from timlpy._formats.onnx.nodes import CONVERTERS, FOLDERS


def refusal(path, model=None):
    """The message for a file, which must name the file and be reached in little memory."""
    if model is not None:
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    tracemalloc.start()
    try:
        with pytest.raises(tl.FormatError) as caught:
            tl.load(path)
        assert tracemalloc.get_traced_memory()[1] < 150 * 2**20
    finally:
        tracemalloc.stop()
    assert path.name in str(caught.value)
    return str(caught.value)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def dense():
    g = Graph("N", 5)
    g.Relu(g.MatMul("x", g.weights(5, 3)))
    return g


def test_one_error_lists_every_op_and_attribute(path):
    g = Graph("N", 4, 8, 8)
    x = g.MaxPool(g.Sinh("x"), kernel_shape=[2, 2], dilations=[2, 2])
    x = g.Atan(g.LRN(g.Relu(x, flavour="mint"), size=4))
    x = g.LSTM(
        g.Relu(x, domain="com.example"), "x", "x", clip=3.0, activations=["HardSigmoid", "Tanh", "Tanh"]
    )
    g.Add(g.Reshape(x, g.Floor(g.Shape(x))), g.Softmax("x", axis=0))
    message = refusal(path, g.model())
    for part in ("Sinh", "dilations=[2, 2]", "flavour", "size=4", "Atan", "com.example.Relu", "clip=3.0"):
        assert part in message
    assert "HardSigmoid" in message and "Softmax: it works across the samples" in message
    assert "Floor" not in message and "Reshape" not in message


def lstm(g, *more):
    x = g.Transpose(g.Reshape("x", [0, 4, 16]), perm=[1, 0, 2])
    return g.LSTM(x, g.weights(1, 8, 16), g.weights(1, 8, 2), "", *more, hidden_size=2, outputs=3)


REFUSED = {  # by a part of the message; on two (4, 4, 4) images
    "an initial state": lambda g: lstm(g, "", g.weights(1, 2, 2))[0],
    "sequence_lens": lambda g: lstm(g, np.int32([4, 3]))[0],
    "the indices": lambda g: g.MaxPool("x", kernel_shape=[2, 2], outputs=2)[1],
    "training_mode;": lambda g: g.Dropout("x", 0.5, True),
    "training_mode=1": lambda g: g.BatchNormalization("x", *g.weights(4, 4), training_mode=1),
    "a cast to int64": lambda g: g.Cast("x", to=onnx.TensorProto.INT64),
    "Pow: input 1 comes from": lambda g: g.Pow("x", g.Tanh("x")),
    "expected one finite number": lambda g: g.Pow("x", [1.0, 2.0, 3.0, 4.0]),
    "as in attention": lambda g: g.MatMul("x", "x"),
    "an embedding": lambda g: g.Gather(g.weights(9, 3), "x"),
    "mode='cubic'": lambda g: g.Resize("x", "", [1.0, 1.0, 2.0, 2.0], mode="cubic"),
    "Resize: it works across": lambda g: g.Resize("x", "", [2.0, 1.0, 1.0, 1.0]),
    "reflect more than once": lambda g: g.Pad("x", [0, 0, 0, 4] * 2, mode="reflect"),
    "Add: it works across": lambda g: g.Add("x", g.weights(2, 1, 1, 1)),
    "Gather: it works across": lambda g: g.Gather("x", 0),
    "ReduceMean: it works across": lambda g: g.ReduceMean("x"),
    "an axis of its own": lambda g: g.Reshape("x", [8, 16]),
    "does not fit the shape": lambda g: g.Reshape("x", [2, 5]),
    "in 1 groups": lambda g: g.Conv("x", g.weights(2, 3, 1, 1)),
    "larger than its input": lambda g: g.Conv("x", g.weights(2, 4, 5, 5)),
    "output: a constant": lambda g: g.Shape("x"),
    "which nothing defines": lambda g: g.Relu("nowhere"),
    "element type STRING": lambda g: g.Add("x", np.array(["a"], object)),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_nothing_is_misread(reason, path):
    g = Graph(2, 4, 4, 4)
    assert reason in refusal(path, g.model(REFUSED[reason](g)))


def test_integer_arithmetic_is_not_taken_for_floating_point(path):
    g = Graph("N", 5, dtype=np.int32)
    g.Div(g.Identity("x"), np.int32(2))
    assert "works on integers" in refusal(path, g.model())


@pytest.mark.parametrize("opset", [6, 999])
def test_opsets_out_of_range(opset, path):
    g = dense()
    g.opset = opset
    assert f"opset {opset}; expected 7 to" in refusal(path, g.model())


def test_names_stay_plain_text(path):
    g = dense()
    getattr(g, "\x1b[2JOp")("x", name="\x1b]0;title\x07")
    assert refusal(path, g.model()).isprintable()


def test_every_truncation(path):
    data = dense().model().SerializeToString()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(tl.FormatError):
            tl.load(path)


def test_cycles_and_double_definitions(path):
    model = dense().model()
    model.graph.node[0].input[0] = model.graph.node[1].output[0]
    assert "has a cycle" in refusal(path, model)
    model.graph.node[0].output[0] = "x"
    assert "defined twice" in refusal(path, model)


@pytest.mark.parametrize("dims", [[2**20, 2**20], [5, 4], [-5, -3], [0, 2**50], [1] * 100])
@pytest.mark.parametrize("raw", [True, False])
def test_sizes_that_the_data_does_not_have(dims, raw, path):
    model = dense().model()
    tensor = model.graph.initializer[0]
    tensor.dims[:] = dims
    if not raw:
        tensor.ClearField("raw_data")
        tensor.float_data[:] = [0.0] * 15
    assert "shape" in refusal(path, model)


def doubled(g, times):
    x = [1.0]
    for _ in range(times):
        x = g.Concat(x, x, axis=0)
    return x


def reused(g):
    weight, x = g.Identity(np.zeros((500, 500))), g.MatMul("x", g.weights(5, 500))
    for _ in range(200):
        x = g.MatMul(x, weight)
    return x


BOMBS = {
    "fill": lambda g: g.Neg(g.ConstantOfShape([2**20, 2**20])),
    "expand": lambda g: g.Expand(1.0, [2**31]),
    "tile": lambda g: g.Tile([[1.0]], [2**20, 2**20]),
    "tile the input": lambda g: g.Tile("x", [1, 2**40]),
    "product": lambda g: g.MatMul(*[g.Expand(1.0, [1500, 1500])] * 2),
    "range": lambda g: g.Range(0.0, 1e12, 1.0),
    "broadcast": lambda g: g.Mul(np.ones((50_000, 1)), np.ones(50_000)),
    "gather": lambda g: g.Gather(np.ones((1, 50_000)), np.zeros(50_000, np.int32)),
    "doubling": lambda g: doubled(g, 60),
    "pad": lambda g: g.Pad("x", [0, 0, 0, 2**40]),
    "repeat the input": lambda g: g.Relu(g.Expand(g.Unsqueeze("x", [2]), [2**40])),
    "one weight used often": reused,
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_cannot_ask_for_much_memory(name, path):
    g = Graph("N", 5)
    g.Concat("x", BOMBS[name](g), axis=0)
    assert "the limit for a model stored in" in refusal(path, g.model())


@pytest.mark.parametrize(
    "build", [lambda g: g.Mul(g.Tanh("x"), 0.5, "x"), lambda g: g.Mul(g.Tanh("x", "x"), "x")]
)
def test_a_node_with_too_many_inputs(build, path):
    g = Graph("N", 5)
    assert "inputs, but takes at most" in refusal(path, g.model(build(g)))


def test_a_few_nodes_cannot_ask_for_much_time(path):
    g = Graph("N", 5)
    g.Concat(*["x"] * 100_000, axis=1)
    assert "more operands than the limit" in refusal(path, g.model())


def field(number, content):
    """A length-delimited protobuf field."""
    size, head = len(content), bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes(head) + bytes([size]) + content


def test_limits_on_what_protobuf_would_build(path):
    assert "more nodes than" in refusal(path, field(7, field(1, b"") * 10**6))
    assert "lists of integers" in refusal(path, field(7, field(5, field(7, bytes(2**23)))))
    graph = b""
    for _ in range(200):
        graph = field(1, field(5, field(6, graph)))
    assert "nested too deeply" in refusal(path, field(7, graph))
    path.write_bytes(field(7, field(5, b"") * wire.MAX_FIELDS))
    with pytest.raises(tl.FormatError, match="limit of 400,000 fields"):
        tl.load(path)


def with_external_data(location, **entries):
    model = dense().model()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_external_data_stays_inside_the_models_folder(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "model-2" / "weights"
    for weights in (folder / "weights", outside):
        weights.parent.mkdir()
        weights.write_bytes(bytes(60))
    (folder / "link").symlink_to(outside)
    (folder / "door").symlink_to(outside.parent)
    (folder / "alias").symlink_to("weights")
    path = folder / "model.onnx"
    for location in (
        "../model-2/weights",
        outside,
        folder / "weights",
        "link",
        "door/weights",
        "door/../model-2/weights",
    ):
        assert "outside the model's folder" in refusal(path, with_external_data(location))
    path.write_bytes(with_external_data("alias").SerializeToString())
    assert not tl.load(path).layers[1].weight.any()


def test_external_data_that_is_missing_or_short(path):
    (path.parent / "weights").write_bytes(bytes(60))
    os.mkfifo(path.parent / "pipe")
    assert "can't be read" in refusal(path, with_external_data("absent"))
    assert "not a regular file" in refusal(path, with_external_data("pipe"))
    for entries in ({"offset": 4}, {"offset": -4}, {"length": 2**40}, {"length": 8}, {"offset": "one"}):
        assert "'c0'" in refusal(path, with_external_data("weights", **entries))


def loads_or_is_refused(path, data):
    path.write_bytes(data)
    with contextlib.suppress(tl.FormatError):
        net = tl.load(path, max_batch_size=1, threads=1)
        if net.memory().estimate < 2**22:
            assert len(net.predict(np.zeros((1, *net.layers[0]._raw_shape), np.float32)))


def everything():
    g = Graph("N", 2, 4, 4)
    x = g.Conv(g.Pad(g.Sub("x", 0.5), [0, 0, 1, 1] * 2), g.weights(2, 1, 3, 3), group=2, strides=[1, 1])
    x = g.MaxPool(g.BatchNormalization(x, *np.ones((4, 2))), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Transpose(g.Reshape(g.LRN(x, size=3), g.Concat(g.Shape(x, end=2), [-1], axis=0)), perm=[2, 0, 1])
    x = g.Squeeze(g.LSTM(x, g.weights(1, 4, 2), g.weights(1, 4, 1), hidden_size=1), [1])
    g.Softmax(g.Gemm(g.Gather(x, -1), g.weights(2, 1), transB=1))
    return g.model().SerializeToString()


EXAMPLES = max(300, int(os.environ.get("TIMLPY_TEST_SEEDS", 0)))


@pytest.mark.filterwarnings("ignore:.*has its batch on axis")
@settings(max_examples=EXAMPLES)
@given(data=damaged(everything()))
def test_fuzzed_bytes(data, tmp_path_factory):
    loads_or_is_refused(tmp_path_factory.getbasetemp() / "fuzzed.onnx", data)


INTEGERS = st.sampled_from([1, 0, 2, -1, 3, 4, -2, 2**31, 2**62, -(2**63)])
LISTS = st.lists(INTEGERS, min_size=1, max_size=8)
NUMBERS = st.sampled_from([0.5, 0.0, -1.0, 2.0, np.inf, np.nan])
ARRAYS = st.builds(np.full, st.lists(st.sampled_from([4, 1, 2, 0]), max_size=4), NUMBERS)


@st.composite
def graphs(draw):
    """Known ops with their own attributes, on any operands."""
    g = Graph(
        draw(st.sampled_from(["N", 1])), *[4] * draw(st.integers(1, 3)), opset=draw(st.sampled_from([18, 9]))
    )
    tensors = ["x"]
    for _ in range(draw(st.integers(1, 3))):
        name, op = draw(st.sampled_from([*CONVERTERS.items(), *FOLDERS.items()]))
        operands = st.sampled_from([*tensors, ""]) | LISTS | INTEGERS | ARRAYS
        inputs = [draw(st.just(tensors[-1]) | operands), *draw(st.lists(operands, max_size=3))]
        kinds = {int: INTEGERS, float: NUMBERS}
        choices = {
            key: st.sampled_from(rule) if isinstance(rule, tuple) else kinds.get(rule, LISTS)
            for key, rule in op.rules.items()
        }
        tensors.append(getattr(g, name)(*inputs, **draw(st.fixed_dictionaries({}, optional=choices))))
    if draw(st.booleans()):
        g.Add("x", tensors[-1])
    return g.model().SerializeToString()


@pytest.mark.filterwarnings("ignore:.*has its batch on axis")
@settings(max_examples=EXAMPLES)
@given(data=graphs())
def test_fuzzed_graphs(data, tmp_path_factory):
    loads_or_is_refused(tmp_path_factory.getbasetemp() / "fuzzed.onnx", data)
