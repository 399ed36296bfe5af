"""A chain gives what its networks give, one after the other."""

import pickle
import wave

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.paths import assert_plan_holds
from helpers.random_networks import seeds
from helpers.streams import fed, random_causal_layers, windows_of

import timlpy as tl


def network(shape, *layers, seed=0, **preprocessing):
    return tl.Network(
        [tl.Input(shape, name="x", **preprocessing), *layers], seed=seed, max_batch_size=2, threads=1
    )


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def in_turn(nets, x):
    for net in nets:
        x = net.predict(x.reshape(len(x), *net.layers[0].input_params.shape))
    return x


def quantized(net, x, **options):
    return net.quantize(x.reshape(len(x), *net.layers[0].input_params.shape), tolerance=None, **options)


@pytest.mark.parametrize(
    "preprocessing",
    [
        {},
        {"scale": 0.25},
        {"mean": [1, 2], "scale": [0.5, 2], "padding": 1},
        {"mean": normal(2, 6, 4), "crop": (5, 3)},
    ],
    ids=lambda settings: "+".join(settings),
)
@pytest.mark.parametrize("formats", ["ff", "88", "f8", "8f", "68", "86"])
def test_each_output_is_the_next_raw_input(preprocessing, formats):
    nets = [network((14, 3), tl.Conv(4, 3)), network((2, 6, 4), tl.Conv(3, 2), tl.Linear(5), **preprocessing)]
    x = normal(40, 14, 3)
    for index, (letter, samples) in enumerate(zip(formats, [x, 1.7 * nets[0].predict(x)], strict=True)):
        if letter != "f":
            nets[index] = quantized(nets[index], samples, maps={"8": "int8", "6": "int16"}[letter])
    whole = tl.chain(*nets)
    assert whole.dtype == ("float32" if "f" in formats else "int8") and whole.delay == 0
    if formats[1] == "f":
        assert_close(whole.predict(x), in_turn(nets, x), 1e-5)
    else:
        np.testing.assert_array_equal(whole.predict(x), in_turn(nets, x))
    assert_plan_holds(whole, training=False)
    assert ("f" in formats) == any(layer.quantization is None for layer in whole.layers)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("given", "taken"), [("int8", "int8"), ("int8", "int16"), ("int16", "int8"), ("int16", "int16")]
)
def test_a_join_rounds_every_integer_as_predict_does(given, taken, seed):
    rng = np.random.default_rng(seed)
    first, second = (
        quantized(network(256), np.linspace(-rng.random(), 1, 256)[None] * 4 ** rng.normal(), maps=maps)
        for maps in (given, taken)
    )
    ends, (scale, zero_point) = np.iinfo(given), first.layers[0].raw_quantization
    x = (np.arange(ends.min, ends.max + 1).reshape(-1, 256) - zero_point) * scale
    steps = (tl.chain(first, second).predict(x) - in_turn([first, second], x)) / second.layers[
        0
    ].quantization.scale
    # Between 16-bit maps, float32 itself is off by some thousandths of a step.
    assert np.count_nonzero(steps) <= (steps.size // 200 if given == taken == "int16" else 0)
    assert abs(steps).max() < 1.01


def test_it_has_the_last_ones_classes_and_weights_of_its_own(tmp_path):
    nets = [network(3, tl.Linear(3), seed=seed) for seed in range(2)]
    last = tl.Network([tl.Input(3, name="x"), tl.Linear(2)], loss={"linear1": "cross_entropy"}, seed=3)
    last.classes = ["no", "yes"]
    whole, x = tl.chain(*nets, last), normal(2, 3)
    expected = in_turn([*nets, last], x)
    nets[0]["linear1"].bias = [9, 9, 9]
    assert [layer.name for layer in whole.layers] == ["x", "linear1", "linear1_2", "linear1_3"]
    whole.save(tmp_path / "whole.timl")
    for each in whole, tl.load(tmp_path / "whole.timl"):
        assert each.classes == ["no", "yes"] and each.loss == {"linear1_3": "cross_entropy"}
        assert_close(each.predict(x), expected, 1e-6)
    assert whole.train_step(x, [0, 1]) > whole.train_step(x, [0, 1])


def test_the_first_may_have_several_inputs_and_the_last_several_outputs():
    first = tl.Network([tl.Input(3, name="a"), tl.Input(3, name="b"), tl.Add(["a", "b"])])
    last = network(3, tl.Linear(2, name="a"), tl.Linear(1, inputs="x", name="c"))
    x = {"a": normal(2, 3), "b": normal(2, 3, seed=1)}
    found, expected = tl.chain(first, last).predict(x), last.predict(first.predict(x))
    assert list(found) == ["a_2", "c"]
    assert_close(found["a_2"], expected["a"], 1e-6)
    with pytest.raises(ValueError, match="network 1 has the outputs"):
        tl.chain(last, network(2))
    with pytest.raises(ValueError, match="network 2 has the inputs"):
        tl.chain(network(3), first)
    with pytest.raises(ValueError, match="add1 of network 1 gives 3 values, but x of network 2 takes 2x2"):
        tl.chain(first, network((2, 2)))
    with pytest.raises(TypeError, match="argument 2"):
        tl.chain(first, tl.Linear(2))


@pytest.mark.parametrize("seed", seeds(40))
def test_a_later_stream_starts_with_the_first_real_output(seed):
    rng = np.random.default_rng(seed)
    (early, stride), (late, later_stride) = random_causal_layers(rng), random_causal_layers(rng)
    chunk = later_stride * int(rng.integers(1, 4))
    x = normal(2, chunk * stride * 90, 5)
    first = network(x.shape[1:], *early)
    middle = first.predict(x)
    second = network(middle.shape[1:], *late)
    if seed % 2:
        first, second = quantized(first, x), quantized(second, middle)
    live = tl.chain(pickle.loads(pickle.dumps(first.stream(chunk * stride))), second.stream(chunk))
    found = np.concatenate(fed(live, x, chunk * stride)[live.delay :], 1)
    expected = in_turn([first, second], x)
    count = min(found.shape[1], expected.shape[1])
    assert count > 20
    assert_close(found[:, :count], expected[:, :count], 0 if seed % 2 else 2e-5)


def test_chains_of_streams_chain_again_after_they_are_saved(tmp_path):
    turn = tl.Transpose((0, 2, 1))
    nets = [
        network((24, 2), tl.Conv(3, 4), turn),
        network((3, 21), turn, tl.Conv(2, 2)),
        network((20, 2), tl.Conv(2, 3, padding="same"), tl.GRU(3)),
    ]
    tl.chain(nets[0].stream(2), nets[1].stream(2)).save(tmp_path / "two.timl")
    live, x = tl.chain(tl.load(tmp_path / "two.timl"), nets[2].stream(2, window=True)), normal(2, 26, 2)
    assert live.delay == 2 + 1 + 9
    assert_close(fed(live, x, 2)[live.delay], in_turn(nets, x[:, :24]), 1e-5)


def test_a_chain_of_plain_networks_slides_as_one():
    first, second = (
        network((40, 2), tl.Conv(3, 5, name="a")),
        network(108, tl.Reshape((36, 3)), tl.Conv(4, 3, name="b"), tl.GRU(2), mean=1),
    )
    x = normal(2, 48, 2)
    nets = quantized(first, x[:, :40]), quantized(second, first.predict(x[:, :40]))
    live = tl.chain(*nets).stream(4, window=True)
    assert (live["a"].row, live["b"].row) == (4, 4)
    np.testing.assert_array_equal(fed(live, x, 4)[-1], in_turn(nets, x[:, 8:]))


def sound_of(shared_data, *words):
    data = b""
    for word in words:
        with wave.open(str(shared_data / "speech" / f"{word}_1000ms.wav")) as clip:
            data += clip.readframes(16000)
    return np.frombuffer(data, np.int16)[None]


def in_float(net):
    return [layer.name for layer in net.layers if layer.quantization is None]


def test_micro_speech_hears_the_latest_second(shared_data):
    nets = (
        network(16000, tl.MicroFrontend()),
        tl.load(shared_data / "tflite" / "micro_speech_quantized.tflite"),
    )
    x, live = sound_of(shared_data, "yes", "no"), tl.chain(*nets).stream(3200, window=True)
    answers = fed(live, x, 3200)[live.delay :]
    assert (answers[0].argmax(), answers[-1].argmax(), in_float(live)) == (2, 3, [])
    np.testing.assert_array_equal(answers, [in_turn(nets, window) for window in windows_of(x, 16000, 3200)])

    live = tl.chain(nets[0].stream(3200), nets[1].stream(400, window=True))
    features = nets[0].share(input_shape=(32000,)).predict(x).reshape(1, -1)
    expected = [nets[1].predict(window) for window in windows_of(features, 1960, 400)]
    np.testing.assert_array_equal(fed(live, x, 3200)[live.delay :], expected)


def test_a_wake_word_model_starts_with_the_first_real_frame(shared_data):
    front, x = network(48000, tl.MicroFrontend(hop=160)), sound_of(shared_data, "yes", "noise", "no")
    model = tl.load(
        shared_data / "speech" / "hey_jarvis.tflite", outputs=["model/dense/MatMul;model/dense/BiasAdd"]
    )
    live, expected = tl.chain(front.stream(480), model), fed(model, front.predict(x)[:, :297], 3)
    assert (live.delay, in_float(live)) == (1, []) and len(np.unique(expected)) > 10
    np.testing.assert_array_equal(fed(live, x, 480)[1:], expected)


def test_a_later_micro_frontend_waits_for_the_first_real_sample():
    nets = network((4004, 1), tl.Slice(4, None)), network(4000, tl.MicroFrontend(hop=160))
    x, live = 3000 * normal(1, 4160, 1), tl.chain(nets[0].stream(320), nets[1].stream(320))
    np.testing.assert_array_equal(
        np.concatenate(fed(live, x, 320)[live.delay :], 1), in_turn(nets, x[:, :4004])[:, :22]
    )


def test_the_float_part_of_a_mixed_chain_trains_and_is_quantised():
    x, labels = normal(64, 200), np.arange(64) % 2
    x[:, ::2] += labels[:, None]
    front = network(200, tl.MelSpectrogram(6, 32, 16, rate=8000))
    head = network((11, 6), tl.Reshape(-1), tl.Linear(2), tl.Softmax())
    head.optimizer = tl.Adam(0.01)

    tuned = tl.chain(quantized(front, x), head)
    tuned.fit(x, labels, epochs=20, progress=False)
    assert tuned.evaluate(x, labels).accuracy > 0.9

    head.load_state_dict(tuned.state_dict())
    small_head = quantized(head, front.predict(x))
    whole = tl.chain(front, small_head).quantize(x)
    assert all(layer.quantization for layer in whole.layers) and whole.evaluate(x, labels).accuracy > 0.9
    np.testing.assert_array_equal(whole["linear1"].weight, small_head["linear1"].weight)
