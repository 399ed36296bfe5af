"""Nodes that read a neighbourhood and have no weights: the Input, Pooling and Norm."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from timlpy._compiler.blocking import round_up
from timlpy._compiler.nodes.base import Node
from timlpy._compiler.nodes.product import window_of
from timlpy._ir import Buffer, Source, View
from timlpy._layers.weights import PANEL
from timlpy.layers import Input, Layer, Pooling

if TYPE_CHECKING:
    from timlpy._compiler.emitter import Emitter


class Read(Node):
    """The Input: crops, mirrors and scales the caller's array."""

    layer: Input

    def __init__(self, layer: Input, training: bool) -> None:
        super().__init__(layer, [])
        self.training = training

    def forward(self, e: Emitter) -> Source:
        settings, raw = self.layer._arguments(), self.layer._raw_shape
        raw_rows, raw_cols = raw[1:] if len(raw) == 3 else (raw[0] if len(raw) == 2 else 1, 1)
        arguments: dict[str, Any] = {}
        for key in ("mean", "scale"):
            if (constant := self.layer._constants.get(key)) is None:
                arguments[key] = float(settings[key] or 0)
                continue
            view = View.dense(
                Buffer(constant.label, constant.nbytes, owner=constant), (raw_rows, raw_cols, self.shape[2])
            )
            arguments[f"{key}s"] = (
                view if len(constant.shape) == 3 else view._replace(row_stride=0, col_stride=0)
            )
        output = e.new_map(self)
        e.emit_shared(
            "input",
            4 * self.size,
            output=output,
            raw_rows=raw_rows,
            raw_cols=raw_cols,
            random_crop=self.training and (raw_rows, raw_cols) != self.shape[:2],
            random_mirror=self.training and settings["mirror"],
            **arguments,
        )
        return Source(output)


class Pool(Node):
    takes_clamp = True

    def __init__(self, layer: Pooling, source: Node) -> None:
        super().__init__(layer, [source])
        settings = layer._arguments()
        self.window = window_of(layer)
        self.mean = settings["method"] == "mean"
        self._settings = {
            "window": self.window,
            "mean": self.mean,
            "count_padding": settings["count_padding"],
        }
        self._work = 2 * self.size * (self.window.taps + 1)
        # The kernels read and write the winning taps in whole vectors.
        self._winners = (*self.shape[:2], round_up(self.shape[2], PANEL))
        if self.needs_gradient and not self.mean:
            rows, cols, channels = self._winners
            self.notes_bytes = rows * cols * channels * (1 if self.window.taps <= 256 else 4)

    @property
    def sparse(self) -> bool:
        return super().sparse or (not self.mean and self.inputs[0].clamp[0] == 0)

    def saves(self) -> list[Node]:
        return [self] * self.clamped

    def forward(self, e: Emitter) -> Source:
        winners = None
        if self.notes_bytes:
            buffer = Buffer(f"{self.name} winners", self.notes_bytes, per_sample=True)
            winners = e.notes[self] = View.dense(buffer, self._winners)
        source, output, (low, high) = e.source(self.inputs[0]), e.new_map(self), self.clamp
        e.emit_shared(
            "pool",
            self._work,
            input=source,
            output=output,
            low=low,
            high=high,
            winners=winners,
            **self._settings,
        )
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        winners = e.notes_of(self) if self.notes_bytes else None
        gradient, output = self.unclamp(e, gradient), e.new_gradient(self.inputs[0])
        e.emit_shared(
            "pool_backward", self._work, gradient=gradient, output=output, winners=winners, **self._settings
        )
        e.add_gradient(self.inputs[0], output)


class Norm(Node):
    def __init__(self, layer: Layer, source: Node) -> None:
        super().__init__(layer, [source])
        settings = layer._arguments()
        size, region = settings["size"], settings["region"]
        reaches = (region == "in_map_2d", region != "cross_map", region == "cross_map")
        # A window wider than the map sums no more than one that just covers it.
        radii = [min(size // 2, extent) * reach for extent, reach in zip(self.shape, reaches, strict=True)]
        self._within_map = radii[0] > 0 or radii[1] > 0
        self._line = round_up(self.shape[2], PANEL) + 2 * radii[2]
        self._settings = dict(zip(("row_radius", "col_radius", "channel_radius"), radii, strict=True))
        alpha = settings["alpha"] / (size ** sum(reaches) if settings["scaled"] else 1)
        self._settings.update(alpha=alpha, beta=settings["beta"], k=settings["k"])

    def saves(self) -> list[Node]:
        return self.inputs

    def forward(self, e: Emitter) -> Source:
        x, y = e.dense(self.inputs[0]), e.new_map(self)
        self._emit(e, "lrn", 1, () if self._within_map else (y, x), input=x, output=y)
        return Source(y)

    def backward(self, e: Emitter, gradient: View) -> None:
        x, terms, output = e.dense(self.inputs[0]), None, e.new_gradient(self.inputs[0])
        if self._within_map:
            terms = e.new_gradient(self)
            self._emit(e, "lrn_terms", 1, (), input=x, gradient=gradient, output=terms)
        self._emit(
            e, "lrn_backward", 3, (output, gradient), input=x, gradient=gradient, terms=terms, output=output
        )
        e.add_gradient(self.inputs[0], output)

    def _emit(
        self, e: Emitter, kind: str, lines: int, in_place: tuple[View, ...], **maps: View | None
    ) -> None:
        shards = e.shards_for(8 * self.size)
        e.emit(
            kind,
            shards,
            in_place,
            lines=e.scratch("lines", lines * self._line, shards),
            **maps,
            **self._settings,
        )
