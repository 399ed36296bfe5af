"""Import: what the shared driver needs to know of a TFLite model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.conversion import needed_for
from timlpy._formats.importing.driver import Importer, InputShape
from timlpy._formats.importing.front_ends import with_front_ends
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.simplify import simplified
from timlpy._formats.messages import listed
from timlpy._formats.tflite.conversion import TfliteConversion
from timlpy._formats.tflite.file import schema
from timlpy._formats.tflite.file.model import Model, Operator, Tensor
from timlpy._formats.tflite.file.tables import LONGEST_TEXT
from timlpy._formats.tflite.variables import find_variables
from timlpy._support.mapped import MappedFile, Spool
from timlpy.errors import FormatError

# The operators that compilers put in place of a model's own.
_COMPILED = {
    "custom edgetpu-custom-op": "an Edge TPU",
    "custom ethos-u": "an Ethos-U",
    "custom NeutronGraph": "a Neutron NPU",
    "custom DISPATCH_OP": "an NPU",
}


class TfliteImporter(Importer[int, TfliteConversion]):
    DESCRIPTION, OPERATOR = "a TFLite model", "operator"
    LONGEST_NAME = LONGEST_ADVISED_NAME = LONGEST_TEXT

    def __init__(self, path: str, spool: Spool) -> None:
        self._model = model = Model(MappedFile.at(path), spool)
        find_variables(model)
        self.operators: list[Operator] = model.operators
        self.inputs = self._ends(model.inputs, "Inputs")
        self.outputs = self._ends(model.outputs, "Outputs")

    def name_of(self, key: int) -> str:
        return self._model.tensor(key).name

    def _by_name(self, indices: Iterable[int]) -> dict[str, int]:
        """A name that is taken gets its tensor's index too."""
        named: dict[str, int] = {}
        for index in dict.fromkeys(indices):
            name = self.name_of(index)
            named[f"{name}_{index}" if name in named else name] = index
        return named

    def _ends(self, indices: Sequence[int], side: str) -> dict[str, int]:
        """The inputs or outputs in the file's order, named by the signature or else by their tensors."""
        signature, names = self._model.signature(side), defaultdict(list)
        for name, index in signature.items():
            names[index].append(name)
        named: dict[str, int] = {}
        for own, index in self._by_name(indices).items():
            spare = f"{own}_{index}" if own in signature else own
            named |= dict.fromkeys(names[index] or [spare], index)
        return named

    def computed_tensors(self) -> dict[str, int]:
        return self._by_name(index for operator in self.operators for index in operator.outputs)

    def convert(
        self, outputs: dict[str, int], input_shape: InputShape, constants: Mapping[str, Array]
    ) -> TfliteConversion:
        free = [name for name in self.inputs if name not in constants]
        shapes = self.sample_shapes(input_shape, free)
        self.require_inputs("constants", constants, self.inputs)
        needed = needed_for(outputs.values(), self.operators)
        for operator in reversed(needed):
            if device := _COMPILED.get(operator.kind):
                raise FormatError(f"this is compiled for {device}; load the file that it was compiled from")
        attempts = []
        for batch in _batches([self._model.tensor(self.inputs[name]) for name in free]):
            conversion = TfliteConversion(self._model, needed, outputs.values())
            conversion.start(self.inputs, batch, shapes, constants)
            conversion.run(needed)
            conversion.end_at(outputs)
            if not conversion.problems:
                return conversion
            attempts.append(conversion)
        return min(attempts, key=lambda each: len(each.problems))

    def finish(self, steps: list[Step], conversion: TfliteConversion) -> list[Step]:
        if not self._runs_on(steps):
            for step in steps:
                if step.kind == "LSTM":
                    step.settings["stateful"] = False
        if conversion.in_float:
            conversion.notices.append(
                f"{listed(conversion.in_float)} will run in float between conversions, "
                "so the results may differ from a device's by rounding"
            )
        if conversion.has_integer_loops:
            conversion.notices.append(
                "some operators have become a recurrent layer with the file's weights and with 16-bit gates, "
                "so the results differ from a device's, whose gates are rounded more"
            )
        return simplified(with_front_ends(steps))

    def _runs_on(self, steps: Sequence[Step]) -> bool:
        """Whether each call goes on from the last.

        Converters give every LSTM variables, even one whose user resets them before each sequence. But nobody
        resets a stream or an LSTM that takes one step a call, and a reset is for the whole model or nothing.
        Any other recurrent layer has variables only if it was stateful.
        """
        has_variables = any(
            each.states or (each.kind == "WHILE" and -1 in each.inputs) for each in self.operators
        )
        return (
            has_variables
            or bool(self._model.metadata(schema.STATEFUL))
            or any(
                step.kind == "_Past"
                or (step.kind == "LSTM" and step.settings["stateful"] and step.shape[0] == 1)
                for step in steps
            )
        )

    def metadata(self, key: str) -> bytes:
        return self._model.metadata(schema.OURS + key)


def _batches(inputs: Sequence[Tensor]) -> list[int]:
    """The file does not say which axis is the batch. It is a size that all inputs begin with, or else 1."""
    leading = {tensor.shape[0] if len(tensor.shape) > 1 else 1 for tensor in inputs}
    return [*leading, 1] if len(leading) == 1 and min(leading) > 1 else [1]
