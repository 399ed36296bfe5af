/* Pooling: a window over each channel, with nothing stored. */
#include "kinds.h"

CALCULATOR(pooling)
{
    timl_pooling_params *params = &layer->pooling_params;
    timl_sliding *window = &params->window;
    if (params->whole_map) {
        window->kernel[0] = window->stride[0] = layer->input.row;
        window->kernel[1] = window->stride[1] = layer->input.col;
    }
    /* A window wholly in the padding would have no value. */
    for (int side = 0; side < 4; side++)
        if (window->padding[side] >= window->kernel[side % 2])
            return TIML_BAD_SETTING;
    return timl_window_slide(window, params->ceil, layer->input, &layer->output);
}
