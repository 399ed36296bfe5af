"""LiteRT and TFLite Micro, which say what a .tflite file computes."""

import numpy as np
import pytest


def _each_sample(run, x):
    """Takes an array or a list of them, for the inputs in order. Gives a list, for the outputs."""
    results = [run(samples) for samples in zip(*(x if isinstance(x, list) else [x]), strict=True)]
    return [np.concatenate(outputs) for outputs in zip(*results, strict=True)]


def open_litert(path, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
    module = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = getattr(module.OpResolverType, kernels)
    interpreter = module.Interpreter(str(path), num_threads=1, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    return interpreter


def run_litert(path, x, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES", *, reset=True):
    """`kernels` is "AUTO" for the default ones, with XNNPACK."""
    interpreter = open_litert(path, kernels)

    def run(samples):
        if reset:
            interpreter.reset_all_variables()
        for details, sample in zip(interpreter.get_input_details(), samples, strict=True):
            interpreter.set_tensor(details["index"], sample.reshape(details["shape"]))
        interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]

    return _each_sample(run, x)


def open_micro(path):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    return runtime.Interpreter.from_file(str(path), arena_size=2**24)


def run_micro(path, x, outputs=1, *, reset=True):
    interpreter = open_micro(path)

    def run(samples):
        if reset:
            interpreter.reset()
        for index, sample in enumerate(samples):
            interpreter.set_input(np.ascontiguousarray(sample[np.newaxis]), index)
        interpreter.invoke()
        return [interpreter.get_output(index).copy() for index in range(outputs)]

    return _each_sample(run, x)


def steps_apart(ours, theirs):
    assert ours.shape == theirs.shape and ours.dtype == theirs.dtype and ours.dtype.kind == "i"
    return int(abs(ours.astype(int) - theirs).max())
