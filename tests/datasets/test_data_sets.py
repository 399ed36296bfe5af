"""The standard data sets. Every download here goes to a server of the test's own."""

import contextlib
import dataclasses
import functools
import hashlib
import http.server
import pickle
import struct
import tarfile
import threading

import numpy as np
import pytest
from helpers.data_files import damaged, random_bytes, write_idx
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from timlpy import datasets
from timlpy.datasets import _sources
from timlpy.errors import FormatError

DEBIAN_FOLDER = _sources.FASHION_MNIST.installed
ARRAYS = [random_bytes(6, 28, 28), np.uint8([0, 1, 2, 3, 4, 9]), random_bytes(2, 28, 28), np.uint8([5, 6])]
PHOTOS = random_bytes(6, 2, 3, 32, 32)
PHOTO_LABELS = np.arange(12).reshape(6, 2) % 10
BATCHES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """The folder that stands in for every source's second mirror; the first has nothing."""
    folder = tmp_path / "served"
    folder.mkdir()
    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pytest.importorskip("pooch"), "os_cache", lambda name: tmp_path / "cache" / name)
    for name in "MNIST", "FASHION_MNIST", "CIFAR10":
        source = dataclasses.replace(getattr(_sources, name), mirrors=(url + "gone/", url), installed=None)
        monkeypatch.setattr(_sources, name, source)
    yield folder
    server.shutdown()
    server.server_close()


def write_set(folder, rename=str):
    folder.mkdir(parents=True, exist_ok=True)
    return [write_idx(folder / rename(name), a) for name, a in zip(_sources.IDX_FILES, ARRAYS, strict=True)]


def trust(monkeypatch, name, files):
    sha256 = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    monkeypatch.setattr(_sources, name, dataclasses.replace(getattr(_sources, name), sha256=sha256))


def check_set(parts):
    for (x, y), images, labels in zip(parts, ARRAYS[::2], ARRAYS[1::2], strict=True):
        assert_array_equal(x, images[:, None], strict=True)
        assert_array_equal(y, labels.astype(np.int64), strict=True)


def batch_bytes(version, x, y):
    if version == "binary":
        return np.c_[y, x.reshape(len(x), -1)].astype(np.uint8).tobytes()
    batch = {
        "batch_label": "a batch",
        "labels": y.tolist(),
        "data": x.reshape(len(x), -1),
        "filenames": ["a"],
    }
    return pickle.dumps(batch, protocol=2)


def write_cifar(folder, version):
    inner = folder / ("cifar-10-batches-bin" if version == "binary" else "cifar-10-batches-py")
    inner.mkdir(parents=True, exist_ok=True)
    for name, x, y in zip(BATCHES, PHOTOS, PHOTO_LABELS, strict=True):
        (inner / (name + ".bin" * (version == "binary"))).write_bytes(batch_bytes(version, x, y))
    return inner


def pack(inner, archive):
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(inner, inner.name)
    return archive


def check_cifar(parts):
    (x_train, y_train), (x_test, y_test) = parts
    assert_array_equal(x_train, PHOTOS[:5].reshape(10, 3, 32, 32), strict=True)
    assert_array_equal(y_train, PHOTO_LABELS[:5].ravel(), strict=True)
    assert_array_equal(x_test, PHOTOS[5], strict=True)
    assert_array_equal(y_test, PHOTO_LABELS[5], strict=True)


def test_digits_are_scikit_learns_split_in_two():
    original = pytest.importorskip("sklearn.datasets").load_digits()
    (x_train, y_train), (x_test, y_test) = datasets.digits()
    assert (x_train.shape[1:], x_train.dtype, y_train.dtype) == ((1, 8, 8), np.uint8, np.int64)
    rows = np.c_[np.r_[x_train, x_test].reshape(-1, 64), np.r_[y_train, y_test]]
    assert sorted(rows.tolist()) == sorted(np.c_[original.data, original.target].tolist())
    assert_array_equal(np.bincount(y_test), np.bincount(original.target) // 5)


def test_debians_fashion_mnist(monkeypatch):
    if not DEBIAN_FOLDER.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    monkeypatch.setattr(
        _sources, "FASHION_MNIST", dataclasses.replace(_sources.FASHION_MNIST, installed=DEBIAN_FOLDER)
    )
    (x_train, y_train), (x_test, y_test) = datasets.fashion_mnist()
    assert (x_train.shape, x_test.shape) == ((60000, 1, 28, 28), (10000, 1, 28, 28))
    assert (np.bincount(y_train).tolist(), np.bincount(y_test).tolist()) == ([6000] * 10, [1000] * 10)
    assert x_train.mean() / 255 == pytest.approx(0.2860, abs=1e-4)


@pytest.mark.parametrize(
    ("inner", "rename"),
    [
        (".", str),
        ("MNIST/raw", lambda name: name[:-3]),
        (".", lambda name: name[:-3].replace("-idx", ".idx")),
    ],
)
def test_a_given_folder_is_read_as_other_tools_leave_it(tmp_path, inner, rename):
    write_set(tmp_path / "mine" / inner, rename)
    check_set(datasets.mnist(tmp_path / "mine"))


def test_a_download_is_checked_and_cached(served, monkeypatch):
    files = write_set(served)
    trust(monkeypatch, "MNIST", files)
    check_set(datasets.mnist())
    for file in files:
        file.unlink()
    check_set(datasets.mnist())


def test_a_wrong_checksum_leaves_no_file(served, tmp_path):
    write_set(served)
    with pytest.raises(OSError, match="checksum is wrong"):
        datasets.mnist()
    assert not [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]


def test_a_download_fills_a_folder_and_replaces_nothing(served, tmp_path, monkeypatch):
    trust(monkeypatch, "MNIST", write_set(served))
    mine = write_idx(tmp_path / _sources.IDX_FILES[3], np.uint8([7, 7]))
    assert datasets.mnist(tmp_path)[1][1].tolist() == [7, 7]
    assert mine.read_bytes() != (served / mine.name).read_bytes()


def test_without_the_files_the_error_says_how_to_get_them(tmp_path):
    with pytest.raises(OSError, match=r"t10k-labels.*fashion_mnist\(\).*Debian's dataset-fashion-mnist"):
        datasets.fashion_mnist()
    with pytest.raises(FileNotFoundError, match=r"typo is not a folder.*cifar-10-binary"):
        datasets.cifar10(tmp_path / "typo")


@pytest.mark.parametrize("version", ["binary", "python"])
def test_cifar10_packed_and_unpacked(tmp_path, version):
    inner = write_cifar(tmp_path / "unpacked", version)
    archive = pack(inner, tmp_path / f"cifar-10-{version}.tar.gz")
    for path in inner, inner.parent, archive, archive.parent:
        check_cifar(datasets.cifar10(path))


def test_cifar10_downloads(served, tmp_path, monkeypatch):
    trust(monkeypatch, "CIFAR10", [pack(write_cifar(tmp_path, "binary"), served / "cifar-10-binary.tar.gz")])
    check_cifar(datasets.cifar10())


def test_cifar10_reads_python_2_strings(tmp_path):
    pixels = b"T" + struct.pack("<I", PHOTOS[5].size) + PHOTOS[5].tobytes()
    batch = b"\x80\x02}q\x01(U\x06labelsq\x02]q\x03(K\x00K\x01eU\x04dataq\x04" + pixels + b"u."
    assert pickle.loads(batch, encoding="bytes")[b"labels"] == [0, 1]
    (write_cifar(tmp_path, "python") / "test_batch").write_bytes(batch)
    check_cifar(datasets.cifar10(tmp_path))


def test_cifar10_never_runs_a_pickle(tmp_path):
    marker = tmp_path / "ran"
    (write_cifar(tmp_path, "python") / "test_batch").write_bytes(
        b"\x80\x02cos\nmkdir\n(V" + str(marker).encode() + b"\ntR."
    )
    with pytest.raises(FormatError, match="test_batch"):
        datasets.cifar10(tmp_path)
    assert not marker.exists()


def test_damaged_cifar10_files_are_named(tmp_path):
    inner = write_cifar(tmp_path, "binary")
    batch = inner / "data_batch_3.bin"
    for data, message in [(bytes(3000), "records of 3,073"), (b"\x0a" + bytes(3072), "label 10")]:
        batch.write_bytes(data)
        with pytest.raises(FormatError, match=rf"data_batch_3\.bin.*{message}"):
            datasets.cifar10(inner)
    batch.unlink()
    archive = pack(inner, tmp_path / "part.tar.gz")
    with pytest.raises(FormatError, match="lacks CIFAR-10's data_batch_3"):
        datasets.cifar10(archive)
    archive.write_bytes(archive.read_bytes()[:-99])
    with pytest.raises(FormatError, match="truncated"):
        datasets.cifar10(archive)


@given(st.data())
def test_a_damaged_cifar10_pickle_is_read_or_refused(tmp_path, data):
    batch = write_cifar(tmp_path, "python") / "test_batch"
    sound = batch.read_bytes()
    batch.write_bytes(data.draw(damaged(sound[:320])) + sound[320:])
    with contextlib.suppress(FormatError):
        x, y = datasets.cifar10(tmp_path)[1]
        assert x.shape == (len(y), 3, 32, 32)
