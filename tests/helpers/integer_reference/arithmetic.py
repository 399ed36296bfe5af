"""TFLite Micro's fixed-point arithmetic, on int64 arrays."""

import math

import numpy as np
from scipy import special


def nearest(x):
    """Halves go away from zero."""
    x = np.asarray(x, np.float64)
    return (np.sign(x) * np.floor(np.abs(x) + 0.5)).astype(np.int64)


def quantize(x, numbers, bits=8):
    scale, zero_point = numbers
    with np.errstate(over="ignore"):
        steps = np.clip(np.asarray(x, np.float32) / np.float32(scale), -1e6, 1e6)
    return saturate(nearest(steps) + zero_point, bits)


def dequantize(q, numbers):
    return (q - numbers[1]).astype(np.float32) * np.float32(numbers[0])


def saturate(x, bits=8):
    return np.clip(x, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def divide(x, divisor):
    """Halves go away from zero."""
    return np.sign(x) * ((np.abs(x) + divisor // 2) // divisor)


def fraction_product(a, b):
    """a * b / 2**31, where halves go up."""
    return (np.int64(a) * b + 2**30) // 2**31


def split(factor):
    """factor = multiplier / 2**31 * 2**exponent"""
    fraction, exponent = np.frexp(np.asarray(factor, np.float64))
    multiplier = nearest(fraction * 2**31)
    carries = multiplier == 2**31
    multiplier, exponent = np.where(carries, 2**30, multiplier), exponent.astype(np.int64) + carries
    return multiplier * (exponent >= -31), exponent * (exponent >= -31)


def apply(x, multiplier, exponent):
    grown = saturate(x * 2 ** np.maximum(exponent, 0), 32)
    return divide(fraction_product(grown, multiplier), 2 ** np.maximum(-exponent, 0))


def rescale(x, factor):
    return apply(x, *split(factor))


def rescale_long(x, factor):
    """That of a 64-bit sum, which takes 15 bits of the multiplier and rounds once."""
    multiplier, exponent = split(factor)
    divisor = 2 ** np.maximum(15 - exponent, 1)
    return (x * np.minimum((multiplier + 2**15) // 2**16, 2**15 - 1) + divisor // 2) // divisor


def _fixed(value, fraction_bits=31):
    return round(value * 2**fraction_bits)


def exp_of_minus(x):
    """e**-x with 31 fraction bits, of an x with 26: Taylor's series about 1/8, then a factor for each bit."""
    quarters = (x - 1) // 2**24
    t = (quarters * 2**24 - x) * 2**5 + _fixed(1 / 8)
    t2 = fraction_product(t, t)
    t3, t4 = fraction_product(t2, t), fraction_product(t2, t2)
    series = t + divide(fraction_product(divide(t4, 4) + t3, _fixed(1 / 3)) + t2, 2)
    result = _fixed(math.exp(-1 / 8)) + fraction_product(_fixed(math.exp(-1 / 8)), series)
    for bit in range(7):
        result = np.where(
            quarters >> bit & 1, fraction_product(result, _fixed(math.exp(-(2**bit) / 4))), result
        )
    return np.where(x == 0, 2**31 - 1, result)


def reciprocal(x):
    """2**62 / x for x in [2**31, 2**32), by three steps of Newton's method."""
    half = x // 2
    guess = _fixed(48 / 17, 29) + fraction_product(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        guess = guess + 4 * fraction_product(guess, 2**29 - fraction_product(half, guess))
    return saturate(2 * guess, 32)


def _sigmoids():
    """256 points, a 24th apart. Each line between two of them passes halfway from the chord to the curve."""
    curve = 2**16 * special.expit(np.arange(511) / 48)
    sag = curve[1::2] - (curve[:-1:2] + curve[2::2]) / 2
    return np.append(nearest(curve[:-1:2] + sag / 2), 2**16 - 1)


_SIGMOIDS = _sigmoids()


def _between_sigmoids(size, bits, beyond):
    index, rest = np.divmod(size, 2**bits)
    below, above = _SIGMOIDS[np.minimum(index, 254)], _SIGMOIDS[np.minimum(index, 254) + 1]
    return np.where(index >= 255, beyond, below * (2**bits - rest) + above * rest)


def _tripled(x, fraction_bits):
    """3 * x with 12 fraction bits."""
    if fraction_bits is None:
        return x
    spare = fraction_bits - 12
    return 3 * x * 2**-spare if spare <= 0 else (3 * x + 2 ** (spare - 1)) // 2**spare


def sigmoid(x, fraction_bits=12):
    """Of an int16, with 15 fraction bits. Without `fraction_bits`, x is `_tripled` already."""
    x = _tripled(x, fraction_bits)
    y = _between_sigmoids(np.abs(x), 9, 0x7FFF * 2**10)
    return np.where(x >= 0, y + 2**9, 2**25 - y + 2**9 - 1) // 2**10


def tanh(x, fraction_bits=12):
    x = _tripled(x, fraction_bits)
    y = _between_sigmoids(np.abs(x), 8, 0xFFFF * 2**8) - 2**23
    return np.where(x >= 0, y + 2**7, -y + 2**7 - 1) // 2**8
