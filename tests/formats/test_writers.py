"""A new layer must have a writer in each exported format, if only one that refuses it by name."""

import importlib

import pytest

from timlpy._layers.structs import KINDS


@pytest.mark.parametrize("name", ["onnx", "tflite"])
def test_every_kind_of_layer_has_a_writer(name):
    pytest.importorskip(name)
    writers = importlib.import_module(f"timlpy._formats.{name}.writer").WRITERS
    assert set(KINDS) - set(writers) == set()
