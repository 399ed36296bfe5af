"""Reading a .timl file straight into a network's own memory, a piece of about 1 MiB at a time."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from timlpy._formats.messages import blamed_on, plain
from timlpy._formats.timl.description import MEMBER, Description, member_name, packed_shape, read_whole
from timlpy._formats.weights import exceeds_budget
from timlpy._layers.integers import SCALE
from timlpy._layers.known import KnownValues
from timlpy._model.best import Best, changeable
from timlpy._model.connect import connect
from timlpy._model.state import ParkedMoments
from timlpy._support.archives import Archive, ArrayReader
from timlpy._support.mapped import PIECE_VALUES, Spool
from timlpy.errors import FormatError

_Parameters = dict[tuple[str, str], Any]  # by the layer's name and the key


def read(
    file: BinaryIO,
    label: str,
    build: Callable[..., Any],
    *,
    input_shape: object = None,
    keep_optimizer: bool = True,
    keep_state: bool = True,
) -> tuple[Any, list[str]]:
    """The network that `build(layers, options)` makes of a file, and the warnings for its user."""
    archive = Archive(file, label)
    with blamed_on(f"{label}: {MEMBER}"):
        described = Description(archive)
    net = build(described.layers, described.options)
    if input_shape is not None:
        resized = connect(net.layers, max_batch_size=1, dtype=net.dtype, seed=0, input_shape=input_shape)
        net = build(resized, described.options)

    parameters = {
        (layer.name, key): value for layer in net.layers for key, value in layer._parameters.items()
    }
    with blamed_on(label):
        _check_presence(archive, parameters, described)
        net.classes, net._table = described.classes, described.table
        net._delay, net._delay_axes = described.delay, described.delay_axes
        for name, axis in net._delay_axes.items():
            if name not in net.outputs or axis not in (None, *range(len(net[name]._shape))):
                raise ValueError("found 'delay_axes' that do not fit the network's outputs")
    net._progress.step, net._progress.epoch = described.step, described.epoch
    net._session.schedule_start = described.schedule_start if keep_optimizer else described.step
    with contextlib.closing(Spool()) as spool:
        waits = exceeds_budget(net)
        for (layer, key), parameter in parameters.items():
            parameter.untrained = key in described.untrained.get(layer, ())
            if key.endswith(SCALE):
                _check_scales(archive, member_name(layer, key), parameter)
            if waits:
                KnownValues(_spooled(archive, member_name(layer, key), parameter, spool)).defer(parameter)
            else:
                _read_parameter(archive, member_name(layer, key), parameter)
        if keep_optimizer and (net.dtype, net.device) == ("float32", "cpu"):
            _read_moments(archive, net, parameters, described.first_steps, spool)
            net._progress.best = described.best and _read_best(archive, net, described.best, spool)
    return net, _read_states(archive, net, described.stateful if keep_state else set())


def _check_presence(archive: Archive, parameters: _Parameters, described: Description) -> None:
    """Allocate nothing for a file that describes more than it holds."""
    for (layer, key), parameter in parameters.items():
        name = member_name(layer, key)
        if archive.sizes.get(name, 0) < min(parameter.element.nbytes(parameter.count), 2 * parameter.count):
            found = f"{archive.sizes[name]:,} bytes" if name in archive.sizes else "nothing"
            raise ValueError(f"found {found} for '{name}', expected an array of shape {parameter.shape}")
    learned = {f"{layer}.{key}" for (layer, key), parameter in parameters.items() if parameter.learned}
    if stray := described.first_steps.keys() - learned:
        raise ValueError(f"it has optimiser state for '{min(stray)}', which is no weight of the network")


@contextlib.contextmanager
def _member(archive: Archive, name: str, parameter: Any) -> Iterator[ArrayReader]:
    with archive.array(name) as array:
        in_order = not array.fortran_order or len(array.shape) == 1
        types: tuple[str, ...] = (
            ("float32", "float16") if parameter._dtype.kind == "f" else (parameter.element.name,)
        )
        shape = parameter.shape
        if parameter.element.is_packed:
            shape, types = packed_shape(parameter), ("uint8",)
        if array.shape != shape or array.dtype.name not in types or not in_order:
            raise FormatError(
                f"{array.label}: found {array.dtype} of shape {array.shape}; "
                f"expected {' or '.join(types)} of shape {shape}, in C order"
            )
        yield array


def _check_scales(archive: Archive, name: str, parameter: Any) -> None:
    with _member(archive, name, parameter) as array:
        scales = array.read(parameter.count)
        if (wrong := scales[~(np.isfinite(scales) & (scales >= 0))]).size:
            raise FormatError(
                f"{array.label}: found {wrong[0]}; expected finite scales that are not negative"
            )


def _spooled(archive: Archive, name: str, parameter: Any, spool: Spool) -> NDArray[Any]:
    def pieces() -> Iterator[NDArray[Any]]:
        if parameter.element.is_packed:
            yield from (piece for _, piece in _rows(archive, name, parameter))
            return
        with _member(archive, name, parameter) as array:
            for start in range(0, parameter.count, PIECE_VALUES):
                yield array.read(min(PIECE_VALUES, parameter.count - start))

    return spool.keep(
        pieces, parameter.count, np.float32 if parameter._dtype.kind == "f" else parameter._dtype
    ).reshape(parameter.shape)


def _rows(archive: Archive, name: str, parameter: Any) -> Iterator[tuple[int, NDArray[Any]]]:
    """A few at a time, with the number of the first."""
    with _member(archive, name, parameter) as array:
        for start, stop in parameter.packing.pieces():
            rows = array.read((stop - start) * math.prod(array.shape[1:])).reshape(stop - start, -1)
            if parameter.element.is_packed:
                rows = parameter.element.unpack(rows.view(np.int8))[:, : math.prod(parameter.shape[1:])]
            yield start, rows.reshape(stop - start, *parameter.shape[1:])


def _read_parameter(archive: Archive, name: str, parameter: Any) -> None:
    parameter.recipe = None  # drawing random weights first would be wasted
    for start, rows in _rows(archive, name, parameter):
        if rows.itemsize > parameter._dtype.itemsize:
            parameter._check_range(rows)
        parameter.packing.pack(rows, parameter.storage, start)


def _read_moments(
    archive: Archive, net: Any, parameters: _Parameters, first_steps: dict[str, int], spool: Spool
) -> None:
    slots = net.optimizer._slots
    for (layer, key), parameter in parameters.items():
        if (label := f"{layer}.{key}") in first_steps:
            names = [member_name(layer, key, f"optimizer/{slot}/") for slot in range(slots)]
            saved = ParkedMoments(parameter.packing, [_spooled(archive, n, parameter, spool) for n in names])
            net._progress.moments[label] = net._session.new_moments(label, first_steps[label], saved)


def _read_best(archive: Archive, net: Any, best: Best, spool: Spool) -> Best:
    weights = {}
    for key, parameter in changeable(net.layers).items() if math.isfinite(best.loss) else ():
        layer, _, own = key.rpartition(".")
        weights[key] = _spooled(archive, member_name(layer, own, "best/"), parameter, spool)
    return best._replace(weights=weights)


def _read_states(archive: Archive, net: Any, stateful: set[str]) -> list[str]:
    warnings = []
    for layer in (layer for layer in net.layers if layer.name in stateful):
        with blamed_on(archive.label):
            if layer._state is None:
                raise ValueError(f"it has a state for {layer.name}, which is not a stateful layer")
            state = [
                read_whole(archive, member_name(layer.name, key, "state/")) for key in layer._state.parts
            ]
            if len(state[0]) <= net.max_batch_size:
                layer._state.write(state, saved=True)
            else:
                warnings.append(
                    f"{archive.label}: {plain(layer.name)} starts afresh, as its saved state has "
                    f"{len(state[0])} samples and max_batch_size is {net.max_batch_size}"
                )
    return warnings
