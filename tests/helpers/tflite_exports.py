"""Saving a network as .tflite, and what its file should then give."""

import re
import warnings

import numpy as np
import pytest

import timlpy as tl

from .draws import normal

tflite = pytest.importorskip("tflite")


def by_name(names, values):
    return values if isinstance(values, dict) else {names[0]: values}


def is_image(net, layer):
    """What layers only reshape or transpose is none, and keeps its order in the file."""
    moves = (tl.Reshape, tl.Transpose)
    if not isinstance(layer, tl.Input):
        return len(layer._shape) == 3 and not isinstance(layer, moves)
    readers, settings = [each for each in net.layers if layer.name in each.inputs], layer._arguments()
    is_prepared = layer._shape != layer._raw_shape or np.ndim(settings["mean"]) or np.ndim(settings["scale"])
    is_prepared = is_prepared or any(layer.input_params.padding)
    only_moved = readers and all(isinstance(each, moves) for each in readers)
    return len(layer._shape) == 3 and (is_prepared or not only_moved or layer.channel == 1)


def call_by_call(net, x, **options):
    """Each output by name, from one call for each sample."""
    calls = [
        by_name(
            net.outputs,
            net.predict({name: each[None] for name, each in zip(x, sample, strict=True)}, **options),
        )
        for sample in zip(*x.values(), strict=True)
    ]
    return {name: np.concatenate([call[name] for call in calls]) for name in net.outputs}


def results(net, path, x, **options):
    """The file's inputs for these samples, and what its outputs should be."""
    return in_file_layout(net, path, x, by_name(net.outputs, net.predict(x, **options)))


def shapes_of_ends(path):
    """Those of the inputs and of the outputs, by name."""
    graph = tflite.Model.GetRootAs(path.read_bytes()).Subgraphs(0)
    return [
        {each.Name().decode(): tuple(each.ShapeAsNumpy()) for each in map(graph.Tensors, indices.tolist())}
        for indices in (graph.InputsAsNumpy(), graph.OutputsAsNumpy())
    ]


def in_file_layout(net, path, x, y):
    ends = []
    for arrays, shapes in zip((x, y), shapes_of_ends(path), strict=True):
        ends.append(
            [
                each.transpose(0, 2, 3, 1) if is_image(net, net[name]) else each
                for name, each in arrays.items()
            ]
        )
        assert list(shapes) == list(arrays)
        assert list(shapes.values()) == [(1, *each.shape[1:]) for each in ends[-1]]
    return ends


def saved(net, folder):
    """The path, and whether TFLite Micro should run the file as we do."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        net.save(folder / "net.tflite")
    messages = [
        str(each.message) for each in caught if not re.search("CMSIS-NN|LiteRT lacks", str(each.message))
    ]
    assert all("TFLite Micro lacks" in each or "no integer operator" in each for each in messages)
    return folder / "net.tflite", not messages


def imported(path, x, *, reset=True, **options):
    """The file's outputs here. Without `reset`, each sample goes on from the one before."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(in float between|no output needs)")
        back = tl.load(path, threads=1)
    given = dict(zip(shapes_of_ends(path)[0], x, strict=True))
    x = {name: given[name] for name in back.inputs}
    y = by_name(back.outputs, back.predict(x, **options)) if reset else call_by_call(back, x, **options)
    return list(y.values())


def samples(net, count=3):
    rng = np.random.default_rng(3)
    return {name: normal(rng, count, *net[name]._raw_shape) for name in net.inputs}


def wholly_int8(net, x):
    return net.quantize(x, tolerance=None)


def versions(path):
    model = tflite.Model.GetRootAs(path.read_bytes())
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    return {tflite.opcode2name(code.BuiltinCode()): code.Version() for code in codes}


def operators(path):
    model = tflite.Model.GetRootAs(path.read_bytes())
    graph = model.Subgraphs(0)
    codes = [model.OperatorCodes(graph.Operators(at).OpcodeIndex()) for at in range(graph.OperatorsLength())]
    return " ".join(tflite.opcode2name(code.BuiltinCode()) for code in codes)


def tensor_types(path):
    """By the tensors' names."""
    graph = tflite.Model.GetRootAs(path.read_bytes()).Subgraphs(0)
    names = {code: name for name, code in vars(tflite.TensorType).items()}
    return {
        each.Name().decode(): names[each.Type()] for each in map(graph.Tensors, range(graph.TensorsLength()))
    }


def formats(net):
    """Those of the maps and the weights of each layer that multiplies by a matrix."""
    products = (layer._quantized for layer in net.layers if layer._traits.mixes_channels)
    return [(each.element.name, each.weight_element.name) for each in products]
