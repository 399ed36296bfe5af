/* Reads the caller's array where it lies, in any format: pad, crop, mirror, then (x - mean) * scale.
 * An integer output is the quantised raw value. */
#include "kernels/integer/integer.h"
#include "kernels/training/random.h"
#include "lent.h"
#include "transpose.h"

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

/* Some pixels of an output row, and the raw pixel that the first comes from; the next lies `direction` from it. */
typedef struct {
    values output;
    dim start;                              /* in the output */
    const timl_quantization *quantization; /* NULL unless that has integers */
    bool int16;
    dim cols, channels;
    const char *raw; /* the raw row */
    const timl_format *format;
    dim row, col, direction;
} stretch_of_row;

/* The counts are constants for the usual image of three planes, so that the compiler interleaves whole vectors. */
INLINE void gather_bytes(const int8_t *restrict from, dim col_step, dim channel_step, dim cols, dim channels, int8_t *restrict to)
{
    for (dim col = 0; col < cols; col++)
        for (dim c = 0; c < channels; c++) to[col * channels + c] = from[col * col_step + c * channel_step];
}

static void copy_stretch(const stretch_of_row *s)
{
    const dim col_step = s->direction * s->format->col_stride, channel_step = s->format->channel_stride;
    const int8_t *from = (const int8_t *)s->raw + s->col * s->format->col_stride;
    int8_t *to = (int8_t *)s->output.data + s->start;
    if (s->int16)
        for (dim col = 0; col < s->cols; col++)
            for (dim c = 0; c < s->channels; c++)
                memcpy((int16_t *)s->output.data + s->start + col * s->channels + c, from + col * col_step + c * channel_step, sizeof(int16_t));
    else if (s->channels == 3 && col_step == 1)
        gather_bytes(from, 1, channel_step, s->cols, 3, to);
    else
        gather_bytes(from, col_step, channel_step, s->cols, s->channels, to);
}

INLINE bool is_number(const constant *c) { return !c->row_stride && !c->col_stride && !c->channel_stride; }

/* Floats that need no arithmetic only move, if they lie in planes or in pixels. Says whether they did. */
static bool move_stretch(const stretch_of_row *s)
{
    const timl_format *f = s->format;
    const dim size = sizeof(float);
    const char *raw = s->raw + s->col * f->col_stride;
    const bool is_aligned = ((uintptr_t)raw | (uintptr_t)f->channel_stride) % sizeof(float) == 0;
    if (f->element != TIML_FLOAT32 || f->swapped || !is_aligned || s->direction < 0 || s->output.half || s->quantization) return false;
    float *to = (float *)s->output.data + s->start;
    if (f->col_stride == size)
        transpose((const float *)raw, f->channel_stride / size, to, s->channels, s->channels, s->cols);
    else if (f->channel_stride == size && (s->cols == 1 || f->col_stride == size * s->channels))
        memcpy(to, raw, (size_t)(size * s->cols * s->channels));
    else
        return false;
    return true;
}

static void convert_stretch(const stretch_of_row *s, const constant *mean, const constant *scale)
{
    if (is_number(mean) && is_number(scale) && *mean->data == 0 && *scale->data == 1 && move_stretch(s)) return;
    const dim col_step = s->format->col_stride, channel_step = s->format->channel_stride, direction = s->direction;
    const bool is_flat = is_number(mean) && is_number(scale) && direction * col_step == s->channels * channel_step;
    /* A piece is some whole pixels of a row, or some channels of one pixel. */
    const dim piece_channels = min(s->channels, PIECE), piece_cols = PIECE / piece_channels;
    float piece[PIECE], planes[PIECE];
    for (dim first_col = 0; first_col < s->cols; first_col += piece_cols)
        for (dim channel = 0; channel < s->channels; channel += piece_channels) {
            const dim cols = min(piece_cols, s->cols - first_col), channels = min(piece_channels, s->channels - channel);
            const dim col = s->col + first_col * direction;
            const dim start = s->start + first_col * s->channels + channel;
            float *to = s->output.half || s->quantization ? piece : (float *)s->output.data + start;
            const bool along_cols = cols > channels && !is_flat;
            for (dim i = 0; i < (is_flat ? 1 : along_cols ? channels : cols); i++) {
                const dim x = along_cols ? col : col + i * direction, c = along_cols ? channel + i : channel;
                const raw_line l = {
                    s->raw + x * col_step + c * channel_step,
                    mean->data + s->row * mean->row_stride + x * mean->col_stride + c * mean->channel_stride,
                    scale->data + c * scale->channel_stride,
                    along_cols ? direction * col_step : channel_step,
                    along_cols ? direction * mean->col_stride : mean->channel_stride,
                    along_cols ? 0 : scale->channel_stride,
                    s->format,
                };
                if (along_cols)
                    read_line(l, cols, planes + i * cols);
                else
                    read_line(l, is_flat ? cols * channels : channels, to + i * channels);
            }
            if (along_cols) transpose(planes, cols, to, channels, channels, cols);
            if (s->quantization)
                EACH_VECTOR(0, cols * channels)
                    store_integers(s->int16, s->output.data, start + c, quantized(vec_load_n(piece + c, n), s->quantization, s->int16 ? INT16_MAX : INT8_MAX), n);
            else if (s->output.half)
                EACH_VECTOR(0, cols * channels) store(s->output, start + c, vec_load_n(piece + c, n), n);
        }
}

/* The border's raw values are zeros, and so are those of a mean image. */
static void convert_border(stretch_of_row s, dim first_col, dim cols, const constant *mean, const constant *scale)
{
    static const float zero = 0;
    static const timl_format everywhere = {.element = TIML_FLOAT32, .element_size = sizeof zero};
    s = (stretch_of_row){s.output, s.start + first_col * s.channels, s.quantization, s.int16, cols, s.channels, (const char *)&zero, &everywhere, 0, 0, 1};
    if (cols > 0) convert_stretch(&s, mean->row_stride ? &(constant){&zero, 0, 0, 0} : mean, scale);
}

INLINE bool keeps_its_pixels(const timl_input_op *op, const map *out)
{
    return !op->random_mirror && op->raw.rows == out->rows && op->raw.cols == out->cols &&
           !(op->border.top || op->border.left || op->border.bottom || op->border.right);
}

/* A sample that lies just as its integer map does needs one pass, with no pieces. */
static bool quantize_in_order(const timl_input_op *op, const timl_frame *frame, const lent *array, const map *out)
{
    const timl_format *f = &array->format;
    const dim size = f->element_size, count = out->rows * out->cols * out->channels;
    const bool is_dense = (out->channels == 1 || f->channel_stride == size) && (out->cols == 1 || f->col_stride == size * out->channels) &&
                          (out->rows == 1 || f->row_stride == size * out->channels * out->cols);
    const bool are_floats = f->element == TIML_FLOAT32 && !f->swapped && ((uintptr_t)array->data | (uintptr_t)f->sample_stride) % sizeof(float) == 0;
    if (!is_dense || !keeps_its_pixels(op, out) || frame->end_row || !(frame->run->quantized ? f->element == op->output.element : are_floats)) return false;
    const range part = shard_of(count, frame);
    const bool int16 = is_int16(&op->output);
    for (dim sample = 0; sample < frame->samples; sample++) {
        const void *from = lent_pixel(array, frame, sample, 0, 0);
        int8_t *to = integers_at(int16, out, sample, 0, 0);
        if (frame->run->quantized)
            memcpy(to + part.begin * size, (const int8_t *)from + part.begin * size, (size_t)(length(part) * size));
        else if (int16)
            EACH_VECTOR(part.begin, part.end) store_integers(true, to, c, quantized(vec_load_n((const float *)from + c, n), &op->quantization, INT16_MAX), n);
        else
            EACH_VECTOR(part.begin, part.end) ivec_store_int8(to + c, quantized(vec_load_n((const float *)from + c, n), &op->quantization, INT8_MAX), n);
    }
    return true;
}

KERNEL(input)
{
    lent array = lent_of(&op->raw, frame);
    if (op->in_c_order) {
        const timl_format given = array.format;
        array.format.row_stride = given.channel_stride;
        array.format.col_stride = given.row_stride;
        array.format.channel_stride = given.col_stride;
    }
    const map out = map_of(&op->output, frame);
    const bool int16 = is_int16(&op->output);
    const timl_quantization *quantization = int16 || op->output.element == TIML_INT8 ? &op->quantization : NULL;
    if (quantization && quantize_in_order(op, frame, &array, &out)) return;
    const float mean_number = (float)op->mean, scale_number = (float)op->scale;
    const constant mean = constant_of(&op->means, frame, &mean_number), scale = constant_of(&op->scales, frame, &scale_number);
    const timl_window *border = &op->border;
    const dim spare_rows = border->top + op->raw.rows + border->bottom - out.rows;
    const dim spare_cols = border->left + op->raw.cols + border->right - out.cols;

    /* Rows that follow one another are one stretch, and so are samples of a single pixel. */
    const bool joins_samples = out.rows * out.cols == 1 && !frame->run->order && !mean.col_stride;
    if (out.cols == 1 && keeps_its_pixels(op, &out)) array.format.col_stride = joins_samples ? array.format.sample_stride : array.format.row_stride;
    const bool joins = keeps_its_pixels(op, &out) && (joins_samples || array.format.row_stride == out.cols * array.format.col_stride);

    const range lines = shard_of_rows(out.rows, 1, frame);
    for (dim index = lines.begin, count; index < lines.end; index += count) {
        count = !joins ? 1 : joins_samples ? lines.end - index : min(lines.end - index, out.rows - index % out.rows);
        const dim sample = index / out.rows;
        const framing drawn = framing_of(frame, sample, spare_rows, spare_cols, op->random_crop, op->random_mirror);
        const dim top = drawn.top - border->top, left = drawn.left - border->left;
        const bool mirrored = drawn.mirrored;
        const dim row = top + index % out.rows;
        const range raw_cols = {max(left, 0), min(left + out.cols, op->raw.cols)};
        const stretch_of_row whole = {.output = out.values, .start = offset_in(&out, sample, index % out.rows, 0),
                                      .quantization = quantization, .int16 = int16, .channels = out.channels};
        if (row < 0 || row >= op->raw.rows || length(raw_cols) <= 0) {
            convert_border(whole, 0, out.cols, &mean, &scale);
            continue;
        }
        const dim before = mirrored ? left + out.cols - raw_cols.end : raw_cols.begin - left, end = before + length(raw_cols);
        const stretch_of_row inside = {out.values, whole.start + before * out.channels,
                                       quantization, int16, count * length(raw_cols), out.channels,
                                       lent_pixel(&array, frame, sample, row, 0), &array.format,
                                       row, mirrored ? raw_cols.end - 1 : raw_cols.begin, mirrored ? -1 : 1};
        convert_border(whole, 0, before, &mean, &scale);
        if (quantization && frame->run->quantized)
            copy_stretch(&inside);
        else
            convert_stretch(&inside, &mean, &scale);
        convert_border(whole, end, out.cols - end, &mean, &scale);
    }
}
