"""NAME.h: the sizes, the tensors' axes, and the functions."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import NamedTuple

from timlpy._backends.c_source.fingerprint import fingerprint
from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.text import TYPES, folded, harmless, real, short_name
from timlpy._model.camera import Camera
from timlpy._support.checks import format_shape
from timlpy._targets.arena_ports import Port

_AXES = {0: "", 1: "", 2: " as (step, feature)", 3: " in Python's order"}
_LONGEST_LINE = 160  # so that a port's description stays on one
_BGR = "An input image's colours are in the order blue, green, red"

# By the first words, `_formats/c_files.py` knows a file that it may replace.
_ORIGIN = """/* A network that timlpy wrote for the target {target}.
 * Version: timlpy {version}
 * Model hash (SHA-256 of its layers and weights): {model}
 * The code is under the MIT licence, Copyright (c) 2026 The timlpy authors.
 * That licence does not cover the weights, which stay their owner's."""

_OPENING = """{origin}
 *
 * It needs only {stem}.c. Its weights and tables take {flash:,} bytes of flash. */
#ifndef {NAME}_TIMLPY_H
#define {NAME}_TIMLPY_H {header_hash} /* by this, the .c file knows its own header */

#include <stdint.h>

"""

_ARENA = """
/* An arena of the right size and alignment. It is an array of one, so pass either `arena` or `&arena`. */
typedef struct {name}_arena_bytes {{
#if defined(__GNUC__)
    unsigned char bytes[{NAME}_ARENA_BYTES] __attribute__((aligned({NAME}_ARENA_ALIGNMENT)));
#elif defined(__cplusplus)
    alignas({NAME}_ARENA_ALIGNMENT) unsigned char bytes[{NAME}_ARENA_BYTES];
#else
    _Alignas({NAME}_ARENA_ALIGNMENT) unsigned char bytes[{NAME}_ARENA_BYTES];
#endif
}} {name}_arena[1];
"""

_INFERENCE = """
/* Call this first. The arena has the type {name}_arena, or is any memory of that size and alignment. */
void {name}_init(void *arena);

/* Forgets the state of recurrent layers and streams. */
void {name}_reset(void *arena);

/* Fill every input before each call that reads it: its bytes are reused. NULL if there is no such input. */
void *{name}_input(void *arena, int index);

/* Predicts one sample. */
void {name}_run(void *arena);

/* Read an output before filling an input again. NULL if there is no such output. */
const void *{name}_output(void *arena, int index);

/* One of an output's values, as a real number. NaN if there is no such value. */
float {name}_value(const void *arena, int output, int index);

/* The index of an output's largest value. -1 if there is no such output. */
int {name}_best(const void *arena, int output);

/* 0 if this build computes what Python did; 1 if its constants differ, and 2 if its outputs do.
 * It runs the network a few times, and overwrites the whole arena, so call {name}_init after it. */
int {name}_selftest(void *arena);
"""

_CLASS_NAME = """
/* In UTF-8. NULL if there is no such class. */
const char *{name}_class_name(int index);
"""

_PUT_ROW = """
/* Takes one of the camera's rows, of {NAME}_CAMERA_ROW_BYTES at any address. Give each row in order, from 0,
 * before each run. That fills the input, and overwrites the outputs. */
void {name}_put_row(void *arena, int row, const void *pixels);
"""

_TRAINING = """
/* Fill every target before each update. NULL if there is no such target. */
void *{name}_target(void *arena, int index);

/* Makes one update from the first `samples` of the inputs and targets, and returns their mean loss.
 * A loss that is not finite changes nothing. A wrong count, label or learning rate gives NaN, as does
 * a sample or a target that is not finite. */
float {name}_train(void *arena, int samples, float lr);

/* The {NAME}_LEARNED_BYTES to store: the weights, the running statistics and the optimiser's state. */
const void *{name}_learned(void *arena);

/* Takes stored bytes back, and returns 0; or -1 for damaged ones or another model's, and changes nothing. */
int {name}_restore(void *arena, const void *learned);
"""


class Metadata(NamedTuple):
    """What a network knows of its data, apart from its layers."""

    classes: Sequence[str] | None
    delays: Mapping[str, int]
    is_bgr: bool


class Header(NamedTuple):
    """Both files open with `origin`. The source checks `hash`, which is the value of the include guard."""

    stem: str
    origin: str
    hash: str
    text: str


def header_of(export: Export, stem: str, data: Metadata) -> Header:
    request, upper = export.plan.request, stem.upper()
    origin = _ORIGIN.format(
        target=request.target.name,
        version=_version(),
        model=fingerprint(request.unnarrowed.layers).hex(),
    )
    body = "\n".join(_declarations(export, stem, data))
    header_hash = f"0x{hashlib.sha256((origin + body).encode()).hexdigest()[:8]}u"
    opening = _OPENING.format(
        origin=origin, stem=stem, flash=export.read_only, NAME=upper, header_hash=header_hash
    )
    lines = (folded(line) if len(line) > _LONGEST_LINE else line for line in (opening + body).split("\n"))
    return Header(stem, origin, header_hash, "\n".join(lines))


def _version() -> str:
    try:
        return metadata.version("timlpy")
    except metadata.PackageNotFoundError:  # it runs from a folder, or is frozen into a program
        return "of an unknown version"


def _declarations(export: Export, stem: str, data: Metadata) -> Iterator[str]:
    request, ports, upper = export.plan.request, export.ports, stem.upper()
    sizes = {"ARENA_BYTES": export.working, "ARENA_ALIGNMENT": request.alignment}
    if request.training:
        sizes |= {"MAX_BATCH_SIZE": request.batch, "LEARNED_BYTES": export.learned.nbytes}
    yield from (f"#define {upper}_{key} {value}" for key, value in sizes.items())
    yield from _delay([data.delays.get(port.layer.name, 0) for port in ports.outputs], upper)
    if request.training:
        yield "\n/* A count is one sample's. The inputs and the targets have room for a whole batch. */"
    for role, index, port in ports.numbered():
        yield from _described(port, role, index, upper)
    if camera := request.camera:
        yield f"\n/* {_camera_line(camera)}. */"
        sizes = {"ROWS": camera.rows, "COLS": camera.cols, "ROW_BYTES": camera._row_bytes}
        yield from (f"#define {upper}_CAMERA_{key} {value}" for key, value in sizes.items())
    elif data.is_bgr:
        yield f"\n/* {_BGR}. */"
    if data.classes:
        yield "\n/* The classes:"
        for index, name in enumerate(data.classes):
            yield f" * {index:3}  " + "\n *      ".join(re.findall(".{1,100}", harmless(name)))
        yield " */"
        yield f"#define {upper}_CLASS_COUNT {len(data.classes)}"
    yield from _arena_map(export)
    yield _ARENA.format(name=stem.lower(), NAME=upper)
    yield '#ifdef __cplusplus\nextern "C" {\n#endif'
    functions = _INFERENCE
    if data.classes:
        functions += _CLASS_NAME
    if request.camera:
        functions += _PUT_ROW
    if request.training:
        functions += _TRAINING
    yield functions.format(name=stem.lower(), NAME=upper)
    yield "#ifdef __cplusplus\n}\n#endif\n\n#endif\n"


def _delay(delays: Sequence[int], upper: str) -> Iterator[str]:
    yield "\n/* So many of a stream's first output steps, after init or reset, are warm-up. Discard them."
    yield " * For a sliding window or a chain, it counts runs. */"
    if len(set(delays)) > 1:
        yield f"/* That is the most. Each output's own is, in order: {', '.join(map(str, delays))}. */"
    yield f"#define {upper}_DELAY {max(delays)}"


def _described(port: Port, role: str, index: int, upper: str) -> Iterator[str]:
    meaning = ". A value q stands for SCALE * (q - ZERO_POINT)" * bool(port.quantization)
    yield f"\n/* {_summary(port, role, index)}{meaning}. */"
    prefix = f"#define {upper}_{role.upper()}{index}"
    yield f"{prefix}_COUNT {port.size}"
    if port.quantization:
        yield f"{prefix}_SCALE {real(port.quantization.scale)}"
        yield f"{prefix}_ZERO_POINT {port.quantization.zero_point}"


def _summary(port: Port, role: str, index: int) -> str:
    shape = port.in_memory if port.is_image else port.shape
    axes = " as (row, col, channel)" if port.is_image else _AXES[len(shape)]
    if port.element.name == "int32":
        axes = " class numbers" if shape else "one class number"
    what = f"{TYPES[port.element.name]}, {format_shape(shape) if shape else ''}{axes}"
    return f"{role.capitalize()} {index}, {short_name(port.layer.name)}: {what}"


def port_lines(export: Export, data: Metadata) -> Iterator[str]:
    """What the header says of each input, output and target, for a terminal."""
    for role, index, port in export.ports.numbered():
        line = _summary(port, role, index)
        if port.is_image and port.shape[0] > 1:
            line += f", where Python has {format_shape(port.shape)}"
        if port.quantization:
            scale, zero_point = port.quantization
            line += f"; q stands for {scale:.6g} * (q {'+' if zero_point < 0 else '-'} {abs(zero_point)})"
        yield line
    if camera := export.plan.request.camera:
        yield _camera_line(camera)
    elif data.is_bgr:
        yield _BGR


def _camera_line(camera: Camera) -> str:
    fitted = "cropped at the centre" if camera.fit == "crop" else "stretched"
    return f"The input comes from {camera.rows} rows of {camera.cols} {camera.format} pixels, {fitted}"


def _arena_map(export: Export) -> Iterator[str]:
    request, run = export.plan.request, export.port_offsets("run")
    rows = []
    if request.training:
        rows.append((0, export.learned.nbytes, "the learned bytes"))
    for spot in export.state.values():
        rows.append((spot.offset, spot.nbytes, f"state: {short_name(spot.buffer.name)}"))
    rows.append((export.start, export.plan.transient_bytes, "maps and scratch, which take turns with:"))
    ports = export.ports
    offsets = [*run["given"][: len(ports.inputs)], *run["taken"]]
    if request.training:
        offsets += export.port_offsets("train")["given"][len(ports.inputs) :]
    for (role, index, port), offset in zip(ports.numbered(), offsets, strict=True):
        samples = 1 if role == "output" else request.batch
        rows.append((offset, port.element.nbytes(samples * port.size), f"  {role} {index}"))
    yield "\n/* The map of the arena:\n *     offset      bytes"
    yield from (f" * {offset:10} {nbytes:10}  {what}" for offset, nbytes, what in rows)
    yield " */"
