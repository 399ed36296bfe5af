"""What the rest of timlpy needs to know of a kind of layer, besides its kernels and its file formats."""

from __future__ import annotations

from typing import Literal, NamedTuple

StreamRule = Literal[
    "input", "pointwise", "window", "recurrent", "final_state", "join", "pad", "slice",
    "reduction", "reshape", "transpose", "frames", "micro_frontend", "never"
]  # fmt: skip


class Traits(NamedTuple):
    """Each kind states the first five. They may depend on a layer's settings.

    Attributes:
        reach: What decides an output value: the input "value" in its place; that and its "channel", which has
            weights of its own; all channels of its "pixel"; or something "wider".
        values: Whether the output is the input's values "rearranged", "extended" by more, or "selected" from
            them. Those three keep the input's quantization, and "computed" values get one of their own.
            "indices" depend only on the input's order, so they are float, and read any format as it is.
        layout: Whether it takes a map of three axes as an "image", as "flat" values, or as its neighbours do,
            which it "follows". Exported C lays its ends out by that.
        stream: The rule of `_model/stream.py` for it.
        integer: Whether it has an integer kernel.
        clamp: The limits of a layer that does nothing else.
        takes_clamp: Whether its integer kernel can apply the next layer's `clamp`.
        is_affine: Whether it is a factor and a shift for each channel, which can be folded.
        takes_affine: Whether the next layer can be folded into its weights, if that is affine.
        standardises: Whether it takes off a mean and divides by a deviation, before a factor and a shift.
        is_recurrent: Whether it runs along a sequence, with a state.
        averages: Whether it makes values between its input's, though it keeps their quantization.
        mixes_channels: Whether each output channel is made of many input channels, by a matrix.
        draws_images: Whether it can make a picture from a map that shows none, as a decoder does.
        is_front_end: Whether it takes a signal, which in integers has 16 bits whatever its own map has.
        applies_gains: Whether its integer kernel can equalise its map, though it has no weights to do that.
    """

    reach: Literal["value", "channel", "pixel", "wider"]
    values: Literal["rearranged", "extended", "selected", "computed", "indices"]
    layout: Literal["image", "flat", "follows"]
    stream: StreamRule
    integer: bool
    clamp: tuple[float, float] | None = None
    takes_clamp: bool = False
    is_affine: bool = False
    takes_affine: bool = False
    standardises: bool = False
    is_recurrent: bool = False
    averages: bool = False
    mixes_channels: bool = False
    draws_images: bool = False
    is_front_end: bool = False
    applies_gains: bool = False

    @property
    def keeps_scale(self) -> bool:
        return self.values in ("rearranged", "extended", "selected")
