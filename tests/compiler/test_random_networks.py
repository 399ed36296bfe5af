"""Seeded random graphs against PyTorch and the float64 reference, with dead arena bytes set to NaN."""

import functools
import random

import numpy as np
import pytest
from helpers.compare import assert_close, assert_same_bits, assert_small, tensor_errors
from helpers.layer_cases import ACTIVATIONS, LSTM_ACTIVATIONS, NORM_REGIONS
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

import timlpy as tl

TRAINING_SEEDS, INFERENCE_SEEDS = seeds(80), seeds(40)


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


@pytest.mark.parametrize("seed", TRAINING_SEEDS)
def test_training_matches_pytorch(seed, threads):
    check_training(seed, threads=threads)


@pytest.mark.parametrize("seed", TRAINING_SEEDS)
def test_training_matches_pytorch_under_a_budget(seed, threads):
    build = functools.partial(training_draw(seed)[0].build, threads=threads)
    budget = random_budget(seed, build, training=True)
    assert check_training(seed, threads=threads, memory_budget=budget).allocated <= budget


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("seed", INFERENCE_SEEDS)
def test_inference_matches_the_reference(seed, threads, dtype):
    options = {"threads": threads, "dtype": dtype}
    check_inference(seed, **options)
    budget = random_budget(
        seed, functools.partial(inference_draw(seed, dtype)[0].build, **options), training=False
    )
    assert check_inference(seed, memory_budget=budget, **options).allocated <= budget


def train_with_random_draws(seed, **options):
    case = noisy_draw(seed)
    net, rng = case.build(**options), np.random.default_rng(seed)
    losses = [net.train_step(*case.batch(rng, size)) for size in case.batch_sizes(rng)]
    return losses, net.state_dict()


@pytest.mark.parametrize("seed", seeds(18))
def test_the_same_seed_gives_the_same_bits(seed, threads):
    first, second = (train_with_random_draws(seed, threads=threads) for _ in range(2))
    assert first[0] == second[0]
    assert_same_bits(first[1], second[1])


@pytest.mark.parametrize("seed", seeds(18))
def test_threads_and_budgets_change_no_mask_or_crop(seed, threads):
    case = noisy_draw(seed)
    budget = smallest_budget(functools.partial(case.build, threads=threads), training=True)
    with described(case):
        expected_losses, expected = train_with_random_draws(seed, threads=1)
        losses, weights = train_with_random_draws(seed, threads=threads, memory_budget=budget)
        assert_close(losses, expected_losses, what="losses")
        assert_small(tensor_errors(weights, expected), what="weights")


def layer_features(net, layer):
    kind, options = layer._kind, layer._arguments()
    shapes = [net[name]._shape for name in layer.inputs or ()] or [layer._raw_shape]
    yield kind, "rank", len(shapes[0])
    yield kind, "channels", "over 64" if layer.channel > 64 else layer.channel
    yield kind, "frozen", not layer.trainable
    for name, value in options.items():
        yield kind, name, value if isinstance(value, bool | str | None) else f"{np.ndim(value)}-d"
    if kind in ("conv", "pooling"):
        kernel, stride, dilation, padding = layer._window
        yield kind, "oblong", len(shapes[0]) == 3 and kernel[0] != kernel[1]
        yield kind, "strided", max(stride) > 1
        yield kind, "dilated", max(dilation) > 1
        yield kind, "uneven", padding[:2] != padding[2:]
    if kind == "conv":
        inputs = net[layer.inputs[0]].channel
        yield kind, "grouped", 1 < options["groups"] < inputs
        yield kind, "depthwise", 1 < options["groups"] == inputs == layer.channel
        yield kind, "multiplied", 1 < options["groups"] == inputs < layer.channel
        roomy = min(inputs, layer.channel) >= 16 * options["groups"] and min(layer.row, layer.col) >= 7
        yield kind, "winograd", roomy and kernel[0] == kernel[1] in (3, 5) and max(*stride, *dilation) == 1
    if kind == "concat":
        yield kind, "along_channels", layer.channel > net[layer.inputs[0]].channel
    if kind in ("add", "multiply"):
        yield kind, "broadcast", len(set(shapes)) > 1
        yield kind, "three", len(shapes) > 2


def features(case):
    net = case.build()
    name, settings = case.optimizer
    found = {feature for layer in net.layers for feature in layer_features(net, layer)}
    found |= {(name, key, True) for key in settings} | {("lr", "function", callable(settings["lr"]))}
    found |= {(case.loss, "after", net.layers[-1]._kind), ("network", "outputs", len(net.outputs))}
    found |= {("network", key, True) for key in case.options} | {("network", "one_hot", case.one_hot)}
    return found | {(case.loss, "rank", len(case.output_shape))}


def missing(wanted, cases):
    wanted = {
        (kind, name, value) for kind, names, values in wanted for name in names.split() for value in values
    }
    return wanted - set().union(*map(features, cases))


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
    draws = [training_draw(seed) for seed in TRAINING_SEEDS]
    assert not missing(wanted, [case for case, *_ in draws])
    assert {1, 13} <= {len(x) for _, _, batches, _ in draws for x, _ in batches}
    assert any(len(batches[1][0]) < len(batches[0][0]) for _, _, batches, _ in draws)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_inference_networks_reach_every_layer_and_what_training_cannot(dtype):
    cases = [inference_draw(seed, dtype)[0] for seed in INFERENCE_SEEDS]
    kinds = {tl.Input, tl.Conv, tl.Pooling, tl.Nonlinear, tl.Norm, tl.Linear, tl.Dropout, tl.Softmax}
    kinds |= {tl.BatchNorm, tl.Scale, tl.LSTM, tl.Add, tl.Multiply, tl.Concat, tl.Reshape, tl.Transpose}
    assert {type(layer) for case in cases for layer in case.layers} == kinds
    wanted = [("input", "crop", ("1-d",)), ("input", "mirror", (True,)), ("network", "outputs", (1, 2))]
    assert not missing(wanted, cases)
