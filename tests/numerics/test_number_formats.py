"""A format's row is all that sizes, ranges and packings need, even for one of less than a byte."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from timlpy._layers.weights import Parameter
from timlpy._numbers.folding import fold_affine
from timlpy._numbers.formats import INT8, INT16, INT32, UINT8, Format
from timlpy._numbers.packing import Packing, QuadPacking

NIBBLE = Format("int4", 4, -8, 7)


@pytest.mark.parametrize("element", [INT8, UINT8, INT16, INT32], ids=lambda each: each.name)
def test_an_integer_format_agrees_with_numpy(element):
    info = np.iinfo(element.name)
    assert (element.bits, element.low, element.high) == (info.bits, info.min, info.max)
    assert element.nbytes(7) == np.zeros(7, element.name).nbytes
    assert element.saturate([-1e30, 3, 1e30]).tolist() == [info.min, 3, info.max]


def test_nibbles_share_a_byte_with_the_first_in_its_low_half():
    values = np.array([1, 2, -1, 0, -8, 7, 0, -8], np.int8)
    assert NIBBLE.pack(values).tobytes() == bytes([0x21, 0x0F, 0x78, 0x80])
    assert_array_equal(NIBBLE.unpack(NIBBLE.pack(values)), values)
    assert (NIBBLE.nbytes(7), NIBBLE.count_in(4)) == (4, 8)


@pytest.mark.parametrize("element", [NIBBLE, INT8, INT16], ids=lambda each: each.name)
@pytest.mark.parametrize(
    "packing",
    [QuadPacking((38, 5, 3, 3), 2, 3), Packing.depthwise(67, 1, 3, 3), Packing.plain(3, 99)],
    ids=lambda each: each.kind,
)
def test_a_weight_keeps_its_integers_in_the_bytes_of_its_format(element, packing):
    weight = Parameter("conv1.weight", packing._replace(element=element), element=element)
    values = np.random.default_rng(0).integers(element.low, element.high, packing.shape, endpoint=True)
    weight.write(values)
    assert 0 <= weight.nbytes - packing.size * element.bits / 8 < 64
    with pytest.raises(ValueError, match=f"conv1.weight: expected integers that fit {element.name}"):
        weight.write(values + 1 + element.high - values.max())
    assert_array_equal(weight.read(), values)


def test_a_folded_batch_norm_gives_its_definition():
    x, (weight, bias, mean, variance) = np.split(np.random.default_rng(0).uniform(0.1, 2, (9, 6)), [5])
    factors, shifts = fold_affine(weight, bias, mean, variance, eps=0.01)
    expected = (x - mean) / np.sqrt(variance + 0.01) * weight + bias
    assert_allclose(x * factors + shifts, expected, rtol=1e-12)
