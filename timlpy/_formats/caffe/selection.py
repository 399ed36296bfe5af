"""Which of a .prototxt's layers make the network: one phase, and what leads to its outputs."""

from __future__ import annotations

import difflib
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from timlpy._formats.caffe.prototxt import Outline
from timlpy._formats.caffe.schema import enum_word
from timlpy._formats.messages import listed, plain

_TRAIN, _TEST = 0, 1
DATA_KINDS = {"data", "imagedata", "hdf5data", "windowdata", "memorydata", "dummydata"}
INPUT_KINDS = DATA_KINDS | {"input"}
SOURCE_PARAMS = {
    "data": "data_param",
    "imagedata": "image_data_param",
    "hdf5data": "hdf5_data_param",
    "windowdata": "window_data_param",
}
_OBSERVERS = {"accuracy", "hdf5output"}  # they report on blobs, and are no part of the function


class Blob(NamedTuple):
    """One value of a named blob: a layer that works in place gives the name a new one."""

    entry: Entry
    top: int

    @property
    def name(self) -> str:
        return self.entry.tops[self.top] if self.entry.tops else self.entry.name


@dataclass(eq=False)
class Entry:
    """A Caffe layer. `kind` is its type in lower case without underscores, the same in both syntaxes."""

    name: str
    type: str
    message: Any
    tops: list[str]
    unknown_fields: list[str] = field(default_factory=list)
    bottoms: list[Blob] = field(default_factory=list)
    wiring_faults: list[str] = field(default_factory=list)
    readers: int = 0

    def __post_init__(self) -> None:
        self.kind = self.type.lower().replace("_", "").replace("softmaxloss", "softmaxwithloss")
        self.is_loss = self.kind.endswith("loss")

    @property
    def learning_rates(self) -> dict[int, float]:
        """The factors that the file states on the learning rate, by the position of their blob."""
        if hasattr(self.message, "blobs_lr"):
            return dict(enumerate(self.message.blobs_lr))
        return {at: spec.lr_mult for at, spec in enumerate(self.message.param) if spec.HasField("lr_mult")}

    @property
    def param_names(self) -> list[str]:
        """By the position of their blob. Layers share the blobs that have the same name."""
        return [str(getattr(spec, "name", spec)) for spec in self.message.param]

    @property
    def uses_batch_statistics(self) -> bool:
        """Whether it is a BatchNorm that is told to ignore its running statistics."""
        param = self.message.batch_norm_param
        return self.kind == "batchnorm" and param.HasField("use_global_stats") and not param.use_global_stats

    def __str__(self) -> str:
        return f"{plain(self.name) or 'an unnamed layer'} ({plain(self.type) or 'no type'})"


@dataclass
class Findings:
    """What makes a file unreadable, and what its user should know. Each is reported all at once."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    cropped_in_train: set[str] = field(default_factory=set)  # inputs that a TEST phase takes whole


class Selection(NamedTuple):
    entries: list[Entry]  # to translate, in order
    inputs: list[Blob]
    outputs: list[Blob]
    blobs: dict[str, Blob]  # the last value of each name in the phase, which is what outputs= means by it


def select(
    net: Any,
    outline: Outline,
    findings: Findings,
    phase: str | None,
    cut: Sequence[str] | None,
    *,
    means: Container[str | None],
) -> Selection:
    """`cut` names the outputs, or leaves them to the file.

    The caller gives a mean to the inputs in `means`, where None stands for the first.
    """
    entries = _in_one_phase(net, _all_entries(net, outline), findings, phase, means)
    entries = _declared_inputs(net, entries) + entries
    entries = [entry for entry in entries if entry.kind not in _OBSERVERS]
    unread = _wire(entries)
    blobs = {name: Blob(entry, top) for entry in entries for top, name in enumerate(entry.tops)}
    losses = [entry for entry in entries if entry.is_loss]
    if cut is not None:
        outputs = [_named_output(name, blobs, entries) for name in dict.fromkeys(cut)]
    elif losses:
        outputs = [_main_output(entries, losses)]
    else:  # a data layer's unread labels are no output
        outputs = [blob for blob in unread if blob.entry.kind not in INPUT_KINDS] or unread[:1]

    needed = {blob.entry for blob in outputs}
    for blob in outputs:
        blob.entry.readers += 1
    for entry in reversed(entries):
        if entry in needed:
            for blob in entry.bottoms:
                needed.add(blob.entry)
                blob.entry.readers += 1
        if entry in needed or cut is None:
            findings.problems[:0] = entry.wiring_faults
    if cut is None:
        ends = [blob.entry for blob in unread if blob.entry.kind not in INPUT_KINDS] + losses
        _warn_of_heads([entry for entry in ends if entry not in needed], outputs, findings)
    entries = [entry for entry in entries if entry in needed]
    used = dict.fromkeys([*(blob for entry in entries for blob in entry.bottoms), *outputs])
    return Selection(entries, [blob for blob in used if blob.entry.kind in INPUT_KINDS], outputs, blobs)


def last_sound_blobs(selection: Selection, refused: set[Entry]) -> list[str]:
    """The names of the last blobs that no refused entry leads to."""
    unsound = set(refused)
    for entry in selection.entries:
        if entry.wiring_faults or any(blob.entry in unsound for blob in entry.bottoms):
            unsound.add(entry)
    last: list[str] = []
    wanted, covered = set(selection.outputs), set[Blob]()
    for entry in reversed(selection.entries):
        tops = [Blob(entry, top) for top in range(len(entry.tops))]
        if entry not in unsound and entry.kind not in INPUT_KINDS:
            nameable = (blob for blob in tops if selection.blobs[blob.name] == blob)
            ends = [blob for blob in nameable if blob in wanted and blob not in covered]
            last[:0] = [blob.name for blob in ends]
            if ends or not covered.isdisjoint(tops):
                covered.update(entry.bottoms)
        wanted.update(entry.bottoms)
    return last


def _named_output(name: str, blobs: dict[str, Blob], entries: list[Entry]) -> Blob:
    if name not in blobs:
        tops = [top for entry in entries if entry.name == name for top in entry.tops]
        near = tops or difflib.get_close_matches(name, blobs) or list(blobs)[-5:]
        raise ValueError(
            f"outputs= names '{plain(name)}', which is {'a layer and ' if tops else ''}no blob of this "
            f"phase; expected a layer's top, such as {listed(f'{plain(top)!r}' for top in near)}"
        )
    entry = blobs[name].entry
    if entry.kind in INPUT_KINDS:
        raise ValueError(f"outputs= names '{plain(name)}', which is an input; expected a later layer's top")
    if entry.is_loss:
        _drop_targets(entry)
    return blobs[name]


def _warn_of_heads(unused: list[Entry], outputs: list[Blob], findings: Findings) -> None:
    left_out = [
        str(entry)
        for entry in unused
        if not (entry.kind == "softmaxwithloss" and entry.bottoms == outputs[0].entry.bottoms)
    ]
    if left_out:
        findings.warnings.append(
            f"the output is {plain(outputs[0].name)}, unless outputs= names others; "
            f"these auxiliary heads are left out: {listed(left_out)}"
        )


def _all_entries(net: Any, outline: Outline) -> list[Entry]:
    return [
        Entry(
            layer.name,
            enum_word(layer, "type") if net.layers else layer.type,
            layer,
            list(layer.top),
            outline.unknown.get(position, []),
        )
        for position, layer in enumerate(net.layer or net.layers)
    ]


def _declared_inputs(net: Any, layers: list[Entry]) -> list[Entry]:
    """The older 'input:' fields, as the Input layers that Caffe turns them into."""
    fed = {top for entry in layers if entry.kind in INPUT_KINDS for top in entry.tops}
    entries = []
    for index, name in enumerate(net.input):
        layer = type(net)().layer.add()
        if index < len(net.input_shape):
            layer.input_param.shape.append(net.input_shape[index])
        elif dims := net.input_dim[4 * index : 4 * index + 4 if index + 1 < len(net.input) else None]:
            layer.input_param.shape.add(dim=dims)
        elif name in fed:  # a bare name is left from older files, and Caffe drops it
            continue
        entries.append(Entry(name, "Input", layer, [name]))
    return entries


def _is_active(entry: Entry, phase: int, level: int, stages: set[str]) -> bool:
    def meets(rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == phase)
            and (not rule.HasField("min_level") or level >= rule.min_level)
            and (not rule.HasField("max_level") or level <= rule.max_level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    layer = entry.message
    return any(map(meets, layer.include)) if layer.include else not any(map(meets, layer.exclude))


def _in_one_phase(
    net: Any, entries: list[Entry], findings: Findings, chosen: str | None, means: Container[str | None]
) -> list[Entry]:
    """The chosen phase. By default TRAIN for a file that feeds or scores itself in that phase, else TEST."""
    level, stages = net.state.level, set(net.state.stage)
    train, test = (
        [entry for entry in entries if _is_active(entry, phase, level, stages)] for phase in (_TRAIN, _TEST)
    )
    if chosen is not None:
        return train if chosen == "train" else test
    if net.state.HasField("phase"):
        return train if net.state.phase == _TRAIN else test
    fed = bool(net.input) or any(entry.kind in INPUT_KINDS or not entry.message.bottom for entry in train)
    if not (fed and any(entry.kind in DATA_KINDS or entry.is_loss for entry in train)):
        findings.problems += [
            f"{entry}: with use_global_stats: false, Caffe predicts from each batch's own statistics; "
            'to predict from the running statistics, pass phase="test"'
            for entry in test
            if entry.uses_batch_statistics
        ]
        return test

    either_way = INPUT_KINDS | _OBSERVERS | {"dropout", "softmax", "silence"}
    trained, tested = (
        {str(entry) for entry in side if entry.kind not in either_way and not entry.is_loss}
        for side in (train, test)
    )
    differences = sorted(trained ^ tested) + _transform_differences(train, test, means, findings)
    if differences and any(entry.kind in INPUT_KINDS for entry in test):
        findings.problems.append(phases_differ(differences))
    return train


def phases_differ(differences: list[str]) -> str:
    return (
        f"the TEST phase differs from TRAIN in {listed(differences)}; "
        'choose phase="test" to predict as Caffe does, or phase="train"'
    )


def transform_setting(entry: Entry, name: str) -> Any:
    """A setting of a data layer's transform, which early files keep among the data source's."""
    layer = entry.message
    source = getattr(layer, SOURCE_PARAMS.get(entry.kind, "transform_param"))
    return getattr(source if source.HasField(name) else layer.transform_param, name)


def _transform(entry: Entry, own_mean: bool) -> dict[str, Any]:
    """What a data layer does to a sample in inference, which mirrors nothing."""
    settings = {name: transform_setting(entry, name) for name in ("scale", "crop_size")}
    if own_mean:
        settings["mean_file"] = transform_setting(entry, "mean_file")
        settings["mean_value"] = list(entry.message.transform_param.mean_value)
    return settings


def _transform_differences(
    train: list[Entry], test: list[Entry], means: Container[str | None], findings: Findings
) -> list[str]:
    """Data layers are paired by their first top."""
    trained, tested = (
        {entry.tops[0]: entry for entry in side if entry.kind in INPUT_KINDS and entry.tops}
        for side in (train, test)
    )
    differences = []
    for place, (top, entry) in enumerate(trained.items()):
        if top not in tested:
            continue
        own_mean = top not in means and not (place == 0 and None in means)
        in_train, in_test = _transform(entry, own_mean), _transform(tested[top], own_mean)
        if in_train["crop_size"] and not in_test["crop_size"]:  # the same, if samples have the crop's size
            findings.cropped_in_train.add(top)
            del in_train["crop_size"]
        differences += [
            f"the {name} of '{plain(top)}' ({plain(in_test[name] or 'none')}, not {plain(value or 'none')})"
            for name, value in in_train.items()
            if in_test[name] != value
        ]
    return differences


def _wire(entries: list[Entry]) -> list[Blob]:
    """Give each entry its bottoms, and return the blobs that nothing reads."""
    latest: dict[str, Blob] = {}
    unread: dict[Blob, None] = {}
    for entry in entries:
        bottoms = list(entry.message.bottom)
        for name in bottoms:
            if name in latest:
                entry.bottoms.append(latest[name])
                unread.pop(latest[name], None)
            elif not (entry.is_loss and entry.bottoms):  # a loss's labels come from the caller
                entry.wiring_faults.append(
                    f"{entry}: no earlier layer writes its bottom '{plain(name)}' "
                    "(a misspelt name, a cycle, or a layer of another phase or stage)"
                )
        in_place = set(bottoms)
        for top, name in enumerate(entry.tops):
            if name in latest and name not in in_place:
                entry.wiring_faults.append(
                    f"{entry}: {latest[name].entry} already writes its top '{plain(name)}'"
                )
            latest[name] = Blob(entry, top)
            unread[latest[name]] = None
        if not entry.tops and not entry.is_loss and entry.kind != "silence":
            entry.wiring_faults.append(f"{entry}: it has no top; expected at least one")
    return list(unread)


def _drop_targets(loss: Entry) -> None:
    if loss.kind == "euclideanloss":  # it is symmetric, so the targets may come first
        loss.bottoms.sort(key=lambda blob: blob.entry.kind in INPUT_KINDS)
    del loss.bottoms[1:]


def _main_output(entries: list[Entry], losses: list[Entry]) -> Blob:
    """The last of the heaviest losses, or the file's own Softmax of the same scores."""
    loss = max(reversed(losses), key=lambda entry: next(iter(entry.message.loss_weight), 1.0))
    _drop_targets(loss)
    if loss.kind == "softmaxwithloss" and not loss.unknown_fields:
        axis = loss.message.softmax_param.axis
        for entry in entries:
            same = entry.bottoms == loss.bottoms and entry.message.softmax_param.axis == axis
            if entry.kind == "softmax" and same and entry.tops:
                return Blob(entry, 0)
    return Blob(loss, 0)
