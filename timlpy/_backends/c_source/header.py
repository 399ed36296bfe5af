"""NAME.h: the sizes, the tensors' axes, and the functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.text import TYPES, harmless, real
from timlpy._compiler.ports import Port
from timlpy._support.checks import format_shape

_AXES = {0: "", 1: "", 2: " as (step, feature)", 3: " in Python's order"}

_INFERENCE = """
/* Call this first. The arena has {NAME}_ARENA_BYTES, at a multiple of {NAME}_ARENA_ALIGNMENT. */
void {name}_init(void *arena);

/* Forgets the state of recurrent layers and streams. */
void {name}_reset(void *arena);

/* Fill every input before each call that reads it: its bytes are reused. NULL if there is no such input. */
void *{name}_input(void *arena, int index);

/* Predicts one sample. */
void {name}_run(void *arena);

/* Read an output before filling an input again. NULL if there is no such output. */
const void *{name}_output(void *arena, int index);
"""

_TRAINING = """
/* Fill each loss's targets before each update. NULL if there is no such loss. */
void *{name}_target(void *arena, int index);

/* Makes one update from the first `samples` of the inputs and targets, and returns their mean loss.
 * A loss that is not finite changes nothing. A wrong count, label or learning rate gives NaN. */
float {name}_train(void *arena, int samples, float lr);

/* The {NAME}_LEARNED_BYTES to store: the weights, the running statistics and the optimiser's state. */
const void *{name}_learned(void *arena);

/* Takes stored bytes back, and returns 0; or returns -1 for another model's, and changes nothing. */
int {name}_restore(void *arena, const void *learned);
"""


def header_text(export: Export, name: str, classes: Sequence[str] | None) -> str:
    request, ports, upper = export.plan.request, export.graphs["run"].ports, name.upper()
    assert request.target
    sizes = {"ARENA_BYTES": export.working, "ARENA_ALIGNMENT": request.alignment}
    if request.training:
        sizes |= {"MAX_BATCH_SIZE": request.batch, "LEARNED_BYTES": export.learned.nbytes}
    lines = [
        f"/* A network that timlpy wrote for the target {request.target.name}. It needs only {name}.c.",
        f" * Its weights and tables take {export.read_only:,} bytes of flash. */",
        f"#ifndef {upper}_TIMLPY_H\n#define {upper}_TIMLPY_H\n\n#include <stdint.h>\n",
        *(f"#define {upper}_{key} {value}" for key, value in sizes.items()),
    ]
    if request.training:
        lines.append(
            "\n/* A count is one sample's. The inputs and the targets have room for a whole batch. */"
        )
    for role, each in ("input", ports.inputs), ("output", ports.outputs), ("target", ports.targets):
        for index, port in enumerate(each):
            lines += _described(port, role, index, upper)
    if classes:
        lines += [
            "\n/* The classes:",
            *(f" * {index:3}  {harmless(each)}" for index, each in enumerate(classes)),
            " */",
        ]
    functions = (_INFERENCE + _TRAINING * request.training).format(name=name.lower(), NAME=upper)
    lines += [
        '\n#ifdef __cplusplus\nextern "C" {\n#endif',
        functions,
        "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
    ]
    return "\n".join(lines)


def _described(port: Port, role: str, index: int, upper: str) -> Iterator[str]:
    shape = port.in_memory if port.is_image else port.shape
    axes = " as (row, col, channel)" if port.is_image else _AXES[len(shape)]
    if port.element.name == "int32":
        axes = " class numbers" if shape else "one class number"
    meaning = ". A value q stands for SCALE * (q - ZERO_POINT)" * bool(port.quantization)
    what = f"{TYPES[port.element.name]}, {format_shape(shape) if shape else ''}{axes}{meaning}"
    yield f"\n/* {role.capitalize()} {index}, {harmless(port.layer.name)}: {what}. */"
    prefix = f"#define {upper}_{role.upper()}{index}"
    yield f"{prefix}_COUNT {port.size}"
    if port.quantization:
        yield f"{prefix}_SCALE {real(port.quantization.scale)}"
        yield f"{prefix}_ZERO_POINT {port.quantization.zero_point}"
