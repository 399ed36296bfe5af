"""A .npz file with an array for each of a model's inputs and outputs, by name."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

import timlpy as tl
from timlpy._formats import suffix
from timlpy._support.archives import Archive
from timlpy._support.checks import listed_names
from timlpy.datasets._samples import LABEL_NAMES, SAMPLE_NAMES, labelled

from ._model import input_shapes, trained_outputs
from ._tables import TABLE_OPTIONS, is_for_a_table, shaped

Arrays = dict[str, NDArray[Any]]

_FORMS = {"": ("{}",), "train": ("{}_train", "train_{}"), "test": ("{}_test", "test_{}")}


class Named(NamedTuple):
    """The samples are in the model's shapes. Only a lone trained output can have `classes`."""

    x: Arrays
    y: Arrays
    classes: list[str] | None = None
    has_test_part: bool = False


def goes_by_name(name: str, arguments: Namespace, net: tl.Network, *, labels: bool = True) -> bool:
    """Whether `read_named` is the reader of this file. Raises where the model leaves no reader for it."""
    is_npz = suffix(name) == ".npz"
    if len(net.inputs) == 1 and not (labels and len(trained_outputs(net)) > 1):
        return is_npz and len(net.outputs) > 1 and not is_for_a_table(arguments)
    if not is_npz:
        wanted = listed_names([*net.inputs, *(trained_outputs(net) if labels else ())])
        raise ValueError(f"{name}: expected a .npz file with an array for each of {wanted}")
    if is_for_a_table(arguments):
        raise ValueError(f"{name}: holds arrays by name, but {TABLE_OPTIONS} are for tables")
    return True


def read_named(
    name: str, net: tl.Network, part: str, *, labels: bool = True, optional: bool = False
) -> Named:
    """Of a file with both parts, `part` ("train" or "test"). If labels are `optional`, any may be absent."""
    path, shapes = Path(name).expanduser(), input_shapes(net)
    outputs = trained_outputs(net) if labels else []
    with open(path, "rb") as file:
        archive = Archive(file, name)
        keys = [member.removesuffix(".npy") for member in archive.sizes if member.endswith(".npy")]
        parts = {each: _find_keys(keys, net, outputs, each) for each in _FORMS}
        order = ("", "train", "test") if part == "train" else ("test", "", "train")
        found = max((parts[each] for each in order), key=len)
        if optional:
            outputs = [end for end in outputs if end in found]
        if len(keys) == len(shapes) == 1 and not outputs:
            found = {net.inputs[0]: keys[0]}
        if missing := [end for end in (*shapes, *outputs) if end not in found]:
            advice = "; --loss-weight NAME=0 leaves an output out" * (
                len(outputs) > 1 and missing[0] in outputs
            )
            raise ValueError(
                f"{name}: has no array for {listed_names(missing)}; it holds {listed_names(keys)}{advice}"
            )
        arrays = {}
        for end, key in found.items():
            with archive.array(f"{key}.npy", text=[end] == outputs) as array:
                arrays[end] = array.read_all()

    first = net.inputs[0]
    for end, values in arrays.items():
        if values.shape[:1] != arrays[first].shape[:1] or not values.ndim or not values.size:
            raise ValueError(
                f"{name}: expected a row for each sample in every array, but "
                + ", ".join(
                    f"{found[each]!r} has shape {arrays[each].shape}" for each in sorted({first, end})
                )
            )
    x = {end: shaped(arrays[end], shape, f"{name}, {found[end]!r}") for end, shape in shapes.items()}
    y: Arrays = {}
    classes = None
    for end in outputs:
        _, targets, classes, *_ = labelled(path, x[first], arrays[end])
        assert targets is not None
        y[end] = targets
    return Named(x, y, classes, len(parts["test"]) == len(found) and parts["test"] != found)


def _find_keys(keys: Sequence[str], net: tl.Network, outputs: Sequence[str], part: str) -> dict[str, str]:
    """The array of each input and output that has one. A lone one may have a usual name, as `x` or `y`."""
    taken = {form.format(end) for end in (*net.inputs, *net.outputs) for form in _FORMS[part]}
    spare = {key.lower(): key for key in keys if key not in taken}
    found = {}
    for ends, usual in (net.inputs, SAMPLE_NAMES), (outputs, LABEL_NAMES):
        for end in ends:
            matches = [key for form in _FORMS[part] if (key := form.format(end)) in keys]
            if len(ends) == 1:
                wanted = (form.format(word) for form in _FORMS[part] for word in usual)
                matches += [spare[key] for key in wanted if key in spare]
            if matches:
                found[end] = matches[0]
    return found
