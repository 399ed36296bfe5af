"""Layer, group and instance normalisation: they differ only in which values are taken together."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.tensors.views import TensorView, axis_of
from timlpy._formats.onnx.export import Builder, LayerContext, channels_first, writes
from timlpy._formats.onnx.nodes import OnnxNode, converts
from timlpy._formats.onnx.patterns.standardised import NEUTRAL, Standardised, Term, varying_axes


def _whole(node: OnnxNode, x: TensorView, axes: Collection[int], terms: dict[str, Term]) -> Standardised:
    for key, term in terms.items():
        if varying_axes(x, term.values) is None:
            raise Unsupported(f"a {key} of shape {term.values.shape} for a tensor of shape {x}")
    return Standardised.over(node, x, axes, node.attributes.get("epsilon", 1e-5), terms)


def _by_channel(node: OnnxNode, x: TensorView, counts: Collection[int]) -> dict[str, Term]:
    """The factor and the shift. Where they have a value for each group, its channels get one each."""
    terms = {key: Term.of(node, index) for index, key in enumerate(NEUTRAL, 1)}
    for key, (tensor, values) in terms.items():
        if values.ndim != 1 or len(values) not in counts:
            raise Unsupported(f"a {key} of shape {values.shape}; expected ({x.shape[1]},)")
        node.file.spend(x.shape[1:2])
        terms[key] = Term(tensor, values.repeat(x.shape[1] // len(values)).reshape(-1, *[1] * (x.ndim - 2)))
    return terms


@converts("LayerNormalization", axis=int, epsilon=float, stash_type=int)
def _layer_norm(node: OnnxNode) -> Standardised:
    node.refuse_outputs(1, "the statistics")
    x, terms = node.view(), {key: Term.of(node, at) for at, key in enumerate(NEUTRAL, 1) if node.has(at)}
    return _whole(node, x, range(axis_of(node.attributes.get("axis", -1), x.ndim), x.ndim), terms)


@converts("InstanceNormalization", epsilon=float)
def _instance_norm(node: OnnxNode) -> Standardised:
    x = node.view()
    return _whole(node, x, range(2, x.ndim), _by_channel(node, x, x.shape[1:2]))


@converts("GroupNormalization", epsilon=float, num_groups=int, stash_type=int)
def _group_norm(node: OnnxNode) -> Standardised:
    x, groups = node.view(), node.attributes["num_groups"]
    if groups < 1 or x.shape[1] % groups:
        raise Unsupported(f"{groups} groups for a tensor of shape {x}; expected a divisor of its channels")
    x.keep_samples_apart(range(1, x.ndim))
    terms = _by_channel(node, x, (x.shape[1], groups))
    split = x.reshape((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return replace(
        _whole(node, split, range(2, split.ndim), {}), source=split.reshape(x.shape), terms=terms, learns=True
    )


@writes("layer_norm")
def _write_layer_norm(onx: Builder, ctx: LayerContext) -> str:
    there, back = ((0, 2, 3, 1), (0, 3, 1, 2)) if len(ctx.shape) == 3 else ((), ())
    x, stored = onx.transpose(ctx.x, there) if there else ctx.x, ctx.stored(onx, *NEUTRAL)
    y = onx.node("LayerNormalization", x, *stored, axis=-1, epsilon=float(ctx.settings.eps))
    return onx.transpose(y, back) if back else y


@writes("group_norm")
@channels_first
def _write_group_norm(onx: Builder, ctx: LayerContext) -> str:
    """Our opset has only instance normalisation, so each group becomes one channel for it."""
    groups, epsilon = ctx.settings.groups, float(ctx.settings.eps)
    shape = ctx.shape[::-1] if len(ctx.shape) == 2 else ctx.shape
    if groups == shape[0] and len(shape) > 1:
        return onx.node("InstanceNormalization", ctx.x, *ctx.stored(onx, *NEUTRAL), epsilon=epsilon)
    neutral = onx.constant("ones", np.ones(groups)), onx.constant("zeros", np.zeros(groups))
    x = onx.reshape(ctx.x, (groups, math.prod(shape) // groups))
    x = onx.reshape(onx.node("InstanceNormalization", x, *neutral, epsilon=epsilon), shape)
    weight, bias = ctx.stored(onx, *NEUTRAL, shape=(shape[0], *[1] * (len(shape) - 1)))
    return onx.node("Add", onx.node("Mul", x, weight), bias)
