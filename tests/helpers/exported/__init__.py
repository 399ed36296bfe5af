"""Compiles an exported network with a small driver, and runs it here or on an emulated board."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import timlpy as tl
from examples.device import board

HERE = Path(__file__).parent
WARNINGS = ["-std=c11", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"]
SANITIZERS = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
TYPES = {"float": np.float32} | {
    f"{name}_t": np.dtype(name).type for name in ("int8", "uint8", "int16", "int32")
}
INPUT, TARGET, RUN, OUTPUT, TRAIN, RESET, INIT, LEARNED, RESTORE, STACK = range(10)
VALUES, BEST, CLASS_NAME, SELFTEST, ROW, PICTURE = range(10, 16)


class Machine(NamedTuple):
    compiler: list
    runner: list = ()

    def require(self):
        for program in (self.compiler[0], *self.runner[:1]):
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")
        return self


_RV32_MEMORY = {"__flash": 0x80000000, "__flash_size": "4M", "__ram": 0x80400000, "__ram_size": "32M"}
_RV32 = [
    *("riscv64-unknown-elf-gcc", "-O2", "-march=rv32imc", "-mabi=ilp32", "-DCOUNTER"),
    *("--specs=picolibc.specs", "--oslib=semihost", "--crt0=semihost"),
    *(f"-Wl,--defsym={name}={value}" for name, value in _RV32_MEMORY.items()),
    "-Tpicolibc.ld",
]
_VIRT = "qemu-system-riscv32 -M virt -bios none -nographic -nic none -monitor none -serial none -semihosting"
_WEIGHTS_IN_DDR = ["-fdata-sections", "-T", HERE / "weights_in_ddr.ld"]

MACHINES = {
    "host": Machine(["cc", "-O2"]),
    "quick": Machine(["cc", "-O0"]),
    "sanitized": Machine(["cc", *SANITIZERS]),
    "clang": Machine(["clang", "-O2", "-Wshorten-64-to-32"]),
    # Without the macros of GCC and Clang, nothing of theirs may be used.
    "plain": Machine(["clang", "-O1", "-pedantic", "-fgnuc-version=0", "-U__clang__", "-Wno-literal-range"]),
    "fast": Machine(["cc", "-Ofast"]),
    "fast clang": Machine(["clang", "-Ofast"]),
    "fast m4": Machine([*board.M4.compiler, "-Ofast"], board.M4.emulator),
    "fast aarch64": Machine(["aarch64-linux-gnu-gcc", "-Ofast", "-static"], ["qemu-aarch64"]),
    "finite": Machine(["clang", "-O2", "-ffinite-math-only"]),
    "arm state": Machine(["arm-linux-gnueabihf-gcc", "-O2", "-marm", "-static"], ["qemu-arm"]),
    "armhf": Machine(["arm-linux-gnueabihf-gcc", "-O1", "-static"], ["qemu-arm"]),
    "m0": Machine(board.M0_PLUS.compiler, board.M0_PLUS.emulator),
    "rv32": Machine(_RV32, [*_VIRT.split(), "-kernel"]),
    "m3": Machine(board.M3.compiler, board.M3.emulator),
    "m4": Machine(board.M4.compiler, board.M4.emulator),
    "m55": Machine(board.M55.compiler, board.M55.emulator),
    "m55 with DDR": Machine(
        [board.M55.compiler[0], *_WEIGHTS_IN_DDR, *board.M55.compiler[1:]], board.M55.emulator
    ),
    "aarch64": Machine(["aarch64-linux-gnu-gcc", "-O2", "-static"], ["qemu-aarch64"]),
}


class Tensor(NamedTuple):
    """As the header describes it."""

    dtype: type
    shape: tuple
    is_image: bool

    def packed(self, batch):
        batch = np.asarray(batch)
        return (np.moveaxis(batch, 1, -1) if self.is_image else batch).astype(self.dtype).tobytes()

    def unpacked(self, data):
        values = np.frombuffer(data, self.dtype).reshape(self.shape)
        return np.moveaxis(values, -1, 0) if self.is_image else values


def check(command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, f"{' '.join(map(str, command))}\n{result.stdout}{result.stderr}"[:6000]
    return result.stdout


class Program:
    """Calls queue up, and `results` runs them in one process, in an arena of exactly the header's size."""

    def __init__(self, net, folder, machine="quick", **options):
        self.folder, self.machine, self._script, self._readers = folder, MACHINES[machine].require(), [], []
        if options.get("target") == "avx2" and "avx2" not in tl.cpu_info().available:
            pytest.skip("this processor has no AVX2")
        net.save(folder / "model.c", **options)
        header = (folder / "model.h").read_text()
        self.macros = {
            key: float(value) for key, value in re.findall(r"#define MODEL_(\w+) ([-+.\de]+)", header)
        }
        self.tensors = {"Input": [], "Output": [], "Target": []}
        for role, kind, shape, rest in re.findall(
            r"/\* (Input|Output|Target) \d+, .*: (\w+), ([\dx]*)(.*)", header
        ):
            sizes = tuple(map(int, filter(None, shape.split("x"))))
            self.tensors[role].append(Tensor(TYPES[kind], sizes, "(row, col, channel)" in rest))
        command = [
            *self.machine.compiler,
            *WARNINGS,
            "-I.",
            HERE / "driver.c",
            "model.c",
            "-lm",
            "-o",
            "model",
        ]
        check(command, folder)

    def _send(self, call, number=0, data=b"", size=None):
        self._script.append(
            np.array([call, number, len(data) if size is None else size], "<i4").tobytes() + data
        )

    def _fill(self, call, role, batches):
        batches = batches.values() if isinstance(batches, dict) else [batches]
        for index, (tensor, batch) in enumerate(zip(self.tensors[role], batches, strict=True)):
            self._send(call, index, tensor.packed(batch))

    def predict(self, x):
        """Gives a list of the outputs, for each sample."""
        for row in range(len(next(iter(x.values())) if isinstance(x, dict) else x)):
            one = slice(row, row + 1)
            self._fill(INPUT, "Input", {key: x[key][one] for key in x} if isinstance(x, dict) else x[one])
            self.run()
        return self

    def run(self):
        self._send(RUN)
        outputs = self.tensors["Output"]
        sizes = [int(np.prod(each.shape)) * np.dtype(each.dtype).itemsize for each in outputs]
        for index, size in enumerate(sizes):
            self._send(OUTPUT, index, size=size)
        self._readers.append(
            lambda file: [each.unpacked(file.read(size)) for each, size in zip(outputs, sizes, strict=True)]
        )
        return self

    def put_rows(self, frame, first=0):
        for index, row in enumerate(frame, first):
            self._send(ROW, index, row.tobytes())
        return self

    def picture(self):
        """The input that the camera's rows have made."""
        (tensor,) = self.tensors["Input"]
        self._send(PICTURE)
        self._readers.append(lambda file: tensor.unpacked(file.read(int(np.prod(tensor.shape)))))
        return self

    def train(self, x, y, lr, samples=None):
        """Without `x`, the inputs are filled already."""
        if x is not None:
            self._fill(INPUT, "Input", x)
        self._fill(TARGET, "Target", y)
        if samples is None:
            samples = len(next(iter(y.values())) if isinstance(y, dict) else y)
        self._send(TRAIN, samples, np.float32(lr).tobytes())
        return self._expect(np.float32)

    def values(self, output, count):
        """From the index -1 to `count`, which are both outside."""
        self._send(VALUES, output, size=count)
        self._readers.append(lambda file: np.frombuffer(file.read(4 * (count + 2)), np.float32))
        return self

    def best(self, output=0):
        self._send(BEST, output)
        return self._expect(np.int32)

    def class_name(self, index):
        def read(file):
            size = int.from_bytes(file.read(4), "little", signed=True)
            return None if size < 0 else file.read(size).decode()

        self._send(CLASS_NAME, index)
        self._readers.append(read)
        return self

    def selftest(self):
        self._send(SELFTEST)
        return self._expect(np.int32).init()

    def reset(self):
        self._send(RESET)
        return self

    def init(self):
        self._send(INIT)
        return self

    def learned(self):
        self._send(LEARNED)
        self._readers.append(lambda file: file.read(int(self.macros["LEARNED_BYTES"])))
        return self

    def restore(self, data):
        self._send(RESTORE, data=data)
        return self._expect(np.int32)

    def stack(self):
        """On a board, the most bytes that any call so far took."""
        self._send(STACK)
        return self._expect(np.int32)

    def _expect(self, dtype):
        self._readers.append(lambda file: np.frombuffer(file.read(4), dtype).item())
        return self

    def results(self):
        (self.folder / "calls").write_bytes(b"".join(self._script))
        readers, self._script, self._readers = self._readers, [], []
        check([*self.machine.runner, "./model"], self.folder)
        with open(self.folder / "results", "rb") as file:
            return [read(file) for read in readers]
