"""ONNX's own cases for the ops that we read: each is right, or refused by name."""

import functools
import re
import warnings

import numpy as np
from helpers.onnx_graphs import onnx, predictions
from helpers.onnx_quantized import real

import timlpy as tl
from timlpy._formats.onnx.file.storage import DTYPES
from timlpy._formats.onnx.nodes import CONVERTERS

RELEASE = tuple(map(int, onnx.__version__.split(".")[:2]))
LEAST_RIGHT = {(1, 16): 380, (1, 24): 544}  # from these releases of onnx on
ALWAYS_RIGHT = {
    "GRU",
    "LSTM",
    "RNN",
    "Gelu",
    "LayerNormalization",
    "GroupNormalization",
    "InstanceNormalization",
}
ACROSS_SAMPLES = re.compile(r"axis0|(\d)d_axis_negative_\1")  # but for those that normalise the whole batch


@functools.cache
def node_cases():
    from onnx.backend.test.case import node

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = node.collect_testcases(None)
    if RELEASE < (1, 24):  # these expected int8 results to wrap round, where the standard saturates them
        cases = [case for case in cases if not re.match(r"test_qlinearmatmul_\dD_int8", case.name)]
    cases = [case for case in cases if case.model.opset_import[0].version >= 7]  # older files are refused
    known = {*CONVERTERS, "Constant", "ConstantOfShape", "Range"}
    return [case for case in cases if {each.op_type for each in case.model.graph.node} <= known]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def load(path, feeds):
    """The first input is the batch. The others are constants; failing that, those like it are inputs."""
    first, *others = feeds
    try:
        return tl.load(path, constants={name: feeds[name] for name in others}, threads=1)
    except tl.FormatError:
        fixed = {name: feeds[name] for name in others if feeds[name].ndim != feeds[first].ndim}
        if len(fixed) == len(others):
            raise
        return tl.load(path, constants=fixed, threads=1)


def batch_axis(name, notices):
    start = f"put {name!r} has its batch on axis "
    return next((int(text.partition(start)[2][0]) for text in notices if start in text), 0)


def check(case, path):
    """Whether the case loads. If it does it must be right, and otherwise the refusal must say why."""
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    feeds = {value.name: np.asarray(as_array(x)) for value, x in zip(graph.input, inputs, strict=True)}
    if (
        graph.node[0].op_type == "LayerNormalization"
    ):  # its statistics, which only training needs, are refused
        del graph.output[1:]
        outputs = outputs[:1]
    path.write_bytes(case.model.SerializeToString())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            net = load(path, feeds)
        except tl.FormatError as error:
            causes = ["input: ", "output: ", "has opset", *(f"{node.op_type}: " for node in graph.node)]
            assert any(cause in str(error) for cause in causes), error
            return False
    notices = [str(warning.message) for warning in caught]
    x = {
        name: np.moveaxis(feeds[name], batch_axis(name, notices), 0).reshape(-1, *net[name]._raw_shape)
        for name in net.inputs
    }
    actual = predictions(net, {name: real(net[name], values) for name, values in x.items()})
    for value, expected in zip(graph.output, map(as_array, outputs), strict=True):
        expected = np.moveaxis(np.atleast_1d(expected), batch_axis(value.name, notices), 0)
        result = actual[value.name]
        if expected.ndim <= 4:
            assert result.squeeze().shape == expected.squeeze().shape
        numbers = net[value.name].quantization
        step = (
            1.001 * numbers.scale if numbers and expected.dtype.kind != "f" else 0
        )  # ONNX rounds ties to even
        expected = real(net[value.name], expected)
        np.testing.assert_allclose(result.ravel(), expected.ravel(), case.rtol, max(case.atol, 1e-6, step))
    return True


def is_numeric(case):
    """Whether the case has samples to feed, and only tensors of types that NumPy has."""
    graph, inputs = case.model.graph, case.data_sets[0][0]
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return types <= set(DTYPES) - {onnx.TensorProto.BFLOAT16} and inputs and np.size(as_array(inputs[0]))


def test_each_node_case_is_right_or_refused_by_name(tmp_path):
    right, wrong, refused = 0, {}, []
    for case in filter(is_numeric, node_cases()):
        try:
            if check(case, tmp_path / "case.onnx"):
                right += 1
            elif [node.op_type in ALWAYS_RIGHT for node in case.model.graph.node] == [True]:
                refused.append(case.name)
        except AssertionError as error:
            wrong[case.name] = str(error)
    assert not wrong
    assert all(map(ACROSS_SAMPLES.search, refused)), refused
    assert right >= max(count for since, count in LEAST_RIGHT.items() if since <= RELEASE)


def test_the_cases_of_quantised_ops_with_one_scale_for_a_map_load(tmp_path):
    names = ("quantizelinear", "dequantizelinear", "qlinearconv")
    cases = [case for case in node_cases() if case.name.removeprefix("test_") in names]
    assert [check(case, tmp_path / "case.onnx") for case in cases] == [True] * len(names)
