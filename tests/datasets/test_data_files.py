"""`datasets.read` on IDX, NumPy and MATLAB files."""

import contextlib
import gzip
import io
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from helpers.data_files import IDX_TYPES, damaged, idx_bytes, random_bytes, write_idx
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from timlpy.datasets import read
from timlpy.errors import FormatError

IMAGES = random_bytes(5, 4, 6)
LABELS = np.array([3, 0, 2, 2, 1])


def mat_bytes(arrays, **options):
    file = io.BytesIO()
    pytest.importorskip("scipy.io").savemat(file, arrays, **options)
    return file.getvalue()


def read_mat(folder, arrays, **options):
    (folder / "a.mat").write_bytes(mat_bytes(arrays, **options))
    return read(folder / "a.mat")


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
        ("t10k-images.idx3-ubyte", "t10k-labels.idx1-ubyte"),
        ("train-images-idx3-ubyte", "train-labels-idx1-ubyte.gz"),
        ("My Images.idx", "My Labels.idx"),
    ],
)
def test_either_idx_file_gives_both(tmp_path, images, labels):
    write_idx(tmp_path / "other-labels-idx1-ubyte", np.zeros(5, np.uint8))
    for path in write_idx(tmp_path / images, IMAGES), write_idx(tmp_path / labels, LABELS.astype(np.uint8)):
        x, y = read(str(path))
        assert_array_equal(x, IMAGES[:, None], strict=True)
        assert_array_equal(y, LABELS, strict=True)
        assert x.flags.writeable


def test_idx_labels_may_be_a_table_whose_first_column_is_the_class(tmp_path):
    table = np.c_[LABELS, random_bytes(5, 7)].astype(np.int32)
    labels = write_idx(tmp_path / "q-train-labels-idx2-int.gz", table)
    with pytest.raises(FormatError, match="holds labels"):
        read(labels)
    for path in write_idx(tmp_path / "q-train-images-idx3-ubyte.gz", IMAGES), labels:
        x, y = read(path)
        assert_array_equal(x, IMAGES[:, None], strict=True)
        assert_array_equal(y, LABELS, strict=True)
    one_hot = np.eye(4, dtype=np.int32)[LABELS]
    assert_array_equal(read(write_idx(labels, one_hot))[1], one_hot)


def test_idx_partners_may_differ_in_type_and_the_same_type_comes_first(tmp_path):
    images = write_idx(tmp_path / "images-idx3-ubyte", IMAGES)
    write_idx(tmp_path / "labels-idx1-int", LABELS.astype(np.int32) + 300)
    assert_array_equal(read(images)[1], LABELS + 300)
    write_idx(tmp_path / "labels-idx1-ubyte", LABELS.astype(np.uint8))
    assert_array_equal(read(images)[1], LABELS)


@pytest.mark.parametrize("dtype", IDX_TYPES)
def test_idx_values_are_big_endian(tmp_path, dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    x, y = read(write_idx(tmp_path / "values", values))
    assert_array_equal(x, values, strict=True)
    assert y is None


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (idx_bytes(IMAGES)[:-1], "found 119 bytes of data, expected 120"),
        (idx_bytes(IMAGES) + b"x", "found 121 bytes"),
        (idx_bytes(IMAGES)[:10], "truncated"),
        (gzip.compress(idx_bytes(IMAGES))[:-9], "truncated"),
        (b"\0\0\x08\x03" + b"\xff" * 20, "expected 79,228"),
        (b"\0\0\x07\x03" + b"\xff" * 20, "not an IDX header"),
        (idx_bytes(IMAGES[:0]), "holds no data"),
        (idx_bytes(IMAGES[:4]), "4 samples, but labels of shape"),
        (idx_bytes(IMAGES[:, 0, 0]), "expected images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_idx_files_are_named(tmp_path, data, message):
    write_idx(tmp_path / "labels.idx", LABELS.astype(np.uint8))
    (tmp_path / "images.idx").write_bytes(data)
    with pytest.raises(FormatError, match=rf"images\.idx.*{message}"):
        read(tmp_path / "images.idx")


@pytest.mark.parametrize(
    "keys",
    [("x", "y"), ("X", "Y"), ("images", "labels"), ("arr_0", "arr_1"), ("train_images", "train_labels")],
)
def test_npz_arrays_are_found_by_name(tmp_path, keys):
    labels = LABELS[:, None].astype(np.uint8)
    np.savez_compressed(tmp_path / "a.npz", **{keys[1]: labels, keys[0]: IMAGES, "notes": np.array([{}])})
    x, y = read(tmp_path / "a.npz")
    assert_array_equal(x, IMAGES, strict=True)
    assert_array_equal(y, LABELS, strict=True)


def test_npz_with_both_parts_gives_the_training_part(tmp_path):
    np.savez(tmp_path / "a.npz", x_test=IMAGES[:2], y_test=LABELS[:2], x_train=IMAGES, y_train=LABELS)
    assert_array_equal(read(tmp_path / "a.npz")[1], LABELS)


def test_npz_labels_may_be_names_or_real_numbers(tmp_path):
    np.savez(tmp_path / "a.npz", x=IMAGES, y=np.array(list("abcd"))[LABELS])
    assert_array_equal(read(tmp_path / "a.npz")[1], LABELS, strict=True)
    np.savez(tmp_path / "a.npz", x=IMAGES, y=LABELS[:, None] / 2)
    assert_array_equal(read(tmp_path / "a.npz")[1], LABELS[:, None] / 2, strict=True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"p": IMAGES, "q": LABELS}, r"found the arrays \['p', 'q'\], expected samples 'x'"),
        ({"x": IMAGES, "y": LABELS[:2]}, "5 samples, but labels of shape"),
        ({"x": IMAGES[:0], "y": LABELS[:0]}, "at least one sample"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "type object"),
    ],
)
def test_bad_npz_files_say_why(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(FormatError, match=message):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize("compress", [False, True])
def test_svhn_files(tmp_path, compress):
    stored = random_bytes(4, 6, 3, 5)
    arrays = {"X": stored, "y": np.array([[10.0], [1], [9], [10], [2]]), "note": "text", "info": {"a": 1}}
    x, y = read_mat(tmp_path, arrays, do_compression=compress)
    assert (x.shape, x.dtype) == ((5, 3, 4, 6), np.uint8)
    assert x[4, 2, 1, 5] == stored[1, 5, 2, 4]
    assert_array_equal(x, np.einsum("rckn->nkrc", stored))
    assert_array_equal(y, np.array([0, 1, 9, 0, 2]), strict=True)


def test_ten_stays_ten_where_zero_is_a_label_too(tmp_path):
    assert read_mat(tmp_path, {"X": random_bytes(4, 4, 3, 2), "y": [0, 10]})[1].tolist() == [0, 10]


@pytest.mark.parametrize("shape", [(4, 3, 2), (4, 3, 1, 2), (4, 4, 5, 2)])
def test_ten_stays_ten_for_images_without_colour(tmp_path, shape):
    assert read_mat(tmp_path, {"X": random_bytes(*shape), "y": [1, 10]})[1].tolist() == [1, 10]


def test_arrays_have_classes_but_no_columns(tmp_path):
    np.savez(tmp_path / "a.npz", x=IMAGES, y=np.array(list("abcd"))[LABELS])
    found = read(tmp_path / "a.npz")
    assert (found.columns, found.classes) == (None, list("abcd"))
    assert read(tmp_path / "a.npz", label=None)[1] is None
    with pytest.raises(ValueError, match="for a CSV file"):
        read(tmp_path / "a.npz", columns=[0])


def test_other_matlab_axis_orders(tmp_path):
    assert_array_equal(read_mat(tmp_path, {"X": IMAGES.transpose(1, 2, 0), "y": LABELS})[0], IMAGES[:, None])
    for stored in IMAGES[:, 0], IMAGES[:, 0].T:
        assert_array_equal(read_mat(tmp_path, {"data": stored, "labels": LABELS})[0], IMAGES[:, 0])
    assert read_mat(tmp_path, {"X": random_bytes(4, 6, 3), "y": 7})[0].shape == (1, 3, 4, 6)


def test_bad_matlab_files_are_named(tmp_path):
    sound = mat_bytes({"X": IMAGES, "y": LABELS})
    values_tag = struct.pack("<II", 2, IMAGES.size)
    for data, message in [
        (sound[:-5], "truncated"),
        (sound[:124] + b"\0\x02IM" + bytes(500), "version 7.3.*-v7"),
        (sound.replace(values_tag, struct.pack("<II", 200, IMAGES.size)), "type 200"),
        (sound.replace(values_tag, struct.pack("<II", 2, 2**31)), "2,147,483,648 bytes"),
        (mat_bytes({"X": IMAGES * 1j, "y": LABELS, "z": 1}), "expected samples 'x'"),
    ]:
        (tmp_path / "a.mat").write_bytes(data)
        with pytest.raises(FormatError, match=rf"a\.mat.*{message}"):
            read(tmp_path / "a.mat")


@pytest.mark.parametrize("name", ["images.gz", "table.csv.gz", "a.mat"])
def test_bombs_are_refused_in_little_memory(tmp_path, name):
    if name == "a.mat":
        packed = zlib.compress(bytes(80 << 20))
        data = mat_bytes({}) + struct.pack("<II", 15, len(packed)) + packed
    else:
        head, body = (struct.pack(">HBBII", 0, 8, 2, 8000, 1 << 20), b"\0\0\0\0")
        if name == "table.csv.gz":
            head, body = b"label,a\n", b"0,1\n"
        data = gzip.compress(head) + gzip.compress(body * (1 << 18)) * 8000
    (tmp_path / name).write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match="would unpack to more than"):
            read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_paths_that_are_no_files(tmp_path):
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "absent.csv")
    with pytest.raises(IsADirectoryError, match="ImageFolder"):
        read(tmp_path)


def sound_file(kind):
    if kind == "idx":
        return idx_bytes(IMAGES[:, :1])
    if kind == "gz":
        return gzip.compress(idx_bytes(IMAGES[:, :1]), mtime=0)
    if kind == "mat":
        arrays = {"note": "ab", "X": IMAGES[:2, :2, :5], "y": LABELS}
        return b"MATLAB 5".ljust(116) + mat_bytes(arrays)[116:]
    file = io.BytesIO()
    if kind == "npy":
        np.save(file, IMAGES[:, :1])
    else:
        np.savez_compressed(file, x=IMAGES[:, :1], y=LABELS)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["idx", "gz", "npy", "npz", "mat"])
@settings(max_examples=150)
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path, kind, data):
    path = tmp_path / f"fuzz.{kind}"
    path.write_bytes(data.draw(damaged(sound_file(kind))))
    with contextlib.suppress(FormatError):
        x, y = read(path)
        assert len(x) > 0
        assert y is None or len(y) == len(x)
