"""The further layers of detectors, segmenters and voice models."""

import itertools

import timlpy as tl

from .table import COORDINATES, FURTHER_ACTIVATIONS, PAD_MODES, ROUNDINGS, SHAPES
from .table import kernel_case as case


def _transposed_convolutions():
    for inputs, outputs in (1, 15), (15, 17), (17, 1), (16, 33), (65, 8):
        case(f"transposed-{inputs}-to-{outputs}", (inputs, 3, 4), tl.ConvTranspose(outputs, 2, stride=2))
    for name, shape, outputs, kernel, options in (
        ("plain", (5, 4, 5), 9, 3, {"bias": False}),
        ("1x1", (19, 4, 5), 9, 1, {}),
        ("4x4", (9, 4, 5), 18, 4, {"stride": 2, "padding": 1}),
        ("lengthened", (9, 4, 5), 7, 3, {"stride": 2, "padding": 1, "output_padding": 1}),
        ("lengthened-past-padding", (9, 4, 3), 7, 2, {"stride": 3, "output_padding": (2, 1)}),
        ("lengthened-by-dilation", (9, 4, 3), 7, 2, {"dilation": 3, "output_padding": (1, 2)}),
        ("lengthened-1x1", (9, 4, 3), 7, 1, {"stride": 2, "output_padding": 1}),
        ("gaps", (5, 4, 3), 17, (1, 2), {"stride": (2, 3)}),
        ("strided-dilated", (5, 4, 3), 17, 3, {"stride": (2, 3), "dilation": 2, "padding": 1}),
        ("uneven", (5, 6, 5), 9, (3, 4), {"stride": 2, "padding": (0, 3, 2, 1)}),
        ("padding-past-kernel", (5, 9, 8), 9, 2, {"padding": (4, 3)}),
        ("one-pixel", (33, 1, 1), 9, 4, {}),
        ("groups", (15, 4, 3), 21, 3, {"stride": 2, "groups": 3}),
        ("depthwise", (19, 4, 5), 19, 4, {"stride": 2, "padding": 1, "groups": 19}),
        ("depthwise-lengthened", (9, 4, 5), 9, 2, {"stride": 2, "output_padding": 1, "groups": 9}),
        ("depthwise-doubled", (9, 4, 5), 18, 3, {"stride": 2, "groups": 9}),
        ("depthwise-halved", (18, 4, 5), 9, 3, {"stride": 2, "groups": 9}),
        ("winograd", (32, 12, 12), 33, 3, {"padding": 1}),
        ("sequence", (7, 9), 17, 4, {"stride": 3, "padding": 1, "output_padding": 2}),
    ):
        case(f"transposed-{name}", shape, tl.ConvTranspose(outputs, kernel, **options))
    case("transposed-first", (3, 5, 4), tl.ConvTranspose(9, 3, stride=2), probe=False)
    for name, groups in ("full", 1), ("depthwise", 9):
        chain = tl.ConvTranspose(9, 2, stride=3, groups=groups), tl.BatchNorm(), tl.Nonlinear("relu")
        case(
            f"transposed-{name}-between-batch-norms", (9, 3, 4), tl.BatchNorm(), tl.Nonlinear("relu"), *chain
        )
        up = tl.ConvTranspose(9, 2, stride=3, output_padding=1, groups=groups, name="up")
        added = tl.Pooling(3, method="mean"), up, tl.Add(inputs=["up", "x"]), tl.Clip(-1, 0.5)
        case(f"transposed-{name}-residual", (9, 6, 9), *added)


def _resizing():
    for method in ("nearest", "linear"):
        for name, shape, options in (
            ("doubled", (17, 4, 5), {"scale": 2}),
            ("one-channel", (1, 5, 7), {"scale": (1.5, 2.6)}),
            ("shrunk", (15, 9, 11), {"size": (4, 3)}),
            ("one-pixel", (33, 1, 1), {"size": (3, 4)}),
            ("to-one-pixel", (8, 4, 5), {"size": 1}),
            ("unchanged", (3, 4, 5), {"scale": 1}),
            ("sequence", (7, 19), {"size": 17}),
        ):
            case(f"resize-{method}-{name}", shape, tl.Resize(method=method, **options))
    for coordinates, rounding in zip(COORDINATES, itertools.cycle(ROUNDINGS)):
        nearest = tl.Resize((11, 4), coordinates=coordinates, rounding=rounding)
        case(f"resize-{coordinates}-{rounding}", (3, 5, 6), nearest)
        case(
            f"resize-{coordinates}",
            (9, 5, 6),
            tl.Resize(scale=(1.7, 0.6), method="linear", coordinates=coordinates),
        )


def _slices_and_pads():
    for name, shape in SHAPES.items():
        for axis in range(1, len(shape) + 1):
            for kind, ends in ("part", (1, -1)), ("stepped", (1, None, 2)), ("backward", (-2, None, -2)):
                case(f"slice-{name}-{kind}-{axis}", shape, tl.Slice(*ends, axis=axis))
    case("slice-one-channel", (17, 3, 4), tl.Slice(-1, None))
    case("slice-of-the-input", (5, 6, 7), tl.Slice(2, 5, axis=-1), tl.Scale(), probe=False)
    for mode in PAD_MODES:
        options = {"mode": mode, "value": -1.5 * (mode == "constant")}
        for name, shape, padding, axis in (
            ("image", (17, 4, 5), (1, 4, 3, 0), None),
            ("one-channel", (1, 4, 5), (2, 1), None),
            ("channels", (15, 3, 4), (2, 9), 1),
            ("cols", (8, 3, 4), 2, -1),
            ("steps", (7, 19), (3, 0), None),
            ("features", (7, 19), (0, 5), 2),
            ("vector", (37,), 4, None),
        ):
            case(f"pad-{mode}-{name}", shape, tl.Pad(padding, axis=axis, **options))
    case("pad-edge-past-the-map", (9, 1, 2), tl.Pad(5, mode="edge"))


def _recurrent():
    switches = itertools.product((False, True), repeat=3)
    for channels, (sequence, reverse, after) in zip((1, 7, 15, 16, 17, 33, 48, 65), switches, strict=True):
        case(
            f"gru-{channels}", (4, 5), tl.GRU(channels, sequence=sequence, reverse=reverse, reset_after=after)
        )
    for name, after in ("after", True), ("before", False):
        case(f"gru-{name}-one-step", (1, 7), tl.GRU(9, reset_after=after))
        case(f"gru-{name}-one-sample", (9, 28), tl.GRU(128, reset_after=after), batch=1)
        case(f"gru-{name}-many-samples", (5, 7), tl.GRU(17, reset_after=after), batch=29, probe=False)
    for activation, sequence, reverse in (
        ("tanh", True, True),
        ("relu", True, False),
        ("sigmoid", False, True),
    ):
        case(
            f"rnn-{activation}", (4, 5), tl.RNN(17, activation=activation, sequence=sequence, reverse=reverse)
        )
    case("rnn-one-step", (1, 7), tl.RNN(1))
    case("rnn-one-sample", (9, 28), tl.RNN(128), batch=1)
    case("rnn-many-samples", (5, 7), tl.RNN(17, sequence=True), tl.RNN(3), batch=29, probe=False)
    case("gru-over-a-mebibyte", (3, 5), tl.GRU(310), batch=2)
    case("gru-stacked", (5, 7), tl.GRU(17, sequence=True), tl.GRU(9, reverse=True), tl.Linear(3))
    flat = tl.Reshape(-1, name="flat")
    firsts = flat, tl.Linear(9, name="output"), tl.Slice(2, 19, name="cell", inputs="flat")
    for sequence, reverse in itertools.product((False, True), repeat=2):
        options, name = {"sequence": sequence, "reverse": reverse, "name": "run"}, f"{sequence:d}{reverse:d}"
        joined = tl.Reshape(-1, name="all", inputs="run"), tl.Concat(inputs=["all", "last"])
        lstm = tl.LSTM(17, projection=9, peephole=reverse, inputs=["x", "output", "cell"], **options)
        case(f"lstm-states-{name}", (4, 5), *firsts, lstm, tl.FinalState("cell", name="last"), *joined)
        gru = tl.GRU(9, reset_after=sequence == reverse, inputs=["x", "output"], **options)
        case(f"gru-states-{name}", (4, 5), *firsts[:2], gru, tl.FinalState(name="last"), *joined)
    rnn = tl.RNN(9, sequence=True, inputs=["x", "output"])
    case("rnn-states", (4, 5), *firsts[:2], rnn, tl.FinalState(name="last"), tl.Add(["last", "output"]))
    case("lstm-first-output-alone", (4, 5), *firsts[:2], tl.LSTM(9, inputs=["x", "output"]))
    case("lstm-one-vector-for-both", (4, 5), *firsts[:2], tl.LSTM(9, inputs=["x", "output", "output"]))
    ends = [tl.FinalState(part, name=part, inputs="encoder") for part in ("output", "cell")]
    decoder = tl.LSTM(15, sequence=True, inputs=["x", "output", "cell"])
    case("lstm-encoder-and-decoder", (4, 5), tl.LSTM(15, sequence=True, name="encoder"), *ends, decoder)


def _normalisations():
    for name, shape in SHAPES.items():
        case(f"layer-norm-{name}", shape, tl.LayerNorm(eps=1e-3))
        case(f"log-softmax-{name}", shape, tl.Softmax(log=True), spread=3)
    for channels in (3, 15, 16, 17, 300):
        case(f"layer-norm-{channels}", (channels, 2, 3), tl.LayerNorm(eps=0.01))
        case(f"log-softmax-{channels}", (channels, 2, 3), tl.Softmax(log=True), spread=30)
    for groups, shape in (
        *((1, (1, 5, 7)), (1, (17, 3, 4)), (3, (15, 3, 4)), (17, (17, 3, 4))),
        *((2, (66, 3, 4)), (8, (32, 20, 21)), (2, (7, 18)), (4, (36,))),
    ):
        case(f"group-norm-{groups}-of-{'x'.join(map(str, shape))}", shape, tl.GroupNorm(groups))


def _functions():
    for function in FURTHER_ACTIVATIONS:
        case(function, SHAPES["image"], tl.Nonlinear(function), spread=1 if function == "exp" else 4)
    for function in ("gelu", "gelu_tanh", "mish", "softplus"):
        case(f"{function}-saturated", (301,), tl.Nonlinear(function), spread=60)
    for function in ("log", "sqrt", "reciprocal"):
        case(function, SHAPES["image"], tl.Nonlinear("softplus"), tl.Nonlinear(function))
    for exponent in (-2, -0.5, 0.3, 0.5, 1.5):
        case(f"power-{exponent}", (37,), tl.Nonlinear("softplus"), tl.Nonlinear("power", alpha=exponent))
    for exponent in (1, 2, 3, 4):
        case(f"power-{exponent}", (37,), tl.Nonlinear("power", alpha=exponent))
    for name, bounds in ("both", (-0.5, 1)), ("low", (0.3, None)), ("high", (None, -0.2)), ("neither", ()):
        case(f"clip-{name}", SHAPES["image"], tl.Clip(*bounds))


def _broadcasting():
    def line(axis, source="x"):
        return tl.Slice(1, 2, axis=axis, name=f"line{axis}", inputs=source)

    for join in (tl.Add, tl.Multiply, tl.Maximum):
        kind, other = join.__name__.lower(), tl.Scale(name="other")
        for name, axis in ("image", 1), ("image", 2), ("image", 3), ("sequence", 1), ("sequence", 2):
            names = ["x", "other"][:: 1 if axis % 2 else -1]
            case(f"{kind}-{name}-along-{axis}", SHAPES[name], line(axis), other, join(inputs=names))
        case(f"{kind}-vector-and-number", (37,), line(1), other, join(inputs=["other", "x"]))
        crossed = line(1), line(2), line(3), tl.Scale(name="other"), join(inputs=["line1", "other", "line2"])
        case(f"{kind}-crossed", (15, 3, 4), *crossed)
        vector = tl.Reshape(-1), tl.Linear(19, name="other")
        for name in ("image", "sequence"):
            case(f"{kind}-{name}-and-vector", SHAPES[name], *vector, join(inputs=["other", "x"]))
    for name, shape in SHAPES.items():
        case(f"maximum-{name}", shape, tl.Scale(name="other"), tl.Maximum(inputs=["x", "other"]))
    case("maximum-itself", (19,), tl.Maximum(inputs=["x", "x"]))
    case("maximum-repeated", (19,), tl.Scale(name="other"), tl.Maximum(inputs=["other", "x", "other"]))


def _thin_linear():
    case("linear-thin", (600,), tl.Linear(3))
    case("linear-thin-first", (515,), tl.Linear(1), probe=False)


def add_cases():
    _thin_linear()
    _transposed_convolutions()
    _resizing()
    _slices_and_pads()
    _recurrent()
    _normalisations()
    _functions()
    _broadcasting()
