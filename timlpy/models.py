"""Six well-known networks for images and one for sound, untrained. Each ends in Softmax.

Every function takes the number of `classes`, and any Network option. Those for images also take the `mean`
and `scale` of their Input, and an `input_shape` in place of the usual one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from timlpy._model.optimizers import AdamW
from timlpy._support.checks import Checker
from timlpy.layers import (
    LSTM,
    Add,
    BatchNorm,
    Conv,
    Dropout,
    Input,
    Layer,
    Linear,
    MelSpectrogram,
    Nonlinear,
    Norm,
    Pooling,
    Reshape,
    Softmax,
)
from timlpy.network import Network

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["alexnet", "cifar10_quick", "keyword_spotter", "lenet", "mobilenet_v1", "resnet18", "row_lstm"]


def lenet(
    classes: int = 10,
    *,
    mean: ArrayLike | None = None,
    scale: ArrayLike = 1.0,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Network:
    """Caffe's LeNet, for 1x28x28 images: 431,080 trainable values."""
    body = [Conv(20, 5), Pooling(2), Conv(50, 5), Pooling(2), Linear(500), _relu()]
    return _classifier(_input(input_shape, (1, 28, 28), mean, scale), body, classes, options)


def cifar10_quick(
    classes: int = 10,
    *,
    mean: ArrayLike | None = None,
    scale: ArrayLike = 1.0,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Network:
    """Caffe's quick CIFAR-10 network, for 3x32x32 images: 145,578 trainable values."""
    body = [Conv(32, 5, padding=2), Pooling(3, stride=2, ceil=True), _relu()]
    for channel in (32, 64):
        body += [Conv(channel, 5, padding=2), _relu(), Pooling(3, method="mean", stride=2, ceil=True)]
    return _classifier(_input(input_shape, (3, 32, 32), mean, scale), [*body, Linear(64)], classes, options)


def alexnet(
    classes: int = 1000,
    *,
    mean: ArrayLike | None = None,
    scale: ArrayLike = 1.0,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Network:
    """AlexNet with its groups and LRN, for 3x227x227 images: 60,965,224 trainable values."""
    pool = Pooling(3, stride=2)
    body = [Conv(96, 11, stride=4), _relu(), Norm(5), pool]
    body += [Conv(256, 5, padding=2, groups=2), _relu(), Norm(5), pool]
    for channel, groups in ((384, 1), (384, 2), (256, 2)):
        body += [Conv(channel, 3, padding=1, groups=groups), _relu()]
    body += [pool, *[Linear(4096), _relu(), Dropout(0.5)] * 2]
    return _classifier(_input(input_shape, (3, 227, 227), mean, scale), body, classes, options)


def mobilenet_v1(
    classes: int = 1000,
    *,
    mean: ArrayLike | None = None,
    scale: ArrayLike = 1.0,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Network:
    """MobileNet v1 at full width, for 3x224x224 images: 4,231,976 trainable values."""
    channels = 64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024
    strides = 1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1
    width = 32
    body = [_bare_conv(width, 3, stride=2), BatchNorm(), _relu()]
    for channel, stride in zip(channels, strides, strict=True):
        body += [_bare_conv(width, 3, stride=stride, groups=width), BatchNorm(), _relu()]
        body += [_bare_conv(channel, 1), BatchNorm(), _relu()]
        width = channel
    body.append(Pooling("global", method="mean"))
    return _classifier(_input(input_shape, (3, 224, 224), mean, scale), body, classes, options)


def resnet18(
    classes: int = 1000,
    *,
    mean: ArrayLike | None = None,
    scale: ArrayLike = 1.0,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Network:
    """ResNet-18, for 3x224x224 images: 11,689,512 trainable values.

    Its layers have torchvision's names, so `load_state_dict` takes torchvision's and timm's weights.
    """
    body = [
        _bare_conv(64, 7, stride=2, name="conv1"),
        BatchNorm(name="bn1"),
        _relu("relu"),
        Pooling(3, stride=2, padding=1, name="maxpool"),
    ]
    for stage, (channel, stride) in enumerate(((64, 1), (128, 2), (256, 2), (512, 2)), start=1):
        body += _residual_block(f"layer{stage}.0", str(body[-1].name), channel, stride)
        body += _residual_block(f"layer{stage}.1", str(body[-1].name), channel, 1)
    body.append(Pooling("global", method="mean", name="avgpool"))
    return _classifier(_input(input_shape, (3, 224, 224), mean, scale), body, classes, options, head="fc")


def row_lstm(
    classes: int = 10,
    *,
    mean: ArrayLike | None = None,
    scale: ArrayLike = 1.0,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Network:
    """An LSTM of 128 cells that reads a 28x28 image as 28 steps: 81,674 trainable values."""
    return _classifier(_input(input_shape, (28, 28), mean, scale), [LSTM(128)], classes, options)


def keyword_spotter(classes: int, *, rate: int = 16000, seconds: float = 1, **options: Any) -> Network:
    """Tells short words apart, from `seconds` of 16-bit counts: about 21,000 trainable values.

    Four convolutions run along 32 mel bands, without padding. Their strides make eight frames one step, and
    that is a tenth of a second if 80 divides `rate`. So a sliding stream of such steps repeats no work.
    Unless the options say otherwise, it trains by AdamW, with smoothed labels.
    """
    check = Checker("keyword_spotter")
    rate = check.integer("rate", rate, 1000, 768_000)
    samples = round(check.real("seconds", seconds, 0.1) * rate)
    frame, hop = round(0.032 * rate), round(rate / 80)
    # The floor lies near a microphone's own noise, so that int8 spends no steps on what is quieter.
    bands = MelSpectrogram(32, frame, hop, rate=rate, low=60, high=min(rate / 2, 8000), floor=1e-3)
    body: list[Layer] = [bands, BatchNorm()]
    steps = 1 + (samples - frame) // hop
    for channel, widest, stride in (32, 4, 2), (40, 4, 2), (40, 4, 2), (40, 3, 1):
        kernel = min(widest, steps)  # less only under half a second
        body += [Conv(channel, kernel, stride=stride, bias=False), BatchNorm(), _relu()]
        steps = 1 + (steps - kernel) // stride
    body += [Pooling("global"), Reshape(-1), Dropout(0.1)]
    suited: dict[str, Any] = {"optimizer": AdamW(0.003, weight_decay=0.05)}
    if options.get("loss") in (None, "cross_entropy"):
        suited["label_smoothing"] = 0.1
    return _classifier(Input(samples, scale=1 / 1024), body, classes, suited | options)


def _classifier(
    first: Input, body: list[Layer], classes: int, options: dict[str, Any], head: str | None = None
) -> Network:
    classes = Checker("timlpy.models").integer("classes", classes)
    return Network([first, *body, Linear(classes, name=head), Softmax()], **options)


def _input(shape: Sequence[int] | None, usual: Sequence[int], mean: Any, scale: Any) -> Input:
    return Input(usual if shape is None else shape, mean=mean, scale=scale)


def _relu(name: str | None = None) -> Layer:
    return Nonlinear("relu", name=name)


def _bare_conv(channel: int, kernel: int, **settings: Any) -> Layer:
    """A convolution for a BatchNorm to follow: it needs no bias, and is padded to keep its size."""
    return Conv(channel, kernel, padding=kernel // 2, bias=False, **settings)


def _residual_block(prefix: str, source: str, channel: int, stride: int) -> list[Layer]:
    layers = [
        _bare_conv(channel, 3, stride=stride, name=f"{prefix}.conv1"),
        BatchNorm(name=f"{prefix}.bn1"),
        _relu(f"{prefix}.relu1"),
        _bare_conv(channel, 3, name=f"{prefix}.conv2"),
        BatchNorm(name=f"{prefix}.bn2"),
    ]
    shortcut = source
    if stride > 1:
        shortcut = f"{prefix}.downsample.1"
        layers.append(_bare_conv(channel, 1, stride=stride, name=f"{prefix}.downsample.0", inputs=[source]))
        layers.append(BatchNorm(name=shortcut))
    return [*layers, Add([f"{prefix}.bn2", shortcut], name=f"{prefix}.add"), _relu(f"{prefix}.relu2")]
