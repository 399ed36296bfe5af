"""NAME.c: the kernels, the constants, each layer's function, and the functions of the header."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from timlpy._backends.c_source.answers import answers_text
from timlpy._backends.c_source.calls import Calls
from timlpy._backends.c_source.camera import put_row_text
from timlpy._backends.c_source.constants import constants_text
from timlpy._backends.c_source.header import Header, Metadata
from timlpy._backends.c_source.kernels import joined, kernel_file
from timlpy._backends.c_source.names import Names
from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.selftest import Reference, selftest_text
from timlpy._backends.c_source.text import folded, real
from timlpy._ir import Rule, View, ops_of
from timlpy._numbers.formats import FLOAT32, INT4, INT16
from timlpy._targets.mismatches import refusal_lines

_OPENING = """{origin}
 *
 * {stem}.h says how to call it.
 * This file has its kernels, its weights, a function for each layer, and last the functions of the header. */
#include "{stem}.h"

#if {NAME}_TIMLPY_H + 0 != {header_hash}
#error "{stem}.h is from another export than this file; save or copy both again"
#endif

#ifndef {NAME}_WEIGHTS_ATTRIBUTE
#define {NAME}_WEIGHTS_ATTRIBUTE
#endif
#ifndef {NAME}_AFTER_LAYER
#define {NAME}_AFTER_LAYER(index, name) ((void)0)
#endif
"""

_INFERENCE = """
void {name}_init(void *arena)
{{
{start}    {name}_reset(arena);
}}

void {name}_reset(void *arena)
{{
{reset}}}

void *{name}_input(void *arena, int index)
{{
{inputs}}}

const void *{name}_output(void *arena, int index)
{{
{outputs}}}

void {name}_run(void *arena)
{{
{body}}}
"""

_FRAME = "    timl_frame frame[1];\n    start_frame(frame, arena, {flash}, {rest});\n"

_HEAD = "\nstatic const learned_head first_head = {{{{{:#x}u, {:#x}u}}, {}, {}, 0}};\n"

_START = """    memset(arena, 0, {NAME}_LEARNED_BYTES);
    memcpy(arena, &first_head, sizeof first_head);
    memcpy((char *)arena + {head_bytes}, &constants, {weight_bytes});
    write_checksum(arena, {NAME}_LEARNED_BYTES);
"""

_STEP = """
static float train_step(void *arena, int samples, float lr)
{{
{checks}    learned_head *head = arena;
    timl_loss_sums losses[{losses}] = {{{{0, 0, 0}}}};
    timl_run run = {{.losses = losses, .seed = UINT64_C({seed}), .step = head->step, .rule = TIML_{rule},
                    .lr = lr, {settings}}};
    float loss = 0;
{body}    head->step++;
    write_checksum(arena, {NAME}_LEARNED_BYTES);
    return loss;
}}
"""

_TRAINING = """
void *{name}_target(void *arena, int index)
{{
{targets}}}

float {name}_train(void *arena, int samples, float lr)
{{
    if (samples < 1 || samples > {NAME}_MAX_BATCH_SIZE || !is_finite(lr) || lr < 0) return not_a_number();
    return train_step(arena, samples, lr);
}}

const void *{name}_learned(void *arena) {{ return arena; }}

int {name}_restore(void *arena, const void *learned)
{{
    if (!learned || memcmp(learned, &first_head, offsetof(learned_head, step))) return -1;
    if (!has_its_checksum(learned, {NAME}_LEARNED_BYTES)) return -1;
    memmove(arena, learned, {NAME}_LEARNED_BYTES);
    return 0;
}}
"""

_LONE_SAMPLE = "    if ((samples - 1) % {} == 0) return not_a_number(); /* a BatchNorm needs two values */\n"
_FINITE = "    if (!are_finite((char *)arena + {}, samples * {})) return not_a_number();\n"


def source_text(
    export: Export, header: Header, data: Metadata, reference: Reference, rule: Rule | None, seed: int
) -> Iterator[str]:
    """In pieces. `rule` and `seed` are for training."""
    target = export.plan.request.target
    calls = {program: Calls(export, program, header.stem) for program in export.plan.layouts}
    stem, flash = header.stem, _flash(export)
    kinds = dict.fromkeys(kind for each in calls.values() for kind in each.kinds)
    parts = ["training" if rule else "predicting", "answers", "selftest"]
    if export.ports.picture:
        parts.append("camera")
    paths = [f"targets/exported/{part}.h" for part in parts]
    kernels = joined([*paths, *(kernel_file(kind, target.name) for kind in kinds)], target.name)
    entries = (f"TRAINING_ENTRY({kind})" if rule else f"PREDICTING_ENTRY({kind}, {flash})" for kind in kinds)
    layers = "\n".join(["", *entries, ""])
    layers += "".join(each.functions for each in calls.values())
    public = _inference(export, calls["run"], stem) + answers_text(export, stem, data.classes)
    public += selftest_text(export, stem, max(data.delays.values(), default=0), reference)
    if export.ports.picture:
        public += put_row_text(export, stem, data.is_bgr)
    if rule:
        layers += _HEAD.format(*export.learned.head) + _step(export, calls["train"], rule, seed, stem)
        targets = _by_index(calls["train"].offsets["given"][len(export.ports.inputs) :])
        public += _TRAINING.format(name=stem.lower(), NAME=stem.upper(), targets=targets)
    names = Names(stem, kernels)
    yield folded(_OPENING.format(origin=header.origin, stem=stem, NAME=stem.upper(), header_hash=header.hash))
    yield refusal_lines(target)
    yield names.opening + _formats(export) + kernels
    yield from constants_text(export, stem)
    yield folded(layers + names.closing + public) + target.closing


def _formats(export: Export) -> str:
    return "\n" + "".join(f"#define TIML_{name} {int(is_set)}\n" for name, is_set in flags_of(export).items())


def flags_of(export: Export) -> dict[str, bool]:
    """What the file has. The kernels' code for anything else is left out as it compiles."""
    numbers = [layer._quantized for layer in export.plan.request.layers if layer._quantized]
    used = {element for each in numbers for element in (each.element, each.weight_element)}
    ops = [op for layout in export.plan.layouts.values() for step in layout.steps for op in ops_of(step)]
    # An int8 RNN adds in 16 bits.
    used |= {op.arguments["output"].element for op in ops if op.kind == "integer_combine"}
    flags = {f"HAS_{each.name.upper()}": each in used for each in (INT16, INT4)}
    if blocks := {op.arguments["block"] for op in ops if op.kind == "scalar_depthwise"}:
        flags["HAS_PLANES_OF_TWO"] = 2 in blocks
    if general := [op.arguments["general"] for op in ops if op.kind == "scalar_conv"]:
        flags["HAS_GENERAL_TILE"] = any(general)
    if regular := [op.arguments["regular"] for op in ops if op.kind.startswith(("scalar_", "sparse_"))]:
        flags["HAS_IRREGULAR_LAYERS"] = not all(regular)
    flags["CONVERTS_FLOATS"] = any(
        isinstance(view, View) and view.element == FLOAT32
        for op in ops
        if op.kind in ("convert", "prepare", "augment")
        for view in op.arguments.values()
    )
    return flags


def _inference(export: Export, calls: Calls, stem: str) -> str:
    learned = export.learned
    weight_bytes = sum(each.nbytes for each in learned.first_values)
    start = _START.format(NAME=stem.upper(), head_bytes=learned.head_bytes, weight_bytes=weight_bytes)
    reset = ""
    for buffer, offset, nbytes in export.state.values():
        zero = buffer.quantization.zero_point if buffer.quantization else 0
        reset += f"    memset((char *)arena + {offset}, {zero}, {nbytes});\n"
    frame = _FRAME.format(flash=_flash(export), rest="NULL, 1") if learned.nbytes else ""
    return _INFERENCE.format(
        name=stem.lower(),
        start=start if learned.nbytes else "",
        reset=reset or "    (void)arena;\n",
        inputs=_by_index(calls.offsets["given"]),
        outputs=_by_index(calls.offsets["taken"]),
        body=frame + calls.body if calls.body else "    (void)arena;\n",
    )


def _step(export: Export, calls: Calls, rule: Rule, seed: int, stem: str) -> str:
    ports, request = export.ports, export.plan.request
    checks = _LONE_SAMPLE.format(request.part or request.batch) * request.needs_pairs
    for port, offset in zip([*ports.inputs, *ports.targets], calls.offsets["given"], strict=True):
        if port.element == FLOAT32:
            checks += _FINITE.format(offset, port.size)
    return _STEP.format(
        checks=checks,
        NAME=stem.upper(),
        losses=len(request.losses),
        seed=seed,
        rule=rule.kind.upper(),
        settings=", ".join(f".{key} = {real(getattr(rule, key))}" for key in Rule._fields[2:]),
        body=_FRAME.format(flash=_flash(export), rest="&run, samples") + calls.body,
    )


def _flash(export: Export) -> str:
    return "&constants" if export.flash else "NULL"


def _by_index(offsets: Sequence[int]) -> str:
    cases = (
        f"    if (index == {index}) return (char *)arena + {offset};\n"
        for index, offset in enumerate(offsets)
    )
    return ("".join(cases) or "    (void)arena;\n    (void)index;\n") + "    return NULL;\n"
