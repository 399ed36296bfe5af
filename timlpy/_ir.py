"""Buffers, views and ops: what the compiler makes, the planner lays out, and a back end runs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from timlpy._numbers.formats import FLOAT32, Format, Quantization  # released pickles find Quantization here

Shape = tuple[int, int, int]  # rows, cols, channels


@dataclass(eq=False, slots=True)
class Buffer:
    """`nbytes` of memory, or with `per_sample` that many for each sample.

    A buffer with an `owner` lies outside the arena: the owner is a Parameter, a RecurrentState, a Table
    or an Outside. Any other is transient, and `kind` names its part of the memory report.
    """

    name: str
    nbytes: int
    kind: str = "activations"
    per_sample: bool = False
    owner: object = None
    private: bool = False  # a copy for each shard of one op, which no other reads
    element: Format = FLOAT32
    quantization: Quantization | None = None  # of a map of integers
    follows: Buffer | None = None  # it starts where that one does, and takes over its bytes
    is_room: bool = False  # in which a band's output overwrites its input
    pinned: int | None = None  # its offset in the arena, where several programs must agree on that
    stands_for: object = None  # the Parameter whose rounded values it has, in the same packing


class Outside(NamedTuple):
    """Memory that an engine supplies: an "input", an "output" or its "integers" by its index; the "labels",
    "targets", "sample_weight" and "class_weight" of a loss by its index; "moments" by their parameter's key;
    a weight's Winograd "filters" by its key; the "exchange"; the "statistics";
    or in exported C, a "state" by its name."""

    role: str
    key: int | str = 0


class View(NamedTuple):
    """A (sample, row, col, channel) tensor in a buffer. Strides count elements; the rest counts bytes."""

    buffer: Buffer
    rows: int
    cols: int
    channels: int
    sample_stride: int
    row_stride: int
    col_stride: int
    channel_stride: int = 1
    element: Format = FLOAT32
    offset: int = 0
    time_step: int = 0  # added at each turn of a time loop
    strand_step: int = 0  # added for each strand of a slice loop
    in_band: bool = False  # ops make a few of its rows at a time, so they must stay rows

    @classmethod
    def dense(cls, buffer: Buffer, shape: Shape) -> View:
        rows, cols, channels = shape
        strides = rows * cols * channels, cols * channels, channels, 1
        return cls(buffer, rows, cols, channels, *strides, buffer.element)

    @classmethod
    def per_sample(
        cls,
        name: str,
        shape: Shape,
        element: Format = FLOAT32,
        kind: str = "activations",
        owner: object = None,
        quantization: Quantization | None = None,
    ) -> View:
        """All of a new buffer, which holds one dense map for each sample."""
        nbytes = element.nbytes(math.prod(shape))
        return cls.dense(Buffer(name, nbytes, kind, True, owner, False, element, quantization), shape)

    @property
    def shape(self) -> Shape:
        return self.rows, self.cols, self.channels

    @property
    def size(self) -> int:
        return self.rows * self.cols * self.channels

    @property
    def strides(self) -> Shape:
        return self.row_stride, self.col_stride, self.channel_stride

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, which then holds it densely."""
        bits = self.rows * self.cols * self.channels * self.element.bits
        return bits == 8 * self.buffer.nbytes and self.is_even and not self.in_band

    @property
    def is_even(self) -> bool:
        """Whether its pixels are evenly spaced."""
        return self.rows == 1 or self.cols == 1 or self.row_stride == self.cols * self.col_stride

    def part(self, corner: Shape, shape: Shape, steps: Shape = (1, 1, 1)) -> View:
        """The values of that shape from (row, col, channel) `corner` on, taken `steps` apart."""
        start = sum(map(operator.mul, corner, self.strides))
        return self.strided(shape, map(operator.mul, steps, self.strides), start)

    def strided(self, shape: Iterable[int], strides: Iterable[int], start: int = 0) -> View:
        """Any (row, col, channel) shape and strides in each sample, from so many elements further on."""
        rows, cols, channels = shape
        row_stride, col_stride, channel_stride = strides
        return self.shifted(
            start,
            rows=rows,
            cols=cols,
            channels=channels,
            row_stride=row_stride,
            col_stride=col_stride,
            channel_stride=channel_stride,
        )

    def reshaped(self, shape: Shape) -> View:
        """The same dense values in another shape."""
        assert self.is_whole
        return View.dense(self.buffer, shape)

    def flat(self) -> View:
        """A dense map as one run of channels."""
        return self.reshaped((1, 1, self.size))

    def by_whole_rows(self) -> View:
        """Each dense row as one run of channels, for a band."""
        return self._replace(cols=1, channels=self.cols * self.channels)

    def as_row(self) -> View:
        """All pixels in one row. They must be evenly spaced."""
        if self.rows == 1:
            return self
        assert self.is_even and not self.in_band
        step = self.row_stride if self.cols == 1 else self.col_stride
        return self._replace(rows=1, cols=self.rows * self.cols, col_stride=step)

    def shifted(self, elements: int, **changes: Any) -> View:
        return self._replace(offset=self.offset + self.element.nbytes(elements), **changes)


class Source(NamedTuple):
    """A map, read as clamp((x - center) * scale + shift, low, high)."""

    map: View
    center: View | None = None
    scale: View | None = None
    shift: View | None = None
    low: float = -math.inf
    high: float = math.inf

    @property
    def plain(self) -> bool:
        return self.scale is None and self.low == -math.inf and self.high == math.inf


class Sink(NamedTuple):
    """A map, written as clamp(y * scale + shift + addend, low, high)."""

    map: View
    scale: View | None = None
    shift: View | None = None
    addend: View | None = None
    low: float = -math.inf
    high: float = math.inf


class Totals(NamedTuple):
    """What an op adds up for each channel of its output: the moments of a map, or the sums of a gradient."""

    counts: View | None = None
    means: View | None = None
    squares: View | None = None
    saved: Source | None = None
    sums: View | None = None
    products: View | None = None


class Window(NamedTuple):
    rows: int = 1
    cols: int = 1
    row_stride: int = 1
    col_stride: int = 1
    row_dilation: int = 1
    col_dilation: int = 1
    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0

    @property
    def taps(self) -> int:
        return self.rows * self.cols

    def with_padding(self, top: int, left: int, bottom: int, right: int) -> Window:
        """With this much more."""
        return self._replace(
            top=self.top + top, left=self.left + left, bottom=self.bottom + bottom, right=self.right + right
        )

    @property
    def padded(self) -> bool:
        return bool(self.top or self.left or self.bottom or self.right)


MARKS = ("given", "taken", "camera")  # the ops that only say where exported C's ports are
POINT = Window()
UNCLAMPED = (-math.inf, math.inf)


class Blocking(NamedTuple):
    samples: int
    rows: int
    cols: int
    depth: int
    pitch: int
    copies: int = 1
    width: int = 0


class Learner(NamedTuple):
    values: View
    mean: View | None
    square: View | None
    first_step: str  # a parameter's key, until the engine puts the step there
    lr_scale: float
    decays: bool


class Rule(NamedTuple):
    """How one step updates weights. `kind` is a word of csrc/fields.h, and `beta1` is also SGD's momentum."""

    kind: str
    lr: float
    weight_decay: float
    beta1: float
    beta2: float = 0
    eps: float = 0


class Rows(NamedTuple):
    """At turn t of a band's loop: `count` rows from first + t * count on, of those among the `total`."""

    first: int
    count: int  # type: ignore[assignment]
    total: int


@dataclass(slots=True)
class Op:
    """One kernel call. `arguments` are named as in csrc/ops.h; those left out are absent or zero.
    An enum's value is given as its word.

    The op may write `in_place[0]` over any of the other buffers listed there, should that one die here.
    """

    kind: str
    layer: str
    arguments: dict[str, Any]
    shards: int = 1
    in_place: tuple[Buffer, ...] = ()
    phase: str = "forward"
    flops: int = 0  # for each sample
    rows: Rows | None = None  # of its output, in a band

    @property
    def is_idle(self) -> bool:
        """Whether it is only a mark, or moves no bytes."""
        return self.kind in MARKS or self.arguments.get("bytes") == 0

    def buffers(self) -> Iterator[Buffer]:
        for argument in self.arguments.values():
            if type(argument) is View:
                yield argument.buffer
            elif type(argument) in (Source, Sink, Learner):
                yield from (part.buffer for part in argument if type(part) is View)
            elif type(argument) is Totals:
                parts = *argument, *(argument.saved or ())
                yield from (part.buffer for part in parts if type(part) is View)

    def __str__(self) -> str:
        names = dict.fromkeys(buffer.name for buffer in self.buffers())
        rows = f" {self.rows.count} rows from {self.rows.first}" if self.rows else ""
        return f"{self.layer}: {self.kind} x{self.shards}{rows} ({', '.join(names)})"


@dataclass(slots=True)
class Loop:
    """Runs `body` for `count` time steps or turns of a band; or if `sliced`, on `count` samples at a time.

    Slices run side by side in `strands`, each with a `team` of threads. They are as even as can be,
    unless `in_parts` makes all but the last one full.
    """

    count: int
    body: list[Op | Loop] = field(default_factory=list)
    sliced: bool = False
    strands: int = 1
    team: int = 1
    in_parts: bool = False

    def buffers(self) -> Iterator[Buffer]:
        for step in self.body:
            yield from step.buffers()

    def __str__(self) -> str:
        head = f"slices of {self.count} in {self.strands} strands:" if self.sliced else f"{self.count} steps:"
        return "\n  ".join([head, *(line for step in self.body for line in str(step).splitlines())])


Step = Op | Loop
Program = list[Step]


def ops_of(step: Step) -> Iterator[Op]:
    if isinstance(step, Loop):
        for inner in step.body:
            yield from ops_of(inner)
    else:
        yield step


def with_views(arguments: Mapping[str, Any], change: Callable[[View], View]) -> dict[str, Any]:
    """An op's arguments, with every view among them changed."""

    def changed(value: Any) -> Any:
        if isinstance(value, Source | Sink | Totals):
            return type(value)(*map(changed, value))
        return change(value) if isinstance(value, View) else value

    return {name: changed(value) for name, value in arguments.items()}
