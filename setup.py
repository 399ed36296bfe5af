"""Builds the extensions. The kernels are compiled once for each instruction set.

Set any of these to 1 in the environment:

    TIMLPY_DEBUG           keep debug information
    TIMLPY_QUICK           optimise little, to build sooner
    TIMLPY_WERROR          make warnings in csrc/ errors
    TIMLPY_SANITIZE        build with AddressSanitizer, UBSan and asserts
    TIMLPY_NO_AVX512       leave out the 16-lane kernels, to build sooner
    TIMLPY_EMULATE_AVX512  run the 16-lane kernels on portable vectors, to test them on any machine
"""

import compileall
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from glob import glob
from importlib.metadata import version
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

DEBUG, QUICK, WERROR, SANITIZE, NO_AVX512, EMULATE_AVX512 = (
    os.environ.get(f"TIMLPY_{name}") == "1"
    for name in ("DEBUG", "QUICK", "WERROR", "SANITIZE", "NO_AVX512", "EMULATE_AVX512")
)

AVX2 = ["-mavx2", "-mfma", "-mprfchw", "-mf16c", "-mbmi", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
SSE2 = ["-msse2", "-mfpmath=sse"]  # without them, 32-bit x86 has no vectors, and rounds floats otherwise
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []

# These follow the user's CFLAGS, and so win over them.
COMMON_FLAGS = ["-Icsrc", "-std=c11", "-fvisibility=hidden", "-g" if DEBUG else "-g1" if SANITIZE else "-g0"]
# Cython's C is mostly glue, and slow to optimise. The runtime's runs at every step, the planner's in a loop.
CYTHON_FLAGS = {
    "timlpy._layers.c_layer": ["-O1"],
    "timlpy._runtime": ["-O1"],
    "timlpy._memory.taken": ["-O1"],
}
# Checking the indentation of so long a file takes GCC as long as compiling it.
CYTHON_WARNINGS = ["-Wno-misleading-indentation", "-Wno-unused-function"]
CSRC_FLAGS = [
    "-O1" if QUICK or SANITIZE else "-O3",
    *(["-UNDEBUG", "-fno-omit-frame-pointer", *SANITIZERS] if SANITIZE else ["-DNDEBUG"]),
    "-ffp-contract=fast",  # strict C11 would turn fused multiply-adds off
    "-fno-math-errno",
    "-fno-wrapv",  # Python's own flags define signed overflow, which slows loops and blinds UBSan
    "-fstrict-overflow",
    "-Wall",
    "-Wextra",
    *(["-Werror"] if WERROR else []),
]
# The last two have the hooks that kernels include by name; see csrc/targets/README.md.
KERNEL_FOLDERS = ("csrc/kernels", "csrc/simd", "csrc/targets/desktop")
# Linux maps code 64 KiB at a time, so the kernels that most networks need are linked side by side.
USUAL_KERNELS = "conv copy input lent matvec pool softmax sweep table tile transpose winograd"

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
    started = time.time_ns()
    headers = ["-MMD", "-MF", str(product.with_suffix(".d"))] if suffix == ".o" else []
    with replacing(product) as draft:
        run([*command, *headers, source, "-o", draft])
        os.utime(draft, ns=(started, started))  # an edit made meanwhile still counts as newer
    return str(product)


def included_headers(product):
    return [word for word in product.with_suffix(".d").read_text().split() if word.endswith(".h")]


def split_architectures(command):
    """A command without Apple's `-arch NAME` options, and the names."""
    rest, names, words = [], [], iter(command)
    for word in words:
        if word == "-arch":
            names.append(next(words))
        else:
            rest.append(word)
    return rest, list(dict.fromkeys(names))


class Target:
    """Compiles and links for one architecture, which need not be this machine's."""

    def __init__(self, compiler, linker, python_headers):
        self.compiler, self.linker, self.python_headers = compiler, linker, python_headers
        self.macros = self.predefined_macros()
        self.openmp = self.openmp_flags()
        if self.defines("__i386__"):
            self.compiler = [*self.compiler, *SSE2]
        if self.defines("__clang__"):  # it warns of each of Python's flags that ours make needless
            self.compiler = [*self.compiler, "-Qunused-arguments"]

    def predefined_macros(self):
        """They name the compiler's version, and its target."""
        command = [*self.compiler, "-dM", "-E", "-x", "c", os.devnull]
        try:
            return sorted(subprocess.check_output(command, text=True).splitlines())
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(f"timlpy needs a C compiler (GCC or Clang): {error}") from None

    def defines(self, macro):
        return f"#define {macro} 1" in self.macros

    def openmp_flags(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "probe.c").write_text(OPENMP_PROBE)
            probe = [*self.compiler, "-fopenmp", f"{folder}/probe.c", "-o", f"{folder}/probe"]
            link_flags, _ = split_architectures(os.environ.get("LDFLAGS", "").split())
            failed = subprocess.run([*probe, *link_flags], capture_output=True).returncode
        return [] if failed else ["-fopenmp"]

    def instruction_sets(self):
        """Each one's header in csrc/simd, and its flags."""
        sets = {"generic": ("generic.h", [])}
        if self.defines("__x86_64__"):
            sets |= {"avx2": ("avx2.h", AVX2), "avx512": ("avx512.h", AVX512)}
        if self.defines("__aarch64__"):
            sets["neon"] = ("neon.h", [])
        if len(sets) > 1 and not (QUICK or SANITIZE):
            # Few x86-64 processors need the portable kernels, and no 64-bit Arm does.
            sets["generic"] = ("generic.h", ["-O1" if "neon" in sets else "-O2"])
        if NO_AVX512:
            sets.pop("avx512", None)
        if EMULATE_AVX512:
            sets["avx512"] = ("generic.h", ["-O1", "-Wno-psabi"])
        return sets

    def jobs(self, extension):
        """A function and its arguments for each object file."""
        sets = self.instruction_sets()
        runtime_flags = [*self.openmp, *(f"-DTIML_HAS_{isa}" for isa in sets)]
        if EMULATE_AVX512:
            runtime_flags.append("-DTIML_EMULATE_AVX512")
        kernels = [source for source in extension.sources if source.startswith(KERNEL_FOLDERS)]
        kernels.sort(
            key=lambda source: "/integer/" in source or Path(source).stem not in USUAL_KERNELS.split()
        )
        for source in extension.sources:
            if source.endswith(".pyx"):
                yield self.compile_cython, source, extension
            elif source.startswith("csrc/runtime/"):
                yield self.compile, source, [*CSRC_FLAGS, *runtime_flags]
            elif source not in kernels:
                yield self.compile, source, CSRC_FLAGS
        hooks = [f"-I{folder}" for folder in KERNEL_FOLDERS[1:]]
        # Each instruction set's code lies together, so that a process maps none of the others' pages.
        for isa, (header, flags) in sets.items():
            selection = [f"-DTIML_ISA={isa}", f'-DTIML_SIMD_HEADER="{header}"', *hooks]
            yield from ((self.compile, source, [*CSRC_FLAGS, *selection, *flags]) for source in kernels)

    def compile(self, source, flags):
        command = [*self.compiler, *COMMON_FLAGS, *flags, "-c"]
        return translate(command, source, ".o", included_headers, self.macros)

    def compile_cython(self, source, extension):
        includes = [path for path in extension.depends if not path.endswith(".h")]
        command = [sys.executable, "-m", "cython", "-3", "--module-name", extension.name]
        generated = translate(command, source, ".c", lambda _: includes, version("Cython"))
        flags = [*CYTHON_FLAGS[extension.name], *CYTHON_WARNINGS, *self.python_headers]
        return self.compile(generated, flags)

    def link(self, extension, objects, library):
        threads = ["-pthread", *self.openmp] if extension.name == "timlpy._runtime" else []
        run([*self.linker, *objects, *threads, *SANITIZERS, "-lm", "-o", library])


class BuildExtensions(build_ext):
    """Compiles in parallel, and only what has changed."""

    def run(self):
        super().run()
        self.pack_sources()
        if self.inplace:  # pip writes bytecode for every other kind of install
            compileall.compile_dir("timlpy", quiet=1)

    def pack_sources(self):
        """Exported C is made of these files, so they go wherever the extensions do."""
        package = Path("timlpy") if self.inplace else Path(self.build_lib, "timlpy")
        with (
            replacing(package / "_targets/csrc.zip") as draft,
            zipfile.ZipFile(draft, "w") as archive,
        ):
            for path in files("csrc/**/*.[ch]"):
                archive.writestr(zipfile.ZipInfo(path.removeprefix("csrc/")), Path(path).read_bytes())

    def build_extensions(self):
        if self.compiler.compiler_type != "unix":
            raise CompileError("timlpy needs GCC or Clang, and does not support MSVC; on Windows, use WSL")
        if self.force:
            shutil.rmtree(Path("build", "objects"), ignore_errors=True)
        targets = self.targets()
        if not all(target.openmp for target in targets):
            self.warn("this compiler has no OpenMP, so timlpy will run on one thread")
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        pool = ThreadPoolExecutor(self.parallel or min(cores, 16))
        try:
            jobs = {
                (extension.name, target): [pool.submit(*job) for job in target.jobs(extension)]
                for target in targets
                for extension in self.extensions
            }
            self.wait_for([job for group in jobs.values() for job in group])
        finally:
            pool.shutdown(cancel_futures=True)
        for extension in self.extensions:
            objects = {target: [job.result() for job in jobs[extension.name, target]] for target in targets}
            self.link(extension, objects)

    def targets(self):
        """One, or one for each architecture of a universal macOS build: each has kernels of its own."""
        compiler, architectures = split_architectures(self.compiler.compiler_so)
        linker, _ = split_architectures(self.compiler.linker_so)
        headers = [f"-I{folder}" for folder in self.include_dirs if os.path.isdir(folder)]
        choices = [["-arch", name] for name in architectures] or [[]]
        return [Target([*compiler, *choice], [*linker, *choice], headers) for choice in choices]

    def wait_for(self, jobs):
        """Shows a count as the jobs end: on one line of a terminal, and every tenth time in a log."""
        for done, job in enumerate(as_completed(jobs), 1):
            job.result()
            whole_line = done == len(jobs) or not sys.stdout.isatty()
            if self.distribution.verbose and (sys.stdout.isatty() or done % 10 == 0 or done == len(jobs)):
                print(f"compiled {done} of {len(jobs)} files", end="\n" if whole_line else "\r", flush=True)

    def link(self, extension, objects):
        with replacing(self.get_ext_fullpath(extension.name)) as draft:
            parts = [draft] if len(objects) == 1 else [f"{draft}.{index}" for index in range(len(objects))]
            for target, part in zip(objects, parts, strict=True):
                target.link(extension, objects[target], part)
            if len(parts) > 1:
                run(["lipo", "-create", *parts, "-output", draft])

    def copy_file(self, source, target, **_):
        """How an in-place build reaches the source tree."""
        with replacing(target) as draft:
            shutil.copy(source, draft)
        return target, True


setup(
    cmdclass={"build_ext": BuildExtensions},
    ext_modules=[
        Extension(
            "timlpy._layers.c_layer",
            files("timlpy/_layers/c_layer.pyx", "csrc/layers/*.c"),
            depends=files("csrc/*.h", "csrc/layers/*.h"),
        ),
        Extension("timlpy._memory.taken", ["timlpy/_memory/taken.pyx"]),
        Extension(
            "timlpy._runtime",
            [
                "timlpy/_runtime.pyx",
                *files("csrc/runtime/*.c", *(f"{folder}/**/*.c" for folder in KERNEL_FOLDERS)),
            ],
            depends=files("timlpy/*.pxd", "csrc/**/*.h"),
        ),
    ],
)
