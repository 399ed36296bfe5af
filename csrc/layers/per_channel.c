/* The kinds that keep their input's shape, and store at most a few values a channel. */
#include "kinds.h"

KEEPS_SHAPE(dropout)
KEEPS_SHAPE(softmax)
KEEPS_SHAPE(clip)

CALCULATOR(nonlinear)
{
    if (layer->nonlinear_params.function == TIML_PRELU)
        layer->learned_count = layer->input.channel;
    return TIML_OK;
}

CALCULATOR(norm)
{
    const timl_norm_params *params = &layer->norm_params;
    if (!is_dimension(params->size) || params->size % 2 == 0)
        return TIML_BAD_SETTING;
    const bool needs_image = params->region != TIML_CROSS_MAP;
    return needs_image && layer->input.rank != TIML_RANK_IMAGE ? TIML_BAD_RANK : TIML_OK;
}

CALCULATOR(batch_norm)
{
    layer->learned_count = 2 * layer->input.channel; /* weight and bias */
    layer->fixed_count = 2 * layer->input.channel;   /* running mean and variance */
    return TIML_OK;
}

CALCULATOR(scale)
{
    layer->learned_count = (1 + layer->scale_params.bias) * layer->input.channel;
    return TIML_OK;
}

CALCULATOR(layer_norm)
{
    layer->learned_count = 2 * layer->input.channel;
    return TIML_OK;
}

CALCULATOR(group_norm)
{
    const int64_t groups = layer->group_norm_params.groups;
    if (!is_dimension(groups))
        return TIML_BAD_SETTING;
    layer->learned_count = 2 * layer->input.channel;
    return layer->input.channel % groups == 0 ? TIML_OK : TIML_BAD_GROUPS;
}
