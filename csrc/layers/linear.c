/* Linear: over a whole image or vector, or over each step of a sequence. */
#include "kinds.h"

CALCULATOR(linear)
{
    const timl_linear_params *params = &layer->linear_params;
    if (!is_dimension(params->channel))
        return TIML_BAD_SETTING;
    const bool per_step = layer->input.rank == TIML_RANK_SEQUENCE;
    const int64_t features = per_step ? layer->input.channel : shape_count(layer->input);
    if (!is_dimension(features))
        return TIML_TOO_LARGE;

    if (!per_step)
        layer->output = (timl_shape){.rank = TIML_RANK_VECTOR, .row = 1, .col = 1};
    layer->output.channel = params->channel;
    layer->learned_count = params->channel * (features + params->bias);
    return TIML_OK;
}
