"""How a model's tensor lies over one of our layers.

A tensor may have any rank, with its batch anywhere; a layer's output is a batch of images, sequences
or vectors. A view ties the two together as NumPy's strides do, so Reshape, Transpose and Squeeze only make
new views. Values move when an op needs them in another order, and not at all where two moves cancel.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported, check_rank
from timlpy._formats.importing.graph import Shape, Step


class Run(NamedTuple):
    """`size` values that are `stride` apart in a flattened sample. The batch is the run with stride 0."""

    size: int
    stride: int


class Batch(NamedTuple):
    """Where the batch is: on which axis, and with how many values of a sample after it on that axis."""

    size: int
    axis: int
    inner: int = 1


class MixesSamples(Unsupported):
    def __init__(self) -> None:
        super().__init__("it works across the samples of a batch; expected each sample to stay apart")


def _merged(runs: Iterable[Run]) -> list[Run]:
    result: list[Run] = []
    for run in runs:
        if result and run.stride and result[-1].stride == run.size * run.stride:
            result[-1] = Run(result[-1].size * run.size, run.stride)
        elif run.size > 1:
            result.append(run)
    return result


def _grouped(runs: Iterable[Run], shape: Sequence[int]) -> tuple[tuple[Run, ...], ...] | None:
    """Deal the runs out to the axes of `shape`, or give None where an axis would end in the wrong place."""
    waiting, axes = _merged(runs)[::-1], []
    for size in shape:
        axis = []
        while size > 1:
            run = waiting.pop()
            if size % run.size:
                if run.size % size or not run.stride:
                    return None
                waiting.append(Run(run.size // size, run.stride))
                run = Run(size, run.stride * (run.size // size))
            axis.append(run)
            size //= run.size
        axes.append(tuple(axis))
    return tuple(axes)


def _runs_of(shape: Sequence[int]) -> list[Run]:
    return [Run(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]


class TensorView:
    """A tensor that holds all of `step`'s output. `axes` lists the runs that make up each axis.

    A batch of one has no run: nothing can mix its samples, so it does not matter where it is.
    """

    def __init__(self, step: Step, axes: Iterable[Iterable[Run]]) -> None:
        self.step = step
        self.axes = tuple([tuple(_merged(axis)) for axis in axes])
        shape, sizes = [1] * len(self.axes), [1] * len(self.axes)
        for axis, runs in enumerate(self.axes):
            for size, stride in runs:
                shape[axis] *= size
                sizes[axis] *= size if stride else 1
        self.shape, self.sizes = tuple(shape), tuple(sizes)  # with the batch, and without it
        self.ndim = len(self.axes)

    @staticmethod
    def over(step: Step, sizes: Sequence[int], order: Sequence[int], batch: Batch | None) -> TensorView:
        """The tensor whose axes, of these `sizes` without the batch, are stored in `step` in this `order`."""
        runs, stride = {}, 1
        for axis in reversed(order):
            runs[axis] = Run(sizes[axis], stride)
            stride *= sizes[axis]
        axes = [[runs[axis]] for axis in range(len(sizes))]
        if batch:
            size, stride = runs[batch.axis]
            outer = Run(size // batch.inner, stride * batch.inner)
            axes[batch.axis] = [outer, Run(batch.size, 0), Run(batch.inner, stride)]
        return TensorView(step, axes)

    def __str__(self) -> str:
        parts = [
            str(size) if size == whole else "batch" if size == 1 else f"batch x {size}"
            for size, whole in zip(self.sizes, self.shape, strict=True)
        ]
        return f"({', '.join(parts)})"

    @property
    def runs(self) -> list[Run]:
        return [run for axis in self.axes for run in axis]

    @property
    def sample_runs(self) -> list[Run]:
        return _merged(run for run in self.runs if run.stride)

    @property
    def batch(self) -> Batch | None:
        for axis, runs in enumerate(self.axes):
            for index, run in enumerate(runs):
                if not run.stride:
                    return Batch(run.size, axis, math.prod([inner.size for inner in runs[index + 1 :]]))
        return None

    @property
    def is_interleaved(self) -> bool:
        """Whether an axis is made of several runs, as after a shuffle, so that most ops must move values."""
        return any(len(axis) > 1 for axis in self.samples().axes)

    def keep_samples_apart(self, axes: Iterable[int]) -> None:
        """Refuse to work along an axis that holds the batch."""
        if any(self.shape[axis] != self.sizes[axis] for axis in axes):
            raise MixesSamples

    def samples(self) -> TensorView:
        """The tensor as it would be for a batch of one."""
        return TensorView(self.step, [[run for run in axis if run.stride] for axis in self.axes])

    def of(self, step: Step) -> TensorView:
        """The same view of another step, whose values lie in the same order."""
        return TensorView(step, self.axes)

    def apply(self, function: str, **settings: float) -> TensorView:
        return self.of(self.step.then("Nonlinear", function=function, **settings))

    def transpose(self, order: Sequence[int]) -> TensorView:
        if sorted(order) != list(range(self.ndim)):
            raise Unsupported(f"axes {list(order)}; expected an order of {self.ndim} axes")
        return TensorView(self.step, [self.axes[axis] for axis in order])

    def reshape(self, shape: Sequence[int]) -> TensorView:
        check_rank(shape)
        if math.prod(shape) != math.prod(self.shape) or any(size < 1 for size in shape):
            raise Unsupported(f"a tensor of shape {self} does not fit the shape {tuple(shape)}")
        view, order = self, range(self.ndim)
        if _grouped(self.runs, shape) is None:
            view = TensorView.over(self.lay(order, (math.prod(self.sizes),)), self.sizes, order, self.batch)
        axes = _grouped(view.runs, shape)
        if axes is None:
            raise MixesSamples
        return TensorView(view.step, axes)

    def stored_order(self) -> list[int]:
        """The axes as they lie in the step, outermost first. One without runs follows the axis before it."""
        strides: list[float] = [math.inf]
        for axis in self.axes:
            strides.append(max((run.stride for run in axis), default=0) or strides[-1])
        return sorted(range(self.ndim), key=lambda axis: -strides[axis + 1])

    def lay(self, order: Sequence[int], shape: Shape) -> Step:
        """A step whose samples have this `shape`, and hold the tensor's axes in this `order`."""
        step, wanted = self.step, self.transpose(order).sample_runs
        if len(wanted) <= 1:
            return step.reshaped(shape)
        own = _runs_of(step.shape)
        for axes in itertools.permutations(range(len(own))):
            if _merged(own[axis] for axis in axes) == wanted:
                return step.transposed(axes).reshaped(shape)
        # A layer has three axes at most, so bring one run after another to its place.
        stored = sorted(wanted, key=lambda run: -run.stride)
        for place, run in enumerate(wanted):
            if (found := stored.index(run)) != place:
                parts = stored[:place], stored[place:found], stored[found:]
                sizes = tuple(math.prod(run.size for run in part) for part in parts)
                step = step.reshaped(sizes).transposed((0, 2, 1))
                stored = parts[0] + parts[2] + parts[1]
        return step.reshaped(shape)

    def arrangement(self, channels: Collection[int]) -> tuple[list[int], Shape]:
        """Arguments for `lay` that make these axes the layer's channels, moving nothing if they are."""
        self.keep_samples_apart(channels)
        inside = [axis for axis in self.stored_order() if axis in channels]
        others = [axis for axis in self.stored_order() if axis not in channels]
        count = math.prod(self.sizes[axis] for axis in inside)
        area = [self.sizes[axis] for axis in others if self.sizes[axis] > 1]
        if self.ndim <= 2 and not area:
            return inside + others, (count,)
        order = inside + others if len(self.step.shape) == 3 else others + inside
        if self.step.channel == count and len(self.transpose(order).sample_runs) <= 1:
            return order, self.step.shape
        if len(area) == 2:
            return inside + others, (count, *area)
        return others + inside, (math.prod(area), count) if area else (count,)

    def by_channel(self, channels: Collection[int]) -> TensorView:
        """The same tensor, over a step whose channels are these axes."""
        order, shape = self.arrangement(channels)
        return TensorView.over(self.lay(order, shape), self.sizes, order, self.batch)

    def places(self, axes: Iterable[int]) -> dict[int, int] | None:
        """Which of the step's axes each of these is, when the tensor lies in its stored order; or None."""
        order, shape, found = self.stored_order(), self.step.shape, dict[int, int]()
        for axis in sorted(axes, key=order.index):
            outer = math.prod(self.sizes[other] for other in order[: order.index(axis)])
            fitting = [
                place
                for place in range(max(found.values(), default=-1) + 1, len(shape))
                if (math.prod(shape[:place]), shape[place]) == (outer, self.sizes[axis])
            ]
            if not fitting:
                return None
            found[axis] = axis - 1 if axis - 1 in fitting else fitting[0]
        return found

    def along(self, axis: int) -> tuple[Step, int]:
        """A step that holds the tensor in its stored order with `axis` as one of its own, and which one."""
        self.keep_samples_apart([axis])
        order = self.stored_order()
        if places := self.places([axis]):
            return self.lay(order, self.step.shape), places[axis]
        outer = math.prod(self.sizes[other] for other in order[: order.index(axis)])
        inner = math.prod(self.sizes) // (outer * self.sizes[axis])
        before, after = [outer] * (outer > 1), [inner] * (inner > 1)
        return self.lay(order, (*before, self.sizes[axis], *after)), len(before)

    def resized(self, step: Step, sizes: Mapping[int, int], order: Sequence[int] = ()) -> TensorView:
        """The tensor with other `sizes` on some axes, over a step that holds it in `order`, or as it lies."""
        new = [sizes.get(axis, size) for axis, size in enumerate(self.sizes)]
        return TensorView.over(step, new, order or self.stored_order(), self.batch)

    def lay_like(self, other: TensorView) -> Step:
        """A step that holds this tensor just as `other`, of the same shape, is held in its own."""
        if self.batch != other.batch:
            raise MixesSamples
        runs = _merged(other.runs)
        order = sorted(range(len(runs)), key=lambda axis: -runs[axis].stride)
        return self.reshape([run.size for run in runs]).lay(order, other.step.shape)


class Pending(ABC):
    """A tensor that is cheap if the right op reads it, as Pad is before Conv. Any other op forces it."""

    source: TensorView
    shape: tuple[int, ...]

    @abstractmethod
    def force(self, allowance: Allowance) -> TensorView: ...


Value = Array | TensorView | Pending


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Unsupported(f"axis {axis} of a tensor with {rank} axes")
    return axis % rank
