/* Conv and ConvTranspose: each output channel has a kernel over its group's input channels. */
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

CALCULATOR(conv_transpose)
{
    const timl_conv_transpose_params *params = &layer->conv_transpose_params;
    const timl_sliding *window = &params->window;
    if (!is_dimension(params->channel) || !is_dimension(params->groups))
        return TIML_BAD_SETTING;
    if (layer->input.rank == TIML_RANK_VECTOR)
        return TIML_BAD_RANK;
    if (layer->input.channel % params->groups != 0 || params->channel % params->groups != 0)
        return TIML_BAD_GROUPS;

    int64_t *sizes[2] = {&layer->output.row, &layer->output.col};
    for (int axis = 0; axis < 2; axis++) {
        const int64_t travel = size_multiply(*sizes[axis] - 1, window->stride[axis]);
        const int64_t reach = size_multiply(window->kernel[axis] - 1, window->dilation[axis]);
        const int64_t whole = size_add(size_add(travel, reach), size_add(params->output_padding[axis], 1));
        if (!is_dimension(whole))
            return TIML_TOO_LARGE;
        *sizes[axis] = whole - window->padding[axis] - window->padding[axis + 2];
        if (*sizes[axis] < 1)
            return TIML_WINDOW_TOO_LARGE;
    }
    const int64_t fan_in = size_multiply(window->kernel[0] * window->kernel[1], layer->input.channel / params->groups);
    layer->output.channel = params->channel;
    layer->learned_count = size_multiply(params->channel, size_add(fan_in, params->bias));
    return TIML_OK;
}
