/* Convolution for many pixels. A work-group makes TILE_PIXELS x TILE_CHANNELS outputs, and each of its items
 * keeps ITEM_PIXELS x ITEM_CHANNELS sums in registers. Terms pass through local memory DEPTH at a time: the
 * next ones are fetched while these are multiplied.
 *
 * Where the tiles are too few to fill the device, `span` cuts the terms into parts. Part i writes its sums as
 * if they were the i-th batch of the output, and `sum_parts` finishes them. */

#include "product.cl"

#define DEPTH 16
#define ITEMS_DOWN (TILE_PIXELS / ITEM_PIXELS)
#define ITEMS_ACROSS (TILE_CHANNELS / ITEM_CHANNELS)
#define ITEMS (ITEMS_DOWN * ITEMS_ACROSS)
#define PIXEL_FOURS (TILE_PIXELS / 4)
#define CHANNEL_FOURS (TILE_CHANNELS / 4)
#define INPUT_FETCHES (DEPTH * PIXEL_FOURS / ITEMS)
#define WEIGHT_FETCHES (DEPTH * CHANNEL_FOURS / ITEMS)

/* Inputs are transposed on their way in. Each four terms swap pixels in eights, to spread over the banks. */
INLINE int swizzled(int pixel, int term) { return pixel ^ (term / 4 * 8); }

#define FETCH(term) \
    UNROLL for (int i = 0; i < INPUT_FETCHES; i++) next_inputs[i] = gather(input, w, p, corners[i], (term) + input_term); \
    UNROLL for (int i = 0; i < WEIGHT_FETCHES; i++) \
        next_factors[i] = weights_at(weights, p, column, (term) + weight_term + i * (ITEMS / CHANNEL_FOURS));

kernel GROUP_OF(ITEMS)
void conv_tiled(const extent out, MAP(input), ARRAY(weights), SINK, const window w, const product p, const int span)
{
    LOCAL_FLOATS(inputs[2], DEPTH * TILE_PIXELS);
    local float4 factors[2][DEPTH * CHANNEL_FOURS];
    const map input = typed(MAP_OF(input), INPUT_IS_HALF), weights = typed(ARRAY_OF(weights), HALVES);
    const natural item = get_local_id(0), tile = get_group_id(0);
    const natural tiles_across = (p.outputs + TILE_CHANNELS - 1) / TILE_CHANNELS;
    const int first_pixel = tile / tiles_across * TILE_PIXELS, first_channel = tile % tiles_across * TILE_CHANNELS;
    const int group = get_group_id(1), part = get_group_id(2), begin = part * span, end = min(begin + span, p.terms);

    const int input_term = item % 4 * 4, input_pixel = item / 4, weight_term = item / CHANNEL_FOURS;
    const int column = column_of(p, group, first_channel + item % CHANNEL_FOURS * 4);
    corner corners[INPUT_FETCHES];
    UNROLL for (int i = 0; i < INPUT_FETCHES; i++)
        corners[i] = corner_of(input, out, w, first_pixel + input_pixel + i * (ITEMS / 4), group * p.inputs);

    /* Neighbouring items form blocks eight wide, which share most of what they read. */
    const int across = item % 8 + item / (8 * ITEMS_DOWN) * 8, down = item / 8 % ITEMS_DOWN;
    float4 sums[ITEM_PIXELS][ITEM_CHANNELS / 4], next_inputs[INPUT_FETCHES], next_factors[WEIGHT_FETCHES];
    UNROLL for (int i = 0; i < ITEM_PIXELS; i++)
        UNROLL for (int j = 0; j < ITEM_CHANNELS / 4; j++) sums[i][j] = (float4)(0.0f);

    FETCH(begin)
    for (int term = begin, side = 0; term < end; term += DEPTH, side ^= 1) {
        UNROLL for (int i = 0; i < INPUT_FETCHES; i++) {
            const int to = input_term * TILE_PIXELS + swizzled(input_pixel + i * (ITEMS / 4), input_term);
            FLOAT_IN(inputs[side], to) = next_inputs[i].x;
            FLOAT_IN(inputs[side], to + TILE_PIXELS) = next_inputs[i].y;
            FLOAT_IN(inputs[side], to + 2 * TILE_PIXELS) = next_inputs[i].z;
            FLOAT_IN(inputs[side], to + 3 * TILE_PIXELS) = next_inputs[i].w;
        }
        UNROLL for (int i = 0; i < WEIGHT_FETCHES; i++) factors[side][item + i * ITEMS] = next_factors[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH(term + DEPTH < end ? term + DEPTH : p.terms)

        UNROLL for (int k = 0; k < DEPTH; k++)
            UNROLL for (int i = 0; i < ITEM_PIXELS / 4; i++) {
                const float4 x = FOUR_IN(inputs[side], k * PIXEL_FOURS + (swizzled(4 * down, k) >> 2) + i * ITEMS_DOWN);
                UNROLL for (int j = 0; j < ITEM_CHANNELS / 4; j++) {
                    const float4 factor = factors[side][k * CHANNEL_FOURS + across + j * ITEMS_ACROSS];
                    sums[4 * i][j] += x.x * factor;
                    sums[4 * i + 1][j] += x.y * factor;
                    sums[4 * i + 2][j] += x.z * factor;
                    sums[4 * i + 3][j] += x.w * factor;
                }
            }
    }

    sink s = SINK_OF;
    s.output.offset += part * out.pixels * s.output.col_stride;
    UNROLL for (int j = 0; j < ITEM_CHANNELS / 4; j++) {
        const int channel = first_channel + 4 * (across + j * ITEMS_ACROSS);
        if (channel >= p.outputs) break;
        const position first = output_position(out, p, 0, group, channel);
        const float4 scale = scale_at(s, first), shift = shift_at(s, first);
        UNROLL for (int i = 0; i < ITEM_PIXELS; i++) {
            const int pixel = first_pixel + 4 * (down + i / 4 * ITEMS_DOWN) + i % 4;
            if (pixel < out.pixels)
                finish_scaled(s, output_position(out, p, pixel, group, channel), sums[i][j] * scale + shift);
        }
    }
}
