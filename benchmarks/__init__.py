"""timlpy beside its peers. Run `python -m benchmarks --help`; docs/performance.md has the method."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".bench_cache"  # exported models and torch.compile's work
SHARED = ROOT.parent / "shared" / "data"  # others' models, which lie beside the checkout
