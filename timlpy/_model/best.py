"""What `fit(patience=)` remembers between epochs."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.known import KnownValues, read_rows
from timlpy._layers.weights import Parameter
from timlpy._support.mapped import Spool
from timlpy.layers import Layer


class Best(NamedTuple):
    """The least validation loss so far, the epochs since then, and that epoch's weights, which lie on disk.

    Until some epoch has had a finite loss, there are no weights.
    """

    loss: float = math.inf
    wait: int = 0
    weights: Mapping[str, NDArray[Any]] = {}  # by state_dict key

    def after(self, loss: float, layers: Sequence[Layer]) -> Best:
        """The same, after one more epoch that ended with this loss and these layers' weights."""
        if not loss < self.loss:
            return self._replace(wait=self.wait + 1)
        weights = {}
        with closing(Spool()) as spool:
            for key, parameter in changeable(layers).items():
                values = spool.keep(functools.partial(read_rows, parameter), parameter.count, np.float32)
                weights[key] = values.reshape(parameter.shape)
        return Best(loss, 0, weights)

    def restore(self, parameters: Mapping[str, Parameter]) -> None:
        """Puts the weights back."""
        for key, values in self.weights.items():
            KnownValues(values)(parameters[key].packing, parameters[key].storage)


def changeable(layers: Sequence[Layer]) -> dict[str, Parameter]:
    """All but int8 layers' tensors. Frozen ones count, as a callback may thaw them."""
    return {
        f"{layer.name}.{key}": parameter
        for layer in layers
        if not layer._quantized
        for key, parameter in layer._parameters.items()
    }
