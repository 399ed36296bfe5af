"""Where a file's weights go: into the network's memory, or to disk if its budget can't hold them."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.known import KnownValues
from timlpy._layers.weights import Parameter
from timlpy._support.mapped import Spool, is_uniform


def exceeds_budget(net: Any) -> bool:
    """Whether the weights alone are more than the network may allocate."""
    stored = sum(parameter.nbytes for layer in net.layers for parameter in layer._parameters.values())
    return net.memory_budget is not None and stored > net.memory_budget


def give_arrays(net: Any, arrays: Mapping[Parameter, NDArray[Any]]) -> None:
    """Give a network that has not run yet these values. Nothing refers to `arrays` afterwards."""
    uniform = sum(values.size for values in arrays.values() if is_uniform(values))
    is_outline = 2 * uniform > sum(values.size for values in arrays.values())  # good for forecasts only
    waits = is_outline or exceeds_budget(net)
    with contextlib.closing(Spool()) as spool:
        for parameter, values in arrays.items():
            parameter.untrained = False
            if not parameter.allocated and (waits or is_uniform(values)):
                KnownValues(
                    spool.copy(values, np.float32 if values.dtype.kind == "f" else values.dtype)
                ).defer(parameter)
            else:
                KnownValues(values).write(parameter)
