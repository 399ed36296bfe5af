"""Seeded random graphs against PyTorch and the float64 reference, with dead arena bytes set to NaN."""

import functools
import random

import numpy as np
import pytest
from helpers.compare import assert_close, assert_same_bits, assert_small, tensor_errors
from helpers.layer_cases import ACTIVATIONS, LSTM_ACTIVATIONS, NORM_REGIONS
from helpers.layer_cases.table import (
    COORDINATES,
    FURTHER_ACTIVATIONS,
    PAD_MODES,
    POSITIVE_FUNCTIONS,
    ROUNDINGS,
)
from helpers.network_checks import (
    check_inference,
    check_training,
    described,
    inference_draw,
    noisy_draw,
    training_draw,
)
from helpers.paths import cpu_paths, on_path, smallest_budget
from helpers.random_networks import seeds
from helpers.random_networks.features import missing

import timlpy as tl

# The seeds of classifiers, and of networks that also have the layers of deployed models.
TRAINING_SEEDS, DEPLOYED_TRAINING_SEEDS = seeds(80), seeds(80)
INFERENCE_SEEDS, DEPLOYED_INFERENCE_SEEDS = seeds(40), seeds(27)


def each_seed(of_classifiers, of_deployed):
    pairs = [(seed, False) for seed in of_classifiers] + [(seed, True) for seed in of_deployed]
    return pytest.mark.parametrize(("seed", "deployed"), pairs)


@pytest.fixture
def threads(seed):
    """Each seed takes the next code path."""
    isa, count = cpu_paths()[seed % len(cpu_paths())]
    with on_path(isa):
        yield count


def random_budget(seed, build, *, training):
    least, most = smallest_budget(build, training=training), build().memory(training=training).planned
    assert least <= most
    rng = random.Random(seed)
    return rng.choice([least, rng.randint(least, most), rng.randint(least, most)])


@each_seed(TRAINING_SEEDS, DEPLOYED_TRAINING_SEEDS)
def test_training_matches_pytorch(seed, deployed, threads):
    check_training(seed, deployed=deployed, threads=threads)


@each_seed(TRAINING_SEEDS, DEPLOYED_TRAINING_SEEDS)
def test_training_matches_pytorch_under_a_budget(seed, deployed, threads):
    build = functools.partial(training_draw(seed, deployed)[0].build, threads=threads)
    budget = random_budget(seed, build, training=True)
    assert check_training(seed, deployed=deployed, threads=threads, memory_budget=budget).allocated <= budget


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@each_seed(INFERENCE_SEEDS, DEPLOYED_INFERENCE_SEEDS)
def test_inference_matches_the_reference(seed, deployed, threads, dtype):
    options = {"threads": threads, "dtype": dtype}
    check_inference(seed, deployed=deployed, **options)
    budget = random_budget(
        seed, functools.partial(inference_draw(seed, dtype, deployed)[0].build, **options), training=False
    )
    assert check_inference(seed, deployed=deployed, memory_budget=budget, **options).allocated <= budget


def train_with_random_draws(seed, deployed, **options):
    case = noisy_draw(seed, deployed)
    net, rng = case.build(**options), np.random.default_rng(seed)
    losses = [net.train_step(*case.batch(rng, size)) for size in case.batch_sizes(rng)]
    return losses, net.state_dict()


@each_seed(seeds(18), seeds(9))
def test_the_same_seed_gives_the_same_bits(seed, deployed, threads):
    first, second = (train_with_random_draws(seed, deployed, threads=threads) for _ in range(2))
    assert first[0] == second[0]
    assert_same_bits(first[1], second[1])


@each_seed(seeds(18), seeds(9))
def test_threads_and_budgets_change_no_mask_or_crop(seed, deployed, threads):
    case = noisy_draw(seed, deployed)
    budget = smallest_budget(functools.partial(case.build, threads=threads), training=True)
    with described(case):
        expected_losses, expected = train_with_random_draws(seed, deployed, threads=1)
        losses, weights = train_with_random_draws(seed, deployed, threads=threads, memory_budget=budget)
        assert_close(losses, expected_losses, what="losses")
        assert_small(tensor_errors(weights, expected), what="weights")


def test_the_trained_networks_reach_every_layer_and_option():
    both, anywhere = (
        (False, True),
        ("linear", "nonlinear", "batch_norm", "scale", "dropout", "softmax", "add"),
    )
    wanted = [
        *((kind, "rank", (1, 2, 3)) for kind in ("input", "reshape", "concat", *anywhere)),
        *((kind, "rank", (2, 3)) for kind in ("conv", "pooling", "transpose", "multiply")),
        *((kind, "frozen", both) for kind in ("conv", "linear", "batch_norm", "scale", "lstm")),
        *((kind, "bias", both) for kind in ("conv", "linear", "scale")),
        *((kind, "broadcast three", both) for kind in ("add", "multiply")),
        ("input", "mean scale", ("0-d", "1-d")),
        ("input", "mean", ("3-d",)),
        ("conv", "oblong strided dilated uneven grouped depthwise multiplied winograd", both),
        ("conv", "channels", (1, "over 64")),
        ("conv", "padding", ("same",)),
        ("pooling", "oblong strided uneven ceil count_padding", both),
        ("pooling", "method", ("max", "mean")),
        ("pooling", "kernel", ("global",)),
        ("nonlinear", "function", ACTIVATIONS),
        ("norm", "region", NORM_REGIONS),
        ("norm", "scaled", both),
        ("lstm", "peephole cifg sequence reverse stateful", both),
        ("lstm", "projection cell_clip projection_clip", (None, "0-d")),
        ("lstm", "activation", LSTM_ACTIVATIONS),
        ("concat", "along_channels", both),
        ("SGD", "momentum nesterov weight_decay", (True,)),
        *((name, "betas weight_decay", (True,)) for name in ("Adam", "AdamW")),
        ("lr", "function", both),
        ("cross_entropy", "after", ("softmax", "linear")),
        ("cross_entropy", "rank", (1, 2, 3)),
        ("binary_cross_entropy", "after", ("nonlinear", "linear")),
        ("mse", "after", ("linear", "softmax")),
        ("network", "class_weight loss one_hot", (True,)),
    ]
    draws = [training_draw(seed, False) for seed in TRAINING_SEEDS]
    assert not missing(wanted, [case for case, *_ in draws])
    assert {1, 13} <= {len(x) for _, _, batches, _ in draws for x, _ in batches}
    assert any(len(batches[1][0]) < len(batches[0][0]) for _, _, batches, _ in draws)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_inference_networks_reach_every_layer_and_what_training_cannot(dtype):
    cases = [inference_draw(seed, dtype, False)[0] for seed in INFERENCE_SEEDS]
    kinds = {tl.Input, tl.Conv, tl.Pooling, tl.Nonlinear, tl.Norm, tl.Linear, tl.Dropout, tl.Softmax}
    kinds |= {tl.BatchNorm, tl.Scale, tl.LSTM, tl.Add, tl.Multiply, tl.Concat, tl.Reshape, tl.Transpose}
    assert {type(layer) for case in cases for layer in case.layers} == kinds
    wanted = [("input", "crop", ("1-d",)), ("input", "mirror", (True,)), ("network", "outputs", (1, 2))]
    assert not missing(wanted, cases)


DEPLOYED_KINDS = {
    *("conv_transpose", "resize", "slice", "pad", "gru", "final_state"),
    *("layer_norm", "group_norm", "clip", "maximum"),
}


def test_the_trained_networks_reach_every_deployed_layer_and_option():
    both, joins = (False, True), ("add", "multiply", "maximum")
    anywhere = "slice", "pad", "layer_norm", "group_norm", "clip", "maximum"
    wanted = [
        *((kind, "rank", (1, 2, 3)) for kind in anywhere),
        *((kind, "rank", (2, 3)) for kind in ("conv_transpose", "resize")),
        *((kind, "frozen", both) for kind in ("conv_transpose", "gru", "layer_norm", "group_norm")),
        *((kind, "broadcast three vector", both) for kind in joins),
        *((kind, "spread", (1, 2, 3)) for kind in joins),
        ("conv_transpose", "oblong strided dilated uneven grouped bias lengthened", both),
        ("conv_transpose", "by_channel", both),
        ("resize", "method", ("nearest", "linear")),
        ("resize", "size scale", (None, "0-d", "1-d")),
        ("resize", "coordinates", (None, *COORDINATES)),
        ("resize", "rounding", (None, *ROUNDINGS)),
        ("slice", "along", (1, 2, 3)),
        ("slice", "by", (1, 2, -1, -2)),
        ("slice", "before", ("slice", "conv", "linear", "pooling", "gru")),
        ("slice", "after", ("batch_norm", "input")),
        ("pad", "mode", PAD_MODES),
        ("pad", "axis", (None, "0-d")),
        ("pad", "zeros", both),
        ("pad", "before", ("conv",)),
        ("gru", "sequence reverse stateful reset_after", both),
        ("gru", "inputs", (1, 2)),
        ("lstm", "inputs", (1, 2, 3)),
        ("final_state", "part", ("output", "cell")),
        ("final_state", "after", ("lstm", "gru")),
        ("group_norm", "grouped by_channel", both),
        ("clip", "low high", (None, "0-d")),
        ("clip", "after", ("conv", "batch_norm", "linear")),
        ("concat", "after", ("concat", "resize")),
        ("transpose", "after", ("reshape", "transpose")),
        ("nonlinear", "function", (*FURTHER_ACTIVATIONS, *POSITIVE_FUNCTIONS)),
        ("softmax", "log", both),
        ("input", "bordered", both),
        ("network", "inputs outputs trained", (1, 2, 3)),
        ("network", "loss loss_weight class_weight", ("dict",)),
        ("network", "idle", both),
    ]
    assert not missing(wanted, [training_draw(seed, True)[0] for seed in DEPLOYED_TRAINING_SEEDS])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_inference_networks_reach_every_deployed_layer(dtype):
    cases = [inference_draw(seed, dtype, True)[0] for seed in DEPLOYED_INFERENCE_SEEDS]
    assert {layer._kind for case in cases for layer in case.layers} >= DEPLOYED_KINDS


def test_the_budgets_make_every_trade():
    trades = set()
    for seed in DEPLOYED_TRAINING_SEEDS:
        build = functools.partial(
            training_draw(seed, True)[0].build, threads=cpu_paths()[seed % len(cpu_paths())][1]
        )
        trades |= set(
            build(memory_budget=random_budget(seed, build, training=True)).memory(training=True).trades
        )
        if all(word in " ".join(trades).lower() for word in ("recomputes", "slices", "small blocks")):
            return
    raise AssertionError(f"the only trades were {trades}")
