"""A window that slides over some of a tensor's axes."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import TensorView


class Extent(NamedTuple):
    """A window along one axis of `size` values."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def is_idle(self) -> bool:
        return (self.kernel, self.stride, self.before, self.after) == (1, 1, 0, 0)

    def count(self, ceil: bool = False) -> int:
        """How many windows there are. Rounding up adds none that would start in the padding."""
        room = self.size + self.before + self.after - self.span
        if not ceil:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + (last * self.stride < self.size + self.before)

    def widened(self, before: int, after: int) -> Extent:
        """The same window, where part of its input was padding."""
        return self._replace(
            size=self.size - before - after, before=self.before + before, after=self.after + after
        )


def auto_padded(extent: Extent, auto_pad: str) -> Extent:
    last = (extent.size - 1) // extent.stride
    total = 0 if auto_pad == "VALID" else max(last * extent.stride + extent.span - extent.size, 0)
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return extent._replace(before=before, after=total - before)


class Plane:
    """A tensor as an image or a sequence, for a window. Every axis without the window counts as channels."""

    def __init__(self, x: TensorView, extents: dict[int, Extent], ceil: bool = False) -> None:
        x.keep_samples_apart(extents)
        for axis, extent in list(extents.items()):
            # TensorFlow writes a 1-D window as a 2-D one, and PyTorch pools over channels with a 3-D one.
            lone_row = len(extents) == 2 and extent.size == 1 and len(x.step.shape) == 2
            if extent.is_idle and (lone_row or len(extents) > 2):
                extents = {other: extents[other] for other in extents if other != axis}
        if len(extents) > 2:
            raise Unsupported(f"a window over {len(extents)} axes; expected 1 or 2")
        self.x, self.extents, self.ceil = x, extents, ceil
        others = [axis for axis in range(x.ndim) if axis not in extents]
        self.order = [*others, *extents] if len(extents) == 2 else [*extents, *others]
        self.channel = math.prod(x.sizes[axis] for axis in others)

    def _shape(self, channel: int, area: list[int]) -> tuple[int, ...]:
        return (channel, *area) if len(area) == 2 else (*area, channel)

    def setting(self, field: str, neutral: int = 1) -> tuple[int, ...]:
        return (*map(operator.attrgetter(field), self.extents.values()), neutral)[:2]

    def slide(self, kind: str, channel: int | None = None, **settings: Any) -> TensorView:
        """Apply a Pooling, or a Conv that has `channel` outputs."""
        sizes = list(self.x.sizes)
        source = self.x.lay(self.order, self._shape(self.channel, [sizes[axis] for axis in self.extents]))
        for axis, extent in self.extents.items():
            sizes[axis] = extent.count(self.ceil)
        if channel is not None:
            sizes[1] = settings["channel"] = channel
        settings |= {"kernel": self.setting("kernel"), "stride": self.setting("stride")}
        settings["padding"] = self.setting("before", 0) + self.setting("after", 0)
        shape = self._shape(channel or self.channel, [sizes[axis] for axis in self.extents])
        return TensorView.over(Step(kind, (source,), shape, settings), sizes, self.order, self.x.batch)
