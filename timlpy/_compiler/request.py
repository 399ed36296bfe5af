"""What the compiler is asked for."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

from timlpy._compiler.target import Target
from timlpy._ir import Window
from timlpy._layers.weights import Parameter
from timlpy._model.camera import Camera
from timlpy._model.losses import Loss
from timlpy._numbers.formats import FLOAT32, Format
from timlpy._numbers.simulation import Simulation
from timlpy._support.blocks import ALIGNMENT
from timlpy._support.sizes import round_up
from timlpy.layers import Input, Layer

_T = TypeVar("_T")


class Probe(NamedTuple):
    """A part of the row of floats that a run fills for each sample. The row starts with the sample's seed.

    Without a `window`, it has the extremes of each channel of a layer's map. With one, it has what that
    covers at `patches` of its `places`.
    """

    layer: str
    start: int
    size: int
    window: Window | None = None
    places: tuple[int, int] = (1, 1)  # rows and cols
    patches: int = 1

    @property
    def stop(self) -> int:
        return self.start + self.size


@dataclass(frozen=True)
class Request:
    """Everything that decides a plan, but for the layers' `trainable` and `lr_scale`."""

    layers: tuple[Layer, ...]
    outputs: tuple[Layer, ...]
    batch: int
    target: Target
    threads: int
    element: Format = FLOAT32  # of the maps
    losses: tuple[Loss, ...] = ()
    training: bool = False
    slots: int = 0  # of optimiser state, for each weight
    clip_norm: float | None = None
    decay: str = "all"
    micro_batch: int | None = None
    compact: bool = False
    exchange: bool = False  # leave the gradients for the caller, and update in a program of its own
    winograd: bool = True
    keeps_filters: bool = True  # Winograd's, where the target can and they are small
    budget: int | None = None
    inspecting: bool = False  # never store a stateful layer's state
    observed: tuple[tuple[str, str], ...] = ()  # (layer, part): give each sample's extremes there
    probes: tuple[Probe, ...] = ()  # in place of those
    keeps_gains: bool = False  # give equalised maps as they are stored
    screens: bool = True  # with int8 layers: stop at a sample that holds a NaN
    input_element: Format | None = None  # in exported C; None is each Input's own
    camera: Camera | None = None  # whose rows exported C makes its input of
    simulation: Simulation | None = None  # of an integer network's rounding
    whole: Request | None = None  # the one that this was made from, by leaving dead channels out

    def remembered(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Runs `make` once for all the programs that are tried for this request."""
        if key not in self._remembered:
            self._remembered[key] = make()
        return cast(_T, self._remembered[key])

    @cached_property
    def _remembered(self) -> dict[Hashable, object]:
        return {}

    @property
    def fuses(self) -> bool:
        """Whether a prediction's convolutions can take over activations and gates."""
        return self.target.isa is not None and self.element == FLOAT32

    @property
    def alignment(self) -> int:
        return self.target.alignment

    @property
    def augments(self) -> bool:
        """Whether training has dropout, and random crops and mirrors."""
        return self.simulation is None or self.simulation.augments

    @property
    def statistics(self) -> int:
        """The floats that it observes or probes for each sample."""
        return self.probes[-1].stop if self.probes else 2 * len(self.observed)

    @property
    def part(self) -> int | None:
        """The samples that a training step takes at a time, if `micro_batch` divides it."""
        return self.micro_batch if self.training and (self.micro_batch or self.batch) < self.batch else None

    @property
    def unnarrowed(self) -> Request:
        """With the network's own layers."""
        return self.whole or self

    def over(self, layers: tuple[Layer, ...]) -> Request:
        """The same of other layers, which have the same names."""
        named = {layer.name: layer for layer in layers}
        return replace(
            self,
            layers=layers,
            outputs=tuple(named[layer.name] for layer in self.outputs),
            losses=tuple(loss._replace(output=named[loss.output.name]) for loss in self.losses),
            whole=None,
        )

    @cached_property
    def narrower(self) -> dict[Layer, Layer]:
        """For each of the network's layers that has a narrower one here, that one."""
        pairs = zip(self.unnarrowed.layers, self.layers, strict=True)
        return {whole: layer for whole, layer in pairs if whole is not layer}

    @property
    def copies(self) -> list[Parameter]:
        """The weights of the narrower layers."""
        return [each for layer in self.narrower.values() for each in layer._parameters.values()]

    def stored(self, parameter: Parameter) -> Parameter:
        """One that has the packing and the size in which the plan holds this parameter."""
        packing, panel = parameter.packing, self.target.convolutions.panel
        if packing.kind == "panels" and packing.lanes > panel:
            packing = packing._replace(lanes=panel)
        if packing is parameter.packing and self.alignment == ALIGNMENT:
            return parameter
        twin = copy.copy(parameter)
        twin.packing = packing
        twin.nbytes = round_up(parameter.element.nbytes(packing.size), self.alignment)
        return twin

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, Input))

    @cached_property
    def judged(self) -> tuple[Layer, ...]:
        """The layers that some loss depends on."""
        names = {loss.output.name for loss in self.losses}
        for layer in reversed(self.layers):
            if layer.name in names:
                names.update(layer.inputs)
        return tuple(layer for layer in self.layers if layer.name in names)

    @cached_property
    def needs_pairs(self) -> bool:
        """Whether a BatchNorm learns from one value a channel in a sample, which has no variance."""
        norms = (layer for layer in self.judged if self.training and layer._kind == "batch_norm")
        return any(layer.trainable and layer.row * layer.col == 1 for layer in norms)

    @cached_property
    def changed(self) -> tuple[Parameter, ...]:
        """What a training step changes: weights, and running statistics."""
        learning = (layer for layer in self.judged if self.training and layer.trainable)
        return tuple(
            parameter
            for layer in learning
            if not layer._quantized
            for parameter in layer._parameters.values()
        )
