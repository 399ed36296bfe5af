"""The launches of each kind of op. Its arguments and its kernel's parameters are named as in csrc/ops.h."""

from __future__ import annotations

from timlpy._backends.gpu.arguments import floats, ints, window_of, words_of
from timlpy._backends.gpu.convolution import launch_best
from timlpy._backends.gpu.driver import Launch
from timlpy._backends.gpu.launches import LAUNCHES, Launcher, launches
from timlpy._backends.gpu.lstm import state_floats
from timlpy._backends.gpu.staging import UINT8
from timlpy._ir import INT32, View
from timlpy._runtime import ENUMS

__all__ = ["LAUNCHES"]


@launches("input")
def _input(op: Launcher) -> list[Launch]:
    """The crop is central."""
    raw, out = op["raw"], op["output"]

    def cropped(view: View) -> View:
        top, left = (raw.rows - out.rows) // 2, (raw.cols - out.cols) // 2
        return view.shifted(top * view.row_stride + left * view.col_stride)

    means = op["means"] and cropped(op["means"]._replace(sample_stride=0))
    return op.each_four("input", raw=cropped(raw), is_bytes=raw.element == UINT8, means=means)


@launches("copy")
def _copy(op: Launcher) -> list[Launch]:
    return op.each_four("copy")


@launches("fold")
def _fold(op: Launcher) -> list[Launch]:
    return op.each_item("fold", op["scale"].channels, channels=op["scale"].channels)


@launches("conv")
def _conv(op: Launcher) -> list[Launch]:
    return launch_best(op)


@launches("depthwise")
def _depthwise(op: Launcher) -> list[Launch]:
    x, channels = op["input"].map, op["output"].map.channels
    return op.each_four(
        "depthwise",
        input=x,
        weights=op["weights"]._replace(channels=channels),  # a tap's, so that all taps are aligned or none
        w=window_of(op["window"], x),
        multiplier=channels // op["groups"],
    )


@launches("pool")
def _pool(op: Launcher) -> list[Launch]:
    x, w = op["input"].map, op["window"]
    top, left, bottom, right = (w.top, w.left, w.bottom, w.right) if op["count_padding"] else (0, 0, 0, 0)
    counted = ints(-top, x.rows + bottom, -left, x.cols + right)
    return op.each_four("pool", input=x, w=window_of(w, x), counted=counted)


@launches("lrn")
def _lrn(op: Launcher) -> list[Launch]:
    return op.each_four("lrn")


@launches("activation")
def _activation(op: Launcher) -> list[Launch]:
    return op.each_four("activation")


@launches("combine")
def _combine(op: Launcher) -> list[Launch]:
    return op.each_four(op["operation"])


@launches("softmax")
def _softmax(op: Launcher) -> list[Launch]:
    return op.each_pixel("softmax")


@launches("loss")
def _loss(op: Launcher) -> list[Launch]:
    """The engine adds `top`, and gives `targets` the type that it uploads."""
    if op["function"] == "cross_entropy":
        top = min(op["top"], op["input"].channels)
        return op.each_pixel("cross_entropy", are_labels=op["targets"].element == INT32, top=top)
    return op.each_pixel("elementwise_loss", binary=op["function"] != "mse")


def _cell_settings(op: Launcher) -> bytes:
    return ints(op["cifg"], ENUMS["function"][op["function"]]) + floats(op["clip"])


@launches("lstm_cell")
def _lstm_cell(op: Launcher) -> list[Launch]:
    units = op["cell"].channels
    return op.each_item(
        "lstm_cell", op.samples * units, samples=op.samples, units=units, s=_cell_settings(op)
    )


@launches("lstm_sequence")
def _lstm_sequence(op: Launcher) -> list[Launch]:
    """Its maps in the arena share one address, and its states need one stride, which saves argument bytes."""
    kernel = op.kernel("lstm_sequence")
    items = op.largest_group(kernel, floats_each=4)
    if items < 4:
        raise RuntimeError(f"{op.device.name} allows an LSTM only {items} work-items, and it needs 4")
    maps, states = ("input", "sequence"), ("first_output", "first_cell", "last_output", "last_cell")
    arena = op["last_cell"]
    assert all(op[name].buffer is arena.buffer for name in (*maps, *states) if op[name])
    assert all(op[name].channel_stride == 1 for name in states if op[name])
    return op.launch(
        kernel,
        (op.samples,),
        items,
        features=op["input"].channels if op["input"] else 0,
        units=op["last_cell"].channels,
        outputs=op["last_output"].channels,
        s=_cell_settings(op),
        arena=arena,
        **{f"{name}_argument": ints(*words_of(op[name])) for name in maps},
        **{name: ints(*words_of(op[name])[:3]) for name in states},
        board=4 * items + state_floats(op["input"], op["shift"], op["last_cell"], op["last_output"]),
    )
