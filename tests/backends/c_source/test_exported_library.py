"""NAME.zip: its manifests, by their specifications, and its examples, built and run."""

import json
import re
import shutil
import zipfile

import numpy as np
import pytest
from helpers.exported import HERE, WARNINGS, check

import timlpy as tl

CAMERA = tl.Camera(12, 16, "rgb565")


def classifier():
    net = tl.Network([tl.Input((1, 4, 4), mean=9), tl.Linear(3), tl.Softmax()], seed=0)
    net.classes = ['say "a"', "100%s", "猫"]
    return net.quantize(np.random.default_rng(0).integers(0, 20, (9, 1, 4, 4)), tolerance=None)


def two_inputs():
    layers = [tl.Input(3, name="a"), tl.Input(3, mean=1, name="b"), tl.Add(inputs=["a", "b"]), tl.Linear(1)]
    return tl.Network(layers, seed=0)


def unpacked(net, folder, name="My_net", **options):
    net.save(folder / f"{name}.zip", **options)
    shutil.unpack_archive(folder / f"{name}.zip", folder)
    return folder / name


def assert_answers(printed, net):
    """As for samples of zeros."""
    y = net.predict({name: np.zeros((1, *net[name]._raw_shape)) for name in net.inputs})[0]
    verdict, answer = printed.splitlines()
    label, value = answer.rsplit(": ", 1)
    assert verdict == "self-test passed" and label == (net.classes or "0")[y.argmax()]
    assert float(value) == pytest.approx(y.max(), abs=1e-4)


def test_it_holds_the_two_files_in_one_folder(tmp_path):
    net, options = classifier(), {"target": "cortex-m4", "camera": CAMERA, "ram": 999}
    library, first = unpacked(net, tmp_path, **options), (tmp_path / "My_net.zip").read_bytes()
    net.save(tmp_path / "My_net.c", **options)
    for name in "My_net.c", "My_net.h":
        assert (library / "src" / name).read_bytes() == (tmp_path / name).read_bytes()
    assert {name.split("/")[0] for name in zipfile.ZipFile(tmp_path / "My_net.zip").namelist()} == {"My_net"}
    net.save(tmp_path / "My_net.zip", **options)
    assert (tmp_path / "My_net.zip").read_bytes() == first


def test_the_manifests_follow_their_specifications(tmp_path):
    yaml, library = pytest.importorskip("yaml"), unpacked(classifier(), tmp_path, "yes")
    arduino = dict(line.split("=", 1) for line in (library / "library.properties").read_text().splitlines())
    assert all(arduino[key] for key in ("author", "maintainer", "sentence", "paragraph", "url"))
    assert (arduino["name"], arduino["includes"], arduino["category"]) == ("yes", "yes.h", "Data Processing")
    platformio = json.loads((library / "library.json").read_text())
    assert platformio["name"] == "yes" and platformio["keywords"] and len(platformio["description"]) < 256
    idf = yaml.safe_load((library / "idf_component.yml").read_text())
    assert all(re.fullmatch(r"\d+\.\d+\.\d+", each["version"]) for each in (arduino, platformio, idf))
    zephyr = yaml.safe_load((library / "zephyr" / "module.yml").read_text())
    assert zephyr["name"] == "yes" and (library / zephyr["build"]["cmake"] / "CMakeLists.txt").is_file()
    for source in re.findall(r'"(.*\.c)"', (library / "zephyr" / "CMakeLists.txt").read_text()):
        check(["cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", source], library / "zephyr")


def cmake(folder):
    if not shutil.which("cmake"):
        pytest.skip("cmake is not installed")
    check(["cmake", "-S", ".", "-B", "build", f"-DCMAKE_C_FLAGS={' '.join(WARNINGS)}"], folder)
    check(["cmake", "--build", "build"], folder)


def test_cmake_builds_the_example(tmp_path):
    cmake(library := unpacked(net := classifier(), tmp_path, camera=CAMERA))
    assert_answers(check(["build/my_net_example"], library), net)


def test_cmake_takes_two_libraries_into_a_project(tmp_path):
    unpacked(classifier(), tmp_path, "all")
    unpacked(net := two_inputs(), tmp_path, training=True)
    (tmp_path / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.13)
        project(firmware C)
        add_subdirectory(all)
        add_subdirectory(My_net)
        add_executable(firmware My_net/examples/console/main.c)
        target_link_libraries(firmware timlpy::all timlpy::My_net)"""
    )
    cmake(tmp_path)
    assert_answers(check(["build/firmware"], tmp_path), net)


@pytest.mark.parametrize(
    ("build", "options"), [(classifier, {"camera": CAMERA}), (two_inputs, {"input_dtype": "int16"})]
)
def test_the_sketch_builds_as_cpp(build, options, tmp_path):
    library = unpacked(net := build(), tmp_path, **options)
    check(["cc", "-Os", "-c", "src/My_net.c"], library)
    flags = ["-std=gnu++11", "-Wall", "-Wextra", "-Werror", "-Isrc", f"-I{HERE}"]
    check(["c++", *flags, "My_net.o", "-x", "c++", "examples/predict/predict.ino", "-o", "sketch"], library)
    assert_answers(check(["./sketch"], library), net)


def test_only_an_archive_as_timlpy_wrote_it_is_replaced(tmp_path):
    net = two_inputs()
    net.save(tmp_path / "changed.zip")
    for name in "changed", "foreign":
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "a") as archive:
            archive.writestr("notes.txt", "mine")
    (tmp_path / "text.zip").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in before:
        with pytest.raises(FileExistsError, match="timlpy did not write"):
            net.save(path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "match"), [("_net", "begin with a letter"), ("n" * 51, "50"), ("my-net", "C identifier")]
)
def test_a_name_must_suit_every_build_system(name, match, tmp_path):
    with pytest.raises(ValueError, match=match):
        two_inputs().save(tmp_path / f"{name}.zip")
    assert not list(tmp_path.iterdir())
