"""A pytest plugin that makes NEON available on any machine.

Planning stays here. Each run's program and memory go to neon_replay.c under qemu-user, which returns the
memory.
"""

import functools
import struct
import subprocess
from pathlib import Path

import numpy as np

from timlpy import _runtime
from timlpy._backends.cpu import engine

REPLAY = Path(__file__).resolve().parents[1] / "build" / "neon" / "replay"
INPUT_TYPES = ["float32", "uint8", "float64"]  # in the order of csrc/ops.h


@functools.cache
def emulator():
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", REPLAY]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def bytes_of(array):
    return memoryview(b"" if array is None else array).cast("B")


def input_strides(x):
    """Of the sample, row, col and channel."""
    if x.ndim == 4:
        return [x.strides[axis] for axis in (0, 2, 3, 1)]
    return x.strides[0], x.strides[1] if x.ndim == 3 else 0, 0, x.strides[-1]


class EmulatedReplayer:
    """Stands in for `_runtime.Replayer`."""

    def __init__(self, words, bases, shape, batch, shards):
        self.words, self.bases, self.shards, self.seconds = words, bases, shards, None

    def run(self, x, order, arrays, threads, loss_scale=0, top=1, seed=0, step=0, first_sample=0, rule=None):
        x = np.zeros((1, 1), np.float32) if x is None else np.ascontiguousarray(x)
        bases = [bytes_of(base) for base in (*arrays, *self.bases[len(arrays) :])]
        samples, input_type = len(x if order is None else order), INPUT_TYPES.index(x.dtype.name)
        rule, *settings = rule or [0] * 6
        request = struct.pack(
            "9q2Q3q6d",
            *(len(bases), self.shards, threads, samples, input_type, *input_strides(x)),
            *(seed, step, first_sample, top, rule, loss_scale, *settings),
        )
        requests, replies = emulator().stdin, emulator().stdout
        requests.write(request)
        for block in (*map(bytes_of, (self.words, x, order)), *bases):
            requests.write(struct.pack("q", len(block)))
            requests.write(block)
        requests.flush()

        totals = replies.read(16)
        if not totals:
            status = emulator().wait()
            emulator.cache_clear()
            raise AssertionError(f"the NEON replay ended with status {status}")
        for base in bases:
            after = replies.read(len(base))
            if after != base.tobytes():
                base[:] = after
        return struct.unpack("2d", totals)


def replayer(isa, *arguments):
    return EmulatedReplayer(*arguments) if isa == "neon" else _runtime.Replayer(isa, *arguments)


engine.Replayer = replayer
_runtime.ISAS["neon"] = _runtime.ISAS["neon"]._replace(built=True, runs_here=True)


def pytest_unconfigure():
    if emulator.cache_info().currsize:
        emulator().communicate()
