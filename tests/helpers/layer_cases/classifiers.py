"""The layers of a classifier, at sizes around the tiles' edges and in shapes that reach the fast paths."""

import itertools

import timlpy as tl

from .table import ACTIVATIONS, CHANNEL_EDGES, LSTM_ACTIVATIONS, NORM_REGIONS, SHAPES, case


def _convolutions():
    for inputs, outputs in zip(CHANNEL_EDGES, CHANNEL_EDGES[5:] + CHANNEL_EDGES[:5], strict=True):
        case(f"conv-{inputs}-to-{outputs}", (inputs, 4, 5), tl.Conv(outputs, (2, 3), padding=1))
    for pixels in (1, 5, 6, 7, 8, 9, 11, 12, 13, 17, 25):
        case(f"conv-{pixels}-pixels", (5, 1, pixels), tl.Conv(8 * pixels % 70 + 1, 1), batch=1)
    case("conv-first-grey", (1, 13, 12), tl.Conv(20, 5), probe=False)
    case("conv-first-colour", (3, 15, 14), tl.Conv(33, 7, stride=2, padding=3), probe=False)
    case("conv-first-11x11", (3, 27, 31), tl.Conv(24, 11, stride=4), probe=False)
    case("conv-first-grouped", (6, 7, 7), tl.Conv(9, 3, groups=3, padding=1), probe=False)
    case("conv-strided", (9, 11, 12), tl.Conv(18, 3, stride=2, padding=1, bias=False))
    case("conv-stride-past-kernel", (9, 11, 12), tl.Conv(18, (1, 2), stride=(2, 3)))
    case("conv-dilated", (17, 11, 12), tl.Conv(18, 3, dilation=(2, 3), padding=2))
    case("conv-strided-dilated", (5, 14, 15), tl.Conv(19, 3, stride=(2, 3), dilation=2, padding=1))
    case("conv-stride-equals-dilation", (5, 14, 15), tl.Conv(7, 3, stride=3, dilation=3, padding=2))
    case("conv-stride-past-map", (3, 8, 7), tl.Conv(4, 3, stride=10**6))
    case("depthwise-stride-past-map", (3, 8, 7), tl.Conv(6, 3, stride=(30_000, 2), groups=3))
    case("conv-dilation-past-map", (9, 6, 7), tl.Conv(5, 3, dilation=(40, 5), padding=(40, 5)))
    case("conv-strided-dilation-past-map", (9, 6, 7), tl.Conv(5, 3, stride=2, dilation=(9, 12), padding=11))
    case("depthwise-dilation-past-map", (19, 6, 7), tl.Conv(19, 3, dilation=30, padding=30, groups=19))
    case("conv-padding-past-kernel", (5, 3, 4), tl.Conv(9, 2, padding=(4, 3)))
    case("conv-padded-1x1", (17, 3, 4), tl.Conv(9, 1, stride=2, padding=3))
    case("conv-uneven-padding", (5, 6, 7), tl.Conv(9, (3, 4), padding=(0, 3, 2, 1)))
    case("conv-same", (5, 8, 9), tl.Conv(9, 4, stride=2, padding="same"))
    case("conv-kernel-past-map", (5, 2, 3), tl.Conv(9, 7, padding=3))
    case("conv-kernel-fills-map", (5, 4, 3), tl.Conv(9, (4, 3)))
    case("conv-odd-groups", (15, 6, 5), tl.Conv(21, 3, groups=3, padding=1))
    case("conv-wide-groups", (34, 6, 5), tl.Conv(70, 3, groups=2, stride=2))
    case("conv-one-output-a-group", (12, 6, 5), tl.Conv(4, 2, groups=4))
    case("conv-deep-3x3", (131, 5, 4), tl.Conv(21, 3, padding=1))
    case("conv-deep-1x1", (1100, 3, 3), tl.Conv(35, 1))
    case("conv-many-outputs", (5, 3, 3), tl.Conv(1100, 1))
    case("conv-wide-rows", (3, 3, 1501), tl.Conv(5, 3, padding=1), batch=2)
    case("linear-kept-apart", (700,), tl.Linear(500), batch=9)
    case("linear-kept-apart-in-threes", (1030,), tl.Linear(381), batch=5)
    case("conv-many-samples", (4, 5, 5), tl.Conv(9, 3), batch=37)
    case("conv-sequence", (13, 9), tl.Conv(17, 3, padding=1))
    case("conv-sequence-strided", (23, 6), tl.Conv(10, 4, stride=2, dilation=2, groups=2, padding="same"))


def _winograd_shapes():
    for kernel, inputs, outputs, rows, cols, padding, groups, batch in (
        (3, 16, 16, 8, 8, 1, 1, 4),
        (3, 17, 33, 7, 9, 1, 1, 3),
        (3, 32, 48, 13, 14, 0, 1, 2),
        (3, 64, 64, 7, 7, 1, 1, 8),
        (3, 65, 31, 12, 11, 2, 1, 1),
        (3, 32, 32, 28, 30, 1, 1, 2),
        (3, 24, 40, 9, 10, 4, 1, 3),
        (3, 64, 96, 13, 13, 1, 2, 3),
        (3, 51, 57, 10, 15, (0, 2, 1, 0), 3, 2),
        (3, 128, 128, 14, 14, 1, 1, 2),
        (5, 20, 50, 12, 12, 0, 1, 5),
        (5, 32, 32, 16, 16, 2, 1, 4),
        (5, 17, 65, 7, 11, 2, 1, 1),
        (5, 48, 64, 27, 27, 2, 2, 1),
        (5, 33, 18, 9, 8, (5, 1, 0, 3), 1, 3),
    ):
        conv = tl.Conv(outputs, kernel, padding=padding, groups=groups)
        name = f"winograd-{kernel}x{kernel}-{inputs}-to-{outputs}-on-{rows}x{cols}"
        case(name, (inputs, rows, cols), conv, batch=batch)
    case("winograd-first", (32, 12, 12), tl.Conv(32, 3, padding=1), probe=False)
    case("winograd-relu", (32, 10, 10), tl.Conv(32, 3, padding=1), tl.Nonlinear("relu"), tl.Conv(32, 3))


def _depthwise():
    for channels in (2, 7, 8, 9, 16, 17, 33, 64, 65):
        conv = tl.Conv(channels, 3, padding=1, groups=channels)
        case(f"depthwise-{channels}", (channels, 4, 3 + channels % 11), conv)
    for name, channels, multiplier, kernel, options in (
        ("strided", 19, 1, 3, {"stride": 2, "padding": 1}),
        ("same", 32, 1, 3, {"stride": 2, "padding": "same", "bias": False}),
        ("5x5", 19, 1, 5, {"padding": 2}),
        ("dilated", 19, 1, 3, {"dilation": 2, "padding": 1}),
        ("strided-dilated", 9, 1, (2, 3), {"stride": (3, 2), "dilation": (2, 3), "padding": (0, 4, 1, 2)}),
        ("padding-past-kernel", 9, 1, 1, {"padding": 2}),
        ("doubled", 16, 2, 3, {"padding": 1}),
        ("tripled-strided", 7, 3, 3, {"stride": 2}),
        ("times-17", 3, 17, 2, {"dilation": 2}),
    ):
        conv = tl.Conv(channels * multiplier, kernel, groups=channels, **options)
        case(f"depthwise-{name}", (channels, 10, 13), conv)
    case("depthwise-first", (3, 9, 8), tl.Conv(6, 3, groups=3, padding=1), probe=False)
    case("depthwise-wide-rows", (9, 3, 701), tl.Conv(9, 3, groups=9, padding=1), batch=1)
    case("depthwise-sequence", (17, 9), tl.Conv(18, 5, groups=9, stride=2, padding=2))


def _linear():
    sizes = zip(CHANNEL_EDGES, CHANNEL_EDGES[9:] + CHANNEL_EDGES[:9], strict=True)
    for (inputs, outputs), batch in zip(sizes, itertools.cycle((1, 5, 6, 7, 8, 9, 13))):
        case(f"linear-{inputs}-to-{outputs}", (inputs,), tl.Linear(outputs), batch=batch)
    case("linear-image", (19, 3, 5), tl.Linear(21, bias=False))
    case("linear-first-image", (3, 4, 5), tl.Linear(21), probe=False)
    case("linear-sequence", (7, 19), tl.Linear(21))
    case("linear-after-padded-map", (5, 4, 3), tl.Conv(7, 3, padding=1), tl.Linear(9))
    case("linear-deep", (2051,), tl.Linear(19), batch=7)
    case("linear-matrix-vector", (1031,), tl.Linear(301), batch=1)
    case("linear-over-a-mebibyte", (603,), tl.Linear(517), batch=9)
    case("linear-over-a-mebibyte-image", (33, 6, 5), tl.Linear(270), tl.Nonlinear("relu"), batch=5)
    case("linear-over-a-mebibyte-sequence", (3, 603), tl.Linear(517))


def _pooling():
    for method in ("max", "mean"):
        for name, shape, kernel, options in (
            ("2x2", (16, 8, 8), 2, {}),
            ("leftover", (17, 7, 9), 2, {}),
            ("overlapping", (9, 9, 8), 3, {"stride": 2}),
            ("ceil", (33, 8, 10), 3, {"stride": 2, "ceil": True}),
            ("padded", (7, 7, 6), 3, {"stride": 1, "padding": 1}),
            ("padded-ceil", (1, 6, 5), (3, 2), {"stride": 2, "padding": 1, "ceil": True}),
            ("uncounted", (8, 6, 7), 3, {"stride": 2, "padding": 1, "ceil": True, "count_padding": False}),
            ("same", (5, 8, 7), 3, {"stride": 2, "padding": "same", "count_padding": False}),
            ("uneven", (5, 8, 7), 4, {"stride": 3, "padding": (0, 2, 1, 1)}),
            ("gaps", (5, 9, 10), 2, {"stride": (3, 4)}),
            ("289-values", (3, 21, 20), 17, {"stride": 3, "padding": 2}),
            ("global", (65, 7, 7), "global", {}),
            ("global-399-values", (9, 19, 21), "global", {}),
            ("wide-rows", (2, 2, 1203), 2, {}),
            ("sequence", (13, 9), 3, {"stride": 2, "padding": 1}),
            ("sequence-global", (300, 9), "global", {}),
        ):
            case(f"{method}-pooling-{name}", shape, tl.Pooling(kernel, method=method, **options))
    case("max-pooling-global-66000-values", (1, 220, 300), tl.Pooling("global"), batch=2)


def _elementwise():
    for function in ACTIVATIONS:
        case(f"{function}", SHAPES["image"], tl.Nonlinear(function), spread=4)
        case(f"{function}-after-conv", (5, 5, 6), tl.Conv(19, 3), tl.Nonlinear(function), spread=3)
        chain = tl.Conv(9, 3, groups=9), tl.BatchNorm(), tl.Nonlinear(function), tl.Conv(5, 3, padding=1)
        case(f"{function}-after-batch-norm", (9, 5, 6), *chain)
    for function in ("sigmoid", "tanh", "silu", "elu"):
        case(f"{function}-saturated", (301,), tl.Nonlinear(function), spread=60)
    for function in ("leaky_relu", "elu"):
        for alpha in (-0.5, 1.7):
            case(f"{function}-alpha-{alpha}", (37,), tl.Nonlinear(function, alpha=alpha))
    for name, shape in SHAPES.items():
        case(f"prelu-{name}", shape, tl.Nonlinear("prelu"))
        case(f"softmax-{name}", shape, tl.Softmax(), spread=3)
        case(f"scale-{name}", shape, tl.Scale(bias=name != "sequence"))
        case(f"batch-norm-{name}", shape, tl.BatchNorm(eps=1e-3, momentum=0.3), batch=6)
    for channels in (2, 8, 16, 17, 1000):
        case(f"softmax-{channels}", (channels,), tl.Softmax(), spread=2)
    for channels in (2, 3, 8, 9):
        case(f"softmax-{channels}-by-pixel", (channels, 5, 7), tl.Softmax(), spread=2)
    for channels in (1, 8, 16, 33, 65):
        case(f"batch-norm-{channels}", (channels, 3, 4), tl.BatchNorm())
    case("batch-norm-one-sample", (9, 30, 31), tl.BatchNorm(), batch=1)
    case("batch-norm-after-linear", (11,), tl.Linear(19), tl.BatchNorm(), tl.Nonlinear("relu"), batch=9)
    case("batch-norm-then-scale", (5, 6, 6), tl.Conv(19, 3), tl.BatchNorm(), tl.Scale(), tl.Nonlinear("relu"))
    case("dropout-of-nothing", (19, 3, 3), tl.Dropout(0.0))


def _norm():
    for region in NORM_REGIONS:
        for size, shape, beta in (
            (1, (5, 3, 3), 1),
            (3, (17, 5, 9), 0.5),
            (5, (33, 6, 7), 0.75),
            (19, (8, 4, 5), 1.3),
        ):
            norm = tl.Norm(size, alpha=0.7, beta=beta, k=1.5, region=region, scaled=size != 3)
            case(f"norm-{region}-{size}", shape, norm, spread=2)
    case("norm-radius", (70, 2, 3), tl.Norm.from_radius(20, alpha=0.1, beta=0.6, k=2))
    case("norm-defaults", (32, 3, 3), tl.Norm(), spread=100)
    case("norm-between", (3, 9, 9), tl.Conv(16, 3), tl.Nonlinear("relu"), tl.Norm(alpha=2), tl.Pooling(3))


def _lstm():
    switches = itertools.product((False, True), (False, True), (None, 0.4), (None, "plain", "clipped"))
    for number, (peephole, cifg, cell_clip, projection) in enumerate(switches):
        options = {
            "peephole": peephole,
            "cifg": cifg,
            "cell_clip": cell_clip,
            "projection": projection and CHANNEL_EDGES[number % 7 + 1],
            "projection_clip": 0.4 if projection == "clipped" else None,
            "sequence": number % 2 == 0,
            "reverse": number % 5 < 2,
        }
        name = "-".join(key for key, value in options.items() if value)
        case(f"lstm-{name or 'plain'}", (4, 5), tl.LSTM(CHANNEL_EDGES[number % 16], **options))
    for activation in LSTM_ACTIVATIONS:
        lstm = tl.LSTM(19, activation=activation, peephole=True, sequence=True)
        case(f"lstm-with-{activation}", (3, 7), lstm, spread=3)
    case("lstm-one-step", (1, 7), tl.LSTM(9, peephole=True))
    case("lstm-one-sample", (9, 28), tl.LSTM(128), batch=1)
    case("lstm-many-samples", (5, 7), tl.LSTM(17), batch=29, probe=False)
    case("lstm-long", (150, 3), tl.LSTM(5, sequence=True), batch=2)
    case("lstm-over-a-mebibyte", (3, 5), tl.LSTM(270), batch=2)
    case("lstm-stacked", (5, 7), tl.LSTM(17, sequence=True), tl.LSTM(9, reverse=True), tl.Linear(3))
    case("lstm-after-conv", (16, 3), tl.Conv(9, 3), tl.BatchNorm(), tl.Pooling(2), tl.LSTM(11))
    case("lstm-before-conv", (6, 3), tl.LSTM(9, sequence=True), tl.Conv(5, 3, padding=2))
    ways = [
        tl.LSTM(9, sequence=True, reverse=name == "back", name=name, inputs=["x"]) for name in ("on", "back")
    ]
    case("lstm-both-ways", (5, 7), *ways, tl.Concat(inputs=["on", "back"]))


def _graphs():
    for name, shape in SHAPES.items():
        other = tl.Scale(name="other")
        for join in (tl.Add, tl.Multiply, tl.Concat):
            kind = join.__name__.lower()
            case(f"{kind}-{name}", shape, other, join(inputs=["x", "other"]))
            if name == "image":
                case(f"{kind}-repeated", shape, other, join(inputs=["other", "x", "other"]))
                case(f"{kind}-itself", shape, join(inputs=["x", "x"]))
    mean = tl.Pooling("global", method="mean", name="mean")
    for join, inputs in itertools.product((tl.Add, tl.Multiply), (["x", "mean"], ["mean", "x"])):
        case(f"{join.__name__.lower()}-broadcast-{inputs[0]}", (19, 5, 7), mean, join(inputs=inputs))
    for first, second in (16, 32), (8, 5), (3, 17):
        branches = tl.Conv(first, 1, name="a"), tl.Conv(second, 3, padding=1, name="b", inputs=["x"])
        join = tl.Concat(inputs=["a", "b"])
        case(f"concat-{first}-and-{second}", (5, 4, 5), *branches, join, tl.Conv(7, 3, padding=1))
    for shape, axis, kernel in ((9, 6, 5), 2, (2, 1)), ((9, 6, 5), 3, (1, 2)), ((6, 9), 1, 2):
        pooled = tl.Pooling(kernel, method="mean", name="pooled")
        case(f"concat-axis-{axis}", shape, pooled, tl.Concat(inputs=["pooled", "x"], axis=axis))
    block = tl.Conv(19, 3, padding=1, bias=False), tl.BatchNorm(name="body"), tl.Add(inputs=["body", "x"])
    case("residual", (19, 7, 7), *block, tl.Nonlinear("relu"))
    for shape in (-1,), (35, 6), (5, -1, 3):
        case(f"reshape-to-rank-{len(shape)}", (6, 5, 7), tl.Scale(), tl.Reshape(shape), tl.Scale())
    for axes in (*itertools.permutations((1, 2, 3)), (2, 1)):
        name = "".join(map(str, axes))
        case(f"transpose-{name}", (17, 3, 9)[: len(axes)], tl.Transpose((0, *axes)), tl.Scale())


def add_cases():
    _convolutions()
    _winograd_shapes()
    _depthwise()
    _linear()
    _pooling()
    _elementwise()
    _norm()
    _lstm()
    _graphs()
