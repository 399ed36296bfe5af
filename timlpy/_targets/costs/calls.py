"""The calls of kernels that a program makes, and what is known of each before it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from timlpy._ir import Buffer, Loop, Op, Rows, Sink, Source, Step, View, ops_of

# How often a kernel does each thing that has a cost of its own.
Counts = dict[str, float]

CACHED_BYTES = 256  # of constants, on the Cortex-M4's board
_KEEP_ZEROS = ("copy", "convert", "pool", "integer_pool", "dropout")
_MAKE_ZEROS = ("affine_backward", "pool_backward")


class Arguments:
    """An op's arguments as attributes, which are None where they are absent."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        vars(self).update(values)

    def __getattr__(self, name: str) -> Any:
        return None


class Call(NamedTuple):
    """The Cortex-M4 has the DSP instructions, an FPU and a slow flash. The Cortex-M0+ has none of those.

    The buffers in `sparse` hold many zeros, as after a ReLU. With `most`, no kernel skips any.
    """

    is_m4: bool
    most: bool
    trains: bool
    sparse: set[Buffer]
    samples: int
    band: range | None = None

    def rows(self, view: View) -> range:
        """Those that this call makes."""
        return self.band or range(view.rows)

    def pixels(self, view: View) -> int:
        return self.samples * len(self.rows(view)) * view.cols


Counter = Callable[[Any, Call], Counts]


def calls_of(steps: Sequence[Step], samples: int, is_m4: bool, most: bool) -> Iterator[tuple[Op, Call, int]]:
    """Each op's calls, with how many there are of each."""
    trains = any(op.phase != "forward" for step in steps for op in ops_of(step))
    return _calls(steps, Call(is_m4, most, trains, set(), samples), 1, 1)


def _calls(steps: Sequence[Step], call: Call, times: int, turns: int) -> Iterator[tuple[Op, Call, int]]:
    for step in steps:
        if isinstance(step, Loop) and step.sliced:
            whole, rest = divmod(call.samples, step.count)
            if whole:
                yield from _calls(step.body, call._replace(samples=step.count), times * whole, turns)
            if rest:
                yield from _calls(step.body, call._replace(samples=rest), times, turns)
        elif isinstance(step, Loop):
            yield from _calls(step.body, call, times * turns, step.count)
        elif not step.is_idle:
            if step.rows:
                for band, count in _bands(step.rows, turns):
                    yield step, call._replace(band=band), times * count
            else:
                yield step, call, times * turns
            _note_zeros(step, call.sparse)


def _bands(rows: Rows, turns: int) -> Iterator[tuple[range, int]]:
    """The rows of the first turn that has any, of the last, and of one between for all the others."""
    first = max(-rows.first // rows.count, 0)
    last = min((rows.total - 1 - rows.first) // rows.count, turns - 1)
    weights = {(first + last) // 2: last - first - 1} | {first: 1, last: 1}
    for turn, count in weights.items():
        start = rows.first + turn * rows.count
        if band := range(max(start, 0), min(start + rows.count, rows.total)):
            yield band, count


def _note_zeros(op: Op, sparse: set[Buffer]) -> None:
    given, output = op.arguments.get("input"), op.arguments.get("output")
    low = output.low if isinstance(output, Sink) else op.arguments.get("low")
    keeps = op.kind in _KEEP_ZEROS and not op.arguments.get("mean") and has_zeros(given, sparse)
    if output and (
        low == op.arguments.get("output_zero", 0)
        or keeps
        or op.kind in _MAKE_ZEROS
        or op.arguments.get("function") == "relu"
    ):
        sparse.add(map_of(output).buffer)


def has_zeros(given: View | Source | None, sparse: set[Buffer]) -> bool:
    if isinstance(given, Source) and given.low == 0:
        return True
    return given is not None and map_of(given).buffer in sparse


def map_of(given: View | Source | Sink) -> View:
    return given if isinstance(given, View) else given.map
