"""From bytes to rows of cells."""

from __future__ import annotations

import csv
import gzip
import io
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from timlpy.errors import FormatError

from .._limits import MAX_CSV_COLUMNS, MAX_CSV_ROW_CHARACTERS

# A cell such as #N/A or #DIV/0! is a spreadsheet's error, not a comment.
_COMMENT = re.compile(r"\s*\"?(#(?!N/A|[A-Z/0]+[!?])|//|%)+\s*")
_TRAILING_COMMENT = re.compile(r"\s(#|//)\s")
_INVISIBLE = "\N{BYTE ORDER MARK}\N{ZERO WIDTH SPACE}\x1a"
_PIECE_CHARACTERS = 1 << 17


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at the end
    width: int  # with them

    def stripped(self) -> Row:
        return self._replace(cells=[cell.strip() for cell in self.cells])


class Text:
    """A seekable stream of text, which can be read from its start more than once."""

    def __init__(self, stream: IO[bytes], label: str) -> None:
        self.label = label
        # Where NumPy may open it too. It would fetch a name like a URL's, and unpack one like an archive's.
        path = os.path.realpath(label)
        is_packed = isinstance(stream, gzip.GzipFile) or path.endswith((".gz", ".bz2", ".xz", ".lzma"))
        self.path = None if is_packed else path
        self.encoding = json.detect_encoding(stream.read(4))  # UTF-8, 16 or 32, by the byte-order mark
        self._text = io.TextIOWrapper(stream, self.encoding, errors="backslashreplace")
        self.line = 0  # the number of the last line that was read
        self.ends_in_mid_line = False  # whether that line lacks a line break, as only the file's last can

    def close(self) -> None:
        self._text.close()

    def rewind(self, line: int = 1) -> None:
        """Go to the start of this line."""
        self._text.seek(0)
        self.line = 0
        for _ in itertools.islice(self.lines(), line - 1):
            pass

    def piece(self) -> str:
        """The next few thousand lines, unchecked. The caller hands them to `lines` or to `move_past`."""
        return self._text.read(_PIECE_CHARACTERS) + self._next_line()

    def move_past(self, piece: str, line: int) -> None:
        self.line = line
        self.ends_in_mid_line = not piece.endswith("\n")

    def lines(self, piece: str = "") -> Iterator[tuple[int, str]]:
        """The numbered lines of a piece, and then the rest of the file's."""
        for line in itertools.chain(io.StringIO(piece), iter(self._next_line, "")):
            self.move_past(line, self.line + 1)
            if "\0" in line:
                raise FormatError(f"{self.label}: holds binary data, expected IDX, .npz, .mat or CSV")
            if len(line) > MAX_CSV_ROW_CHARACTERS:
                raise _too_long(self.label, self.line)
            for character in _INVISIBLE:
                line = line.replace(character, "")
            yield self.line, line

    def _next_line(self) -> str:
        return self._text.readline(MAX_CSV_ROW_CHARACTERS + 1)


def is_plain(piece: str) -> bool:
    """Whether a piece has rows, and nothing that `lines` or `split_rows` would remove or refuse."""
    return not (
        len(piece) > MAX_CSV_ROW_CHARACTERS
        or piece.isspace()
        or any(character in piece for character in "\0#%" + _INVISIBLE)
        or ("/" in piece and "//" in piece)
    )


def comment_text(line: str) -> str | None:
    """What a comment line says, or None for any other line."""
    match = _COMMENT.match(line[:100])
    return line[match.end() :] if match else None


def split_rows(lines: Iterable[tuple[int, str]], delimiter: str, label: str) -> Iterator[Row]:
    """The rows that are neither blank nor comments."""
    first = length = separators = 0

    def content() -> Iterator[str]:
        nonlocal first, length, separators
        for number, line in lines:
            if not length:  # not within a quoted cell
                if line.isspace() or comment_text(line) is not None:
                    continue
                first = number
            length += len(line)
            if length > MAX_CSV_ROW_CHARACTERS:
                raise _too_long(label, first)
            if ("#" in line or "/" in line) and (
                comment := _TRAILING_COMMENT.search(line, line.rfind('"') + 1)
            ):
                line = line[: comment.start()]
            if delimiter == " ":
                line = " ".join(line.split(maxsplit=MAX_CSV_COLUMNS))
            separators += line.count(delimiter)
            if separators >= MAX_CSV_COLUMNS:
                raise FormatError(
                    f"{label}, line {first}: has more than the limit of {MAX_CSV_COLUMNS:,} cells"
                )
            yield line

    try:
        for cells in csv.reader(content(), delimiter=delimiter, skipinitialspace=delimiter != " "):
            length = separators = 0
            width = len(cells)
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield Row(first, cells, width)
    except csv.Error as error:
        raise FormatError(f"{label}, line {first}: is not a row of a table ({error})") from error


def _too_long(label: str, line: int) -> FormatError:
    return FormatError(
        f"{label}, line {line}: is longer than the limit of {MAX_CSV_ROW_CHARACTERS:,} characters"
    )
