/* Add, Multiply, Maximum and Concat: the kinds that read several inputs. */
#include "kinds.h"

/* Two sizes meet if they are equal, or if one is 1. */
static bool meet(int64_t *size, int64_t other)
{
    if (*size == 1)
        *size = other;
    return other == 1 || other == *size;
}

static timl_status broadcast(timl_layer *layer, const timl_shape *inputs, size_t count)
{
    timl_shape *output = &layer->output;
    if (count < 2)
        return TIML_BAD_INPUT_COUNT;
    for (size_t i = 1; i < count; i++) {
        const timl_shape next = inputs[i];
        if (output->rank == TIML_RANK_VECTOR)
            output->rank = next.rank;
        if (next.rank != TIML_RANK_VECTOR && next.rank != output->rank)
            return TIML_SHAPE_MISMATCH;
        if (!meet(&output->row, next.row) || !meet(&output->col, next.col) || !meet(&output->channel, next.channel))
            return TIML_SHAPE_MISMATCH;
    }
    return TIML_OK;
}

CALCULATOR(add) { return broadcast(layer, inputs, count); }
CALCULATOR(multiply) { return broadcast(layer, inputs, count); }
CALCULATOR(maximum) { return broadcast(layer, inputs, count); }

CALCULATOR(concat)
{
    const int64_t rank = layer->input.rank;
    int64_t axis = layer->concat_params.axis;
    if (axis == 0)
        axis = rank == TIML_RANK_SEQUENCE ? 2 : 1;
    else if (axis < 0)
        axis += rank + 1;
    if (axis < 1 || axis > rank)
        return TIML_BAD_RANK;
    layer->concat_params.axis = axis;

    int64_t joined[3], next[3];
    timl_shape_to_sizes(layer->input, joined);
    for (size_t i = 1; i < count; i++) {
        if (inputs[i].rank != rank)
            return TIML_SHAPE_MISMATCH;
        timl_shape_to_sizes(inputs[i], next);
        for (int d = 0; d < rank; d++)
            if (d == axis - 1)
                joined[d] = size_add(joined[d], next[d]);
            else if (joined[d] != next[d])
                return TIML_SHAPE_MISMATCH;
    }
    layer->output = timl_shape_from_sizes(rank, joined);
    return TIML_OK;
}
