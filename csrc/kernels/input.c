/* Reads the caller's array where it lies, in any format: crop, mirror, then (x - mean) * scale. */
#include "lent.h"
#include "random.h"

enum { PIECE = 512 };

/* A number, a value for each channel, or a whole raw image, by its strides. */
typedef struct {
    const float *data;
    dim row_stride, col_stride, channel_stride;
} constant;

static constant constant_of(const timl_view *view, const timl_frame *frame, const float *number)
{
    const float *data = address(view, frame);
    return data ? (constant){data, view->row_stride, view->col_stride, view->channel_stride} : (constant){number, 0, 0, 0};
}

typedef struct {
    const char *raw;
    const float *mean, *scale;
    dim raw_step, mean_step, scale_step;
    const timl_format *format;
} line;

enum { ANY_TYPE = -1 };

/* The caller's array may be unaligned. */
INLINE float read_raw(const timl_format *format, const char *p, int type)
{
    float narrow;
    double wide;
    int16_t sound;
    if (type == ANY_TYPE) return (float)read_number(format, p);
    if (type == TIML_INT16) return memcpy(&sound, p, sizeof sound), sound;
    if (type == TIML_UINT8) return *(const uint8_t *)p;
    if (type == TIML_FLOAT32) return memcpy(&narrow, p, sizeof narrow), narrow;
    return memcpy(&wide, p, sizeof wide), (float)wide;
}

INLINE void convert_typed(line l, int type, dim count, float *to, dim to_step)
{
    if (!l.mean_step && !l.scale_step) {
        const float mean = *l.mean, scale = *l.scale;
        for (dim i = 0; i < count; i++) to[i * to_step] = (read_raw(l.format, l.raw + i * l.raw_step, type) - mean) * scale;
    } else {
        for (dim i = 0; i < count; i++)
            to[i * to_step] = (read_raw(l.format, l.raw + i * l.raw_step, type) - l.mean[i * l.mean_step]) * l.scale[i * l.scale_step];
    }
}

static void convert(line l, dim count, float *to, dim to_step)
{
    const dim type = l.format->swapped ? ANY_TYPE : l.format->element;
    if (type == TIML_UINT8)
        convert_typed(l, TIML_UINT8, count, to, to_step);
    else if (type == TIML_FLOAT32)
        convert_typed(l, TIML_FLOAT32, count, to, to_step);
    else if (type == TIML_FLOAT64)
        convert_typed(l, TIML_FLOAT64, count, to, to_step);
    else if (type == TIML_INT16)
        convert_typed(l, TIML_INT16, count, to, to_step);
    else
        convert_typed(l, ANY_TYPE, count, to, to_step);
}

KERNEL(input)
{
    const lent array = lent_of(&op->raw, frame);
    const map out = map_of(&op->output, frame);
    const float mean_number = (float)op->mean, scale_number = (float)op->scale;
    const constant mean = constant_of(&op->means, frame, &mean_number), scale = constant_of(&op->scales, frame, &scale_number);
    const dim col_step = array.format.col_stride, channel_step = array.format.channel_stride;
    const dim spare_rows = op->raw.rows - out.rows, spare_cols = op->raw.cols - out.cols;
    /* A piece is some whole pixels of a row, or some channels of one pixel. */
    const dim piece_channels = min(out.channels, PIECE), piece_cols = PIECE / piece_channels;
    float piece[PIECE];

    const range lines = shard_of(frame->samples * out.rows, frame);
    for (dim index = lines.begin; index < lines.end; index++) {
        const dim sample = index / out.rows;
        const uint64_t key = op->random_crop || op->random_mirror ? sample_key(frame, op->stream, sample) : 0;
        const dim row = index % out.rows + (op->random_crop ? (dim)(timl_keyed_hash(key, 0) % (uint64_t)(spare_rows + 1)) : spare_rows / 2);
        const dim left = op->random_crop ? (dim)(timl_keyed_hash(key, 1) % (uint64_t)(spare_cols + 1)) : spare_cols / 2;
        const dim direction = op->random_mirror && timl_keyed_hash(key, 2) % 2 ? -1 : 1;
        const char *raw = lent_pixel(&array, frame, sample, row, 0);

        for (dim first_col = 0; first_col < out.cols; first_col += piece_cols)
            for (dim channel = 0; channel < out.channels; channel += piece_channels) {
                const dim cols = min(piece_cols, out.cols - first_col), channels = min(piece_channels, out.channels - channel);
                const dim col = left + (direction > 0 ? first_col : out.cols - 1 - first_col);
                const values target = advance(pixel(&out, sample, index % out.rows, first_col), channel);
                float *to = target.half ? piece : target.data;
                const bool along_cols = cols > channels;
                for (dim i = 0; i < (along_cols ? channels : cols); i++) {
                    const dim x = along_cols ? col : col + i * direction, c = along_cols ? channel + i : channel;
                    const line l = {
                        raw + x * col_step + c * channel_step,
                        mean.data + row * mean.row_stride + x * mean.col_stride + c * mean.channel_stride,
                        scale.data + c * scale.channel_stride,
                        along_cols ? direction * col_step : channel_step,
                        along_cols ? direction * mean.col_stride : mean.channel_stride,
                        along_cols ? 0 : scale.channel_stride,
                        &array.format,
                    };
                    if (along_cols)
                        convert(l, cols, to + i, channels);
                    else
                        convert(l, channels, to + i * channels, 1);
                }
                if (target.half) EACH_VECTOR(0, cols * channels) store(target, c, vec_load_n(piece + c, n), n);
            }
    }
}
