"""The launches of each kind of op. Its arguments and its kernel's parameters are named as in csrc/ops.h."""

from __future__ import annotations

from typing import Any

from timlpy._backends.gpu.arguments import divisor, floats, ints, window_of, words_of
from timlpy._backends.gpu.convolution import launch_best
from timlpy._backends.gpu.driver import Launch
from timlpy._backends.gpu.launches import LAUNCHES, Launcher, launches
from timlpy._backends.gpu.recurrent import local_floats
from timlpy._numbers.formats import INT32, UINT8
from timlpy._runtime import ENUMS

__all__ = ["LAUNCHES"]


@launches("input")
def _input(op: Launcher) -> list[Launch]:
    """The crop is central, within the border."""
    raw, out, border = op["raw"], op["output"], op["border"]
    top = (border.top + raw.rows + border.bottom - out.rows) // 2 - border.top
    left = (border.left + raw.cols + border.right - out.cols) // 2 - border.left
    means = op["means"] and op["means"]._replace(sample_stride=0)
    crop = ints(top, left, raw.rows, raw.cols)
    return op.each_four("input", crop=crop, is_bytes=raw.element == UINT8, means=means)


@launches("copy")
@launches("activation")
@launches("resample")
@launches("tick")
def _as_it_is(op: Launcher) -> list[Launch]:
    """The kernel of the op's name takes just the op's arguments."""
    return op.each_four(op.kind)


@launches("fold")
def _fold(op: Launcher) -> list[Launch]:
    return op.each_item("fold", op["scale"].channels, channels=op["scale"].channels)


launches("conv")(launch_best)


@launches("depthwise")
def _depthwise(op: Launcher) -> list[Launch]:
    x, w, channels = op["input"].map, op["window"], op["output"].map.channels
    return op.each_window(
        "depthwise",
        w.rows,
        w.cols,
        weights=op["weights"]._replace(channels=channels),  # a tap's, so that all taps are aligned or none
        w=window_of(w, x),
        multiplier=channels // op["groups"],
    )


@launches("pool")
def _pool(op: Launcher) -> list[Launch]:
    x, w = op["input"].map, op["window"]
    top, left, bottom, right = (w.top, w.left, w.bottom, w.right) if op["count_padding"] else (0, 0, 0, 0)
    counted = ints(-top, x.rows + bottom, -left, x.cols + right)
    return op.each_window(
        "pool", min(w.rows, x.rows), min(w.cols, x.cols), w=window_of(w, x), counted=counted
    )


@launches("lrn", unneeded=("lines",), in_place=False)
def _lrn(op: Launcher) -> list[Launch]:
    """Other work-items still read the channels that one has written."""
    radii = (op[f"{axis}_radius"] or 0 for axis in ("row", "col", "channel"))
    rows, cols, channels = map(min, op["output"].shape, (2 * radius + 1 for radius in radii))
    op.check_turns(rows * (cols + 2) + channels)
    return op.each_four("lrn")


@launches("combine")
def _combine(op: Launcher) -> list[Launch]:
    return op.each_four(op["operation"])


@launches("softmax")
def _softmax(op: Launcher) -> list[Launch]:
    return op.each_pixel("softmax", op["input"], logarithm=op["log"])


@launches("arg_max")
def _arg_max(op: Launcher) -> list[Launch]:
    op.check_turns(4 * op["count"])
    return op.each_four("arg_max")


@launches("layer_norm")
def _layer_norm(op: Launcher) -> list[Launch]:
    return _normalize(op, op["input"].channels, 1)


@launches("group_norm", unneeded=("block_channels", "sums"))
def _group_norm(op: Launcher) -> list[Launch]:
    return _normalize(op, op["group_channels"], op["input"].cols)


def _normalize(op: Launcher, width: int, pixels: int) -> list[Launch]:
    """Each set of `width` channels in so many `pixels` has its own statistics."""
    x = op["input"]
    sets = x._replace(rows=x.cols // pixels, cols=x.channels // width, channels=pixels * width)
    maps = {
        name: op[name]._replace(row_stride=op[name].col_stride, col_stride=width)
        for name in ("input", "output")
    }
    return op.each_pixel("normalize_sets", sets, width=width, by_width=ints(*divisor(width)), **maps)


@launches("warm_up")
def _warm_up(op: Launcher) -> list[Launch]:
    return op.each_four("warm_up", until=op["until"] - op.turn)


@launches("loss", unneeded=("labels", "sample_weight"))
def _loss(op: Launcher) -> list[Launch]:
    """The engine adds `top`, and gives `targets` the type that it uploads. It applies sample weights."""
    logits = op["input"]
    top = min(op["top"], logits.channels)
    if op["function"] == "cross_entropy":
        return op.each_pixel("cross_entropy", logits, 6, are_labels=op["targets"].element == INT32, top=top)
    function = op["function"]
    kinds = {
        "binary": function == "binary_cross_entropy",
        "mae": function == "mae",
        "huber": function == "huber",
        "minimize": function == "minimize",
    }
    return op.each_pixel("elementwise_loss", logits, **kinds)


def _cell_settings(op: Launcher) -> bytes:
    return ints(op["cifg"], ENUMS["function"][op["function"]]) + floats(op["clip"])


def _each_unit(op: Launcher, units: int, **changes: Any) -> list[Launch]:
    return op.each_item(op.kind, op.samples * units, samples=op.samples, units=units, **changes)


@launches("lstm_cell")
def _lstm_cell(op: Launcher) -> list[Launch]:
    return _each_unit(op, op["cell"].channels, s=_cell_settings(op))


@launches("gru_gates", unneeded=("candidate", "reset_after"))
@launches("gru_cell", unneeded=("recurrent",))
def _gru_step(op: Launcher) -> list[Launch]:
    return _each_unit(op, op["previous"].channels)


@launches("lstm_sequence")
def _lstm_sequence(op: Launcher) -> list[Launch]:
    return _each_sequence(op, ("output", "cell"), units=op["last_cell"].channels, s=_cell_settings(op))


@launches("gru_sequence")
def _gru_sequence(op: Launcher) -> list[Launch]:
    return _each_sequence(op, ("output",))


def _each_sequence(op: Launcher, parts: tuple[str, ...], **changes: Any) -> list[Launch]:
    """Its maps in the arena share one address, and its states need one stride, which saves argument bytes."""
    kernel = op.kernel(op.kind)
    items = op.largest_group(kernel, floats_each=4)
    if items < 4:
        raise RuntimeError(
            f"{op.device.name} allows a recurrent layer only {items} work-items, and it needs 4"
        )
    maps, states = ("input", "sequence"), [f"{end}_{part}" for end in ("first", "last") for part in parts]
    arena = op["last_output"]
    assert all(op[name].buffer is arena.buffer for name in (*maps, *states) if op[name])
    assert all(op[name].channel_stride == 1 for name in states if op[name])
    return op.launch(
        kernel,
        (op.samples,),
        items,
        features=op["input"].channels if op["input"] else 0,
        outputs=op["last_output"].channels,
        arena=arena,
        board=4 * items + local_floats(op.kind, op),
        **{f"{name}_argument": ints(*words_of(op[name])) for name in maps},
        **{name: ints(*words_of(op[name])[:3]) for name in states},
        **changes,
    )
