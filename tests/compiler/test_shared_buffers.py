"""Tangles of views, concats and in-place layers, where any map may be read again, or be an output."""

import functools
import math
import random

import numpy as np
import pytest
from helpers.compare import assert_close, assert_small, gradient_errors, tensor_errors
from helpers.draws import normal, randomised
from helpers.paths import assert_plan_holds, cpu_paths, on_path, smallest_budget
from helpers.random_networks import seeds
from helpers.random_networks.deployed import DeployedGraph
from helpers.reference import SAFE_MARGIN, Trace, by_name

import timlpy as tl


class Tangle(DeployedGraph):
    def alike(self, but=None):
        """The maps with the tip's shape, `but` for one axis."""

        def rest(shape):
            return [None if axis == but else size for axis, size in enumerate(shape, 1)]

        return [name for name, shape in self.shapes.items() if rest(shape) == rest(self.shape)]

    def half(self):
        axis, size = self.any_axis()
        ends = self.pick((0, -(-size // 2)), (size // 2, None), (0, None, 2), (None, None), (None, None, -1))
        self.add(tl.Slice, *ends, axis=axis)

    def concat(self):
        axis = self.pick(*self.axes)
        self.join(
            tl.Concat, [self.tip, *self.rng.choices(self.alike(axis), k=self.pick(0, 1, 1, 2))], axis=axis
        )

    def combine(self):
        self.join(self.pick(tl.Add, tl.Add, tl.Multiply), [self.tip, self.pick(*self.alike())])

    def nonlinear(self):
        self.pick(functools.partial(self.add, tl.Nonlinear, self.pick("tanh", "silu", "relu")), self.clip)()

    def product(self):
        self.same_size(self.pick(4, 8, self.shape[0]))

    def grow(self):
        self.tip = self.pick(*self.shapes, *list(self.shapes)[-2:] * 4)
        steps = [self.half, self.concat, self.combine, self.nonlinear, self.product] * 3
        steps += [
            self.batch_norm,
            self.scale,
            self.dropout,
            self.layer_norm,
            self.softmax,
            self.moves,
            self.pad,
        ]
        steps += [self.padded_conv] * bool(self.extent) + [self.final_state] * 3 * (len(self.extent) == 1)
        self.half() if math.prod(self.shape) > 1500 else self.pick(*steps)()


def draw(seed):
    """Layers whose every end is trained, a batch for them, and what the reference makes of it."""
    for attempt in range(40):
        graph, rng = Tangle(random.Random(f"{seed} {attempt}"), False, False), np.random.default_rng(seed)
        shape = graph.pick((8, 4, 4), (8, 4, 4), (4, 8, 8), (4, 8), (16,))
        graph.add(tl.Input, shape)
        graph.scale()
        for _ in range(graph.rng.randint(4, 12)):
            graph.grow()
        build = functools.partial(randomised, graph.layers, seed, max_batch_size=7, loss="mse")
        net, x = build(), normal(rng, 6, *shape)
        trace = Trace(net, x, training=True)
        y = {name: normal(rng, *trace.maps[name].shape) for name in net.outputs}
        rounded = Trace(net, x, training=True, storage="float32").gradients(y)
        if trace.margin > SAFE_MARGIN and max(gradient_errors(rounded, trace.gradients(y)).values()) < 3e-6:
            return build, x, y, trace
    raise AssertionError(f"no well-conditioned network for seed {seed}")


@pytest.mark.parametrize("seed", seeds(18))
def test_no_map_is_overwritten_while_it_is_needed(seed):
    (isa, threads), (build, x, y, trace) = cpu_paths()[seed % len(cpu_paths())], draw(seed)
    build = functools.partial(build, threads=threads)
    with on_path(isa):
        for budget in None, smallest_budget(build, training=True):
            net = build(memory_budget=budget)
            print(*net.layers, budget, sep="\n")
            maps = Trace(net, x).maps
            assert_small(
                tensor_errors(by_name(net.predict(x), net.outputs), {name: maps[name] for name in y})
            )
            assert_small(gradient_errors(net.gradients(x, y), trace.gradients(y)))
            assert_close(net.train_step(x, y), trace.loss(y))
            assert_plan_holds(net, training=True)
