"""Every `python` block of the README and of docs/*.md runs. A new page is found by itself.

A page's blocks run in order and share a namespace, in a fresh process and an empty folder. They import what
they use. `mnist`, `fashion_mnist` and `cifar10` give 64 random images, so nothing is downloaded.

- Context. If a page takes something for granted, such as a trained network or a model file, make it in
  snippet_context/PAGE.py, where PAGE is the page's name without `.md`. That file runs first, in the same
  namespace and folder, and can import `helpers`. Keep it small. It may raise `unittest.SkipTest`; a package
  that is not installed skips the page too.
- Output. A comment after `print(...)` that begins with `True`, `False`, `(` or `[` must be what it prints.
- A fragment that is not meant to run, such as a signature, goes in a `text` block.
"""

import subprocess
from pathlib import Path

import pytest
from helpers.processes import PATIENCE, command, environment
from helpers.snippets import snippets

HERE = Path(__file__).resolve().parent
ROOT, CONTEXTS = HERE.parents[1], HERE / "snippet_context"
PAGES = [page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if snippets(page)]


def run_page(page, folder):
    script = "import sys, helpers.snippets; helpers.snippets.run(*sys.argv[1:])"
    return subprocess.run(
        command(script, page, CONTEXTS / f"{page.stem}.py"),
        cwd=folder,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_snippets_run(page, tmp_path):
    child = run_page(page, tmp_path)
    assert child.returncode == 0, child.stderr
    outcome = child.stdout.splitlines()[-1]
    if outcome.startswith("skipped: "):
        pytest.skip(outcome.removeprefix("skipped: "))
    assert outcome == "ran"


def test_each_context_has_its_page():
    assert {path.stem for path in CONTEXTS.glob("*.py")} <= {page.stem for page in PAGES}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [("from timlpy import Absent", "ImportError"), ("print(shape)  # (2, 4)", "this prints (2, 3)")],
)
def test_a_wrong_snippet_fails_with_its_line(line, complaint, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nshape = 2, 3\n```\n\n- Then:\n  ```python\n  {line}\n  ```\n")
    child = run_page(page, tmp_path)
    assert child.returncode == 1
    assert complaint in child.stderr
    assert 'page.md", line 7' in child.stderr
