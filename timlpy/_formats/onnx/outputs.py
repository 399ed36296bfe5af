"""A model's outputs, and the tensors at which one that is refused could be cut."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.ends import output_step
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.problems import Lost
from timlpy._formats.importing.tensors.views import Pending, TensorView
from timlpy._formats.messages import listed, plain
from timlpy._formats.onnx.conversion import MEASURING, Conversion
from timlpy._formats.onnx.file.order import reads
from timlpy._formats.onnx.quantized.quantized_tensors import QuantizedTensor, uint8_notices
from timlpy.errors import FormatError


def chosen(graph: onnx.GraphProto, wanted: Sequence[str] | None) -> list[str]:
    own = [output.name for output in graph.output]
    known = {name for node in graph.node for name in node.output}.union(own)
    for name in wanted or ():
        if name not in known:
            raise FormatError(
                f"outputs names {name!r}, which no node gives; expected a tensor's name, "
                f"such as the model's own {listed((repr(plain(name)) for name in own), most=20)}"
            )
    return list(wanted or own)


def steps_of(conversion: Conversion, names: Sequence[str], notices: list[str]) -> dict[str, Step]:
    """The outputs that work. The others are noted as problems."""
    steps = {}
    for name in names:
        try:
            if step := _step(conversion, name, notices):
                steps[name] = step
        except Unsupported as error:
            conversion.note(f"output: {error}", name)
    return steps


def _step(conversion: Conversion, name: str, notices: list[str]) -> Step | None:
    y = conversion.lookup(name, "the model's output")
    if isinstance(y, Lost):
        return None
    if isinstance(y, QuantizedTensor):
        notices += uint8_notices(f"output {name!r}", y.code.dtype)
        y = y.source
    if isinstance(y, Pending):
        y = y.force(conversion.storage)
    if not isinstance(y, TensorView):
        raise Unsupported("a constant; expected it to come from the model's input")
    return output_step(y, name, notices)


def last_that_work(conversion: Conversion, graph: onnx.GraphProto, names: Sequence[str]) -> list[str]:
    """On each path back from these outputs, the first tensor that could be an output itself."""
    producers = {name: node for node in graph.node for name in node.output}
    seen, found, waiting = set(), [], list(reversed(names))
    while waiting:
        name = waiting.pop()
        if name in seen or name not in producers or producers[name].op_type in MEASURING:
            continue
        seen.add(name)
        if _works(conversion, name):
            found.append(name)
        else:
            waiting += reversed(reads(producers[name]))
    return found


def _works(conversion: Conversion, name: str) -> bool:
    try:
        return name not in conversion.integers and _step(conversion, name, []) is not None
    except (Unsupported, FormatError):
        return False
