"""A request that can be planned again later, and with changes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from timlpy._compiler.request import Request
from timlpy._model.connect import connect
from timlpy._numbers.formats import FLOAT16
from timlpy.errors import MemoryBudgetError
from timlpy.layers import Input

Planner = Callable[[Request, int], object]  # plans within a budget, or raises MemoryBudgetError


class Outline:
    """It has the layers as they are frozen now, and keeps none of their weights alive."""

    def __init__(self, request: Request, planner: Planner) -> None:
        self._planner = planner
        # An Input has no weights, and its copy would copy a mean image.
        self._layers = [each if isinstance(each, Input) else each._detached_copy() for each in request.layers]
        self._shared, self._layers_batch = request.layers[0]._shared, request.layers[0].max_batch_size
        self.request = request.over(tuple(self._layers))

    def least_budget(self, *, frozen: Collection[str] = (), **changes: Any) -> int:
        """With these fields of the request changed, and these layers frozen as well."""
        request = replace(self.request, **changes)
        settings: dict[str, Any] = {
            "max_batch_size": changes.get("batch", self._layers_batch),
            "dtype": "float16" if request.element == FLOAT16 else "float32",
            "seed": 0,
        }
        layers = connect([layer._detached_copy() for layer in self._layers], **settings)
        if self._shared:
            layers = connect(layers, share=True, **settings)
        for layer in layers:
            layer.trainable = layer.trainable and layer.name not in frozen
        try:
            self._planner(request.over(layers), 1)
        except MemoryBudgetError as error:
            return error.minimum
        return 1
