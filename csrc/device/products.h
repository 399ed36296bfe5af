/* What the microcontrollers' int8 convolutions share. plain.h has these, and a target's header may replace them:
 *
 *   multiply_lines(job, lines, count, output)   all outputs of `count` pixels, from a line of terms for each
 *   sum_taps(job, x, weights, count, sums)      a depthwise window's products, summed for `count` channels
 *   put_run(rescaling, first, count, sums, y)   the outputs of `count` channels from `first` on, from their sums
 *   move_bytes(to, from, count)                 a forward copy; and fill_bytes(to, value, count)
 *
 * A group's weights are [outputs / BLOCK_OUTPUTS][terms / BLOCK_TERMS][BLOCK_OUTPUTS][BLOCK_TERMS], padded with zeros.
 */

/* What turns sums into outputs. With `step` 0, every block of outputs has the same factors. */
typedef struct {
    const int32_t *biases, *multipliers;
    const int8_t *shifts;
    dim step;
    int32_t zero, low, high;
} rescaling;

/* One group of a convolution. */
typedef struct {
    const int8_t *weights;
    dim terms, outputs;         /* the terms are padded to whole blocks */
    dim line_step, output_step; /* from pixel to pixel */
    bool wide;                  /* the outputs are int16, and come one pixel at a time */
    rescaling rescaling;
    void *widened; /* room for two lines of 16-bit terms, or NULL */
} product_job;

/* One tap of a depthwise window, by its offsets in the input and in the weights. */
typedef struct {
    dim input, weight;
} tap_offsets;

/* A depthwise convolution, with those of its taps that now lie inside the map. */
typedef struct {
    const tap_offsets *taps, *end;
    int32_t input_zero;
} depthwise_job;

enum { RUN = 32 }; /* the most channels whose sums wait on the stack */
