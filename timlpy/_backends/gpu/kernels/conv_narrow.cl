/* Convolution for few pixels, such as a Linear layer's single one. A work-group of ITEMS makes TILE_PIXELS x 16
 * outputs. Its items share out the terms, read straight from global memory, and add their sums at the end. */

#include "product.cl"

#define SPLITS (ITEMS / 4) /* the items that share the terms of four outputs */

kernel GROUP_OF(ITEMS)
void conv_narrow(const extent out, MAP(input), ARRAY(weights), SINK, const window w, const product p)
{
    local float4 shares[TILE_PIXELS][ITEMS + 4]; /* the spare four put the next pixel in other banks */
    const map input = typed(MAP_OF(input), INPUT_IS_HALF), weights = typed(ARRAY_OF(weights), HALVES);
    const natural item = get_local_id(0), tile = get_group_id(0), panels = panels_of(p);
    const int first_pixel = tile / panels * TILE_PIXELS, channel = tile % panels * 16 + item % 4 * 4;
    const int group = get_group_id(1), column = column_of(p, group, channel);

    corner corners[TILE_PIXELS];
    float4 sums[TILE_PIXELS];
    UNROLL for (int i = 0; i < TILE_PIXELS; i++) {
        corners[i] = corner_of(input, out, w, first_pixel + i, group * p.inputs);
        sums[i] = (float4)(0.0f);
    }
    /* Two steps at a time keep twice the loads in flight. */
    for (int first = item / 4 * 4; first < p.terms; first += 8 * SPLITS)
        UNROLL for (int step = 0; step < 2; step++) {
            const int term = first + step * 4 * SPLITS;
            float4 factors[4];
            UNROLL for (int k = 0; k < 4; k++) factors[k] = weights_at(weights, p, column, term + k);
            UNROLL for (int i = 0; i < TILE_PIXELS; i++) {
                const float4 x = gather(input, w, p, corners[i], term);
                sums[i] = sums[i] + x.x * factors[0] + x.y * factors[1] + x.z * factors[2] + x.w * factors[3];
            }
        }
    UNROLL for (int i = 0; i < TILE_PIXELS; i++) shares[i][item] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);

    const position at = output_position(out, p, first_pixel + item / 4, group, channel);
    if (item / 4 < TILE_PIXELS && at.left > 0) {
        const sink s = SINK_OF;
        float4 sum = (float4)(0.0f);
        for (int split = 0; split < SPLITS; split++) sum += shares[item / 4][4 * split + item % 4];
        finish(s, at, sum);
    }
}
