import io
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from timlpy._support.archives import Archive
from timlpy.errors import FormatError


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def header(shape, descr="<f4"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


def read_array(data):
    with Archive(io.BytesIO(data), "a.zip").array("a.npy") as array:
        return array.read_all()


@given(
    arrays.arrays(
        arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)
    )
)
def test_arrays_come_back_as_numpy_saved_them(array):
    for saved in (array, array.T):
        found = read_array(zipped({"a.npy": npy(saved)}, zipfile.ZIP_DEFLATED))
        np.testing.assert_array_equal(found, saved, strict=True)


def test_an_array_can_be_read_in_pieces():
    with Archive(io.BytesIO(zipped({"a.npy": npy(np.arange(5))})), "a.zip").array("a.npy") as array:
        assert [array.read(2).tolist(), array.read(3).tolist()] == [[0, 1], [2, 3, 4]]


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (header((10**12,)) + b"1234", "found 4 bytes of data, expected 4,000,000,000,000"),
        (header((1,)) + b"12345678", "found 8 bytes"),
        (header((-1, -1)) + b"1234", "impossible"),
        (header((0, 10**30)), "impossible"),
        (npy(np.array([{}])), "object, expected real numbers"),
        (npy(np.array(["text"])), "expected real numbers"),
        (b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**31), "header takes 2,147,483,648 bytes"),
        (b"\x93NUMPY\x01\x00" + struct.pack("<H", 9000) + b"(" * 9000, "damaged"),
        (b"\x93NUMPY\x01\x00" + struct.pack("<H", 9000) + b"-" * 8999 + b"1", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_false_array_header_is_refused(member, message):
    with pytest.raises(FormatError, match=rf"a\.zip: 'a\.npy'.*{message}"):
        read_array(zipped({"a.npy": member}))


@pytest.mark.parametrize("count", [4, 500_000])
def test_a_flipped_bit_is_noticed(count):
    data = bytearray(zipped({"a.npy": npy(np.zeros(count, np.float32))}))
    data[data.index(b"PK\x01\x02") - 3] ^= 1
    with pytest.raises(FormatError, match="CRC"):
        read_array(bytes(data))


def test_a_bomb_is_refused_unopened():
    bomb = zipped({"a.npy": header((70 << 20,), "|u1") + bytes(70 << 20)}, zipfile.ZIP_DEFLATED)
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match="would unpack to more than"):
            read_array(bomb)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_unsound_archives_are_refused():
    sound = zipped({"a.npy": npy(np.arange(3)), "b.npy": b""})
    sizes = sound.index(b"PK\x01\x02") + 20
    for data, message in [
        (sound[:-10], "damaged or truncated"),
        (sound.replace(b"b.npy", b"a.npy"), "same name"),
        (sound.replace(b"a.npy", b"c.npy"), "'a.npy' is missing"),
        (sound[:sizes] + struct.pack("<II", 10**9, 10**9) + sound[sizes + 8 :], "members claim"),
        (sound[:sizes] + struct.pack("<II", 10, 10**7) + sound[sizes + 8 :], "two different sizes"),
        (zipped({"a.npy": npy(np.arange(3))}, zipfile.ZIP_BZIP2), "compression method"),
        (zipped({f"{number:060000}": b"" for number in range(80)}), "list of members"),
    ]:
        with pytest.raises(FormatError, match=message):
            read_array(data)


def test_a_whole_member_has_a_limit():
    archive = Archive(io.BytesIO(zipped({"text": b"12345"})), "a.zip")
    assert archive.read("text", 5) == b"12345"
    with pytest.raises(FormatError, match="the limit is 4"):
        archive.read("text", 4)
