"""Every kind of layer is complete: no table of the product may lack it."""

import importlib
import inspect
import typing

import pytest
from test_layers import every_kind

import timlpy as tl
from timlpy._compiler.lower.registry import LOWERINGS
from timlpy._layers.layer import CLASSES
from timlpy._layers.structs import KINDS
from timlpy._layers.traits import Traits
from timlpy._model.stream import _Stream


def live_layers():
    stream = tl.Network([tl.Input((4, 2)), tl.Conv(2, 2)]).stream()
    sound = tl.Network([tl.Input(480), tl.MicroFrontend()]).stream(320)
    return {type(layer): layer for layer in (*stream.layers, *sound.layers, *tl.Network(every_kind()).layers)}


def test_c_and_python_have_the_same_kinds():
    assert {cls._kind for cls in CLASSES.values()} == KINDS.keys() == LOWERINGS.keys()


@pytest.mark.parametrize("name", CLASSES)
def test_a_kind_is_complete(name):
    cls = CLASSES[name]
    layer = live_layers()[cls]
    assert getattr(tl.layers, name) is cls and (name.startswith("_") or getattr(tl, name) is cls)
    assert not hasattr(layer, "__dict__"), "without __slots__, a misspelt attribute would be accepted"
    assert set(layer._settings._fields) == inspect.signature(cls).parameters.keys() - {"name", "inputs"}
    assert repr(getattr(layer, f"{cls._kind}_params")).startswith(cls._kind)
    for field, choices in typing.get_type_hints(Traits).items():
        if typing.get_origin(choices) is typing.Literal:
            assert getattr(layer._traits, field) in typing.get_args(choices)
    assert callable(getattr(_Stream, f"_{layer._traits.stream}"))


@pytest.mark.parametrize("package", ["onnx", "tflite"])
def test_each_file_format_writes_every_kind(package):
    pytest.importorskip(package)
    writers = importlib.import_module(f"timlpy._formats.{package}.writer").WRITERS
    assert writers.keys() == KINDS.keys()
