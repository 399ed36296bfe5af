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


def windows_of(x, length, steps, axis=1):
    """The latest `length` steps after each call that has seen so many."""
    ends = (end for end in range(steps, x.shape[axis] + 1, steps) if end >= length)
    return [x.take(range(end - length, end), axis) for end in ends]


def _random_acausal_block(rng, name, source):
    """Layers from `source` to `name` that may look ahead."""
    return [
        [tl.Conv(5, 3, padding="same"), tl.BatchNorm(), tl.Nonlinear("relu", name=name)],
        [tl.Conv(5, 3, padding="same", name=f"{name}a"), tl.Add([f"{name}a", source], name=name)],
        [tl.Conv(2, 1, name=f"{name}a"), tl.Concat([f"{name}a", source]), tl.Linear(5, name=name)],
        [tl.Pooling("global", method="mean", name=f"{name}a"), tl.Multiply([f"{name}a", source], name=name)],
        [tl.Pooling(3, stride=2, ceil=True, name=name)],
        [tl.Pad((1, 2), mode="reflect"), tl.Slice(2, -3, name=name)],
        [tl.GRU(5, sequence=True, reverse=True, name=name)],
        [tl.GroupNorm(1, name=name)],
    ][rng.integers(8)]


def random_classifier(rng):
    """A network from a sequence to three scores, and the stride of its causal layers."""
    layers, total = random_causal_layers(rng)
    source = layers[-1].name
    for index in range(rng.integers(3)):
        layers += _random_acausal_block(rng, f"late{index}", source)
        source = f"late{index}"
    head = [
        [tl.Pooling("global", method="mean"), tl.Reshape(-1)],
        [tl.Pooling("global")],
        [tl.Reshape(-1)],
        [tl.LSTM(4)],
        [tl.Slice(-1, None)],
        [tl.Slice(1, 3), tl.Reshape(-1)],
    ][rng.integers(6)]
    first = tl.Input((total * 42 + int(rng.integers(4)), 5), name="x")
    return tl.Network([first, *layers, *head, tl.Linear(3)], seed=0, max_batch_size=2, threads=1), total
