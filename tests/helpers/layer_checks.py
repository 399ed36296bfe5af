"""Hold a few layers against the float64 reference."""

import math
from dataclasses import dataclass

import numpy as np

import timlpy as tl

from .compare import TOLERANCE, assert_close, assert_small, gradient_errors, update_errors
from .draws import network_with, normal, random_weights
from .paths import assert_plan_holds, cpu_paths, on_path
from .reference import SAFE_MARGIN, Trace


@dataclass
class LayerCase:
    """Layers that read a map called "x" of the given shape, whose values have the given spread.

    With `probe`, the input is an identity matrix and the samples are the columns of a Linear layer's
    weight, whose gradient is then the whole gradient of "x". Without it, "x" is the Input itself.
    `paths` picks some of the code paths by their numbers, which wrap around.
    """

    shape: tuple
    layers: list
    batch: int = 3
    probe: bool = True
    spread: float = 1.0
    paths: tuple | None = None

    def all_layers(self):
        if not self.probe:
            return [tl.Input(self.shape, name="x"), *self.layers]
        probe = tl.Linear(math.prod(self.shape), bias=False, name="probe")
        return [tl.Input((self.batch,)), probe, tl.Reshape(self.shape, name="x"), *self.layers]

    def code_paths(self):
        every = cpu_paths()
        return every if self.paths is None else [every[number % len(every)] for number in self.paths]

    def draw(self):
        """A network, its weights, a batch that stays clear of every kink, and that batch's trace."""
        net = tl.Network(self.all_layers(), max_batch_size=self.batch, loss="mse")
        for attempt in range(200):
            rng = np.random.default_rng(attempt)
            weights = random_weights(net, rng)
            x = self.spread * normal(rng, self.batch, *self.shape)
            if self.probe:
                weights["probe.weight"] = x.reshape(self.batch, -1).T
                x = np.eye(self.batch, dtype=np.float32)
            trace = Trace(net, x, weights, training=True)
            if trace.margin > SAFE_MARGIN:
                return net, weights, x, normal(rng, *trace.output.shape), trace
        raise AssertionError("every draw came near a kink: use a smaller map or a smooth activation")

    def build(self, weights, **options):
        return network_with(self.all_layers(), weights, max_batch_size=self.batch, loss="mse", **options)


def check_outputs(case, **options):
    """Inference alone, on a network with these options: another device, say, or float16."""
    plain, weights, x, _, _ = case.draw()
    expected = Trace(plain, x, weights).output
    net = case.build(weights, **options)
    tolerance = TOLERANCE[options.get("dtype", "float32")]
    assert_close(net.predict(x), expected, tolerance, f"output with {options}")
    assert_close(net.predict(x[:1]), expected[:1], tolerance, f"one sample's output with {options}")
    assert_plan_holds(net, training=False)


def check_on_every_path(case):
    """Outputs, gradients and one update, on each instruction set with 1, 2 and 3 threads."""
    plain, weights, x, y, trace = case.draw()
    output, gradients = Trace(plain, x, weights).output, trace.gradients(y)
    lr = 1 / max(np.abs(gradient).max() for gradient in gradients.values())
    updated = {key: weights[key] - lr * gradient for key, gradient in gradients.items()}
    for isa, threads in case.code_paths():
        where = f"on {isa} with {threads} threads"
        # Poisoning adds work between the ops, which could hide a missing barrier; so one count goes without.
        with on_path(isa, poison=threads != 2):
            net = case.build(weights, threads=threads, optimizer=tl.SGD(float(lr), momentum=0.9))
            assert_close(net.predict(x), output, what=f"output {where}")
            assert_plan_holds(net, training=False)
            assert_small(gradient_errors(net.gradients(x, y), gradients), what=f"gradients {where}")
            assert_close(net.train_step(x, y), trace.loss(y), what=f"loss {where}")
            assert_plan_holds(net, training=True)
        state = net.state_dict()
        assert_small(update_errors(state, updated, weights), what=f"update {where}")
        for key, expected in trace.statistics.items():
            assert_close(state[key], expected, what=f"{key} {where}")
