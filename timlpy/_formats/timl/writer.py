"""Writing a .timl file, a piece of about 1 MiB at a time."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from timlpy._formats.timl import description
from timlpy._formats.timl.description import member_name, packed_shape
from timlpy._layers.known import read_rows
from timlpy._support.archives import MAX_DIRECTORY_BYTES
from timlpy._support.mapped import in_pieces


def write(net: Any, file: BinaryIO) -> None:
    """Write all that a network needs to predict and to train on. Equal networks give equal bytes."""
    with net._exclusive(), zipfile.ZipFile(file, "w") as archive:
        entries, arguments = zip(*map(description.describe_layer, net.layers), strict=True)
        states = {layer.name: _state_of(layer) for layer in net.layers if layer._state and layer._state.rows}
        for entry in entries:
            if entry["name"] in states:
                entry["state"] = True
        archive.writestr(_member(description.MEMBER), description.encode(net, list(entries)))
        for layer, arrays in zip(net.layers, arguments, strict=True):
            for key, values in arrays.items():
                _write_array(archive, member_name(layer.name, key, "arguments/"), values.shape, [values])
            for key, values in states.get(layer.name, {}).items():
                _write_array(archive, member_name(layer.name, key, "state/"), values.shape, [values])
            for key, parameter in layer._parameters.items():
                _write_parameter(archive, net, layer.name, key, parameter)
        members_end = file.tell()
    if (listing := file.tell() - members_end) > MAX_DIRECTORY_BYTES:
        raise ValueError(
            f"this network's arrays take {listing:,} bytes to list; "
            f"the limit for a .timl file is {MAX_DIRECTORY_BYTES:,}"
        )


def _state_of(layer: Any) -> dict[str, NDArray[np.float32]]:
    return dict(zip(layer._state.parts, layer._state.read(), strict=True))


def _write_parameter(archive: zipfile.ZipFile, net: Any, layer: str, key: str, parameter: Any) -> None:
    if parameter.element.is_packed:
        _write_array(
            archive, member_name(layer, key), packed_shape(parameter), _packed_rows(parameter), "|u1"
        )
        return
    dtype = parameter._dtype.newbyteorder("<").str
    _write_array(archive, member_name(layer, key), parameter.shape, read_rows(parameter), dtype)
    if net._progress.best and (best := net._progress.best.weights.get(f"{layer}.{key}")) is not None:
        _write_array(archive, member_name(layer, key, "best/"), parameter.shape, in_pieces(best))
    moments = net._progress.moments.get(f"{layer}.{key}")
    for slot in range(0 if moments is None else net.optimizer._slots):
        pieces = moments.pieces(slot)
        _write_array(archive, member_name(layer, key, f"optimizer/{slot}/"), parameter.shape, pieces)


def _packed_rows(parameter: Any) -> Iterator[NDArray[np.uint8]]:
    for start, stop in parameter.packing.pieces():
        rows = np.concatenate(list(read_rows(parameter, start, stop)), axis=None).reshape(stop - start, -1)
        yield parameter.element.pack(np.pad(rows, ((0, 0), (0, rows.shape[1] % 2)))).view(np.uint8)


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # with its fixed date
    member.create_system, member.external_attr = 3, 0o644 << 16
    return member


def _write_array(
    archive: zipfile.ZipFile, name: str, shape: tuple[int, ...], pieces: Iterable[Any], dtype: str = "<f4"
) -> None:
    header = io.BytesIO()
    npy: Any = np.lib.format
    npy.write_array_header_1_0(
        header, {"descr": dtype, "fortran_order": False, "shape": tuple(map(int, shape))}
    )
    member = _member(name)
    member.file_size = header.tell() + math.prod(shape) * np.dtype(dtype).itemsize  # decides on zip64
    with archive.open(member, "w") as stream:
        stream.write(header.getvalue())
        for piece in pieces:
            stream.write(np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8).data)
