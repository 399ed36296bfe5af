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


@pytest.mark.parametrize("own", ["main.c", "main.h"])
def test_a_projects_own_file_is_kept(own, run, net):
    Path(own).write_text("int main(void);\n")
    assert f"{own}: timlpy did not write this file" in run("convert absent.timl main.c", status=1).err
    assert Path(own).read_text() == "int main(void);\n"


def test_each_ends_type_and_order_is_printed(run):
    net = tl.Network([tl.Input((3, 6, 5), name="x"), tl.Conv(4, 3), tl.Linear(2), tl.Softmax(name="y")])
    net.quantize(np.arange(180).reshape(2, 3, 6, 5) + 76, tolerance=None).save("small.timl")
    lines = [
        "Input 0, x: int8_t, 6x5x3 as (row, col, channel), where Python has 3x6x5; "
        "q stands for 1 * (q + 128)",
        "Output 0, y: int8_t, 2; q stands for 0.00390625 * (q + 128)",
    ]
    for command in "convert small.timl net.c", "memory small.timl --target portable":
        assert set(lines) <= set(run(command).out.splitlines())


def test_the_order_of_colours_is_said(run):
    net = tl.Network([tl.Input((3, 4, 4)), tl.Conv(2, 3)])
    net._table = {"bgr": True}
    net.save("bgr.timl")
    assert "blue, green, red" in run("convert bgr.timl net.c").out
    assert "blue, green, red" in Path("net.h").read_text()


@pytest.mark.parametrize("output", ["net.c", "net.onnx", "net.tflite"])
def test_a_prototxt_without_weights_is_not_deployed(output, run):
    Path("net.prototxt").write_text(
        """input: "x" input_shape { dim: 1 dim: 4 }
        layer { name: "y" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 2 } }"""
    )
    assert "give --weights" in run(f"convert net.prototxt {output}", status=1).err
    assert not Path(output).exists()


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


def test_memory_forecasts_a_float_model_as_int8(run, net):
    report = json.loads(run("memory float.timl --target rv32imc --dtype int8 --json").out)
    assert report == net.memory(target="rv32imc", dtype="int8").to_dict()
    assert report["read_only"] < net.memory(target="rv32imc").read_only


def test_a_library_behind_a_camera(run, net):
    out = run("convert float.timl net.zip --camera 48,20,yuyv,stretch").out
    camera = tl.Camera(48, 20, "yuyv", fit="stretch")
    Path("python").mkdir()
    net.save("python/net.zip", camera=camera)
    assert Path("net.zip").read_bytes() == Path("python/net.zip").read_bytes()
    assert "saved net.zip (" in out and "48 rows of 20 yuyv pixels, stretched" in out
    report = json.loads(run("memory float.timl --json --target portable --camera 48,20,yuyv,stretch").out)
    assert report == net.memory(target="portable", camera=camera).to_dict()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("convert float.timl net.c --camera 240,320", "expected ROWS,COLS,FORMAT"),
        ("convert float.timl net.c --camera 240,320,jpeg", "rgb565"),
        ("convert float.timl net.onnx --camera 240,320,gray", "go with a .c file"),
        ("memory float.timl --camera 240,320,gray", "go with a --target"),
    ],
)
def test_a_wrong_camera_is_explained(command, message, run, net):
    assert message in run(command, status=1 if "go with" in message else 2).err


def test_flash_limits_the_whole_file(run, net):
    report = net.memory(target="cortex-m4")
    out = run("convert float.timl net.c --target cortex-m4 --flash 1MiB").out
    assert f"an estimated {report.flash:,} bytes of flash and " in out
    assert "ms at 120 MHz" in run("memory float.timl --target cortex-m4 --flash 1MiB").out.splitlines()[0]
    for command in "convert float.timl no.c", "memory float.timl":
        assert (
            "of flash, but flash is"
            in run(f"{command} --target cortex-m4 --flash {report.flash // 2}", status=1).err
        )
        assert "Cortex-M" in run(f"{command} --target portable --flash 1MiB", status=1).err
    assert not Path("no.c").exists()


def test_quantize_leaves_flash_for_the_code(run):
    tl.Network([tl.Input((200,)), tl.Linear(200), tl.Linear(3)], seed=0).save("wide.timl")
    np.save("x.npy", np.random.default_rng(0).random((8, 200), np.float32))
    flags = "--quantize x.npy --tolerance none --flash 44000"
    assert "4-bit" not in run(f"convert wide.timl net.c {flags}").out
    out = run(f"convert wide.timl net.c {flags} --target cortex-m4").out
    assert "bytes too large" in out
    assert "with 4-bit weights" in out
