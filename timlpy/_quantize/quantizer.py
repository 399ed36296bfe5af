"""`Network.quantize`: calibrate, convert, check the result, and widen what it takes to pass."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from timlpy._layers.integers import WEIGHTS
from timlpy._numbers.formats import Format
from timlpy._quantize.accuracy import Miss, Reference, Unmet, Verdict, watched_by
from timlpy._quantize.answers import classifiers_of, members_by_label
from timlpy._quantize.calibration import Calibration
from timlpy._quantize.conversion import Converter
from timlpy._quantize.groups import FORMATS, NARROW, WIDE, Groups
from timlpy._quantize.samples import Piece, Samples
from timlpy._quantize.scales import is_too_coarse, wanted
from timlpy._quantize.search import cheapest
from timlpy._quantize.training.course import Course, checked_epochs
from timlpy._quantize.trials import Build, Trials, by_error
from timlpy._session.session import Session
from timlpy._support.checks import Checker, describe, is_finite
from timlpy._support.progress import progress_bar

_SLIGHT = 0.3  # of the error that would pass: such a run of groups is not looked into
_NAMED = "maps names it"
_TOO_COARSE = "one scale for its raw values would leave fewer than five bits"


def quantized(
    session: Session,
    x: Any,
    tolerance: object,
    maps: object,
    weights: object,
    epochs: object,
    classes: Sequence[str] | None,
    build: Build,
) -> Any:
    """The network that `build` makes of layers of the same names."""
    limit = None if tolerance is None else Checker("quantize").real("tolerance", tolerance, 0)
    epochs = checked_epochs(epochs, session)
    groups, forced = _groups_of(session, maps)
    weight_elements = _weights_of(session, weights)
    for key, parameter in session.parameters.items():
        if not is_finite(parameter.storage):
            raise ValueError(f"quantize: {key} is not finite")
    samples = Samples("quantize", x, session, keeps_targets=epochs > 0)
    with closing(samples), session.lock, session.weights.reading():
        watched = watched_by(session)
        calibration = Calibration(session, samples, _with_a_bar(samples), list(wanted(groups)), watched)
        classifiers = [
            (each, each.members(calibration.outputs))
            for each in classifiers_of(session, samples, watched, calibration.outputs, bool(classes))
        ]
        labelled = [members_by_label(each.labels) for each, _ in classifiers if each.labels is not None]
        kept = calibration.without_glitches([*(members for _, members in classifiers), *labelled])
        ranges = calibration.ranges(kept)
        converter = Converter(groups, ranges, weight_elements, build)
        wide = {name: _NAMED for name, named in groups.named.items() if named == WIDE}
        course = (
            Course(session, samples, calibration.outputs, kept, classes, build, epochs) if epochs else None
        )
        if limit is None:
            net = converter.network(wide, forced, lasting=True)
            return (course and course.improved(net)) or net

        for name in calibration.constant_inputs():
            if groups.is_rounded(name, wide):
                raise ValueError(
                    f"{name}: it is the same in every sample, so nothing shows what range it needs. Give it "
                    "typical values; for a recurrent state, those that the network itself gave. If it "
                    "never does change, name it and the layers that read it as float32 in maps"
                )
        ordinary = calibration.ordinary(kept)
        reference = Reference(
            session, samples.pieces, calibration.outputs, limit, kept, ordinary, classifiers
        )
        if not reference.is_finite:
            name, sample = calibration.first_not_finite(kept) or (session.outputs[-1].name, 0)
            raise ValueError(f"{name}: its output is not finite on sample {sample}, even in float")
        for name in groups.members.keys() - groups.named.keys():
            if is_too_coarse(groups.layers[name], ranges):
                wide[name] = _TOO_COARSE
        trials = Trials(session, samples.pieces, reference)
        convert = partial(_within_tolerance, converter, wide, forced, trials, limit)
        if course:
            return course.checked(convert, [partial(converter.network, wide, forced, lasting=True)], trials)
        return convert()


def _within_tolerance(
    converter: Converter, wide: dict[str, str], forced: set[str], trials: Trials, limit: float
) -> Any:
    verdicts = {}
    for each in _in_turn(converter):
        net = each.network(wide, forced, lasting=True)
        verdicts[each] = trials.judge(net)
        if verdicts[each].passes:
            return net
        del net
        each.forget()
    converter, verdict = min(verdicts.items(), key=lambda pair: pair[1].error.excess)
    with progress_bar("quantize: widening", unit="trial") as bar:
        more = _Widening(wide, forced, converter, trials, bar).find(verdict, limit)
    return converter.network(wide | more, forced, lasting=True)


def _in_turn(converter: Converter) -> Iterator[Converter]:
    yield converter
    yield converter.finer()


@dataclass
class _Widening:
    """The search's trials. The groups that are `wide` or `forced` already stay so."""

    wide: Collection[str]
    forced: Collection[str]
    converter: Converter
    trials: Trials
    bar: Any
    _verdicts: dict[frozenset[str], Verdict] = field(default_factory=dict)

    def find(self, first: Verdict, tolerance: float) -> dict[str, str]:
        """The further groups to widen, each with the reason. `first` is the verdict without them."""
        groups, pieces = self.converter.groups, self.trials.telling(first)
        free = [name for name in groups.members if name not in groups.named and name not in self.wide]
        best = self._judge({*self.wide, *free}, self.forced) if free else first
        if not best.passes:
            raise Unmet(self._refusal(best, pieces, tolerance))
        slight = _SLIGHT * min(1, first.error.excess / first.worst.excess)
        errors = {
            name: error.excess / math.sqrt(len(run))
            for run, error in by_error(free, lambda run: self._alone(run, pieces), slight)
            for name in run
        }
        found = cheapest(errors, groups.own_costs, self._check, lambda more: groups.cost({*self.wide, *more}))
        # A group that only moves floats is float anyway, and needs no reason.
        integers = groups.integers({*self.wide, *found}, self.forced)
        return {
            name: reason
            for name, reason in found.items()
            if groups.integers({*self.wide, *found} - {name}, self.forced) != integers
        }

    def _check(self, more: Collection[str]) -> Verdict:
        if (wide := frozenset({*self.wide, *more})) not in self._verdicts:
            self._verdicts[wide] = self._judge(wide, self.forced, hasty=True)
        return self._verdicts[wide]

    def _alone(self, run: Sequence[str], pieces: Sequence[Piece]) -> Miss:
        return self._judge(self.converter.groups.members.keys() - set(run), run, pieces).error

    def _judge(
        self,
        wide: Collection[str],
        forced: Collection[str],
        pieces: Sequence[Piece] | None = None,
        *,
        hasty: bool = False,
    ) -> Verdict:
        net = self.converter.network(dict.fromkeys(wide, "on trial"), forced)
        verdict = self.trials.judge(net, pieces, hasty=hasty)
        if self.bar is not None:
            self.bar.update()
        return verdict

    def _refusal(self, best: Verdict, pieces: Sequence[Piece], tolerance: float) -> str:
        figure = f"nothing meets the tolerance of {tolerance:g}: at best, {best.worst.words}"
        narrow = [name for name, named in self.converter.groups.named.items() if named == NARROW]
        for run, _ in by_error(narrow, lambda run: self._alone(run, pieces)):
            return f"{run[0]}: maps keeps it int8, so {figure}. Let it be widened, or raise the tolerance"
        return f"{best.worst.layer}: {figure}, though all that can be is float32. Raise the tolerance"


def _groups_of(session: Session, maps: Any) -> tuple[Groups, set[str]]:
    """The groups with the formats that `maps` gives, and those that it forces to be integers."""
    check = Checker("quantize")
    if maps is None:
        return Groups(session.layers, {}), set()
    if not isinstance(maps, Mapping):
        every = check.choice("maps", maps, FORMATS)
        return Groups(session.layers, dict.fromkeys(session.by_name, every)), set()
    layers = session.by_name
    if unknown := [name for name in maps if name not in layers]:
        raise ValueError(f"quantize: maps names {describe(unknown[0])}, but there is no such layer")
    named = {name: Checker(name).choice("its format in maps", given, FORMATS) for name, given in maps.items()}
    groups = Groups(session.layers, named)
    for name, given in named.items():
        present = layers[name].precision[1].replace("float16", WIDE)
        if not groups.can_choose(layers[name]) and given != present:
            cause = "it is int8 already" if layers[name]._quantized else "it has no integer kernel"
            raise ValueError(f"{name}: maps asks for {given}, but {cause}")
    return groups, {name for name, given in groups.named.items() if given != WIDE}


def _weights_of(session: Session, weights: Any) -> dict[str, Format]:
    """The format of each layer's matrices that `weights` gives."""
    layers = session.by_name
    matrices = [
        name for name, layer in layers.items() if layer._traits.mixes_channels and not layer._quantized
    ]
    if not isinstance(weights, Mapping):
        return dict.fromkeys(matrices, WEIGHTS[Checker("quantize").choice("weights", weights, WEIGHTS)])
    for name in weights:
        if name not in layers:
            raise ValueError(f"quantize: weights names {describe(name)}, but there is no such layer")
        if name not in matrices:
            raise ValueError(f"{name}: weights names it, but it has no float matrix or filters to round")
    return {
        name: WEIGHTS[Checker(name).choice("its format in weights", given, WEIGHTS)]
        for name, given in weights.items()
    }


def _with_a_bar(samples: Samples) -> Iterator[Piece]:
    with progress_bar("quantize: calibrating", unit="sample", total=samples.count) as bar:
        for piece in samples.pieces:
            yield piece
            if bar is not None:
                bar.update(piece.size)
