"""From a file that holds a graph of tensors and ops to a network. A format is a subclass of `Importer`."""

from __future__ import annotations

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.conversion import Conversion, FileOperator
from timlpy._formats.importing.graph import Shape, Step, give_weights, to_layers
from timlpy._formats.importing.simplify import leading_to, name_steps
from timlpy._formats.limits import checked_size
from timlpy._formats.messages import blamed_on, listed, plain
from timlpy._formats.timl.description import checked_table
from timlpy._support.mapped import RESIDENT_BYTES, Spool
from timlpy._support.text import printable
from timlpy.errors import FormatError

_Key = TypeVar("_Key", bound=Hashable)
_Conversion = TypeVar("_Conversion", bound=Conversion[Any, Any])

# One sample, in the file's order of axes, or one for each input that it names.
InputShape = Shape | Mapping[str, Shape] | None


class Importer(ABC, Generic[_Key, _Conversion]):
    """One open file. Its tensors go by keys, which are names or indices."""

    DESCRIPTION: str  # reads like "an ONNX model"
    OPERATOR: str  # the format's word for one
    MOST_BYTES: int | None = None
    LONGEST_NAME = 100  # in an error's list of inputs or outputs
    LONGEST_ADVISED_NAME = 300  # in the `outputs=` that an error advises
    FINDS_TIES = False  # or else the weights that are the same bytes of the file are tied

    operators: Sequence[FileOperator]  # each after those that it reads
    inputs: dict[str, _Key]  # those that a caller must give, or else fix with `constants=`
    outputs: dict[str, _Key]

    @abstractmethod
    def __init__(self, path: str, spool: Spool) -> None:
        """Open the file, and set the three attributes above."""

    @abstractmethod
    def computed_tensors(self) -> dict[str, _Key]:
        """Those that `outputs=` may name."""

    def name_of(self, key: _Key) -> Any:
        return key

    @abstractmethod
    def convert(
        self, outputs: dict[str, _Key], input_shape: InputShape, constants: Mapping[str, Array]
    ) -> _Conversion:
        """The best pass from the inputs to these outputs, with whatever problems it has."""

    @abstractmethod
    def finish(self, steps: list[Step], conversion: _Conversion) -> list[Step]:
        """From all the steps that lead to the outputs to those that become layers."""

    def metadata(self, key: str) -> str | bytes:
        """An entry of `exporting.metadata_of`, if we wrote it into the file."""
        return ""

    def options(self, ends: Sequence[Step], chosen: Collection[str], notices: list[str]) -> dict[str, Any]:
        """Those for training that the file holds, for these outputs. The caller has `chosen` others."""
        return {}

    @classmethod
    def read(
        cls,
        path: str,
        build: Callable[..., Any],
        *,
        input_shape: InputShape,
        outputs: Sequence[str] | None,
        constants: Mapping[str, Array],
        stateful: bool | None,
        chosen: Collection[str] = (),
    ) -> tuple[Any, list[str]]:
        """The network that `build(layers, options)` makes of a file, and the warnings for its user."""
        checked_size(path, cls.MOST_BYTES, cls.DESCRIPTION)
        try:
            with contextlib.closing(Spool(RESIDENT_BYTES)) as spool:
                importer = cls(path, spool)
                steps, notices = importer._steps(input_shape, outputs, constants, stateful)
                options = importer.options(steps[-len(outputs or importer.outputs) :], chosen, notices)
                keeps_output = not outputs or outputs[0] == next(iter(importer.outputs))
                classes = _parsed(importer.metadata("classes"), list) if keeps_output else None
                table = _parsed(importer.metadata("table"), dict)
        except (FormatError, Unsupported) as error:
            raise FormatError(f"{path}: {printable(str(error))}") from None
        layers = to_layers(steps, path, knows_ties=cls.FINDS_TIES)
        net = build(layers, options | {"dtype": "int8"} if any(step.quantized for step in steps) else options)
        give_weights(net, steps, path)
        with blamed_on(path):
            net.classes = classes if all(isinstance(name, str) for name in classes or ()) else None
            net._table = checked_table(table) if table else None
        return net, [f"{path}: {notice}" for notice in notices]

    def _steps(
        self,
        input_shape: InputShape,
        wanted: Sequence[str] | None,
        constants: Mapping[str, Array],
        stateful: bool | None,
    ) -> tuple[list[Step], list[str]]:
        outputs = self._chosen(wanted) if wanted else self.outputs
        conversion = self.convert(outputs, input_shape, constants)
        if conversion.problems:
            raise FormatError(self._refusal(conversion, outputs))
        if stateful and conversion.unrolled:
            raise FormatError(
                f"stateful=True does not go with the unrolled {self._shown(conversion.unrolled)}"
            )
        steps = self.finish(leading_to(conversion.outputs), conversion)
        name_steps(steps, len(outputs))
        used = {step.name for step in steps if step.kind == "Input"}.union(outputs, constants)
        if not wanted and (unused := [name for name in self.inputs if name not in used]):
            conversion.notices.append(
                f"no output needs the values of {listed(map(repr, unused))}; leave them out"
            )
        return steps, conversion.notices

    def _chosen(self, wanted: Sequence[str]) -> dict[str, _Key]:
        known = self.computed_tensors() | self.outputs
        for name in wanted:
            if name not in known:
                raise FormatError(
                    f"outputs names {name!r}, which no {self.OPERATOR} gives; expected a tensor's name, "
                    f"such as the model's own {self._shown(self.outputs)}"
                )
        return {name: known[name] for name in wanted}

    def _refusal(self, conversion: _Conversion, outputs: dict[str, _Key]) -> str:
        report = conversion.report()
        cut = [self.name_of(key) for key in conversion.last_that_work(outputs.values(), self.operators)]
        if cut and cut != list(outputs):
            shown = listed(repr(plain(name, self.LONGEST_ADVISED_NAME)) for name in cut)
            report += f". To load what comes before, pass outputs=[{shown}]"
        return report

    def _shown(self, names: Iterable[str]) -> str:
        return listed((repr(plain(name, self.LONGEST_NAME)) for name in names), most=20)

    def require_inputs(self, argument: str, names: Iterable[str], known: Collection[str]) -> None:
        for name in names:
            if name not in known:
                raise FormatError(f"{argument} names {name!r}; the model's inputs are {self._shown(known)}")

    def sample_shapes(self, given: InputShape, free: Sequence[str]) -> Mapping[str, Shape]:
        """`input_shape` by the inputs' names. A lone shape is that of the one input that is `free`."""
        if isinstance(given, Mapping):
            self.require_inputs("input_shape", given, self.inputs)
            return given
        if given and len(free) != 1:
            raise FormatError(
                f"input_shape is {given}; expected a dict, as the inputs are {self._shown(free)}"
            )
        return {free[0]: given} if given else {}


def _parsed(text: str | bytes, expected: type) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, expected) else None
