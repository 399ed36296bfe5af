/* Reshape and Transpose: the same values in another shape. */
#include "kinds.h"

CALCULATOR(reshape)
{
    const timl_reshape_params *params = &layer->reshape_params;
    if (!is_rank(params->rank))
        return TIML_BAD_SETTING;

    int64_t sizes[3] = {1, 1, 1}, known = 1;
    int inferred = -1;
    for (int d = 0; d < params->rank; d++) {
        if (params->shape[d] == -1 && inferred < 0)
            inferred = d;
        else if (is_dimension(params->shape[d]))
            sizes[d] = params->shape[d];
        else
            return TIML_BAD_SETTING;
        known = size_multiply(known, sizes[d]);
    }
    const int64_t values = shape_count(layer->input);
    if (known == SIZE_OVERFLOW || values == SIZE_OVERFLOW)
        return TIML_TOO_LARGE;
    if (inferred < 0 ? values != known : values % known != 0)
        return TIML_SHAPE_MISMATCH;
    if (inferred >= 0)
        sizes[inferred] = values / known;
    layer->output = timl_shape_from_sizes(params->rank, sizes);
    return TIML_OK;
}

CALCULATOR(transpose)
{
    const timl_transpose_params *params = &layer->transpose_params;
    if (params->rank != layer->input.rank)
        return TIML_BAD_RANK;

    int64_t before[3], after[3] = {1, 1, 1};
    bool taken[3] = {false, false, false};
    timl_shape_to_sizes(layer->input, before);
    for (int d = 0; d < params->rank; d++) {
        const int64_t axis = params->axes[d];
        if (axis < 1 || axis > params->rank || taken[axis - 1])
            return TIML_BAD_SETTING;
        taken[axis - 1] = true;
        after[d] = before[axis - 1];
    }
    layer->output = timl_shape_from_sizes(params->rank, after);
    return TIML_OK;
}
