"""Small cases with known answers, each a kind of fault that other libraries have had."""

import numpy as np
import pytest
from helpers.compare import assert_close, assert_same_bits, assert_small, gradient_errors
from helpers.draws import normal, randomised
from helpers.layer_cases import ACTIVATIONS
from helpers.probes import training_maps
from helpers.reference import Trace
from numpy.testing import assert_allclose, assert_array_equal

import timlpy as tl

pytestmark = pytest.mark.usefixtures("isa")


def output_of(layer, sample):
    """One sample's output, which the reference must give too."""
    net, x = tl.Network([tl.Input(np.shape(sample)), layer]), np.array([sample], np.float32)
    output = net.predict(x)
    assert_close(output, Trace(net, x).output)
    return output[0]


@pytest.mark.parametrize(
    ("layer", "shape", "expected"),
    [
        (tl.Norm(3, alpha=1, beta=1, k=1), (3, 1, 1), [0.375, 0.352941, 0.5625]),
        (tl.Norm.from_radius(1, alpha=1, beta=1, k=1), (3, 1, 1), [0.166667, 0.133333, 0.214286]),
        (tl.Norm(3, alpha=1, beta=1, k=1, region="in_map_1d"), (1, 1, 3), [0.375, 0.352941, 0.5625]),
    ],
    ids=["window", "radius", "row"],
)
def test_norm_of_one_two_three(layer, shape, expected):
    assert_allclose(output_of(layer, np.reshape([1, 2, 3], shape)).ravel(), expected, rtol=0, atol=1e-6)


def test_norm_in_a_map_divides_alpha_by_the_size_squared():
    output = output_of(tl.Norm(3, alpha=9, beta=1, k=1, region="in_map_2d"), np.ones((1, 3, 3)))
    edge = 0.142857
    assert_allclose(output[0], [[0.2, edge, 0.2], [edge, 0.1, edge], [0.2, edge, 0.2]], rtol=0, atol=1e-6)


def test_an_even_norm_window_is_refused():
    with pytest.raises(ValueError, match="odd"):
        tl.Network([tl.Input((8, 3, 3)), tl.Norm(4)])


@pytest.mark.parametrize(("width", "kernel", "expected"), [(64, 3, 33), (5, 2, 3)])
def test_pooling_rounds_up_but_never_starts_in_the_padding(width, kernel, expected):
    pooling = tl.Pooling(kernel, stride=2, padding=1, ceil=True)
    assert output_of(pooling, normal(np.random.default_rng(0), 1, width, width)).shape == (
        1,
        expected,
        expected,
    )


@pytest.mark.parametrize(("count_padding", "expected"), [(True, [1, 3, 2]), (False, [1.5, 3, 4])])
def test_mean_pooling_divisors(count_padding, expected):
    options = {"method": "mean", "stride": 2, "ceil": True, "count_padding": count_padding}
    row = output_of(tl.Pooling((1, 3), padding=(0, 1), **options), [[[1, 2, 3, 4]]])
    sequence = output_of(tl.Pooling(3, padding=1, **options), [[1], [2], [3], [4]])
    assert_allclose([row.ravel(), sequence.ravel()], [expected] * 2, rtol=1e-6)


def test_same_padding_puts_the_odd_pixel_last():
    pooling = tl.Pooling((1, 3), method="mean", stride=2, padding="same", count_padding=False)
    assert_allclose(output_of(pooling, [[[1, 2, 3, 4]]]).ravel(), [2, 3.5], rtol=1e-6)


def test_padding_never_wins_a_max_pooling():
    sample = -np.arange(1, 10).reshape(1, 3, 3)
    assert_array_equal(output_of(tl.Pooling(3, stride=2, padding=1), sample), [[[-1, -2], [-4, -5]]])


def test_a_tie_in_max_pooling_goes_to_the_first_value():
    layers = [tl.Input((1,)), tl.Linear(4, bias=False), tl.Reshape((1, 2, 2)), tl.Pooling(2)]
    net = tl.Network(layers)
    net["linear1"].weight = [[0], [1], [1], [1]]
    assert_array_equal(net.gradients([[1.0]], np.zeros((1, 1, 1, 1)))["linear1.weight"].ravel(), [0, 2, 0, 0])


@pytest.mark.parametrize("kernel", [2, "global"])
def test_nan_comes_through_max_pooling_from_any_place(kernel):
    x = np.tile(np.where(np.eye(4), np.nan, -1).reshape(4, 1, 2, 2), (1, 19, 1, 1))
    x[:, 3] = 5
    output = tl.Network([tl.Input((19, 2, 2)), tl.Pooling(kernel)]).predict(x)
    assert_array_equal(output, x.max((2, 3), keepdims=True))


@pytest.mark.parametrize("function", ACTIVATIONS)
@pytest.mark.parametrize(
    "before", [[], [tl.Linear(3)], [tl.Conv(3, 1), tl.BatchNorm()]], ids=["alone", "linear", "conv"]
)
def test_nan_comes_through_an_activation_and_stays_in_its_sample(function, before):
    net = tl.Network([tl.Input((1, 1, 1)), *before, tl.Nonlinear(function)], seed=0)
    output = net.predict(np.reshape([1, np.nan, -1], (3, 1, 1, 1)))
    assert np.isnan(output[1]).all()
    assert np.isfinite(output[::2]).all()


@pytest.mark.parametrize("threads", [1, 3])
def test_batch_norm_survives_a_large_mean(threads):
    maps = training_maps([tl.Input((1,)), tl.BatchNorm()], [[10000], [10001], [10002]], threads=threads)
    assert_allclose(maps.ravel(), [-1.2247, 0, 1.2247], rtol=0, atol=1e-4)


def test_batch_norm_variance_survives_a_large_mean_over_a_large_map():
    x = 1000 + normal(np.random.default_rng(0), 4, 3, 50, 50)
    net = tl.Network([tl.Input((3, 50, 50)), tl.BatchNorm(momentum=1.0, name="bn")], max_batch_size=4)
    net.train_step(x, np.zeros_like(x))
    assert_close(net.state_dict()["bn.running_var"], x.astype(np.float64).var((0, 2, 3), ddof=1))


@pytest.mark.parametrize("function", ["relu", "tanh"])
def test_batch_norm_gradients_hold_for_zero_tiny_and_negative_gamma(function):
    body = [tl.Conv(5, 3, bias=False), tl.BatchNorm(name="bn"), tl.Nonlinear(function), tl.Linear(2)]
    net, rng = randomised([tl.Input((2, 5, 5)), *body]), np.random.default_rng(0)
    net["bn"].weight, net["bn"].bias = [0, 1e-12, -1, 0, 2], [0.5, 0.5, 0.1, -0.5, 0]
    x, y = normal(rng, 4, 2, 5, 5), normal(rng, 4, 2)
    assert_small(gradient_errors(net.gradients(x, y), Trace(net, x, training=True).gradients(y)))


def batch_norm_network():
    return tl.Network([tl.Input((3,)), tl.Linear(4), tl.BatchNorm(name="bn")], max_batch_size=4, seed=0)


def test_train_step_refuses_one_value_a_channel():
    net = batch_norm_network()
    before = net.state_dict()
    with pytest.raises(ValueError, match="bn"):
        net.train_step(np.ones((1, 3)), np.ones((1, 4)))
    assert_same_bits(net.state_dict(), before)
    net["bn"].trainable = False
    assert net.train_step(np.ones((1, 3)), np.ones((1, 4))) > 0


def test_fit_leaves_out_a_last_batch_with_one_value_a_channel():
    rng = np.random.default_rng(0)
    x, y = normal(rng, 9, 3), normal(rng, 9, 4)
    nine, eight = batch_norm_network(), batch_norm_network()
    assert nine.fit(x, y, shuffle=False).loss == eight.fit(x[:8], y[:8], shuffle=False).loss
    assert_same_bits(nine.state_dict(), eight.state_dict())


@pytest.mark.parametrize(
    ("end", "loss", "y", "expected"),
    [
        ([tl.Softmax()], None, [1], 1000),
        ([], "cross_entropy", [1], 1000),
        ([tl.Softmax()], None, [[0.0, 1.0]], 1000),
        ([tl.Nonlinear("sigmoid")], None, [[0.0, 1.0]], (1000 + np.log(2)) / 2),
        ([], "binary_cross_entropy", [[0.0, 1.0]], (1000 + np.log(2)) / 2),
    ],
)
def test_cross_entropy_of_huge_logits_is_finite(end, loss, y, expected):
    net = tl.Network([tl.Input((2,)), tl.Scale(), *end], loss=loss)
    assert net.evaluate([[1000, 0]], y).loss == pytest.approx(expected, rel=1e-6)
    assert net.train_step([[1000, 0]], y) == pytest.approx(expected, rel=1e-6)
    assert all(np.isfinite(value).all() for value in net.state_dict().values())


def test_softmax_of_extreme_logits():
    net = tl.Network([tl.Input((3,)), tl.Softmax()])
    output = net.predict([[1000, 0, -1000], [-1e30, -1e30, -1e30], [-np.inf, 0, 0]])
    assert_allclose(output, [[1, 0, 0], [1 / 3] * 3, [0, 0.5, 0.5]], rtol=0, atol=1e-6)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(("value", "weight"), [(1e-40, 1e30), (1e30, 1e-40)])
def test_denormals_are_flushed_in_every_worker_and_only_there(threads, value, weight):
    layers = [tl.Input((16, 24, 24)), tl.Conv(64, 1, bias=False)]
    net = tl.Network(layers, max_batch_size=12, threads=threads)
    net["conv1"].weight = np.full((64, 16, 1, 1), weight, np.float32)
    x = np.full((12, 16, 24, 24), value, np.float32)
    assert not net.predict(x).any()
    assert np.float32(1e-40) * 1 != 0
    assert net.train_step(x, np.zeros((12, 64, 24, 24))) == 0
    assert np.float32(1e-40) * 1 != 0


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


DISGUISES = {
    "transposed": np.asfortranarray,
    "channels last": lambda array: np.moveaxis(
        np.moveaxis(array, 1 % array.ndim, -1).copy(), -1, 1 % array.ndim
    ),
    "sliced": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "every other sample": lambda array: np.repeat(array, 2, 0)[::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "read-only": read_only,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "explicitly little-endian": lambda array: array.view(array.dtype.newbyteorder("<")),
    "unaligned": unaligned,
    "list": np.ndarray.tolist,
}


def results(x, y):
    layers = [tl.Input((3, 5, 4), mean=[1, 2, 3], scale=0.02), tl.Conv(4, 3), tl.Linear(3), tl.Softmax()]
    net = tl.Network(layers, max_batch_size=4, seed=0)
    net.fit(x, y)
    net.train_step(x[:3], y[:3])
    return net.state_dict() | {"output": net.predict(x), "loss": np.float64(net.evaluate(x, y).loss)}


PIXELS, LABELS = np.random.default_rng(0).integers(0, 100, (10, 3, 5, 4)), np.arange(10) % 3


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.float64])
@pytest.mark.parametrize("name", DISGUISES)
def test_any_strides_give_the_same_as_a_contiguous_copy(name, dtype):
    x = PIXELS.astype(dtype)
    assert_same_bits(results(DISGUISES[name](x), DISGUISES[name](LABELS)), results(x, LABELS))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i4", "u8", "f2", "f8", "g"])
def test_any_real_dtype_gives_the_same_as_float32(dtype):
    labels = LABELS if np.dtype(dtype).kind in "fg" else LABELS.astype(dtype)
    assert_same_bits(results(PIXELS.astype(dtype), labels), results(PIXELS.astype(np.float32), LABELS))


def test_a_broadcast_array_and_a_memmap_work(tmp_path):
    repeated = np.broadcast_to(PIXELS[0].astype(np.float32), PIXELS.shape)
    np.save(tmp_path / "x.npy", repeated)
    expected = results(repeated.copy(), LABELS)
    assert_same_bits(results(repeated, LABELS), expected)
    assert_same_bits(results(np.load(tmp_path / "x.npy", mmap_mode="r"), LABELS), expected)


def test_pytorch_tensors_work():
    torch = pytest.importorskip("torch")
    assert_same_bits(results(torch.tensor(PIXELS), torch.tensor(LABELS)), results(PIXELS, LABELS))


@pytest.mark.parametrize("shape", [(2_000_000, 1), (1, 1, 500_000), (1, 900, 900)])
def test_a_mean_over_very_many_values_does_not_drift(shape):
    net = tl.Network([tl.Input(shape), tl.Pooling("global", method="mean")], max_batch_size=1)
    np.testing.assert_allclose(net.predict(np.full((1, *shape), 0.1, np.float32)).item(), 0.1, rtol=1e-5)
