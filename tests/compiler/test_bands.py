"""Layers that advance together, a few rows at a time, give what whole maps give."""

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.random_networks import seeds
from helpers.tall_networks import tall_network

import timlpy as tl
from timlpy._compiler.lower.graph import Graph
from timlpy._compiler.plan import search, strategy


@pytest.fixture(autouse=True)
def poisoned(monkeypatch):
    monkeypatch.setenv("TIMLPY_POISON", "1")


def by_name(net, outputs):
    return outputs if isinstance(outputs, dict) else {net.outputs[0]: outputs}


def ways_of(net):
    request = net._session.request()
    return [way for _, way in strategy.with_bands(request, Graph(request, False), strategy.Strategy(1, 1))]


def banded_copies(net, monkeypatch):
    """One for each way to band it. Maps this small would seldom get bands from a budget."""
    choose = search.choose
    for index in range(len(ways_of(net))):

        def forced(request, graph, options, room, index=index):
            first = next(options)._replace(lean=bool(index % 2))
            return choose(request, graph, iter([strategy.with_bands(request, graph, first)[index][0]]), None)

        with monkeypatch.context() as patch:
            patch.setattr(search, "choose", forced)
            yield net.copy()


@pytest.mark.parametrize("seed", seeds(30))
def test_bands_give_what_whole_maps_give(seed, monkeypatch):
    net, x = tall_network(seed, max_batch_size=1 + seed % 2, threads=1 + seed % 3)
    expected = by_name(net, net.predict(x))
    y = {name: normal(np.random.default_rng(seed), *output.shape) for name, output in expected.items()}
    loss = net.evaluate(x, y).loss
    for banded in banded_copies(net, monkeypatch):
        for name, output in by_name(net, banded.predict(x)).items():
            assert_close(output, expected[name])
        assert banded.evaluate(x, y).loss == pytest.approx(loss, rel=1e-5)
        assert banded.allocated == banded.memory().planned


@pytest.mark.parametrize("seed", seeds(30))
def test_int8_bands_give_the_same_bits(seed, monkeypatch):
    net, x = tall_network(seed, max_batch_size=1 + seed % 2, threads=1 + seed % 3)
    small = net.quantize(x, tolerance=None)
    expected = by_name(net, small.predict(x))
    for banded in banded_copies(small, monkeypatch):
        for name, output in by_name(net, banded.predict(x)).items():
            assert np.array_equal(output, expected[name])


def test_the_networks_reach_every_kind_of_band():
    bands = [band for seed in range(12) for way in ways_of(tall_network(seed)[0]) for band in way.bands]
    assert {bool(band.overwrite and band.overwrite.lead) for band in bands} == {False, True}
    assert max(len(band.rows) for band in bands) > 4
    assert any(len({rows.count for rows in band.rows.values()}) > 1 for band in bands)


def two_convolutions(rows, cols, **options):
    layers = [tl.Conv(16, 3, padding=1), tl.Nonlinear("relu"), tl.Conv(16, 3, padding=1)]
    return tl.Network([tl.Input((3, rows, cols)), *layers], seed=0, threads=2, **options)


def test_a_4k_frame_plans_under_16_mib():
    assert two_convolutions(2160, 3840, max_batch_size=1).memory().planned > 1000 << 20
    for batch in (1, 32):
        report = two_convolutions(2160, 3840, max_batch_size=batch, memory_budget="16 MiB").memory()
        assert report.planned <= 16 << 20
        assert any("a few rows at a time" in trade for trade in report.trades)


def test_a_budget_below_one_map_predicts_and_calibrates():
    x = normal(np.random.default_rng(0), 2, 3, 400, 120)
    whole, lean = (two_convolutions(400, 120, memory_budget=budget) for budget in (None, "300 KiB"))
    assert_close(lean.predict(x), whole.predict(x))
    assert lean.allocated == lean.memory().planned <= 300 << 10
    for ours, theirs in zip(*(net.quantize(x, tolerance=None).layers for net in (lean, whole)), strict=True):
        assert ours.quantization.scale == pytest.approx(theirs.quantization.scale, rel=1e-4)


def test_the_least_budget_with_bands_is_exact():
    with pytest.raises(tl.MemoryBudgetError) as refusal:
        two_convolutions(400, 120, memory_budget=1).memory()
    least = refusal.value.minimum
    assert two_convolutions(400, 120, memory_budget=least).memory().planned == least < 400 * 120 * 4
    with pytest.raises(tl.MemoryBudgetError):
        two_convolutions(400, 120, memory_budget=least - 1).memory()


@pytest.mark.parametrize("batch", [1, 3])
def test_a_frozen_base_is_banded_while_its_head_trains(batch):
    def trained(budget):
        base = two_convolutions(200, 60).layers
        head = [tl.Pooling(10, name="last"), tl.Conv(4, 3), tl.BatchNorm(), tl.Linear(2), tl.Softmax()]
        net = tl.Network([*base, *head], max_batch_size=batch, seed=0, threads=2, memory_budget=budget)
        for layer in base:
            net[layer.name].trainable = False
        x = normal(np.random.default_rng(0), batch, 3, 200, 60)
        return [net.train_step(x, np.arange(batch) % 2) for _ in range(3)]

    assert_close(trained(200 * 60 * 16 * 4 // 2), trained(None))
