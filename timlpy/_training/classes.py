"""Match labels that were names to a network's classes, whatever numbers their own file gave them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from timlpy._support.labels import names_in_use, names_of, renumbered
from timlpy._training.targets import Outputs, Targets


class ClassNames:
    """A network's class names during one call. The network itself gets new ones only by `store`."""

    def __init__(self, targets: Outputs, classes: Sequence[str] | None) -> None:
        self.may_grow = False  # whether a lazy stream has yet to show its names
        self._known = self._stored = tuple(classes or ())
        self._targets = targets.needed
        # A network has one list of names, so it can serve only one output.
        candidates = [each for each in targets.needed if each.has_classes] or targets.needed
        self._owner = candidates[0] if len(candidates) == 1 else None

    def for_training(self, y: Any, what: str, *, may_replace: bool = False) -> Any:
        """`y` with labels that index the network's classes. Known names keep their numbers; new ones follow.

        Where the output has no room for the new names, the data is for another task. If `may_replace`, its
        names then take the place of the known ones.
        """
        return self._each(y, lambda labels, output: self._learned(labels, output, what, may_replace))

    def for_scoring(self, y: Any, what: str) -> Any:
        """The same for labels that must all be known."""
        return self._each(y, lambda labels, output: self._matched(labels, output, what))

    def store(self, net: Any) -> None:
        """Assigns only what training has changed, so that names from a callback stay."""
        if self._known != self._stored:
            net.classes = self._stored = self._known

    def _each(self, y: Any, number: Callable[[Any, Targets], Any]) -> Any:
        if not isinstance(y, Mapping):
            return number(y, self._targets[0]) if names_of(y) and len(self._targets) == 1 else y
        with_names = [each for each in self._targets if names_of(y.get(each.name))]
        return {**y, **{each.name: number(y[each.name], each) for each in with_names}}

    def _learned(self, labels: Any, output: Targets, what: str, may_replace: bool) -> Any:
        names, known = labels.classes, self._known
        if output is not self._owner or known[: len(names)] == names:
            return labels
        room = output.most_names or sys.maxsize
        if known and not (_are_placeholders(known, names) and not _are_numbers(names)):
            new = _unknown(labels, known)
            if not new or len(known) + len(new) <= room:
                self._known = (*known, *new)
                return renumbered(labels, self._known)
            if not may_replace:
                raise ValueError(
                    f"{what} has the classes {new[:8]}, but {output.name} has no room for them beside the "
                    f"network's {list(known[:20])}; to train on other classes, first set net.classes = None"
                )
        self._known = names[:room]  # a slice may hold only the first classes of its file
        return labels

    def _matched(self, labels: Any, output: Targets, what: str) -> Any:
        names = labels.classes
        known = self._known if output is self._owner else ()
        if not known and len(names) < (output.classes or 0):
            remedy = "set net.classes" if output is self._owner else "read the labels with classes="
            raise ValueError(
                f"{what} has only the classes {list(names[:20])}, and the network has no names for the "
                f"{output.classes} of {output.name}, so nothing tells which is which; {remedy}"
            )
        if not known or known[: len(names)] == names or _are_placeholders(known, names):
            return labels
        if unknown := _unknown(labels, known):
            raise ValueError(
                f"{what} has the classes {unknown[:8]}, which are not among the network's "
                f"{list(known[:20])}; rename them, or set net.classes"
            )
        return renumbered(labels, known)


def _are_placeholders(known: Sequence[str], names: Sequence[str]) -> bool:
    return _are_numbers(known) and set(known).isdisjoint(names)


def _are_numbers(names: Sequence[str]) -> bool:
    return all(map(str.isdecimal, names))


def _unknown(labels: Any, known: Sequence[str]) -> list[str]:
    among = set(known)
    return [name for name in names_in_use(labels) if name not in among]
