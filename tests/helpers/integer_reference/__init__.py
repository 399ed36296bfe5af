"""Integer networks in NumPy, from their layers' stored integers and scales alone.

Each layer is worked out from the values that the network under test gave that layer's inputs. So a
table of a smooth function may be a step from the real one, and a float layer may round in its own way,
while everything else is held to the bit.
"""

from dataclasses import dataclass, field

import numpy as np

from .. import reference
from ..compare import assert_close
from .arithmetic import dequantize, quantize, rescale, rescale_long, saturate
from .layers import KINDS, requantize


@dataclass
class Call(reference.Call):
    """With the quantization of a layer's output, inputs and inner values."""

    output: tuple = ()
    inputs: tuple = ()
    inner: dict = field(default_factory=dict)
    bits: int = 8
    has_long_sums: bool = False
    is_table: bool = False

    def quantize(self, real):
        return quantize(real, self.output, self.bits)

    def rescale_sums(self, sums, factors):
        return (rescale_long if self.has_long_sums else rescale)(sums, factors)


def bits_of(layer):
    return 16 if layer.precision[1] == "int16" else 8


def every_map(net, x):
    """Each layer's real output, from a plan that fuses none away."""
    net.reset_state()
    names = [layer.name for layer in net.layers]
    return dict(zip(names, net._predictor.every(names)(net._predictor.inputs.check(x)), strict=True))


def _call_of(layer):
    stored = {key: parameter.read() for key, parameter in layer._parameters.items()}
    call = Call(layer, layer._arguments(), {}, training=False)
    call.weights = {
        key: value.astype(np.int64) if value.dtype.kind == "i" else value for key, value in stored.items()
    }
    if numbers := layer._quantized:
        call.output, call.inputs, call.inner = numbers.output, numbers.inputs, numbers.inner
        call.bits = bits_of(layer)
        # A layer that has no matrix rounds as a 1x1 convolution would, unless it is a product with a factor.
        as_convolution = call.bits == 16 and "factor" not in numbers.inner
        call.has_long_sums = (
            numbers.bias_element.bits == 64 if layer._traits.mixes_channels else as_convolution
        )
    return call


def _converted(real, source, target, bits):
    if target is None:
        return real.astype(np.float64)
    if source is None:
        return quantize(real, target, bits)
    return saturate(requantize(quantize(real, source, 16), source, target), bits)


def assert_maps_are_right(net, x, maps):
    """`maps` has every layer's real output for the samples `x`. Stateful layers start from zero."""
    calls, x = {}, reference.by_name(x, net.inputs)
    for layer in net.layers:
        call = calls[layer.name] = _call_of(layer)
        call.sources = [calls[name] for name in layer.inputs]
        given = [(maps[name], net[name].quantization) for name in layer.inputs] or [(x[layer.name], None)]
        wanted = call.inputs or [None] * len(given)
        inputs = [_converted(*each, target, call.bits) for each, target in zip(given, wanted, strict=True)]
        if not layer.quantization:
            expected = reference.KINDS[layer._kind](call, *inputs)[0]
            assert_close(maps[layer.name], expected, 1e-3, layer.name)
            continue
        expected, actual = (
            saturate(KINDS[layer._kind](call, *inputs), call.bits),
            call.quantize(maps[layer.name]),
        )
        assert actual.shape == expected.shape, layer.name
        assert np.array_equal(dequantize(actual, call.output), maps[layer.name]), (
            f"{layer.name} is between steps"
        )
        steps = np.abs(actual - expected)
        assert steps.max() <= call.is_table, (
            f"{layer.name}: {np.mean(steps > 0):.2%} differ, by up to {steps.max()} steps"
        )
        if call.is_table and layer._traits.reach == "value":
            pairs = np.unique(2**16 * inputs[0] + actual)
            assert len(pairs) == len(np.unique(inputs[0])), f"{layer.name} is no function of its input"
