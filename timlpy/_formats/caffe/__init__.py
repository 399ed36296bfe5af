"""Caffe networks: a .prototxt, with a .caffemodel's weights and a .binaryproto's mean."""

from __future__ import annotations

import collections
import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from timlpy._formats import limits
from timlpy._formats.caffe import prototxt, resizing, training, weighted, weightless  # noqa: F401 (they fill the table)
from timlpy._formats.caffe.blobs import BlobFile
from timlpy._formats.caffe.inputs import GivenInputs, checked_shapes, read_mean, translate_input
from timlpy._formats.caffe.selection import (
    INPUT_KINDS,
    Blob,
    Entry,
    Findings,
    Selection,
    last_sound_blobs,
    select,
)
from timlpy._formats.caffe.translation import TRANSLATORS, Refused, Translation, UnknownShapeError, Weights
from timlpy._formats.importing.graph import Shape, Step, give_weights, to_layers
from timlpy._formats.messages import listed, plain
from timlpy._formats.protobuf import Field
from timlpy._model.imported import leave_untrained
from timlpy._support.mapped import RESIDENT_BYTES, Spool
from timlpy._support.sizes import squeezed
from timlpy.errors import FormatError


def read(
    path: str,
    build: Callable[..., Any],
    *,
    weights: str | None,
    mean: Any,
    input_shape: Shape | Mapping[str, Shape] | None,
    phase: str | None,
    outputs: Sequence[str] | None = None,
) -> tuple[Any, list[str]]:
    """The network that `build(layers, options)` makes of the files, and the warnings for its user."""
    net, outline = prototxt.read(path)
    findings = Findings()
    means = mean if isinstance(mean, Mapping) else {None: mean}
    means = {name: each for name, each in means.items() if each is not None}
    findings.problems += [
        f"the field {plain(name)} is not supported" for name in outline.unknown[prototxt.WHOLE_FILE]
    ]
    try:
        selection = select(net, outline, findings, phase, outputs, means=means)
        shapes = checked_shapes(selection, input_shape, means)
    except ValueError as error:  # the caller's, and not the file's
        raise ValueError(f"{path}: {error}") from None
    if not selection.outputs:
        findings.problems.append("found no input and no layer with an output; expected a Caffe network")
    graph = Translation(findings)
    means = {name: each if each is ... else read_mean(each) for name, each in means.items()}
    given = GivenInputs(shapes, means, has_weights=weights is not None)
    tops, refused = _translate(graph, selection, lambda top: translate_input(graph, top, path, given))
    if findings.problems:
        last = last_sound_blobs(selection, refused) if refused else []
        advice = f". To load the part before, pass outputs=[{listed(repr(plain(n)) for n in last)}]"
        raise FormatError(f"{path}: {listed(findings.problems, '; ')}{advice if last else ''}")

    steps = graph.finish([(blob.name, tops[blob]) for blob in selection.outputs])
    options: dict[str, Any] = {"max_batch_size": graph.batch} if graph.batch else {}
    training.tie_shared_params(graph)
    network = build(to_layers(steps, path, knows_ties=True), options | _loss_options(selection.outputs))
    with contextlib.closing(Spool(RESIDENT_BYTES)) as spool:
        missing = [] if weights is None else _read_weights(graph, weights, spool)
        give_weights(network, steps, weights or path)
    for wanted in missing:
        leave_untrained(network[wanted.step.name], wanted.parameters())
    training.freeze(network, graph)
    training.warn_of_hints(outline, selection.entries, findings)
    return network, [f"{path}: {warning}" for warning in dict.fromkeys(findings.warnings)]


def _loss_options(outputs: list[Blob]) -> dict[str, Any]:
    """What the file's loss layers say of training these outputs."""
    squared = {blob.name: "mse" for blob in outputs if blob.entry.kind == "euclideanloss"}
    if len(outputs) == 1:
        return {"loss": "mse"} if squared else {}
    stated = (blob for blob in outputs if blob.entry.is_loss and blob.entry.message.loss_weight)
    options = {"loss": squared, "loss_weight": {b.name: b.entry.message.loss_weight[0] for b in stated}}
    return {key: by_name for key, by_name in options.items() if by_name}


def _translate(
    graph: Translation, selection: Selection, make_input: Callable[[int], Step]
) -> tuple[dict[Blob, Step], set[Entry]]:
    """The step of each blob, and the refused entries. The layers after one of those are still checked."""
    steps: dict[Blob, Step] = collections.defaultdict(Refused)
    problems, refused = graph.findings.problems, set()
    for entry in selection.entries:
        graph.entry, known = entry, len(problems)
        tops = [Blob(entry, top) for top in range(len(entry.tops) or 1)]
        try:
            if entry.kind not in INPUT_KINDS and entry.kind not in TRANSLATORS:
                raise ValueError("this type of layer is not supported")
            if entry.unknown_fields:
                problems.append(f"{entry}: not supported: {listed(map(plain, entry.unknown_fields))}")
            if entry.kind in INPUT_KINDS:
                steps.update((blob, make_input(blob.top)) for blob in tops if blob in selection.inputs)
            elif entry.bottoms or not entry.message.bottom:  # else the missing bottom is reported already
                made = _translate_entry(graph, [steps[blob] for blob in entry.bottoms])
                steps.update(zip(tops, made, strict=True))
        except UnknownShapeError:
            pass
        except FormatError:
            raise
        except ValueError as error:
            problems.append(f"{entry}: {plain(error, 400)}")
        if len(problems) > known or entry.wiring_faults:
            refused.add(entry)
    return steps, refused


def _translate_entry(graph: Translation, bottoms: list[Step]) -> list[Step]:
    """A step for each top."""
    entry, translator = graph.entry, TRANSLATORS[graph.entry.kind]
    if len(entry.tops) > 1 and entry.kind not in ("split", "slice"):
        mask = ", and no mask for unpooling" if entry.kind == "pooling" else ""
        raise ValueError(f"it has {len(entry.tops)} tops; expected one{mask}")
    try:
        inspect.signature(translator).bind(graph, entry.message, *bottoms)
    except TypeError:
        raise ValueError(f"{len(bottoms)} bottoms are not supported for this type of layer") from None
    made = translator(graph, entry.message, *bottoms)
    tops = made if isinstance(made, list) else [made] * (len(entry.tops) or 1)
    for top in tops:
        graph.claim(top)
    return tops


def _read_weights(graph: Translation, path: str, spool: Spool) -> list[Weights]:
    """Gives the steps their weights, and returns those that the file lacks.

    Layers are matched by name, and the file's other layers are passed over, as in Caffe.
    """
    kind = "a .caffemodel"
    limits.checked_size(path, limits.MAX_PROTOBUF_BYTES, kind)
    names = collections.Counter(wanted.entry.name for wanted in graph.weights)
    problems = [f"{count} layers are named {plain(name)}" for name, count in names.items() if count > 1]
    blobs = BlobFile(path, kind, spool)
    stored = blobs.layers()
    filled = {wanted.entry.name for wanted in graph.weights if weighted.is_filled(wanted.entry)}
    if names.keys() - filled and stored.keys().isdisjoint(names):
        found = f"weights for {listed(map(plain, stored), most=5)}" if stored else "no weights"
        raise FormatError(f"{path}: found {found}; expected {kind} with {listed(map(plain, names), most=5)}")
    _add_sharers(graph, stored)
    for wanted in graph.weights:
        if wanted.entry.name in stored:
            try:
                _assign(wanted, blobs, stored[wanted.entry.name])
            except FormatError:
                raise
            except ValueError as error:
                problems.append(f"{wanted.entry}: {plain(error, 400)}")
    if problems:
        raise FormatError(f"{path}: these weights don't fit the network: {listed(problems, '; ')}")
    known = stored.keys() | filled
    missing = [each for each in graph.weights if each.entry.name not in known]
    if missing:
        graph.findings.warnings.append(
            f"{path} has no weights for these layers, which must train before the network predicts: "
            + listed(plain(each.entry.name) for each in missing)
        )
    return missing


def _add_sharers(graph: Translation, stored: dict[str, list[Field]]) -> None:
    """Adds the layers that the file lacks, but that share each of their blobs with one that it has."""
    shared: dict[str, Field] = {}
    for entry, *_ in graph.weights:
        shared.update(zip(entry.param_names, stored.get(entry.name, ()), strict=False))
    for entry, _, shapes, _ in graph.weights:
        blobs = [shared[name] for name in entry.param_names if name and name in shared]
        if len(blobs) == len(shapes):
            stored.setdefault(entry.name, blobs)


def _assign(wanted: Weights, blobs: BlobFile, fields: list[Field]) -> None:
    if len(fields) != len(wanted.shapes):
        raise ValueError(f"found {len(fields)} blobs, expected {len(wanted.shapes)}")
    arrays = []
    for field, shape in zip(fields, wanted.shapes, strict=True):
        if not blobs.could_hold(field, shape):
            raise ValueError(f"found a blob of {field.size:,} bytes, expected the shape {shape}")
        array = blobs.blob(field)
        if not _same_shape(array.shape, shape):
            raise ValueError(f"found a blob of shape {array.shape}, expected {shape}")
        arrays.append(array.reshape(shape))
    with np.errstate(all="ignore"):
        wanted.step.weights.update(wanted.convert(*arrays))


def _same_shape(found: Shape, expected: Shape) -> bool:
    """Old blobs have four axes, with ones in front; converters put a vector along any of them."""
    if len(expected) == 1:
        return squeezed(found) == squeezed(expected)
    rank = max(len(found), len(expected))
    return (1,) * (rank - len(found)) + found == (1,) * (rank - len(expected)) + expected
