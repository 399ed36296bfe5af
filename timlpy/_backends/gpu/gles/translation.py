"""Turns a kernel of kernels/ into a compute shader. prelude.glsl does all of that which a macro can.

GLSL has no pointers, so a shader is built for the bindings and the flags of its maps. That also leaves in it
only the loads and stores that it makes. Every other argument comes in one uniform array of words.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from importlib import resources
from typing import NamedTuple

from timlpy._backends.gpu.sources import Parameter, declarations, program_text

FIRST_ARGUMENT = 4  # of the uniform's words; those before it have the dispatch's first work-group
_WIDTHS = {"word": "uint", "pair": "uvec2", "quad": "uvec4"}

_RULES = [
    (r"(?s)/\*.*?\*/", ""),
    (r"\bconst ", ""),  # in GLSL it is only for what the compiler can work out
    (r"enum \{(.*)\};", r"const int \1;"),
    (r"typedef struct \{([^}]*)\} (\w+);", r"struct \2 {\1};"),
    (r"(\w+) (\w+) =\s*\{([^;]*)\};", r"\1 \2 = \1(\3);"),
    (r"\(((?:float|u?int)[24]?)\)\(", r"\1("),
    (r"\b(?:MAP|ARRAY)_OF\((\w+)\)", r"\1_map"),
    (
        r"READ_SOURCE\((\w+)",
        r"read_source(\1_map, \1_center_map, \1_scale_map, \1_shift_map, \1_low, \1_high",
    ),
    (r"barrier\(CLK_LOCAL_MEM_FENCE\)", "memoryBarrierShared(); barrier()"),
]
_RESERVED = re.compile(r"\b(input|output|out|sample)\b")
_KERNEL = re.compile(r"^kernel\b[^;{]*?\bvoid (\w+)\([^{]*\{(.*?)^\}", re.MULTILINE | re.DOTALL)
_LOCAL_ARRAY = re.compile(r"^ +(?:local |LOCAL_FLOATS\().*$", re.MULTILINE)


class Block(NamedTuple):
    """The buffer at a binding, as an array of words, or of pairs or quads of them."""

    width: str
    binding: int


class Variant(NamedTuple):
    """All that a shader's text depends on."""

    kernel: str
    constants: tuple[tuple[str, int], ...]
    on_cpu: bool
    items: int
    board_floats: int
    places: tuple[tuple[int, int], ...]  # the binding and the flags of each map, array or storage
    blocks: tuple[Block, ...]
    words: int


@functools.cache
def plain_parameters(kernel: str) -> tuple[Parameter, ...]:
    """Its parameters, with each SOURCE and SINK spelled out as its Source's or Sink's fields."""
    plain = []
    for kind, name in declarations()[kernel].parameters:
        if kind in ("SOURCE", "SINK"):
            prefix = f"{name}_" if kind == "SOURCE" else ""
            arrays = ("center", "scale", "shift") if kind == "SOURCE" else ("scale", "shift", "addend")
            plain += [Parameter("MAP", name), *(Parameter("ARRAY", prefix + array) for array in arrays)]
            plain += [Parameter("float", prefix + end) for end in ("low", "high")]
        else:
            plain.append(Parameter(kind, name))
    return tuple(plain)


def shader_text(variant: Variant) -> str:
    helpers, bodies = _translated(declarations()[variant.kernel].file)
    body = bodies[variant.kernel]
    lines = [
        "#version 310 es",
        "#extension GL_EXT_gpu_shader5 : enable",
        "#pragma optionNV(unroll all)",
        f"#define ON_CPU {variant.on_cpu:d}",
        "precision highp float;",
        "precision highp int;",
        *(f"#define {name} {str(value).lower()}" for name, value in variant.constants),
        f"layout(local_size_x = {variant.items}) in;",
        f"layout(location = 0) uniform ivec4 arguments[{variant.words // 4}];",
        "#define first_group arguments[0]",
        f"shared float board_floats[{variant.board_floats}];",
        *_storage(variant.blocks),
        _prelude(),
        helpers,
        *(line.replace("local ", "shared ") for line in _LOCAL_ARRAY.findall(body)),
        "void main()\n{",
        *_arguments(variant, helpers),
        _LOCAL_ARRAY.sub("", body),
        "}\n",
    ]
    return _RESERVED.sub(r"the_\1", "\n".join(lines))


@functools.cache
def _prelude() -> str:
    text = (resources.files(__package__) / "prelude.glsl").read_text("utf-8")
    return re.sub(*_RULES[0], text)


@functools.cache
def _translated(file: str) -> tuple[str, dict[str, str]]:
    """All but the kernels, and each kernel's body."""
    text = program_text(file)
    for pattern, replacement in _RULES:
        text = re.sub(pattern, replacement, text)
    return _KERNEL.sub("", text), dict(_KERNEL.findall(text))


def _storage(blocks: tuple[Block, ...]) -> Iterator[str]:
    """The blocks, and functions that reach them by a binding's number. A missing width is made of words."""
    for width, binding in blocks:
        array = f"{width}s{binding}"
        yield f"layout(std430, binding = {binding}) buffer {array}_block {{ {_WIDTHS[width]} {array}[]; }};"

    def for_each(width: str, statement: str) -> str:
        arrays = ((f"{width}s{block.binding}[at]", block.binding) for block in blocks if block.width == width)
        return "".join(f"if (data == {at}) {{ {statement.format(array)} }} else " for array, at in arrays)

    for count, (width, kind) in zip((1, 2, 4), _WIDTHS.items(), strict=True):
        parts = [f"{count} * at + {part}" for part in range(count)] if count > 1 else []
        gets = ", ".join(f"get_word(data, {part})" for part in parts) or "0"
        puts = "".join(f"put_word(data, {part}, x[{index}]);" for index, part in enumerate(parts))
        yield f"{kind} get_{width}(int data, int at) {{ {kind} x; {for_each(width, 'x = {};')}"
        yield f"    x = {kind}({gets}); return x; }}"
        yield f"void put_{width}(int data, int at, {kind} x) {{ {for_each(width, '{} = x;')}{{ {puts} }} }}"
    change = for_each("word", "atomicAnd({0}, ~mask); atomicOr({0}, bits);")
    yield f"void put_bits(int data, int at, uint mask, uint bits) {{ {change}{{}} }}"


def _arguments(variant: Variant, helpers: str) -> Iterator[str]:
    """Declares each parameter as a variable, from the next words."""
    places = iter(variant.places)
    words = (f"arguments[{at // 4}][{at % 4}]" for at in itertools.count(FIRST_ARGUMENT))
    structs = dict(re.findall(r"struct (\w+) \{([^}]*)\}", helpers))

    def value(kind: str) -> str:
        if kind == "float":
            return f"intBitsToFloat({next(words)})"
        if kind in structs:
            fields = (line.split(maxsplit=1) for line in structs[kind].split(";")[:-1])
            return f"{kind}({', '.join(value(each) for each, names in fields for _ in names.split(','))})"
        return f"{kind}({', '.join(itertools.islice(words, 4 if kind == 'int4' else 1))})"

    for kind, name in plain_parameters(variant.kernel):
        if kind in ("MAP", "ARRAY"):
            (binding, flags), offset = next(places), next(words)
            strides = ", ".join(itertools.islice(words, 4)) if kind == "MAP" else "0, 0, 0, 1"
            yield f"map {name}_map = map({binding}, {offset}, {flags}, {strides});"
        elif kind == "storage":
            yield f"int {name} = {next(places)[0]};"
        elif kind != "BOARD":
            yield f"{kind} {name} = {value(kind)};"
