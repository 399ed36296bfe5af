"""What a network needs, as text, HTML and data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import InitVar, dataclass
from typing import TYPE_CHECKING, Any

from timlpy._memory.plan import PARTS, Placement
from timlpy._support.sizes import format_size
from timlpy._support.text import printable, table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LAYER_FIGURES = ("parameter_count", "forward_memory", "backward_memory", "params_memory")

_Table = tuple[Sequence[str], Sequence[Sequence[str]]]


@dataclass(frozen=True, kw_only=True, repr=False)
class MemoryReport:
    """A network's memory in one mode, as `Network.memory` forecasts it. Every size is in bytes.

    Attributes:
        estimate: The sum of the layers' TI-style fields (`backward_memory` only in training).
        planned: Every byte that the network will allocate.
        minimum: The least budget that has a plan. It is found when first read, printed or pickled.
        parameters, gradients, optimizer_state, activations, scratch: The parts of `planned` at its peak.
        read_only, working: The weights and tables that never change, and the rest of `planned`.
            For a C file's `target`, they are its constants and its arena.
        flash: For a Cortex-M `target`, the estimated size of the whole compiled file; otherwise None.
        cycles: For the Cortex-M4 or M0+, the estimate for one prediction or training step; otherwise None.
        macs: The multiply-adds of predicting one sample, by the direct algorithms.
        measured: The growth of peak resident memory for real steps in a fresh process, or None.
        float_layers: In an int8 network, the layers that run in float between conversions.
        widened: The layers that `quantize` gave 16 bits or left float, each as its name and the reason.
        layers: A dict a layer: name, shape, parameter_count, macs, cycles, forward_memory,
            backward_memory, params_memory, and planned, the bytes that are alive at that layer's peak.
    """

    layers: list[dict[str, Any]]
    training: bool
    batch: int
    isa: str
    threads: int
    estimate: int
    parameters: int
    gradients: int
    optimizer_state: int
    activations: int
    scratch: int
    measured: int | None
    budget: int | None
    trades: tuple[str, ...]
    placements: tuple[Placement, ...]
    float_layers: tuple[str, ...] = ()
    widened: tuple[tuple[str, str], ...] = ()
    target: str | None = None
    flash: int | None = None
    _megahertz: int | None = None  # a usual clock, where there are cycles
    _in_int16: tuple[str, ...] = ()  # the layers with such maps
    _in_int4: tuple[str, ...] = ()  # and with such weights
    _changing: int = 0  # of the parameters
    _dead: int = 0  # the filters that the plan leaves out
    _ports: tuple[str, ...] = ()  # a line on each input, output and target of a C file
    _minimum: InitVar[int | Callable[[], int] | None] = None  # no field, so that == and asdict leave it alone

    def __post_init__(self, _minimum: int | Callable[[], int] | None) -> None:
        vars(self)["_minimum"] = _minimum

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_minimum": self.minimum}

    @property
    def minimum(self) -> int | None:
        """The least `memory_budget`, or a target's least `ram`. A report that 0.1.0 pickled has None."""
        if callable(find := vars(self).get("_minimum")):
            vars(self)["_minimum"] = find()
        return vars(self).get("_minimum")

    @property
    def planned(self) -> int:
        """Every byte the network will allocate, without Python, thread stacks and the caller's arrays."""
        return sum(self._parts().values())

    @property
    def read_only(self) -> int:
        """The weights and tables that never change, which a device keeps in flash."""
        return self.parameters - self._changing

    @property
    def working(self) -> int:
        """The rest of `planned`, which must be RAM."""
        return self.planned - self.read_only

    @property
    def macs(self) -> int | None:
        """The multiply-adds of one sample. A report that 0.1.0 pickled has None."""
        return sum(layer["macs"] for layer in self.layers) if "macs" in self.layers[0] else None

    @property
    def cycles(self) -> int | None:
        """The estimate for one prediction on the target, or in training for one step on a full batch."""
        return sum(layer["cycles"] for layer in self.layers) if self._megahertz else None

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON-ready data."""
        return {
            "training": self.training,
            "batch": self.batch,
            "isa": self.isa,
            "threads": self.threads,
            "estimate": self.estimate,
            "planned": self.planned,
            "minimum": self.minimum,
            "read_only": self.read_only,
            "working": self.working,
            "macs": self.macs,
            "cycles": self.cycles,
            "flash": self.flash,
            "target": self.target,
            "measured": self.measured,
            "budget": self.budget,
            **self._parts(),
            "trades": list(self.trades),
            "float_layers": list(self.float_layers),
            "widened": dict(self.widened),
            "layers": [{**layer, "shape": list(layer["shape"])} for layer in self.layers],
        }

    def plot(self) -> Figure:
        """Chart the buffers as offset against time, and return the figure. Needs the `plot` extra."""
        from timlpy._memory.plot import draw

        limits = {"TI-style estimate": self.estimate, "budget": self.budget}
        return draw(self._title(), self.placements, self._parts(), limits)

    def __str__(self) -> str:
        sections = [self._headline(), *(table(*cells) for cells in self._tables())]
        if notes := self._notes():
            sections.append("\n".join(notes))
        return "\n\n".join(sections)

    def __repr__(self) -> str:
        return (
            f"<MemoryReport of {'training' if self.training else 'inference'}: "
            f"estimate={self.estimate}, planned={self.planned}, measured={self.measured}>"
        )

    def _repr_html_(self) -> str:
        pieces = [
            _element("p", self._headline()),
            *(_html_table(*cells) for cells in self._tables()),
            *(_element("p", note) for note in self._notes()),
        ]
        # These classes keep a notebook's MathJax from reading a name with dollar signs as a formula.
        return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(pieces) + "\n</div>"

    def _parts(self) -> dict[str, int]:
        return {part: getattr(self, part) for part in PARTS}

    def _title(self) -> str:
        mode = "Training" if self.training else "Inference"
        threads = f"{self.threads} thread{'' if self.threads == 1 else 's'}"
        place = f"C for {self.target}" if self.target else f"{self.isa}, {threads}"
        return printable(f"{mode} memory at batch {self.batch} ({place})")

    def _headline(self) -> str:
        if not self.target:
            return f"{self._title()}: {format_size(self.planned)} planned"
        ram = f"{self._title()}: {format_size(self.working)} of RAM planned"
        return f"{ram}, and {self._estimates(format_size)}" if self.flash else ram

    def _estimates(self, size: Callable[[int], str]) -> str:
        """The flash, and the time where that is known."""
        assert self.flash
        flash = f"an estimated {size(self.flash)} of flash"
        if not (self.cycles and self._megahertz):
            return flash
        milliseconds = float(f"{self.cycles / self._megahertz / 1e3:.3g}")
        return f"{flash} and {milliseconds:,g} ms at {self._megahertz} MHz"

    def _tables(self) -> list[_Table]:
        if self.target:
            return [self._device_table(), self._ram_table(), self._layer_table()]
        return [self._total_table(), self._part_table(), self._layer_table()]

    def _layer_table(self) -> _Table:
        # The estimate leaves backward_memory out in inference, so the columns shown add up to it.
        figures = [key for key in _LAYER_FIGURES if self.training or key != "backward_memory"]
        figures = figures[:1] if self.target else figures
        rows = [
            [layer["name"], "x".join(map(str, layer["shape"])), *(f"{layer[key]:,}" for key in figures)]
            for layer in self.layers
        ]
        header = ["layer", "shape", *figures]
        if "planned" not in self.layers[0]:  # 0.1.0 pickled none
            return header, rows
        in_flash, cycles = self.read_only if self.target else 0, self.cycles
        header += ["planned RAM" if self.target else "planned", *(["cycles", "share"] if cycles else []), ""]
        marked = {"peak": max(self.layers, key=lambda layer: layer["planned"])}
        if cycles:
            marked["slowest"] = max(self.layers, key=lambda layer: layer["cycles"])
        for row, layer in zip(rows, self.layers, strict=True):
            row.append(f"{layer['planned'] - in_flash:,}")
            if cycles:
                row += [f"{layer['cycles']:,}", f"{layer['cycles'] / cycles:.0%}"]
            marks = ", ".join(mark for mark, its in marked.items() if its is layer)
            row.append(f"<- {marks}" if marks else "")
        return header, rows

    def _total_table(self) -> _Table:
        totals = {
            "planned": self.planned,
            "least budget": self.minimum,
            "measured": self.measured,
            "TI-style estimate": self.estimate,
        }
        return ["total", "size", "bytes"], _size_rows(totals)

    def _part_table(self) -> _Table:
        planned = self.planned or 1
        return ["planned, at its peak", "size", "share"], [
            [part, format_size(size), f"{size / planned:.0%}"] for part, size in self._parts().items()
        ]

    def _device_table(self) -> _Table:
        totals = {
            "RAM, the arena": self.working,
            "least RAM": self.minimum,
            "flash, estimated": self.flash,
            "flash, without code": self.read_only,
        }
        return ["on the device", "size", "bytes"], _size_rows(totals)

    def _ram_table(self) -> _Table:
        parts = self._parts() | {"parameters": self._changing}
        return ["RAM, at its peak", "size", "share"], [
            [part, format_size(size), f"{size / self.working:.0%}"] for part, size in parts.items() if size
        ]

    def _notes(self) -> list[str]:
        notes = list(self._ports)
        if self.target and self.macs:
            notes.append(f"Multiply-adds a sample: {self.macs:,}")
        if self.cycles:
            notes.append(f"Estimated cycles a {'step' if self.training else 'sample'}: {self.cycles:,}")
        if self.budget is not None:
            notes.append(f"Budget: {format_size(self.budget)}")
        if self.float_layers:
            notes.append(printable(f"In float32, between conversions: {', '.join(self.float_layers)}"))
        if self._in_int16:
            notes.append(printable(f"With 16-bit maps: {', '.join(self._in_int16)}"))
        if self._in_int4:
            notes.append(printable(f"With 4-bit weights: {', '.join(self._in_int4)}"))
        notes += widening_notes(self.widened, self._in_int16)
        if self._dead:
            notes.append(f"Left out: {self._dead:,} dead channel{'s' * (self._dead > 1)}")
        if self.trades:
            notes += [f"Traded: {printable(trade)}" for trade in self.trades]
        elif self.budget is not None:
            notes.append("Traded: nothing, the fastest plan fits")
        return notes


def widening_notes(widened: Sequence[tuple[str, str]], in_int16: Collection[str]) -> list[str]:
    """A line for each run of layers that have one format for one reason."""
    runs = itertools.groupby(
        widened, key=lambda each: ("int16" if each[0] in in_int16 else "float32", each[1])
    )
    return [
        printable(f"Widened to {form}: {', '.join(name for name, _ in run)} ({why})")
        for (form, why), run in runs
    ]


def _size_rows(sizes: dict[str, int | None]) -> list[list[str]]:
    return [[name, format_size(size), f"{size:,}"] for name, size in sizes.items() if size is not None]


def _element(tag: str, text: str) -> str:
    from html import escape

    return f"<{tag}>{escape(printable(text))}</{tag}>"


def _html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(_element("th", cell) for cell in header)
    body = "\n".join("<tr>" + "".join(_element("td", cell) for cell in row) + "</tr>" for row in rows)
    return f"<table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}\n</tbody>\n</table>"
