"""What each output is to learn: its labels if `x` has them, and else the float network's values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._model.losses import Loss, logits_of
from timlpy._model.options import Options
from timlpy._quantize.parts import judged_for, maker_of
from timlpy._quantize.samples import Samples
from timlpy._session.finite import first_not_finite
from timlpy._session.samples import by_name
from timlpy._session.session import Session
from timlpy._support.checks import Checker
from timlpy._support.mapped import gathered
from timlpy._support.sizes import squeezed
from timlpy._training.classes import ClassNames
from timlpy._training.targets import Outputs, Targets
from timlpy.layers import Layer


class Rows:
    """Arrays that stand for one long array, and are not joined, as they may lie in a file."""

    def __init__(self, parts: Iterable[NDArray[Any]]) -> None:
        self.parts = list(parts)
        self._starts = np.cumsum([0, *map(len, self.parts)])

    def take(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        parts = np.searchsorted(self._starts, rows, side="right") - 1
        places = zip(parts.tolist(), (rows - self._starts[parts]).tolist(), strict=True)
        return np.concatenate([gathered(self.parts[part][row : row + 1]) for part, row in places])


class Goal(NamedTuple):
    """The `loss` reads its layer's values as they are, so a cross-entropy's layer gives logits."""

    loss: Loss
    targets: Rows
    has_labels: bool


def goals_of(
    session: Session,
    samples: Samples,
    classes: Sequence[str] | None,
    floats: Mapping[Layer, Rows],
    kept: NDArray[np.bool_],
) -> list[Goal]:
    """`floats` has the values of the layers that the tolerance watches. Only the `kept` samples count."""
    layers, labels = session.by_name, _labels_by_output(session, samples)
    goals, imitated = [], []
    for loss in session.every_loss:
        maker = maker_of(judged_for(loss.output, layers), layers)
        if loss.name in labels:
            goals.append(_on_labels(session, samples, loss, labels[loss.name], classes))
        else:
            imitated += [maker, layers[maker.inputs[0]]] if maker._kind == "softmax" else [maker]
    for layer in dict.fromkeys(imitated):
        loss = Loss(layer, "mse", weight=1 / _variance(floats[layer], kept))
        goals.append(Goal(loss, floats[layer], has_labels=False))
    return goals


def options_for(options: Options, losses: Mapping[str, Loss], idle: Iterable[str] = ()) -> Options:
    """Those of a network whose outputs of these names have these losses, and whose `idle` ones have none."""
    if not any(loss.function == "cross_entropy" for loss in losses.values()):
        options = options._replace(label_smoothing=0, ignore_label=None)
    return options._replace(
        loss={name: loss.function for name, loss in losses.items()},
        loss_weight=dict.fromkeys(idle, 0.0) | {name: loss.weight for name, loss in losses.items()},
        class_weight={name: loss.class_weight for name, loss in losses.items() if loss.class_weight},
    )


def _labels_by_output(session: Session, samples: Samples) -> dict[str, list[tuple[Any, int]]]:
    """The `y` of each batch, with its size. An output that is minimized, or weighs nothing, takes none."""
    names = [loss.name for loss in session.losses if loss.takes_targets]
    found: dict[str, list[tuple[Any, int]]] = {}
    for y, size in samples.targets:
        if y is None:
            continue
        if not names:
            session.require_a_loss("training on labels")
            continue
        if isinstance(y, Mapping):
            given = [name for name in names if name in y] or names
            arrays = by_name("y", y, given, "output", [layer.name for layer in session.outputs])
        else:
            given, arrays = names, by_name("y", y, names, "output") if len(names) > 1 else [y]
        for name, array in zip(given, arrays, strict=True):
            found.setdefault(name, []).append((array, size))
    for name, batches in found.items():
        if len(batches) < len(samples.targets):
            raise ValueError(f"{name}: some batches of x have labels for it, and others have none")
    return found


def _on_labels(
    session: Session,
    samples: Samples,
    loss: Loss,
    batches: Sequence[tuple[Any, int]],
    classes: Sequence[str] | None,
) -> Goal:
    name, layers = loss.name, session.by_name
    scores = judged_for(loss.output, layers)
    if scores is not loss.output or _is_a_classifier(session, samples, loss, batches[0][0]):
        maker = maker_of(scores, layers)
        is_sigmoid = maker._kind == "nonlinear" and maker._settings.function == "sigmoid"
        is_scored = maker._kind == "softmax" or is_sigmoid
        loss = Loss(maker if is_scored else scores, "cross_entropy", weight=loss.weight)
        if is_sigmoid:
            loss = loss._replace(output=layers[maker.inputs[0]])
    names, targets, parts = ClassNames(Outputs([loss]), classes), Targets(loss), []
    for y, size in batches:
        parts.append(np.asarray(targets.check(names.for_scoring(y, "x"), size)))
        if found := first_not_finite(parts[-1]):
            number = sum(map(len, parts[:-1])) + found[0]
            raise ValueError(f"{name}: sample {number} of y holds {found[1]}; quantize needs finite targets")
    if not any(targets.divisor(part, len(part), None) for part in parts):
        raise targets.nothing_to_judge("x")
    return Goal(loss._replace(output=layers[logits_of(loss)]), Rows(parts), has_labels=True)


def _is_a_classifier(session: Session, samples: Samples, loss: Loss, y: Any) -> bool:
    """An imported model often gives logits, and its loss has only defaulted to "mse". Its labels tell."""
    if loss.named or loss.function != "mse" or math.prod(loss.output._shape) == 1:
        return False
    y = Checker(loss.output.name).array("y", y)
    if squeezed(y.shape[1:]) != squeezed(loss.output._shape):
        return y.dtype.kind != "f" or samples.labels(loss.output.name) is not None
    return samples.labels(loss.output.name) is not None and not session.progress.step  # one-hot rows


def _variance(values: Rows, kept: NDArray[np.bool_]) -> float:
    """About the mean of all values; or 1, where they don't vary."""

    def parts() -> Iterator[NDArray[np.float64]]:
        start = 0
        for part in values.parts:
            yield gathered(part)[kept[start : start + len(part)]].astype(np.float64)
            start += len(part)

    count = int(kept.sum()) * values.parts[0][0].size
    mean = sum(part.sum() for part in parts()) / count
    variance = float(sum(np.square(part - mean).sum() for part in parts()) / count)
    return variance if variance > 1e-30 else 1.0
