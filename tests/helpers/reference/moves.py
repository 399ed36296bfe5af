"""The layers that join maps, or that rearrange, lengthen or shorten one. Functions are as in `layers`."""

import math

import numpy as np

from .layers import channel_axis, on_images


def lined_up(xs):
    """Beside an image or a sequence, a vector stands for each pixel or step."""
    ndim = max(x.ndim for x in xs)
    return [x if x.ndim == ndim else x[:, :, None, None] if ndim == 4 else x[:, None] for x in xs]


def _broadcasting(function):
    """`function` takes maps of one shape, and gives their result and its slope by each."""

    def wrapped(call, *xs):
        lined = lined_up(xs)
        y, slopes = function(call, *np.broadcast_arrays(*lined))

        def backward(dy):
            spread = [tuple(axis for axis, size in enumerate(x.shape) if size == 1) for x in lined]
            shares = zip(slopes, spread, xs, strict=True)
            return [(dy * slope).sum(axes).reshape(x.shape) for slope, axes, x in shares], {}

        return y, backward

    return wrapped


@_broadcasting
def add(call, *xs):
    return sum(xs), [1] * len(xs)


@_broadcasting
def multiply(call, *xs):
    return math.prod(xs), [math.prod(xs[:i] + xs[i + 1 :]) for i in range(len(xs))]


@_broadcasting
def maximum(call, y, *others):
    """Two at a time, and a tie shares its gradient, as in torch.maximum."""
    slopes = [1]
    for x in others:
        call.note_gaps(y - x, np.stack([y, x]))
        kept, y = (1 + np.sign(y - x)) / 2, np.maximum(y, x)
        slopes = [*(slope * kept for slope in slopes), 1 - kept]
    return y, slopes


def concat(call, *xs):
    axis = channel_axis(xs[0]) if call.arguments["axis"] is None else call.arguments["axis"]
    ends = np.cumsum([x.shape[axis] for x in xs])
    return np.concatenate(xs, axis), lambda dy: (np.split(dy, ends[:-1], axis), {})


def reshape(call, x):
    return x.reshape(len(x), *np.ravel(call.arguments["shape"])), lambda dy: ([dy.reshape(x.shape)], {})


def transpose(call, x):
    axes = call.arguments["axes"]
    return x.transpose(axes), lambda dy: ([dy.transpose(np.argsort(axes))], {})


def _picking(x, pick, otherwise=0.0):
    """`pick` rearranges an array of indices into `x`, where -1 stands for `otherwise`."""
    indices = pick(np.arange(x.size).reshape(x.shape))
    inside = indices >= 0
    y = np.where(inside, x.ravel()[indices], otherwise)
    return y, lambda dy: ([np.bincount(indices[inside], dy[inside], x.size).reshape(x.shape)], {})


def slice_(call, x):
    start, stop, step, axis = (call.arguments[key] for key in ("start", "stop", "step", "axis"))
    return _picking(x, lambda indices: indices.take(range(x.shape[axis])[start:stop:step], axis))


def pad_sides(options, ndim):
    """(before, after) for each axis of a batch."""
    sides, padding = [(0, 0)] * ndim, np.resize(options["padding"], 4).tolist()
    if options["axis"] is None and ndim == 4:
        sides[2:] = padding[::2], padding[1::2]
    else:
        sides[options["axis"] or 1] = padding[:2]
    return sides


def pad(call, x):
    sides, mode = pad_sides(call.arguments, x.ndim), call.arguments["mode"]
    outside = {"constant_values": -1} if mode == "constant" else {}
    return _picking(x, lambda indices: np.pad(indices, sides, mode, **outside), call.arguments["value"])


_ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda place: math.ceil(place - 0.5 - 1e-6),
    "round_prefer_ceil": lambda place: math.floor(place + 0.5 + 1e-6),
}


def resize_matrix(options, axis, inputs):
    """The weight of each input in each output, along rows (0) or cols (1).

    The formulas are ONNX's. Where a nearest value is a tie, single precision decides, as it does in
    ONNX Runtime and, with `coordinates=None`, in PyTorch. Within 1e-6 of halfway counts as halfway.
    """
    nearest, coordinates = options["method"] == "nearest", options["coordinates"]
    real = np.float32 if nearest else np.float64
    if options["scale"] is None:
        outputs = int(np.resize(options["size"], 2)[axis])
        scale, step = real(outputs) / real(inputs), real(inputs) / real(outputs)
    else:
        given = float(np.resize(options["scale"], 2)[axis])
        outputs, scale, step = math.floor(inputs * given), real(given), real(1 / given)
    matrix, half = np.zeros((outputs, inputs)), real(0.5)
    offset = real(inputs / 2) * (real(1) - real(outputs) / (real(inputs) * scale))
    for row, index in zip(matrix, np.arange(outputs, dtype=real), strict=True):
        centred = (index + half) / scale - half
        place = {
            None: index * step if nearest else index if inputs == outputs else centred,
            "asymmetric": index / scale,
            "half_pixel": centred,
            "pytorch_half_pixel": centred if outputs > 1 else 0,
            "half_pixel_symmetric": real(float(offset) + (float(index) + 0.5) / float(scale) - 0.5),
            "align_corners": index * real(inputs - 1) / real(max(outputs - 1, 1)),
            "tf_half_pixel_for_nn": (index + half) / scale,
        }[coordinates]
        place = min(max(float(place), 0), inputs - 1)
        if nearest:
            place = _ROUNDINGS[options["rounding"] or "floor"](place)
        row[:] = np.maximum(1 - np.abs(np.arange(inputs) - place), 0)
    return matrix


def resize(call, batch):
    @on_images
    def resized(call, x):
        rows = resize_matrix(call.arguments, 0, x.shape[2])
        cols = resize_matrix(call.arguments, 1, x.shape[3]) if batch.ndim == 4 else np.eye(1)
        return rows @ x @ cols.T, lambda dy: ([rows.T @ dy @ cols], {})

    return resized(call, batch)


KINDS = {
    "add": add,
    "multiply": multiply,
    "maximum": maximum,
    "concat": concat,
    "reshape": reshape,
    "transpose": transpose,
    "slice": slice_,
    "pad": pad,
    "resize": resize,
}
