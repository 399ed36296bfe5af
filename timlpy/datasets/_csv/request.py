"""What the caller says that a table holds."""

from __future__ import annotations

import operator
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._classes import checked_classes

Column = str | int

MISSING_POLICIES = ("error", "drop", "interpolate")


class Request(NamedTuple):
    """`read`'s options, and what the command line knows from a model."""

    label: Column | None = "auto"
    columns: Sequence[Column] | None = None
    missing: str = "error"
    header: bool | str = "auto"
    delimiter: str | None = None
    classes: Sequence[str] | None = None
    # The names in the training file. They stand in for `columns` and `label` where the header has them.
    known_columns: Sequence[str] = ()
    known_label: str | None = None
    known_classes: Sequence[str] = ()
    # For predicting: the numbers in a row that the model takes. A table that is this wide has no label.
    features: int | None = None

    @property
    def is_for_a_table(self) -> bool:
        others = self.columns, self.missing, self.header, self.delimiter
        return self.label not in ("auto", None) or others != (None, "error", "auto", None)

    @property
    def given_names(self) -> list[str]:
        label = [] if self.label == "auto" else [self.label]
        return [column for column in (*label, *(self.columns or ())) if isinstance(column, str)]


def checked(label: Any, columns: Any, missing: Any, header: Any, delimiter: Any, classes: Any) -> Request:
    if isinstance(header, np.bool_):
        header = bool(header)
    if not isinstance(header, bool) and not (isinstance(header, str) and header == "auto"):
        raise ValueError(f"read: header must be 'auto', True or False, not {header!r}")
    if delimiter is not None and not is_delimiter(delimiter):
        raise ValueError(f"read: delimiter must be one character that no number holds, not {delimiter!r}")
    if not isinstance(missing, str) or missing not in MISSING_POLICIES:
        raise ValueError(f"read: missing must be 'error', 'drop' or 'interpolate', not {missing!r}")
    if columns is not None:
        if isinstance(columns, str | bytes | set | frozenset) or not isinstance(columns, Iterable):
            raise TypeError(f"read: columns must be a list of names or numbers, not {columns!r}")
        columns = [_column(column, "each of columns") for column in columns]
        if not columns:
            raise ValueError("read: columns is empty, expected at least one name or number")
    label = None if label is None else _column(label, "label")
    return Request(label, columns, missing, header, delimiter, checked_classes(classes))


def is_delimiter(text: object) -> bool:
    """Nor may it start a comment, a quotation or a line."""
    return isinstance(text, str) and len(text) == 1 and not text.isalnum() and text not in '.+-#%"\r\n\0'


def _column(value: Any, what: str) -> Column:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"read: {what} must be a column's name or number, not {value!r}")
    return operator.index(value)


def name_of(cell: str) -> str:
    """One spelling for a heading, whatever its case and spacing."""
    return unicodedata.normalize("NFC", " ".join(cell.split())).strip("'").lower()


def by_name(headings: Sequence[str]) -> dict[str, dict[int, str]]:
    index: dict[str, dict[int, str]] = {}
    for position, heading in enumerate(headings):
        index.setdefault(name_of(heading), {})[position] = heading
    return index


def find_name(name: str, index: Mapping[str, Mapping[int, str]]) -> list[int]:
    """The columns of this name. Its case counts only where it tells two of them apart."""
    alike = index.get(name_of(name), {})
    return [position for position, heading in alike.items() if heading == name] or list(alike)
