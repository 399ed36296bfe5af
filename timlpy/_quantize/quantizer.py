"""`Network.quantize`: calibrate, convert, check the result, and widen what it takes to pass."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from timlpy._model.options import check_size
from timlpy._quantize.accuracy import TOLERANCE, Reference, watched_by
from timlpy._quantize.answers import classifiers_of, members_by_label
from timlpy._quantize.calibration import Calibration
from timlpy._quantize.conversion import Converter
from timlpy._quantize.flash import Flash, flash_of, with_4_bits
from timlpy._quantize.groups import Choice
from timlpy._quantize.options import named
from timlpy._quantize.refinement import Refiner
from timlpy._quantize.samples import Piece, Samples
from timlpy._quantize.scales import wanted
from timlpy._quantize.training.course import Course, checked_epochs
from timlpy._quantize.trials import Build, Trials
from timlpy._quantize.widening import Widening
from timlpy._session.session import Session
from timlpy._support.checks import Checker, is_finite
from timlpy._support.progress import progress_bar
from timlpy.errors import MemoryBudgetError

_AFTER_TRAINING = "in int8, the trained network missed the tolerance"


def quantized(
    session: Session,
    x: Any,
    *,
    tolerance: object,
    maps: object,
    weights: object,
    flash: Any,
    epochs: object,
    classes: Sequence[str] | None,
    build: Build,
) -> Any:
    """The network that `build` makes of layers of the same names."""
    limit = None if tolerance is None else Checker("quantize").real("tolerance", tolerance, 0)
    most_flash = None if flash is None else check_size("quantize", "flash", flash)
    epochs = checked_epochs(epochs, session)
    groups, choice, free_weights = named(session.by_name, maps, weights)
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
        refiner = Refiner(session, samples, kept, groups, calibration, ranges)
        converter = Converter(groups, ranges, refiner.suited_to(choice.weights), build)
        if most_flash is not None and flash_of(converter.network(choice)) > most_flash:
            smallest = with_4_bits(choice, free_weights)
            converter = Converter(groups, ranges, refiner.suited_to(smallest.weights), build)
        course = (
            Course(session, samples, calibration.outputs, kept, classes, build, epochs, most_flash)
            if epochs
            else None
        )
        if limit is None and most_flash is None:
            net = converter.finished(choice)
            return _within_budget((course and course.improved(net)) or net)

        ordinary = calibration.ordinary(kept)
        reference = Reference(
            session,
            samples.pieces,
            calibration.outputs,
            TOLERANCE if limit is None else limit,
            kept,
            ordinary,
            classifiers,
        )
        if limit is not None:
            for name in calibration.constant_inputs():
                if groups.is_rounded(name, choice):
                    raise ValueError(
                        f"{name}: it is the same in every sample, so nothing shows what range it needs. Give "
                        "it typical values; for a recurrent state, those that the network itself gave. If it "
                        "never does change, name it and the layers that read it as float32 in maps"
                    )
            if not reference.is_finite:
                name, sample = calibration.first_not_finite(kept) or (session.outputs[-1].name, 0)
                raise ValueError(f"{name}: its output is not finite on sample {sample}, even in float")
        trials = Trials(session, samples.pieces, reference)
        fitting = None if most_flash is None else Flash(most_flash, free_weights, converter, trials)
        convert = partial(_converted, converter, choice, trials, fitting)
        if course and limit is not None:
            free = dict.fromkeys(groups.members.keys() - groups.named.keys(), _AFTER_TRAINING)
            wider = choice._replace(in_int16={**choice.in_int16, **free})
            in_int16 = partial(_converted, converter, wider, trials, fitting, None)
            net = course.checked(partial(convert, limit), partial(convert, None), in_int16, trials)
            return _within_budget(net)
        net = convert(limit)
        return _within_budget((course and course.improved(net)) or net)


def _converted(
    converter: Converter, choice: Choice, trials: Trials, flash: Flash | None, tolerance: float | None
) -> Any:
    def accurate(choice: Choice) -> tuple[Choice, Any]:
        net = converter.finished(choice)
        if tolerance is None or (verdict := trials.judge(net)).passes:
            return choice, net
        del net
        with progress_bar("quantize: widening", unit="trial") as bar:
            choice = Widening(converter, trials, tolerance, bar).widened(choice, verdict)
        return choice, converter.finished(choice)

    return flash.network(choice, accurate) if flash else accurate(choice)[1]


def _within_budget(net: Any) -> Any:
    """Tables and conversions can outweigh what integers save, in a small or a widened network."""
    try:
        if net.memory_budget is not None:
            net._session.plan(net._session.request())
    except MemoryBudgetError as error:
        warnings.warn(
            f"quantize: the result needs {error.minimum:,} bytes, so that is its memory_budget, and not the "
            f"float network's {net.memory_budget:,}",
            stacklevel=4,
        )
        return net.copy(memory_budget=error.minimum)
    return net


def _with_a_bar(samples: Samples) -> Iterator[Piece]:
    with progress_bar("quantize: calibrating", unit="sample", total=samples.count) as bar:
        for piece in samples.pieces:
            yield piece
            if bar is not None:
                bar.update(piece.size)
