"""What a step changes: it gathers gradients and batch statistics, and turns them into updates."""

from __future__ import annotations

from collections.abc import Callable

from timlpy._compiler.emit import fusing
from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.emit.zones import spaced
from timlpy._compiler.request import Request
from timlpy._compiler.target import Convolution
from timlpy._ir import POINT, Buffer, Learner, Outside, Sink, Source, Totals, View, Window
from timlpy._layers.weights import Parameter
from timlpy._model.state import moments_bytes
from timlpy._numbers.formats import BFLOAT16, FLOAT32
from timlpy.layers import Layer

EXCHANGE_SPARE_FLOATS = 16
_STATISTICS = ("running_mean", "running_var")


def learned_parameters(request: Request) -> dict[str, Parameter]:
    return {
        f"{layer.name}.{key}": parameter
        for layer in request.judged
        for key, parameter in layer._parameters.items()
        if request.training and layer.trainable and parameter.learned
    }


class Exchange:
    """One flat array of floats: every gradient, then every batch statistic, then a few spare ones."""

    def __init__(self, request: Request) -> None:
        self.starts: dict[str, int] = {}
        self.floats = 0
        for key, parameter in learned_parameters(request).items():
            self._add(key, parameter)
        self.statistics_start = self.floats
        for layer in request.judged:
            for key in _STATISTICS if layer._kind == "batch_norm" and layer.trainable else ():
                self._add(f"{layer.name}.{key}", layer._parameters[key])
        self.floats += EXCHANGE_SPARE_FLOATS
        self._buffer = Buffer("exchange", 4 * self.floats, owner=Outside("exchange"))

    def view(self, layer: Layer, key: str) -> View:
        size = layer._parameters[key].packing.size
        return View.dense(self._buffer, (1, 1, size)).shifted(self.starts[f"{layer.name}.{key}"])

    def spare(self, index: int) -> View:
        return View.dense(self._buffer, (1, 1, 1)).shifted(self.floats - EXCHANGE_SPARE_FLOATS + index)

    def _add(self, key: str, parameter: Parameter) -> None:
        self.starts[key] = self.floats
        self.floats += parameter.nbytes // 4


class Learning:
    def __init__(self, request: Request) -> None:
        self._slots = request.slots
        self._exchange = Exchange(request) if request.exchange else None
        self._gradients: dict[tuple[Layer, str], tuple[View, int]] = {}  # each with its copies
        self._statistics: list[tuple[Layer, str, View]] = []

    def learner(self, e: Builder, layer: Layer, key: str) -> Learner:
        values, parameter = e.stored_parameter(layer, key), e.request.stored(layer._parameters[key])
        name, compact = values.buffer.name, e.request.compact
        nbytes, element = moments_bytes(parameter, self._slots, compact), BFLOAT16 if compact else FLOAT32
        buffer = Buffer(f"{name} moments", nbytes, owner=Outside("moments", name), element=element)
        state = values._replace(buffer=buffer, element=element)
        mean, square = (
            state._replace(offset=moments_bytes(parameter, slot, compact)) if slot < self._slots else None
            for slot in (0, 1)
        )
        decays = e.request.decay == "all" or len(parameter.shape) > 1
        rate = e.request.simulation.rates[name] if e.request.simulation else layer.lr_scale
        return Learner(values, mean, square, name, rate, decays)

    def gradient(self, e: Builder, layer: Layer, key: str, copies: int = 1) -> View:
        """Zeroed sums for a parameter, `copies` for each strand. A second call gives the same ones."""
        parameter, total = e.request.stored(layer._parameters[key]), copies * e.strands
        stride = spaced(parameter.nbytes, total)
        if (layer, key) in self._gradients:
            view, made = self._gradients[layer, key]
            assert made == total
            return view._replace(strand_step=stride * copies)
        buffer = Buffer(f"{layer.name}.{key} gradient", stride * total, "gradients")
        view = View(buffer, 1, 1, parameter.packing.size, stride // 4, 0, 0)
        if parameter.learned:  # a kernel sums all of a layer's gradients, even for a bias that must stay
            self._gradients[layer, key] = view, total
        with e.hoisted():
            return e.zeroed(view._replace(strand_step=stride * copies))

    def statistic(self, e: Builder, layer: Layer, key: str) -> View:
        """Where a batch's statistic goes."""
        is_exchanged = self._exchange and not e.request.part
        return (
            self._exchange.view(layer, key) if self._exchange and is_exchanged else e.new_vector(layer, key)
        )

    def keep_statistic(self, e: Builder, layer: Layer, key: str, statistic: View) -> None:
        """The running one changes only once the loss is known. Until then, parts move a copy of it."""
        if e.request.part:
            with e.hoisted():
                moved = e.new_vector(layer, f"next {key}")
                _assign(e, e.parameter(layer, key), moved)
            e.emit("blend", input=statistic, running=moved, momentum=layer._settings.momentum)
            statistic = moved
        self._statistics.append((layer, key, statistic))

    def sum_products(
        self,
        e: Builder,
        layer: Layer,
        key: str,
        source: Source,
        gradient: View,
        window: Window = POINT,
        groups: int = 1,
        *,
        sparse: bool = False,
    ) -> None:
        """Gathers the gradient of a convolution's weights, from its input and its output's gradient."""
        job = Convolution(source, Sink(gradient), window, groups, sparse=sparse)
        self.sum_in_parts(e, layer, key, [(0, job)])

    def sum_in_parts(self, e: Builder, layer: Layer, key: str, parts: list[tuple[int, Convolution]]) -> None:
        """The same for weights whose outputs have different inputs. Each part comes with its first weight."""
        choices = [
            e.request.target.convolutions.for_gradient(e, job, layer._parameters[key]) for _, job in parts
        ]
        copies = max(
            arguments["blocking"].copies if "blocking" in arguments else 1 for _, _, arguments in choices
        )
        sums = self.gradient(e, layer, key, copies)
        for (first, job), (kind, shards, arguments) in zip(parts, choices, strict=True):
            e.emit(kind, shards, sums=sums.shifted(first), **arguments).flops = job.flops

    def sum_channels(
        self,
        e: Builder,
        layer: Layer,
        gradient: View,
        *,
        sums: str | None = None,
        products: str | None = None,
        source: Source | None = None,
        gated: bool = False,
    ) -> None:
        """Sums a gradient, and its product with `source`, over all pixels, for the parameters named."""
        keys = {"sums": sums, "products": products}

        def zeroed(copies: int) -> dict[str, View]:
            return {field: self.gradient(e, layer, key, copies) for field, key in keys.items() if key}

        channel_sums(e, gradient, zeroed, source, gated=gated)

    def dampen(self, e: Builder) -> None:
        """Without this, noise takes simulated weights to a tie, and they end on either side of it."""
        simulation = e.request.simulation
        if not simulation or not simulation.pull:
            return
        for layer in e.request.judged:
            for key, parameter in layer._parameters.items():
                if parameter.label in simulation.weights and len(parameter.shape) > 1:
                    e.layer_name, steps = layer.name, e.stored_parameter(layer, key)
                    pull = simulation.pull * simulation.rates[parameter.label]
                    e.emit("dampen", e.shards_for(steps.size, 1), steps=steps, pull=pull)

    def settle(self, e: Builder, *, is_last: bool = False) -> None:
        """Applies all that has been gathered, or in an exchange leaves it there. Clipping waits for all."""
        if e.request.clip_norm and not (self._exchange or is_last):
            return
        phase, e.phase = e.phase, "update"
        if self._exchange:
            self._fill_exchange(e, self._exchange)
        else:
            self._apply(e)
        self._gradients, self._statistics, e.phase = {}, [], phase

    def apply_exchange(self, e: Builder) -> None:
        assert self._exchange
        e.phase = "update"
        for layer in e.request.layers:
            for key in layer._parameters:
                if f"{layer.name}.{key}" not in self._exchange.starts:
                    continue
                if key in _STATISTICS:
                    self._statistics.append((layer, key, self._exchange.view(layer, key)))
                else:
                    self._gradients[layer, key] = self._exchange.view(layer, key), 1
        self._apply(e)

    def _fill_exchange(self, e: Builder, exchange: Exchange) -> None:
        for (layer, key), (gradient, copies) in self._gradients.items():
            e.layer_name, shards = layer.name, e.shards_for(gradient.size * copies, 1)
            e.emit("sum_copies", shards, gradient=gradient, copies=copies, output=exchange.view(layer, key))
        for layer, key, statistic in self._statistics if e.request.part else ():
            e.layer_name = layer.name
            _assign(e, statistic, exchange.view(layer, key))

    def _apply(self, e: Builder) -> None:
        factor = self._clipping_factor(e) if e.request.clip_norm and self._gradients else None
        for (layer, key), (gradient, copies) in self._gradients.items():
            e.layer_name, shards = layer.name, e.shards_for(gradient.size * (copies + 2), 1)
            learner = self.learner(e, layer, key)
            e.emit("update", shards, gradient=gradient, copies=copies, learner=learner, factor=factor)
        for layer, key, statistic in self._statistics:
            e.layer_name, running = layer.name, e.parameter(layer, key)
            if e.request.part:
                _assign(e, statistic, running)
            else:
                e.emit("blend", input=statistic, running=running, momentum=layer._settings.momentum)

    def _clipping_factor(self, e: Builder) -> View:
        if self._exchange:  # an update program has no arena, and ranks may differ in their threads
            sums, factor = self._exchange.spare(0), self._exchange.spare(1)
            e.emit("fill", output=sums, bytes=4)
        else:
            sums = e.zeroed(e.scratch("squares", 1, e.threads, private=False))
            factor = e.scratch("clipping", 1, 1, private=False)
        most = 1 if self._exchange else e.threads
        for (layer, _), (gradient, copies) in self._gradients.items():
            e.layer_name, shards = layer.name, min(most, e.shards_for(gradient.size * copies, 1))
            e.emit("sum_squares", shards, gradient=gradient, copies=copies, sums=sums)
        e.emit("clip", sums=sums, copies=most, limit=e.request.clip_norm, factor=factor)
        return factor


def channel_sums(
    e: Builder,
    gradient: View,
    zeroed: Callable[[int], dict[str, View]],
    source: Source | None,
    *,
    gated: bool,
) -> tuple[dict[str, View], int]:
    """Adds to the vectors that `zeroed` makes with so many copies. Returns them, and that number."""
    if writer := gated and fusing.totalling(e, gradient, source):
        with e.before(writer):
            totals = zeroed(writer.shards)
        writer.arguments["totals"] = Totals(
            saved=source, sums=totals.get("sums"), products=totals["products"]
        )
        return totals, writer.shards
    totals = zeroed(copies := e.shards_for(gradient.size))
    row = source._replace(map=source.map.as_row()) if source else None
    e.emit(
        "channel_sums", copies, gradient=gradient.as_row(), input=row, gated=gated, copies=copies, **totals
    )
    return totals, copies


def _assign(e: Builder, vector: View, output: View) -> None:
    e.emit("sum_copies", gradient=vector, copies=1, output=output)
