"""Chart where and when ResNet-18's buffers live in a training step held to 250 MiB. Nothing is allocated.

python examples/plot_plan.py docs/memory-plan.png    # the README's picture
"""

import argparse

import timlpy as tl

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("picture", nargs="?", default="memory-plan.png", help="default: %(default)s")
picture = parser.parse_args().picture

net = tl.models.resnet18(max_batch_size=16, memory_budget="250 MiB")
figure = net.memory(training=True, isa="avx2", threads=2).plot()
figure.axes[0].set_title("One training step of ResNet-18 at batch 16, planned within 250 MiB")
figure.savefig(picture, dpi=110)
