/* The gradient of a depthwise convolution's weights. */
#include "kernels/conv/sweep.h"

enum { TAPS = 9 };

typedef struct {
    const float *input;
    const dim *windows, *taps;
    dim pixel_count, tap_count;
} task;

/* `pixels` has the offset of each in the gradient. */
static void sum_box(const task *t, const float *gradient, const dim *pixels, dim channels, float *sums, dim filters, const stretch upcoming[2])
{
    const dim turns = ceil_div(t->tap_count, TAPS) * ceil_div(channels, VEC_LANES) * t->pixel_count;
    fetcher next_input = fetcher_of(upcoming[0], turns), next_gradient = fetcher_of(upcoming[1], turns);
    for (dim first = 0; first < t->tap_count; first += TAPS) {
        const dim count = min(TAPS, t->tap_count - first);
        EACH_VECTOR(0, channels) {
            const float *taps[TAPS];
            vec totals[TAPS] = {0};
            UNROLL for (int i = 0; i < TAPS; i++) taps[i] = t->input + t->taps[first + (i < count ? i : 0)] + c;
            for (dim p = 0; p < t->pixel_count; p++) {
                const vec g = vec_load_n(gradient + pixels[p] + c, n);
                const dim window = t->windows[p];
                UNROLL for (int i = 0; i < TAPS; i++) totals[i] = vec_fma(vec_load(taps[i] + window), g, totals[i]);
                fetch_more(&next_input);
                fetch_more(&next_gradient);
            }
            UNROLL for (int i = 0; i < TAPS; i++)
                if (i < count) accumulate(sums + (first + i) * filters + c, totals[i], n);
        }
    }
}

KERNEL(depthwise_gradient)
{
    const timl_blocking *most = &op->blocking;
    const source in = source_of(&op->input, frame);
    const map gradient = map_of(&op->gradient, frame);
    const sweep s = sweep_of(&op->window, &gradient, false, 0);
    const dim filters = gradient.channels, copy = frame->shard % most->copies;
    const fan fanned = {filters / op->groups, 1, 0};
    const dim most_pixels = most->samples * most->rows * most->cols;
    dim *windows = scratch(&op->tables, frame), *pixels = windows + most_pixels, *taps = pixels + most_pixels;
    float *sums = copy_of(&op->sums, frame, copy);
    const range boxes = part_of(count_boxes(&s, most, frame->samples), copy, most->copies);
    const range blocks = part_of(ceil_div(filters, most->depth), frame->shard / most->copies, frame->shards / most->copies);
    for (dim index = boxes.begin; index < boxes.end; index++)
        for (dim block = blocks.begin; block < blocks.end; block++) {
            const box b = box_at(&s, most, frame->samples, index);
            const range channels = {block * most->depth, min((block + 1) * most->depth, filters)};
            const patch under = input_under(&s, &b, &in, channels, fanned.repeat > 1 ? &fanned : NULL, scratch(&op->staged, frame), most->pitch);
            list_outputs(&s, &b, &gradient, pixels);
            list_windows(&b, &under, windows);
            list_taps(&s, &under, 1, taps);
            const task t = {.input = under.data, .windows = windows, .taps = taps, .pixel_count = pixels_of(&b), .tap_count = taps_of(&s)};
            const stretch upcoming[] = {
                part_of_stretch(input_of_box(&s, most, frame->samples, index + 1, &in.map), block - blocks.begin, length(blocks)),
                part_of_stretch(output_of_box(&s, most, frame->samples, index + 1, &gradient), block - blocks.begin, length(blocks)),
            };
            sum_box(&t, (const float *)gradient.values.data + channels.begin, pixels, length(channels), sums + channels.begin, filters, upcoming);
        }
}
