"""The launches of each kind of op. Its arguments are named as in csrc/ops.h, with maps in place of views."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from timlpy._backends.gpu.arguments import Arguments, Map, array_of, floats, ints, map_of, sink_of, window_of
from timlpy._backends.gpu.convolution import Convolution, launch_best
from timlpy._backends.gpu.driver import KernelText
from timlpy._backends.gpu.launches import Launch, Launcher
from timlpy._backends.gpu.lstm import state_floats
from timlpy._runtime import ENUMS

Given = Mapping[str, Any]


def _maps(given: Given, *names: str) -> Arguments:
    return tuple(part for name in names for part in map_of(given.get(name)))


def _arrays(given: Given, *names: str) -> Arguments:
    return tuple(part for name in names for part in array_of(given.get(name)))


def _floats(given: Given, *names: str) -> Arguments:
    return tuple(floats(given.get(name, 0)) for name in names)


def _ints(given: Given, *names: str) -> Arguments:
    return tuple(ints(given[name]) for name in names)


def _input(launcher: Launcher, given: Given) -> list[Launch]:
    """`is_bytes` says what was uploaded. The crop is central."""
    out, raw, rows, cols = given["output"], given["raw"], given["raw_rows"], given["raw_cols"]
    raw = Map.dense(raw.memory, raw.offset * (4 if given["is_bytes"] else 1), rows, cols, out.channels)
    if given["is_image"]:
        raw = raw._replace(row_stride=cols, col_stride=1, channel_stride=rows * cols)

    def cropped(m: Map) -> Map:
        corner = (rows - out.rows) // 2 * m.row_stride + (cols - out.cols) // 2 * m.col_stride
        return m._replace(offset=m.offset + corner)

    means = cropped(given["means"]._replace(sample_stride=0)) if "means" in given else None
    arguments = (
        *map_of(cropped(raw)),
        *_ints(given, "is_bytes"),
        *map_of(means),
        *_arrays(given, "scales"),
        *_floats(given, "mean", "scale"),
        *map_of(out),
    )
    return [launcher.each_four("elementwise", "input", out, *arguments)]


def _copy(launcher: Launcher, given: Given) -> list[Launch]:
    return [launcher.each_four("elementwise", "copy", given["output"], *_maps(given, "input", "output"))]


def _fold(launcher: Launcher, given: Given) -> list[Launch]:
    read = _arrays(given, "earlier_scale", "earlier_shift", "weight", "bias", "mean", "variance")
    channels = given["scale"].channels
    arguments = *read, *_arrays(given, "center", "scale", "shift"), floats(given["eps"]), ints(channels)
    return [launcher.each_item("elementwise", "fold", channels, *arguments)]


def _conv(launcher: Launcher, given: Given) -> list[Launch]:
    return launch_best(launcher, Convolution.of(given), given.get("partial"))


def _depthwise(launcher: Launcher, given: Given) -> list[Launch]:
    source, weights, sink, window, groups = Convolution.of(given)
    arguments = (
        *map_of(source),
        *array_of(weights, fours=sink.map.channels % 4 == 0),
        *sink_of(sink),
        window_of(window, source),
        ints(sink.map.channels // groups),
    )
    return [launcher.each_four("windows", "depthwise", sink.map, *arguments)]


def _pool(launcher: Launcher, given: Given) -> list[Launch]:
    source, w = given["input"].map, given["window"]
    top, left, bottom, right = (w.top, w.left, w.bottom, w.right) if given["count_padding"] else (0, 0, 0, 0)
    arguments = (
        *map_of(source),
        *map_of(given["output"]),
        *_floats(given, "low", "high"),
        window_of(w, source),
        ints(given["mean"]),
        ints(-top, source.rows + bottom, -left, source.cols + right),
    )
    return [launcher.each_four("windows", "pool", given["output"], *arguments)]


def _lrn(launcher: Launcher, given: Given) -> list[Launch]:
    radii = _ints(given, "row_radius", "col_radius", "channel_radius")
    arguments = *_maps(given, "input", "output"), *radii, *_floats(given, "alpha", "beta", "k")
    return [launcher.each_four("windows", "lrn", given["output"], *arguments)]


def _activation(launcher: Launcher, given: Given) -> list[Launch]:
    settings = ints(ENUMS["function"][given["function"]]), floats(given["alpha"]), *_arrays(given, "slopes")
    arguments = *_maps(given, "input", "output"), *settings
    return [launcher.each_four("elementwise", "activation", given["output"], *arguments)]


def _source(source: Any) -> Arguments:
    parts = source._asdict() if source else {"low": 0, "high": 0}
    return (
        *_maps(parts, "map"),
        *_arrays(parts, "center", "scale", "shift"),
        floats(parts["low"], parts["high"]),
    )


def _combine(launcher: Launcher, given: Given) -> list[Launch]:
    operands = *_source(given["input"]), *_source(given.get("other")), ints(given["multiply"])
    arguments = *operands, *map_of(given["output"]), *_floats(given, "low", "high")
    return [launcher.each_four("elementwise", "combine", given["output"], *arguments)]


def _softmax(launcher: Launcher, given: Given) -> list[Launch]:
    return [launcher.each_pixel("softmax", given["input"], *map_of(given["output"]))]


def _loss(launcher: Launcher, given: Given) -> list[Launch]:
    """`are_labels` says what was uploaded as targets, and `top` is the call's."""
    loss, arrays = given["function"], _arrays(given, "targets", "scores")
    if loss == "cross_entropy":
        settings = *_arrays(given, "class_weight"), *_ints(given, "are_labels", "top")
        return [launcher.each_pixel("cross_entropy", given["input"], *arrays, *settings)]
    return [launcher.each_pixel("elementwise_loss", given["input"], *arrays, ints(loss != "mse"))]


def _cell_settings(given: Given) -> Arguments:
    return ints(given["cifg"], ENUMS["function"][given["function"]]) + floats(given["clip"]), *_arrays(
        given, "peephole"
    )


def _lstm_cell(launcher: Launcher, given: Given) -> list[Launch]:
    samples, units = launcher.samples, given["cell"].channels
    maps = _maps(given, "gates", "previous_cell", "cell", "output")
    arguments = ints(samples), ints(units), *_cell_settings(given), *maps
    return [launcher.each_item("lstm", "lstm_cell", samples * units, *arguments)]


def _lstm_sequence(launcher: Launcher, given: Given) -> list[Launch]:
    kernel = launcher.kernel(KernelText(("lstm",)), "lstm_sequence")
    items = launcher.largest_group(kernel, floats_each=4)
    if items < 4:
        raise RuntimeError(f"{launcher.device.name} allows an LSTM only {items} work-items, and it needs 4")
    sizes = (given[name].channels if given[name] else 0 for name in ("input", "last_cell", "last_output"))
    arguments = (
        *map(ints, (given["steps"], *sizes)),
        *_cell_settings(given),
        *_maps(given, "input"),
        *_arrays(given, "input_weights"),
        *_maps(given, "shift"),
        *_arrays(given, "recurrent_weights", "projection", "projection_bias"),
        floats(given["limit"]),
        *_maps(given, "first_output", "first_cell", "last_output", "last_cell", "sequence"),
        launcher.local_floats(4 * items + state_floats(given)),
    )
    return [launcher.launch(kernel, arguments, (launcher.samples,), items)]


LAUNCHES: dict[str, Callable[[Launcher, Given], list[Launch]]] = {
    "input": _input,
    "copy": _copy,
    "fold": _fold,
    "conv": _conv,
    "depthwise": _depthwise,
    "pool": _pool,
    "lrn": _lrn,
    "activation": _activation,
    "combine": _combine,
    "softmax": _softmax,
    "loss": _loss,
    "lstm_cell": _lstm_cell,
    "lstm_sequence": _lstm_sequence,
}
