/* Stages some rows of a block of channels as a plane with its padding. An input that needs none may be read in place.
 */
#pragma once

#include "axes.h"
#include "depthwise_tile.h"

typedef struct {
    window_axis down, across;
    const int8_t *x; /* the first pixel that is read in the input's first row */
    dim first_pixel; /* its offset */
    int8_t *staged;
    dim pitch, pixel_step; /* in the plane */
    dim before, inside;    /* a row's bytes of padding, and its pixels */
    dim block, multiplier;
    dim most_rows; /* of outputs */
    uint32_t padding;
    bool int16;
} plane_source;

NOINLINE void fill_plane(int8_t *to, uint32_t word, dim bytes)
{
    keep_this_call();
    for (const int8_t *end = to + bytes; to != end; to += 4) memcpy(ALIGNED(to), &word, sizeof word);
}

/* The padding beside the rows is the same for every block, and is written here. */
ALWAYS_INLINE void open_plane(const timl_scalar_depthwise_op *op, int8_t *staged, plane_source *s)
{
    const window_axis *across = &s->across;
    const dim left = across->first * across->stride - across->padding, cols = across->end - across->first;
    s->int16 = is_int16(&op->input);
    s->block = HAS_PLANES_OF_TWO ? op->block : BLOCK_OUTPUTS;
    s->staged = staged;
    s->first_pixel = max(left, 0) * across->in_step;
    s->pixel_step = staged ? s->block << s->int16 : across->in_step;
    s->pitch = s->down.in_step;
    if (!staged) return;
    /* The tile of two channels takes two pixels, and reads whole words. */
    const dim width = inputs_under(across, cols);
    s->pitch = round_up(inputs_under(across, s->block == 2 ? round_up(cols, 2) : cols) * s->pixel_step, 4);
    s->before = min(max(-left, 0), width) * s->pixel_step;
    s->inside = max(min(left + width, across->size) - max(left, 0), 0);
    s->multiplier = op->output.channels > op->input.channels ? op->output.channels / op->input.channels : 1;
    s->most_rows = op->rows;
    s->padding = s->int16 ? 0 : (uint8_t)(op->input_zero ^ STAGED_OFFSET) * UINT32_C(0x01010101);
    fill_plane(staged, s->padding, inputs_under(&s->down, op->rows) * s->pitch);
}

NOINLINE void stage_channels(const plane_source *s, dim first, dim count, const int8_t *from, int8_t *to, dim rows)
{
    keep_this_call();
    const bool int16 = TIML_HAS_INT16 && s->int16;
    for (; rows > 0; rows--, from += s->down.in_step, to += s->pitch)
        for (dim c = 0; c < count; c++) {
            const dim channel = s->multiplier > 1 ? (first + c) / s->multiplier : first + c;
            for (dim i = 0; i < s->inside; i++)
                set_integer(int16, to, s->block * i + c,
                            integer_at(int16, from + i * s->across.in_step, channel) ^ (int16 ? 0 : STAGED_OFFSET));
        }
}

/* A pixel's block has `size` bytes, which move as one or two `piece`s. */
ALWAYS_INLINE void stage_blocks_of(int size, const plane_source *s, const int8_t *from, int8_t *to, dim rows)
{
    const int piece = size == 2 ? 2 : 4, pixels = size == 8 ? 2 : 4, parts = size / piece;
    const uint32_t offsets = size == 4 ? STAGED_OFFSET * UINT32_C(0x01010101) : 0;
    const dim step = s->across.in_step, inside = s->inside;
    const dim from_extra = s->down.in_step - inside * step, to_extra = s->pitch - inside * size;
    for (; rows > 0; rows--, from += from_extra, to += to_extra) {
        for (const int8_t *end = to + (inside & -pixels) * size; to != end;
             from += pixels * step, to += pixels * size) {
            uint32_t pieces[4];
            UNROLL for (int i = 0; i < 4; i++)
                pieces[i] = take_piece(piece, from + i / parts * step + i % parts * piece);
            UNROLL for (int i = 0; i < 4; i++) put_piece(piece, to + i * piece, pieces[i] ^ offsets);
        }
        for (const int8_t *end = to + (inside & (pixels - 1)) * size; to != end; from += step, to += size)
            UNROLL for (int i = 0; i < parts; i++)
                put_piece(piece, to + i * piece, take_piece(piece, from + i * piece) ^ offsets);
    }
}

NOINLINE void stage_blocks(const plane_source *s, const int8_t *from, int8_t *to, dim rows)
{
    keep_this_call();
    if (HAS_PLANES_OF_TWO && s->block == 2)
        stage_blocks_of(2, s, from, to, rows);
    else if (TIML_HAS_INT16 && s->int16)
        stage_blocks_of(8, s, from, to, rows);
    else
        stage_blocks_of(4, s, from, to, rows);
}

/* What so many rows of outputs read, of `count` channels. Rows that the plane has from the call before move up. */
ALWAYS_INLINE const int8_t *plane_of(const plane_source *s, dim channel, dim count, dim row, dim rows)
{
    const window_axis *down = &s->down;
    const bool int16 = TIML_HAS_INT16 && s->int16;
    const dim top = row * down->stride - down->padding, pitch = s->pitch;
    if (!s->staged) return s->x + top * pitch + (channel << int16);

    const dim held = row > down->first ? max(inputs_under(down, 1) - down->stride, 0) : 0;
    const dim begin = top + held, end = top + inputs_under(down, rows);
    const dim first = min(max(begin, 0), end), last = max(min(end, down->size), first);
    if (held) move_bytes(s->staged, s->staged + s->most_rows * down->stride * pitch, held * pitch);
    if (rows < down->end - down->first) { /* or else the padding above and below stays, too */
        fill_plane(s->staged + held * pitch, s->padding, (first - begin) * pitch);
        fill_plane(s->staged + (last - top) * pitch, s->padding, (end - last) * pitch);
    }
    const int8_t *from = s->x + first * down->in_step;
    int8_t *to = s->staged + (first - top) * pitch + s->before;
    if (count == s->block && s->multiplier == 1 &&
        takes_words((uintptr_t)from | (uintptr_t)(s->across.in_step | down->in_step)))
        stage_blocks(s, from + (channel << int16), to, last - first);
    else
        stage_channels(s, channel, count, from, to, last - first);
    return s->staged;
}
