"""From the steps that conversion made to those that become layers: merged where they can be, and named."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.graph import Step, ancestry, count_readers, name_uniquely
from timlpy._layers.origins import Origins


def leading_to(outputs: dict[str, Step]) -> list[Step]:
    """The steps from the inputs to the named outputs, which come last."""
    # An output is a layer that nothing reads, so each gets its own; `simplified` drops the needless ones.
    ends = [
        Step("Reshape", (step.unshaped(),), step.shape, {"shape": step.shape}, name=name).as_its_inputs()
        for name, step in outputs.items()
    ]
    steps = ancestry(ends)
    for step in steps:
        step.derived.clear()  # its cycles would keep the file mapped until they were collected
    return steps


def name_steps(steps: list[Step], outputs: int) -> None:
    """The outputs have the first choice of names, and then the inputs."""
    ends = steps[-outputs:]
    sources = [step for step in steps if step.kind == "Input"]
    ordinals: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def spares(step: Step) -> Iterator[str]:
        stem = step.name + "_" if step.name else step.kind.lower()
        return (f"{stem}{ordinal}" for ordinal in ordinals[stem])

    name_uniquely([*ends, *sources, *sorted(steps, key=lambda step: not step.name)], spares)


def simplified(steps: list[Step], *, keeps_names: bool = False) -> list[Step]:
    readers = count_readers(steps)
    absorbed = set()
    for step in steps:
        source = step.inputs[0] if len(step.inputs) == 1 else None
        if source and readers[source] == 1 and _merge(source, step, keeps_names):
            absorbed.add(source)
    return [step for step in steps if step not in absorbed]


def _merge(source: Step, step: Step, keeps_names: bool) -> bool:
    """Let `step` do the work of `source`, which nothing else reads, where one layer can do both."""
    weights, settings, name = dict(source.weights), dict(source.settings), source.name
    origins = source.origins
    if step.quantization != source.quantization or (step.quantized and step.kind == "Scale"):
        return False
    if step.kind == "Reshape" and step.shape == source.shape and source.kind != "Input":
        name = step.name
    elif step.kind == "Scale" and step.frozen and _takes_scale(source, step.weights["weight"]):
        factor, origins = step.weights["weight"], _merged_origins(source, step)
        if keeps_names and len(origins.named) < len(source.origins.named) + len(step.origins.named):
            return False
        if source.kind == "Scale":
            weights["weight"] = weights["weight"] * factor
        if "bias" in weights or "bias" in step.weights:
            weights["bias"] = weights.get("bias", 0) * factor + step.weights.get("bias", 0)
            settings["bias"] = True
        if source.frozen:
            name = step.name or name
    elif step.kind == "FinalState" and step.settings["part"] == "output":
        settings["sequence"], name = False, step.name
    elif step.kind == "Slice" and (padding := _padding_after_trim(source, step)):
        settings["padding"] = padding
    else:
        return False
    step.kind, step.inputs = source.kind, source.inputs
    step.frozen, step.quantized = source.frozen, source.quantized
    step.weights, step.settings, step.name, step.origins = weights, settings, name, origins
    return True


def _padding_after_trim(conv: Step, trim: Step) -> tuple[int, ...] | None:
    """PyTorch's causal convolutions pad both ends, and trim the last steps. Padding less does the same."""
    if conv.kind != "Conv" or len(conv.shape) != 2 or conv.settings["stride"][0] != 1:
        return None
    before, _, after, _ = conv.settings["padding"]
    after -= conv.shape[0] - trim.shape[0]
    from_start = [trim.settings[key] for key in ("start", "step", "axis")] == [0, 1, 1]
    return (before, 0, after, 0) if from_start and after >= 0 else None


def _takes_scale(source: Step, factor: Array) -> bool:
    if source.kind == "Scale" and source.frozen:
        return True
    return source.kind in ("Conv", "ConvTranspose", "Linear", "Scale") and bool(np.all(factor == 1))


def _merged_origins(source: Step, scale: Step) -> Origins:
    """Those of one layer that does the work of `source` and of the Scale after it."""
    named = dict(source.origins.named) if np.all(scale.weights["weight"] == 1) else {}
    if "bias" in scale.weights:
        named.pop("bias", None)
        if "bias" in scale.origins.named and "bias" not in source.weights:
            named["bias"] = scale.origins.named["bias"]
    return Origins(named, folded=source.origins.folded + scale.origins.folded)
