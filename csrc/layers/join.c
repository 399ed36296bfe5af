/* Add, Multiply and Concat: the kinds that read several inputs. */
#include "kinds.h"

static bool is_one_pixel(timl_shape shape)
{
    return shape.row == 1 && shape.col == 1;
}

static timl_status broadcast(timl_layer *layer, const timl_shape *inputs, size_t count)
{
    timl_shape *output = &layer->output;
    if (count < 2)
        return TIML_BAD_INPUT_COUNT;
    for (size_t i = 1; i < count; i++) {
        const timl_shape next = inputs[i];
        if (next.channel != output->channel)
            return TIML_SHAPE_MISMATCH;
        if (next.rank == TIML_RANK_VECTOR)
            continue;
        if (output->rank != TIML_RANK_VECTOR && output->rank != next.rank)
            return TIML_SHAPE_MISMATCH;
        if (is_one_pixel(*output))
            *output = next;
        else if (!is_one_pixel(next) && (next.row != output->row || next.col != output->col))
            return TIML_SHAPE_MISMATCH;
    }
    return TIML_OK;
}

CALCULATOR(add) { return broadcast(layer, inputs, count); }
CALCULATOR(multiply) { return broadcast(layer, inputs, count); }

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
