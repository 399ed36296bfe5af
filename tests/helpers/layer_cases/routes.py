"""Where the compiler saves a pass: views, maps made inside a Concat, joined moves, pads and clips."""

import itertools

import timlpy as tl

from .table import route_case as case

# What "x" is, and the layers that make a (16, 8, 8) map of it with gaps between its values.
VIEWS = {
    "channels": ((21, 8, 8), [tl.Slice(3, 19)]),
    "rows": ((16, 11, 8), [tl.Slice(2, 10, axis=2)]),
    "cols": ((16, 8, 11), [tl.Slice(2, 10, axis=3)]),
    "other-rows": ((16, 16, 8), [tl.Slice(1, None, 2, axis=2)]),
    "other-cols": ((16, 8, 16), [tl.Slice(1, None, 2, axis=3)]),
    "slices": ((19, 9, 15), [tl.Slice(1, 17), tl.Slice(1, None, axis=2), tl.Slice(0, None, 2, axis=3)]),
    "batch-norm": ((19, 8, 8), [tl.BatchNorm(), tl.Clip(-1, 1.5), tl.Slice(2, 18)]),
}

# Layers that keep a map's rows and cols.
WRITERS = {
    "1x1": [tl.Conv(17, 1)],
    "3x3": [tl.Conv(9, 3, padding=1), tl.Nonlinear("relu")],
    "winograd": [tl.Conv(32, 3, padding=1)],
    "grouped": [tl.Conv(6, 3, padding=1, groups=2)],
    "depthwise": [tl.Conv(16, 3, padding=1, groups=16)],
    "transposed": [tl.ConvTranspose(7, 3, padding=1)],
    "max-pooling": [tl.Pooling(3, stride=1, padding=1)],
    "mean-pooling": [tl.Pooling(3, method="mean", stride=1, padding=1)],
    "batch-norm": [tl.BatchNorm()],
    "scale": [tl.Scale()],
    "tanh": [tl.Nonlinear("tanh")],
    "prelu": [tl.Nonlinear("prelu")],
    "clip": [tl.Clip(-0.5, 0.7)],
    "softmax": [tl.Softmax()],
    "norm": [tl.Norm(3, alpha=0.5)],
    "layer-norm": [tl.LayerNorm()],
    "group-norm": [tl.GroupNorm(4)],
    "backward": [tl.Slice(None, None, -1, axis=3)],
    "resize": [tl.Pooling(2, method="mean"), tl.Resize(scale=2, method="linear")],
    "channel-pad": [tl.Pad((1, 2), axis=1, value=0.5)],
    "reflected-channels": [tl.Pad((1, 2), axis=1, mode="reflect")],
    "transpose": [tl.Transpose((0, 1, 3, 2))],
    "product": [tl.Scale(name="other"), tl.Multiply(inputs=["other", "map"])],
    "maximum": [tl.Scale(name="other"), tl.Maximum(inputs=["map", "other"])],
    "residual": [tl.Conv(16, 1, name="other"), tl.Add(inputs=["other", "map"])],
}
READERS = WRITERS | {
    "linear": [tl.Linear(9)],
    "strided": [tl.Conv(9, 2, stride=2)],
    "global-pooling": [tl.Pooling("global", method="mean")],
    "upsampling": [tl.Resize(scale=2)],
    "padded": [tl.Pad((1, 0, 2, 1)), tl.Conv(5, 3)],
    "edge": [tl.Pad(1, mode="edge")],
    "flat": [tl.Reshape(-1), tl.Scale()],
}


def _named(name):
    """A layer that only gives the map before it a name."""
    return tl.Dropout(0.0, name=name)


def read_through(view, reader):
    shape, layers = VIEWS[view]
    return shape, *layers, _named("map"), *READERS[reader]


def made_in_place(writer, axis):
    """Along rows or cols, the map is joined with a copy of itself. Another layer reads it where it lies."""
    *layers, last = WRITERS[writer]
    made = type(last)(**last._arguments(), name="made", inputs=last.inputs)
    beside = tl.Conv(3, 1, name="beside") if axis == 1 else tl.Nonlinear("silu", name="beside")
    return (16, 8, 8), _named("map"), *layers, made, beside, tl.Concat(inputs=["beside", "made"], axis=axis)


def _views():
    for reader, view in zip(READERS, itertools.cycle(VIEWS)):
        case(f"{reader}-reads-{view}", *read_through(view, reader), batch=2)
    for name, part in ("steps", tl.Slice(1, None, 2)), ("features", tl.Slice(3, 12, axis=2)):
        for reader in tl.LSTM(9), tl.GRU(9, sequence=True, reverse=True), tl.Linear(9), tl.Conv(9, 2):
            case(f"{type(reader).__name__.lower()}-reads-some-{name}", (7, 19), part, reader)
    case("linear-reads-part-of-a-vector", (700,), tl.Slice(3, 603), tl.Linear(517), batch=5)
    halves = tl.Slice(0, 9, name="low"), tl.Slice(9, 18, name="high", inputs="x")
    gate = tl.Nonlinear("sigmoid", name="gate"), tl.Multiply(inputs=["low", "gate"])
    case("halves-gate-each-other", (18, 3, 4), *halves, *gate)
    case("halves-swap", (18, 3, 4), *halves, tl.Concat(inputs=["high", "low"]), tl.Scale())
    shifted = tl.Slice(1, None, axis=2, name="late"), tl.Slice(None, -1, axis=2, name="early", inputs="x")
    case("overlapping-slices", (9, 6, 4), *shifted, tl.Add(inputs=["late", "early"]))
    changed = tl.Slice(0, 3, axis=2, name="top"), tl.Nonlinear("tanh", name="all", inputs="x")
    case("a-view-outlives-its-map", (9, 6, 4), *changed, tl.Concat(inputs=["all", "top"], axis=2))
    changed = tl.Slice(0, 3, axis=2), tl.Nonlinear("tanh", name="top")
    case("a-map-outlives-its-view", (9, 6, 4), *changed, tl.Concat(inputs=["x", "top"], axis=2))


def _concats():
    for writer, axis in zip(WRITERS, itertools.cycle((1, 3, 1, 2))):
        case(f"{writer}-made-in-a-concat-along-{axis}", *made_in_place(writer, axis), batch=2)
    case("reflected-channels-between-cols", *made_in_place("reflected-channels", 3), batch=2)
    a, b, c = (tl.Conv(5, 1, name=name, inputs="x") for name in "abc")
    for axis in (1, 2, 3):
        nested = tl.Concat(["a", "b"], axis, name="ab"), c, tl.Concat(["c", "ab", "a"], axis)
        case(f"concat-nested-along-{axis}", (3, 4, 5), a, b, *nested, tl.Conv(7, 3))
    twice = tl.Concat(["a", "b"], 2, name="ab"), tl.Concat(["b", "a"], 2, name="ba")
    case("concat-of-concats", (3, 4, 5), a, b, *twice, tl.Concat(["ab", "ba"], 3))
    squashed = tl.Concat(["a", "b"]), tl.Nonlinear("tanh", name="squashed"), tl.Concat(["squashed", "a"])
    case("a-part-outlives-its-concat", (3, 4, 5), a, b, *squashed)
    dense = []
    for number, source in enumerate(("x", "joined0", "joined1")):
        dense += [tl.BatchNorm(), tl.Nonlinear("relu"), tl.Conv(7, 3, padding=1, name=f"grown{number}")]
        dense += [tl.Concat([source, f"grown{number}"], name=f"joined{number}")]
    case("dense-block", (5, 4, 5), *dense)
    ways = (
        tl.GRU(9, sequence=True, name="on"),
        tl.LSTM(9, sequence=True, reverse=True, name="back", inputs="x"),
    )
    for axis in (1, 2):
        case(f"recurrent-concat-along-{axis}", (5, 7), *ways, tl.Concat(["on", "back"], axis), tl.GRU(3))


def shuffle(groups, channels, rows, cols):
    split = tl.Reshape((groups, channels // groups, rows * cols))
    return split, tl.Transpose((0, 2, 1, 3)), tl.Reshape((channels, rows, cols))


def _moves():
    for groups, channels in (2, 34), (3, 15):
        case(f"shuffle-{groups}", (channels, 3, 5), *shuffle(groups, channels, 3, 5), tl.Conv(7, 1))
    swap = tl.Transpose((0, 1, 3, 2))
    moves = tl.Reshape((6, 2, 20)), swap, tl.Reshape((3, 2, 40)), tl.Reshape((6, 4, 10))
    case("moves-in-a-row", (12, 4, 5), *moves, tl.Transpose((0, 3, 1, 2)), tl.Scale())
    case("moves-that-cancel", (7, 4, 5), swap, tl.Reshape(-1), tl.Reshape((7, 5, 4)), swap, tl.Scale())
    case("moves-that-cut-differently", (6, 5, 7), swap, tl.Reshape((7, 10, 3)), swap, tl.Linear(4))
    read_twice = tl.Transpose((0, 2, 1, 3), name="turned"), swap, tl.Reshape((4, 7, 5), name="again")
    case("a-move-that-two-read", (7, 4, 5), *read_twice, tl.Add(inputs=["turned", "again"]))


def _pads():
    for name, shape, padding, conv in (
        ("strided", (9, 6, 7), (0, 0, 1, 1), tl.Conv(17, 3, stride=2)),
        ("padded", (9, 6, 7), (2, 1), tl.Conv(17, 3, padding="same", dilation=2)),
        ("depthwise", (9, 6, 7), (0, 3, 1, 0), tl.Conv(9, 3, groups=9)),
        ("1x1", (9, 3, 4), 2, tl.Conv(5, 1)),
        ("winograd", (32, 10, 10), 1, tl.Conv(32, 3)),
        ("causal", (9, 7), (4, 0), tl.Conv(5, 3, dilation=2)),
    ):
        case(f"zeros-before-{name}-conv", shape, tl.BatchNorm(), tl.Pad(padding), conv)
    case("ones-before-conv", (9, 4, 5), tl.Pad(1, value=1), tl.Conv(5, 3))
    case("zero-channels-before-conv", (9, 4, 5), tl.Pad((0, 2), axis=1), tl.Conv(5, 3))
    case("zeros-before-max-pooling", (9, 4, 5), tl.Pad(1), tl.Pooling(2))
    case("zeros-twice-before-conv", (9, 4, 5), tl.Pad(1), tl.Pad((0, 1)), tl.Conv(5, 3))
    shared = (
        tl.Pad(1, name="padded"),
        tl.Conv(9, 3, padding=1, name="conv"),
        tl.Add(inputs=["conv", "padded"]),
    )
    case("zeros-that-two-read", (9, 4, 5), *shared)


CLIPPED = {
    "conv": [tl.Conv(17, 3, padding=1)],
    "winograd": [tl.Conv(32, 3, padding=1)],
    "depthwise": [tl.Conv(16, 3, groups=16)],
    "transposed": [tl.ConvTranspose(5, 1, stride=2)],
    "max-pooling": [tl.Pooling(2)],
    "mean-pooling": [tl.Pooling(2, method="mean")],
    "batch-norm": [tl.BatchNorm()],
    "scale": [tl.Scale()],
    "sum": [tl.Scale(name="other"), tl.Add(inputs=["other", "x"])],
    "relu": [tl.Conv(5, 1), tl.Nonlinear("relu")],
}
BOUNDS = (0.2, 1.1), (-1.2, -0.1), (None, 0.4), (-0.3, None), (0, 0.5)
AFTER_A_CLIP = {
    "conv": tl.Conv(5, 3, padding=1),
    "1x1": tl.Conv(3, 1, padding=1),
    "max-pooling": tl.Pooling(3, padding=1),
    "mean-pooling": tl.Pooling(3, method="mean", padding=1),
}


def _clips():
    """Bounds that leave out zero show whether a reader's padding is clipped with the map."""
    for (name, layers), bounds, reader in zip(
        CLIPPED.items(), itertools.cycle(BOUNDS), itertools.cycle(AFTER_A_CLIP.values())
    ):
        case(f"clip-after-{name}", (16, 8, 8), *layers, tl.Clip(*bounds), reader, batch=2)
    for name, reader in AFTER_A_CLIP.items():
        case(f"{name}-reads-a-clipped-batch-norm", (16, 5, 6), tl.BatchNorm(), tl.Clip(0.2, 1.1), reader)


def add_cases():
    _views()
    _concats()
    _moves()
    _pads()
    _clips()
