/* The kinds that keep their input's shape, and store at most a few values a channel. */
#include "kinds.h"

timl_status timl_nonlinear_calculate(timl_layer *layer)
{
    if (layer->nonlinear_params.function == TIML_FUNCTION_PRELU)
        layer->learned_count = layer->input.channel;
    return TIML_OK;
}

timl_status timl_norm_calculate(timl_layer *layer)
{
    const timl_norm_params *params = &layer->norm_params;
    if (!is_dimension(params->size) || params->size % 2 == 0)
        return TIML_BAD_SETTING;
    const bool needs_image = params->region != TIML_REGION_CROSS_MAP;
    return needs_image && layer->input.rank != TIML_RANK_IMAGE ? TIML_BAD_RANK : TIML_OK;
}

timl_status timl_batch_norm_calculate(timl_layer *layer)
{
    layer->learned_count = 2 * layer->input.channel; /* weight and bias */
    layer->fixed_count = 2 * layer->input.channel;   /* running mean and variance */
    return TIML_OK;
}

timl_status timl_scale_calculate(timl_layer *layer)
{
    layer->learned_count = (1 + layer->scale_params.bias) * layer->input.channel;
    return TIML_OK;
}
