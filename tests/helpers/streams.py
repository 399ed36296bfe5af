"""Random causal networks, and feeding a stream."""

import numpy as np

import timlpy as tl


def fed(stream, x, steps, axis=1):
    return [stream.predict(part) for part in np.split(x, x.shape[axis] // steps, axis)]


def _random_block(rng, name, source):
    """Causal layers from `source` to `name`, and their stride."""
    kernel, dilation, stride = (int(rng.choice(each)) for each in ([1, 2, 3, 4], [1, 1, 2], [1, 1, 1, 2, 3]))
    reach, padding = (kernel - 1) * dilation, int(rng.integers(0, 6))
    border = {"mode": "edge"} if rng.random() < 0.3 else {"value": float(rng.choice([0, 0, 1.5]))}
    conv = {"kernel": kernel, "dilation": dilation}
    return [
        lambda: ([tl.Conv(5, **conv, stride=stride, padding=(padding, 0, 0, 0), name=name)], stride),
        lambda: (
            [tl.Pad((padding, 0), **border), tl.Conv(5, **conv, stride=stride, groups=5, name=name)],
            stride,
        ),
        lambda: ([tl.Pad((padding, 0), **border), tl.Nonlinear("tanh", name=name)], 1),
        lambda: ([tl.Conv(5, **conv, padding=reach), tl.Slice(0, -reach or None, name=name)], 1),
        lambda: (
            [
                tl.Conv(5, **conv, name=f"{name}a"),
                tl.Slice(reach, None, inputs=source, name=f"{name}b"),
                tl.Add([f"{name}a", f"{name}b"], name=name),
            ],
            1,
        ),
        lambda: (
            [
                tl.Conv(5, **conv, name=f"{name}a"),
                tl.Slice(0, -reach or None, inputs=source, name=f"{name}b"),
                tl.Multiply([f"{name}a", f"{name}b"], name=name),
            ],
            1,
        ),
        lambda: (
            [
                tl.Pooling(
                    kernel,
                    method=str(rng.choice(["max", "mean"])),
                    stride=stride,
                    padding=(padding % kernel, 0, 0, 0),
                    name=name,
                )
            ],
            stride,
        ),
        lambda: ([tl.Slice(padding, None, stride, name=name)], stride),
        lambda: ([tl.LSTM(5, sequence=True, name=name)], 1),
        lambda: (
            [tl.GRU(5, sequence=True, reset_after=bool(rng.integers(2))), tl.LayerNorm(eps=0.1, name=name)],
            1,
        ),
        lambda: ([tl.Linear(5), tl.BatchNorm(), tl.Nonlinear("relu", name=name)], 1),
    ][rng.integers(11)]()


def random_causal_layers(rng):
    """Layers that read a sequence of 5 features called "x", and their total stride."""
    layers, total, source = [], 1, "x"
    for index in range(rng.integers(1, 5)):
        block, stride = _random_block(rng, f"block{index}", source)
        layers, total, source = layers + block, total * stride, f"block{index}"
    return layers, total


def random_strided_layers(rng):
    """Windows that often leave gaps, but never lengthen a sequence, and their total stride."""
    layers, total = [], 1
    for _ in range(rng.integers(2, 5)):
        kernel, stride = int(rng.choice([1, 1, 2, 3, 7])), int(rng.choice([1, 2, 2, 3, 4]))
        padding = int(rng.integers(kernel))
        window = {"stride": stride, "padding": (padding, 0, 0, 0)}
        border = [{"mode": "edge"}, {"value": 1.5}][rng.integers(2)]
        layers += [
            [tl.Conv(5, kernel, **window)],
            [tl.Pad((padding, 0), **border), tl.Conv(5, kernel, stride=stride)],
            [tl.Pooling(kernel, method=str(rng.choice(["max", "mean"])), **window)],
            [tl.Slice(padding, None, stride)],
        ][rng.integers(4)]
        total *= stride
    return layers, total
