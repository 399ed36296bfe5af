"""Trades an exported program's RAM for its time, by the cycles that the forecast counts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial

from timlpy._compiler.lower.graph import Graph
from timlpy._compiler.plan import strategy
from timlpy._compiler.plan.search import Chosen, attempted, choose, choose_cheaply
from timlpy._compiler.plan.spare import with_spare
from timlpy._compiler.plan.strategy import Strategy
from timlpy._compiler.request import Request

_MOST_SLOWDOWN = 1.3  # of the default plan, over the fastest
_SLIGHT_GROWTH = 1.04  # of its arena, for more scratch
_STEP, _FINE_STEPS_UP_TO = 1.0195, 1.15  # from one arena that is tried to the next
_ANY_ROOM = 2**30


def choose_for_export(request: Request, graph: Graph, held: int, ram: int | None) -> Chosen:
    """The fastest plan that fits `ram` beside the bytes that are `held`, or else the smallest.

    Without `ram`, it is the smallest that is not much slower than the fastest, or a slightly larger one
    if that saves more time than it costs RAM.
    """
    options = strategy.for_training(request, graph) if graph.training else strategy.for_one_sample(1)
    first = next(options)
    every = iter([first, *options])
    usual = (
        choose_cheaply(request, graph, every) if ram is None else choose(request, graph, every, ram - held)
    )
    attempt = cache(partial(attempted, request, graph, first))

    def enriched(option: Strategy, limit: float) -> Chosen:
        return attempt(with_spare(option, int(limit), lambda each: attempt(each).layout, request.alignment))

    if ram is not None and usual.layout.size > ram - held:
        return usual
    if not (cycles_of := request.target.cycles_of):
        return enriched(usual.option, _SLIGHT_GROWTH * usual.layout.size if ram is None else ram - held)

    def cycles(choice: Chosen) -> float:
        return cycles_of(choice.layout.steps, choice.option.samples, most=ram is None)

    rivals = sorted(
        dict.fromkeys(_rivals(request, graph, usual.option)), key=lambda each: attempt(each).layout.size
    )
    if ram is None:
        return _balanced(rivals, held, attempt, enriched, cycles)
    fitting = (enriched(each, ram - held) for each in rivals if attempt(each).layout.size <= ram - held)
    best = min(fitting, key=cycles)
    # Scratch is handed out with a margin, which would rule the default plan out of its own arena.
    default = choose_for_export(request, graph, held, None)
    if default.layout.size > ram - held or cycles(default) >= cycles(best):
        return best
    # It must win on the slowest input too, or more RAM could raise the forecast.
    return min(best, default, key=lambda each: cycles_of(each.layout.steps, each.option.samples, most=True))


def _rivals(request: Request, graph: Graph, usual: Strategy) -> Iterator[Strategy]:
    """The usual strategy on whole maps, and with each way to band them."""
    yield usual
    if not graph.training:
        yield usual._replace(bands=())
        yield (whole := usual._replace(bands=(), lean=False))
        yield from (option for option, _ in strategy.with_bands(request, graph, whole))


def _balanced(
    rivals: list[Strategy],
    held: int,
    attempt: Callable[[Strategy], Chosen],
    enriched: Callable[[Strategy, float], Chosen],
    cycles: Callable[[Chosen], float],
) -> Chosen:
    """The `rivals` come from the smallest on."""
    best = enriched(min(rivals, key=lambda each: (len(each.bands), each.lean)), _ANY_ROOM)
    slowest, least = _MOST_SLOWDOWN * cycles(best), held + best.layout.size
    quick = [best]
    for option in rivals:
        limit: float = held + attempt(option).layout.size
        while limit <= _SLIGHT_GROWTH * least:
            if cycles(choice := enriched(option, limit - held)) <= slowest:
                quick.append(choice)
                least = min(least, held + choice.layout.size)
            limit *= _STEP if limit < _FINE_STEPS_UP_TO * (held + attempt(option).layout.size) else _STEP**4
    small = (each for each in quick if held + each.layout.size <= _SLIGHT_GROWTH * least)
    return min(small, key=lambda each: (held + each.layout.size) * cycles(each))
