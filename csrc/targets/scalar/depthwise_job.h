/* What a depthwise convolution hands to its tiles.
 *
 * Four channels of the input are staged as a plane with its padding. A block's weights are [two taps][8]: a word for
 * each two channels, with a half for each tap. */
#pragma once

#include "outputs.h"

/* One block of channels, for some rows of outputs. Steps are in bytes. Assembly reads all but the last two members. */
typedef struct {
    const int8_t *weights;
    const int32_t *biases, *multipliers;
    const int8_t *shifts;
    const int8_t *x;
    int8_t *y;
    dim pitch;            /* between staged rows */
    dim x_step, y_step;   /* from pixel to pixel */
    dim x_extra, y_extra; /* from the end of one row of outputs to the start of the next */
    int32_t rounding;     /* twice the zero point, plus 1 */
    dim row_bytes;        /* cols * x_step */
    dim rows;
    const dim *taps; /* each one's offset from a window's corner; an odd count has a last one whose weights are 0 */
    dim tap_count;
} plane_job;

INLINE int32_t depthwise_weight(const int8_t *weights, dim tap, dim channel)
{
    return weights[tap / 2 * 8 + channel / 2 * 4 + tap % 2 * 2 + channel % 2];
}
