"""The functions that read an exported file's outputs: NAME_value, NAME_best and NAME_class_name."""

from __future__ import annotations

from collections.abc import Sequence

from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.text import TYPES, string_literal
from timlpy._targets.arena_ports import Port

_READERS = """
float {name}_value(const void *arena, int output, int index)
{{
{values}    return missing_real();
}}

int {name}_best(const void *arena, int output)
{{
{bests}    return -1;
}}
"""

_CLASSES = """
const char *{name}_class_name(int index)
{{
    switch (index) {{
{cases}    default: return NULL;
    }}
}}
"""


def answers_text(export: Export, stem: str, classes: Sequence[str] | None) -> str:
    values = bests = ""
    offsets = export.port_offsets("run")["taken"]
    for index, (port, offset) in enumerate(zip(export.ports.outputs, offsets, strict=True)):
        macro = f"{stem.upper()}_OUTPUT{index}"
        pointer = f"(const {TYPES[port.element.name]} *)(const void *)((const char *)arena + {offset})"
        value = f"({pointer})[index]"
        if port.quantization:
            value = f"real_of({macro}_SCALE, {value} - {macro}_ZERO_POINT)"
        values += f"    if (output == {index} && index >= 0 && index < {macro}_COUNT)\n"
        values += f"        return {value};\n"
        best = f"best_{port.element.name}({pointer}, {macro}_COUNT)"
        if _is_an_index(port):
            best = f"chosen_index(*{pointer})"
        bests += f"    if (output == {index}) return {best};\n"
    text = _READERS.format(name=stem.lower(), values=values, bests=bests)
    if classes:
        cases = (f"    case {index}: return {string_literal(name)};\n" for index, name in enumerate(classes))
        text += _CLASSES.format(name=stem.lower(), cases="".join(cases))
    return text


def _is_an_index(port: Port) -> bool:
    """Whether an ArgMax has chosen the best already."""
    return port.size == 1 and port.layer._traits.values == "indices"
