/* Stops a run whose samples hold a value that no integer stands for. It reads them in the order in which they lie. */
#include <stdlib.h>

#include "lent.h"

enum { PIECE = 512, AXES = 4, INFINITY_BITS = 0x7f800000 };

typedef struct {
    dim count, stride; /* bytes */
} lent_axis;

INLINE bool goes_inside(lent_axis a, lent_axis b)
{
    return a.count > 1 && (b.count == 1 || llabs(a.stride) < llabs(b.stride));
}

/* Puts the shortest stride first, and joins the axes that follow on from it. */
static void sort_axes(lent_axis *axes)
{
    for (int i = 1; i < AXES; i++)
        for (int j = i; j > 0 && goes_inside(axes[j], axes[j - 1]); j--) {
            const lent_axis inner = axes[j];
            axes[j] = axes[j - 1];
            axes[j - 1] = inner;
        }
    for (int i = 1; i < AXES && axes[i].stride == axes[0].count * axes[0].stride; i++) {
        axes[0].count *= axes[i].count;
        axes[i].count = 1;
    }
}

/* Without its sign, a NaN's bits are above infinity's, and a finite number's below. */
static bool has_bits_above(const float *x, dim count, int32_t most)
{
    ivec found = {0};
    dim c = 0;
    for (; c + VEC_LANES <= count; c += VEC_LANES) found |= (bits_of(vec_load(x + c)) & INT32_MAX) > most;
    if (c < count) found |= (bits_of(vec_load_n(x + c, count - c)) & INT32_MAX) > most;
    return vec_nonzero_bits(vec_where(found, vec_splat(1))) != 0;
}

static bool line_is_refused(const timl_format *format, const char *first, lent_axis line, int32_t most)
{
    const bool are_floats = format->element == TIML_FLOAT32 && !format->swapped;
    if (are_floats && line.stride == sizeof(float) && (uintptr_t)first % sizeof(float) == 0)
        return has_bits_above((const float *)(const void *)first, line.count, most);
    static const float zero = 0, one = 1;
    float piece[PIECE];
    for (dim at = 0; at < line.count; at += PIECE) {
        const dim count = min(PIECE, line.count - at);
        read_line((raw_line){first + at * line.stride, &zero, &one, line.stride, 0, 0, format}, count, piece);
        if (has_bits_above(piece, count, most)) return true;
    }
    return false;
}

/* Looks at this shard's share of `samples` that are evenly spaced from `first` on. */
static bool any_is_refused(const timl_screen_op *op, const timl_frame *frame, const timl_format *format,
                           const char *first, dim samples)
{
    lent_axis axes[AXES] = {{op->raw.cols, format->col_stride},
                            {op->raw.rows, format->row_stride},
                            {op->raw.channels, format->channel_stride},
                            {samples, format->sample_stride}};
    sort_axes(axes);
    const int32_t most = op->takes_infinity ? INFINITY_BITS : INFINITY_BITS - 1;
    const range share = shard_of(samples * op->raw.rows * op->raw.cols * op->raw.channels, frame);
    for (dim index = share.begin, count; index < share.end; index += count) {
        const char *start = first;
        dim rest = index;
        for (int i = 0; rest; i++) {
            start += rest % axes[i].count * axes[i].stride;
            rest /= axes[i].count;
        }
        count = min(axes[0].count - index % axes[0].count, share.end - index);
        if (line_is_refused(format, start, (lent_axis){count, axes[0].stride}, most)) return true;
    }
    return false;
}

INLINE bool is_floating(timl_element element)
{
    return element == TIML_FLOAT32 || element == TIML_FLOAT64 || element == TIML_FLOAT16 || element == TIML_LONG_DOUBLE;
}

KERNEL(screen)
{
    const lent array = lent_of(&op->raw, frame);
    if (!is_floating(array.format.element)) return;
    const dim together = frame->run->order ? 1 : frame->samples;
    for (dim sample = 0; sample < frame->samples; sample += together)
        if (any_is_refused(op, frame, &array.format, lent_pixel(&array, frame, sample, 0, 0), together))
            frame->run->stopped = true;
}
