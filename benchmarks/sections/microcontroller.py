"""MLPerf Tiny's int8 models as exported C: estimated cycles beside the best published, RAM and flash."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.device_models import MLPERF_TINY, Case
from benchmarks.sections import Goal, Measurements, Row, Rows, Section, Settings, figure, highest, markdown
from benchmarks.sections.device_baseline import BASELINE, CORES

_IN_CYCLES = "M4", "M0+"


class _Model(NamedTuple):
    """Cycles and instructions are millions. TFLite Micro's RAM and `flash` limit the fast plan."""

    aims: dict[str, float]
    published: dict[str, float]
    flash: int
    least_known_ram: int
    micro_ram: int
    micro_flash: int
    micro_m55: float


def _on(m4: float, m0plus: float) -> dict[str, float]:
    return {"M4": m4, "M0+": m0plus}


_MODELS = {
    "resnet8": _Model(_on(16.0, 50), _on(19.82, 97.4), 150_000, 49_123, 54_996, 153_064, 4.91),
    "ds_cnn": _Model(_on(4.4, 13), _on(5.18, 30.4), 60_000, 16_000, 22_820, 110_840, 1.81),
    "visual_wake_words": _Model(_on(7.5, 24), _on(10.67, 90.5), 80_000, 55_296, 100_708, 390_192, 6.56),
    "autoencoder": _Model(_on(0.485, 1.3), _on(0.486, 2.62), 290_000, 768, 2_580, 309_480, 0.309),
    "streaming": _Model(_on(1.4, 3.8), {}, 80_000, 6_656, 16_596, 128_824, 0.408),
}


def _counted(case: Case, core: str, **limits: Any) -> Row:
    """`cost` is the slowest real sample's. `most` also covers noise, and an input that is all at one end."""
    from benchmarks.cycles import estimate, random_samples

    (noise,) = random_samples(case.net).values()
    x = np.concatenate([case.x, noise, np.full_like(noise, 127), np.full_like(noise, -128)])
    result = estimate(case.net, x, core=CORES[core], profile=False, **limits)
    sizes = {"ram": result.ram, "flash": result.flash, "stack": result.stack}
    return {"cost": max(result.samples[: len(case.x)]), "most": result.cost, **sizes}


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for name in cases:
        case, model = MLPERF_TINY[name](), _MODELS[name]
        limits = {"ram": model.micro_ram, "flash": model.flash}
        default = {core: _counted(case, core) for core in CORES}
        yield (
            name,
            {"default": default, "fast": {core: _counted(case, core, **limits) for core in _IN_CYCLES}},
        )


def _millions(run: Row) -> str:
    cost, most = figure(run["cost"] / 1e6), figure(run["most"] / 1e6)
    return f"{cost} (at most {most})" if run["most"] > 1.02 * run["cost"] else cost


def _share(ours: Row, millions: float | None) -> str:
    if millions is None:
        return ""
    share = ours["cost"] / 1e6 / millions
    return f"{share:.2f}" if share <= 1 else f"**{share:.2f} (loss)**"


def _render(rows: Rows) -> str:
    models = [_MODELS[name] for name in rows]

    def runs(plan: str, core: str) -> list[Row]:
        return [row[plan][core] for row in rows.values()]

    def sizes(label: str, values: Iterable[int]) -> list[str]:
        return [label, *(f"{value:,}" for value in values)]

    speed, memory = [], []
    for core in _IN_CYCLES:
        published = [model.published.get(core) for model in models]
        speed += [
            [f"**{core}, million cycles**, fast plan", *map(_millions, runs("fast", core))],
            ["default plan", *map(_millions, runs("default", core))],
            ["the best published", *(figure(each) if each else "" for each in published)],
            ["the fast plan over that", *map(_share, runs("fast", core), published)],
        ]
    micro = [model.micro_m55 for model in models]
    speed += [
        ["**M55, million instructions**", *map(_millions, runs("default", "M55"))],
        ["TFLite Micro's with CMSIS-NN", *map(figure, micro)],
        ["ours over theirs", *map(_share, runs("default", "M55"), micro)],
        ["**rv32imc, million instructions**", *map(_millions, runs("default", "rv32imc"))],
    ]
    for key, label in ("ram", "RAM"), ("flash", "flash"):
        memory.append(
            sizes(f"**{label} on the M4**, default plan", (run[key] for run in runs("default", "M4")))
        )
        memory.append(sizes("fast plan", (run[key] for run in runs("fast", "M4"))))
        if key == "ram":
            memory.append(sizes("the least of any other tool", (model.least_known_ram for model in models)))
        memory.append(sizes("TFLite Micro's", (getattr(model, f"micro_{key}") for model in models)))
    return f"{markdown(['', *rows], speed)}\n\n{markdown(['bytes', *rows], memory)}"


def _goals(rows: Rows) -> list[Goal]:
    def worst(text: str, plan: str, cores: Iterable[str], of: Callable[..., float], bound: float) -> Goal:
        values = {
            f"{name}, {core}": of(rows[name][plan][core], name, core) for name in rows for core in cores
        }
        return highest(text, values, bound)

    def over_aim(run: Row, name: str, core: str) -> float:
        return run["cost"] / 1e6 / _MODELS[name].aims[core]

    def over_flash_limit(run: Row, name: str, core: str) -> float:
        return run["flash"] / _MODELS[name].flash

    def ram_growth(run: Row, name: str, core: str) -> float:
        return run["ram"] / BASELINE[name][core].ram

    def flash_growth(run: Row, name: str, core: str) -> float:
        return run["flash"] - BASELINE[name][core].flash

    def over_micro(run: Row, name: str, core: str) -> float:
        return run["cost"] / 1e6 / _MODELS[name].micro_m55

    def over_baseline(run: Row, name: str, core: str) -> float:
        return run["cost"] / BASELINE[name][core].cost

    return [
        *(worst("the fast plan's cycles over their aim", "fast", [core], over_aim, 1) for core in _IN_CYCLES),
        worst("the fast plan's flash over its limit", "fast", _IN_CYCLES, over_flash_limit, 1),
        *(
            worst("the default plan's cycles over that aim", "default", [core], over_aim, 1.25)
            for core in _IN_CYCLES
        ),
        worst("its RAM over the baseline's", "default", CORES, ram_growth, 1.05),
        worst("its bytes of flash beyond the baseline's", "default", _IN_CYCLES, flash_growth, 8000),
        worst("its instructions over CMSIS-NN's", "default", ["M55"], over_micro, 0.7),
        worst("its instructions over the baseline's", "default", ["rv32imc"], over_baseline, 0.6),
        worst("its bytes of stack", "default", CORES, lambda run, *_: run["stack"], 1024),
    ]


MICROCONTROLLER = Section("microcontroller", list(_MODELS), _measure, _render, _goals)
