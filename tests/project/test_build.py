"""What setup.py asks of a compiler. A stand-in for Apple's tools only writes down each command."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("setuptools")
pytest.importorskip("Cython")

CHECKOUT = Path(__file__).parents[2]

# Like Apple's, it can't preprocess for two architectures. A product holds its command, then its inputs.
TOOL = r"""#!/bin/sh
case "$*" in
*-arch*-arch*-E*) echo "cannot use 'cpp-output' output with multiple -arch options" >&2; exit 1 ;;
*arm64*-E*) echo "#define __aarch64__ 1"; exit ;;
*-E*) echo "#define __x86_64__ 1"; exit ;;
esac
for word; do
    case $previous in
    -o | -output) product=$word ;;
    -MF) : >"$word" ;;
    *) case $word in *.o | *.so.[0-9]) inputs="$inputs $word" ;; esac ;;
    esac
    previous=$word
done
echo "${0##*/} $*" | cat - $inputs >"$product"
"""


@pytest.fixture(scope="module")
def universal_build(tmp_path_factory):
    """What the build printed, and the commands that went into the runtime."""
    folder = tmp_path_factory.mktemp("universal")
    shutil.copy(CHECKOUT / "setup.py", folder)
    extensions = [path.relative_to(CHECKOUT) for path in CHECKOUT.glob("timlpy/**/*.pyx")]
    for source in *extensions, "csrc/runtime/cpu.c", "csrc/kernels/conv/tile.c":
        (folder / source).parent.mkdir(parents=True, exist_ok=True)
        (folder / source).touch()
    for name in "cc", "lipo":
        (folder / name).write_text(TOOL)
        (folder / name).chmod(0o755)
    both = "-arch arm64 -arch x86_64"
    variables = {"CC": "cc", "CFLAGS": both, "LDSHARED": f"cc -bundle {both}", "LDFLAGS": both}
    build = subprocess.run(
        [sys.executable, "setup.py", "build_ext", "--build-lib", "lib"],
        cwd=folder,
        env=variables | {"PATH": f"{folder}{os.pathsep}{os.defpath}"},
        capture_output=True,
        text=True,
    )
    assert build.returncode == 0, build.stderr
    (library,) = (folder / "lib" / "timlpy").glob("_runtime*")
    return build.stdout, [line.split() for line in library.read_text().splitlines()]


def test_a_universal_build_gives_each_architecture_its_own_kernels(universal_build):
    _, (joining, *commands) = universal_build
    assert joining[:2] == ["lipo", "-create"]
    kernels, listed, linked_for = {}, {}, None
    for command in commands:
        assert command.count("-arch") == 1
        architecture = command[command.index("-arch") + 1]
        linked_for = architecture if "-bundle" in command else linked_for
        assert architecture == linked_for
        for found, prefix in (kernels, "-DTIML_ISA="), (listed, "-DTIML_HAS_"):
            names = {word.removeprefix(prefix) for word in command if word.startswith(prefix)}
            found.setdefault(architecture, set()).update(names)
    assert kernels == listed == {"arm64": {"generic", "neon"}, "x86_64": {"generic", "avx2", "avx512"}}


def test_a_build_shows_its_progress(universal_build):
    printed, _ = universal_build
    assert "compiled 10 of 13 files\ncompiled 13 of 13 files\n" in printed
