/* Input: the padded and cropped sample. As in TIML, the estimate always counts a mean image of the raw size. */
#include "kinds.h"

CALCULATOR(input)
{
    const timl_input_params *params = &layer->input_params;
    if (!is_shape(params->raw))
        return TIML_BAD_SETTING;
    layer->output.row = size_add(params->raw.row, size_add(params->padding[0], params->padding[2]));
    layer->output.col = size_add(params->raw.col, size_add(params->padding[1], params->padding[3]));
    if (params->crop[0] != 0 || params->crop[1] != 0) {
        if (!is_dimension(params->crop[0]) || !is_dimension(params->crop[1]))
            return TIML_BAD_SETTING;
        if (params->crop[0] > layer->output.row || params->crop[1] > layer->output.col)
            return TIML_WINDOW_TOO_LARGE;
        layer->output.row = params->crop[0];
        layer->output.col = params->crop[1];
    }
    layer->fixed_count = shape_count(params->raw);
    return TIML_OK;
}
