"""The library's convolutions: picks a kernel, and gives it the scratch that its blocking needs.

The scratch sizes here restate what the kernels in csrc/kernels address; the sanitized tests hold them to it.
"""

from __future__ import annotations

import itertools
from typing import Any

from timlpy._compiler.conv import blocking, planar, winograd
from timlpy._compiler.conv.blocking import Problem
from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import Choice, Convolution, Convolutions, IntegerWeights
from timlpy._ir import Blocking, Sink, View, Window
from timlpy._layers.weights import Parameter
from timlpy._numbers.formats import FLOAT32, INT16
from timlpy._numbers.packing import PANEL, Packing, QuadPacking
from timlpy._runtime import FEW_PIXELS, MOST_TILE_ROWS, NARROW_PIXELS, SEGMENT, SPARSE_WIDTH
from timlpy._support.sizes import ceil_div, round_up

_FLOPS_FOR_A_VALUE = 24  # take about as long as moving one
_DEPTHWISE_FLOPS_FOR_A_VALUE = 6
_INTEGER_WEIGHTS_FOR_A_VALUE = 16
_CACHED_WEIGHTS = 1 << 21  # what one core may keep near it from step to step
_MATVEC_WEIGHTS = 1 << 15  # for each thread, the fewest that pay for its wait at each step
_MOST_DILATION = 8
_ZONE_PIXELS = 48  # the fewest, on average, that pay for packing the weights
_FLOPS_FOR_A_PART = 4 << 20  # in each shard; with fewer, the threads mostly wait for one another
_SKIPS_ZEROS_FROM_WEIGHTS = 1 << 16


class Tiled(Convolutions):
    panel = PANEL
    is_tiled = True

    def parts(self, e: Builder, job: Convolution) -> list[Convolution]:
        """A dilated convolution is several plain ones, if Winograd's method then pays."""
        may_split = 1 < job.window.row_dilation <= _MOST_DILATION and e.request.winograd and not e.rows
        parts = _undilated(job) if may_split else []
        if not parts or not blocking.winograd(p := problem(e, parts[-1])):
            return [job]
        is_brief = p.shards > 1 and parts[-1].flops * p.samples < _FLOPS_FOR_A_PART * p.shards
        return [job] if is_brief else parts

    def for_floats(self, e: Builder, job: Convolution, weights: View) -> Choice:
        owner = weights.buffer.owner or weights.buffer.stands_for
        if isinstance(owner, Parameter) and owner.packing.is_thin:
            kind = "thin_linear_backward" if job.backward else "thin_linear"
            return kind, _thin_shards(e, job), {"input": job.source, "output": job.sink}
        return _for_panels(e, job, weights)

    def for_gradient(self, e: Builder, job: Convolution, weights: Parameter) -> Choice:
        if weights.packing.is_thin:
            return (
                "thin_linear_gradient",
                _thin_shards(e, job),
                {"input": job.source, "gradient": job.sink.map},
            )
        return _for_gradient(e, job, weights.nbytes)

    def for_integers(self, e: Builder, job: Convolution, weights: IntegerWeights) -> Choice:
        packing = weights.part.packing
        kind, shards, arguments = _for_integers(e, _simplified(job), packing)
        stored = e.parameter(weights.layer, weights.key).shifted(weights.part.start, channels=packing.size)
        arguments.update(weights=stored, scalers=e.table(weights.scalers))
        if job.source.map.element == INT16:
            arguments["long_sums"] = weights.has_long_sums
        return kind, shards, arguments


def _thin_shards(e: Builder, job: Convolution) -> int:
    return e.shards_for(job.flops // _DEPTHWISE_FLOPS_FOR_A_VALUE)


def _is_much_padded(job: Convolution) -> bool:
    """Whether a quarter or more of all terms are padding, about."""
    w, x, inside = job.window, job.source.map, 1.0
    axes = (x.rows, w.rows, w.row_dilation, w.top), (x.cols, w.cols, w.col_dilation, w.left)
    for size, taps, dilation, before in axes:
        inside *= sum(max(size - abs(tap * dilation - before), 0) for tap in range(taps)) / (taps * size)
    return w.padded and inside < 0.75


def _largest_zone(job: Convolution, p: Problem) -> Problem | None:
    """A zone's windows have the same taps inside the map. None unless leaving the others out pays."""
    w, x, y = job.window, job.source.map, job.sink.map
    is_readable = job.source.plain and x.element == FLOAT32
    if job.backward or p.lean or y.in_band or not is_readable or not _is_much_padded(job):
        return None
    down = _zones(x.rows, p.rows, w.rows, w.row_stride, w.row_dilation, w.top)
    across = _zones(x.cols, p.cols, w.cols, w.col_stride, w.col_dilation, w.left)
    if p.rows * p.cols < _ZONE_PIXELS * len(down) * len(across):
        return None
    return p._replace(rows=max(down), cols=max(across), must_stage=False)


def _zones(inputs: int, outputs: int, taps: int, stride: int, dilation: int, before: int) -> list[int]:
    """The length of each along an axis."""
    firsts = range(-before, outputs * stride - before, stride)
    inside = (tuple(0 <= first + tap * dilation < inputs for tap in range(taps)) for first in firsts)
    return [len(list(zone)) for _, zone in itertools.groupby(inside)]


def _simplified(job: Convolution) -> Convolution:
    """A 1x1 kernel's stride is only a view, and without one its pixels are a single row."""
    w, x, y = job.window, job.source.map, job.sink.map
    strided = (w.row_stride, w.col_stride) != (1, 1)
    if w.taps > 1 or w.padded or (strided and job.backward):
        return job
    if strided:
        x = x._replace(rows=y.rows, row_stride=x.row_stride * w.row_stride)
        x = x._replace(cols=y.cols, col_stride=x.col_stride * w.col_stride)
    elif x.is_even and y.is_even and not y.in_band:
        x, y = x.as_row(), y.as_row()
    return job._replace(source=job.source._replace(map=x), sink=job.sink._replace(map=y), window=Window())


def _along_a_row(job: Convolution) -> Convolution:
    """A sequence is a map of one column, but the float kernels take a row at a time."""
    w, x, y = job.window, job.source.map, job.sink.map
    if max(x.cols, y.cols, w.cols) > 1 or w.left or w.right or y.in_band:
        return job
    window = Window(1, w.rows, 1, w.row_stride, 1, w.row_dilation, 0, w.top, 0, w.bottom)
    source, sink = job.source._replace(map=x.as_row()), job.sink._replace(map=y.as_row())
    return job._replace(source=source, sink=sink, window=window)


def _undilated(job: Convolution) -> list[Convolution]:
    """Outputs that are a dilation apart read only inputs that are. Empty where padding is out of step."""
    w, step = job.window, job.window.row_dilation
    maps = job.source.map, job.sink.map
    shortest = min(size for view in maps for size in view.shape[:2])
    sides = (w.top, w.left, w.bottom, w.right)
    is_even = w.row_stride == w.col_stride == 1 and w.col_dilation == step
    if not is_even or any(side % step for side in sides) or shortest < step:
        return []
    window = Window(w.rows, w.cols, 1, 1, 1, 1, *(side // step for side in sides))
    parts = []
    for row, col in itertools.product(range(step), repeat=2):
        x, y = (_grid_of(view, row, col, step) for view in maps)
        addend = job.sink.addend and _grid_of(job.sink.addend, row, col, step)
        source, sink = job.source._replace(map=x), job.sink._replace(map=y, addend=addend)
        parts.append(job._replace(source=source, sink=sink, window=window))
    return parts


def _grid_of(view: View, row: int, col: int, step: int) -> View:
    shape = ceil_div(view.rows - row, step), ceil_div(view.cols - col, step), view.channels
    return view.part((row, col, 0), shape, (step, step, 1))


def problem(e: Builder, job: Convolution) -> Problem:
    x, y = job.source.map, job.sink.map
    # Backward, windows that overlap or leave pixels out reach beyond the gradient's edge.
    w = job.window
    adjoin = w == Window(w.rows, w.cols, row_stride=w.rows, col_stride=w.cols)
    tiles = adjoin and y.shape[:2] == (x.rows * w.rows, x.cols * w.cols)
    reaches_out = w.padded or (job.backward and w.taps > 1 and not tiles)
    if job.depthwise:
        work = job.flops // _DEPTHWISE_FLOPS_FOR_A_VALUE
    else:  # the weights are read once, however many samples there are
        moved = job.flops // (2 * y.rows * y.cols * e.samples)
        if x.buffer.quantization:  # its weights are small, and requantising takes as long as a move
            moved = moved // _INTEGER_WEIGHTS_FOR_A_VALUE + y.size
        work = job.flops // _FLOPS_FOR_A_VALUE + moved
    assert e.request.target.isa
    return Problem(
        e.request.target.isa,
        e.shards_for(work),
        e.strands,
        e.lean,
        e.samples,
        min(e.rows.count, y.rows) if e.rows else y.rows,
        y.cols,
        x.channels // job.groups,
        y.channels // job.groups,
        job.groups,
        job.window,
        job.backward,
        must_stage=reaches_out or x.element != FLOAT32 or not job.source.plain,
        pixel_stride=x.col_stride if x.rows * x.cols > 1 else x.sample_stride,
        trains=e.fuses,
    )


def _for_panels(e: Builder, job: Convolution, weights: View) -> Choice:
    job = _along_a_row(_simplified(job))
    p = problem(e, job)
    packs = weights.element != FLOAT32 or job.backward
    if job.fusion and job.fusion.gate:
        kind, shards, arguments = _register_tile(e, job, p._replace(samples=1), p.shards, packs=True)
        return kind, shards, arguments | {"gate": job.fusion.gate}
    if on_planes := _on_planes(e, job, p, weights):
        return on_planes
    if job.depthwise or blocking.has_narrow_groups(p):
        return _depthwise(e, job, p, weights)
    if b := blocking.narrow(p):
        pixels, loads = b.samples * b.rows * b.cols, blocking.count_loads(p, b.depth, b.width)
        sizes = {
            "staged": _staged(p, b),
            "tables": 2 * (2 * pixels + loads),
            "packed": loads * p.isa.lanes,
            "partial": (pixels + NARROW_PIXELS) * p.isa.lanes // blocking.lanes_for_an_output(p) + PANEL,
        }
        return "narrow_conv", p.shards, job.arguments() | {"blocking": b} | _scratch(e, p.shards, sizes)
    is_a_vector = p.samples * p.rows * p.cols == 1 and not e.rows
    if job.window == Window() and job.groups == 1 and is_a_vector and not job.backward:
        skips = job.sparse and p.inputs * p.outputs >= _SKIPS_ZEROS_FROM_WEIGHTS
        sizes = {
            "staged": (p.inputs + PANEL) * (skips or p.must_stage),
            "tables": 2 * (p.inputs + PANEL) * skips,
        }
        shards = max(p.shards, min(e.threads, p.inputs * p.outputs // _MATVEC_WEIGHTS))
        return "matvec", shards, {"input": job.source, "output": job.sink} | _scratch(e, shards, sizes)
    if e.request.winograd and not e.rows and (way := winograd.way(e, job, p, None if packs else weights)):
        return way.kind, p.shards, job.arguments() | way.arguments | _scratch(e, p.shards, way.sizes)
    if zone := _largest_zone(job, p):
        kind, shards, arguments = _register_tile(e, job, zone, p.shards, packs=True)
        return kind, shards, arguments | {"in_zones": True}
    has_zeros = job.sparse or _is_much_padded(job)
    return _register_tile(
        e, job, p, p.shards, packs, skips=has_zeros and not packs and blocking.may_skip_zeros(p)
    )


def _on_planes(e: Builder, job: Convolution, p: Problem, weights: View) -> Choice | None:
    x = job.source.map
    is_plain = job.source.plain and x.element == weights.element == FLOAT32 and not job.sink.addend
    if not job.fusion or not is_plain or e.lean or e.rows:
        return None
    ends, found = job.fusion.planar_ends, None
    if not job.depthwise:
        kind, found = "planar_conv", planar.conv(p, ends)
    elif ends == 2 and not job.backward and p.outputs == 1 and p.groups >= p.isa.lanes:
        kind, found = "planar_depthwise", planar.depthwise(p, x.rows, x.cols)
    if not found:
        return None
    return kind, p.shards, job.arguments() | {"blocking": found[0]} | _scratch(e, p.shards, found[1])


def _depthwise(e: Builder, job: Convolution, p: Problem, weights: View) -> Choice:
    is_plain = job.source.plain and job.source.map.element == weights.element == FLOAT32
    if is_plain and p.inputs == p.outputs == 1 and p.groups >= p.isa.lanes:
        return "depthwise", p.shards, job.arguments() | {"blocking": blocking.depthwise_in_place(p)}
    b, planes = blocking.depthwise(p), 1 if job.backward else p.inputs
    is_ragged = b.depth % p.isa.lanes > 0 or job.source.map.channels % p.isa.lanes > 0
    sizes = {
        "staged": planes * _staged(p, b),
        "packed": planes
        * p.window.taps
        * b.pitch
        * (is_ragged or p.outputs > 1 or planes > 1 or weights.element != FLOAT32),
        "partial": b.rows * b.cols * b.pitch * (job.backward and p.inputs > 1),
    }
    return "depthwise", p.shards, job.arguments() | {"blocking": b} | _scratch(e, p.shards, sizes)


def _for_integers(e: Builder, job: Convolution, packing: Packing | QuadPacking) -> Choice:
    if isinstance(packing, Packing) and job.source.map.element != INT16:
        job = _along_a_row(job)
    p, x, nibbles = problem(e, job), job.source.map, packing.element.is_packed
    arguments: dict[str, Any] = dict(input=x, output=job.sink.map, window=p.window)
    sizes = {"unpacked": ceil_div(packing.size + 1, 4) * nibbles}
    if isinstance(packing, Packing) and x.element == INT16:
        return "int16_depthwise", p.shards, arguments | _scratch(e, p.shards, sizes)
    b = (
        blocking.integer_depthwise(p)
        if isinstance(packing, Packing)
        else blocking.integer(p, x.element == INT16)
    )
    w, pixels = p.window, b.samples * b.rows * b.cols
    rows = (b.rows - 1) * w.row_stride + (w.rows - 1) * w.row_dilation + 1
    cols = (b.cols - 1) * w.col_stride + (w.cols - 1) * w.col_dilation + 1
    terms = b.samples * rows * cols * b.pitch
    arguments.update(groups=job.groups, blocking=b)
    if isinstance(packing, Packing):
        sizes |= {
            "staged": b.samples * rows * round_up(cols, w.col_stride) * b.pitch + 2 * p.isa.lanes,
            "tables": 2 * round_up(w.taps, 4),
            "packed": round_up(w.taps, 4) * p.isa.lanes,
        }
        return "integer_depthwise", p.shards, arguments | _scratch(e, p.shards, sizes)
    # For many int8 pixels, weights are first widened, or else turned from nibbles into bytes.
    copies = 0 if x.element == INT16 or pixels <= FEW_PIXELS else 2 if p.isa.widens_bytes else int(nibbles)
    sizes = {
        "tables": 2 * (2 * (pixels + MOST_TILE_ROWS) + w.taps),
        "staged": ceil_div(terms, 2 if p.isa.widens_bytes or x.element == INT16 else 4) + PANEL,
        "packed": copies * (b.depth // 4 if b.width else packing.quads) * p.strip,
        "partial": (pixels + MOST_TILE_ROWS) * b.width,
    }
    return "integer_conv", p.shards, arguments | {"run_taps": packing.run_taps} | _scratch(e, p.shards, sizes)


def owners_of(e: Builder, job: Convolution) -> int:
    """How many shards should each keep a Linear layer's weights for some outputs in their own cache; or 1."""
    p = problem(e, job)
    fits = p.inputs * p.outputs <= _CACHED_WEIGHTS * p.shards and not p.lean
    partial_sums_are_few = 2 * p.samples * p.shards <= p.outputs
    is_even = p.strips >= p.shards and blocking.balance(p.strips, p.shards) > 0.85
    return p.shards if fits and partial_sums_are_few and is_even else 1


def for_partial_gradients(e: Builder, job: Convolution, partial: View) -> Choice:
    """Backward through a Linear layer, with a pixel of `partial` for each shard's outputs."""
    whole = job._replace(sink=Sink(partial))
    kind, shards, arguments = _register_tile(
        e, whole, problem(e, job)._replace(shards=1), partial.cols, packs=True
    )
    return kind, shards, arguments | {"by_outputs": True}


def _register_tile(
    e: Builder, job: Convolution, p: Problem, shards: int, packs: bool, skips: bool = False
) -> Choice:
    b = blocking.direct(p, packs or skips)
    pixels, terms = b.samples * b.rows * b.cols, p.window.taps * p.inputs
    sizes = {
        "staged": _staged(p, b),
        "tables": 2 * (2 * pixels + terms),
        "packed": min(b.depth, terms) * p.strip * packs,
        "partial": pixels * (SPARSE_WIDTH if skips else p.isa.tile_width) * (terms > b.depth),
    }
    if skips:  # a segment may also end with a tap, or with a block
        sizes |= skipping_sizes(pixels, terms // SEGMENT + p.window.taps - 1 + ceil_div(terms, b.depth))
    return "conv", shards, job.arguments() | {"blocking": b} | _scratch(e, shards, sizes)


def _for_gradient(e: Builder, job: Convolution, weight_bytes: int) -> Choice:
    job = _along_a_row(_simplified(job))
    p = problem(e, job)
    if job.depthwise:
        kind, b = "depthwise_gradient", blocking.depthwise(p, weight_bytes)
        pixels = b.samples * b.rows * b.cols
        sizes = {"staged": _staged(p, b), "tables": 2 * (2 * pixels + p.window.taps)}
    elif squares := e.request.winograd and blocking.winograd(p, weight_bytes):
        kind, b = "winograd_gradient", squares
        sizes = winograd.gradient_sizes(p, b)
    else:
        kind, b = "conv_gradient", blocking.direct_gradient(p, weight_bytes)
        sizes = _gradient_sizes(p, b)
        is_one_row = job.window == Window() and p.rows == 1
        # With 16 lanes, a term is so quick that finding the zeros across pixels costs more than it saves.
        if job.sparse and is_one_row and blocking.may_skip_zeros(p) and p.isa.lanes < 16:
            pixels = b.samples * b.cols  # a segment may also end with a sample
            sizes |= skipping_sizes(b.depth, pixels // SEGMENT + (b.samples if b.cols > 1 else 1))
            sizes["packed"] = pixels * SPARSE_WIDTH
    return _gradient_choice(e, kind, job, p.shards - p.shards % b.copies, b, sizes)


def for_both_gradients(e: Builder, job: Convolution, weight_bytes: int) -> Choice | None:
    """Those of a depthwise convolution's input and weights. None where two ops are faster."""
    x = job.source.map
    p = problem(e, job)._replace(rows=x.rows, cols=x.cols)
    if not (b := blocking.both_gradients(p, weight_bytes)):
        return None
    shards = p.shards - p.shards % b.copies
    staged = e.scratch("staged", p.reached(b.samples, b.rows, b.cols) * b.pitch + PANEL, shards)
    arguments = dict(input=job.source, gradient=job.sink.map, window=job.window, blocking=b, staged=staged)
    return "depthwise_backward", shards, arguments


def for_update(e: Builder, job: Convolution) -> Choice:
    p = problem(e, job)
    b = blocking.update(p)
    sizes = _gradient_sizes(p, b) | {"partial": b.depth * p.isa.tile_width}
    kind, shards, arguments = _gradient_choice(e, "conv_gradient", job, p.shards, b, sizes)
    return kind, shards, arguments | {"by_outputs": owners_of(e, job) > 1}


def _gradient_choice(
    e: Builder, kind: str, job: Convolution, shards: int, b: Blocking, sizes: dict[str, int]
) -> Choice:
    arguments = dict(
        input=job.source, gradient=job.sink.map, window=job.window, groups=job.groups, blocking=b
    )
    return kind, shards, arguments | _scratch(e, shards, sizes)


def _scratch(e: Builder, shards: int, floats: dict[str, int]) -> dict[str, View]:
    return {name: e.scratch(name, count, shards) for name, count in floats.items() if count}


def _staged(p: Problem, b: Blocking) -> int:
    """Staging writes whole vectors, so it may pass the last pixel's end."""
    return p.reach(b.samples, b.rows, b.cols) * b.pitch + PANEL if b.pitch else 0


def skipping_sizes(rows: int, segments: int) -> dict[str, int]:
    return {"marks": 2 * segments * rows, "segments": (SEGMENT + rows + 1) * SPARSE_WIDTH}


def _gradient_sizes(p: Problem, b: Blocking) -> dict[str, int]:
    pixels = b.samples * b.rows * b.cols
    return {
        "staged": _staged(p, b),
        "tables": 4 * (pixels + p.window.taps * b.depth),
        "packed": pixels * p.strip,
    }
