"""The ready-made models."""

import numpy as np
import pytest

import timlpy as tl
from timlpy import models

PUBLISHED = {
    "lenet": ((1, 28, 28), 10, 431_080),
    "cifar10_quick": ((3, 32, 32), 10, 145_578),
    "alexnet": ((3, 227, 227), 1000, 60_965_224),
    "mobilenet_v1": ((3, 224, 224), 1000, 4_231_976),
    "resnet18": ((3, 224, 224), 1000, 11_689_512),
    "row_lstm": ((28, 28), 10, 81_674),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_shapes_and_trainable_values(name):
    net = getattr(models, name)()
    gradient_bytes = sum(layer.backward_memory - layer.forward_memory for layer in net.layers[1:])
    assert (net.layers[0].input_params.shape, net.layers[-1].channel, gradient_bytes // 4) == PUBLISHED[name]
    assert list(net.outputs) == ["softmax1"]
    assert net.allocated == 0


@pytest.mark.parametrize("name", PUBLISHED)
def test_classes_preprocessing_and_options_are_passed_on(name):
    first, *_, last = getattr(models, name)(classes=7, mean=3, scale=0.5, max_batch_size=5).layers
    assert (first.input_params.mean, first.input_params.scale) == (3, 0.5)
    assert (last.channel, last.max_batch_size) == (7, 5)
    with pytest.raises(ValueError, match="classes must be at least 1"):
        getattr(models, name)(classes=0)


@pytest.mark.parametrize(
    ("name", "shape"), [("mobilenet_v1", (1024, 7, 7)), ("resnet18", (512, 7, 7)), ("alexnet", (256, 13, 13))]
)
def test_the_last_convolution_has_its_published_size(name, shape):
    last = [layer for layer in getattr(models, name)().layers if layer._kind == "conv"][-1]
    assert (last.channel, last.row, last.col) == shape


def test_resnet18_has_torchvision_keys():
    def pair(conv, norm):
        return [
            f"{conv}.weight",
            *(f"{norm}.{key}" for key in ("weight", "bias", "running_mean", "running_var")),
        ]

    expected = pair("conv1", "bn1")
    for stage, index in np.ndindex(4, 2):
        block = f"layer{stage + 1}.{index}"
        expected += pair(f"{block}.conv1", f"{block}.bn1") + pair(f"{block}.conv2", f"{block}.bn2")
        if stage > 0 and index == 0:
            expected += pair(f"{block}.downsample.0", f"{block}.downsample.1")
    assert list(models.resnet18().state_dict()) == [*expected, "fc.weight", "fc.bias"]


@pytest.mark.parametrize("name", ["lenet", "cifar10_quick", "row_lstm"])
def test_small_models_give_probabilities(name):
    x = np.random.default_rng(0).random((2, *PUBLISHED[name][0]))
    probabilities = getattr(models, name)(seed=0).predict(x)
    assert probabilities.shape == (2, 10)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("rate", "seconds"), [(8000, 1), (16000, 1.5), (44100, 1), (16000, 0.1), (16000, 0.3)]
)
def test_the_keyword_spotter_takes_any_rate_and_length(rate, seconds):
    net = models.keyword_spotter(3, rate=rate, seconds=seconds, max_batch_size=2)
    assert net.predict(np.zeros((2, round(rate * seconds)), np.int16)).shape == (2, 3)


def test_the_keyword_spotter_slides_without_repeating_work():
    live = models.keyword_spotter(3).stream(1600, window=True)
    made = [layer.row for layer in live.layers if layer._kind in ("mel_spectrogram", "conv")]
    assert made == [8, 4, 2, 1, 1]


def test_options_replace_the_keyword_spotters_own():
    assert models.keyword_spotter(3).label_smoothing == 0.1
    net = models.keyword_spotter(3, optimizer=tl.SGD(0.5), loss="mse")
    assert (net.optimizer.lr, net.label_smoothing) == (0.5, 0)
