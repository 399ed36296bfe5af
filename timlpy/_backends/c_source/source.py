"""NAME.c: the kernels, the constants, the ops' arguments, and the functions of the header."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from timlpy._backends.c_source.calls import Calls
from timlpy._backends.c_source.constants import Constants
from timlpy._backends.c_source.header import Header
from timlpy._backends.c_source.kernels import sources_for
from timlpy._backends.c_source.names import LOWER_NAME, UPPER_NAME, Names
from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.text import folded, real
from timlpy._ir import Rule
from timlpy._numbers.formats import FLOAT32

_OPENING = """{origin}
 *
 * {stem}.h says how to call it.
 * This file has its kernels, its weights, the arguments of each op, and last the functions that call them. */
#include "{stem}.h"

#if {NAME}_TIMLPY_H + 0 != {header_hash}
#error "{stem}.h is from another export than this file; save or copy both again"
#endif

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* GCC can make a strided loop count from address 0, take that for a null pointer, and drop the call. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-delete-null-pointer-checks")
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

_FRAME = """    timl_run run = {{.bases = {{[ARENA] = arena{flash}}}}};
    timl_frame frame = {{.run = &run, .samples = 1, .shards = 1}};
"""

_HEAD = "\nstatic const learned_head first_head = {{{{{:#x}u, {:#x}u}}, {}, {}, 0}};\n"

_START = """    memset(arena, 0, {NAME}_LEARNED_BYTES);
    memcpy(arena, &first_head, sizeof first_head);
    memcpy((char *)arena + {head_bytes}, &constants, {weight_bytes});
    write_checksum(arena, {NAME}_LEARNED_BYTES);
"""

_TRAINING = """
void *{name}_target(void *arena, int index)
{{
{targets}}}

float {name}_train(void *arena, int samples, float lr)
{{
    if (samples < 1 || samples > {NAME}_MAX_BATCH_SIZE || !is_finite(lr) || lr < 0) return not_a_number();
{checks}    learned_head *head = arena;
    timl_loss_sums losses[{losses}] = {{{{0, 0, 0}}}};
    timl_run run = {{.bases = {{[ARENA] = arena{flash}}}, .losses = losses,
                    .seed = UINT64_C({seed}), .step = head->step, .rule = TIML_{rule}, .lr = lr,
                    {settings}}};
    timl_frame frame = {{.run = &run, .samples = samples, .shards = 1}};
    float loss = 0;
{body}    head->step++;
    write_checksum(arena, {NAME}_LEARNED_BYTES);
    return loss;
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
_AVX2_CLOSING = "\n#if defined(__clang__)\n#pragma clang attribute pop\n#endif\n"


def source_text(export: Export, header: Header, rule: Rule | None, seed: int) -> Iterator[str]:
    """In pieces. `rule` and `seed` are for training."""
    target, constants = export.plan.request.target, Constants(export)
    assert target
    calls = {program: Calls(export, program, constants.members) for program in export.plan.layouts}
    arguments = "".join(text for each in calls.values() for text in each.arguments)
    functions = _inference(export, calls["run"])
    if rule:
        head = _HEAD.format(*export.learned.head)
        functions = head + functions + _training(export, calls["train"], rule, seed)
    kernels = sources_for(target).text_for(arguments + functions, {"flash", "constants", "first_head"})
    stem, names = header.stem, Names(header.stem, kernels, functions)
    yield _OPENING.format(origin=header.origin, stem=stem, NAME=stem.upper(), header_hash=header.hash)
    yield folded(names.applied(kernels))
    yield from constants.text()
    yield folded(names.applied(arguments + functions)) + _AVX2_CLOSING * (target.name == "avx2")


def _inference(export: Export, calls: Calls) -> str:
    learned = export.learned
    sizes = {
        "head_bytes": learned.head_bytes,
        "weight_bytes": sum(each.nbytes for each in learned.first_values),
    }
    reset = ""
    for buffer, offset, nbytes in export.state.values():
        zero = buffer.quantization.zero_point if buffer.quantization else 0
        reset += f"    memset((char *)arena + {offset}, {zero}, {nbytes});\n"
    return _INFERENCE.format(
        name=LOWER_NAME,
        start=_START.format(NAME=UPPER_NAME, **sizes) if learned.nbytes else "",
        reset=reset or "    (void)arena;\n",
        inputs=_by_index(calls.offsets["given"]),
        outputs=_by_index(calls.offsets["taken"]),
        body=_FRAME.format(flash=_flash(export)) + calls.body if calls.body else "    (void)arena;\n",
    )


def _training(export: Export, calls: Calls, rule: Rule, seed: int) -> str:
    ports, request = export.ports, export.plan.request
    checks = _LONE_SAMPLE.format(request.part or request.batch) * request.needs_pairs
    for port, offset in zip([*ports.inputs, *ports.targets], calls.offsets["given"], strict=True):
        if port.element == FLOAT32:
            checks += _FINITE.format(offset, port.size)
    return _TRAINING.format(
        checks=checks,
        name=LOWER_NAME,
        NAME=UPPER_NAME,
        targets=_by_index(calls.offsets["given"][len(ports.inputs) :]),
        losses=len(ports.targets),
        flash=_flash(export),
        seed=seed,
        rule=rule.kind.upper(),
        settings=", ".join(f".{key} = {real(getattr(rule, key))}" for key in Rule._fields[2:]),
        body=calls.body,
    )


def _flash(export: Export) -> str:
    return ", [FLASH] = (void *)&constants" * bool(export.flash)


def _by_index(offsets: Sequence[int]) -> str:
    cases = (
        f"    if (index == {index}) return (char *)arena + {offset};\n"
        for index, offset in enumerate(offsets)
    )
    return "".join(cases) + "    return NULL;\n"
