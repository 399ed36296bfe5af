"""Where a network's time goes."""

from __future__ import annotations

import copy
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from timlpy._backends.protocol import Engine
from timlpy._support.text import table

_PHASES = ("forward", "backward", "update")
_SECONDS = 0.25  # runs are repeated for about this long
_FEWEST_RUNS, _MOST_RUNS = 3, 50


@dataclass(frozen=True, repr=False)
class Profile:
    """The median time of each layer, as `Network.profile` measured it. Print it for a table.

    Attributes:
        layers: A dict for each layer and phase that did any work: `name`, `phase` ("forward", "backward" or
            "update"), `seconds`, `gflops` (GFLOP/s) and `share_of_peak`. A layer that was fused into
            another counts in that one. Winograd's method can pass the peak, as it skips multiplications.
        peak: The GFLOP/s of bare multiply-adds on the same threads, or None on a GPU.
    """

    title: str
    layers: list[dict[str, Any]]
    peak: float | None

    @property
    def seconds(self) -> float:
        """The time of all layers together."""
        return float(sum(row["seconds"] for row in self.layers))

    def __repr__(self) -> str:
        flops = sum(row["gflops"] * row["seconds"] for row in self.layers) * 1e9
        rows = [*self.layers, _row("total", "", self.seconds, flops, self.peak)]
        header = ["layer", "phase", "ms", "of time", "GFLOP/s", "of peak"]
        peak = f", FMA peak {self.peak:.0f} GFLOP/s" if self.peak else ""
        return f"{self.title}{peak}\n\n{table(header, map(self._cells, rows))}"

    def _cells(self, row: dict[str, Any]) -> list[str]:
        return [
            row["name"],
            row["phase"],
            f"{1e3 * row['seconds']:.3f}",
            f"{row['seconds'] / (self.seconds or 1):.1%}",
            f"{row['gflops']:.1f}" if row["gflops"] else "-",
            f"{row['share_of_peak']:.0%}" if row["share_of_peak"] else "-",
        ]


def profile(net: Any, x: Any, y: Any) -> Profile:
    """Times predictions of `x`, or with `y` training steps, and leaves `net` as it was."""
    session = net._session
    if y is None:
        arrays = net._predictor.inputs.check(x)
        samples = len(arrays[0])
        with session.weights.reading():
            engine = session.borrow(session.request(inspecting=True))[0]
            runs = _time(engine, lambda: net._predictor.run(engine, arrays, net._predictor.results))
    else:
        batch = net._trainer.checked(x, y)
        samples = batch.size
        optimizer = copy.copy(net.optimizer)
        optimizer.lr = 0  # every run then does the same work
        # The real step updates as it goes, so it needs weights of its own.
        twin = net.copy(optimizer=optimizer, threads=session.threads_now())
        twin._session.backend = session.backend
        runs = _time(twin._session.training_engine(), lambda: twin._trainer.step(batch))

    threads = session.threads_now()
    peak, place = session.backend.peak(threads), session.backend.place(threads)
    places = {layer.name: index for index, layer in enumerate(session.layers)}
    keys = sorted(runs, key=lambda key: (places.get(key[0], len(places)), _PHASES.index(key[1])))
    rows = []
    for name, phase in keys:
        seconds, flops = map(statistics.median, zip(*runs[name, phase], strict=True))
        rows.append(_row(name, phase, seconds, flops, peak))
    mode = "Predicting" if y is None else "A training step on"
    return Profile(f"{mode} {samples} sample{'s' * (samples > 1)} ({place})", rows, peak)


def _time(engine: Engine, run: Callable[[], object]) -> dict[tuple[str, str], list[list[float]]]:
    """The seconds and the flops of each run, by layer and phase."""
    run()  # to warm the caches and start the threads
    runs = defaultdict(list)
    deadline = time.perf_counter() + _SECONDS
    for done in range(1, _MOST_RUNS + 1):
        with engine.timed() as timings:
            run()
        sums: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
        for timing in timings:
            sums[timing.layer, timing.phase][0] += timing.seconds
            sums[timing.layer, timing.phase][1] += timing.flops
        for key, pair in sums.items():
            runs[key].append(pair)
        if done >= _FEWEST_RUNS and time.perf_counter() > deadline:
            break
    return runs


def _row(name: str, phase: str, seconds: float, flops: float, peak: float | None) -> dict[str, Any]:
    gflops = 1e-9 * flops / seconds if seconds else 0.0
    share = gflops / peak if peak else None
    return {"name": name, "phase": phase, "seconds": seconds, "gflops": gflops, "share_of_peak": share}


Profile.__module__ = "timlpy"  # for pickles
