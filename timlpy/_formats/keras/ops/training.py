"""The layers that act only in training: dropout, noise and augmentation."""

from __future__ import annotations

from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.keras.nodes import UNPENALISED, KerasNode, converts

LEFT_OUT = "predictions are the same, but training here leaves out this noise"
# Not RandomCrop, which also crops or resizes when it predicts, in a way that differs between versions.
_AUGMENTATIONS = ["Flip", "Rotation", "Zoom", "Translation", "Shear", "Perspective", "Height", "Width"]
_AUGMENTATIONS += ["Contrast", "Brightness", "Hue", "Saturation", "ColorJitter", "ColorDegeneration"]
_AUGMENTATIONS += ["Grayscale", "Invert", "Posterization", "Sharpness", "GaussianBlur", "Erasing"]


@converts("Dropout", "SpatialDropout1D", "SpatialDropout2D", ignores=["data_format"])
def _dropout(node: KerasNode) -> TensorView:
    x, rate = node.view(), node.number("rate")
    drops_together = node.get("noise_shape") or node.layer.kind != "Dropout"
    if not node.trains:
        return x
    if drops_together:
        node.note("predictions are the same, but training here drops single values, and not whole channels")
    return x.of(x.step.then("Dropout", probability=rate))


@converts("ActivityRegularization", ignores=["l1", "l2"])
def _activity_regularization(node: KerasNode) -> TensorView:
    node.note(UNPENALISED)
    return node.view()


@converts("GaussianNoise", "GaussianDropout", "AlphaDropout", *(f"Random{each}" for each in _AUGMENTATIONS))
def _noise(node: KerasNode) -> TensorView:
    node.read.update(node.layer.config)
    if node.trains:
        node.note(LEFT_OUT)
    return node.view()
