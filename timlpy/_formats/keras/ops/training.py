"""The layers that act only in training: dropout, noise and augmentation."""

from __future__ import annotations

from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.keras.nodes import KerasNode, converts

LEFT_OUT = "predictions are the same, but training here leaves out this noise"
_AUGMENTATIONS = ("Flip", "Rotation", "Zoom", "Translation", "Contrast", "Brightness")


@converts("Dropout", "SpatialDropout1D", "SpatialDropout2D", ignores=["data_format"])
def _dropout(node: KerasNode) -> TensorView:
    x, rate = node.view(), node.number("rate")
    drops_together = node.get("noise_shape") or node.layer.kind != "Dropout"
    if not node.trains:
        return x
    if drops_together:
        node.note("predictions are the same, but training here drops single values, and not whole channels")
    return x.of(x.step.then("Dropout", probability=rate))


@converts("GaussianNoise", "GaussianDropout", "AlphaDropout", *(f"Random{each}" for each in _AUGMENTATIONS))
def _noise(node: KerasNode) -> TensorView:
    node.read.update(node.layer.config)
    if node.trains:
        node.note(LEFT_OUT)
    return node.view()
