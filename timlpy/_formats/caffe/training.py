"""What a .prototxt says of training: the layers that stay as they are, and those that share weights."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from timlpy._formats.caffe.prototxt import Outline
from timlpy._formats.caffe.selection import Entry, Findings
from timlpy._formats.caffe.translation import Translation
from timlpy._formats.caffe.weighted import is_bilinear
from timlpy._formats.importing.graph import tie
from timlpy._formats.messages import listed


def tie_shared_params(graph: Translation) -> None:
    sharing = defaultdict(list)
    for wanted in graph.weights:
        for name in filter(None, wanted.entry.param_names):
            sharing[name].append(wanted.step)
    for name, steps in sharing.items():
        tie(name, steps)


def freeze(network: Any, graph: Translation) -> None:
    """Holds still the layers whose weight has `lr_mult: 0`. A BatchNorm's own blobs always have that."""
    norms = {each.step: each.entry for each in graph.weights if each.entry.kind == "batchnorm"}
    for entry, step, *_ in graph.weights:
        if entry.kind == "batchnorm" or entry.learning_rates.get(0) != 0:
            continue
        if step in norms and not norms[step].message.batch_norm_param.use_global_stats:
            network[step.name].lr_scale = 0  # its statistics go on
        else:
            network[step.name].trainable = False


def warn_of_hints(outline: Outline, entries: list[Entry], findings: Findings) -> None:
    hints = set(outline.hints)
    for entry in entries:  # the parser keeps these, so the outline does not list them
        if not is_bilinear(entry):
            if entry.message.convolution_param.HasField("weight_filler"):
                hints.add("weight_filler")
            if any(entry.learning_rates.values()):
                hints.add("blobs_lr" if hasattr(entry.message, "blobs_lr") else "lr_mult")
    if hints:
        findings.warnings.append(f"Caffe's training hints are ignored: {listed(sorted(hints))}")
