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
from timlpy._ir import Rule

REPLAY = Path(__file__).resolve().parents[1] / "build" / "neon" / "replay"
NO_RULE = Rule("sgd", 0, 0, 0)


@functools.cache
def emulator():
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", REPLAY]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def bytes_of(array):
    return memoryview(b"" if array is None else array.reshape(-1).view(np.uint8))


def format_of(base, array):
    """The words of a timl_format."""
    if array is None or not isinstance(base, _runtime.Read):
        return [0] * 7
    strides = dict(zip(base.axes, array.strides[1:], strict=True))
    element = _runtime.ENUMS["element"][_runtime.element_of(array.dtype)]
    steps = (strides.get(axis, 0) for axis in range(3))
    return [element, array.itemsize, not array.dtype.isnative, array.strides[0], *steps]


class EmulatedReplayer:
    """Stands in for `_runtime.Replayer`."""

    def __init__(self, words, bases, *, batch, shards, losses):
        self.words, self.bases, self.shards, self.seconds = words, bases, shards, None

    def run(
        self,
        arrays,
        samples,
        threads,
        quantized=False,
        *,
        order=None,
        loss_scales=(),
        top=1,
        seed=0,
        step=0,
        first_sample=0,
        rule=None,
    ):
        arrays = [None if array is None else np.ascontiguousarray(array) for array in arrays]
        formats = np.array(
            [word for pair in zip(self.bases, arrays, strict=False) for word in format_of(*pair)], np.int64
        )
        losses = np.array([value for scale in loss_scales for value in (scale, 0, 0)], np.float64)
        bases = [bytes_of(base) for base in (*arrays, *self.bases[len(arrays) :])]
        kind, *settings = rule or NO_RULE
        counts = len(bases), self.shards, threads, samples, first_sample, top, quantized
        requests, replies = emulator().stdin, emulator().stdout
        requests.write(struct.pack("8q2Q5d", *counts, _runtime.ENUMS["rule"][kind], seed, step, *settings))
        for block in (bytes(self.words), *map(bytes_of, (formats, losses, order)), *bases):
            requests.write(struct.pack("q", len(block)))
            requests.write(block)
        requests.flush()

        stopped = replies.read(1)
        if not stopped:
            status = emulator().wait()
            emulator.cache_clear()
            raise AssertionError(f"the NEON replay ended with status {status}")
        self.stopped = bool(stopped[0])
        for block in (bytes_of(losses), *bases):
            after = replies.read(len(block))
            if after != block.tobytes():
                block[:] = after
        return [_runtime.Score(loss, hits) for _, loss, hits in losses.reshape(-1, 3).tolist()]


def replayer(isa, *arguments, **sizes):
    if isa == "neon":
        return EmulatedReplayer(*arguments, **sizes)
    return _runtime.Replayer(isa, *arguments, **sizes)


def shortcut(replayer, *arguments):
    return None if isinstance(replayer, EmulatedReplayer) else _runtime.Shortcut(replayer, *arguments)


engine.Replayer, engine.Shortcut = replayer, shortcut
_runtime.ISAS["neon"] = _runtime.ISAS["neon"]._replace(built=True, runs_here=True)


def pytest_unconfigure():
    if emulator.cache_info().currsize:
        emulator().communicate()
