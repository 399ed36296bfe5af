"""The front ends in integers."""

import pickle

import numpy as np
import pytest
from helpers.exported import Program
from helpers.front_ends import CASES, counts, expected, front_end
from helpers.paths import assert_plan_holds, cpu_paths, on_path
from helpers.streams import fed

import timlpy as tl
from timlpy._quantize.training.twin import FloatTwin

each_case = pytest.mark.parametrize("name", CASES)


def error_in_steps(net, x):
    return abs(net.predict(x) - expected(net, x)).max() / net.layers[1].quantization.scale


@each_case
@pytest.mark.parametrize(("maps", "steps"), [("int8", 0.51), ("int16", 1.5)])
def test_silent_quiet_and_loud_frames_are_the_nearest_steps(name, maps, steps):
    net = front_end(name)
    x = counts(net)
    small = net.quantize(x, maps=maps, tolerance=None)
    assert [layer.precision[1] for layer in small.layers] == ["int16", maps]
    assert error_in_steps(small, x) <= steps


@pytest.mark.parametrize("doublings", range(2, 17))
def test_the_loudest_signals_overflow_no_size_of_fft(doublings):
    size = 2**doublings
    layer = tl.Spectrogram(size, 1, window=np.ones(size), power=1, preemphasis=float(doublings % 3 == 0))
    square = np.where(np.arange(size) // [[size], [1], [2], [size // 2]] % 2, 32767, -32768)
    net = tl.Network([tl.Input(size), layer], max_batch_size=4)
    assert error_in_steps(net.quantize(square, maps="int16", tolerance=None), square) <= 1


def test_bands_far_below_a_loud_tone_stay_near():
    net = front_end("log-mel")
    x = (np.sin(np.arange(1700) * 0.3) * [[32000], [3]]).round()
    assert np.ptp(expected(net, x)[0]) > np.log(1e10)
    assert abs(net.quantize(x, maps="int16", tolerance=None).predict(x) - expected(net, x)).max() < 0.05


@each_case
def test_code_paths_streams_and_files_give_the_same_bits(name, tmp_path):
    net = front_end(name)
    x = counts(net)
    small = net.quantize(x, maps="int16", tolerance=None)
    small.save(tmp_path / "net.timl")
    wanted = small.predict(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(small)).predict(x), wanted)
    for isa, threads in cpu_paths()[::2]:
        with on_path(isa):
            twin = tl.load(tmp_path / "net.timl", threads=threads)
            np.testing.assert_array_equal(twin.predict(x), wanted)
            assert_plan_holds(twin, training=False)
    steps = net.layers[1]._settings.hop
    stream = small.stream(steps)
    found = np.hstack(fed(stream, x[:, : x.shape[1] // steps * steps], steps))[:, stream.delay :]
    np.testing.assert_array_equal(found, wanted[:, : found.shape[1]])


@pytest.mark.parametrize("step", [1, 2**-15])
def test_quiet_calibration_leaves_room_for_any_count(step):
    net = front_end("log-mel")
    small = net.quantize(counts(net, [3, 10, 100]) * step)
    assert small.layers[0].raw_quantization == (step, 0)


def test_an_int8_input_of_another_network_is_widened_for_it():
    net = front_end("log-mel")
    x = counts(net, [3, 10, 30]).clip(-128, 127)
    bytes_in = tl.Network([tl.Input(1700), tl.Linear(1)]).quantize(x, tolerance=None).layers[0]
    small = tl.Network([bytes_in, net.quantize(x, tolerance=None).layers[1]])
    assert small.layers[0].precision[1] == "int8" and error_in_steps(small, x) <= 0.51


def tones(count, shape):
    """Four classes of pitch, over 40 dB of loudness."""
    rng = np.random.default_rng(0)
    labels, time = rng.integers(0, 4, count), np.arange(shape[0])[:, None]
    x = np.sin(0.5 * (1 + labels[:, None, None]) * time + rng.uniform(0, 6, (count, 1, 1)))
    x = (x + rng.normal(0, 0.3, (count, *shape))) * 10 ** rng.uniform(2, 4, (count, 1, 1))
    return x.round().astype(np.int16), labels


@pytest.mark.parametrize(
    "front",
    [
        tl.MelSpectrogram(12, 64, 32, rate=8000),
        tl.MFCC(8, 64, 32, bands=12, rate=8000),
        tl.Spectrogram(32, 32, power=1),
    ],
    ids=repr,
)
def test_a_classifier_stays_in_integers_by_default(front):
    x, labels = tones(200, (256, 3))
    head = tl.BatchNorm(), tl.Conv(8, 3), tl.Nonlinear("relu"), tl.Pooling("global"), tl.Reshape(-1)
    layers = [tl.Input(x.shape[1:], scale=2**-15), front, *head, tl.Linear(4), tl.Softmax()]
    net = tl.Network(layers, optimizer=tl.Adam(0.01), threads=1, seed=0)
    net.fit(x, labels, epochs=20)
    small = net.quantize(x)
    assert all(layer.quantization for layer in small.layers)
    assert (small.predict(x).argmax(1) == labels).mean() > 0.9


def vibration(count):
    """Three axes in g, whose spectra span 70 dB."""
    rng, time = np.random.default_rng(0), np.arange(512)[:, None]
    x = np.sin(time * [0.3, 0.7, 1.1] * rng.uniform(0.9, 1.1, (count, 1, 1))) * [1, 0.2, 0.05]
    return (x + rng.normal(0, 0.01, x.shape) + [0, 0, 1]).astype(np.float32)


def standardised(front, x):
    net = tl.Network([tl.Input(x.shape[1:]), front, tl.Scale(), tl.Linear(4)], threads=1, seed=0)
    features = expected(net, x)
    net["scale1"].weight = 1 / features.std((0, 1))
    net["scale1"].bias = -features.mean((0, 1)) / features.std((0, 1))
    return net


@pytest.mark.parametrize("front", [tl.Spectrogram(64, 64), tl.MFCC(9, 64, 64, bands=9, rate=800)], ids=repr)
def test_weak_features_get_gains_that_every_path_applies(front, tmp_path):
    x = vibration(100)
    net = standardised(front, x)
    small = net.quantize(x)
    assert small.layers[1]._quantized.gains and all(layer.quantization for layer in small.layers)
    for each in small, net.quantize(x, epochs=1):
        assert (each.predict(x) - net.predict(x)).std() < 0.2 * net.predict(x).std()
    np.testing.assert_array_equal(small.stream(64).predict(x[:1, :64]), small.predict(x[:1])[:, :1])
    samples = np.round(x[:2] / small.layers[0].raw_quantization.scale).astype(np.int16)
    found = Program(small, tmp_path, target="portable").predict(samples).results()
    np.testing.assert_array_equal(np.array(found)[:, 0], small.predict(samples, quantized=True))


@pytest.mark.parametrize("front", [tl.Spectrogram(64, 64), tl.MFCC(9, 64, 64, bands=9, rate=800)], ids=repr)
def test_the_twin_that_trains_has_the_same_samples_and_gains(front):
    x = vibration(100)
    net = standardised(front, x)
    small = net.quantize(x, maps={net.layers[1].name: "int8"}, tolerance=None)
    unrounded = tl.Network(FloatTwin(small.layers).layers).predict(x)
    assert (unrounded - net.predict(x)).std() < 0.1 * net.predict(x).std()
