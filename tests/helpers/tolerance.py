"""The rules of `quantize`'s tolerance, worked out from two networks' predictions alone."""

import numpy as np


def spread_error(ours, theirs, axes=None):
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    return np.sqrt(np.mean((ours - theirs) ** 2, axes)) / np.maximum(theirs.std(axes), 1e-300)


def figures(small, net, x):
    """The worst output's figure for each rule. The tolerance is the limit of the first three."""
    found = {"whole": [0], "channel": [0], "answers": [0], "class lost": [0]}
    for name in net.outputs:
        ours, theirs = (each.predict(x, layer=name) for each in (small, net))
        found["whole"].append(spread_error(ours, theirs))
        channel = 1 if theirs.ndim == 4 else theirs.ndim - 1
        if type(net[name]).__name__ == "Softmax":
            answers = theirs.argmax(channel)
            changed = ours.argmax(channel) != answers
            found["answers"].append(2 * changed.mean())
            for each in np.unique(answers):
                if (answers == each).reshape(len(answers), -1).any(1).sum() >= 5:
                    found["class lost"].append(changed[answers == each].mean())
            ours, theirs = (each.predict(x, layer=net[name].inputs[0]) for each in (small, net))
        others = tuple(axis for axis in range(theirs.ndim) if axis != channel)
        varies = theirs.std(others, np.float64) > 1e-4 * abs(theirs.mean(others))
        found["channel"].append((spread_error(ours, theirs, others) * varies).max() / 2)
    return {rule: float(max(values)) for rule, values in found.items()}


def assert_within(small, net, x, tolerance=0.2):
    found = figures(small, net, x)
    assert found.pop("class lost") < 0.5, found
    assert max(found.values()) <= tolerance * (1 + 1e-4), found


def floats(small):
    return [layer.name for layer in small.layers if not layer.quantization]


def widened(small):
    return [layer.name for layer in small.layers if layer.precision[1] != "int8"]
