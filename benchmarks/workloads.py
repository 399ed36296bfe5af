"""The six models, and others that the kernels were not tuned on.

Each stops at its logits. The engines add the softmax or the loss.
"""

from __future__ import annotations

from benchmarks.graph import Graph, Workload
from benchmarks.newer_layers import NEWER


def lenet() -> Graph:
    g = Graph((1, 28, 28))
    for channel in (20, 50):
        g.conv(channel, 5)
        g.pool(2, 2)
    g.linear(500)
    g.relu()
    g.linear(10)
    return g


def cifar10_quick() -> Graph:
    g = Graph((3, 32, 32))
    g.conv(32, 5, padding=2)
    g.pool(3, 2, ceil=True)
    g.relu()
    for channel in (32, 64):
        g.conv_relu(channel, 5)
        g.pool(3, 2, ceil=True, method="mean")
    g.linear(64)
    g.linear(10)
    return g


def row_lstm() -> Graph:
    g = Graph((28, 28))
    g.add("LSTM", (128,), channel=128)
    g.linear(10)
    return g


def alexnet() -> Graph:
    g = Graph((3, 227, 227))
    for channel, kernel, more in ((96, 11, {"stride": 4, "padding": 0}), (256, 5, {"groups": 2})):
        g.conv_relu(channel, kernel, **more)
        g.add("Norm", size=5)
        g.pool(3, 2)
    for channel, groups in ((384, 1), (384, 2), (256, 2)):
        g.conv_relu(channel, 3, groups=groups)
    g.pool(3, 2)
    for _ in range(2):
        g.linear(4096)
        g.relu()
        g.add("Dropout", probability=0.5)
    g.linear(1000)
    return g


def mobilenet_v1() -> Graph:
    g = Graph((3, 224, 224))
    g.conv_norm(32, 3, 2)
    early = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)]
    for channel, stride in (*early, *[(512, 1)] * 5, (1024, 2), (1024, 1)):
        g.conv_norm(g.shape[0], 3, stride, groups=g.shape[0])
        g.conv_norm(channel, 1)
    g.global_mean()
    g.linear(1000)
    return g


def resnet18() -> Graph:
    g = Graph((3, 224, 224))
    g.conv_norm(64, 7, 2)
    g.pool(3, 2, 1)
    for channel in (64, 64, 128, 128, 256, 256, 512, 512):
        shortcut, stride = g.last, channel // g.shape[0]
        g.conv_norm(channel, 3, stride)
        branch = g.conv_norm(channel, 3, then="")
        if stride > 1:
            shortcut = g.conv_norm(channel, 1, stride, then="", source=shortcut)
        g.add("Add", inputs=[branch, shortcut])
        g.relu()
    g.global_mean()
    g.linear(1000)
    return g


def squeezenet() -> Graph:
    """Version 1.1."""
    g = Graph((3, 227, 227))
    g.conv_relu(64, 3, 2, padding=0)
    for stage in ((16, 16), (32, 32), (48, 48, 64, 64)):
        g.pool(3, 2, ceil=True)
        for channel in stage:
            squeezed = g.conv_relu(channel, 1)
            g.concat(*(g.conv_relu(4 * channel, kernel, source=squeezed) for kernel in (1, 3)))
    g.add("Dropout", probability=0.5)
    g.conv_relu(1000, 1)
    g.global_mean()
    g.add("Reshape", (1000,), shape=(1000,))
    return g


# An inception module's channels: 1x1; 1x1 then 3x3; 1x1 then 5x5; 1x1 after pooling.
_INCEPTION_STAGES = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)


def googlenet() -> Graph:
    """Caffe's, without the auxiliary classifiers."""
    g = Graph((3, 224, 224))
    g.conv_relu(64, 7, 2)
    g.pool(3, 2, ceil=True)
    g.add("Norm", size=5)
    g.conv_relu(64, 1)
    g.conv_relu(192, 3)
    g.add("Norm", size=5)
    for stage in _INCEPTION_STAGES:
        g.pool(3, 2, ceil=True)
        for direct, before3, after3, before5, after5, pooled in stage:
            source = g.last
            g.concat(
                g.conv_relu(direct, 1, source=source),
                g.conv_relu(after3, 3, source=g.conv_relu(before3, 1, source=source)),
                g.conv_relu(after5, 5, source=g.conv_relu(before5, 1, source=source)),
                g.conv_relu(pooled, 1, source=g.pool(3, 1, 1, source=source)),
            )
    g.global_mean()
    g.add("Dropout", probability=0.4)
    g.linear(1000)
    return g


def mobilenet_v2() -> Graph:
    g = Graph((3, 224, 224))
    g.conv_norm(32, 3, 2, "relu6")
    stages = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for stage, (channel, blocks, stride) in enumerate(stages):
        for block in range(blocks):
            shortcut = g.last
            if stage > 0:
                g.conv_norm(6 * g.shape[0], 1, then="relu6")
            g.conv_norm(g.shape[0], 3, 1 if block else stride, "relu6", groups=g.shape[0])
            g.conv_norm(channel, 1, then="")
            if block:
                g.add("Add", inputs=[g.last, shortcut])
    g.conv_norm(1280, 1, then="relu6")
    g.global_mean()
    g.linear(1000)
    return g


def vgg_32x32() -> Graph:
    g = Graph((3, 32, 32))
    for channel in (64, 128, 256):
        g.conv_norm(channel, 3)
        g.conv_norm(channel, 3)
        g.pool(2, 2)
    g.linear(512)
    g.relu()
    g.linear(10)
    return g


def odd_channels() -> Graph:
    """No channel count is a multiple of a vector's lanes, and no map's size is even."""
    g = Graph((5, 45, 45))
    g.conv_relu(19, 5)
    g.conv_norm(37, 3, 2)
    g.conv_norm(37, 3, groups=37)
    g.conv_relu(51, 1)
    g.pool(3, 2)
    g.conv_relu(99, 3, groups=3)
    g.conv_relu(67, 3, padding=0)
    g.linear(131)
    g.relu()
    g.linear(7)
    return g


SIX = {
    "lenet": Workload(lenet, 64),
    "cifar10_quick": Workload(cifar10_quick, 100),
    "row_lstm": Workload(row_lstm, 64),
    "alexnet": Workload(alexnet, 32),
    "mobilenet_v1": Workload(mobilenet_v1, 16),
    "resnet18": Workload(resnet18, 16),
}
UNTUNED = {
    "squeezenet": Workload(squeezenet, 8),
    "googlenet": Workload(googlenet, 4),
    "mobilenet_v2": Workload(mobilenet_v2, 8),
    "vgg_32x32": Workload(vgg_32x32, 32),
    "odd_channels": Workload(odd_channels, 32),
    "resnet18_batch1": Workload(resnet18, 1),
    "vgg_32x32_batch7": Workload(vgg_32x32, 7),
    "cifar10_quick_batch256": Workload(cifar10_quick, 256),
}
WORKLOADS = SIX | UNTUNED | NEWER
