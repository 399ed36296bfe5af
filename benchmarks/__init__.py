"""timlpy beside its peers. Run `python -m benchmarks --help`; docs/performance.md has the method."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".bench_cache"  # exported models and torch.compile's work


def outside_file(*parts: str) -> Path:
    """One of other people's models or photos, which benchmarks/README.md lists."""
    if not (folder := os.environ.get("TIMLPY_TEST_DATA")):
        raise FileNotFoundError(f"set TIMLPY_TEST_DATA to the folder that has {Path(*parts)}")
    return Path(folder, *parts)
