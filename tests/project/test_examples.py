"""Each example, run as its page in docs/ says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.compare import assert_same_bits
from helpers.data_files import write_colour_folder
from helpers.speech import wake_word_features
from helpers.tflite_runtimes import open_micro

import timlpy as tl
from benchmarks.cycles.measuring import estimate
from examples.device import board

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def python(*arguments, status=0):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def figure(text, pattern):
    return float(re.search(pattern.replace("#", r"([\d,.]+)"), text)[1].replace(",", ""))


@pytest.fixture
def board_tools():
    pytest.importorskip("sklearn")
    if not board.has_tools():
        pytest.skip(f"the emulated board needs {board.PACKAGES}")


needs_the_board = pytest.mark.usefixtures("board_tools")


def test_demo():
    pytest.importorskip("sklearn")
    out = python(EXAMPLES / "demo.py")
    for total in ("planned", "least budget", "measured", "TI-style estimate"):
        assert re.search(rf"^{total} .*iB +[\d,]+$", out, re.MULTILINE)
    assert figure(out, "Allocated # bytes") == figure(out, "the plan said #")
    assert figure(out, "Test accuracy: #%") > 95


def test_own_losses():
    pytest.importorskip("sklearn")
    out = python(EXAMPLES / "own_losses.py")
    assert figure(out, "Focal loss: #%") > 93 and figure(out, "Distillation: #%") > 93
    assert figure(out, "Dice loss: #%") > 88


@needs_the_board
def test_device_demo(tmp_path):
    out = python(EXAMPLES / "device" / "predict_digits.py", "--folder", tmp_path)
    assert figure(out, "Cortex-M4: #% right") > 95
    assert "bit for bit, for 355 of 355" in out


def test_device_demo_names_the_missing_packages(tmp_path):
    command = [sys.executable, EXAMPLES / "device" / "board.py"]
    done = subprocess.run(command, env=os.environ | {"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 1 and "apt install gcc-arm-none-eabi picolibc" in done.stderr


def assert_learned_on_the_board(out):
    assert figure(out, "RAM: # bytes") <= 48 * 1024
    assert figure(out, "before training: #%") < 75
    assert figure(out, "learned bytes: #% right") == figure(out, "after training: #%") >= 93


@needs_the_board
def test_digits_train_on_the_device():
    assert_learned_on_the_board(python(EXAMPLES / "device" / "train_digits.py"))


@needs_the_board
def test_a_new_head_learns_on_the_device(shared_data):
    pytest.importorskip("tflite")
    base = shared_data / "tflite" / "vww_96_int8.tflite"
    assert_learned_on_the_board(python(EXAMPLES / "device" / "new_head.py", base))


@needs_the_board
def test_a_camera_tells_a_person_from_none(shared_data):
    for package in "tflite", "PIL":
        pytest.importorskip(package)
    model, none, person = (
        shared_data / "tflite" / name for name in ("person_detect.tflite", "no_person.bmp", "person.bmp")
    )
    out = python(EXAMPLES / "device" / "person_camera.py", model, none, "--signed", person)
    assert "\nno_person.bmp: no person (" in out and "\nperson.bmp: person (" in out
    assert "bit for bit, for 2 of 2" in out
    assert figure(out, "RAM: # bytes") <= tl.load(model).memory(target="cortex-m4").working + 4096


@needs_the_board
def test_the_board_scores_vibration_as_python_does():
    out = python(EXAMPLES / "device" / "vibration.py")
    assert out.count(": 0 of 50 healthy windows, and 50 of 50 that rattle") == 2
    in_floats, in_integers = map(float, re.findall(r"Python's score: (\S+)", out))
    assert in_floats < 1e-4 and in_integers == 0


@needs_the_board
def test_spoken_digits(shared_data, tmp_path):
    digits = shared_data / "speech" / "digits"
    out = python(EXAMPLES / "device" / "spoken_digits.py", digits, "--epochs", 30, "--folder", tmp_path)
    assert figure(out, "Cortex-M4: #% right") >= 97 and figure(out, "among # answers") == 2991

    words = tl.datasets.AudioFolder(digits / "train", rate=8000, seconds=1)
    clips, _ = next(iter(words))
    live = tl.load(tmp_path / "words.timl").quantize(words).stream(800, window=True)
    cost = estimate(live, clips[0].reshape(10, 800), profile=False, input_dtype="int16")
    assert cost.ram == figure(out, "# bytes of RAM")
    assert cost.ram + cost.stack <= 10 * 1024 and cost.flash <= 48 * 1024 and 10 * cost.cycles <= 6e6


@needs_the_board
def test_micro_speech_tells_yes_from_no(shared_data, tmp_path):
    model = shared_data / "tflite" / "micro_speech_quantized.tflite"
    sounds = [shared_data / "speech" / f"{word}_1000ms.wav" for word in ("yes", "no")]
    out = python(EXAMPLES / "device" / "wake_words.py", "micro_speech", model, *sounds, "--folder", tmp_path)
    assert figure(out, r"yes_1000ms.wav: yes \(#\)") > 0.9 and figure(out, r"no_1000ms.wav: no \(#\)") > 0.9


@needs_the_board
def test_the_wake_word_has_the_scores_of_tflite_micro(shared_data, tmp_path):
    """The recording is synthetic: `flite -voice slt -t "hey jarvis"`."""
    model, spoken = shared_data / "speech" / "hey_jarvis.tflite", Path(__file__).with_name("hey_jarvis.flac")
    sounds = shared_data / "speech" / "yes_1000ms.wav", spoken
    out = python(EXAMPLES / "device" / "wake_words.py", "wake_word", model, *sounds, "--folder", tmp_path)
    assert figure(out, "yes_1000ms.wav: .* is #") < 0.1 and figure(out, "hey_jarvis.flac: .* is #") > 0.9

    heard = np.fromfile(tmp_path / "sound", np.int16)
    features = wake_word_features(heard[: len(heard) // 480 * 480])[:-1].reshape(-1, 1, 3, 40)
    interpreter = open_micro(model)
    numbers, expected = interpreter.get_input_details(0)["quantization_parameters"], []
    for frames in np.round(features / numbers["scales"]) + numbers["zero_points"]:
        interpreter.set_input(frames.clip(-128, 127).astype(np.int8), 0)
        interpreter.invoke()
        expected.append(interpreter.get_output(0).item() - 128)  # its output is unsigned
    assert np.loadtxt(tmp_path / "console").tolist() == expected and len(set(expected)) > 5


def test_will_it_fit(shared_data):
    pytest.importorskip("google.protobuf")
    command = EXAMPLES / "will_it_fit.py", shared_data / "caffe" / "bvlc_alexnet_deploy.prototxt"
    weights_and_momentum = 2 * 4 * 60_965_224
    out = python(*command)
    assert weights_and_momentum / 2**20 < figure(out, "Yes: .* using # MiB") <= 1024
    assert figure(out, "allocated # bytes") == 0
    out = python(*command, "--budget", "256 MiB", status=1)
    assert figure(out, "No: .* budget of # bytes") > weights_and_momentum


def test_caffe_to_onnx(shared_data, tmp_path):
    for package in "google.protobuf", "onnx", "onnxruntime", "PIL":
        pytest.importorskip(package)
    model = shared_data / "caffe_models" / "cifar10_full_v1"
    files = (
        f"{model}.prototxt",
        f"{model}.caffemodel",
        shared_data / "photos" / "cat.jpg",
        tmp_path / "a.onnx",
    )
    out = python(EXAMPLES / "caffe_to_onnx.py", *files, "--mean", 125, 123, 114)
    expected = np.load(f"{model}.npz")["prob"][0]  # OpenCV's, for this photo as OpenCV resized it
    assert re.findall(r"class (\d)", out) == [str(expected.argmax())] * 2
    assert figure(out, r"in timlpy: class \d \(#\)") == pytest.approx(expected.max(), abs=0.02)


def test_unet():
    out = python(EXAMPLES / "unet.py", "--budget", "5 MiB")
    assert figure(out, "Allocated: # bytes") == figure(out, "Planned: # bytes") <= 5 * 2**20
    assert figure(out, "Pixel accuracy: #%") > 95
    assert min(figure(out, "disc: #%"), figure(out, "square: #%")) > 70, "it tells the shapes apart"


def test_recipe_and_its_command_line_twin_learn_the_same_weights(tmp_path):
    pytest.importorskip("matplotlib")
    y = np.arange(400) % 4
    x = np.random.default_rng(0).integers(0, 128, (400, 1, 28, 28), np.uint8)
    for image, label in zip(x, y, strict=True):
        image[0, 7 * label : 7 * label + 7] += 127
    data, ours, twins = tmp_path / "bars.npz", tmp_path / "a.timl", tmp_path / "b.timl"
    np.savez(data, x_train=x[:300], y_train=y[:300], x_test=x[300:], y_test=y[300:])
    out = python(EXAMPLES / "recipe.py", ours, "--data", data, "--epochs", 5, "--plot", tmp_path / "a.png")
    assert figure(out, "Test accuracy: #%") > 90 and (tmp_path / "a.png").exists()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["sh", EXAMPLES / "recipe.sh", twins, "5", data]
    twin = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert (twin.returncode, twin.stderr) == (0, "")
    assert_same_bits(tl.load(twins).state_dict(), tl.load(ours).state_dict())


def test_scikit_learn():
    pytest.importorskip("sklearn")
    out = python(EXAMPLES / "scikit_learn.py")
    assert figure(out, "five folds: #%") > 90
    assert figure(out, "64 hidden units at a rate of 0.01, with #%") > 90


def test_sensor_stream():
    out = python(EXAMPLES / "sensor_stream.py")
    assert figure(out, "held-out windows: #%") > 90
    assert figure(out, "stream, over .* calls: #%") > 90
    assert float(re.search(r"whole sequence: (\S+)", out)[1]) < 1e-5


def test_fine_tune(tmp_path):
    pytest.importorskip("PIL")
    pytest.importorskip("safetensors")
    try:
        weights = pytest.importorskip("huggingface_hub").hf_hub_download(
            "timm/resnet18.a1_in1k", "model.safetensors"
        )
    except OSError as error:
        pytest.skip(f"the pretrained ResNet-18 could not be downloaded ({type(error).__name__})")
    folder, saved = write_colour_folder(tmp_path / "colours", 13), tmp_path / "colours.timl"
    out = python(EXAMPLES / "fine_tune.py", folder, saved, "--weights", weights, "--epochs", 8)
    assert figure(out, "Allocated: # MiB") == figure(out, "Planned: # MiB") <= 128
    assert figure(out, "Held-out accuracy: #%") == 100
    assert ": green (" in python("-m", "timlpy", "predict", saved, folder / "green" / "0.png")


def test_pytorch_round_trip():
    for package in "onnx", "torch":
        pytest.importorskip(package)
    out = python(EXAMPLES / "pytorch_round_trip.py")
    assert figure(out, "before: #%") < 70 and figure(out, "after: #%") > 90
    assert figure(out, "Largest difference: #") < 1e-4
