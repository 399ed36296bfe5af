"""Other people's image models, and crops of photos as each of them takes its samples."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks import outside_file

_FROM_SKIMAGE = (
    "astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "ihc.png", "motorcycle_left.png",
    "page.png", "rocket.jpg", "text.png",
)  # fmt: skip
_IMAGENET = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class ImageModel(NamedTuple):
    """It takes (pixels - mean) / deviation, where pixels go from 0 to 255."""

    file: str
    size: tuple[int, int]  # rows and cols
    mean: Any = 0
    deviation: Any = 255
    channels: int = 3
    channels_last: bool = False

    @property
    def path(self) -> Path:
        return outside_file(self.file)

    def samples(self, count: int, seed: int) -> NDArray[np.float32]:
        rng, (rows, cols), crops = np.random.default_rng(seed), self.size, []
        photos = _photos("RGB" if self.channels == 3 else "L")
        for index in range(count):
            photo = photos[index % len(photos)]
            zoom = min(photo.width / cols, photo.height / rows) * rng.uniform(0.35, 1)
            left, top = (
                rng.uniform(0, spare) for spare in np.subtract(photo.size, (zoom * cols, zoom * rows))
            )
            box = left, top, left + zoom * cols, top + zoom * rows
            crops.append(np.asarray(photo.resize((cols, rows), box=box, reducing_gap=2)))
        pixels = np.array(crops, np.float32).reshape(count, rows, cols, self.channels)
        x = (pixels - np.float32(self.mean)) / np.float32(self.deviation)
        return np.ascontiguousarray(x if self.channels_last else x.transpose(0, 3, 1, 2))


@cache
def _photos(mode: str) -> list[Any]:
    import skimage.data
    from PIL import Image

    folder = Path(skimage.data.__file__).parent
    paths = [*sorted(outside_file("photos").iterdir()), *(folder / name for name in _FROM_SKIMAGE)]
    return [Image.open(path).convert(mode) for path in paths]


IN_ONNX = {
    "espcn_x3": ImageModel("edge_models/espcn_x3.onnx", (224, 224), channels=1),
    "fastestdet": ImageModel("edge_models/fastestdet.onnx", (352, 352)),
    "nicla_trash": ImageModel("edge_models/nicla_trash.onnx", (96, 96)),
    "openseeface_lm0": ImageModel("edge_models/openseeface_lm0.onnx", (224, 224), *_IMAGENET),
    "pan_skin_hair": ImageModel("edge_models/pan_skin_hair.onnx", (512, 512), *_IMAGENET),
    "ppocr_angle_cls": ImageModel("edge_models/ppocr_angle_cls.onnx", (48, 192), 127.5, 127.5),
    "ppocr_en_rec": ImageModel("edge_models/ppocr_en_rec.onnx", (32, 320), 127.5, 127.5),
    "ppocr_v3_det": ImageModel("edge_models/ppocr_v3_det.onnx", (320, 320), *_IMAGENET),
    "ultraface_masked_640": ImageModel("edge_models/ultraface_masked_640.onnx", (480, 640), 127, 128),
    "yunet_n_320": ImageModel("edge_models/yunet_n_320.onnx", (320, 320), 0, 1),
    "mobilenet_v3_small": ImageModel("classifiers/mobilenet_v3_small.onnx", (224, 224), *_IMAGENET),
    "ultraface_rfb320": ImageModel("onnx_models/ultraface_rfb320.onnx", (240, 320), 127, 128),
    "ultraface_slim320": ImageModel("onnx_models/ultraface_slim320_batchnorm.onnx", (240, 320), 127, 128),
    "pytorch_cifar10": ImageModel("onnx_models/pytorch_cifar10.onnx", (32, 32), 127.5, 127.5),
    "traffic_sign": ImageModel("onnx_models/tf2onnx_traffic_sign_nhwc.onnx", (32, 32), channels_last=True),
}
