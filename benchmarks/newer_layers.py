"""Small networks with the layers that the six models lack: gates, other norms, resizing and GRUs."""

from __future__ import annotations

from benchmarks.graph import Graph, Workload


def _gate(g: Graph, narrow: int) -> None:
    """Squeeze and excite."""
    source, shape = g.last, g.shape
    g.global_mean()
    g.conv(narrow, 1)
    g.relu("silu")
    g.conv(shape[0], 1)
    g.relu("sigmoid")
    g.add("Multiply", shape, [source, g.last])


def inverted_blocks() -> Graph:
    g = Graph((3, 64, 64))
    g.conv_norm(16, 3, 2, "silu")
    for channel, kernel, stride in (16, 3, 1), (24, 3, 2), (24, 3, 1), (40, 5, 2), (40, 5, 1):
        shortcut, inputs = g.last, g.shape[0]
        g.conv_norm(4 * inputs, 1, then="silu")
        g.conv_norm(4 * inputs, kernel, stride, "silu", groups=4 * inputs)
        _gate(g, inputs // 2)
        g.conv_norm(channel, 1, then="")
        if stride == 1:
            g.add("Add", inputs=[g.last, shortcut])
    g.conv_norm(128, 1, then="silu")
    g.global_mean()
    g.linear(10)
    return g


def ds_cnn() -> Graph:
    g = Graph((1, 49, 10))
    g.add("Conv", (64, 25, 5), channel=64, kernel=(10, 4), stride=2, padding=(5, 1), bias=False)
    g.add("BatchNorm")
    g.relu()
    for _ in range(4):
        g.conv_norm(64, 3, groups=64)
        g.conv_norm(64, 1)
    g.global_mean()
    g.linear(12)
    return g


def unet() -> Graph:
    g, skips = Graph((1, 64, 64)), []
    for channel in 16, 32:
        g.conv_norm(channel, 3)
        skips.append(g.conv_norm(channel, 3))
        g.pool(2, 2)
    g.conv_norm(64, 3)
    for skip in reversed(skips):
        shape = g.nodes[skip].shape
        g.concat(g.add("ConvTranspose", shape, channel=shape[0], kernel=2, stride=2, padding=0), skip)
        g.conv_norm(shape[0], 3)
    g.conv(3, 1)
    return g


def group_norm_gelu() -> Graph:
    g = Graph((3, 32, 32))
    for channel, stride, grows in (
        (32, 1, False),
        (64, 2, False),
        (64, 2, True),
        (32, 1, True),
        (16, 1, False),
    ):
        g.conv(channel, 3, stride, 1)
        g.add("GroupNorm", groups=8)
        g.relu("gelu")
        if grows:
            g.add("Resize", (channel, 2 * g.shape[1], 2 * g.shape[2]), scale=2, method="linear")
    g.conv(3, 3, padding=1)
    return g


def gru_layer_norm() -> Graph:
    g = Graph((50, 40))
    g.add("GRU", (50, 64), channel=64, sequence=True)
    g.add("LayerNorm")
    g.add("GRU", (64,), channel=64)
    g.add("LayerNorm")
    g.linear(10)
    return g


def dilated_sequence() -> Graph:
    """The steps lie along a row, as PyTorch's own Conv1d lays them."""
    g = Graph((6, 1, 256))
    for dilation in 1, 2, 4, 8, 16:
        window = {"kernel": (1, 3), "stride": 1, "padding": (0, dilation), "dilation": (1, dilation)}
        g.add("Conv", (32, 1, 256), channel=32, bias=False, **window)
        g.add("BatchNorm")
        g.relu()
    g.global_mean()
    g.linear(6)
    return g


def linear_autoencoder() -> Graph:
    g = Graph((640,))
    for channel in *[128] * 4, 8, *[128] * 4:
        g.linear(channel)
        g.add("BatchNorm")
        g.relu()
    g.linear(640)
    return g


NEWER = {
    "inverted_blocks": Workload(inverted_blocks, 32),
    "ds_cnn": Workload(ds_cnn, 64),
    "unet": Workload(unet, 8),
    "group_norm_gelu": Workload(group_norm_gelu, 16, regresses=True),
    "gru_layer_norm": Workload(gru_layer_norm, 32),
    "dilated_sequence": Workload(dilated_sequence, 32),
    "linear_autoencoder": Workload(linear_autoencoder, 256, regresses=True),
}
