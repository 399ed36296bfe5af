"""Errors as a share of a tensor's largest value."""

import numpy as np

TOLERANCE = {"float32": 1e-4, "float16": 1e-2}


def relative_error(actual, expected, *, scale=None, allowance=0.0):
    """The largest difference beyond `allowance`, over `scale`. Infinite where `actual` is not finite."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    if not np.isfinite(actual).all():
        return np.inf
    scale = np.abs(expected).max() if scale is None else scale
    return max(np.abs(actual - expected).max() - allowance, 0.0) / max(scale, 1e-30)


def tensor_errors(actual, expected):
    """The relative error of each tensor of a dict."""
    assert set(actual) == set(expected), f"keys {sorted(actual)}, expected {sorted(expected)}"
    return {key: relative_error(actual[key], expected[key]) for key in expected}


def _scales(tensors):
    """Each tensor's largest value.

    A tensor that is zero in exact arithmetic (the gradient of a bias before BatchNorm) has no scale of
    its own, so it takes the largest of all.
    """
    own = {key: np.abs(tensor).max() for key, tensor in tensors.items()}
    largest = max(own.values())
    return {key: value if value > 1e-10 * largest else largest for key, value in own.items()}


def gradient_errors(actual, expected):
    assert set(actual) == set(expected), f"keys {sorted(actual)}, expected {sorted(expected)}"
    scales = _scales(expected)
    return {key: relative_error(actual[key], expected[key], scale=scales[key]) for key in expected}


def update_errors(actual, expected, before, steps=1):
    """Errors of weights as a share of how far they moved, so that a small wrong update can't hide.

    Storing a weight rounds it once or twice a step, which is allowed for.
    """
    scales = _scales({key: expected[key] - before[key] for key in expected})
    rounding = 2 * steps * np.finfo(np.float32).eps
    return {
        key: relative_error(actual[key], value, scale=scales[key], allowance=rounding * np.abs(value).max())
        for key, value in expected.items()
    }


def assert_small(errors, tolerance=TOLERANCE["float32"], what=""):
    wrong = {key: f"{error:.1e}" for key, error in errors.items() if not error <= tolerance}
    assert not wrong, f"{what}: relative errors above {tolerance}: {wrong}"


def assert_close(actual, expected, tolerance=TOLERANCE["float32"], what=""):
    assert_small({"value": relative_error(actual, expected)}, tolerance, what)


def assert_same_bits(actual, expected):
    """Two dicts of arrays, such as two `state_dict`s, are identical."""
    assert list(actual) == list(expected)
    changed = [key for key in expected if actual[key].tobytes() != expected[key].tobytes()]
    assert not changed, f"these differ: {changed}"
