"""`timlpy convert` to C, and `timlpy memory --target`."""

import json
from pathlib import Path

import numpy as np
import pytest

import timlpy as tl


@pytest.fixture
def net(run):
    layers = [tl.Input((1, 24, 8)), tl.Conv(8, 3), tl.Nonlinear("relu"), tl.Pooling(2), tl.Linear(3)]
    net = tl.Network(layers, seed=0)
    net.save("float.timl")
    return net


def assert_wrote(net, **options):
    Path("python").mkdir()
    net.save("python/net.c", **options)
    for name in ("net.c", "net.h"):
        assert Path(name).read_bytes() == Path("python", name).read_bytes()


def test_quantize_and_convert_in_one_step(run, net):
    np.save("x.npy", x := np.random.default_rng(0).integers(0, 256, (8, 1, 24, 8), np.uint8))
    flags = "--target cortex-m4 --ram 1KiB --input-dtype uint8"
    out = run(f"convert float.timl net.c --quantize x.npy {flags}").out
    small, options = net.quantize(x), {"target": "cortex-m4", "ram": 1024, "input_dtype": "uint8"}
    assert_wrote(small, **options)
    report = small.memory(**options)
    assert f"saved net.c and net.h\ncortex-m4: {report.working:,} bytes of RAM" in out
    small.save("small.timl")
    assert json.loads(run(f"memory small.timl --json {flags}").out) == report.to_dict()


def test_a_file_that_trains(run, net):
    flags = "--training --batch 2 --optimizer adam --loss cross_entropy"
    run(f"convert float.timl net.c {flags}")
    trained = tl.load("float.timl", max_batch_size=2, optimizer=tl.Adam(0.001), loss="cross_entropy")
    assert_wrote(trained, training=True)
    forecast = json.loads(run(f"memory float.timl --json --target portable {flags}").out)
    assert f"NET_ARENA_BYTES {forecast['working']}\n" in Path("net.h").read_text()


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("convert float.timl net.c --ram 100", "needs at least"),
        ("convert absent.timl my-net.c", "must be a C identifier"),
        ("convert float.timl net.onnx --target portable", "go with a .c file"),
        ("convert float.timl net.c --quantize digits --training", "nothing to train"),
        ("memory float.timl --target portable --ram 100", "needs at least"),
        ("memory float.timl --ram 1KiB", "go with a --target"),
        ("memory float.timl --target portable --budget 1KiB", "--ram and not --budget"),
        ("memory float.timl --target neon --threads 2", "don't apply"),
    ],
)
def test_a_refusal_writes_nothing(line, complaint, run, net):
    assert complaint in run(line, status=1).err
    assert [path.name for path in Path().iterdir()] == ["float.timl"]
