"""Check that the installed package is whole, and that it trains LeNet on Fashion-MNIST as it forecast."""

import argparse
import sys
from pathlib import Path

import timlpy as tl
import timlpy.datasets
import timlpy.models

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", type=Path, help="a checkout to compare the installed files with")
parser.add_argument("--epochs", type=int, required=True)
parser.add_argument("--accuracy", type=float, required=True, help="the least test accuracy that passes")
arguments = parser.parse_args()

installed, source = Path(tl.__file__).resolve().parent, arguments.source / "timlpy"
assert installed.is_relative_to(Path(sys.prefix).resolve()), f"{installed} is not the installed package"
shipped = [
    path.relative_to(source)
    for path in source.rglob("*")
    if path.suffix in (".py", ".pyi", ".cl", ".glsl", ".typed")
]
missing = [str(path) for path in shipped if not (installed / path).exists()]
assert shipped and not missing, f"not installed: {missing}"

train, test = timlpy.datasets.fashion_mnist()
net = timlpy.models.lenet(scale=1 / 255, max_batch_size=64, seed=0)
report = net.memory(training=True, measure=True)
net.fit(*train, epochs=arguments.epochs)
accuracy = net.evaluate(*test).accuracy
print(
    f"{installed}: {tl.cpu_info().isa}, {arguments.epochs} epochs, test accuracy {accuracy:.2%}, {report!r}"
)
assert net.allocated == report.planned, f"allocated {net.allocated}, planned {report.planned}"
assert accuracy >= arguments.accuracy, f"expected a test accuracy of at least {arguments.accuracy:.0%}"
