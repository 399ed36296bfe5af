"""Saving a network as .tflite, and what its file should then give."""

import warnings

import numpy as np
import pytest

import timlpy as tl

from .draws import normal
from .tflite_runtimes import open_litert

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


def in_file_layout(net, path, x, y):
    interpreter = open_litert(path)
    ends = []
    for arrays, details in ((x, interpreter.get_input_details()), (y, interpreter.get_output_details())):
        ends.append(
            [
                each.transpose(0, 2, 3, 1) if is_image(net, net[name]) else each
                for name, each in arrays.items()
            ]
        )
        assert [each["name"] for each in details] == list(arrays)
        assert [tuple(each["shape"]) for each in details] == [(1, *each.shape[1:]) for each in ends[-1]]
    return ends


def saved(net, folder):
    """The path, and whether TFLite Micro should run the file as we do."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        net.save(folder / "net.tflite")
    messages = [str(each.message) for each in caught if "CMSIS-NN" not in str(each.message)]
    assert all("TFLite Micro lacks" in each or "no int8 operator" in each for each in messages)
    return folder / "net.tflite", not messages


def imported(path, x, *, reset=True, **options):
    """The file's outputs here. Without `reset`, each sample goes on from the one before."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(in float between|no output needs)")
        back = tl.load(path, threads=1)
    given = dict(zip((each["name"] for each in open_litert(path).get_input_details()), x, strict=True))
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
