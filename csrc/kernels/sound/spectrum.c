/* The front ends in floats. Each lane of a vector has a frame of its own. */
#include "fft.h"
#include "frames.h"
#include "functions.h"

/* Puts sample i of each lane's frame into vector i, and the sample before the frame, or else 0, into vector -1. */
INLINE void stage_frames(const map *in, const frame_place places[VEC_LANES], dim length, float *staged)
{
    for (int lane = 0; lane < VEC_LANES; lane++) {
        const dim from = places[lane].from, stride = in->row_stride;
        staged[lane - VEC_LANES] = places[lane].row ? vec_lane(load(in->values, from - stride, 1), 0) : 0;
        for (dim i = 0; i < length && stride != 1; i++) {
            const values x = advance(in->values, from + i * stride);
            staged[i * VEC_LANES + lane] = x.half ? vec_lane(load(x, 0, 1), 0) : *(const float *)x.data;
        }
    }
    if (in->row_stride != 1) return;
    EACH_VECTOR(0, length)
    {
        vec square[VEC_LANES];
        UNROLL for (int lane = 0; lane < VEC_LANES; lane++) square[lane] = load(in->values, places[lane].from + c, n);
        vec_transpose(square);
        UNROLL for (int i = 0; i < VEC_LANES; i++) vec_store(staged + (c + i) * VEC_LANES, square[i]);
    }
}

/* Replaces the real part of each bin by its squared magnitude. */
ALWAYS_INLINE void square_bins(float *spectrum, dim size)
{
    const vec last = vec_load(spectrum + size / 2 * VEC_LANES);
    vec_store(spectrum + size * VEC_LANES, vec_zero());
    ROLLED for (dim first = 0; 2 * first < size; first += BINS_AT_ONCE) {
        UNROLL for (dim k = first; k < first + BINS_AT_ONCE; k++) {
            if (size < 2 * BINS_AT_ONCE && k >= size / 2) break;
            const vec re = vec_load(spectrum + k * VEC_LANES), im = vec_load(spectrum + (size - k) * VEC_LANES);
            vec_store(spectrum + k * VEC_LANES, unfused(re * re) + unfused(im * im));
        }
    }
    vec_store(spectrum + size / 2 * VEC_LANES, last * last);
}

/* From squared magnitudes to magnitudes to this power. */
ALWAYS_INLINE void raise_squares(float *bins, dim count, float power)
{
    for (dim k = 0; k < count && power != 2; k++) {
        const vec x = vec_load(bins + k * VEC_LANES);
        if (power == 1)
            vec_store(bins + k * VEC_LANES, vec_sqrt(x));
        else
            vec_store(bins + k * VEC_LANES, vec_select(x > 0, vec_exp(vec_log(x) * (power / 2)), x));
    }
}

ALWAYS_INLINE void log_bands(const timl_spectrum_op *op, const timl_frame *frame, const float *bins, float *bands)
{
    const uint16_t *run = address(&op->runs, frame);
    const float *weights = address(&op->filters, frame);
    for (dim band = 0; band < op->bands; band++, run += 2) {
        const float *x = bins + run[0] * VEC_LANES, *end = weights + run[1];
        vec sum = vec_splat((float)op->floor);
        do {
            vec terms[BINS_AT_ONCE];
            UNROLL for (int i = 0; i < BINS_AT_ONCE; i++) terms[i] = unfused(vec_load(x + i * VEC_LANES) * weights[i]);
            sum += (terms[0] + terms[1]) + (terms[2] + terms[3]);
            x += BINS_AT_ONCE * VEC_LANES;
            weights += BINS_AT_ONCE;
        } while (weights < end);
        vec_store(bands + band * VEC_LANES, vec_log(sum));
    }
}

ALWAYS_INLINE void transform_bands(const timl_spectrum_op *op, const timl_frame *frame, const float *bands, float *out)
{
    const float *cosines = address(&op->cosines, frame);
    for (dim k = 0; k < op->coefficients; k++) {
        vec sum = vec_zero();
        for (dim band = 0, i = k; band < op->bands; band++, i = next_cosine(i, k, op->bands))
            sum += vec_load(bands + band * VEC_LANES) * cosines[i];
        vec_store(out + k * VEC_LANES, sum);
    }
}

ALWAYS_INLINE void write_features(const map *out, const frame_place places[VEC_LANES], dim lanes, const float *features,
                                  dim count)
{
    EACH_VECTOR(0, count)
    {
        vec square[VEC_LANES];
        UNROLL for (int i = 0; i < VEC_LANES; i++) square[i] = vec_load(features + (i < n ? c + i : c) * VEC_LANES);
        vec_transpose(square);
        for (int lane = 0; lane < VEC_LANES && lane < lanes; lane++)
            store(out->values, places[lane].to + c, square[lane], n);
    }
}

/* Its scratch has vectors for: fft + 1 numbers, the bands, the coefficients, and with several lanes the samples. */
KERNEL(spectrum)
{
    keep_this_call();
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    float *spectrum = scratch(&op->work, frame), *bands = spectrum + (op->fft + 1) * VEC_LANES;
    float *coefficients = bands + op->bands * VEC_LANES;
    const float *features = op->coefficients ? coefficients : op->bands ? bands : spectrum;
    const range share = shard_of_rows(out.rows, in.channels, frame);
    for (dim first = share.begin; first < share.end; first += VEC_LANES) {
        frame_place places[VEC_LANES];
        for (int lane = 0; lane < VEC_LANES; lane++)
            places[lane] = place_of_frame(&in, &out, op->first, op->hop, min(first + lane, share.end - 1));
        excerpt x = {advance(in.values, places[0].from).data,
                     address(&op->window, frame),
                     in.row_stride,
                     op->length,
                     op->preemphasis != 0,
                     places[0].row > 0,
                     as_real(vec_splat((float)op->preemphasis)),
                     0};
        if (VEC_LANES > 1) {
            float *staged = coefficients + (op->coefficients + 1) * VEC_LANES;
            stage_frames(&in, places, op->length, staged);
            x.samples = staged;
            x.stride = VEC_LANES;
            x.has_earlier = true;
        }
        real_fft(false, &x, op->fft, address(&op->twiddles, frame), spectrum);
        square_bins(spectrum, op->fft);
        raise_squares(spectrum, op->fft / 2 + 1, (float)op->power);
        log_bands(op, frame, spectrum, bands);
        transform_bands(op, frame, bands, coefficients);
        write_features(&out, places, share.end - first, features, out.channels / in.channels);
    }
}
