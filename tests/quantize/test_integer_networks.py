"""Random networks, in every mix of formats, give the integer reference's bits, however they are run."""

import functools
import pickle
import random

import numpy as np
import pytest
from helpers.compare import assert_same_bits
from helpers.draws import normal, randomised
from helpers.integer_checks import (
    assert_gives,
    check_integers,
    checked_outputs,
    expected_outputs,
    integer_draw,
    is_all_int8,
    outputs_of,
    random_formats,
)
from helpers.integer_reference import KINDS, every_map
from helpers.network_checks import described
from helpers.paths import assert_plan_holds, on_path, smallest_budget
from helpers.processes import output_of
from helpers.random_networks import seeds
from helpers.streams import fed, random_causal_layers

import timlpy as tl

SEEDS = seeds(60)


@pytest.fixture
def threads(seed):
    """Each seed takes the next instruction set, with dead arena bytes poisoned."""
    available = tl.cpu_info().available
    with on_path(available[seed // 3 % len(available)]):
        yield 1 + seed // 2 % 3


@pytest.mark.parametrize("seed", SEEDS)
def test_every_instruction_set_and_thread_count(seed):
    for index, isa in enumerate(tl.cpu_info().available):
        count = 1 + (seed // 3 + index) % 3
        with on_path(isa, poison=count != 2):  # poisoning could hide a missing barrier
            check_integers(seed, threads=count)


@pytest.mark.parametrize("seed", SEEDS)
def test_other_budgets_and_batch_sizes(seed, threads):
    _, small, _ = integer_draw(seed)
    options = {"threads": threads, "max_batch_size": small.max_batch_size + seed % 4 * 5}
    build = functools.partial(small.copy, **options)
    least, most = smallest_budget(build, training=False), build().memory().planned
    for budget in least, random.Random(seed).randint(least, most):
        assert check_integers(seed, memory_budget=budget, **options).allocated <= budget


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_file_a_pickle_a_share_and_an_inner_layer(seed, threads, tmp_path):
    case, small, x = integer_draw(seed)
    with described(case):
        small.save(tmp_path / "small.timl")
        for net in (
            tl.load(tmp_path / "small.timl"),
            pickle.loads(pickle.dumps(small)),
            small.share(threads=threads),
        ):
            assert net.dtype == "int8"
            assert_gives(net, x, expected_outputs(seed))
        net.reset_state()
        inner = net.layers[seed % len(net.layers)].name
        assert np.array_equal(net.predict(x, layer=inner), every_map(net, x)[inner])


@pytest.mark.parametrize("seed", [seed for seed in seeds(30) if seed % 3])
def test_float_layers_between_int8_ones(seed, threads):
    case, small, x = integer_draw(seed, mixed=True)
    with described(case):
        net = small.copy(threads=threads)
        assert_same_bits(outputs_of(net, x), checked_outputs(net, x))
        assert_plan_holds(net, training=False)
        assert net.memory().float_layers == tuple(each.name for each in net.layers if not each.quantization)


@pytest.mark.parametrize("seed", seeds(60))
def test_a_stream_gives_the_whole_sequences_bits(seed, threads):
    rng, small = np.random.default_rng(seed), None
    while not (small and is_all_int8(small)):
        layers, stride = random_causal_layers(rng)
        x = normal(rng, 3, stride * 42, 5)
        net = randomised([tl.Input(x.shape[1:], name="x"), *layers], max_batch_size=3, threads=threads)
        small = net.quantize(x, tolerance=None, **random_formats(net, seed))
    steps, whole = stride * int(rng.choice([2, 3, 7])), small.predict(x)
    stream = small.stream(steps)
    joined = np.concatenate(fed(stream, x, steps), 1)[:, stream.delay :]
    count = min(joined.shape[1], whole.shape[1])
    assert count > 0
    assert np.array_equal(joined[:, :count], whole[:, :count])
    assert_plan_holds(stream, training=False)


def test_plain_dot_products_give_the_same_bits(tmp_path):
    """The choice is made as the library loads, so it takes a process of its own."""
    script = """
        import pathlib, pickle, sys
        from helpers.integer_checks import assert_gives

        cases = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
        for case in cases:
            assert_gives(*case)
        print(len(cases))
    """
    cases = [(*integer_draw(seed)[1:], expected_outputs(seed)) for seed in SEEDS]
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    assert output_of(script, tmp_path / "cases", TIMLPY_PLAIN_DOT="1", TIMLPY_POISON="1") == str(len(SEEDS))


def test_the_networks_reach_every_int8_layer():
    assert {layer._kind for seed in range(60) for layer in integer_draw(seed)[1].layers} == KINDS.keys()
