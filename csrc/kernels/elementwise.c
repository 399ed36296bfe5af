/* Sums, products, maxima, per-channel scales and dropout. The output may be an input; a zero stride broadcasts. */
#include "random.h"

INLINE vec operand_of(const source *s, bool one_channel, values at, dim channel, dim n)
{
    return one_channel ? vec_splat(vec_lane(read_source(s, at, 0, 1), 0)) : read_source(s, at, channel, n);
}

/* `plain` is a constant, which says that all maps are floats with nothing to apply. */
INLINE void combine(const timl_combine_op *op, const timl_frame *frame, bool plain)
{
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
        for (dim i = 0; i < pixels; i++) {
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
        if (!in->plain) value = apply(&(prologue){vec_permute(own.center, lanes), vec_permute(own.scale, lanes), vec_permute(own.shift, lanes), own.low, own.high}, value);
        if (other) value = multiplies ? value * vec_permute(operands, lanes) : value + vec_permute(operands, lanes);
        vec_store_n(y + c, vec_clamp(value, low, high), n);
        lanes += VEC_LANES % channels;
        lanes = ivec_select(lanes >= channels, lanes - channels, lanes);
    }
}

INLINE bool is_a_row_of_pixels(const map *m) { return m->rows == 1 && (m->cols == 1 ? m->sample_stride : m->col_stride) == m->channels; }

/* Says whether the op is one for `combine_run`, and if so does it. */
static bool combine_few_channels(const timl_combine_op *op, const timl_frame *frame)
{
    const source in = source_of(&op->input, frame), other = source_of(&op->other, frame);
    const map out = map_of(&op->output, frame);
    const float *operand = other.map.values.data;
    const bool is_one_pixel = out.cols > 1 && other.plain && !other.map.col_stride && op->other.map.channel_stride && op->operation != TIML_MAXIMUM;
    if (out.channels >= VEC_LANES || !is_a_row_of_pixels(&in.map) || !is_a_row_of_pixels(&out) || !op->input.map.channel_stride || (operand && !is_one_pixel))
        return false;
    const bool joins_samples = out.cols == 1;
    const range pixels = shard_of(joins_samples ? frame->samples : out.cols, frame);
    for (dim sample = 0; sample < (joins_samples ? 1 : frame->samples); sample++)
        combine_run(op, &in, (const float *)pixel(&in.map, sample, 0, 0).data + pixels.begin * out.channels, operand ? operand + sample * other.map.sample_stride : NULL,
                    (float *)pixel(&out, sample, 0, 0).data + pixels.begin * out.channels, length(pixels) * out.channels);
    return true;
}

KERNEL(combine)
{
    const source in = source_of(&op->input, frame), other = source_of(&op->other, frame);
    const bool has_halves = in.map.values.half || other.map.values.half || op->output.element == TIML_FLOAT16;
    if (!has_halves && combine_few_channels(op, frame)) return;
    if (VEC_LANES > 1 && in.plain && (other.plain || !other.map.values.data) && !has_halves)
        combine(op, frame, true);
    else
        combine(op, frame, false);
}

/* Backward through a source: its clamp, then its scale. A training BatchNorm adds what flows through the
 * batch's mean and variance, as slope * (x - center) + offset. */
KERNEL(affine_backward)
{
    const source in = source_of(&op->input, frame);
    const map gradient = map_of(&op->gradient, frame), out = map_of(&op->output, frame);
    const float *slope = address(&op->slope, frame), *offset = address(&op->offset, frame);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const float *dy = at(&gradient, &s).data, *saved = at_or_none(&in.map, &s).data;
        float *dx = at(&out, &s).data;
        EACH_VECTOR(s.begin, s.end) {
            const prologue p = prologue_at(&in, c, n);
            const vec x = load_or(saved, c, n, 0);
            vec g = vec_where(passes(&p, x), vec_load_n(dy + c, n)) * p.scale;
            if (slope) g += vec_fma(x - p.center, vec_load_n(slope + c, n), vec_load_n(offset + c, n));
            vec_store_n(dx + c, g, n);
        }
    }
}

/* Backward is the same op on the gradient: the mask is drawn again. Each sample is one run of channels. */
KERNEL(dropout)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    assert(out.rows == 1 && out.cols == 1);
    const int32_t threshold = (int32_t)(op->probability * 0x1p24f);
    const float gain = op->probability < 1 ? (float)(1 / (1 - op->probability)) : 0;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const uint64_t key = sample_key(frame, op->stream, s.sample);
        const values x = at(&in, &s), y = at(&out, &s);
        EACH_VECTOR(s.begin, s.end) store(y, c, load(x, c, n) * vec_where(random_bits(key, c) >= threshold, vec_splat(gain)), n);
    }
}
