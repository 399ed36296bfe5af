"""NAME.zip: the two files of exported C, with the manifests and the examples that make them a library."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import zipfile
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from timlpy._formats import c_files, check_place
from timlpy._formats.atomic import replacing

_LONGEST_NAME = 50  # PlatformIO's
_VERSION = "1.0.0"
_SUMMARY = "A neural network that timlpy wrote as one C file."

_PROPERTIES = """\
name={stem}
version={version}
author=timlpy
maintainer=timlpy
sentence={summary}
paragraph=It needs a 32-bit processor, and allocates nothing.
category=Data Processing
url=https://pypi.org/project/timlpy/
architectures=*
includes={stem}.h
"""

_CMAKE = """\
if(ESP_PLATFORM)
    idf_component_register(SRCS "src/{stem}.c" INCLUDE_DIRS "src")
    return()
endif()

cmake_minimum_required(VERSION 3.13)
project({name}_timlpy LANGUAGES C)

add_library({name}_timlpy STATIC "src/{stem}.c")
add_library(timlpy::{stem} ALIAS {name}_timlpy)
target_include_directories({name}_timlpy PUBLIC src)
target_compile_features({name}_timlpy PRIVATE c_std_11)
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang" AND NOT MSVC)
    target_compile_options({name}_timlpy PRIVATE -ffunction-sections -fdata-sections)
    target_link_libraries({name}_timlpy PUBLIC m)
endif()

# By itself, and not as a part of another project, it builds the example too.
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
    add_executable({name}_example examples/console/main.c)
    target_link_libraries({name}_example PRIVATE timlpy::{stem})
endif()
"""

_ZEPHYR_CMAKE = """\
zephyr_include_directories(../src)
zephyr_library()
zephyr_library_sources("../src/{stem}.c")
"""

_README = """\
# {stem}

{summary} `src/{stem}.h` says how to call it, which processor it is for, and how much memory it takes.

| build system | how to add it |
| --- | --- |
| Arduino | Choose Sketch > Include Library > Add .ZIP Library. Its example is `predict`. |
| PlatformIO | Put this folder in the project's `lib/`. |
| ESP-IDF | Put this folder in the project's `components/`. |
| Zephyr | Add this folder to `EXTRA_ZEPHYR_MODULES`. It needs a full C library, such as picolibc. |
| CMake | Call `add_subdirectory({stem})`, and link `timlpy::{stem}`. |

`examples/console/main.c` is the example for all but Arduino. Compile with optimisation, such as `-O2`.
"""

_SKETCH = """\
/* Checks the build, and then predicts once a second. */
#include <Arduino.h>
#include <{stem}.h>
#include <string.h>

static {name}_arena arena;

{sensor}
void setup()
{{
    Serial.begin(115200);
    while (!Serial && millis() < 3000) {{}} /* a USB port takes a moment to open */
    Serial.println({name}_selftest(arena) == 0 ? "self-test passed" : "self-test FAILED");
    {name}_init(arena);
}}

void loop()
{{
    read_sensor();
    {name}_run(arena);
    const int best = {name}_best(arena, 0);
    Serial.print({label});
    Serial.print(": ");
    Serial.println({name}_value(arena, 0, {index}), 4);
    delay(1000);
}}
"""

_CONSOLE = """\
/* Checks the build, and then predicts once. */
#include "{stem}.h"

#include <stdio.h>
#include <string.h>

static {name}_arena arena;

{sensor}
static int example(void)
{{
    const int status = {name}_selftest(arena);
    puts(status == 0 ? "self-test passed" : "self-test FAILED");
    {name}_init(arena);
    read_sensor();
    {name}_run(arena);
    const int best = {name}_best(arena, 0);
    printf("{conversion}: %.4f\\n", {label}, (double){name}_value(arena, 0, {index}));
    return status;
}}

#ifdef ESP_PLATFORM
void app_main(void) {{ example(); }}
#else
int main(void) {{ return example(); }}
#endif
"""

_SENSOR = """\
/* Put your sensor's values in place of these zeros. {stem}.h says how they lie. */
static void read_sensor(void)
{{
{lines}}}
"""
_INPUT = "    memset({name}_input(arena, {index}), 0, {NAME}_INPUT{index}_COUNT * sizeof({type}));\n"
_ROWS = """\
    static uint8_t pixels[{NAME}_CAMERA_ROW_BYTES];
    for (int row = 0; row < {NAME}_CAMERA_ROWS; row++) {name}_put_row(arena, row, pixels);
"""


class Interface(NamedTuple):
    """What the examples must know of a network."""

    input_types: Sequence[str]
    has_camera: bool
    output_size: int  # of its first
    class_count: int


def stem_of(path: str | os.PathLike[str]) -> str:
    """The name of the library, and of its two files. It refuses a file that could not be written."""
    stem = c_files.identifier_of(path)
    if stem.startswith("_") or len(stem) > _LONGEST_NAME:
        raise ValueError(
            f"{path}: a library's name must begin with a letter, and have at most {_LONGEST_NAME} characters"
        )
    check_place(path)
    return stem


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """An archive that someone has changed since timlpy wrote it is theirs too."""
    if not os.path.exists(path) or not os.path.getsize(path):
        return
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if archive.comment == _signature(archive):
            return
    raise c_files.not_ours(path)


def write(path: str | os.PathLike[str], header: str, source: Iterable[str], interface: Interface) -> None:
    stem = stem_of(path)
    check_replaceable(path)
    files = {name: [text] for name, text in _around(stem, interface).items()}
    # The usual level takes many times as long on weights, and saves only a tenth.
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, pieces in {**files, f"src/{stem}.h": [header], f"src/{stem}.c": source}.items():
            with archive.open(f"{stem}/{name}", "w") as member:  # of a fixed date, so the bytes repeat
                member.writelines(piece.encode() for piece in pieces)
        for entry in archive.infolist():
            entry.external_attr = 0o100644 << 16
        archive.comment = _signature(archive)


def _signature(archive: zipfile.ZipFile) -> bytes:
    entries = json.dumps([(entry.filename, entry.CRC) for entry in archive.infolist()])
    return f"A library that timlpy wrote: {hashlib.sha256(entries.encode()).hexdigest()[:16]}".encode()


def _around(stem: str, interface: Interface) -> dict[str, str]:
    """All files but the two, by their paths."""
    name = stem.lower()
    words = {"stem": stem, "name": name, "NAME": stem.upper(), "version": _VERSION, "summary": _SUMMARY}
    inputs = (_INPUT.format(index=at, type=each, **words) for at, each in enumerate(interface.input_types))
    lines = _ROWS.format(**words) if interface.has_camera else "".join(inputs)
    has_names = interface.class_count == interface.output_size
    example = words | {
        "sensor": _SENSOR.format(lines=lines, **words),
        "label": f"{name}_class_name(best)" if has_names else "best",
        "conversion": "%s" if has_names else "%d",
        "index": "0" if interface.output_size == 1 else "best",
    }
    about = {"version": _VERSION, "description": _SUMMARY}
    platformio = {"name": stem, **about, "keywords": ["neural network", "timlpy"], "headers": [f"{stem}.h"]}
    return {
        "README.md": _README.format(**words),
        "library.properties": _PROPERTIES.format(**words),
        "library.json": json.dumps(platformio | {"frameworks": "*", "platforms": "*"}, indent=2) + "\n",
        "idf_component.yml": "".join(f'{key}: "{value}"\n' for key, value in about.items()),
        "CMakeLists.txt": _CMAKE.format(**words),
        "zephyr/module.yml": f'name: "{name}"\nbuild:\n  cmake: zephyr\n',
        "zephyr/CMakeLists.txt": _ZEPHYR_CMAKE.format(**words),
        "examples/predict/predict.ino": _SKETCH.format(**example),
        "examples/console/main.c": _CONSOLE.format(**example),
    }
