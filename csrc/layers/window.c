/* Where a sliding window fits, for Conv and Pooling. */
#include "kinds.h"

static bool is_padding(int64_t size)
{
    return size == 0 || is_dimension(size);
}

/* Every operand is below 2^31, so nothing here can overflow. */
static timl_status slide_along(timl_sliding *window, int axis, bool round_up, int64_t size, int64_t *places)
{
    const int64_t stride = window->stride[axis];
    int64_t *before = &window->padding[axis], *after = &window->padding[axis + 2];
    if (!is_dimension(window->kernel[axis]) || !is_dimension(stride) || !is_dimension(window->dilation[axis]) ||
        !is_padding(*before) || !is_padding(*after))
        return TIML_BAD_SETTING;

    const int64_t span = (window->kernel[axis] - 1) * window->dilation[axis] + 1;
    if (window->same) {
        const int64_t missing = (size - 1) / stride * stride + span - size;
        const int64_t total = missing > 0 ? missing : 0;
        *before = total / 2;
        *after = total - *before;
    }
    const int64_t padded = *before + size + *after;
    if (!is_dimension(padded))
        return TIML_TOO_LARGE;
    const int64_t travel = padded - span + (round_up ? stride - 1 : 0);
    if (travel < 0)
        return TIML_WINDOW_TOO_LARGE;

    *places = travel / stride + 1;
    /* Rounding up never adds a window that starts beyond the input. */
    if (round_up && (*places - 1) * stride >= *before + size)
        --*places;
    return TIML_OK;
}

timl_status timl_window_slide(timl_sliding *window, bool round_up, timl_shape input, timl_shape *output)
{
    if (input.rank == TIML_RANK_VECTOR)
        return TIML_BAD_RANK;
    const timl_status status = slide_along(window, 0, round_up, input.row, &output->row);
    return status != TIML_OK ? status : slide_along(window, 1, round_up, input.col, &output->col);
}
