"""The measured costs, which `python -m benchmarks.costs` writes."""

from __future__ import annotations

import functools
import json
from importlib import resources
from typing import Any


@functools.cache
def table(name: str) -> Any:
    return json.loads(resources.files(__package__).joinpath(f"{name}.json").read_text())
