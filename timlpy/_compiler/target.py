"""What a target supplies to the compiler. The targets themselves are in timlpy/_targets/.

A request holds its target, so the types above a request are `Any` here: `e` is the `Builder`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from timlpy._ir import POINT, Sink, Source, View, Window
from timlpy._layers.weights import Parameter
from timlpy._numbers.formats import INT64
from timlpy._numbers.packing import Part
from timlpy._numbers.tables import Table
from timlpy._runtime import Isa


class Fusion(NamedTuple):
    """What a prediction's convolution does besides, on a target that has the library's vectors."""

    activation: Mapping[str, Any] | None = None  # the `function`, `alpha` and `slopes` that follow the sink
    gate: View | None = None  # a pixel that multiplies the input
    planar_ends: int = 0  # how many of its input and its output may lie in planes


class Convolution(NamedTuple):
    """The work that a target chooses a kernel for. With `backward`, the source is the output's gradient."""

    source: Source
    sink: Sink
    window: Window = POINT
    groups: int = 1
    backward: bool = False
    sparse: bool = False  # many inputs will be zero
    fusion: Fusion | None = None

    @property
    def depthwise(self) -> bool:
        return self.groups > 1 and (self.sink if self.backward else self.source).map.channels == self.groups

    @property
    def flops(self) -> int:
        outputs, inputs = (
            (self.source.map, self.sink.map) if self.backward else (self.sink.map, self.source.map)
        )
        return 2 * outputs.size * self.window.taps * inputs.channels // self.groups

    def arguments(self) -> dict[str, Any]:
        return dict(
            input=self.source,
            output=self.sink,
            window=self.window,
            groups=self.groups,
            backward=self.backward,
        )


class IntegerWeights(NamedTuple):
    """A part of one of a layer's weights, with the table that requantises its sums.

    `factors` is that table without its biases, which the parts that make the same outputs share.
    """

    layer: Any
    key: str
    part: Part
    input_zero: int
    scalers: Table
    factors: Table

    @property
    def has_long_sums(self) -> bool:
        return bool(self.layer._quantized.bias_element == INT64)


Choice = tuple[str, int, dict[str, Any]]  # an op's kind, shards and arguments


class Convolutions(Protocol):
    """A family of convolution kernels, and the layout of their weights."""

    panel: int  # the most outputs whose float weights lie side by side
    is_tiled: bool  # it takes many pixels at once in scratch, so fewer and larger products are faster

    def parts(self, e: Any, job: Convolution) -> list[Convolution]:
        """The job as one op or several."""
        return [job]

    def overwrites(self, window: Window, is_depthwise: bool, pixels: int) -> bool:
        """Whether such an integer convolution may write over an input that has its output's shape."""
        return False

    def for_floats(self, e: Any, job: Convolution, weights: View) -> Choice: ...

    def for_gradient(self, e: Any, job: Convolution, weights: Parameter) -> Choice:
        """That of the weights, where the sink holds the output's."""

    def for_integers(self, e: Any, job: Convolution, weights: IntegerWeights) -> Choice: ...


class Costs(NamedTuple):
    """How many flops take about as long as starting an op, reading a weight again, and moving a byte."""

    op: float
    weight: float
    byte: float


class Processor(NamedTuple):
    """A kind of small processor: how the preprocessor knows it, and the target that suits it."""

    condition: str
    name: str
    target: str


@dataclass(frozen=True, eq=False)
class Target:
    """A kind of processor to plan for. The defaults are those of exported C."""

    name: str
    convolutions: Convolutions
    ports: Callable[[Any, bool], Any]  # the `Ports` of a request, in training or not
    costs: Costs
    folders: tuple[str, ...] = ()  # in csrc/, with its hooks and the kernels that only it has
    isa: Isa | None = None  # of its vectors
    alignment: int = 8
    guard: int = 0  # the bytes between buffers
    layout_retries: int = 8  # which take time, and save a few bytes
    folds_constants: bool = True  # weights that no step changes are folded when planning, and not by an op
    keeps_integer_state: bool = True  # a stream's past is laid out as its map, and not as Python's floats
    predicts_in_stretches: bool = False  # a long sequence is cut up, though each stretch has ops of its own
    fuses_passes: bool = False  # in training, as emit/fusing.py describes
    keeps_filters: bool = False  # Winograd's, from one prediction to the next
    unsuited: tuple[Processor, ...] = ()  # a build for one of these stops, and names the right target
    cycles_of: Callable[..., float] | None = None  # of a layout's steps, and in training of so many samples
    closing: str = ""  # the end of an exported file, which undoes what its target.h began
    options: tuple[str, ...] = ("ram", "input_dtype")  # by which its users limit or save memory
