/* Notes which class was answered for each label, for a confusion matrix. Each sample has its own row in the caller's
 * array, which comes zeroed: a count for each cell of the matrix or, where that would be longer, a pair for each
 * pixel, of the label plus one and the answer. */
#include "lent.h"

/* The start of the first vector that holds the largest score. */
static dim best_vector(values x, dim channels)
{
    vec largest = vec_splat(-INFINITY), first = vec_splat((float)-channels);
    EACH_VECTOR(0, channels) largest = vec_max(largest, vec_select(ivec_first_n(n), load(x, c, n), largest));
    const float peak = vec_largest(largest, channels);
    EACH_VECTOR(0, channels)
    first = vec_max(first, vec_select(ivec_first_n(n) & (load(x, c, n) == peak), vec_splat((float)-c), first));
    const dim start = (dim)-vec_largest(first, channels);
    return start < channels ? start : 0; /* a NaN equals nothing */
}

/* Among equal scores the first wins, as with argmax. */
static dim best_class(values x, dim channels)
{
    const dim start = channels > VEC_LANES ? best_vector(x, channels) : 0, count = min(channels - start, VEC_LANES);
    const vec scores = load(x, start, count);
    float largest = -INFINITY;
    dim best = 0;
    for (dim lane = 0; lane < count; lane++) {
        const float score = vec_lane(scores, lane);
        best = score > largest ? lane : best;
        largest = score > largest ? score : largest;
    }
    return start + best;
}

static dim largest_target(const lent *targets, const char *pixel, dim channels)
{
    float largest = -INFINITY;
    dim best = 0;
    EACH_VECTOR(0, channels)
    {
        const vec shares = read_channels(&targets->format, pixel, c, n);
        for (dim lane = 0; lane < min(n, VEC_LANES); lane++)
            if (vec_lane(shares, lane) > largest) largest = vec_lane(shares, lane), best = c + lane;
    }
    return best;
}

/* Negative where it is no class. */
static dim class_of(const lent *labels, const char *pixel, dim classes)
{
    if (labels->format.element == TIML_UINT8) return *(const uint8_t *)pixel < classes ? *(const uint8_t *)pixel : -1;
    if (labels->format.element == TIML_INT64 && !labels->format.swapped) {
        int64_t label;
        memcpy(&label, pixel, sizeof label);
        return label >= 0 && label < classes ? (dim)label : -1;
    }
    const double label = read_number(&labels->format, pixel);
    return label >= 0 && label < (double)classes ? (dim)label : -1;
}

static void count_binary(values x, const lent *targets, const char *pixel, dim channels, uint32_t *cells)
{
    EACH_VECTOR(0, channels)
    {
        const vec logits = load(x, c, n), truths = read_channels(&targets->format, pixel, c, n);
        for (dim lane = 0; lane < min(n, VEC_LANES); lane++)
            cells[2 * (vec_lane(truths, lane) > 0.5f) + (vec_lane(logits, lane) > 0)]++;
    }
}

KERNEL(tally)
{
    uint32_t *table = address(&op->output, frame);
    if (!table) return;
    const map in = map_of(&op->input, frame);
    const lent labels = lent_of(&op->labels, frame), targets = lent_of(&op->targets, frame);
    const lent *truth = labels.data ? &labels : &targets;
    const range samples = shard_of(frame->samples, frame), rows = band_of(in.rows, frame);
    for (span s = {.sample = samples.begin}; s.sample < samples.end; s.sample++) {
        uint32_t *own = table + s.sample * op->output.sample_stride;
        for (s.row = rows.begin; s.row < rows.end; s.row++)
            for (s.col = 0; s.col < in.cols; s.col++) {
                const char *given = lent_pixel(truth, frame, s.sample, s.row, s.col);
                if (op->binary) {
                    count_binary(at(&in, &s), truth, given, in.channels, own);
                    continue;
                }
                const dim label =
                    labels.data ? class_of(truth, given, in.channels) : largest_target(truth, given, in.channels);
                if (label < 0 || (labels.data && label == op->ignored)) continue;
                const dim answer = best_class(at(&in, &s), in.channels), place = s.row * in.cols + s.col;
                if (op->in_pairs)
                    own[2 * place] = (uint32_t)label + 1, own[2 * place + 1] = (uint32_t)answer;
                else
                    own[label * in.channels + answer]++;
            }
    }
}
