"""Several inputs, `constants=`, `outputs=` and If, against ONNX Runtime."""

import ast

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.onnx_graphs import Graph, assert_imports, kinds, onnx, predictions, run

import timlpy as tl


def test_several_inputs_have_their_own_shapes_and_preprocessing(tmp_path):
    g = Graph("N", 3, "rows", "cols")
    image = g.Flatten(g.GlobalMaxPool(g.Conv(g.Div("x", 255.0), g.weights(4, 3, 3, 3))))
    g.Concat(image, g.Sub(g.input("extra", "other_name", 2), [1.0, 2.0]), axis=1)
    path = g.save(tmp_path)
    x = {"x": normal(g.rng, 5, 3, 6, 7), "extra": normal(g.rng, 5, 2)}
    net = assert_imports(path, x, input_shape={"x": (3, 6, 7)})
    assert list(net.inputs) == ["x", "extra"] and "Scale" not in kinds(net)
    with pytest.raises(tl.FormatError, match="expected a dict, as the inputs are 'x', 'extra'"):
        tl.load(path, input_shape=(3, 6, 7))
    with pytest.raises(tl.FormatError, match="input_shape names 'y'; the model's inputs are 'x', 'extra'"):
        tl.load(path, input_shape={"y": (3, 6, 7)})


@pytest.mark.parametrize("state_first", [False, True])
@pytest.mark.parametrize("batch", ["N", 1, 2, 3])
def test_a_state_with_its_batch_second_is_turned(batch, state_first, tmp_path):
    g = Graph(batch, 4)
    new = g.Tanh(g.Add(g.input("state", 2, batch, 4), "x"))
    g.inputs.sort(key=lambda value: (value.name == "state") != state_first)
    path = g.save(tmp_path, g.Gather(new, 1), new)
    with pytest.warns(UserWarning, match="has its batch on axis 1") as caught:
        net = tl.load(path)
    assert len(caught) == 2
    count = 5 if batch == "N" else batch
    x, state = normal(g.rng, count, 4), normal(g.rng, 2, count, 4)
    last, new = net.predict({"x": x, "state": state.swapaxes(0, 1)}).values()
    expected = list(run(path, {"x": x, "state": state}).values())
    assert_close(last, expected[0])
    assert_close(new.swapaxes(0, 1), expected[1])


def test_an_input_that_no_output_needs_is_left_out(tmp_path):
    g = Graph("N", 4)
    g.input("ignored", "N", 3)
    g.Relu("x")
    with pytest.warns(UserWarning, match="no output needs the values of 'ignored'"):
        assert list(tl.load(g.save(tmp_path)).inputs) == ["x"]


def test_samples_of_four_axes_are_merged_to_three(tmp_path):
    g = Graph("N", 2, 3, 4, 5)
    g.Softmax(g.Transpose("x", perm=[0, 2, 1, 4, 3]), axis=1)
    path, x = g.save(tmp_path), normal(g.rng, 2, 2, 3, 4, 5)
    with pytest.warns(UserWarning, match=r"reshaped to \(6, (4, 5|5, 4)\)"):
        net = tl.load(path)
    assert_close(net.predict(x.reshape(2, 6, 4, 5)).reshape(2, 3, 2, 5, 4), *run(path, x).values())


def branch(g, build):
    start = len(g.nodes)
    result = onnx.helper.make_empty_tensor_value_info(build())
    nodes, g.nodes[start:] = g.nodes[start:], []
    g.Identity("x")  # so that the next branch has other names
    return onnx.helper.make_graph(nodes, "branch", [], [result])


@pytest.fixture
def by_rate(tmp_path):
    g = Graph("N", 4)
    is_high = g.Equal(g.input("rate", dtype=np.int64), 16000)
    weight = g.weights(4, 3)
    g.If(
        is_high,
        then_branch=branch(g, lambda: g.MatMul("x", weight)),
        else_branch=branch(g, lambda: g.Tanh("x")),
    )
    return g.save(tmp_path)


@pytest.mark.parametrize("rate", [16000, 8000])
def test_constants_decide_an_if(rate, by_rate):
    x = normal(np.random.default_rng(0), 3, 4)
    net = tl.load(by_rate, constants={"rate": rate})
    assert_close(net.predict(x), *run(by_rate, {"x": x, "rate": np.array(rate)}).values())


@pytest.mark.parametrize(
    ("constants", "error", "message"),
    [
        (None, tl.FormatError, r"fix it with constants=\{'rate': ...\}"),
        ({"sr": 1}, tl.FormatError, "constants names 'sr'; the model's inputs are 'x', 'rate'"),
        ({"rate": 0.5}, tl.FormatError, "does not fit the input's type, int64"),
        ({"rate": [1, 2]}, tl.FormatError, r"has shape \(2,\); expected \(\), or one number"),
        ({"rate": 1, "x": 1}, tl.FormatError, "no input"),
        ({"rate": "high"}, TypeError, "a number or an array of numbers"),
        ([16000], TypeError, "a dict"),
    ],
)
def test_bad_constants(constants, error, message, by_rate):
    with pytest.raises(error, match=message):
        tl.load(by_rate, constants=constants)


def features(g):
    return g.MatMul("x", g.weights(4, 4))


def attention(g):
    return g.MatMul(g.Relu(features(g)), g.Transpose(features(g), perm=[0, 2, 1]))


def best_boxes(g):
    boxes = g.Tanh(features(g))
    return g.NonMaxSuppression(g.Reshape(boxes, g.Shape("x")), g.Sigmoid(features(g)))


def mixed(g):
    return g.Round(g.Reshape(g.Relu(features(g)), [-1, 4]))  # the Reshape's result can't be an output


@pytest.mark.parametrize(
    ("build", "named", "ops"),
    [
        (attention, "MatMul", ["relu", "transpose"]),
        (best_boxes, "NonMaxSuppression", ["reshape", "sigmoid"]),
        (mixed, "Round", ["relu"]),
    ],
)
def test_a_refusal_names_the_outputs_that_work(build, named, ops, tmp_path):
    g = Graph("N", 3, 4)
    with pytest.raises(tl.FormatError, match=named) as caught:
        tl.load(g.save(tmp_path, build(g)))
    cut = ast.literal_eval(str(caught.value).partition("pass outputs=")[2])
    assert [name.rstrip("0123456789:") for name in cut] == ops
    net = tl.load(tmp_path / "model.onnx", outputs=cut)
    assert list(net.outputs) == cut
    g.nodes.pop()
    x = normal(g.rng, 2, 3, 4)
    for name, expected in run(g.save(tmp_path, *cut), x).items():
        assert_close(predictions(net, x)[name], expected)


def test_bad_outputs(tmp_path):
    g = Graph("N", 4)
    g.Relu("x")
    path = g.save(tmp_path)
    with pytest.raises(tl.FormatError, match=r"outputs names 'logits', which no node gives.*'relu0:0'"):
        tl.load(path, outputs=["logits"])
    with pytest.raises(ValueError, match="one or more names, each once"):
        tl.load(path, outputs=[])
    with pytest.raises(TypeError, match="a list of tensors' names"):
        tl.load(path, outputs=[0])
    tl.load(path).save(tmp_path / "net.timl")
    for argument, value in (("outputs", ["x"]), ("constants", {"x": 1})):
        with pytest.raises(ValueError, match=f"{argument}= goes with an ONNX"):
            tl.load(tmp_path / "net.timl", **{argument: value})
