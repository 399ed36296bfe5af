"""docs/reference.md lists every public name, and no name that does not exist."""

import functools
import inspect
import re
from pathlib import Path

from helpers.public_interface import members, public_names, result_classes

import timlpy as tl

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")


def quoted(text):
    """The dotted names in `code`."""
    return set(re.findall(r"[\w.]+", " ".join(re.findall(r"`([^`]+)`", text))))


def missing(page):
    """A class's members count in any section that names the class."""
    sections = [quoted(section) for section in page.split("\n## ")]
    spellings = {}
    for name, value in (public_names() | result_classes()).items():
        spellings.setdefault(value, []).extend([re.sub(r"^timlpy\.", "tl.", name), name])
    for value, names in spellings.items():
        words = {word for section in sections if section.intersection(names) for word in section}
        if not words:
            yield names[0]
        elif inspect.isclass(value):
            attributes = {word.rpartition(".")[2] for word in words}
            for member in members(value):
                if member not in attributes and not member.endswith("_params"):  # one row covers those
                    yield f"{names[0]}.{member}"


def test_every_public_name_is_listed():
    assert list(missing(PAGE)) == []


def test_an_omission_is_noticed():
    page = PAGE.replace("`tl.models.alexnet`", "").replace("`reset_state()`", "")
    assert {"tl.Network.reset_state", "tl.models.alexnet"} <= set(missing(page))


def test_every_listed_name_exists():
    names = {name for name in quoted(PAGE) if name.startswith("tl.")} - {"tl.__version__"}
    absent = object()
    follow = functools.partial(functools.reduce, lambda owner, name: getattr(owner, name, absent))
    assert [name for name in names if follow(name.split(".")[1:], tl) is absent] == []
