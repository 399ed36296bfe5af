"""Rewrites a network that takes whole sequences as one that takes a few steps at a time.

Each layer's output is followed as a `Flow`. A window gets a `_Past` before it,
in place of its padding at the start.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from timlpy._kinds.sound import FrontEnd
from timlpy._model.rewriting import (
    NewLayers,
    Streamed,
    all_but_last,
    is_channels,
    is_rows,
    moving_input,
    replaced,
    turned,
)
from timlpy._model.time_axis import POSSIBLE_AXES
from timlpy._numbers.formats import stored_value
from timlpy._numbers.micro_frontend import FRAME
from timlpy.layers import (
    Concat,
    Conv,
    Input,
    Layer,
    Pad,
    Pooling,
    Reshape,
    Slice,
    _Past,
    _RunningMicroFrontend,
)

_MOST_TRIES = 256  # of the ways to pick each input's time axis
_POSSIBLE_AXES = {**POSSIBLE_AXES, 1: (None, 0)}  # a vector may be given again in each call


class Border(NamedTuple):
    """Rows before a sequence's start. A `value` of None is minus infinity."""

    rows: int = 0
    mode: str = "constant"
    value: float | None = 0


class Flow(NamedTuple):
    """A layer's output, which in the stream is that of the layer `name`."""

    name: str
    shape: tuple[int, ...]  # for the whole sequence
    axis: int | None = None  # time's; None for what is constant, or sums up the steps so far
    stride: int = 1  # the input's steps for each of its own
    delay: int = 0  # how many rows the stream gives before the whole sequence's first
    lead: int = 0  # the input's first n steps decide (n + lead) // stride of its rows
    sound: int = 0  # how many of the whole sequence's rows need no later step
    culprit: str = ""  # why the others do
    border: Border = Border()  # of a Pad, which a window will take as its first history
    sums_up: bool = False

    @property
    def length(self) -> int:
        return 0 if self.axis is None else self.shape[self.axis]

    @property
    def runs_along_rows(self) -> bool:
        return is_rows(self.axis, len(self.shape))

    @property
    def runs_along_channels(self) -> bool:
        return is_channels(self.axis, len(self.shape))


class _Refusal(ValueError):
    """Of those for each choice of time's axis, the user gets the one with the most `progress`."""

    def __init__(self, message: str, progress: int) -> None:
        super().__init__(message)
        self.progress = progress


def streamed(layers: Sequence[Layer], steps: int) -> Streamed:
    """Time runs along rows if it can. Else it is another axis of the input, to which the network points."""
    inputs = [layer for layer in layers if isinstance(layer, Input)]
    if all(len(layer._shape) == 1 for layer in layers):
        raise ValueError(f"stream: expected a sequence or an image, but {inputs[0].name} takes a vector")
    choices = itertools.product(*(_POSSIBLE_AXES[len(layer._shape)] for layer in inputs))
    refusals = []
    for axes in itertools.islice((axes for axes in choices if set(axes) != {None}), _MOST_TRIES):
        try:
            return _Stream(layers, steps, dict(zip(inputs, axes, strict=True))).result()
        except _Refusal as refusal:
            refusals.append(refusal)
    best = max(refusals, key=lambda refusal: refusal.progress)
    raise ValueError(f"{best}. With window=True (--sliding), it can answer for the latest window instead")


class _Stream:
    def __init__(self, layers: Sequence[Layer], steps: int, axes: dict[Input, int | None]) -> None:
        self._originals, self._steps, self._axes = layers, steps, axes
        self._flows: dict[str, Flow] = {}
        self._readers: dict[str, list[Layer]] = {layer.name: [] for layer in layers}
        for layer in layers:
            for name in layer.inputs:
                self._readers[name].append(layer)
        self._new = NewLayers(self._readers)
        self._whole = next(layer._shape[axis] for layer, axis in axes.items() if axis is not None)
        self._pads_the_start = False

    def result(self) -> Streamed:
        for layer in self._originals:
            flow = self._rule(layer)(layer, *(self._flows[name] for name in layer.inputs))
            self._flows[layer.name] = flow._replace(shape=layer._shape)
        if not self._points_to_time():
            raise _Refusal("stream: no layer treats an axis of the input as time", -3)
        outputs = {name: self._flows[name] for name, readers in self._readers.items() if not readers}
        for flow in outputs.values():
            self._require_sound(flow)
        if self._steps % (total := math.lcm(*(flow.stride for flow in self._flows.values()))):
            raise ValueError(
                f"stream: steps must be a multiple of the total stride, {total}, not {self._steps}"
            )
        delays = {name: flow.delay for name, flow in outputs.items()}
        return Streamed(self._new.layers, delays, {name: flow.axis for name, flow in outputs.items()})

    def _points_to_time(self) -> bool:
        """Whether the axis ends up along rows, or is padded as only time is."""
        return self._pads_the_start or any(flow.runs_along_rows for flow in self._flows.values())

    def _rule(self, layer: Layer) -> Callable[..., Flow]:
        if isinstance(layer, Input):
            return self._input
        if all(self._flows[name].axis is None for name in layer.inputs):
            return self._timeless
        rule: Callable[..., Flow] = getattr(self, f"_{layer._traits.stream}")
        return rule

    # The rules that a kind's traits can name

    def _input(self, layer: Input) -> Flow:
        axis, shape, settings = self._axes[layer], layer._shape, layer._settings
        if axis is None:
            return Flow(self._keep(layer), shape)
        channels = 1 if len(shape) == 2 else 0
        ranks = [getattr(each, "ndim", 0) for each in (settings.mean, settings.scale)]
        if layer._raw_shape != shape or max(ranks) > (axis != channels):
            self._refuse(layer, "its crop, padding, mean or scale depends on the place in the whole sequence")
        name = self._keep(layer, shape=replaced(shape, axis, self._steps), crop=None, padding=0, mirror=False)
        return Flow(name, shape, axis, sound=shape[axis])

    def _timeless(self, layer: Layer, *flows: Flow) -> Flow:
        name, sums_up = self._keep(layer, *flows), any(flow.sums_up for flow in flows)
        return Flow(name, layer._shape, delay=max(flow.delay for flow in flows), sums_up=sums_up)

    def _never(self, layer: Layer, *flows: Flow) -> NoReturn:
        self._refuse(layer, "it looks ahead: its output depends on the whole sequence")

    def _pointwise(self, layer: Layer, flow: Flow) -> Flow:
        if layer._traits.reach != "value":
            self._require_off_channels(layer, flow)
        if layer._traits.reach == "wider":
            self._never(layer)
        return flow._replace(name=self._keep(layer, flow))

    def _reduction(self, layer: Layer, flow: Flow) -> Flow:
        if layer._settings.axis - 1 == flow.axis:
            self._never(layer)
        return flow._replace(name=self._keep(layer, flow))

    def _window(self, layer: Conv | Pooling, flow: Flow) -> Flow:
        pooling = layer._settings if isinstance(layer, Pooling) else None
        self._require_off_channels(layer, flow)
        if layer._settings.kernel == "global":
            self._never(layer)
        assert flow.axis is not None
        side, length = int(not flow.runs_along_rows), layer._shape[flow.axis]
        kernel, stride, dilation, top = (each[side] for each in layer._window)
        if top and pooling and pooling.method == "mean" and not pooling.count_padding:
            self._refuse(layer, "its first means leave out the padding; use count_padding=True, or none")
        border = (
            flow.border
            if flow.border.rows
            else Border(value=None if pooling and pooling.method == "max" else 0)
        )
        span = (kernel - 1) * dilation + 1
        source = self._under_windows(layer, flow._replace(border=border), top, span, stride, length)
        name = self._keep(layer, source, padding=replaced(replaced(layer._window[3], side, 0), side + 2, 0))
        return source._replace(name=name)

    def _frames(self, layer: FrontEnd, flow: Flow) -> Flow:
        if len(flow.shape) > 1:
            self._require_off_channels(layer, flow)
        top, span, hop = layer._looks_back, layer._fields["frame"] + layer._looks_back, layer._fields["hop"]
        source = self._under_windows(layer, flow, top, span, hop, layer.row)
        return source._replace(name=self._keep(layer, source, **layer._without_look_back()), axis=0)

    def _micro_frontend(self, layer: Layer, flow: Flow) -> Flow:
        if flow.axis != 0:
            self._require_off_channels(layer, flow)
        source = self._under_windows(layer, flow, 0, FRAME, layer._settings.hop, layer.row)
        warm_up = layer._fields["warm_up"] + source.delay
        running = _RunningMicroFrontend(
            hop=layer._settings.hop, warm_up=warm_up, name=layer.name, inputs=source.name
        )
        running._quantize(layer._quantized.described() if layer._quantized else None)
        self._new.layers.append(running)
        return source._replace(name=layer.name)

    def _recurrent(self, layer: Layer, flow: Flow, *first_states: Flow) -> Flow:
        settings = layer._settings
        self._require_off_channels(layer, flow)
        if settings.reverse:
            self._never(layer)
        if first_states:
            self._refuse(
                layer, "it takes its first state as an input, which the caller can feed back instead"
            )
        source = self._add(layer, "past", _Past(0, warm_up=flow.delay), flow) if flow.delay else flow
        flow = flow._replace(name=self._keep(layer, source, stateful=True))
        return flow if settings.sequence else self._summed_up(layer, flow)

    def _final_state(self, layer: Layer, flow: Flow) -> Flow:
        return self._summed_up(layer, flow._replace(name=self._keep(layer, flow)))

    def _join(self, layer: Layer, *flows: Flow) -> Flow:
        timed = [flow for flow in flows if flow.axis is not None]
        first, constant = timed[0], [flow for flow in flows if flow.axis is None]
        assert first.axis is not None
        along = (layer._settings.axis or 0) - 1 if isinstance(layer, Concat) else -1
        spread = all(
            not flow.sums_up
            and (not first.runs_along_channels if len(flow.shape) == 1 else flow.shape[first.axis] == 1)
            for flow in constant
        )
        if (
            along == first.axis
            or not spread
            or len({(len(flow.shape), flow.axis, flow.stride, flow.length) for flow in timed}) > 1
        ):
            self._never(layer)
        delay, worst = max(flow.delay for flow in timed), min(timed, key=lambda flow: flow.sound)
        aligned = [
            flow if flow.axis is None else self._delayed(layer, place, flow, delay)
            for place, flow in enumerate(flows)
        ]
        lead = min(flow.lead for flow in timed)
        return worst._replace(name=self._keep(layer, *aligned), delay=delay, lead=lead)

    def _pad(self, layer: Pad, flow: Flow) -> Flow:
        axis = flow.axis
        assert axis is not None
        (before, after), settings = layer._sides[axis], layer._settings
        if not before and not after:
            return flow._replace(name=self._keep(layer, flow))
        if before and settings.mode == "reflect":
            self._refuse(layer, "it looks ahead: a reflection at the start repeats later steps")
        if len(flow.shape) == 3 and settings.axis is None:
            (top, bottom), (left, right) = replaced(layer._sides, axis, (0, 0))[1:]
            others = Pad((top, left, bottom, right), mode=settings.mode, value=settings.value)
            flow = self._add(layer, "sides", others, flow) if top or left or bottom or right else flow
        if after and not flow.culprit:
            flow = flow._replace(
                culprit=f"{layer.name}: can't stream, as it looks ahead: it pads the sequence's end"
            )
        border = Border(before, settings.mode, settings.value) if before else Border()
        flow = flow._replace(
            shape=layer._shape, lead=flow.lead + before * flow.stride, sound=flow.sound + before
        )
        if self._is_history(layer, border, axis):
            return self._as_history(layer, flow, border)
        return self._renamed(layer, self._with_past(layer, flow, border, 1, 1))

    def _slice(self, layer: Slice, flow: Flow) -> Flow:
        params = layer.slice_params
        if params.axis - 1 != flow.axis:
            return flow._replace(name=self._keep(layer, flow))
        length = layer._shape[params.axis - 1]
        if length == 1 < flow.length == params.start + 1:
            return self._summed_up(
                layer, flow._replace(name=self._keep(layer, flow, start=-1, stop=None, step=1))
            )
        if params.step < 0:
            self._refuse(layer, "it looks ahead: it reverses the steps")
        sound = min(max(-((params.start - flow.sound) // params.step), 0), length)
        lead = flow.lead + (params.step - 1 - params.start) * flow.stride
        flow = flow._replace(
            delay=flow.delay + params.start, lead=lead, sound=sound, culprit=flow.culprit * (sound < length)
        )
        if params.step == 1:
            return self._renamed(layer, flow)
        flow = self._with_past(layer, flow, Border(), 1, params.step)
        return flow._replace(name=self._keep(layer, flow, start=None, stop=None))

    def _reshape(self, layer: Reshape, flow: Flow) -> Flow:
        shape, outer = layer._shape, math.prod(flow.shape[: flow.axis])
        axes = [
            axis for axis, size in enumerate(shape) if (math.prod(shape[:axis]), size) == (outer, flow.length)
        ]
        if not axes:
            self._never(layer)
        axis = min(axes, key=lambda axis: axis != len(shape) - 2)
        return flow._replace(
            name=self._keep(layer, flow, shape=replaced(shape, axis, self._chunk(flow))), axis=axis
        )

    def _transpose(self, layer: Layer, flow: Flow) -> Flow:
        assert flow.axis is not None
        return flow._replace(name=self._keep(layer, flow), axis=turned(layer, flow.axis))

    # What the rules share

    def _under_windows(self, layer: Layer, flow: Flow, top: int, span: int, stride: int, length: int) -> Flow:
        """The flow of `length` windows with `top` rows of padding, but under the name of what they read."""
        source = self._with_past(layer, flow, flow.border._replace(rows=flow.border.rows + top), span, stride)
        sound = min(max((flow.sound + top - span) // stride + 1, 0), length)
        culprit = (
            flow.culprit or f"{layer.name}: can't stream, as it looks ahead: it reads past the sequence's end"
        )
        lead = flow.lead + (top + stride - span) * flow.stride
        return source._replace(lead=lead, sound=sound, culprit=culprit if sound < length else "")

    def _with_past(self, layer: Layer, flow: Flow, border: Border, span: int, stride: int) -> Flow:
        """The rows under a call's windows, with the stride and the delay of those windows' outputs.

        With `kept` rows of the past, output q reads from row q * stride - kept of the stream. That must be
        where the whole sequence's output q - delay reads, and the last window must end in the call's rows.
        Windows that leave gaps may keep fewer than none: they pass over a call's first rows.
        """
        least = span - stride + flow.delay - border.rows
        delay = max(-(-least // stride), 0, flow.delay // stride if border.mode == "edge" else 0)
        kept = delay * stride + border.rows - flow.delay
        self._pads_the_start |= border.rows > 0
        result = flow
        if kept > 0 or (border.rows and flow.delay):
            start = {"warm_up": flow.delay, "mode": border.mode, "value": border.value} if border.rows else {}
            result = self._add_past(layer, _Past(max(kept, 0), **start), flow)  # type: ignore[arg-type]
        if kept < 0:
            assert flow.axis is not None
            result = self._add(layer, "skipped", Slice(-kept, None, axis=flow.axis + 1), result)
        spare = kept - (span - stride)
        if spare >= stride or (
            spare and isinstance(layer, Pooling) and layer._settings.ceil
        ):  # they would make one window more
            result = self._add(layer, "window", _all_but_last(spare, flow), result)
        return result._replace(stride=flow.stride * stride, delay=delay, border=Border())

    def _delayed(self, layer: Layer, place: int, flow: Flow, delay: int) -> Flow:
        if not (rows := delay - flow.delay):
            return flow
        earlier = self._add_past(layer, _Past(rows), flow, place)
        return self._add(layer, "delayed", _all_but_last(rows, flow), earlier, place)

    def _add_past(self, layer: Layer, past: Layer, flow: Flow, place: int = 0) -> Flow:
        assert flow.axis is not None
        numbers, rank = moving_input(layer, place), len(flow.shape)
        return flow._replace(
            name=self._new.add_past(layer.name, past, flow.name, numbers, rank=rank, axis=flow.axis)
        )

    def _summed_up(self, layer: Layer, flow: Flow) -> Flow:
        """After each call, it is what the whole sequence so far would give."""
        self._require_sound(flow)
        # Calls end at multiples of the stride, which the whole sequence may not.
        in_the_rest = (self._whole % flow.stride + flow.lead) // flow.stride - flow.lead // flow.stride
        if self._whole // flow.stride + in_the_rest - flow.delay != flow.length:
            self._refuse(
                layer, "its last step is not the stream's latest, as steps were cut or added before it"
            )
        return Flow(flow.name, layer._shape, delay=flow.delay // self._chunk(flow), sums_up=True)

    def _as_history(self, pad: Pad, flow: Flow, border: Border) -> Flow:
        """The windows add the Pad's rows. If they take other numbers than its own, its rounding stays."""
        readers = self._readers[pad.name]
        if all(
            (each._quantized.inputs[0] if each._quantized else None) == pad.quantization for each in readers
        ):
            return flow._replace(border=border)
        if pad._quantized and border.value:
            numbers = pad._quantized.output
            steps = stored_value(border.value, numbers, pad._quantized.element) - numbers.zero_point
            border = border._replace(value=steps * numbers.scale)
        return self._renamed(pad, flow)._replace(border=border)

    def _is_history(self, layer: Layer, border: Border, axis: int) -> bool:
        """Whether only windows read a padded map, each with no padding of another kind."""

        def takes_it(reader: Layer) -> bool:
            if isinstance(reader, (Conv, Pooling)):
                own = reader._window[3][axis == 2]
                return not own or (isinstance(reader, Conv) and border[1:] == Border()[1:])
            return reader._kind == "transpose" and self._is_history(reader, border, turned(reader, axis))

        return bool(self._readers[layer.name]) and all(map(takes_it, self._readers[layer.name]))

    def _chunk(self, flow: Flow) -> int:
        return max(self._steps // flow.stride, 1)

    def _keep(self, layer: Layer, *flows: Flow, **changes: Any) -> str:
        return self._new.keep(layer, [flow.name for flow in flows], **changes)

    def _renamed(self, layer: Layer, flow: Flow) -> Flow:
        """The same values under the layer's name."""
        same, numbers = Slice(None, None, name=layer.name, inputs=flow.name), moving_input(layer)
        same._quantize(numbers.described() if numbers else None)
        self._new.layers.append(same)
        return flow._replace(name=layer.name)

    def _add(self, owner: Layer, role: str, layer: Layer, flow: Flow, place: int = 0) -> Flow:
        return flow._replace(
            name=self._new.add(f"{owner.name}.{role}", layer, flow.name, moving_input(owner, place))
        )

    def _require_sound(self, flow: Flow) -> None:
        if flow.sound < flow.length:
            raise _Refusal(
                f"{flow.culprit}. Pad only the start, as Pad((2, 0)) does before a kernel of 3",
                len(self._originals),
            )

    def _require_off_channels(self, layer: Layer, flow: Flow) -> None:
        """Most likely this axis is not time, though an imported constant factor may lie along either."""
        if flow.runs_along_channels:
            raise _Refusal(
                f"{layer.name}: can't stream, as time runs along its channels",
                -1 if layer._kind == "scale" else -2,
            )

    def _refuse(self, layer: Layer, why: str) -> NoReturn:
        raise _Refusal(f"{layer.name}: can't stream, as {why}", len(self._flows))


def _all_but_last(steps: int, flow: Flow) -> Slice:
    assert flow.axis is not None
    return all_but_last(steps, flow.axis)
