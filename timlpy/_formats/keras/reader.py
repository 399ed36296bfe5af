"""Import: what the shared driver needs to know of a Keras model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.conversion import needed_for
from timlpy._formats.importing.driver import Importer, InputShape
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.simplify import simplified
from timlpy._formats.keras.compiled import options_of
from timlpy._formats.keras.conversion import KerasConversion
from timlpy._formats.keras.file.calls import Call
from timlpy._formats.keras.file.model import Model
from timlpy._formats.messages import listed, plain
from timlpy._support.mapped import Spool


class KerasImporter(Importer[str, KerasConversion]):
    DESCRIPTION, OPERATOR = "a Keras model", "layer"

    def __init__(self, path: str, spool: Spool) -> None:
        self._model = Model(path, spool)
        self.operators: list[Call] = self._model.graph.calls
        self.inputs, self.outputs = self._model.graph.inputs, self._model.graph.outputs

    def computed_tensors(self) -> dict[str, str]:
        return self._model.graph.named

    def convert(
        self, outputs: dict[str, str], input_shape: InputShape, constants: Mapping[str, Array]
    ) -> KerasConversion:
        shapes = self.sample_shapes(input_shape, list(self.inputs))
        needed = needed_for(outputs.values(), self.operators)
        conversion = KerasConversion(self._model)
        conversion.start(shapes, needed, outputs.values())
        conversion.run(needed)
        conversion.end_at(outputs)
        return conversion

    def finish(self, steps: list[Step], conversion: KerasConversion) -> list[Step]:
        for warning, names in conversion.notes.items():
            conversion.notices.append(f"{listed((repr(plain(name)) for name in names), most=5)}: {warning}")
        steps = simplified(steps)
        # An output has its Keras layer's name, which the Linear before its activation then gives up.
        for step in steps[: -len(conversion.outputs)]:
            if step.name in conversion.outputs and step.kind != "Input":
                step.name += f"/{step.kind.lower()}"
        return steps

    def options(self, ends: Sequence[Step], chosen: Collection[str], notices: list[str]) -> dict[str, Any]:
        return options_of(self._model.compiled, list(self.outputs), ends, chosen, notices)
