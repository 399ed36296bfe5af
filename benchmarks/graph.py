"""A network as plain data in timlpy's vocabulary, so that every engine builds the same one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Node(NamedTuple):
    kind: str  # a timlpy layer class
    inputs: tuple[int, ...]  # positions of earlier nodes
    arguments: dict[str, Any]
    shape: Shape


class Graph:
    """Each method appends a layer that reads the last one, or `source`, and returns its position."""

    def __init__(self, shape: Shape) -> None:
        self.nodes = [Node("Input", (), {"shape": shape}, shape)]

    @property
    def last(self) -> int:
        return len(self.nodes) - 1

    @property
    def shape(self) -> Shape:
        return self.nodes[-1].shape

    def add(self, kind: str, output: Shape = (), inputs: Sequence[int] = (), **arguments: Any) -> int:
        self.nodes.append(Node(kind, tuple(inputs or [self.last]), arguments, output or self.shape))
        return self.last

    def conv(self, channel: int, kernel: int, stride: int = 1, padding: int = 0, **more: Any) -> int:
        source = more.pop("source", self.last)
        rows, cols = ((size + 2 * padding - kernel) // stride + 1 for size in self.nodes[source].shape[1:])
        window = {"kernel": kernel, "stride": stride, "padding": padding}
        return self.add("Conv", (channel, rows, cols), [source], channel=channel, **window, **more)

    def pool(self, kernel: int, stride: int, padding: int = 0, *, ceil: bool = False, **more: Any) -> int:
        source = more.pop("source", self.last)
        channel, size, _ = self.nodes[source].shape
        size = (size + 2 * padding - kernel + ceil * (stride - 1)) // stride + 1
        window = {"kernel": kernel, "stride": stride, "padding": padding, "ceil": ceil}
        return self.add("Pooling", (channel, size, size), [source], **window, **more)

    def global_mean(self) -> int:
        return self.add("Pooling", (self.shape[0], 1, 1), kernel="global", method="mean")

    def linear(self, channel: int) -> int:
        return self.add("Linear", (channel,), channel=channel)

    def relu(self, function: str = "relu") -> int:
        return self.add("Nonlinear", function=function)

    def conv_relu(self, channel: int, kernel: int, stride: int = 1, **more: Any) -> int:
        self.conv(channel, kernel, stride, **{"padding": kernel // 2, **more})
        return self.relu()

    def conv_norm(self, channel: int, kernel: int, stride: int = 1, then: str = "relu", **more: Any) -> int:
        self.conv(channel, kernel, stride, kernel // 2, bias=False, **more)
        self.add("BatchNorm")
        return self.relu(then) if then else self.last

    def concat(self, *inputs: int) -> int:
        channel = sum(self.nodes[source].shape[0] for source in inputs)
        return self.add("Concat", (channel, *self.shape[1:]), inputs, axis=1)


class Workload(NamedTuple):
    network: Callable[[], Graph]
    batch: int  # in training
    regresses: bool = False  # the loss is the mean square error, and not a cross-entropy
