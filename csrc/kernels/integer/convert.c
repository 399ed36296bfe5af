/* Copies between floats and integers, in any strides. */
#include "integer.h"

#include "bytes.h"
#include "kernels/converts_floats.h"

INLINE bool is_integer(const timl_view *view) { return view->element == TIML_INT8 || view->element == TIML_INT16; }

INLINE ivec read_integers(const timl_view *view, const void *start, dim at, dim n)
{
    const dim step = view->channel_stride;
    const bool int16 = view->element == TIML_INT16;
    if (VEC_LANES == 1 || step == 1) return load_integers(int16, start, at, n);
    int32_t lanes[VEC_LANES] = {0};
    for (dim lane = 0; lane < min(n, VEC_LANES); lane++) lanes[lane] = integer_at(int16, start, at + lane * step);
    return ivec_load(lanes);
}

static void copy_integers(bool int16, const void *from, dim from_step, void *to, dim to_step, dim count)
{
    keep_this_call();
    if (from_step == 1 && to_step == 1)
        move_bytes(to, from, count << int16);
    else if (int16)
        for (dim i = 0; i < count; i++) set_integer(true, to, i * to_step, integer_at(true, from, i * from_step));
    else
        for (dim i = 0; i < count; i++) set_integer(false, to, i * to_step, integer_at(false, from, i * from_step));
}

/* An absent input stands for the zero point. Only integer maps, and the floats made from them, may have gaps between
 * channels. */
KERNEL(convert)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    if (!out.values.data) return;
    const dim from_step = op->input.channel_stride, to_step = op->output.channel_stride;
    const bool from_integers = in.values.data && is_integer(&op->input), wide = op->output.element == TIML_INT16;
    const timl_quantization q = op->quantization;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const dim from = offset_in(&in, s.sample, s.row, s.col) + s.begin * from_step;
        const dim to = offset_in(&out, s.sample, s.row, s.col) + s.begin * to_step, count = s.end - s.begin;
        if (from_integers && is_integer(&op->output)) {
            const dim size = is_int16(&op->output) ? 2 : 1;
            assert(op->input.element == op->output.element);
            copy_integers(size == 2, (const char *)in.values.data + from * size, from_step,
                          (char *)out.values.data + to * size, to_step, count);
            continue;
        }
        if (!in.values.data) {
            assert(is_integer(&op->output) && (count == 1 || to_step == 1));
            for (dim c = 0; c < count; c += VEC_LANES)
                store_integers(wide, out.values.data, to + c, ivec_splat((int32_t)q.zero_point), count - c);
            continue;
        }
        for (dim c = 0; TIML_CONVERTS_FLOATS && c < count; c += VEC_LANES) {
            const dim n = count - c;
            if (from_integers) {
                const ivec steps =
                    read_integers(&op->input, in.values.data, from + c * from_step, n) - (int32_t)q.zero_point;
                const vec x = vec_from(steps) * (float)q.scale;
                if (to_step == 1) store(out.values, to + c, x, n);
                for (dim lane = 0; to_step != 1 && lane < min(n, VEC_LANES); lane++)
                    store(out.values, to + (c + lane) * to_step, vec_splat(vec_lane(x, lane)), 1);
                continue;
            }
            assert(is_integer(&op->output) && (count == 1 || (to_step == 1 && from_step == 1)));
            const vec x = load(in.values, from + c, n);
            if (wide)
                ivec_store_int16((int16_t *)out.values.data + to + c, quantized(x, &q, INT16_MAX), n);
            else
                ivec_store_int8((int8_t *)out.values.data + to + c, quantized(x, &q, INT8_MAX), n);
        }
    }
}
