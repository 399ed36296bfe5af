"""The least budget, and what a refusal says would fit, against networks that are really built that way."""

import dataclasses
import functools
import gc
import json
import pickle
import weakref
from unittest import mock

import numpy as np
import pytest
from helpers.paths import smallest_budget

import timlpy as tl
from timlpy._compiler.plan import search


def normed(**options):
    block = [tl.Conv(8, 3, padding=1), tl.BatchNorm(), tl.Nonlinear("relu")]
    layers = [tl.Input((3, 24, 24), mean=np.ones((3, 24, 24))), *block, *block, tl.Linear(4), tl.Softmax()]
    return tl.Network(layers, **{"max_batch_size": 12, "threads": 2} | options)


def stateful(**options):
    layers = [tl.Input((3, 4)), tl.LSTM(48, stateful=True), tl.Linear(2)]
    return tl.Network(layers, **{"max_batch_size": 12, "threads": 1} | options)


def dense(**options):
    return tl.Network([tl.Input((200,)), tl.Linear(300), tl.Linear(2, name="a.head")], **options)


def shared(**options):
    return normed().share(**options)


def refused(net, **mode):
    with pytest.raises(tl.MemoryBudgetError) as refusal:
        net.memory(**mode)
    return refusal.value


@pytest.mark.parametrize("build", [normed, stateful, shared])
@pytest.mark.parametrize(
    "mode", [{}, {"training": True}, {"training": True, "isa": "neon", "threads": 4, "ranks": 2}], ids=str
)
def test_the_minimum_fits_and_a_byte_less_does_not(build, mode):
    least = build().memory(**mode).minimum
    assert build(memory_budget=least).memory(**mode).minimum == least
    assert refused(build(memory_budget=least - 1), **mode).minimum == least


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_the_minimum_of_other_types(dtype):
    x = np.random.default_rng(0).random((4, 3, 24, 24))
    net = normed().quantize(x) if dtype == "int8" else normed(dtype=dtype)
    assert net.memory().minimum == smallest_budget(net.copy, training=False)


def test_answers_are_for_the_network_as_it_was():
    least = smallest_budget(normed, training=True)
    net, tight = normed(), normed(memory_budget=least - 1)
    report, error = net.memory(training=True), refused(tight, training=True)
    for layer in (*net.layers[:-2], *tight.layers[:-2]):
        layer.trainable = False
    assert report.minimum == least > net.memory(training=True).minimum
    assert str(error) == str(refused(normed(memory_budget=least - 1), training=True))


def test_a_report_keeps_no_weights_alive():
    net = normed()
    report, weight = net.memory(), weakref.ref(net["conv1"]._parameters["weight"])
    del net
    gc.collect()
    assert weight() is None
    assert report.minimum == smallest_budget(normed, training=False)


def test_nothing_more_is_planned_until_it_is_read():
    with mock.patch.object(search, "Graph", wraps=search.Graph) as graphs:
        report, error = normed().memory(), refused(normed(memory_budget=1))
        assert repr(report) and repr(error) and error.minimum
        assert graphs.call_count == 2
        assert str(report) and str(error)
        planned = graphs.call_count
        assert report.to_dict() and str(error) and error.largest_batch is None
        assert graphs.call_count == planned > 2


def test_reports_and_refusals_pickle_with_their_answers():
    report = normed().memory(training=True)
    again = pickle.loads(pickle.dumps(report))
    assert (again, again.minimum, str(again)) == (report, report.minimum, str(report))
    assert json.dumps(dataclasses.asdict(normed().memory()))

    error = refused(normed(memory_budget=report.minimum - 1), training=True)
    again = pickle.loads(pickle.dumps(error))
    assert (str(again), again.minimum, again.largest_batch) == (str(error), report.minimum, 11)
    plain = tl.MemoryBudgetError("no room", 5)
    assert (str(plain), plain.minimum, plain.largest_batch) == ("no room", 5, None)


@pytest.mark.parametrize(("build", "training"), [(normed, True), (stateful, True), (stateful, False)])
def test_the_largest_batch_is_the_largest_that_fits(build, training):
    needs = {
        batch: smallest_budget(functools.partial(build, max_batch_size=batch), training=training)
        for batch in range(1, 13)
    }
    for budget in (needs[1] - 1, needs[1], needs[5] - 1, needs[5], needs[12] - 1):
        expected = max((batch for batch, need in needs.items() if need <= budget), default=None)
        error = refused(build(memory_budget=budget), training=training)
        assert error.largest_batch == expected
        assert (f"; batch {expected} would fit" if expected else "no smaller batch would fit") in str(error)


def test_a_c_file_that_trains_has_a_largest_batch():
    mode = {"target": "portable", "training": True}
    ram = normed(max_batch_size=5).memory(**mode).minimum
    assert refused(normed(), **mode, ram=ram).largest_batch == 5


def head_only(**options):
    net = dense(**options)
    net["linear1"].trainable = False
    return net


ADAM = functools.partial(dense, optimizer=tl.Adam())


@pytest.mark.parametrize(
    ("words", "before", "after", "training"),
    [
        ("SGD with momentum", ADAM, dense, True),
        ("SGD without momentum", dense, functools.partial(dense, optimizer=tl.SGD(0.1)), True),
        ("freezing every layer but a.head", dense, head_only, True),
        ("compact=True", dense, functools.partial(dense, compact=True), True),
        ('dtype="float16"', dense, functools.partial(dense, dtype="float16"), False),
    ],
)
def test_an_option_is_said_to_fit_exactly_when_it_does(words, before, after, training):
    least = smallest_budget(after, training=training)
    enough, short = (
        str(refused(before(memory_budget=budget), training=training)) for budget in (least, least - 1)
    )
    assert words in enough and "would need" not in enough
    assert words not in short or f"{words} would need {least / 1024:.1f} KiB" in short


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"micro_batch": 4}, "micro_batch=4"),
        ({"micro_batch": 2, "compact": True}, "micro_batch=2 with compact=True"),
    ],
)
def test_the_largest_micro_batch_is_named(options, words):
    least = smallest_budget(functools.partial(normed, **options), training=True)
    enough, short = (
        str(refused(normed(memory_budget=budget), training=True)) for budget in (least, least - 1)
    )
    assert words in enough and "would need" not in enough
    assert words not in short or f"{words} would need" in short


def test_an_option_that_is_not_enough_comes_with_its_need():
    least = smallest_budget(head_only, training=True)
    text = str(refused(dense(memory_budget=1), training=True))
    assert f"freezing every layer but a.head would need {least / 1024:.1f} KiB" in text


def test_a_c_file_is_offered_bytes_for_its_pixels():
    net = tl.Network([tl.Input((3, 32, 32)), tl.Conv(2, 4, stride=4)])
    ram = net.memory(target="portable", input_dtype="uint8").minimum
    assert str(refused(net, target="portable", ram=ram)).endswith('; input_dtype="uint8" would fit')


def test_no_advice_leaves_a_batch_norm_one_sample():
    def build(**options):
        wide = [tl.Conv(8, 3), tl.BatchNorm(), tl.Nonlinear("relu"), tl.Conv(1, 4, stride=4)]
        layers = [tl.Input((1, 34, 34)), *wide, tl.Linear(3), tl.BatchNorm()]
        return tl.Network(layers, **{"max_batch_size": 7, "threads": 1} | options)

    def refusal(**fitting):
        least = smallest_budget(functools.partial(build, **fitting), training=True)
        return refused(build(memory_budget=least), training=True)

    assert refusal(max_batch_size=1).largest_batch is None
    assert refusal(max_batch_size=2).largest_batch == 2
    assert "micro_batch=4" in str(refusal(micro_batch=4))
