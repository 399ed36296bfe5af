"""Train with focal, Dice and distillation losses, each made of layers. See docs/training.md."""

from __future__ import annotations

from typing import Any

import numpy as np

import timlpy as tl

CLASSES, TEMPERATURE = 10, 3


def classifier(width: int) -> list[tl.Layer]:
    first = tl.Input((1, 8, 8), scale=1 / 16, name="image")
    return [first, tl.Linear(width), tl.Nonlinear("relu"), tl.Linear(CLASSES, name="logits")]


def focal(**options: Any) -> tl.Network:
    """-(1 - p) ** 2 * log(p), where p is the right class's probability. Easy samples count for little."""
    loss = [
        tl.Softmax(name="p"),
        tl.Softmax(log=True, inputs="logits", name="log_p"),
        tl.Input(CLASSES, scale=-1, name="one_hot"),  # the scale gives both minus signs
        tl.Add(["p", "one_hot"], name="miss"),
        tl.Multiply(["miss", "miss", "one_hot", "log_p"]),
    ]
    # The mean runs over the classes too, so the weight makes it a sum there.
    return tl.Network([*classifier(64), *loss], loss="minimize", loss_weight=CLASSES, **options)


def dice(**options: Any) -> tl.Network:
    """1 - 2 * sum(p * mask) / area, which is sum((p - mask) ** 2) / area, for area = sum(p**2 + mask**2)."""
    segmenter = [
        tl.Input((1, 8, 8), scale=1 / 16, name="image"),
        tl.Conv(8, 3, padding=1),
        tl.Nonlinear("relu"),
        tl.Conv(1, 3, padding=1),
        tl.Nonlinear("sigmoid", name="p"),
    ]
    loss = [
        tl.Input((1, 8, 8), scale=-1, name="mask"),
        tl.Multiply(["p", "p"], name="p2"),
        tl.Multiply(["mask", "mask"], name="mask2"),
        tl.Add(["p2", "mask2"]),
        tl.Pooling("global", method="mean"),
        tl.Nonlinear("reciprocal", name="over_area"),
        tl.Add(["p", "mask"], name="miss"),
        tl.Multiply(["miss", "miss", "over_area"]),
    ]
    return tl.Network([*segmenter, *loss], loss="minimize", **options)


def distilled(**options: Any) -> tl.Network:
    """The cross-entropy with a teacher's softened answers, beside the usual one with the labels."""
    losses = [
        tl.Softmax(name="answer"),
        tl.Scale(bias=False, inputs="logits", name="soften"),
        tl.Softmax(log=True, name="log_p"),
        tl.Input(CLASSES, scale=-1, name="teacher"),
        tl.Multiply(["teacher", "log_p"], name="imitation"),
    ]
    weight = {"imitation": CLASSES * TEMPERATURE**2}
    net = tl.Network(
        [*classifier(16), *losses], loss={"imitation": "minimize"}, loss_weight=weight, **options
    )
    net["soften"].weight = np.full(CLASSES, 1 / TEMPERATURE)  # a frozen Scale holds a constant
    net["soften"].trainable = False
    return net


def up_to(net: tl.Network, name: str, **options: Any) -> tl.Network:
    """The trained model without its loss."""
    return tl.Network(net.layers[: net.layers.index(net[name]) + 1], **options)


def main() -> None:
    (x, y), (x_test, y_test) = tl.datasets.digits()

    net = focal(optimizer=tl.Adam(0.01), seed=0)
    net.fit({"image": x, "one_hot": np.eye(CLASSES)[y]}, epochs=15)
    teacher = up_to(net, "logits", loss="cross_entropy")
    print(f"Focal loss: {teacher.evaluate(x_test, y_test).accuracy:.1%} right")

    soft = np.exp(teacher.predict(x).astype(np.float64) / TEMPERATURE)
    net = distilled(optimizer=tl.Adam(0.01), seed=0)
    net.fit({"image": x, "teacher": soft / soft.sum(axis=1, keepdims=True)}, y, epochs=15)
    print(f"Distillation: {up_to(net, 'answer').evaluate(x_test, y_test).accuracy:.1%} right")

    rng = np.random.default_rng(0)  # the task is to find the ink in a noisy image
    net = dice(optimizer=tl.Adam(0.01), seed=0)
    net.fit({"image": rng.normal(x, 2), "mask": x > 8}, epochs=5)
    found, ink = up_to(net, "p").predict(rng.normal(x_test, 2)) > 0.5, x_test > 8
    print(f"Dice loss: {2 * (found & ink).sum() / (found.sum() + ink.sum()):.1%} overlap")


if __name__ == "__main__":
    main()
