"""The planner and the compiler's passes, checked on the programs themselves."""

import itertools

import numpy as np
import pytest
from helpers.random_networks import random_network
from hypothesis import given, settings
from hypothesis import strategies as st

import timlpy as tl
from timlpy._compiler import make_plan
from timlpy._compiler.lower.graph import Graph
from timlpy._compiler.plan import schedule, strategy
from timlpy._ir import Buffer, Loop, Op, View
from timlpy._memory.plan import lay_out
from timlpy._targets.desktop import DESKTOPS


def touching(*buffers, in_place=()):
    views = {str(i): View.dense(buffer, (1, 1, 1)) for i, buffer in enumerate(buffers)}
    return Op("copy", "layer", views, in_place=in_place)


def assert_apart(placements):
    for a, b in itertools.combinations(placements, 2):
        together = a.first <= b.last and b.first <= a.last
        assert not together or a.offset + a.size <= b.offset or b.offset + b.size <= a.offset, (a, b)


def request_for(net, threads, **options):
    return net._session.request(target=DESKTOPS["avx2"], threads=threads, **options)


def ops_of(steps):
    for step in steps:
        yield from ops_of(step.body) if isinstance(step, Loop) else [step]


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(1, 300_000), st.integers(0, 11), st.integers(0, 11)), min_size=1, max_size=25
    )
)
def test_buffers_that_are_live_together_never_overlap(lives):
    buffers = [(Buffer(str(i), size), {first, last}) for i, (size, first, last) in enumerate(lives)]
    layout = lay_out(
        [touching(*(buffer for buffer, uses in buffers if step in uses)) for step in range(12)], 1
    )
    placements = list(layout.placements())
    assert_apart(placements)
    assert {(p.name, p.first, p.last) for p in placements} == {(b.name, min(u), max(u)) for b, u in buffers}
    assert all(p.offset % 64 == 0 and p.offset + p.size <= layout.size for p in placements)
    assert layout.peak <= layout.size


@pytest.mark.parametrize(("read_again", "size"), [(False, 640), (True, 1280)])
def test_an_op_works_in_place_only_on_a_buffer_that_dies_there(read_again, size):
    x, y = Buffer("x", 640), Buffer("y", 640)
    steps = [touching(x), touching(x, y, in_place=(y, x)), touching(y, *[x] * read_again)]
    assert lay_out(steps, 1).size == size


def test_only_what_stays_inside_a_slice_loop_shrinks_to_a_slice():
    inside, crossing = Buffer("inside", 64, per_sample=True), Buffer("crossing", 64, per_sample=True)
    loop = Loop(3, [touching(inside), touching(inside, crossing)], sliced=True, strands=2)
    assert lay_out([loop, touching(crossing)], 100).size == 64 * (3 * 2 + 100)


@pytest.mark.parametrize("seed", range(12))
def test_no_strategy_overlaps_its_buffers(seed):
    request = request_for(random_network(f"planner {seed}").build(), 3, training=True, slots=1)
    graph = Graph(request, True)
    for option in strategy.for_batch(graph, request.batch, request.threads):
        assert_apart(list(lay_out(schedule.training(request, graph, option), option.samples).placements()))


@pytest.mark.parametrize("threads", [16, 64])
@pytest.mark.parametrize("name", ["cifar10_quick", "mobilenet_v1", "resnet18"])
def test_many_threads_all_get_work_but_not_a_gradient_each(name, threads):
    net = getattr(tl.models, name)(max_batch_size=64)
    steps = make_plan(request_for(net, threads, training=True, slots=0)).layouts["train"].steps
    shares = []
    for step in steps:
        strands = step.strands if isinstance(step, Loop) else 1
        shares += [(op.flops, strands * op.shards / threads) for op in ops_of([step])]
    assert np.average([share for _, share in shares], weights=[flops for flops, _ in shares]) > 0.9
    updates = [op.arguments for op in ops_of(steps) if op.kind == "update"]
    assert max(op["copies"] for op in updates if op["gradient"].size > 1 << 15) <= 8


def test_a_program_prints_its_loops_and_ops():
    net = tl.models.row_lstm(max_batch_size=8)
    text = "\n".join(map(str, make_plan(request_for(net, 2)).layouts["many"].steps))
    assert "in 2 strands:" in text
    assert "\n  28 steps:\n    lstm1: conv x1 (lstm1.weight_ih" in text
