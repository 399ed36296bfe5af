"""Labels as indices into the class names that the caller gives."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.labels import named_labels, renumbered
from timlpy.errors import FormatError

from ._samples import Samples, whole_as_integers


def checked_classes(classes: Any) -> list[str] | None:
    """Whole numbers stand for their digits."""
    if classes is None:
        return None
    if isinstance(classes, str | bytes | set | frozenset) or not isinstance(classes, Iterable):
        raise TypeError(f"read: classes must be a list of names, not {classes!r}")
    names = []
    for name in classes:
        if not isinstance(name, str | int | np.integer):
            raise TypeError(f"read: each of classes must be a name or a whole number, not {name!r}")
        names.append(str(name))
    if not names or len(set(names)) < len(names):
        raise ValueError(f"read: classes must have each name once, and at least one; found {names[:20]}")
    return names


def with_classes(samples: Samples, classes: Sequence[str], source: object) -> Samples:
    """The same samples, with labels that index `classes`."""
    if samples.y is None:
        return samples
    if samples.classes is not None:
        y = renumbered(named_labels(samples.y, spelled_as(samples.classes, classes, source)), classes)
    else:
        y = _from_numbers(whole_as_integers(samples.y), classes, source)
    return samples._replace(y=y, classes=list(classes))


def spelled_as(found: Sequence[str], classes: Sequence[str], source: object) -> list[str]:
    """Each name itself where it is among `classes`, or else the only one of them that it resembles."""
    exact, alike = set(classes), _by_look(classes)
    if unknown := [name for name in found if name not in exact and len(alike.get(_look(name), ())) != 1]:
        raise _not_among(source, unknown, classes)
    return [name if name in exact else alike[_look(name)][0] for name in found]


def lookalikes(names: Sequence[str]) -> list[list[str]]:
    """The groups of names that differ only in case, in the form of a letter, or by a final full stop."""
    return [group for group in _by_look(names).values() if len(group) > 1]


def are_named_by(y: NDArray[Any] | None, classes: Sequence[str]) -> bool:
    """Whether each of these numbers is the name of a class."""
    if y is None or y.dtype.kind != "i" or y.ndim != 1:
        return False
    return set(np.unique(y).tolist()) <= _by_number(classes).keys()


def _from_numbers(y: NDArray[Any], classes: Sequence[str], source: object) -> NDArray[Any]:
    """Numbers are names where `classes` has numbers, and are otherwise indices already."""
    if y.dtype.kind != "i" or y.ndim != 1:
        raise FormatError(f"{source}: its labels are not one class a sample, so classes= does not apply")
    names = _by_number(classes)
    values, positions = np.unique(y, return_inverse=True)
    allowed = names or range(len(classes))
    if unknown := [value for value in values.tolist() if value not in allowed]:
        raise _not_among(source, unknown, classes)
    if not names:
        return named_labels(y, classes)
    return renumbered(named_labels(positions, [names[value] for value in values.tolist()]), classes)


def _by_number(classes: Sequence[str]) -> dict[int, str]:
    return {int(name): name for name in classes if name.removeprefix("-").isdecimal() and len(name) < 20}


def _by_look(names: Sequence[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[_look(name)].append(name)
    return groups


def _look(name: str) -> str:
    """In a set of letters, "a" and "A" are two classes."""
    return name if len(name) == 1 else unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def _not_among(source: object, unknown: Sequence[object], classes: Sequence[str]) -> FormatError:
    return FormatError(
        f"{source}: has the labels {list(unknown[:8])}, which are not among the classes {list(classes[:20])}"
    )
