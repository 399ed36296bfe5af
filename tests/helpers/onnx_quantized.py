"""Quantised ONNX models: made by ONNX Runtime's quantiser, and held against it one rounding at a time."""

import warnings

import numpy as np

import timlpy as tl

from .onnx_graphs import onnx, predictions, session_of


def quantize(source, target, x, **options):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        feeds = iter([{session_of(source).get_inputs()[0].name: sample[None]} for sample in x])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(str(source), str(target), Samples(), **options)
    return target


def _rounds(node):
    return node.op_type.startswith("QLinear") or node.op_type in ("QuantizeLinear", "QGemm")


def _described(name, values):
    kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    return onnx.helper.make_tensor_value_info(name, kind, values.shape)


def _pieces(model, values):
    """A model for each node that rounds. Its inputs are the integers of the roundings before."""
    graph = model.graph
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    computed = {graph.input[0].name}
    for node in graph.node:
        computed.update(node.output if computed.intersection(node.input) else ())
    starts = computed.intersection(values)
    for last in (node.output[0] for node in graph.node if node.output[0] in starts):
        kept, read, waiting = set(), set(), [last]
        while waiting:
            node = graph.node[index := makers[waiting.pop()]]
            kept.add(index)
            waiting += {name for name in node.input if name in makers} - starts - read
            read.update(node.input)
        piece = onnx.helper.make_graph(
            [graph.node[index] for index in sorted(kept)],
            last,
            [_described(name, values[name]) for name in sorted(read & starts)],
            [_described(last, values[last])],
            [tensor for tensor in graph.initializer if tensor.name in read],
        )
        yield onnx.helper.make_model(piece, ir_version=model.ir_version, opset_imports=model.opset_import)


def signed(values):
    return (values.astype(int) - 128).astype(np.int8) if values.dtype == np.uint8 else values


def steps_apart(path, x, folder):
    """By tensor, how far our integers are from ONNX Runtime's, when both start from its last ones."""
    model, piece_path = onnx.load(path), folder / "piece.onnx"
    del model.graph.output[:]
    names = [node.output[0] for node in model.graph.node if _rounds(node)]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    onnx.save(model, piece_path)
    values = {model.graph.input[0].name: x}
    values |= dict(zip(names, session_of(piece_path).run(names, values), strict=True))
    apart = {}
    for piece in _pieces(model, values):
        onnx.save(piece, piece_path)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* is uint8|.* has samples of shape")
            net = tl.load(piece_path, threads=1, max_batch_size=len(x))
        given = {
            name: real(net[name], values[name]).reshape(-1, *net[name]._raw_shape) for name in net.inputs
        }
        ((name, actual),) = predictions(net, given).items()
        expected = real(net[name], values[name]).reshape(actual.shape)
        apart[name] = np.rint(abs(actual - expected) / net[name].quantization.scale)
    return apart


def real(layer, values):
    """What the integers of an input or an output stand for."""
    if values.dtype.kind == "f" or not layer.quantization:
        return values
    return layer.quantization.scale * (signed(values).astype(np.float32) - layer.quantization.zero_point)
