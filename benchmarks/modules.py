"""PyTorch modules with random weights: networks like those that people deploy, and awkward single shapes."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

Activation = Callable[[], nn.Module]


def _conv(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, then: Activation = nn.ReLU
) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), then())


def _depthwise(channels: int, kernel: int, stride: int = 1, then: Activation = nn.Identity) -> nn.Module:
    return _conv(channels, channels, kernel, stride, channels, then)


def _classifier(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _Gate(nn.Sequential):
    """Squeeze and excite."""

    def __init__(self, channels: int, narrow: int, inner: Activation, outer: Activation) -> None:
        squeeze, excite = nn.Conv2d(channels, narrow, 1), nn.Conv2d(narrow, channels, 1)
        super().__init__(nn.AdaptiveAvgPool2d(1), squeeze, inner(), excite, outer())

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x)


class _Shuffle(nn.Module):
    """A block of ShuffleNet V2. With a stride it has two branches; without, half of the channels pass by."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        half = outputs // 2
        self.side = nn.Sequential(_depthwise(inputs, 3, stride), _conv(inputs, half)) if stride > 1 else None
        first = _conv(inputs if self.side else half, half)
        self.main = nn.Sequential(first, _depthwise(half, 3, stride), _conv(half, half))

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = (self.side(x), x) if self.side else x.chunk(2, 1)
        both = torch.cat((kept, self.main(changed)), 1)
        samples, _, rows, cols = both.shape
        return both.view(samples, 2, -1, rows, cols).transpose(1, 2).reshape(samples, -1, rows, cols)


def _inverted(
    inputs: int, wide: int, outputs: int, kernel: int, stride: int, then: Activation, gate: nn.Module | None
) -> nn.Module:
    steps = [_conv(inputs, wide, then=then)] * (wide != inputs)
    steps += [
        _depthwise(wide, kernel, stride, then),
        gate or nn.Identity(),
        _conv(wide, outputs, then=nn.Identity),
    ]
    return (_Residual if (stride, inputs) == (1, outputs) else nn.Sequential)(*steps)


def shufflenet_v2() -> nn.Module:
    blocks, channels = [_conv(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1)], 24
    for width, count in (116, 4), (232, 8), (464, 4):
        blocks += [_Shuffle(channels, width, 2), *(_Shuffle(width, width, 1) for _ in range(count - 1))]
        channels = width
    return nn.Sequential(*blocks, _conv(channels, 1024), _classifier(1024, 1000))


def mobilenet_v3_small() -> nn.Module:
    blocks, channels = [_conv(3, 16, 3, 2, then=nn.Hardswish)], 16
    early = (16, 16, 3, 2), (72, 24, 3, 2), (88, 24, 3, 1)
    late = (
        (96, 40, 2),
        (240, 40, 1),
        (240, 40, 1),
        (120, 48, 1),
        (144, 48, 1),
        (288, 96, 2),
        *[(576, 96, 1)] * 2,
    )
    for wide, outputs, kernel, stride in (
        *early,
        *((wide, outputs, 5, stride) for wide, outputs, stride in late),
    ):
        gate = None if outputs == 24 else _Gate(wide, -(-wide // 32) * 8, nn.ReLU, nn.Hardsigmoid)
        blocks.append(
            _inverted(channels, wide, outputs, kernel, stride, nn.Hardswish if kernel == 5 else nn.ReLU, gate)
        )
        channels = outputs
    head = _classifier(576, 1024), nn.Hardswish(), nn.Linear(1024, 1000)
    return nn.Sequential(*blocks, _conv(channels, 576, then=nn.Hardswish), *head)


def _efficient(inputs: int, growth: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    gate = _Gate(growth * inputs, inputs // 4, nn.SiLU, nn.Sigmoid)
    return _inverted(inputs, growth * inputs, outputs, kernel, stride, nn.SiLU, gate)


def efficientnet_b0() -> nn.Module:
    blocks, channels = [_conv(3, 32, 3, 2, then=nn.SiLU), _efficient(32, 1, 16, 3, 1)], 16
    stages = (24, 3, 2, 2), (40, 5, 2, 2), (80, 3, 2, 3), (112, 5, 1, 3), (192, 5, 2, 4), (320, 3, 1, 1)
    for outputs, kernel, stride, count in stages:
        for index in range(count):
            blocks.append(_efficient(channels, 6, outputs, kernel, 1 if index else stride))
            channels = outputs
    return nn.Sequential(*blocks, _conv(channels, 1280, then=nn.SiLU), _classifier(1280, 1000))


class _UNet(nn.Module):
    def __init__(self, inputs: int, width: int, *deeper: int) -> None:
        super().__init__()
        self.down = nn.Sequential(_conv(inputs, width, 3), _conv(width, width, 3))
        self.inner = None
        if deeper:
            self.inner = nn.Sequential(nn.MaxPool2d(2), _UNet(width, *deeper), nn.Upsample(scale_factor=2))
            self.up = nn.Sequential(_conv(width + deeper[0], width, 3), _conv(width, width, 3))

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.up(torch.cat((x, self.inner(x)), 1)) if self.inner else x


def small_unet() -> nn.Module:
    return nn.Sequential(_UNet(1, 8, 16, 32, 64), nn.Conv2d(8, 2, 1), nn.Softmax(1))


def dilated_1d() -> nn.Module:
    blocks = (
        _Residual(nn.Conv1d(32, 32, 3, padding=2**level, dilation=2**level), nn.ReLU(), nn.Conv1d(32, 32, 1))
        for level in range(6)
    )
    return nn.Sequential(nn.Conv1d(6, 32, 7, padding=3), nn.ReLU(), *blocks, nn.Conv1d(32, 5, 1))


class _Steps(nn.LSTM):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x)[0]


def _mlp(*widths: int) -> nn.Module:
    layers = [each for pair in itertools.pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


# By the names in benchmarks/files.py.
MODULES: dict[str, Callable[[], nn.Module]] = {
    **{
        make.__name__: make
        for make in (shufflenet_v2, mobilenet_v3_small, efficientnet_b0, small_unet, dilated_1d)
    },
    "filter_of_65": lambda: nn.Conv1d(1, 1, 65, padding=32),
    "filter_bank_of_65": lambda: nn.Conv1d(1, 8, 65, padding=32),
    "one_channel_3x3": lambda: nn.Sequential(*(_conv(1, 1, 3) for _ in range(3))),
    "from_one_to_4": lambda: _conv(1, 4, 3),
    "from_one_to_32": lambda: _conv(1, 32, 3),
    "three_outputs_3x3": lambda: nn.Conv2d(16, 3, 3, padding=1),
    "three_channels_1x1": lambda: nn.Conv2d(3, 3, 1),
    "transposed_to_3": lambda: nn.ConvTranspose2d(32, 3, 4, 2, 1),
    "mlp_8_8_2": lambda: _mlp(8, 8, 2),
    "logistic_regression": lambda: nn.Sequential(nn.Linear(64, 1), nn.Sigmoid()),
    "wide_regression": lambda: nn.Linear(100_000, 1),
    "depthwise_3x3": lambda: _depthwise(96, 3),
    "depthwise_5x5": lambda: _depthwise(96, 5),
    "depthwise_7x7": lambda: _depthwise(96, 7),
    "depthwise_13x13": lambda: _depthwise(96, 13),
    "depthwise_of_512": lambda: _depthwise(512, 3),
    "depthwise_of_1024": lambda: _depthwise(1024, 3),
    "multiplier_of_4": lambda: _conv(24, 96, 3, groups=24),
    "shuffle_block": lambda: _Shuffle(116, 116, 1),
    "groups_of_2": lambda: _conv(64, 64, 3, groups=32),
    "groups_of_4": lambda: _conv(128, 128, 3, groups=32),
    "groups_of_8": lambda: _conv(128, 128, 3, groups=16),
    "groups_of_4_1x1": lambda: _conv(128, 128, groups=32),
    "dilation_4": lambda: nn.Conv2d(32, 32, 3, padding=4, dilation=4),
    "dilation_12": lambda: nn.Conv2d(128, 128, 3, padding=12, dilation=12),
    "softmax_of_150": lambda: nn.Softmax(1),
    "log_softmax_of_21": lambda: nn.LogSoftmax(1),
    "global_mean": lambda: nn.AdaptiveAvgPool2d(1),
    "mean_pooling_3x3": lambda: nn.AvgPool2d(3, 1, 1),
    "silu_and_gate": lambda: _efficient(24, 6, 24, 3, 1),
    "lstm_2500_steps": lambda: _Steps(32, 64, batch_first=True),
}
