"""Caffe networks: a .prototxt, with a .caffemodel's weights and a .binaryproto's mean."""

from __future__ import annotations

import collections
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from timlpy._formats import limits
from timlpy._formats.caffe import prototxt, weighted, weightless
from timlpy._formats.caffe.blobs import BlobFile, Span
from timlpy._formats.caffe.graph import Graph, Node, Shape, UnknownShapeError, Weights
from timlpy._formats.caffe.inputs import read_mean, translate_input
from timlpy._formats.caffe.selection import INPUT_KINDS, Blob, Findings, Step, select
from timlpy._formats.messages import blamed_on, listed, plain
from timlpy.errors import FormatError

_TRANSLATORS: dict[str, Callable[..., Node]] = {
    **weightless.ACTIVATIONS,
    "axpy": weightless.axpy,
    "batchnorm": weighted.batch_norm,
    "bias": weighted.scale,
    "concat": weightless.concat,
    "convolution": weighted.convolution,
    "convolutiondepthwise": weighted.convolution,
    "depthwiseconvolution": weighted.convolution,
    "dropout": weightless.dropout,
    "eltwise": weightless.eltwise,
    "euclideanloss": weightless.identity,
    "flatten": weightless.flatten,
    "innerproduct": weighted.inner_product,
    "lrn": weighted.lrn,
    "multinomiallogisticloss": weightless.log_loss,
    "permute": weightless.permute,
    "pooling": weighted.pooling,
    "power": weightless.power,
    "prelu": weighted.prelu,
    "reshape": weightless.reshape,
    "scale": weighted.scale,
    "shufflechannel": weightless.shuffle_channel,
    "softmax": weightless.softmax,
    "softmaxwithloss": weightless.softmax,
    "split": weightless.identity,
}


def read(
    path: str, build: Callable[..., Any], *, weights: str | None, mean: Any, input_shape: Shape | None
) -> tuple[Any, list[str]]:
    """The network that `build(layers, options)` makes of the files, and the warnings for its user."""
    net, outline = prototxt.read(path)
    findings = Findings()
    findings.problems += [
        f"the field {plain(name)} is not supported" for name in outline.unknown[prototxt.WHOLE_FILE]
    ]
    steps, outputs = select(net, outline, findings)
    if not outputs:
        findings.problems.append("found no input and no layer with an output; expected a Caffe network")
    graph = Graph(findings)
    mean = None if mean is None else read_mean(mean)
    nodes = _translate(
        graph, steps, outputs, lambda top: translate_input(graph, top, path, mean, input_shape)
    )
    if findings.problems:
        raise FormatError(f"{path}: {listed(findings.problems, '; ')}")

    options: dict[str, Any] = {"max_batch_size": graph.batch} if graph.batch else {}
    if outputs[0].step.kind == "euclideanloss":
        options["loss"] = "mse"
    with blamed_on(path):
        layers = graph.finish([(blob.name, nodes[blob]) for blob in outputs])
    network = build(layers, options)
    graph.give_constants(network)
    if weights is not None:
        _load_weights(network, graph, weights)
    _warn_of_training(outline, steps, findings)
    return network, [f"{path}: {warning}" for warning in dict.fromkeys(findings.warnings)]


def _translate(
    graph: Graph, steps: list[Step], outputs: list[Blob], make_input: Callable[[int], Node]
) -> dict[Blob, Node]:
    """The node of each blob. A refused layer is noted, and the ones after it are still checked."""
    nodes: dict[Blob, Node] = collections.defaultdict(Node)
    used = {*outputs, *(blob for step in steps for blob in step.bottoms)}
    for step in steps:
        graph.step = step
        tops = [Blob(step, top) for top in range(len(step.tops) or 1)]
        if step.kind not in INPUT_KINDS and step.kind not in _TRANSLATORS:
            graph.findings.problems.append(f"{step}: this type of layer is not supported")
            continue
        if step.unknown_fields:
            graph.findings.problems.append(
                f"{step}: not supported: {listed(map(plain, step.unknown_fields))}"
            )
        try:
            if step.kind in INPUT_KINDS:
                nodes.update((blob, make_input(blob.top)) for blob in tops if blob in used)
            elif step.bottoms or not step.message.bottom:  # else the missing bottom is reported already
                nodes.update(
                    dict.fromkeys(tops, _translate_step(graph, [nodes[blob] for blob in step.bottoms]))
                )
        except UnknownShapeError:
            pass
        except FormatError:
            raise
        except ValueError as error:
            graph.findings.problems.append(f"{step}: {plain(error, 400)}")
    return nodes


def _translate_step(graph: Graph, bottoms: list[Node]) -> Node:
    step, translator = graph.step, _TRANSLATORS[graph.step.kind]
    if len(step.tops) > 1 and step.kind != "split":
        raise ValueError(f"it has {len(step.tops)} tops; expected one")
    try:
        inspect.signature(translator).bind(graph, step.message, *bottoms)
    except TypeError:
        raise ValueError(f"{len(bottoms)} bottoms are not supported for this type of layer") from None
    return translator(graph, step.message, *bottoms)


def _warn_of_training(outline: prototxt.Outline, steps: list[Step], findings: Findings) -> None:
    specs = [spec for step in steps for spec in step.message.param]
    names = collections.Counter(spec if isinstance(spec, (str, bytes)) else spec.name for spec in specs)
    if any(name and count > 1 for name, count in names.items()):
        findings.warnings.append("layers that share a param in Caffe each get weights of their own")
    if outline.hints:
        findings.warnings.append(f"Caffe's training hints are ignored: {listed(sorted(outline.hints))}")


def _load_weights(network: Any, graph: Graph, path: str) -> None:
    """Layers are matched by name, and the file's other layers are passed over, as in Caffe."""
    kind = "a .caffemodel"
    limits.checked_size(path, limits.MAX_PROTOBUF_BYTES, kind)
    names = collections.Counter(wanted.step.name for wanted in graph.weights)
    problems = [f"{count} layers are named {plain(name)}" for name, count in names.items() if count > 1]
    with open(path, "rb") as file:
        blobs = BlobFile(file, path, kind)
        stored = blobs.layers()
        if names and stored.keys().isdisjoint(names):
            found = f"weights for {listed(map(plain, stored), most=5)}" if stored else "no weights"
            raise FormatError(
                f"{path}: found {found}; expected {kind} with {listed(map(plain, names), most=5)}"
            )
        for wanted in graph.weights:
            if wanted.step.name in stored:
                try:
                    _assign(network[wanted.node.name], wanted, blobs, stored[wanted.step.name])
                except FormatError:
                    raise
                except ValueError as error:
                    problems.append(f"{wanted.step}: {plain(error, 400)}")
    if problems:
        raise FormatError(f"{path}: these weights don't fit the network: {listed(problems, '; ')}")
    if missing := [plain(name) for name in names if name not in stored]:
        graph.findings.warnings.append(
            f"{path} has no weights for these layers, which stay untrained: {listed(missing)}"
        )


def _assign(layer: Any, wanted: Weights, blobs: BlobFile, spans: list[Span]) -> None:
    if len(spans) != len(wanted.shapes):
        raise ValueError(f"found {len(spans)} blobs, expected {len(wanted.shapes)}")
    arrays = []
    for span, shape in zip(spans, wanted.shapes, strict=True):
        if not blobs.could_hold(span, shape):
            raise ValueError(f"found a blob of {span.stop - span.start:,} bytes, expected the shape {shape}")
        array = blobs.blob(span)
        if not _same_shape(array.shape, shape):
            raise ValueError(f"found a blob of shape {array.shape}, expected {shape}")
        arrays.append(array.reshape(shape))
    with np.errstate(all="ignore"):
        for key, values in wanted.convert(*arrays).items():
            layer._parameters[key].recipe = None  # drawing random weights first would be wasted
            layer._assign(key, values)


def _same_shape(found: Shape, expected: Shape) -> bool:
    """Old blobs have four axes, with ones in front; converters put a vector along any of them."""
    if len(expected) == 1:
        return [dim for dim in found if dim != 1] == [dim for dim in expected if dim != 1]
    rank = max(len(found), len(expected))
    return (1,) * (rank - len(found)) + found == (1,) * (rank - len(expected)) + expected
