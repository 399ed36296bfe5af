"""The integer RNN. Its int16 sums have 10 fraction bits, or before a ReLU 8 times the output's range."""

import numpy as np

from .arithmetic import dequantize, quantize, rescale, saturate, sigmoid, tanh
from .lstm import product


def rnn(call, x, h=None):
    """The first state is in real values."""
    options, output = call.arguments, call.output
    squash = {"tanh": tanh, "sigmoid": sigmoid}.get(options["activation"])
    scale = 2**-10 if squash else 8 * output[0] * 2.0 ** (call.bits - 16)

    def part(name, values, source):
        sums = product(call, f"weight_{name}", values, source, [scale], call.weights[f"bias_{name}"])
        return saturate(sums, 16)

    h = quantize(np.zeros((len(x), options["channel"])) if h is None else h, output, call.bits)
    outputs = np.empty((*x.shape[:2], options["channel"]), np.int64)
    for t in range(x.shape[1])[:: -1 if options["reverse"] else 1]:
        sums = saturate(part("ih", x[:, t], call.inputs[0]) + part("hh", h, output), 16)
        fine, step = (squash(sums, 10), 2**-15) if squash else (np.maximum(sums, 0), scale)
        outputs[:, t] = h = saturate(rescale(fine, step / output[0]) + output[1], call.bits)
    call.final = {"output": dequantize(h, output)}
    return outputs if options["sequence"] else h
