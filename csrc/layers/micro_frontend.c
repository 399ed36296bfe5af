#include "kinds.h"

CALCULATOR(micro_frontend)
{
    const int64_t frame = 480, bands = 40, hop = layer->micro_frontend_params.hop;
    const timl_shape input = layer->input;
    if (input.rank == TIML_RANK_IMAGE) return TIML_BAD_RANK;
    if (hop < 1) return TIML_BAD_SETTING;

    const bool is_vector = input.rank == TIML_RANK_VECTOR;
    const int64_t samples = is_vector ? input.channel : input.row, channels = is_vector ? 1 : input.channel;
    if (samples < frame) return TIML_WINDOW_TOO_LARGE;
    const int64_t sizes[3] = {1 + (samples - frame) / hop, size_multiply(bands, channels)};
    layer->output = timl_shape_from_sizes(TIML_RANK_SEQUENCE, sizes);
    return TIML_OK;
}
