"""NAME.c: the kernels, the constants, the ops' arguments, and the functions of the header."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from timlpy._backends.c_source.calls import Calls
from timlpy._backends.c_source.constants import Constants
from timlpy._backends.c_source.kernels import sources_for
from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.text import real
from timlpy._ir import Rule

_OPENING = """/* A network that timlpy wrote for the target {target}; {stem}.h says how to call it.
 * This file has its kernels, its weights, the arguments of each op, and last the functions that call them. */
#include "{stem}.h"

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
"""

_TRAINING = """
void *{name}_target(void *arena, int index)
{{
{targets}}}

float {name}_train(void *arena, int samples, float lr)
{{
    if (samples < 1 || samples > {NAME}_MAX_BATCH_SIZE || !isfinite(lr) || lr < 0) return NAN;
{lone}    learned_head *head = arena;
    timl_loss_sums losses[{losses}] = {{{{0, 0, 0}}}};
    timl_run run = {{.bases = {{[ARENA] = arena{flash}}}, .losses = losses,
                    .seed = UINT64_C({seed}), .step = head->step, .rule = TIML_{rule}, .lr = lr,
                    {settings}}};
    timl_frame frame = {{.run = &run, .samples = samples, .shards = 1}};
    float loss = 0;
{body}    head->step++;
    return loss;
}}

const void *{name}_learned(void *arena) {{ return arena; }}

int {name}_restore(void *arena, const void *learned)
{{
    if (!learned || memcmp(learned, &first_head, offsetof(learned_head, step))) return -1;
    memmove(arena, learned, {NAME}_LEARNED_BYTES);
    return 0;
}}
"""

_LONE_SAMPLE = "    if ((samples - 1) % {} == 0) return NAN; /* a BatchNorm needs two values */\n"
_AVX2_CLOSING = "\n#if defined(__clang__)\n#pragma clang attribute pop\n#endif\n"
_PLACEHOLDER = "\0"  # for the name, until no kernel's is the same; no user's text has it


def source_text(export: Export, stem: str, rule: Rule | None, seed: int) -> Iterator[str]:
    """In pieces. `rule` and `seed` are for training."""
    target, constants = export.plan.request.target, Constants(export)
    assert target
    calls = {program: Calls(export, program, constants.members) for program in export.plan.layouts}
    arguments = "".join(text for each in calls.values() for text in each.arguments)
    functions = _inference(export, calls["run"], stem.upper())
    if rule:
        head = _HEAD.format(*export.learned.head)
        functions = head + functions + _training(export, calls["train"], stem.upper(), rule, seed)
    public = {f"{stem.lower()}_{word}" for word in re.findall(rf"{_PLACEHOLDER}_(\w+)\(", functions)}

    def named(text: str) -> str:
        text = re.sub(rf"(?<![.\w])(?<!->)(?:{'|'.join(sorted(public))})\b", r"\g<0>_", text)
        return text.replace(_PLACEHOLDER, stem.lower())

    yield _OPENING.format(target=target.name, stem=stem)
    own = {"flash", "constants", "first_head"}
    yield named(sources_for(target).text_for(arguments + functions, own))
    yield from constants.text()
    yield named(arguments + functions) + _AVX2_CLOSING * (target.name == "avx2")


def _inference(export: Export, calls: Calls, upper: str) -> str:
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
        name=_PLACEHOLDER,
        start=_START.format(NAME=upper, **sizes) if learned.nbytes else "",
        reset=reset or "    (void)arena;\n",
        inputs=_by_index(calls.offsets["given"]),
        outputs=_by_index(calls.offsets["taken"]),
        body=_FRAME.format(flash=_flash(export)) + calls.body if calls.body else "    (void)arena;\n",
    )


def _training(export: Export, calls: Calls, upper: str, rule: Rule, seed: int) -> str:
    ports, request = export.graphs["train"].ports, export.plan.request
    return _TRAINING.format(
        lone=_LONE_SAMPLE.format(request.part or request.batch) * request.needs_pairs,
        name=_PLACEHOLDER,
        NAME=upper,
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
