"""Runs the Python snippets of one page, in order and in one namespace. See project/test_snippets.py."""

import builtins
import re
import sys
import textwrap
from pathlib import Path
from unittest import SkipTest

import numpy as np

import timlpy as tl

_FENCE = re.compile(r"^( *)```(?:python|py)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_PROMISE = re.compile(r"print\(.*\) +# ((?:True|False)\b.*|[(\[].*)$")
_STANDARD_SETS = {"mnist": (1, 28, 28), "fashion_mnist": (1, 28, 28), "cifar10": (3, 32, 32)}


def snippets(page):
    """Each one after enough blank lines that a traceback gives the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    return ["\n" * text.count("\n", 0, m.start(2)) + textwrap.dedent(m[2]) for m in _FENCE.finditer(text)]


def run(page, context):
    """Ends by printing "ran", or "skipped: " and the reason."""
    page, context = Path(page), Path(context)
    for name, shape in _STANDARD_SETS.items():
        setattr(tl.datasets, name, _stand_in(shape))
    namespace = {"__name__": "__main__", "print": _checked_print(page)}
    try:
        if context.exists():
            exec(compile(context.read_text(encoding="utf-8"), context, "exec"), namespace)
        for snippet in snippets(page):
            exec(compile(snippet, page, "exec"), namespace)
    except (SkipTest, ImportError) as error:
        if isinstance(error, ImportError) and not _is_absent_package(error):
            raise
        print("\nskipped:", *str(error).split())
    else:
        print("\nran")


def _is_absent_package(error):
    """Either the snippet's own import, or the cause of timlpy's message about an extra."""
    return any(
        isinstance(link, ModuleNotFoundError) and not (link.name or "").startswith("timlpy")
        for link in (error, error.__context__)
    )


def _stand_in(shape):
    def standard_set(path=None):
        rng = np.random.default_rng(0)
        return tuple(
            (rng.integers(256, size=(n, *shape), dtype=np.uint8), np.arange(n) % 10) for n in (64, 16)
        )

    return standard_set


def _checked_print(page):
    lines = page.read_text(encoding="utf-8").split("\n")

    def checked(*values, **options):
        builtins.print(*values, **options)
        caller = sys._getframe(1)
        if caller.f_code.co_filename == str(page) and (
            promise := _PROMISE.search(lines[caller.f_lineno - 1])
        ):
            printed = " ".join(map(str, values))
            assert printed == promise[1], f"the page says {promise[1]}, but this prints {printed}"

    return checked
