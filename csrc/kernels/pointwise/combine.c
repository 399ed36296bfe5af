/* Sums, products, maxima and per-channel scales. The output may be an input; a zero stride broadcasts. */
#include "kernels/kernel.h"

INLINE vec operand_of(const source *s, bool one_channel, values at, dim channel, dim n)
{
    return one_channel ? vec_splat(vec_lane(read_source(s, at, 0, 1), 0)) : read_source(s, at, channel, n);
}

typedef struct {
    const float *input, *other;
    float *output;
    dim input_step, other_step, output_step; /* between pixels */
    dim pixels;
    range channels;
} pixel_pairs;

INLINE void combine_pixels(pixel_pairs o, bool multiplies, vec low, vec high)
{
    for (; o.pixels > 0; o.pixels--, o.input += o.input_step, o.other += o.other_step, o.output += o.output_step)
        ROLLED EACH_VECTOR(o.channels.begin, o.channels.end) {
            const vec x = vec_load_n(o.input + c, n), y = vec_load_n(o.other + c, n);
            vec_store_n(o.output + c, vec_clamp(multiplies ? x * y : x + y, low, high), n);
        }
}

/* The usual case: the sum or the product of plain floats, which both have every channel. */
static void add_or_multiply(const timl_combine_op *op, const pixel_pairs *o)
{
    const vec low = vec_splat((float)op->low), high = vec_splat((float)op->high);
    if (op->operation == TIML_MULTIPLY)
        combine_pixels(*o, true, low, high);
    else
        combine_pixels(*o, false, low, high);
}

/* `plain` is a constant, which says that all maps are floats with nothing to apply. */
INLINE void combine(const timl_combine_op *op, const timl_frame *frame, bool plain)
{
    keep_this_call();
    source in = source_of(&op->input, frame), other = source_of(&op->other, frame);
    map out = map_of(&op->output, frame);
    if (plain) in.plain = other.plain = true, in.map.values.half = other.map.values.half = out.values.half = false;
    const vec low = vec_splat((float)op->low), high = vec_splat((float)op->high);
    const dim operation = op->operation;
    const bool narrow_input = !op->input.map.channel_stride, narrow_other = !op->other.map.channel_stride;
    const bool are_runs = is_one_run(&in.map) && is_one_run(&other.map) && !in.scale && !other.scale;
    for (span s = first_span_joined(&out, frame, are_runs && !narrow_input && !(narrow_other && other.map.values.data)); s.left > 0; next_span(&s, &out)) {
        values a = at(&in.map, &s), b = at_or_none(&other.map, &s), y = at(&out, &s);
        const dim pixels = pixels_ahead(&s, &out);
        const bool is_usual = plain && b.data && !narrow_input && !narrow_other && operation != TIML_MAXIMUM;
        if (is_usual)
            add_or_multiply(op, &(pixel_pairs){a.data, b.data, y.data, in.map.col_stride, other.map.col_stride, out.col_stride, pixels, {s.begin, s.end}});
        for (dim i = 0; i < pixels && !is_usual; i++) {
            EACH_VECTOR(s.begin, s.end) {
                vec x = operand_of(&in, narrow_input, a, c, n);
                if (b.data) {
                    const vec operand = operand_of(&other, narrow_other, b, c, n);
                    x = operation == TIML_ADD ? x + operand : operation == TIML_MULTIPLY ? x * operand : vec_select(x != x, x, vec_max(x, operand));
                }
                store(y, c, vec_clamp(x, low, high), n);
            }
            a = advance(a, in.map.col_stride), y = advance(y, out.col_stride);
            if (b.data) b = advance(b, other.map.col_stride);
        }
        pass_over(&s, &out, pixels);
    }
}

/* Dense floats of a few channels, as one run. The prologue, and any `other` pixel that serves all, are spread to match. */
static void combine_run(const timl_combine_op *op, const source *in, const float *x, const float *other, float *y, dim count)
{
    const int32_t channels = (int32_t)op->output.channels;
    const prologue own = prologue_at(in, 0, channels);
    const vec operands = other ? vec_load_n(other, channels) : vec_zero(), low = vec_splat((float)op->low), high = vec_splat((float)op->high);
    const bool multiplies = op->operation == TIML_MULTIPLY;
    ivec lanes = ivec_lane_numbers() % channels;
    EACH_VECTOR(0, count) {
        vec value = vec_load_n(x + c, n);
        if (!in->plain)
            value = apply(&(prologue){vec_permute(own.center, lanes), vec_permute(own.scale, lanes), vec_permute(own.shift, lanes), own.low, own.high}, value);
        if (other) value = multiplies ? value * vec_permute(operands, lanes) : value + vec_permute(operands, lanes);
        vec_store_n(y + c, vec_clamp(value, low, high), n);
        lanes += VEC_LANES % channels;
        lanes = ivec_select(lanes >= channels, lanes - channels, lanes);
    }
}

INLINE bool is_a_row_of_pixels(const map *m) { return m->rows == 1 && (m->cols == 1 ? m->sample_stride : m->col_stride) == m->channels; }

/* One operand of a few channels, in a row of pixels that have gaps between them. */
static void scale_pixels(const timl_combine_op *op, const source *in, const map *out, const timl_frame *frame)
{
    const prologue p = prologue_at(in, 0, out->channels);
    const vec low = vec_splat((float)op->low), high = vec_splat((float)op->high);
    const range cols = shard_of(out->cols, frame);
    const dim n = out->channels, input_step = in->map.col_stride, output_step = out->col_stride;
    for (dim sample = 0; sample < frame->samples; sample++) {
        const float *x = pixel(&in->map, sample, 0, 0).data;
        float *y = pixel(out, sample, 0, 0).data;
        for (dim col = cols.begin; col < cols.end; col++)
            vec_store_n(y + col * output_step, vec_clamp(apply(&p, vec_load_n(x + col * input_step, n)), low, high), n);
    }
}

/* Says whether the op is one for `combine_run`, and if so does it. */
static bool combine_few_channels(const timl_combine_op *op, const timl_frame *frame)
{
    const source in = source_of(&op->input, frame), other = source_of(&op->other, frame);
    const map out = map_of(&op->output, frame);
    const float *operand = other.map.values.data;
    const bool is_one_pixel = out.cols > 1 && other.plain && !other.map.col_stride && op->other.map.channel_stride && op->operation != TIML_MAXIMUM;
    const bool has_gaps = out.rows == 1 && out.cols > 1 && (in.map.col_stride > out.channels || out.col_stride > out.channels);
    if (out.channels < VEC_LANES && has_gaps && in.scale && !operand && op->input.map.channel_stride) {
        scale_pixels(op, &in, &out, frame);
        return true;
    }
    if (out.channels >= VEC_LANES || !is_a_row_of_pixels(&in.map) || !is_a_row_of_pixels(&out) || !op->input.map.channel_stride || (operand && !is_one_pixel))
        return false;
    const bool joins_samples = out.cols == 1;
    const range pixels = shard_of(joins_samples ? frame->samples : out.cols, frame);
    for (dim sample = 0; sample < (joins_samples ? 1 : frame->samples); sample++)
        combine_run(op, &in, (const float *)pixel(&in.map, sample, 0, 0).data + pixels.begin * out.channels,
                    operand ? operand + sample * other.map.sample_stride : NULL,
                    (float *)pixel(&out, sample, 0, 0).data + pixels.begin * out.channels, length(pixels) * out.channels);
    return true;
}

KERNEL(combine)
{
    const source in = source_of(&op->input, frame), other = source_of(&op->other, frame);
    const bool has_halves = in.map.values.half || other.map.values.half || op->output.element == TIML_FLOAT16;
    if (VEC_LANES > 1 && !has_halves && combine_few_channels(op, frame)) return;
    if (VEC_LANES > 1 && in.plain && (other.plain || !other.map.values.data) && !has_halves)
        combine(op, frame, true);
    else
        combine(op, frame, false);
}
