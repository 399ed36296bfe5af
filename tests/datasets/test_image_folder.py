import contextlib
import io
import shutil
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from helpers.data_files import damaged, random_bytes, write_colour_folder
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from timlpy.datasets import ImageFolder
from timlpy.errors import FormatError

Image = pytest.importorskip("PIL.Image")

PIXELS = random_bytes(6, 8, 3)
GREY = PIXELS[..., 0]


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decoded(root, data, shape=(3, 6, 8), **options):
    """One file's pixels as (row, col, channel)."""
    (root / "class").mkdir(exist_ok=True)
    (root / "class" / "photo.png").write_bytes(data)
    ((x, _),) = ImageFolder(root, shape, **options)
    return x[0].transpose(1, 2, 0)


def samples(batches):
    return [(image.tobytes(), int(label)) for x, y in batches for image, label in zip(x, y, strict=True)]


@pytest.fixture
def colours(tmp_path):
    return write_colour_folder(tmp_path / "colours", 10)


def test_batches_cover_the_folder_with_the_classes_mixed(colours):
    folder = ImageFolder(colours, (3, 5, 7), batch_size=8)
    batches = list(folder)
    assert folder.classes == ["blue", "green", "red"]
    assert len(folder) == 4
    assert [x.shape for x, _ in batches] == [(8, 3, 5, 7)] * 3 + [(6, 3, 5, 7)]
    for x, y in batches:
        assert (x.dtype, y.dtype) == (np.uint8, np.int64)
        assert_array_equal(2 - x.mean(axis=(2, 3)).argmax(axis=1), y)
        assert len(set(y)) > 1
    assert len(set(samples(batches))) == 30
    assert samples(folder) == samples(batches)


def test_shuffling_is_keyed_by_seed_and_epoch(colours):
    folder = ImageFolder(colours, (3, 4, 4), batch_size=7)
    first, again, later, other = (
        samples(folder._batches(*key, True)) for key in [(1, 0), (1, 0), (1, 1), (2, 0)]
    )
    assert first == again
    assert later != first != other
    assert sorted(first) == sorted(later) == sorted(samples(folder))


def test_a_split_is_stratified_and_the_same_wherever_the_folder_lies(colours, tmp_path):
    folder = ImageFolder(colours, (3, 4, 4))
    train, held_out = folder.split(0.8)
    assert train.classes == held_out.classes == folder.classes
    assert sorted(label for _, label in samples(held_out)) == [0, 0, 1, 1, 2, 2]
    assert sorted(samples(train) + samples(held_out)) == sorted(samples(folder))
    moved = shutil.move(colours, tmp_path / "elsewhere")
    assert len(samples(ImageFolder(moved, (3, 4, 4)).split(0.999)[1])) == 3
    found = samples(ImageFolder(moved, (3, 4, 4)).split(0.8)[1])
    shutil.move(moved, colours)
    assert found == samples(held_out)


def test_names_and_strays_as_people_have_them(tmp_path):
    data = encoded(Image.fromarray(PIXELS))
    images = ["cafe\u0301 noir/A b.PNG", "cafe\u0301 noir/2019/é.Jpeg", "thé/1.png"]
    strays = ["thé/._1.png", "thé/Thumbs.db", "thé/.cache/1.png", ".git/1.png", "__MACOSX/1.png", "top.png"]
    for name in [*images, *strays, "notes/read me.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data if name in images else b"stray")
    (tmp_path / "thé" / "loop").symlink_to(tmp_path)
    with pytest.warns(UserWarning, match="without images.*notes"):
        folder = ImageFolder(str(tmp_path), (3, 6, 8))
    assert folder.classes == ["caf\u00e9 noir", "thé"]
    assert sorted(samples(folder)) == [(PIXELS.transpose(2, 0, 1).tobytes(), label) for label in (0, 0, 1)]


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM", "WEBP"])
def test_pixels_are_exact_in_both_channel_orders(tmp_path, kind):
    data = encoded(Image.fromarray(PIXELS), kind, lossless=True)
    assert_array_equal(decoded(tmp_path, data), PIXELS)
    assert_array_equal(decoded(tmp_path, data, bgr=True), PIXELS[..., ::-1])
    assert_allclose(decoded(tmp_path, data, (1, 6, 8))[..., 0], PIXELS @ [0.299, 0.587, 0.114], atol=0.51)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, kind, orientation):
    across = PIXELS.transpose(1, 0, 2)
    stored = [PIXELS, PIXELS[:, ::-1], PIXELS[::-1, ::-1], PIXELS[::-1]]
    stored += [across, across[::-1], across[::-1, ::-1], across[:, ::-1]]
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(stored[orientation - 1]), kind, exif=exif)
    assert_array_equal(decoded(tmp_path, data), PIXELS)


def exif_with(tag, kind, value):
    """Orientation 6, and one more tag whose eight bytes lie after the directory."""
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHII", tag, kind, 1, 38)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4) + value


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "exif",
    [
        exif_with(0x011A, 10, struct.pack("<ii", -72, 1)),
        exif_with(0x0128, 12, struct.pack("<d", 2.5)),
        exif_with(0x8769, 5, struct.pack("<II", 1, 0)),
    ],
    ids=["negative resolution", "fractional unit", "no pointer"],
)
def test_a_malformed_tag_does_not_hide_the_orientation(tmp_path, kind, exif):
    stored = Image.fromarray(np.rot90(PIXELS))
    data = encoded(stored, kind, exif=exif, lossless=True, quality=100, subsampling=0)
    assert_allclose(decoded(tmp_path, data), PIXELS, atol=4 if kind == "JPEG" else 0)


@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0"])
def test_unreadable_metadata_leaves_the_pixels_as_they_are(tmp_path, exif):
    assert_array_equal(decoded(tmp_path, encoded(Image.fromarray(PIXELS), exif=exif)), PIXELS)


@pytest.mark.parametrize("channels", [1, 3])
def test_lab_images(tmp_path, channels):
    data = encoded(Image.fromarray(np.dstack([GREY] * 3)).convert("LAB"), "TIFF")
    assert_allclose(decoded(tmp_path, data, (channels, 6, 8)), np.dstack([GREY] * channels), atol=2)


def test_a_real_rotated_photo_equals_the_upright_one(tmp_path, shared_data):
    upright, rotated = (
        decoded(tmp_path, (shared_data / "photos" / f"Portrait_{number}.jpg").read_bytes(), (3, 96, 64))
        for number in (1, 6)
    )
    assert np.abs(upright.astype(int) - rotated).mean() < 2  # each shows its own number


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("PNG", GREY),
        ("GIF", GREY),
        ("PNG", np.dstack([GREY, np.full_like(GREY, 255)])),
        ("PNG", GREY.astype(np.uint16) * 257),
        ("TIFF", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("PPM", GREY.astype(np.int32) * 257),
    ],
    ids=["8-bit", "GIF", "alpha", "16-bit", "big-endian", "16-bit PGM"],
)
def test_grey_images(tmp_path, kind, values):
    assert_array_equal(decoded(tmp_path, encoded(Image.fromarray(values), kind)), np.dstack([GREY] * 3))


def test_palette_alpha_and_cmyk(tmp_path):
    palette = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    palette.putpalette(PIXELS.tobytes())
    assert_array_equal(decoded(tmp_path, encoded(palette)), PIXELS)
    assert decoded(tmp_path, encoded(palette, transparency=0))[0, :2].tolist() == [[255] * 3, [*PIXELS[0, 1]]]
    alpha = random_bytes(6, 8, 1, seed=1)
    found = decoded(tmp_path, encoded(Image.fromarray(np.dstack([PIXELS, alpha]))))
    assert_allclose(found, PIXELS * (alpha / 255) + (255 - alpha), atol=1)
    inks = Image.frombytes("CMYK", (8, 6), np.dstack([255 - PIXELS, np.zeros_like(GREY)]).tobytes())
    assert_array_equal(decoded(tmp_path, encoded(inks, "TIFF")), PIXELS)
    assert_allclose(decoded(tmp_path, encoded(inks, "JPEG", quality=100, subsampling=0)), PIXELS, atol=3)


def png_claiming(width, height):
    data = encoded(Image.fromarray(PIXELS))
    chunk = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is damaged"),
        (b"<html>404</html>", "is damaged"),
        (encoded(Image.fromarray(random_bytes(64, 64, 3)), "JPEG")[:1500], "truncated"),
        (png_claiming(8000, 8000), "limit of 40,000,000 pixels"),
        (png_claiming(10**6, 10**6), "limit of 40,000,000 pixels"),
        (encoded(Image.fromarray(GREY.astype(np.float32)), "TIFF"), "floating-point"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_image_is_named(tmp_path, data, message):
    with pytest.raises(FormatError, match=rf"photo\.png.*{message}"):
        decoded(tmp_path, data)


def test_bad_arguments(colours):
    for shape in (8, 8), (8, 8, 3), (3, 0, 8), 8, (3, 8.5, 8):
        with pytest.raises(ValueError, match="1 or 3 channels"):
            ImageFolder(colours, shape)
    with pytest.raises(ValueError, match="batch_size"):
        ImageFolder(colours, (3, 8, 8), batch_size=0)
    with pytest.raises(ValueError, match="between 0 and 1"):
        ImageFolder(colours, (3, 8, 8)).split(80)
    with pytest.raises(FormatError, match="one for each class"):
        ImageFolder(colours / "red", (3, 8, 8))
    with pytest.raises(FileNotFoundError):
        ImageFolder(colours / "absent", (3, 8, 8))


def test_only_a_batch_is_held_at_a_time(colours):
    folder = ImageFolder(colours, (3, 256, 256), batch_size=2)
    next(iter(folder))
    tracemalloc.start()
    try:
        total = sum(x.nbytes for x, _ in folder)
        assert tracemalloc.get_traced_memory()[1] < total / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "TIFF", "BMP"])
@settings(max_examples=60)
@given(data=st.data())
def test_a_damaged_image_is_read_or_refused(tmp_path, kind, data):
    content = data.draw(damaged(encoded(Image.fromarray(PIXELS[:2, :2]), kind)))
    with contextlib.suppress(FormatError):
        assert decoded(tmp_path, content).shape == (6, 8, 3)
