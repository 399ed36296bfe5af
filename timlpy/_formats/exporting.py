"""What the writers of ONNX and TFLite share."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeVar

from timlpy._layers.resampling import Resized

_Writer = TypeVar("_Writer")


class Writers(dict[str, _Writer]):
    """A format's functions that write a layer, by its `_kind`."""

    def register(self, *kinds: str) -> Callable[[_Writer], _Writer]:
        def add(writer: _Writer) -> _Writer:
            self.update(dict.fromkeys(kinds, writer))
            return writer

        return add


def metadata_of(net: Any) -> dict[str, str]:
    """The classes' names, and how the network's data is read, as JSON."""
    kept = {"classes": net.classes, "table": net._table}
    return {key: json.dumps(value) for key, value in kept.items() if value is not None}


def samplings(layer: Any, shape: tuple[int, ...]) -> list[Resized]:
    """Those of a Resize layer along the rows and cols, or the steps, of an input of this shape."""
    area, settings = slice(1, 3) if len(shape) == 3 else slice(1), layer._settings
    scales = layer.resize_params.scale or (None, None)
    return [
        Resized(before, after, scale, settings.method, settings.coordinates, settings.rounding)
        for before, after, scale in zip(shape[area], layer._shape[area], scales, strict=False)
    ]
