"""Builds the two extensions. The kernels are compiled once for each instruction set.

Set any of these to 1 in the environment:

    TIMLPY_DEBUG           keep debug information
    TIMLPY_WERROR          make warnings in csrc/ errors
    TIMLPY_SANITIZE        build with AddressSanitizer, UBSan and asserts
    TIMLPY_EMULATE_AVX512  run the 16-lane kernels on portable vectors, to test them on any machine
"""

import compileall
import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from glob import glob
from importlib.metadata import version
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

DEBUG, WERROR, SANITIZE, EMULATE_AVX512 = (
    os.environ.get(f"TIMLPY_{name}") == "1" for name in ("DEBUG", "WERROR", "SANITIZE", "EMULATE_AVX512")
)

AVX2 = ["-mavx2", "-mfma", "-mprfchw", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []

# These follow the user's CFLAGS, and so win over them.
COMMON_FLAGS = ["-Icsrc", "-std=c11", "-fvisibility=hidden", "-g" if DEBUG else "-g1" if SANITIZE else "-g0"]
CYTHON_FLAGS = ["-O1", "-Wno-unused-function"]  # only glue: more would cost build time and gain nothing
CSRC_FLAGS = [
    *(["-O1", "-UNDEBUG", "-fno-omit-frame-pointer", *SANITIZERS] if SANITIZE else ["-O3", "-DNDEBUG"]),
    "-ffp-contract=fast",  # strict C11 would turn fused multiply-adds off
    "-fno-math-errno",
    "-fno-wrapv",  # Python's own flags define signed overflow, which slows loops and blinds UBSan
    "-fstrict-overflow",
    "-Wall",
    "-Wextra",
    *(["-Werror"] if WERROR else []),
]

OPENMP_PROBE = """
#include <omp.h>
int count(void)
{
    int threads = 0;
#pragma omp parallel reduction(+ : threads)
    threads++;
    return threads + omp_get_max_threads();
}
int main(void) { return !count(); }
"""


def files(*patterns):
    return sorted(path for pattern in patterns for path in glob(pattern, recursive=True))


def run(command):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise CompileError(f"{' '.join(command)}\n{result.stdout}")
    sys.stderr.write(result.stdout)


@contextmanager
def replacing(target):
    """Yield a path to write, then move it onto `target`: a process that has the old file loaded keeps it."""
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield str(draft)
        draft.replace(target)


def translate(command, source, suffix, inputs, tool_version):
    """Run `command source -o product`, unless the product is newer than `inputs(product)`.

    The product's name holds a digest of the command, so builds with different flags live side by side.
    """
    digest = hashlib.sha256(repr((command[1:], source, tool_version)).encode()).hexdigest()[:12]
    product = Path("build", "objects", f"{Path(source).stem}-{digest}{suffix}")
    try:
        if all(os.stat(path).st_mtime_ns < product.stat().st_mtime_ns for path in [source, *inputs(product)]):
            return str(product)
    except FileNotFoundError:
        pass
    logging.info("compiling %s", source)
    started = time.time_ns()
    headers = ["-MMD", "-MF", str(product.with_suffix(".d"))] if suffix == ".o" else []
    with replacing(product) as draft:
        run([*command, *headers, source, "-o", draft])
        os.utime(draft, ns=(started, started))  # an edit made meanwhile still counts as newer
    return str(product)


def included_headers(product):
    return [word for word in product.with_suffix(".d").read_text().split() if word.endswith(".h")]


class BuildExtensions(build_ext):
    """Compiles in parallel, and only what has changed."""

    def run(self):
        super().run()
        if self.inplace:  # pip writes bytecode for every other kind of install
            compileall.compile_dir("timlpy", quiet=1)

    def build_extensions(self):
        if self.compiler.compiler_type != "unix":
            raise CompileError("timlpy needs GCC or Clang; on Windows, build it under WSL")
        if self.force:
            shutil.rmtree(Path("build", "objects"), ignore_errors=True)
        self.macros = self.predefined_macros()
        self.openmp = self.openmp_flags()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        pool = ThreadPoolExecutor(self.parallel or min(cores, 16))
        try:
            jobs = [[pool.submit(*job) for job in self.jobs(extension)] for extension in self.extensions]
            for extension, objects in zip(self.extensions, jobs, strict=True):
                self.link(extension, [job.result() for job in objects])
        finally:
            pool.shutdown(cancel_futures=True)

    def predefined_macros(self):
        """They name the compiler's version, and its target, which need not be this machine."""
        command = [*self.compiler.compiler_so, "-dM", "-E", "-x", "c", os.devnull]
        try:
            return sorted(subprocess.check_output(command, text=True).splitlines())
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(f"timlpy needs a C compiler (GCC or Clang): {error}") from None

    def openmp_flags(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "probe.c").write_text(OPENMP_PROBE)
            probe = [*self.compiler.compiler_so, "-fopenmp", f"{folder}/probe.c", "-o", f"{folder}/probe"]
            if subprocess.run(
                [*probe, *os.environ.get("LDFLAGS", "").split()], capture_output=True
            ).returncode:
                self.warn("this compiler has no OpenMP, so timlpy will run on one thread")
                return []
        return ["-fopenmp"]

    def instruction_sets(self):
        """Each one's header in csrc/simd, and its flags."""
        sets = {"generic": ("generic.h", [])}
        if "#define __x86_64__ 1" in self.macros:
            sets |= {"avx2": ("avx2.h", AVX2), "avx512": ("avx512.h", AVX512)}
        if "#define __aarch64__ 1" in self.macros:
            sets["neon"] = ("neon.h", [])
        if EMULATE_AVX512:
            sets["avx512"] = ("generic.h", ["-O1", "-Wno-psabi"])
        return sets

    def jobs(self, extension):
        sets = self.instruction_sets()
        runtime_flags = [*self.openmp, *(f"-DTIML_HAS_{isa}" for isa in sets)]
        if EMULATE_AVX512:
            runtime_flags.append("-DTIML_EMULATE_AVX512")
        kernels = [source for source in extension.sources if source.startswith("csrc/kernels/")]
        for source in extension.sources:
            if source.endswith(".pyx"):
                yield self.compile_cython, source, extension
            elif source.startswith("csrc/runtime/"):
                yield self.compile, source, [*CSRC_FLAGS, *runtime_flags]
            elif source not in kernels:
                yield self.compile, source, CSRC_FLAGS
        # Each instruction set's code lies together, so that a process maps none of the others' pages.
        for isa, (header, flags) in sets.items():
            selection = [f"-DTIML_ISA={isa}", f'-DTIML_SIMD_HEADER="{header}"']
            yield from ((self.compile, source, [*CSRC_FLAGS, *selection, *flags]) for source in kernels)

    def compile(self, source, flags):
        command = [*self.compiler.compiler_so, *COMMON_FLAGS, *flags, "-c"]
        return translate(command, source, ".o", included_headers, self.macros)

    def compile_cython(self, source, extension):
        includes = [path for path in extension.depends if not path.endswith(".h")]
        command = [sys.executable, "-m", "cython", "-3", "--module-name", extension.name]
        generated = translate(command, source, ".c", lambda _: includes, version("Cython"))
        python_headers = [f"-I{folder}" for folder in self.include_dirs if os.path.isdir(folder)]
        return self.compile(generated, [*CYTHON_FLAGS, *python_headers])

    def link(self, extension, objects):
        threads = ["-pthread", *self.openmp] if extension.name == "timlpy._runtime" else []
        with replacing(self.get_ext_fullpath(extension.name)) as draft:
            run([*self.compiler.linker_so, *objects, *threads, *SANITIZERS, "-lm", "-o", draft])

    def copy_file(self, source, target, **_):
        """How an in-place build reaches the source tree."""
        with replacing(target) as draft:
            shutil.copy(source, draft)
        return target, True


setup(
    cmdclass={"build_ext": BuildExtensions},
    ext_modules=[
        Extension(
            "timlpy.layers",
            files("timlpy/layers.pyx", "csrc/layers/*.c"),
            depends=files("timlpy/_layers/*.pxi", "csrc/*.h", "csrc/layers/*.h"),
        ),
        Extension(
            "timlpy._runtime",
            ["timlpy/_runtime.pyx", *files("csrc/runtime/*.c", "csrc/kernels/*.c")],
            depends=files(
                "timlpy/*.pxd", "csrc/*.h", "csrc/runtime/*.h", "csrc/kernels/*.h", "csrc/simd/*.h"
            ),
        ),
    ],
)
