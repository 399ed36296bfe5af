/* The kinds that lengthen or shorten a sample's axes, and store no weights. */
#include <math.h>

#include "kinds.h"

CALCULATOR(resize)
{
    timl_resize_params *params = &layer->resize_params;
    if (layer->input.rank == TIML_RANK_VECTOR) return TIML_BAD_RANK;
    int64_t *sizes[2] = {&layer->output.row, &layer->output.col};
    for (int axis = 0; axis < 2; axis++) {
        if (params->size[axis] == 0) {
            const double scaled = floor((double)*sizes[axis] * params->scale[axis]);
            if (!(scaled >= 1)) return TIML_SHAPE_MISMATCH;
            if (scaled > TIML_MAX_DIMENSION) return TIML_TOO_LARGE;
            params->size[axis] = (int64_t)scaled;
        }
        *sizes[axis] = params->size[axis];
    }
    return TIML_OK;
}

/* A negative index counts from the end, and one outside the axis moves to its edge. */
static int64_t resolved(int64_t index, int64_t size, int64_t step)
{
    const int64_t lowest = step < 0 ? -1 : 0, highest = size + lowest;
    if (index < 0) index += size;
    return index < lowest ? lowest : index > highest ? highest : index;
}

CALCULATOR(slice)
{
    timl_slice_params *params = &layer->slice_params;
    const int64_t rank = layer->input.rank, step = params->step;
    const int64_t axis = params->axis < 0 ? params->axis + rank + 1 : params->axis;
    if (step == 0) return TIML_BAD_SETTING;
    if (axis < 1 || axis > rank) return TIML_BAD_RANK;

    int64_t sizes[3];
    timl_shape_to_sizes(layer->input, sizes);
    const int64_t start = resolved(params->start, sizes[axis - 1], step);
    const int64_t stop = resolved(params->stop, sizes[axis - 1], step);
    if (step > 0 ? stop <= start : stop >= start) return TIML_SHAPE_MISMATCH;
    sizes[axis - 1] = (stop - start - (step > 0 ? 1 : -1)) / step + 1;
    *params = (timl_slice_params){.start = start, .stop = stop, .step = step, .axis = axis};
    layer->output = timl_shape_from_sizes(rank, sizes);
    return TIML_OK;
}

CALCULATOR(pad)
{
    const timl_pad_params *params = &layer->pad_params;
    int64_t sizes[3];
    timl_shape_to_sizes(layer->input, sizes);
    for (int axis = 0; axis < layer->input.rank; axis++) {
        const int64_t before = params->before[axis], after = params->after[axis];
        if (params->mode == TIML_REFLECT && (before >= sizes[axis] || after >= sizes[axis]))
            return TIML_WINDOW_TOO_LARGE;
        sizes[axis] = size_add(sizes[axis], size_add(before, after));
    }
    layer->output = timl_shape_from_sizes(layer->input.rank, sizes);
    return TIML_OK;
}

CALCULATOR(arg_max)
{
    const int64_t rank = layer->input.rank, given = layer->arg_max_params.axis;
    const int64_t channels = rank == TIML_RANK_SEQUENCE ? 2 : 1;
    const int64_t axis = given == 0 ? channels : given < 0 ? given + rank + 1 : given;
    if (axis < 1 || axis > rank) return TIML_BAD_RANK;

    int64_t sizes[3];
    timl_shape_to_sizes(layer->input, sizes);
    if (sizes[axis - 1] > 1 << 24) return TIML_SHAPE_MISMATCH; /* a float32 could not hold each index */
    sizes[axis - 1] = 1;
    layer->arg_max_params.axis = axis;
    layer->output = timl_shape_from_sizes(rank, sizes);
    return TIML_OK;
}

CALCULATOR(past)
{
    if (layer->input.rank == TIML_RANK_VECTOR) return TIML_BAD_RANK;
    layer->output.row = size_add(layer->input.row, layer->past_params.steps);
    return TIML_OK;
}
