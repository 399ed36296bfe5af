/* Conv: each output channel has a kernel over its group's input channels. */
#include "kinds.h"

CALCULATOR(conv)
{
    timl_conv_params *params = &layer->conv_params;
    if (!is_dimension(params->channel) || !is_dimension(params->groups))
        return TIML_BAD_SETTING;
    const timl_status status = timl_window_slide(&params->window, false, layer->input, &layer->output);
    if (status != TIML_OK)
        return status;
    if (layer->input.channel % params->groups != 0 || params->channel % params->groups != 0)
        return TIML_BAD_GROUPS;

    const int64_t taps = params->window.kernel[0] * params->window.kernel[1];
    const int64_t fan_in = size_multiply(taps, layer->input.channel / params->groups);
    layer->output.channel = params->channel;
    layer->learned_count = size_multiply(params->channel, size_add(fan_in, params->bias));
    return TIML_OK;
}
