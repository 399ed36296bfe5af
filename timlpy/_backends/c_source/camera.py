"""NAME_put_row, which takes a camera's rows."""

from __future__ import annotations

from timlpy._backends.c_source.plan import Export

_FUNCTION = """
void {name}_put_row(void *arena, int row, const void *pixels)
{{
    static const camera_settings camera = {{
        .format = CAMERA_{format},
        .rows = {rows},
        .cols = {cols},
        .channels = {channels},
        .channel_stride = {channel_stride},
        .reciprocal = {reciprocal},
        .dropped_bits = {dropped_bits},
    }};
    keep_this_call();
    camera_take_row(&camera, row, pixels, (void *)((char *)arena + {sums}), (uint8_t *)arena + {first});
}}
"""
_AXIS = "{{.first = {}, .count = {}, .from_size = {}, .to_size = {}, .stride = {}}}"


def put_row_text(export: Export, stem: str, is_bgr: bool) -> str:
    request, picture = export.plan.request, export.ports.picture
    assert request.camera and picture
    offsets = export.port_offsets("train" if request.training else "run")  # the targets must stay too
    (channels, *size), (channel_stride, row_stride, col_stride) = picture
    rows, cols = request.camera._axes(*size)
    area, first = rows.to_size * cols.to_size, offsets["given"][0]
    dropped_bits = max((256 * area).bit_length() - 16, 0)
    if is_bgr:
        first, channel_stride = first + (channels - 1) * channel_stride, -channel_stride
    return _FUNCTION.format(
        name=stem.lower(),
        format=request.camera.format.upper(),
        rows=_AXIS.format(*rows, row_stride),
        cols=_AXIS.format(*cols, col_stride),
        channels=channels,
        channel_stride=channel_stride,
        reciprocal=2 ** (23 + dropped_bits) // area,
        dropped_bits=dropped_bits,
        sums=offsets["camera"][0],
        first=first,
    )
