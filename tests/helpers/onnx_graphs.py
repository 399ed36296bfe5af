"""Small ONNX models written node by node, and ONNX Runtime as their reference."""

import numpy as np
import pytest

import timlpy as tl

from .compare import assert_small, tensor_errors
from .draws import normal

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


class Graph:
    """`graph.Relu(x)` adds a node and names its output. Inputs that are not names become initializers."""

    def __init__(self, *shape, opset=17, dtype=np.float32):
        self.opset, self.nodes, self.initializers = opset, [], []
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs = [onnx.helper.make_tensor_value_info("x", kind, shape)]
        self.rng = np.random.default_rng(0)

    def input(self, name, *shape, dtype=np.float32):
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(onnx.helper.make_tensor_value_info(name, kind, shape))
        return name

    def weights(self, *shape):
        return normal(self.rng, *shape) / np.float32(max(shape, default=1) ** 0.5)

    def _named(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.initializers.append(onnx.numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [f"{op.lower()}{len(self.nodes)}:{index}" for index in range(outputs)]
            self.nodes.append(onnx.helper.make_node(op, list(map(self._named, inputs)), names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def model(self, *outputs):
        outputs = outputs or self.nodes[-1].output[:1]
        described = [onnx.helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = onnx.helper.make_graph(self.nodes, "test", self.inputs, described, self.initializers)
        return onnx.helper.make_model(
            graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", self.opset)]
        )

    def save(self, folder, *outputs):
        path = folder / "model.onnx"
        path.write_bytes(self.model(*outputs).SerializeToString())
        return path


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def run(path, x):
    """ONNX Runtime's outputs by name. An array takes as many calls as a fixed batch size makes necessary."""
    session = session_of(path)
    if isinstance(x, dict):
        return dict(zip((output.name for output in session.get_outputs()), session.run(None, x), strict=True))
    (source,) = session.get_inputs()
    size = source.shape[0] if isinstance(source.shape[0], int) else len(x)
    calls = [session.run(None, {source.name: x[start : start + size]}) for start in range(0, len(x), size)]
    results = map(np.concatenate, zip(*calls, strict=True))
    return dict(zip((output.name for output in session.get_outputs()), results, strict=True))


def predictions(net, x):
    result = net.predict(x)
    return result if isinstance(result, dict) else {net.outputs[0]: result}


def assert_imports(path, x=None, **options):
    """Load a model, hold its named outputs against ONNX Runtime's, and return the network."""
    net = tl.load(path, threads=1, **options)
    if x is None:
        x = normal(np.random.default_rng(1), 6, *net.layers[0]._raw_shape)
    assert_small(tensor_errors(predictions(net, x), run(path, x)), what=str(path))
    return net


def kinds(net):
    """The layers after the Input, as one text."""
    return " ".join(type(layer).__name__ for layer in net.layers[1:])
