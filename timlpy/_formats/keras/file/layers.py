"""A model's description as a tree of layers. It is only data: no class or function is looked up."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from timlpy._formats.importing.allowance import Array
from timlpy._formats.limits import MAX_NESTING
from timlpy._formats.messages import plain
from timlpy.errors import FormatError

MAX_LAYERS = 5_000  # and as many calls of them
MODELS = ("Sequential", "Functional", "Model")
# Keras 3 has a layer and a function by each of these names, and only the layer says whether it trains.
_ALSO_FUNCTIONS = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate", "Dot")
_PACKAGES = ("keras", "tf_keras", "tensorflow")


class Version(NamedTuple):
    major: int
    minor: int
    text: str

    @classmethod
    def of(cls, text: str) -> Version:
        found = re.match(r"([23])\.(\d{1,4})", text)
        if not found:
            raise FormatError(f"it was saved by Keras {plain(text)}; expected Keras 2 or 3")
        return cls(int(found[1]), int(found[2]), text)


@dataclass(eq=False, repr=False)
class KerasLayer:
    kind: str  # its class; "custom X" for one that is not Keras's, and "ops.X" for a function of tensors
    name: str
    config: dict[str, Any]
    entry: dict[str, Any]  # what holds the config, and the calls
    parts: list[KerasLayer] = field(default_factory=list)  # a model's layers, or those that a wrapper wraps
    twin: KerasLayer | None = None  # an earlier one that is described alike, and so may be the same layer
    weights: dict[str, Array] = field(default_factory=dict)
    fault: str = ""  # why it has no weights
    derived: dict[object, Array] = field(default_factory=dict)  # rearranged weights, which its calls share

    @property
    def trainable(self) -> bool:
        return bool(self.config.get("trainable", True))

    def family(self) -> Iterator[KerasLayer]:
        yield self
        for part in self.parts:
            yield from part.family()


def plain_value(entry: dict[str, Any]) -> Any:
    """A JSON object, or the numbers or the tuple that it stands for."""
    entry.pop("shared_object_id", None)  # so that two descriptions of one layer are equal
    kind = entry.get("class_name")
    if kind in ("__tuple__", "TensorShape") and "items" in entry:
        return entry["items"]
    if kind in ("__tuple__", "__numpy__", "__tensor__"):
        return entry["config"]["value"]
    return entry["value"] if entry.get("type") == "ndarray" else entry


def is_from_keras(entry: dict[str, Any]) -> bool:
    """HDF5 files name no modules."""
    return str(entry.get("module", "keras")).partition(".")[0] in _PACKAGES


class LayerTree:
    def __init__(self, entry: dict[str, Any]) -> None:
        self._count = 0
        self._firsts: dict[tuple[str, str], KerasLayer] = {}
        self.model = self._layer(entry, 0)
        if self.model.kind not in MODELS:
            raise FormatError(
                f"the model is of the class {plain(entry['class_name'])!r}, whose code is never run; "
                "expected a Sequential or a Functional model"
            )

    def _layer(self, entry: dict[str, Any], depth: int) -> KerasLayer:
        self._count += 1
        if self._count > MAX_LAYERS:
            raise FormatError(f"it has more layers than the limit of {MAX_LAYERS:,}")
        if depth > MAX_NESTING:
            raise FormatError(f"its models nest deeper than the limit of {MAX_NESTING}")
        config = entry["config"]
        if isinstance(config, list):  # a Sequential before Keras 2.2.3
            config = {"layers": config}
        if not isinstance(config, dict):
            raise TypeError(f"a layer's config is {config!r:.50}")
        name = str(entry.get("name") or config.get("name", ""))
        layer = KerasLayer(_kind(entry, config), name, config, entry)
        if layer.kind == "RNN":
            _take_in_cell(layer)
        layer.parts = [self._layer(part, depth + 1) for part in _parts(layer)]
        first = self._firsts.setdefault((layer.kind, name), layer)
        if first is not layer and first.config == layer.config:
            layer.twin = first
        return layer


def _kind(entry: dict[str, Any], config: dict[str, Any]) -> str:
    kind = str(entry["class_name"])
    if not is_from_keras(entry):
        return f"custom {kind}"
    if kind == "TFOpLambda":
        return f"tf.{config['function']}"
    return f"ops.{kind}" if kind in _ALSO_FUNCTIONS and "trainable" not in config else kind


def _take_in_cell(layer: KerasLayer) -> None:
    """An RNN around one of Keras's own cells is the layer of that cell's name."""
    config = dict(layer.config)
    cell = config.pop("cell")
    if is_from_keras(cell) and cell["class_name"] in ("LSTMCell", "GRUCell", "SimpleRNNCell"):
        trainable = layer.trainable and cell["config"].get("trainable", True)
        layer.kind = cell["class_name"].removesuffix("Cell")
        layer.config = cell["config"] | config | {"trainable": trainable}


def _parts(layer: KerasLayer) -> list[dict[str, Any]]:
    if layer.kind in MODELS:
        return list(layer.config["layers"])
    if layer.kind == "TimeDistributed":
        return [layer.config["layer"]]
    if layer.kind != "Bidirectional":
        return []
    forward = layer.config["layer"]
    turned = forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}
    return [forward, layer.config.get("backward_layer") or forward | {"config": turned}]
