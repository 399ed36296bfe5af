"""Which of a .prototxt's layers make the network: one phase, and what leads to its outputs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from timlpy._formats.caffe.prototxt import Outline
from timlpy._formats.caffe.schema import enum_word
from timlpy._formats.messages import listed, plain

_TRAIN, _TEST = 0, 1
DATA_KINDS = {"data", "imagedata", "hdf5data", "windowdata", "memorydata", "dummydata"}
INPUT_KINDS = DATA_KINDS | {"input"}
_OBSERVERS = {"accuracy", "hdf5output"}  # they report on blobs, and are no part of the function


class Blob(NamedTuple):
    """One value of a named blob: a layer that works in place gives the name a new one."""

    step: Step
    top: int

    @property
    def name(self) -> str:
        return self.step.tops[self.top] if self.step.tops else self.step.name


@dataclass(eq=False)
class Step:
    """A Caffe layer. `kind` is its type in lower case without underscores, the same in both syntaxes."""

    name: str
    type: str
    message: Any
    tops: list[str]
    unknown_fields: list[str] = field(default_factory=list)
    bottoms: list[Blob] = field(default_factory=list)
    readers: int = 0

    def __post_init__(self) -> None:
        self.kind = self.type.lower().replace("_", "").replace("softmaxloss", "softmaxwithloss")
        self.is_loss = self.kind.endswith("loss")

    def __str__(self) -> str:
        return f"{plain(self.name) or 'an unnamed layer'} ({plain(self.type) or 'no type'})"


@dataclass
class Findings:
    """What makes a file unreadable, and what its user should know. Each is reported all at once."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def select(net: Any, outline: Outline, findings: Findings) -> tuple[list[Step], list[Blob]]:
    """The steps to translate, in order, and the blobs that are the outputs."""
    steps = _declared_inputs(net) + _in_one_phase(net, _all_steps(net, outline), findings)
    steps = [step for step in steps if step.kind not in _OBSERVERS]
    unread = _wire(steps, findings)
    losses = [step for step in steps if step.is_loss]
    if losses:
        outputs = [_main_output(steps, losses)]
    else:  # a data layer's unread labels are no output
        outputs = [blob for blob in unread if blob.step.kind not in INPUT_KINDS] or unread[:1]

    needed = {blob.step for blob in outputs}
    for step in reversed(steps):
        if step in needed:
            for blob in step.bottoms:
                needed.add(blob.step)
                blob.step.readers += 1
    ends = [blob.step for blob in unread if blob.step.kind not in INPUT_KINDS] + losses
    twins = {
        step for step in losses if step.bottoms == outputs[0].step.bottoms and step.kind == "softmaxwithloss"
    }
    if left_out := [str(step) for step in ends if step not in needed and step not in twins]:
        findings.warnings.append(
            f"training takes one output, {plain(outputs[0].name)}; "
            f"these auxiliary heads are left out: {listed(left_out)}"
        )
    return [step for step in steps if step in needed], outputs


def _all_steps(net: Any, outline: Outline) -> list[Step]:
    return [
        Step(
            layer.name,
            enum_word(layer, "type") if net.layers else layer.type,
            layer,
            list(layer.top),
            outline.unknown.get(position, []),
        )
        for position, layer in enumerate(net.layer or net.layers)
    ]


def _declared_inputs(net: Any) -> list[Step]:
    """The older 'input:' fields, as the Input layers that Caffe turns them into."""
    steps = []
    for index, name in enumerate(net.input):
        layer = type(net)().layer.add()
        if index < len(net.input_shape):
            layer.input_param.shape.append(net.input_shape[index])
        elif dims := net.input_dim[4 * index : 4 * index + 4 if index + 1 < len(net.input) else None]:
            layer.input_param.shape.add(dim=dims)
        steps.append(Step(name, "Input", layer, [name]))
    return steps


def _is_active(step: Step, phase: int, level: int, stages: set[str]) -> bool:
    def meets(rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == phase)
            and (not rule.HasField("min_level") or level >= rule.min_level)
            and (not rule.HasField("max_level") or level <= rule.max_level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    layer = step.message
    return any(map(meets, layer.include)) if layer.include else not any(map(meets, layer.exclude))


def _in_one_phase(net: Any, steps: list[Step], findings: Findings) -> list[Step]:
    """TRAIN for a file that feeds or scores itself in that phase, else TEST."""
    level, stages = net.state.level, set(net.state.stage)
    train, test = (
        [step for step in steps if _is_active(step, phase, level, stages)] for phase in (_TRAIN, _TEST)
    )
    if net.state.HasField("phase"):
        return train if net.state.phase == _TRAIN else test
    fed = bool(net.input) or any(step.kind in INPUT_KINDS or not step.message.bottom for step in train)
    if not (fed and any(step.kind in DATA_KINDS or step.is_loss for step in train)):
        return test

    either_way = INPUT_KINDS | _OBSERVERS | {"dropout", "softmax", "silence"}
    trained, tested = (
        {str(step) for step in side if step.kind not in either_way and not step.is_loss}
        for side in (train, test)
    )
    if trained != tested and any(step.kind in INPUT_KINDS for step in test):
        differences = listed(sorted(trained ^ tested))
        findings.warnings.append(f"the TRAIN phase was read, and the TEST phase differs in {differences}")
    return train


def _wire(steps: list[Step], findings: Findings) -> list[Blob]:
    """Give each step its bottoms, and return the blobs that nothing reads."""
    latest: dict[str, Blob] = {}
    unread: dict[Blob, None] = {}
    for step in steps:
        bottoms = list(step.message.bottom)
        for name in bottoms:
            if name in latest:
                step.bottoms.append(latest[name])
                unread.pop(latest[name], None)
            elif not (step.is_loss and step.bottoms):  # a loss's labels come from the caller
                findings.problems.append(
                    f"{step}: no earlier layer writes its bottom '{plain(name)}' "
                    "(a misspelt name, a cycle, or a layer of another phase or stage)"
                )
        in_place = set(bottoms)
        for top, name in enumerate(step.tops):
            if name in latest and name not in in_place:
                findings.problems.append(
                    f"{step}: {latest[name].step} already writes its top '{plain(name)}'"
                )
            latest[name] = Blob(step, top)
            unread[latest[name]] = None
        if not step.tops and not step.is_loss and step.kind != "silence":
            findings.problems.append(f"{step}: it has no top; expected at least one")
    return list(unread)


def _main_output(steps: list[Step], losses: list[Step]) -> Blob:
    """The last of the heaviest losses, or the file's own Softmax of the same scores."""
    loss = max(reversed(losses), key=lambda step: next(iter(step.message.loss_weight), 1.0))
    if loss.kind == "euclideanloss":  # it is symmetric, so the targets may come first
        loss.bottoms.sort(key=lambda blob: blob.step.kind in INPUT_KINDS)
    del loss.bottoms[1:]
    if loss.kind == "softmaxwithloss" and not loss.unknown_fields:
        axis = loss.message.softmax_param.axis
        for step in steps:
            same = step.bottoms == loss.bottoms and step.message.softmax_param.axis == axis
            if step.kind == "softmax" and same and step.tops:
                return Blob(step, 0)
    return Blob(loss, 0)
