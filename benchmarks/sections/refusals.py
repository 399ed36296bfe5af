"""How long the worst bad files that we could think of take to refuse, each in a fresh process."""

from __future__ import annotations

import gzip
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import timlpy as tl
from benchmarks import ROOT
from benchmarks.sections import (
    MIB,
    Goal,
    Measurements,
    Rows,
    Section,
    Settings,
    figure,
    highest,
    markdown,
    mebibytes,
)
from timlpy import datasets
from timlpy._formats import limits
from timlpy._layers.integers import Quantization
from timlpy._support.resident import PeakGrowth

_INPUT = 'input: "0" input_dim: [1, 1, 8, 8]\n'
_DENSE = (
    'layer { name: "fc" type: "InnerProduct" bottom: "0" top: "fc" inner_product_param { num_output: 2 } }'
)
_ZEROS = [bytes(MIB)] * 512


def _longest_prototxt(path: Path) -> None:
    """As many layers as the limit lets through, with the fault in the last."""
    count = limits.MAX_TEXT_TOKENS // 12 - 3
    chain = "".join(f'layer {{ type: "ReLU" bottom: "{n}" top: "{n + 1}" }}\n' for n in range(count))
    path.write_text(f'{_INPUT}{chain}layer {{ type: "Odd" bottom: "{count}" top: "out" }}')


def _cut_caffemodel(path: Path) -> None:
    path.write_bytes(b"\xa2\x06\x80\x80\x80\x80\x04")  # a layer of 1 GiB
    os.truncate(path, 512 * MIB)


def _timl(path: Path, layers: object) -> None:
    tl.Network([tl.Input((2,), name="0")]).save(path)
    with zipfile.ZipFile(path) as archive:
        description = json.loads(archive.read("network.json"))
    description["layers"] += layers
    _zipped(path, "network.json", [json.dumps(description, separators=(",", ":")).encode()])


def _longest_timl(path: Path) -> None:
    """As many layers as the limits let through, and none of their weights."""
    entry = {"type": "BatchNorm", "inputs": [], "trainable": True, "arguments": {}}
    _timl(path, [entry | {"name": str(n)} for n in range(1, limits.MAX_SAVED_LAYERS)])


def _longest_onnx(path: Path) -> None:
    """Nearly the most nodes, with the fault in the last."""
    from onnx import TensorProto, helper, save

    count = 9990
    nodes = [helper.make_node("Conv", [str(n), "w"], [str(n + 1)]) for n in range(count)]
    nodes.append(helper.make_node("Erf", [str(count)], ["out"]))
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, 1, 8, 8))] for name in ("0", "out"))
    weight = helper.make_tensor("w", TensorProto.FLOAT, (1, 1, 1, 1), [1.0])
    save(helper.make_model(helper.make_graph(nodes, "chain", *ends, [weight])), path)


def _longest_tflite(path: Path) -> None:
    """Nearly the most operators and tensors, all int8, with the fault in the last."""
    from timlpy._formats.tflite.export.builder import Builder, Tensor
    from timlpy._formats.tflite.export.encoding import encode

    tfl, numbers = Builder(), Quantization(1.0, 0)
    x = first = Tensor.map("0", (1, 8, 8, 1), numbers)
    for _ in range(4990):
        x = tfl.op("CONV_2D", x, tfl.constant("w", [[[[1]]]], numbers), StrideH=1, StrideW=1)
    last = tfl.op("COS", x)
    with path.open("wb") as file:
        encode(file, tfl.operators, [], [first], [last], {})


def _zipped(path: Path, name: str, pieces: Iterable[bytes]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive, archive.open(name, "w") as member:
        member.writelines(pieces)


def _h5(path: Path, layers: int = 0, groups: int = 0) -> None:
    """A Keras model that ends with a layer which is refused."""
    import h5py

    pooling = {"class_name": "MaxPooling2D", "config": {"pool_size": 1, "batch_input_shape": [None, 2, 2, 2]}}
    entries = [pooling] * (layers + 1) + [{"class_name": "Lambda", "config": {}}]
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = "2.2.0"
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": entries})
        for index in range(groups):
            file.create_group(str(index)).attrs["weight_names"] = ["kernel"]


def _endless_h5(path: Path) -> None:
    """The HDF5 library never gets past free space of no size in a global heap."""
    _h5(path)
    data = bytearray(path.read_bytes())
    start = data.index(b"GCOL") + 16
    data[start : start + 16] = bytes(16)
    path.write_bytes(data)


def _gzipped(path: Path, pieces: Iterable[bytes]) -> None:
    with gzip.open(path, "wb", 6) as file:
        file.writelines(pieces)


def _mat_bomb(path: Path) -> None:
    packer = zlib.compressobj()
    packed = b"".join(map(packer.compress, _ZEROS)) + packer.flush()
    path.write_bytes(b"MATLAB 5.0".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(packed)) + packed)


def _png_bomb(path: Path) -> None:
    from PIL import Image

    Image.new("1", (12_000, 12_000)).save(path)


_FILES: dict[str, Callable[[Path], object]] = {
    "most_layers.prototxt": _longest_prototxt,
    "deep_braces.prototxt": lambda path: path.write_text("a{" * 90_000),
    "one_long_string.prototxt": lambda path: path.write_text('input: "' + "\\1" * 2_000_000 + '" odd: 1'),
    "most_fields.caffemodel": lambda path: path.write_bytes(b"\xa2\x06\x00" * 10_000_000),
    "cut_at_512_MiB.caffemodel": _cut_caffemodel,
    "most_layers.timl": _longest_timl,
    "a_million_lists.timl": lambda path: _timl(path, [[]] * 1_300_000),
    "bomb.timl": lambda path: _zipped(path, "network.json", _ZEROS),
    "most_nodes.onnx": _longest_onnx,
    "most_fields.onnx": lambda path: path.write_bytes(b"\x08\x01" * 10_000_000),
    "most_operators.tflite": _longest_tflite,
    "most_layers.h5": lambda path: _h5(path, layers=4_990),
    "most_groups.h5": lambda path: _h5(path, groups=10_000),
    "endless.h5": _endless_h5,
    "bomb.npz": lambda path: _zipped(path, "x.npy", _ZEROS),
    "bomb.idx.gz": lambda path: _gzipped(path, _ZEROS),
    "bomb.csv.gz": lambda path: _gzipped(path, [b"1,2\n" * (MIB // 4)] * 64),
    "one_long_row.csv": lambda path: path.write_text("1," * 10_000_000),
    "bomb.mat": _mat_bomb,
    "bomb.png": _png_bomb,
}


def _open(path: Path) -> object:
    if path.suffix == ".caffemodel":
        path.with_suffix(".prototxt").write_text(_INPUT + _DENSE)
        return tl.load(path.with_suffix(".prototxt"), weights=path)
    if path.suffix == ".png":
        return list(datasets.ImageFolder(path.parents[1], (3, 8, 8)))
    is_model = path.suffix in (".prototxt", ".timl", ".onnx", ".tflite", ".h5")
    return tl.load(path) if is_model else datasets.read(path)


def _refuse(path: Path) -> dict[str, float]:
    """The figures include importing the format's library."""
    growth, start = PeakGrowth(), time.perf_counter()
    try:
        _open(path)
    except tl.FormatError:
        return {"seconds": time.perf_counter() - start, "bytes": growth.read()}
    raise AssertionError(f"{path} was not refused")


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "class", case)
            path.parent.mkdir()
            _FILES[case](path)
            printed = subprocess.check_output([sys.executable, "-m", __name__, path], cwd=ROOT)
            yield case, {"file": path.stat().st_size, **json.loads(printed)}


def _render(rows: Rows) -> str:
    lines = [
        [case, mebibytes(row["file"]), figure(row["seconds"]), mebibytes(row["bytes"])]
        for case, row in rows.items()
    ]
    return markdown(["bad file", "size, MiB", "refused after, s", "memory, MiB"], lines)


def _goals(rows: Rows) -> list[Goal]:
    return [
        highest("Refusing a bad file (s)", {case: row["seconds"] for case, row in rows.items()}, 2),
        highest("Refusing a bad file (MiB)", {case: row["bytes"] / MIB for case, row in rows.items()}, 200),
    ]


REFUSALS = Section("refusals", list(_FILES), _measure, _render, _goals)

if __name__ == "__main__":
    print(json.dumps(_refuse(Path(sys.argv[1]))))
