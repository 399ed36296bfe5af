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

ALWAYS_INLINE vec squared_magnitude(const float *re, const float *im)
{
    return unfused(vec_load(re) * vec_load(re)) + unfused(vec_load(im) * vec_load(im));
}

/* Each bin's magnitude to the power. `bins` may be the spectrum itself. */
ALWAYS_INLINE void raise_magnitudes(const float *spectrum, dim size, float power, float *bins)
{
    for (dim k = 0; k <= size / 2; k++) {
        vec x = squared_magnitude(spectrum + k * VEC_LANES, spectrum + (size - k) * VEC_LANES);
        if (power == 1)
            x = vec_sqrt(x);
        else if (power != 2)
            x = vec_select(x > 0, vec_exp(vec_log(x) * (power / 2)), x);
        vec_store(bins + k * VEC_LANES, x);
    }
}

/* Of the spectrum's energies, or if it is `raised`, of what is in the place of its real parts. */
ALWAYS_INLINE void log_bands(const timl_spectrum_op *op, const timl_frame *frame, const float *spectrum, bool raised,
                             float *bands)
{
    const bin_run *runs = address(&op->runs, frame);
    const float *weights = address(&op->filters, frame);
    vec next = vec_splat((float)op->floor);
    for (dim band = 0; band < op->bands; band++) {
        const float *re = spectrum + runs[band].first * VEC_LANES;
        const float *im = spectrum + (op->fft - runs[band].first) * VEC_LANES;
        vec sum = next;
        next = vec_splat((float)op->floor);
        for (const float *end = weights + 2 * runs[band].count; weights != end; weights += 2) {
            const vec x = raised ? vec_load(re) : squared_magnitude(re, im);
            const vec own = unfused(x * weights[0]), later = unfused(x * weights[1]);
            sum += own;
            next += later;
            re += VEC_LANES;
            im -= VEC_LANES;
        }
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

/* Its scratch has vectors for fft + 1 values and the bands; with several lanes, also for the coefficients and the
 * samples. With one lane, the frame is read and its features are written where they lie. */
KERNEL(spectrum)
{
    keep_this_call();
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    float *spectrum = scratch(&op->work, frame), *bands = spectrum + (op->fft + 1) * VEC_LANES;
    float *coefficients = bands + op->bands * VEC_LANES;
    const range share = shard_of_rows(out.rows, in.channels, frame);
    for (dim first = share.begin; first < share.end; first += VEC_LANES) {
        frame_place places[VEC_LANES];
        for (int lane = 0; lane < VEC_LANES; lane++)
            places[lane] = place_of_frame(&in, &out, op->first, op->hop, min(first + lane, share.end - 1));
        excerpt x = {.samples = advance(in.values, places[0].from).data,
                     .window = address(&op->window, frame),
                     .stride = in.row_stride,
                     .length = op->length,
                     .emphasises = op->preemphasis != 0,
                     .has_earlier = places[0].row > 0,
                     .preemphasis = as_real(vec_splat((float)op->preemphasis)),
                     .scale = 1};
        float *features = advance(out.values, places[0].to).data;
        if (VEC_LANES > 1) {
            float *staged = coefficients + (op->coefficients + 1) * VEC_LANES;
            stage_frames(&in, places, op->length, staged);
            x.samples = staged;
            x.stride = VEC_LANES;
            x.has_earlier = true;
            features = op->coefficients ? coefficients : op->bands ? bands : spectrum;
        }
        real_fft(false, &x, op->fft, address(&op->twiddles, frame), spectrum);
        complete_real_bins(false, spectrum, op->fft);

        const bool raises = !op->bands || op->power != 2;
        if (raises) raise_magnitudes(spectrum, op->fft, (float)op->power, op->bands ? spectrum : features);
        log_bands(op, frame, spectrum, raises, op->coefficients ? bands : features);
        transform_bands(op, frame, bands, features);
        if (VEC_LANES > 1) write_features(&out, places, share.end - first, features, out.channels / in.channels);
    }
}
