"""Runs a long sequence in stretches, and keeps the state between them.

In training, backward then redoes each. In inference, each has the products of its inputs made at once.
"""

from __future__ import annotations

import copy
import itertools
import math

from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.lower.nodes.past import Past
from timlpy._compiler.lower.nodes.recurrent import Recurrent
from timlpy._ir import Source, View

_FEWEST_STEPS = 64
_MOST_STRETCHES = 64  # each has ops of its own


def is_long(node: Node) -> bool:
    return isinstance(node, Recurrent) and node.needs_gradient and node.steps >= _FEWEST_STEPS


def in_stretches(e: Emitter, node: Node) -> Node:
    """What to predict with: the node itself, unless it is too long to multiply all of its inputs at once."""
    request = e.request
    if not isinstance(node, Recurrent) or not request.target.predicts_in_stretches or request.statistics:
        return node
    count = node.hoisted_stretches(e)
    is_usual = not (node.layer._quantized or isinstance(node.inputs[0], Past))
    return Stretches(node, count) if is_usual and 1 < count <= _MOST_STRETCHES else node


class Stretches(Node):
    """Replaces a recurrent node, and runs shorter copies of it."""

    def __init__(self, whole: Node, count: int | None = None) -> None:
        assert isinstance(whole, Recurrent)
        super().__init__(whole.layer, whole.inputs)
        self._whole = whole
        count = count or min(math.isqrt(whole.steps), _MOST_STRETCHES)
        edges = (whole.steps * index // count for index in range(count + 1))
        self._rows = list(itertools.starmap(range, itertools.pairwise(edges)))
        if whole.settings.reverse:
            self._rows.reverse()
        self._first_states: list[list[Node]] = []  # of each stretch

    def forward(self, e: Emitter) -> Source:
        whole = self._whole
        x, output = e.values(self.inputs[0]), e.output_map(whole)
        self._first_states = [self.inputs[1:]]
        for rows in self._rows:
            stretch = self._stretch(e, x, rows, self._first_states[-1])
            stretch.needs_gradient = False
            e.band_maps[stretch] = _steps_of(output, rows) if whole.settings.sequence else output
            stretch.forward(e)
            saved = e.saved_for_backward[whole] = e.saved_for_backward[stretch]
            ends = whole.new_ends()
            e.know({end: Source(saved.states[part].after.at(-1)) for part, end in ends.items()})
            self._first_states.append(list(ends.values()))
        return Source(output)

    def backward(self, e: Emitter, gradient: View) -> None:
        whole, source = self._whole, self.inputs[0]
        e.source(whole)
        x, passed, ends = e.values(source), e.new_gradient(source), whole.ends
        for rows, first_states in reversed(list(zip(self._rows, self._first_states, strict=False))):
            stretch = self._stretch(e, x, rows, first_states)
            stretch.ends = ends
            if whole.settings.sequence:
                incoming = _steps_of(gradient, rows)
            else:
                incoming = gradient if ends is whole.ends else e.gradients.pop(ends["output"])
            with e.on_one_thread():  # so that all stretches add to one copy of each gradient
                e.forward(stretch)
                stretch.backward(e, incoming)
            if source.needs_gradient:
                share = e.gradients.pop(stretch.inputs[0])
                e.copy(share.size, input=share, output=_steps_of(passed, rows))
            ends = dict(zip(whole.parts, first_states, strict=False))
        if source.needs_gradient:
            e.add_gradient(source, passed)

    def _stretch(self, e: Emitter, x: View, rows: range, first_states: list[Node]) -> Recurrent:
        steps, stretch = _steps_of(x, rows), copy.copy(self._whole)
        sequence = Node(self.layer, [], self.inputs[0].needs_gradient, steps.shape)
        e.know({sequence: Source(steps)})
        stretch.inputs, stretch.steps = [sequence, *first_states], len(rows)
        if stretch.settings.sequence:
            stretch.shape, stretch.size = (len(rows), 1, stretch.outputs), len(rows) * stretch.outputs
        return stretch


def _steps_of(sequence: View, rows: range) -> View:
    return sequence.part((rows.start, 0, 0), (len(rows), 1, sequence.channels))
