"""Conv, ConvTranspose and Linear, with what their epilogue takes over: BatchNorm, Scale, Add, then ReLU."""

from __future__ import annotations

from timlpy._compiler.conv import separable, tiled
from timlpy._compiler.emit import fusing
from timlpy._compiler.emit.convolution import convolve
from timlpy._compiler.emit.elementwise import activation_of
from timlpy._compiler.emit.folding import fold
from timlpy._compiler.lower.node import Emitter, Node, Reach
from timlpy._compiler.lower.nodes.extents import Border
from timlpy._compiler.lower.nodes.moves import reshaped
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._compiler.target import Convolution, Fusion
from timlpy._ir import POINT, Op, Sink, Source, View, Window
from timlpy.layers import Conv, ConvTranspose, Layer, Linear, Nonlinear, Pooling

_LARGE_LINEAR_BYTES = 64 << 10


def window_of(layer: Conv | ConvTranspose | Pooling) -> Window:
    kernel, stride, dilation, padding = layer._window
    return Window(*kernel, *stride, *dilation, *padding)


class Product(Node):
    takes_clamp = True
    is_transposed = False

    def __init__(
        self, layer: Layer, source: Node, learns: bool, window: Window = POINT, groups: int = 1
    ) -> None:
        super().__init__(layer, [source], learns)
        self.window, self.groups = window, groups
        self.reach = None if self.is_transposed else Reach.of(window)
        self.affines: list[Layer] = []
        self.fusion: Fusion | None = None
        self.activation: Nonlinear | None = None
        self.is_gated = False  # by its last input
        self.depthwise: Product | None = None  # a layer before it, whose map it never holds
        self.weight_count = layer._parameters["weight"].count
        self.flops = 2 * self.weight_count * self.shape[0] * self.shape[1]

    @property
    def is_open(self) -> bool:
        """Whether the epilogue can still take a scale or an addend."""
        return len(self.inputs) == 1 and not self.clamped and not self.activation

    def add(self, addend: Node) -> None:
        self.inputs.append(addend)
        self.needs_gradient |= addend.needs_gradient

    def take_activation(self, layer: Nonlinear) -> None:
        self.activation, self.takes_clamp = layer, False

    def take_depthwise(self, depthwise: Product) -> None:
        self.depthwise, self.inputs[0], self.reach = depthwise, depthwise.inputs[0], depthwise.reach
        self.flops += depthwise.flops

    def take_gate(self, source: Node, gate: Node) -> None:
        self.inputs = [source, *self.inputs[1:], gate]
        self.is_gated = True

    def saved_maps(self) -> list[Node]:
        saved = super().saved_maps()
        return [self.inputs[0], *saved] if self.learns else saved

    def forward(self, e: Emitter) -> Source:
        scale, shift = e.once(self, lambda: self._scale_and_shift(e))
        source = self.inputs[0]
        addend = e.dense(self.inputs[1]) if len(self.inputs) > 1 + self.is_gated else None
        # An addend has the output's strides.
        sink = Sink(e.new_map(self) if addend else e.output_map(self), scale, shift, addend, *self.clamp)
        if self.depthwise:
            first = self.depthwise
            filtered = Sink(sink.map, *e.once(first, lambda: first._scale_and_shift(e)), None, *first.clamp)
            halves = first._as_half(e, filtered), self._as_half(e, sink)
            separable.convolve(e, e.values(source), first.window, *halves)
            return Source(sink.map)
        weights = e.parameter(self.layer, "weight")
        convolve(
            e,
            e.source(source),
            sink,
            weights,
            self.window,
            self.groups,
            backward=self.is_transposed,
            sparse=source.sparse,
            fusion=self._fusion(e),
        )
        return Source(sink.map)

    def backward(self, e: Emitter, gradient: View) -> None:
        gradient = self.unclamp(e, gradient)
        source = self.inputs[0]
        if len(self.inputs) > 1:
            e.add_gradient(self.inputs[1], gradient)
        scaling = fusing.scaling_back(e, gradient)
        if self.learns and "bias" in self.layer._parameters:
            if scaling and "slope" in scaling.arguments:  # the batch's mean takes any bias off again
                e.learning.gradient(e, self.layer, "bias")
            else:
                e.learning.sum_channels(e, self.layer, gradient, sums="bias")
                scaling = None
        if self._pass_back_depthwise(e, gradient, scaling):
            return
        # An update in the same pass must wait for the weights' last reader. Otherwise the input dies sooner.
        updates = self.learns and self._can_update_at_once(e)
        if self.learns and not updates:
            operands = (
                (Source(gradient), e.dense(source)) if self.is_transposed else (e.source(source), gradient)
            )
            sparse = source.sparse and not self.is_transposed
            e.learning.sum_products(
                e, self.layer, "weight", *operands, self.window, self.groups, sparse=sparse
            )
        weights = e.parameter(self.layer, "weight")
        if source.needs_gradient and not (updates and self._pass_back_by_owners(e, gradient, weights)):
            sink = Sink(e.new_gradient(source), addend=e.gradients.get(source))
            convolve(
                e, Source(gradient), sink, weights, self.window, self.groups, backward=not self.is_transposed
            )
            e.gradients[source] = sink.map
        if updates:
            self._update_at_once(e, gradient)

    def _as_half(self, e: Emitter, sink: Sink) -> separable.Half:
        activation = activation_of(e, self.activation) if self.activation else None
        return separable.Half(e.parameter(self.layer, "weight"), sink, activation)

    def _fusion(self, e: Emitter) -> Fusion | None:
        return self.fusion and self.fusion._replace(
            activation=activation_of(e, self.activation) if self.activation else None,
            gate=e.values(self.inputs[-1]) if self.is_gated else None,
        )

    def _scale_and_shift(self, e: Emitter) -> tuple[View | None, View | None]:
        scale, shift = None, e.optional_parameter(self.layer, "bias")
        for layer in self.affines:
            _, scale, shift = fold(e, layer, earlier_scale=scale, earlier_shift=shift)
        return scale, shift

    def _pass_back_depthwise(self, e: Emitter, gradient: View, scaling: Op | None) -> bool:
        """Makes both gradients of a depthwise convolution in one op, if it is one and there is room."""
        node = self.inputs[0]
        is_depthwise = 1 < self.groups == self.shape[2] == node.shape[2] and not self.is_transposed
        has_room = e.freed >= node.size + 2 * self.size
        if not (e.fuses and is_depthwise and has_room and self.learns and node.needs_gradient):
            return False
        source, sink = e.source(node), Sink(e.new_gradient(node), addend=e.gradients.get(node))
        if not all(map(fusing.is_dense, (source.map, gradient, sink.addend or gradient))):
            return False
        job = Convolution(source, Sink(gradient), self.window, self.groups)
        if not (choice := tiled.for_both_gradients(e, job, self.layer._parameters["weight"].nbytes)):
            return False
        kind, shards, arguments = choice
        if scaling and not any(each.buffer is gradient.buffer for each in e.gradients.values()):
            fusing.take_back(e, scaling)
            given, result = scaling.arguments, scaling.arguments["input"]
            arguments.update(  # a Reshape between the two may have given the pixels other rows
                gradient=given["gradient"].reshaped(self.shape),
                result=result._replace(map=result.map.reshaped(self.shape)),
                slope=given.get("slope"),
                offset=given.get("offset"),
            )
        sums = e.learning.gradient(e, self.layer, "weight", arguments["blocking"].copies)
        in_place = (
            (sink.map, sink.addend)
            if sink.addend and sink.addend.buffer is not arguments["gradient"].buffer
            else ()
        )
        arguments.update(weights=e.parameter(self.layer, "weight"), sums=sums, output=sink)
        e.emit(kind, shards, in_place, **arguments).flops = 2 * job.flops
        e.gradients[node] = sink.map
        return True

    def _can_update_at_once(self, e: Emitter) -> bool:
        """Whether this is a Linear layer whose gradient is better used up block by block than held."""
        request = e.request
        if e.in_a_loop or request.exchange or request.clip_norm or not request.target.convolutions.is_tiled:
            return False
        is_linear = (
            not self.is_transposed and self.window == POINT and self.groups == 1 and self.shape[:2] == (1, 1)
        )
        weight = self.layer._parameters["weight"]
        return is_linear and weight.nbytes >= _LARGE_LINEAR_BYTES and not weight.packing.is_thin

    def _pass_back_by_owners(self, e: Emitter, gradient: View, weights: View) -> bool:
        """Gives the input its gradient, if a Linear layer's weights are best kept with one thread each."""
        source = self.inputs[0]
        output = e.new_gradient(source)
        owners = tiled.owners_of(e, Convolution(Source(output), Sink(gradient)))
        if owners == 1:
            return False
        partial = View.per_sample(f"{source.name} partial gradients", (1, owners, source.size))
        job = Convolution(Source(gradient), Sink(output), backward=True)
        kind, shards, arguments = tiled.for_partial_gradients(e, job, partial)
        e.emit(kind, shards, weights=weights, **arguments).flops = job.flops
        e.emit_shared("pixel_sums", partial.size, gradient=partial, output=output)
        e.add_gradient(source, output)
        return True

    def _update_at_once(self, e: Emitter, gradient: View) -> None:
        job = Convolution(e.source(self.inputs[0]), Sink(gradient))
        kind, shards, arguments = tiled.for_update(e, job)
        e.emit(
            kind, shards, learner=e.learning.learner(e, self.layer, "weight"), **arguments
        ).flops = job.flops


class TransposedProduct(Product):
    """A convolution from this node's map to its input's, with forward and backward exchanged."""

    is_transposed = True

    def __init__(self, layer: ConvTranspose, source: Node, learns: bool) -> None:
        window, (rows, cols) = window_of(layer), layer.conv_transpose_params.output_padding
        super().__init__(
            layer, source, learns, window.with_padding(0, 0, -rows, -cols), layer._settings.groups
        )
        self.flops = 2 * self.weight_count * source.shape[0] * source.shape[1]


def features_of(context: Context[Linear]) -> Node:
    """A Linear layer's input. It takes an image as one vector."""
    return reshaped(context, (context.source.size,)) if len(context.shapes[0]) == 3 else context.source


@lowers(Linear)
def _linear(context: Context[Linear]) -> Node:
    return Product(context.layer, features_of(context), context.learns)


def padded_window(context: Context[Conv]) -> tuple[Node, Window]:
    """A Conv's input and window. It takes over a Pad of zeros before it."""
    pad, window = context.source, window_of(context.layer)
    if not (
        isinstance(pad, Border) and context.unshared[0] and pad.value == pad.before[2] == pad.after[2] == 0
    ):
        return pad, window
    return context.absorb(pad), window.with_padding(*pad.before[:2], *pad.after[:2])


@lowers(Conv)
def _conv(context: Context[Conv]) -> Node:
    source, window = padded_window(context)
    return Product(context.layer, source, context.learns, window, context.layer._settings.groups)


@lowers(ConvTranspose)
def _conv_transpose(context: Context[ConvTranspose]) -> Node:
    return TransposedProduct(context.layer, context.source, context.learns)
