"""The Input of exported C, whose sample lies in the arena already."""

from __future__ import annotations

from timlpy._compiler.emit.routes import stored_shape, to_c_order
from timlpy._compiler.lower.node import Emitter, Node, Reach
from timlpy._compiler.lower.nodes.moves import Permute
from timlpy._compiler.lower.nodes.reading import Read, preprocessing_arguments
from timlpy._compiler.lower.ports import Port, moves_pixels
from timlpy._compiler.lower.registry import Site, lowers
from timlpy._ir import POINT, Source, Window
from timlpy._numbers.formats import FLOAT32, UINT8, Format
from timlpy.layers import Input


class Given(Node):
    is_given = True

    def __init__(self, port: Port, index: int) -> None:
        super().__init__(port.layer, [], shape=port.in_memory)
        self.quantization, self.flops = port.quantization, 0
        self._port, self._index = port, index

    @property
    def element(self) -> Format:
        return self._port.element

    def forward(self, e: Emitter) -> Source:
        view = e.given[self._index]
        view.buffer.quantization = self.quantization
        return Source(view)


class Prepare(Node):
    """Pads, crops and mirrors. For floats, it then applies the mean and the scale."""

    layer: Input

    def __init__(self, layer: Input, source: Node, training: bool) -> None:
        super().__init__(layer, [source], shape=None if moves_pixels(layer) else source.shape)
        self.quantization, params = source.quantization, layer.input_params
        self._border = Window(*POINT[:6], *params.padding)
        self._draws = {
            "random_crop": training and params.crop is not None,
            "random_mirror": training and params.mirror,
        }
        spare = self._border.top + source.shape[0] + self._border.bottom - self.shape[0]
        self.reach = Reach(1, self._border.top, spare + 1)
        self.works_in_place = not moves_pixels(layer) and source.element == FLOAT32

    def forward(self, e: Emitter) -> Source:
        raw, output = e.values(self.inputs[0]), e.new_map(self)
        numbers = (
            {"padding": self.quantization.zero_point}
            if self.quantization
            else preprocessing_arguments(self.layer, raw)
        )
        in_place = (output, raw) if self.works_in_place else ()
        e.emit("prepare", 1, in_place, raw=raw, output=output, border=self._border, **self._draws, **numbers)
        return Source(output)


def sample(site: Site) -> Node:
    assert isinstance(site.layer, Input)
    index = site.request.inputs.index(site.layer)
    return site.append(Given(site.ports.inputs[index], index))


def as_stored(site: Site, node: Node) -> Node:
    """Three axes that are no image come in C order. What follows often undoes this, and both go."""
    assert isinstance(site.layer, Input)
    port, shape = site.ports.inputs[site.request.inputs.index(site.layer)], site.layer._shape
    if len(shape) < 3 or port.is_image:
        return node
    return site.append(Permute(site.layer, node, stored_shape(shape), to_c_order(shape).back()))


@lowers("input")
def _input(site: Site) -> Node:
    layer = site.layer
    assert isinstance(layer, Input)
    if not site.request.target:
        return Read(layer, site.training)
    node, settings = sample(site), layer._arguments()
    is_plain = not layer._constants and not settings["mean"] and settings["scale"] == 1
    if node.element == UINT8 or moves_pixels(layer) or not is_plain:
        node = site.append(Prepare(layer, node, site.training))
    return as_stored(site, node)
