/* Input: the cropped sample. As in TIML, the estimate always counts a mean image of the raw size. */
#include "kinds.h"

CALCULATOR(input)
{
    const timl_input_params *params = &layer->input_params;
    if (!is_shape(params->raw))
        return TIML_BAD_SETTING;
    if (params->crop[0] != 0 || params->crop[1] != 0) {
        if (!is_dimension(params->crop[0]) || !is_dimension(params->crop[1]))
            return TIML_BAD_SETTING;
        if (params->crop[0] > params->raw.row || params->crop[1] > params->raw.col)
            return TIML_WINDOW_TOO_LARGE;
        layer->output.row = params->crop[0];
        layer->output.col = params->crop[1];
    }
    layer->fixed_count = shape_count(params->raw);
    return TIML_OK;
}
