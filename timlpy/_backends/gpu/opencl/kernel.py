"""Sets a kernel's arguments, as the parameter macros of prelude.cl spell them out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from timlpy._backends.gpu.arguments import floats, ints, plain_map, words_of
from timlpy._backends.gpu.opencl.devices import Device, pyopencl
from timlpy._backends.gpu.sources import declarations
from timlpy._ir import View
from timlpy._support.sizes import round_up

_POINTER_BYTES = 8


class Argument(NamedTuple):
    value: Any
    nbytes: int = _POINTER_BYTES
    alignment: int = _POINTER_BYTES


class OpenclKernel:
    """Meets `driver.Kernel`. Its launch is what clEnqueueNDRangeKernel takes."""

    def __init__(self, device: Device, program: Any, name: str) -> None:
        self._cl, self._device, self._name = pyopencl(), device, name
        self._kernel = self._cl.Kernel(program, name)
        self.parameters = [parameter.name for parameter in declarations()[name].parameters]

    @property
    def largest_group(self) -> int:
        return self._ask(self._cl.kernel_work_group_info.WORK_GROUP_SIZE)

    @property
    def local_bytes(self) -> int:
        return self._ask(self._cl.kernel_work_group_info.LOCAL_MEM_SIZE)

    def bind(self, arguments: Mapping[str, Any], groups: tuple[int, ...], items: int) -> tuple[Any, ...]:
        parameters, device, end = declarations()[self._name].parameters, self._device, 0
        packed = [each for kind, name in parameters for each in self._packed(kind, arguments[name])]
        for argument in packed:
            end = round_up(end, argument.alignment) + argument.nbytes
        if end > device._argument_bytes:
            raise RuntimeError(
                f"{device.name} allows a kernel {device._argument_bytes} bytes of arguments, but "
                f"{self._name} takes {end}; use another device, or device='cpu'"
            )
        for index, argument in enumerate(packed):
            self._kernel.set_arg(index, argument.value)
        return self._kernel, (groups[0] * items, *groups[1:]), (items, *(1 for _ in groups[1:]))

    def _ask(self, query: int) -> int:
        return int(self._kernel.get_work_group_info(query, self._device._handle))

    def _packed(self, kind: str, value: Any) -> Iterator[Argument]:
        if kind in ("MAP", "ARRAY"):
            value = plain_map(value, self._name)
            yield _pointer(value)
            yield _struct(ints(*words_of(value)[: 2 if kind == "ARRAY" else None]))
        elif kind in ("SOURCE", "SINK"):
            view, *arrays, low, high = value or (None, None, None, None, 0, 0)
            yield from self._packed("MAP", view)
            for array in arrays:
                yield from self._packed("ARRAY", array)
            yield from (_struct(floats(low)), _struct(floats(high)))
        elif kind == "storage":
            yield _pointer(value)
        elif kind == "BOARD":
            yield Argument(self._cl.LocalMemory(4 * value))
        elif kind in ("int", "flag", "float"):
            yield _struct((floats if kind == "float" else ints)(value or 0))
        elif kind in ("int2", "int4", "float2", "float4"):
            yield Argument(value, len(value), len(value))
        else:
            yield _struct(value)


def _pointer(view: View | None) -> Argument:
    return Argument(view.buffer.owner if view else None)


def _struct(words: bytes) -> Argument:
    return Argument(words, len(words), 4)
