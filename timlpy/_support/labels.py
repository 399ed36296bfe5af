"""Class labels that carry the names which they index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Labels(np.ndarray[Any, np.dtype[Any]]):
    """An array of class numbers that index `classes`.

    Picking, copying, reshaping and joining keep the names. Arithmetic gives a plain array, as its numbers
    mean something else. A value that indexes no name, such as an ignored -1, is never renumbered.
    """

    classes: tuple[str, ...] | None

    def __array_finalize__(self, source: Any) -> None:
        self.classes = getattr(source, "classes", None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        for changed in options.get("out", ()):
            if isinstance(changed, Labels):
                changed.classes = None
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        if "where" in options:
            options["where"] = _plain(options["where"])
        return getattr(ufunc, method)(*map(_plain, inputs), **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.concatenate:
            return _joined(*arguments, **options)
        result = super().__array_function__(function, types, arguments, options)
        return _plain(result) if function in (np.zeros_like, np.ones_like, np.full_like) else result

    def __reduce__(self) -> tuple[Any, ...]:
        return named_labels, (_plain(self), self.classes)


def named_labels(y: ArrayLike, classes: Sequence[str] | None) -> NDArray[Any]:
    """A view of `y` that carries these names, if there are any."""
    if classes is None:
        return np.asarray(y)
    labels = np.asarray(y).view(Labels)
    labels.classes = tuple(classes)
    return labels


def names_of(y: object) -> tuple[str, ...] | None:
    """The names that `y` indexes, or None for plain numbers."""
    return y.classes if isinstance(y, Labels) and y.dtype.kind in "iuf" else None


def names_in_use(y: NDArray[Any]) -> list[str]:
    """The names of which `y` holds a label. A slice may lack some of those that it carries."""
    values = set(np.unique(_plain(y)).tolist())
    return [name for number, name in enumerate(names_of(y) or ()) if number in values]


def renumbered(y: NDArray[Any], classes: Sequence[str]) -> NDArray[Any]:
    """Named labels as indices into `classes`, which must hold all the names in use."""
    places = {name: place for place, name in enumerate(classes)}
    numbers = {number: places[name] for number, name in enumerate(names_of(y) or ()) if name in places}
    values, positions = np.unique(_plain(y), return_inverse=True)
    table = np.array([numbers.get(value, value) for value in values.tolist()], np.result_type(y, np.int64))
    return named_labels(table[positions].reshape(y.shape), classes)


def _joined(parts: Sequence[Any], *arguments: Any, **options: Any) -> Any:
    """Two files may number their classes differently, so the result indexes the names of both."""
    lists = {names_of(part) for part in parts}
    classes: Sequence[str] | None = None
    if len(lists) == 1:
        (classes,) = lists
    elif None not in lists:
        classes = sorted({name for names in lists for name in names or ()})
        parts = [renumbered(part, classes) for part in parts]
    if "out" in options:
        options["out"] = _plain(options["out"])
    return named_labels(
        np.concatenate([_plain(part) for part in parts], *map(_plain, arguments), **options), classes
    )


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, Labels) else value


named_labels.__module__ = "timlpy"  # for pickles
