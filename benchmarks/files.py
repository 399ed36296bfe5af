"""The ONNX files that are timed, each with the shapes of its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class File(NamedTuple):
    """`constants` are further inputs. A file that ends in what timlpy lacks is cut at `last`."""

    shapes: Mapping[str, tuple[int, ...]]
    constants: Mapping[str, int] = {}
    last: str | None = None

    def inputs(self) -> dict[str, NDArray[Any]]:
        random = np.random.default_rng(0)
        return {name: random.random(shape, np.float32) for name, shape in self.shapes.items()}


def _taking(*shape: int, name: str = "x") -> File:
    return File({name: shape})


# In the folder edge_models/ of TIMLPY_TEST_DATA.
DEPLOYED = {
    "dtln_1": File({"input_2": (1, 1, 257), "input_3": (1, 2, 128, 2)}),
    "espcn_x3": _taking(1, 1, 224, 224, name="input"),
    "fastestdet": _taking(1, 3, 352, 352, name="input.1"),
    "hand_keypoint_mlp": File({"input": (1, 42)}, last="Add__18:0"),
    "nicla_trash": _taking(1, 3, 96, 96, name="images"),
    "openseeface_lm0": _taking(1, 3, 224, 224, name="input"),
    "pan_skin_hair": _taking(1, 3, 512, 512, name="x.1"),
    "ppocr_angle_cls": _taking(1, 3, 48, 192),
    "ppocr_en_rec": _taking(1, 3, 32, 320),
    "ppocr_v3_det": _taking(1, 3, 320, 320),
    "silero_vad_16k": File({"input": (1, 576), "state": (2, 1, 128)}, {"sr": 16000}),
    "ultraface_masked_640": _taking(1, 3, 480, 640, name="input"),
    "yunet_n_320": _taking(1, 3, 320, 320, name="input"),
}

# The rest are exported from benchmarks/modules.py.
LIKE_THEM = {
    "shufflenet_v2": _taking(1, 3, 224, 224),
    "mobilenet_v3_small": _taking(1, 3, 224, 224),
    "efficientnet_b0": _taking(1, 3, 224, 224),
    "small_unet": _taking(1, 1, 128, 128),
    "dilated_1d": _taking(1, 6, 1024),
}
SHAPES = {
    "filter_of_65": _taking(1, 1, 16000),
    "filter_bank_of_65": _taking(1, 1, 16000),
    "one_channel_3x3": _taking(1, 1, 256, 256),
    "from_one_to_4": _taking(1, 1, 256, 256),
    "from_one_to_32": _taking(1, 1, 128, 128),
    "three_outputs_3x3": _taking(1, 16, 128, 128),
    "three_channels_1x1": _taking(1, 3, 256, 256),
    "transposed_to_3": _taking(1, 32, 64, 64),
    "mlp_8_8_2": _taking(8192, 8),
    "logistic_regression": _taking(4096, 64),
    "wide_regression": _taking(16, 100_000),
    "depthwise_3x3": _taking(1, 96, 56, 56),
    "depthwise_5x5": _taking(1, 96, 56, 56),
    "depthwise_7x7": _taking(1, 96, 56, 56),
    "depthwise_13x13": _taking(1, 96, 28, 28),
    "depthwise_of_512": _taking(1, 512, 14, 14),
    "depthwise_of_1024": _taking(1, 1024, 7, 7),
    "multiplier_of_4": _taking(1, 24, 56, 56),
    "shuffle_block": _taking(1, 116, 28, 28),
    "groups_of_2": _taking(1, 64, 56, 56),
    "groups_of_4": _taking(1, 128, 56, 56),
    "groups_of_8": _taking(1, 128, 56, 56),
    "groups_of_4_1x1": _taking(1, 128, 56, 56),
    "dilation_4": _taking(1, 32, 64, 64),
    "dilation_12": _taking(1, 128, 33, 33),
    "softmax_of_150": _taking(1, 150, 64, 64),
    "log_softmax_of_21": _taking(1, 21, 128, 128),
    "global_mean": _taking(1, 256, 28, 28),
    "mean_pooling_3x3": _taking(1, 96, 56, 56),
    "silu_and_gate": _taking(1, 24, 56, 56),
    "lstm_2500_steps": _taking(1, 2500, 32),
}
FILES = DEPLOYED | LIKE_THEM | SHAPES
