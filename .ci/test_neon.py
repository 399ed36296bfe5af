"""The NEON kernels against the portable ones and the references, on random networks. Run it with .ci/neon."""

import numpy as np
import pytest
from helpers.compare import TOLERANCE, assert_close, assert_small, tensor_errors
from helpers.network_checks import (
    check_inference,
    check_training,
    described,
    inference_draw,
    noisy_draw,
    predict_afresh,
)
from helpers.paths import on_path
from helpers.random_networks import seeds


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("seed", seeds(40))
def test_inference(seed, dtype):
    case, x, _ = inference_draw(seed, dtype)
    options = {"dtype": dtype, "threads": 1 + seed % 3}
    with on_path("neon"):
        neon = check_inference(seed, **options)
    with on_path("generic"):
        generic = case.build(**options)
    with described(case):
        actual, expected = (predict_afresh(net, x) for net in (neon, generic))
        if len(neon.outputs) == 1:
            actual, expected = {"output": actual}, {"output": expected}
        assert_small(tensor_errors(actual, expected), TOLERANCE[dtype], "outputs")


@pytest.mark.parametrize("seed", seeds(40))
def test_training_matches_pytorch(seed):
    with on_path("neon"):
        check_training(seed, threads=1 + seed % 3)


def train_with_random_draws(seed, isa):
    case, rng = noisy_draw(seed), np.random.default_rng(seed)
    with on_path(isa):
        net = case.build(threads=1 + seed % 3)
        losses = [net.train_step(*case.batch(rng, size)) for size in case.batch_sizes(rng)]
    return losses, net.state_dict()


@pytest.mark.parametrize("seed", seeds(40))
def test_training_with_dropout_and_crops(seed):
    losses, weights = zip(*(train_with_random_draws(seed, isa) for isa in ("neon", "generic")), strict=True)
    with described(noisy_draw(seed)):
        assert_close(*losses, what="losses")
        assert_small(tensor_errors(*weights), what="weights")
