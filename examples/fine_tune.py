"""Fine-tune a pretrained ResNet-18 on a folder of class folders, within a memory budget."""

import argparse

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import timlpy as tl
from timlpy.datasets import ImageFolder
from timlpy.models import resnet18

BATCH = 16
MIB = 2**20

# The weights were trained on RGB pixels standardised with ImageNet's statistics.
MEAN = [255 * value for value in (0.485, 0.456, 0.406)]
SCALE = [1 / (255 * value) for value in (0.229, 0.224, 0.225)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds a folder of images for each class")
    parser.add_argument("output", help="the .timl file to write")
    parser.add_argument("--epochs", type=int, default=3, help="default: 3")
    parser.add_argument("--budget", default="128 MiB", help="default: 128 MiB")
    parser.add_argument("--weights", help="a .safetensors file (default: download timm/resnet18.a1_in1k)")
    arguments = parser.parse_args()

    train, held_out = ImageFolder(arguments.folder, (3, 224, 224), batch_size=BATCH).split(0.8)
    net = resnet18(
        classes=len(train.classes),
        mean=MEAN,
        scale=SCALE,
        max_batch_size=BATCH,
        optimizer=tl.SGD(0.05, momentum=0.9),
        memory_budget=arguments.budget,
        seed=0,
    )
    for layer in net.layers:
        layer.trainable = layer.name.startswith(("layer4.", "fc"))
    try:
        print(f"Planned: {net.memory(training=True).planned / MIB:.1f} MiB")
    except tl.MemoryBudgetError as error:
        parser.exit(1, f"{error}\n")

    weights = arguments.weights or hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    net.load_state_dict(load_file(weights), skip=["fc"])
    net.fit(train, epochs=arguments.epochs, checkpoint=arguments.output)

    print(f"Allocated: {net.allocated / MIB:.1f} MiB")
    print(f"Held-out accuracy: {net.evaluate(held_out).accuracy:.1%}")
    print(f"Saved {arguments.output}; try: timlpy predict {arguments.output} PHOTO")


if __name__ == "__main__":
    main()
