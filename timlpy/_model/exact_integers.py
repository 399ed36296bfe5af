"""A float network that is only a MicroFrontend computes in integers, so it becomes int8 with no samples."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from timlpy._layers.integers import Quantized
from timlpy._model.connect import connect
from timlpy._numbers.formats import INT16, Quantization
from timlpy._numbers.micro_frontend import COUNTS, FEATURES
from timlpy.layers import Input, Layer, MicroFrontend


def in_integers(layers: Sequence[Layer]) -> Sequence[Layer]:
    """Live layers with the same results, which are integer ones if these are such a network."""
    computing = [layer for layer in layers if not _changes_no_count(layer)]
    is_in_a_row = all(later.inputs == (earlier.name,) for earlier, later in itertools.pairwise(layers))
    is_float = not any(layer._quantized for layer in layers)
    if not (is_in_a_row and is_float and len(computing) == 1 and isinstance(computing[0], MicroFrontend)):
        return layers
    twins, taken = [], Quantization(1 / layers[0]._settings.scale, 0)
    for index, layer in enumerate(layers):
        given = COUNTS if index < layers.index(computing[0]) else FEATURES
        twin = layer._detached_copy()
        twin._quantize(Quantized(given, (taken,), element=INT16).described())
        twins.append(twin)
        taken = given
    return connect(twins, max_batch_size=1, dtype="int8", seed=0)


def _changes_no_count(layer: Layer) -> bool:
    """Whether it only moves values, adds zeros, or as an Input scales them by a power of two."""
    settings = layer._settings
    if isinstance(layer, Input):
        return (
            not np.any(settings.mean)
            and np.ndim(settings.scale) == 0
            and math.frexp(settings.scale)[0] == 0.5
        )
    if layer._kind in ("pad", "past"):
        return bool(settings.value == 0)
    return layer._kind in ("reshape", "transpose", "slice")
