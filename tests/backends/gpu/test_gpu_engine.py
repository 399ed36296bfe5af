"""The engine on its own: several inputs and losses, and what it copies on the host."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal, randomised

import timlpy as tl
from timlpy._backends import backend_for
from timlpy._backends.protocol import Feed
from timlpy._compiler import Request
from timlpy._compiler.request import Loss
from timlpy._targets.gpu import GPU
from timlpy.errors import MemoryBudgetError


def engine_of(gpu, nets, batch, *, a_sample_at_a_time):
    """One engine for unconnected networks, each with its own input, output and loss."""
    layers = tuple(layer for net, *_ in nets for layer in net.layers)
    losses = tuple(Loss(net.layers[-1], *loss) for net, *loss in nets)
    request = Request(layers, tuple(loss.output for loss in losses), batch, GPU, 1, losses=losses)
    backend = backend_for(gpu)
    if a_sample_at_a_time:
        with pytest.raises(MemoryBudgetError) as refusal:
            backend.plan(replace(request, budget=1))
        request = replace(request, budget=refusal.value.minimum)
    plan = backend.plan(request)
    assert (plan.samples == 1) == a_sample_at_a_time
    return backend.engine(plan, {})


@pytest.mark.parametrize("a_sample_at_a_time", [False, True])
def test_each_input_and_loss_keeps_to_its_own(gpu, a_sample_at_a_time):
    rng, weights = np.random.default_rng(0), (1, 2, 0, 0.5, 3)
    image = randomised([tl.Input((3, 9, 8), name="image"), tl.Scale(name="a")], loss="mse")
    vector = randomised(
        [tl.Input((5,), name="vector"), tl.Scale(name="b")], loss="cross_entropy", class_weight=weights
    )
    engine = engine_of(
        gpu, [(image, "mse"), (vector, "cross_entropy", weights)], 6, a_sample_at_a_time=a_sample_at_a_time
    )
    pixels, values = rng.integers(0, 256, (6, 3, 9, 8), np.uint8), normal(rng, 6, 5)
    targets = [rng.random((6, 3, 9, 8)).astype(">f8"), rng.integers(0, 5, 12).astype(">u2")[::2]]
    order = np.array([4, 0, 5, 2])
    for inputs in (
        [pixels, values.astype(">f8")[::-1]],
        [np.asfortranarray(pixels > 99), pixels[:, 0, 0, :5]],
    ):
        outputs = [np.empty((6, 3, 9, 8), np.float32), np.empty((6, 5), np.float32)]
        engine.predict(inputs, outputs, 1)
        scores = engine.score(Feed(inputs, targets, 4, order), top=2, threads=1)
        for net, x, y, output, score in zip((image, vector), inputs, targets, outputs, scores, strict=True):
            assert_close(output, net.predict(x))
            alone = net.copy(max_batch_size=4)._session.engine()
            assert score == pytest.approx(
                alone.score(Feed([x], [y], 4, order), top=2, threads=1)[0], rel=1e-5
            )


def test_the_host_copies_only_the_samples_that_run_at_a_time(gpu):
    nets = [(tl.Network([tl.Input((2, 50, 50), name=name)]), "mse") for name in ("left", "right")]
    engine = engine_of(gpu, nets, 64, a_sample_at_a_time=True)
    x = np.ones((64, 50, 50, 2), ">f8").transpose(0, 3, 1, 2)
    outputs = [np.empty(x.shape, np.float32) for _ in nets]

    def call():
        engine.predict([x, x], outputs, 1)
        engine.score(Feed([x, x], [x, x], 64, np.arange(64)), top=1, threads=1)

    call()
    tracemalloc.start()
    try:
        call()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < outputs[0].nbytes / 4
