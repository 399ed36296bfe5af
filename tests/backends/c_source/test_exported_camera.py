"""`Camera` against float64 means and OpenCV's colours, and NAME_put_row against `Camera`."""

import pickle

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.exported import Program

import timlpy as tl

PIXEL_BYTES = {"gray": 1, "rgb888": 3, "rgb565": 2, "rgb565_be": 2, "yuyv": 2}
# Smaller by a whole factor and by a fraction, larger, and one axis of each.
SIZES = [((12, 16), (6, 4)), ((23, 30), (7, 9)), ((5, 6), (13, 17)), ((9, 40), (20, 3)), ((31, 22), (12, 13))]


def frames_of(camera, count=2):
    shape = count, camera.rows, camera.cols * PIXEL_BYTES[camera.format]
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def means(images, rows, cols):
    """Each pixel is repeated until the blocks are whole."""
    *others, height, width = images.shape
    large = images.repeat(rows, -2).repeat(cols, -1).astype(np.float64)
    return large.reshape(*others, rows, height, cols, width).mean(axis=(-3, -1))


@pytest.mark.parametrize(("frame", "size"), SIZES)
def test_a_pixel_is_the_rounded_mean_of_its_area(frame, size):
    camera = tl.Camera(*frame, "rgb888", fit="stretch")
    frames = frames_of(camera)
    expected = means(frames.reshape(2, *frame, 3).transpose(0, 3, 1, 2), *size)
    np.testing.assert_array_equal(camera.convert(frames, (3, *size)), np.floor(expected + 0.5))


@pytest.mark.parametrize(
    ("size", "centre"),
    [((4, 4), np.s_[:, 4:16]), ((2, 10), np.s_[4:8, :]), ((6, 10), np.s_[:, :]), ((7, 3), np.s_[:, 7:12])],
)
def test_a_crop_is_the_centre_in_the_inputs_proportions(size, centre):
    frame = frames_of(camera := tl.Camera(12, 20, "gray"))[0]
    expected = np.floor(means(frame[centre], *size) + 0.5)
    np.testing.assert_array_equal(camera.convert(frame[None], (3, *size))[0], [expected] * 3)


@pytest.mark.parametrize("kind", ["rgb888", "rgb565", "rgb565_be", "yuyv"])
def test_colours_are_opencvs(kind):
    cv2 = pytest.importorskip("cv2")
    frames = frames_of(camera := tl.Camera(64, 64, kind), 1)
    rgb = pixels = frames.reshape(64, 64, -1)
    if kind == "yuyv":
        cb, cr = (pixels[:, start::2, 1].repeat(2, axis=1) for start in range(2))
        rgb = cv2.cvtColor(np.dstack([pixels[..., 0], cr, cb]), cv2.COLOR_YCrCb2RGB)
    elif kind != "rgb888":  # OpenCV only shifts each field, so its white is not 255
        shifted = cv2.cvtColor(pixels[..., :: 1 if kind == "rgb565" else -1].copy(), cv2.COLOR_BGR5652RGB)
        rgb = np.rint(shifted * (255 / np.array([248, 252, 248]))).astype(np.uint8)
    gray = pixels[..., 0] if kind == "yuyv" else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    assert abs(camera.convert(frames, (3, 64, 64))[0] - np.moveaxis(rgb, -1, 0).astype(int)).max() <= 1
    assert abs(camera.convert(frames, (1, 64, 64))[0] - gray.astype(int)).max() <= 1


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", PIXEL_BYTES)
def test_rows_give_pythons_bytes(kind, channels, tmp_path):
    case = 2 * list(PIXEL_BYTES).index(kind) + channels // 3
    (frame, size), fit = SIZES[case % 5], ("crop", "stretch")[case // 5]
    camera, net = tl.Camera(*frame, kind, fit=fit), tl.Network([tl.Input((channels, *size)), tl.Pooling(2)])
    first, second = frames = frames_of(camera)
    program = Program(net, tmp_path, "sanitized", camera=camera)
    program.put_rows(second[:4]).put_rows(first).picture().run()  # a frame may be given up
    program.put_rows([first[0], *second, first[0]], -1).picture()  # other rows change nothing
    one, (output,), other = program.results()
    expected = camera.convert(frames, (channels, *size))
    np.testing.assert_array_equal([one, other], expected)
    assert_close(output, net.predict(expected)[0])


def test_the_largest_frame_does_not_overflow(tmp_path):
    camera, frame = tl.Camera(4096, 4096, "gray"), np.full((4096, 4096), 255, np.uint8)
    net = tl.Network([tl.Input((1, 1, 1))])
    assert Program(net, tmp_path, "host", camera=camera).put_rows(frame).picture().results() == [255]


@pytest.mark.parametrize(
    ("layers", "axes"),
    [
        (lambda: [tl.Input((4, 5, 3)), tl.Transpose((0, 3, 1, 2)), tl.Conv(2, 3)], (0, 2, 3, 1)),
        (lambda: [tl.Input((3, 5, 3)), tl.Transpose((0, 3, 1, 2)), tl.Conv(2, 3)], (0, 2, 3, 1)),
        (lambda: [tl.Input((4, 5, 3), mean=np.ones((4, 5, 3))), tl.Linear(2)], (0, 2, 3, 1)),
        (lambda: [tl.Input((3, 4, 5)), tl.Reshape(60), tl.Linear(2)], (0, 1, 2, 3)),
        (lambda: [tl.Input((3, 4, 5), crop=3, mean=[9, 99, 199], scale=0.02), tl.Conv(2, 3)], (0, 1, 2, 3)),
    ],
)
def test_each_layout_of_an_input_gets_its_pixels(layers, axes, tmp_path):
    net, camera = tl.Network(layers(), seed=0), tl.Camera(12, 16, "rgb565")
    frames = frames_of(camera, 1)
    x = camera.convert(frames, np.take(net.layers[0]._raw_shape, np.argsort(axes[1:]))).transpose(axes)
    ((output,),) = Program(net, tmp_path, camera=camera).put_rows(frames[0]).run().results()
    assert_close(output, net.predict(x)[0])


def test_a_bgr_model_gets_blue_first(tmp_path):
    net, camera = tl.Network([tl.Input((3, 4, 5)), tl.Conv(2, 3)]), tl.Camera(12, 16, "yuyv")
    net._table, frames = {"bgr": True}, frames_of(camera, 1)
    actual = Program(net, tmp_path, "sanitized", camera=camera).put_rows(frames[0]).picture().results()
    np.testing.assert_array_equal(actual, camera.convert(frames, (3, 4, 5))[:, ::-1])


@pytest.mark.parametrize(("machine", "target"), [("m0", "cortex-m0plus"), ("m4", "cortex-m4")])
def test_a_board_gives_pythons_bits_in_the_models_own_ram(machine, target, tmp_path):
    camera = tl.Camera(240, 320, "rgb565")
    x = camera.convert(frames := frames_of(camera), (3, 96, 96))
    layers = [tl.Input((3, 96, 96), mean=128, scale=1 / 64), tl.Conv(4, 3, stride=4), tl.Linear(9)]
    net = tl.Network(layers, seed=0).quantize(x, tolerance=None)
    program = Program(net, tmp_path, machine, target=target, camera=camera)
    (output,), stack = program.put_rows(frames[0]).run().stack().results()
    scale, zero_point = net.layers[-1].quantization
    np.testing.assert_array_equal(output, np.rint(net.predict(x)[0] / scale) + zero_point)
    arena = net.memory(target=target, camera=camera).working
    assert program.macros["ARENA_BYTES"] == arena <= net.memory(target=target).working + 96 * 3 * 4
    assert stack <= 1280


def test_a_file_learns_from_a_camera(tmp_path):
    net = tl.Network([tl.Input((1, 4, 5), scale=1 / 255), tl.Linear(3)], seed=0, max_batch_size=1)
    frames, y = frames_of(camera := tl.Camera(12, 16, "gray"), 1), np.ones((1, 3))
    program = Program(net, tmp_path, "sanitized", camera=camera, training=True).put_rows(frames[0])
    expected = net.train_step(camera.convert(frames, (1, 4, 5)), y)
    assert program.train(None, y, 0.01).results() == [pytest.approx(expected, rel=1e-5)]


def test_a_camera_is_a_value():
    camera = tl.Camera(np.int64(2), 4, "yuyv", fit="stretch")
    assert pickle.loads(pickle.dumps(camera)) == camera == eval(f"tl.{camera!r}")


GRAY = tl.Camera(2, 4, "gray")


def forecast(*layers, **options):
    return tl.Network(layers).memory(**{"target": "portable", "camera": GRAY} | options)


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda: tl.Camera(0, 4, "gray"), ValueError, "rows"),
        (lambda: tl.Camera(2, 5000, "gray"), ValueError, "cols"),
        (lambda: tl.Camera(2, 3, "yuyv"), ValueError, "cols must be even"),
        (lambda: tl.Camera(2, 4, "jpeg"), ValueError, "rgb565_be"),
        (lambda: tl.Camera(2, 4, "gray", fit="pad"), ValueError, "stretch"),
        (lambda: GRAY.convert(np.zeros((1, 2, 4)), (1, 2, 2)), TypeError, "uint8"),
        (lambda: GRAY.convert(np.zeros((2, 4), np.uint8), (1, 2, 2)), ValueError, r"\(samples, 2, 4\)"),
        (lambda: GRAY.convert(np.zeros((1, 2, 4), np.uint8), (2, 2, 2)), ValueError, "1 or 3 channels"),
        (lambda: forecast(tl.Input(8, name="x")), ValueError, "x: a camera gives an image"),
        (lambda: forecast(tl.Input((2, 4, 4))), ValueError, "takes 2x4x4"),
        (lambda: forecast(tl.Input((2, 2)), tl.Input(3)), ValueError, "one input"),
        (lambda: forecast(tl.Input((2, 2)), input_dtype="int16"), ValueError, "leave input_dtype out"),
        (lambda: forecast(tl.Input((2, 2)), tl.Linear(1), training=True), ValueError, "max_batch_size=1"),
        (lambda: forecast(tl.Input((2, 2)), camera=(2, 4, "gray")), TypeError, "tl.Camera"),
        (lambda: forecast(tl.Input((2, 2)), target=None), ValueError, "go with a target"),
    ],
)
def test_refusals(call, error, match):
    with pytest.raises(error, match=match):
        call()
