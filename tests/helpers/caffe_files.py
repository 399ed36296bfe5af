"""Writes small Caffe files by hand, byte by byte, so that the reader's schema is not its own witness."""

import numpy as np


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def number(field, value):
    return varint(field * 8) + varint(value)


def nested(field, *parts):
    body = b"".join(parts)
    return varint(field * 8 + 2) + varint(len(body)) + body


def blob(values, form="packed"):
    values = np.asarray(values)
    floats = values.astype("<f4").tobytes()
    shape = nested(7, nested(1, *map(varint, values.shape)))
    four_axes = (1,) * (4 - values.ndim) + values.shape
    return {
        "packed": shape + nested(5, floats),
        "with gradients": nested(5, floats) + nested(6, bytes(len(floats))) + shape,
        "double": shape + nested(8, values.astype("<f8").tobytes()),
        "legacy": b"".join(map(number, (1, 2, 3, 4), four_axes)) + nested(5, floats),
        "in parts": shape + nested(5, floats[:4]) + nested(5, floats[4:]),
        "unpacked": nested(7, *(number(1, dim) for dim in values.shape))
        + b"".join(b"\x2d" + floats[at : at + 4] for at in range(0, len(floats), 4)),
    }[form]


def caffemodel(weights, form="packed", v1=False):
    """`weights` has each layer's list of arrays, by name."""
    layer, name_field, blob_field = (2, 4, 6) if v1 else (100, 1, 7)
    return nested(1, b"net") + b"".join(
        nested(layer, nested(name_field, name.encode()), *(nested(blob_field, blob(a, form)) for a in arrays))
        for name, arrays in weights.items()
    )


def layer(kind, name, bottoms="data", settings="", tops=None):
    """A layer's text. Bottoms and tops are names between spaces; the top is the layer's name by default."""
    wires = [f'bottom: "{each}"' for each in bottoms.split()]
    wires += [f'top: "{each}"' for each in (name if tops is None else tops).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wires)} {settings} }}\n'


def input_layer(*dims):
    return layer("Input", "data", "", f"input_param {{ shape {{ {' '.join(f'dim: {d}' for d in dims)} }} }}")


def dense(name, bottom, outputs, settings=""):
    return layer("InnerProduct", name, bottom, f"inner_product_param {{ num_output: {outputs} }} {settings}")


def write_caffe(folder, text, weights=None):
    """Writes the files, and returns the arguments of `tl.load`."""
    arguments = {"path": folder / "net.prototxt"}
    arguments["path"].write_bytes(text if isinstance(text, bytes) else text.encode())
    if weights:
        arguments["weights"] = folder / "net.caffemodel"
        arguments["weights"].write_bytes(weights if isinstance(weights, bytes) else caffemodel(weights))
    return arguments
