"""Dropout masks, crops and mirrors, by their properties."""

import numpy as np
import pytest
from helpers.compare import assert_close, assert_same_bits, assert_small, tensor_errors
from helpers.draws import normal, randomised
from helpers.paths import cpu_paths, on_path, smallest_budget
from helpers.probes import advance, map_reader, read_maps, training_maps
from numpy.testing import assert_allclose, assert_array_equal

import timlpy as tl

ONES = np.ones((16, 19, 9, 11), np.float32)


def dropping(*probabilities):
    return [tl.Input(ONES.shape[1:]), *map(tl.Dropout, probabilities)]


def assert_rate(events, probability):
    """Within five standard deviations."""
    assert abs(events.mean() - probability) <= 5 * (probability * (1 - probability) / events.size) ** 0.5


@pytest.mark.parametrize("probability", [0.01, 0.25, 0.5, 0.9])
def test_dropout_drops_its_share_and_scales_the_rest(isa, probability):
    maps = training_maps(dropping(probability), ONES)
    assert_rate(maps == 0, probability)
    assert_allclose(maps[maps != 0], 1 / (1 - probability), rtol=1e-5)


def test_dropout_does_nothing_in_inference():
    assert_array_equal(tl.Network(dropping(0.5)).predict(ONES), ONES)


@pytest.mark.parametrize("axis", range(4))
def test_neighbours_are_dropped_independently(axis):
    dropped = np.moveaxis(training_maps(dropping(0.5), ONES).reshape(ONES.shape) == 0, axis, 0)
    for distance in (1, 8):
        assert_rate(dropped[distance:] == dropped[:-distance], 0.5)


def test_each_layer_step_and_seed_has_its_own_mask():
    assert_rate(training_maps(dropping(0.5, 0.5), ONES) == 0, 0.75)
    net = map_reader(dropping(0.5), len(ONES))
    first = read_maps(net, ONES) == 0
    advance(net, ONES)
    assert_rate((read_maps(net, ONES) == 0) == first, 0.5)
    assert_rate((training_maps(dropping(0.5), ONES, seed=1) == 0) == first, 0.5)


@pytest.mark.parametrize("before", [[], [tl.Nonlinear("relu")]], ids=["alone", "after relu"])
def test_backward_uses_the_forward_mask(isa, before):
    """A kept 1 becomes 2, is 3 from its target, and sends back 6. Another mask would also send back 2."""
    layers = [tl.Input((8,)), tl.Linear(500, bias=False), *before, tl.Dropout(0.5)]
    net = tl.Network(layers, max_batch_size=8, optimizer=tl.SGD(100.0), seed=0)
    net["linear1"].weight = np.ones((500, 8))
    x, y = np.eye(8), -np.ones((8, 500))
    gradient = net.gradients(x, y)["linear1.weight"]
    assert set(np.round(gradient * y.size / 2, 3).ravel()) == {0, 6}
    assert net.train_step(x, y) == pytest.approx(np.where(gradient != 0, 9, 1).mean(), rel=1e-5)
    assert_close(net["linear1"].weight, 1 - 100 * gradient)


RAW = np.arange(2 * 6 * 7, dtype=np.float32).reshape(2, 6, 7)
COPIES = np.broadcast_to(RAW, (240, *RAW.shape))


def views_seen(**options):
    """For each sample in training: the top, the left and whether it was mirrored."""
    maps = training_maps([tl.Input(RAW.shape, **options)], COPIES)
    rows, cols = options.get("crop", RAW.shape[1:])
    views = {
        RAW[:, top : top + rows, left : left + cols][..., :: 1 - 2 * mirrored].tobytes(): (
            top,
            left,
            mirrored,
        )
        for top, left, mirrored in np.ndindex(7 - rows, 8 - cols, 2)
    }
    return np.array([views[np.abs(np.round(sample)).tobytes()] for sample in maps])


def test_crops_cover_every_place_evenly_and_mirrors_half():
    tops, lefts, mirrored = views_seen(crop=(4, 4), mirror=True).T
    assert set(zip(tops, lefts, strict=True)) == set(np.ndindex(3, 4))
    for events, probability in (tops == 2, 1 / 3), (lefts == 0, 1 / 4), (mirrored, 1 / 2):
        assert_rate(events, probability)
    assert_rate(mirrored == lefts % 2, 1 / 2)


def test_crop_and_mirror_work_alone():
    assert not views_seen(crop=(4, 4))[:, 2].any()
    assert_rate(views_seen(mirror=True)[:, 2], 1 / 2)


def test_a_mean_image_follows_the_crop_and_mirror():
    layer = tl.Input(RAW.shape, crop=4, mirror=True, mean=RAW - 1, scale=[2, 3])
    assert_allclose(training_maps([layer], COPIES), np.tile(np.repeat([2, 3], 16), (240, 1)), rtol=1e-5)


def test_inference_takes_the_centre_unmirrored():
    net = tl.Network([tl.Input(RAW.shape, crop=(3, 5), mirror=True, mean=[1, 2], scale=0.5)])
    assert_array_equal(net.predict(COPIES), (COPIES[:, :, 1:4, 1:6] - np.reshape([1, 2], (2, 1, 1))) / 2)


def test_draws_depend_on_neither_code_path_nor_batch_size():
    layers = [tl.Input(RAW.shape, crop=4, mirror=True, mean=-1), tl.Dropout(0.5)]
    expected = training_maps(layers, COPIES[:16])
    for isa, threads in cpu_paths():
        with on_path(isa):
            net = map_reader(layers, 16, threads=threads)
            assert_close(read_maps(net, COPIES[:16]), expected)
            assert_close(read_maps(net, COPIES[:5]), expected[:5])


def noisy_network(**options):
    block = [tl.Conv(16, 3, padding=1, bias=False), tl.BatchNorm(), tl.Nonlinear("tanh"), tl.Dropout(0.3)]
    layers = [tl.Input((3, 20, 20), crop=18, mirror=True), *block * 6, tl.Pooling(6, method="mean")]
    return randomised([*layers, tl.Linear(4), tl.Softmax()], max_batch_size=8, threads=2, **options)


X, Y = normal(np.random.default_rng(0), 8, 3, 20, 20), np.arange(8) % 4


def test_inspection_moves_no_weight_statistic_or_counter():
    inspected, plain = noisy_network(), noisy_network()
    for _ in range(2):
        assert_same_bits(inspected.gradients(X, Y), inspected.gradients(X, Y))
        inspected.predict(X)
        inspected.evaluate(X, Y)
        assert inspected.train_step(X, Y) == plain.train_step(X, Y)
    assert_same_bits(inspected.state_dict(), plain.state_dict())


def test_recomputation_keeps_the_masks_and_updates_statistics_once(isa):
    least = smallest_budget(noisy_network, training=True)
    tight, roomy = noisy_network(memory_budget=least), noisy_network()
    assert "recomput" in str(tight.memory(training=True)).lower()
    for _ in range(3):
        assert tight.train_step(X, Y) == pytest.approx(roomy.train_step(X, Y), rel=1e-4)
    assert tight.allocated <= least < roomy.allocated
    assert_small(tensor_errors(tight.state_dict(), roomy.state_dict()))


@pytest.mark.parametrize("mean", [None, [1, 2], RAW / 2], ids=["no mean", "by channel", "mean image"])
def test_crops_and_mirrors_cover_a_padded_image(isa, mean):
    """The border is of raw zeros. A mean image has none, and so leaves it zero."""
    sides = (0, 0), (1, 0), (2, 1)
    by_channel = np.reshape(mean if isinstance(mean, list) else 0, (-1, 1, 1))
    padded = 2 * (np.pad(RAW + 1 - (mean if isinstance(mean, np.ndarray) else 0), sides) - by_channel)
    views = [
        padded[:, top : top + 6, left : left + 7][..., :: 1 - 2 * mirrored].ravel()
        for top, left, mirrored in np.ndindex(2, 4, 2)
    ]
    layer = tl.Input(RAW.shape, padding=(1, 2, 0, 1), crop=(6, 7), mirror=True, mean=mean, scale=2)
    distances = np.abs(training_maps([layer], COPIES + 1)[:, None] - views).max(2)
    assert distances.min(1).max() < 1e-3
    assert set(distances.argmin(1)) == set(range(len(views)))
    assert_array_equal(tl.Network([layer]).predict(COPIES[:1] + 1)[0], padded[:, :6, 1:8])


def test_a_crop_may_lie_wholly_in_the_border():
    maps = training_maps(
        [tl.Input((1, 2, 2), padding=5, crop=2, mirror=True, mean=1)], np.full((240, 1, 2, 2), 3)
    )
    assert set(np.round(maps, 3).ravel()) == {-1, 2}
    assert_rate((maps < 0).all(1), 1 - 9 / 121)
