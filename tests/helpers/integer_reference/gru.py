"""The integer GRU. Gates are int16, with 10 fraction bits before their activation and 15 after."""

import math

import numpy as np

from .arithmetic import dequantize, quantize, rescale, saturate, sigmoid, tanh
from .lstm import product


def _shifted(x, bits):
    """Halves go up."""
    return (x + 2**bits // 2) // 2**bits


def gru(call, x, h=None):
    """The first state is in real values."""
    options, cell, output = call.arguments, call.inner["cell"], call.output

    def gates(part, values, source):
        sums = product(call, f"weight_{part}", values, source, [2**-10], call.weights[f"bias_{part}"])
        return np.split(saturate(sums, 16), 3, axis=1)

    def shown(fine):
        return saturate(rescale(fine, cell[0] / output[0]) + output[1], call.bits)

    c = quantize(np.zeros((len(x), options["channel"])) if h is None else h, cell, 16)
    outputs = np.empty((*x.shape[:2], options["channel"]), np.int64)
    for t in range(x.shape[1])[:: -1 if options["reverse"] else 1]:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = gates("ih", x[:, t], call.inputs[0]), gates("hh", shown(c), output)
        r, z = sigmoid(x_r + h_r, 10), sigmoid(x_z + h_z, 10)
        late = _shifted(r * h_n, 13)
        if not options["reset_after"]:
            late = 4 * gates("hh", shown(_shifted(r * c, 15)), output)[2]
        n = _shifted(tanh(4 * x_n + late), 15 + round(math.log2(cell[0])))
        c = n + _shifted(z * (c - n), 15)
        outputs[:, t] = shown(c)
    call.final = {"output": dequantize(shown(c), output)}
    return outputs if options["sequence"] else shown(c)
