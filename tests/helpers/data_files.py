"""Writers of small data files, and a way to damage them."""

import gzip
import struct

import numpy as np
from hypothesis import strategies as st

IDX_TYPES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def idx_bytes(array):
    head = struct.pack(f">HBB{array.ndim}I", 0, IDX_TYPES[array.dtype.str[1:]], array.ndim, *array.shape)
    return head + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write_idx(path, array):
    data = idx_bytes(array)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def random_bytes(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def write_colour_folder(root, count):
    """Noisy pictures in the classes blue, green and red."""
    from PIL import Image

    for channel, name in enumerate(["red", "green", "blue"]):
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = random_bytes(20, 16, 3, seed=100 * channel + number) // 3
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


@st.composite
def damaged(draw, data, inserts=(b"\0", b"\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"\x01", b"\x0e")):
    """`data` with a few bytes overwritten, inserted or cut."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(data)))
        new = draw(st.sampled_from(inserts) | st.binary(max_size=4))
        data[start : start + draw(st.sampled_from([len(new)] * 5 + [0, 9, len(data)]))] = new
    return bytes(data)
