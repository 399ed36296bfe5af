/* The front ends: some features for each frame of each channel of a signal. */
#include "kinds.h"

static timl_status cut_into_frames(timl_layer *layer, int64_t frame, int64_t hop, int64_t features)
{
    if (!is_dimension(frame) || !is_dimension(hop) || !is_dimension(features)) return TIML_BAD_SETTING;
    if (layer->input.rank == TIML_RANK_IMAGE) return TIML_BAD_RANK;
    const bool is_vector = layer->input.rank == TIML_RANK_VECTOR;
    const int64_t samples = is_vector ? layer->input.channel : layer->input.row;
    if (samples < frame) return TIML_WINDOW_TOO_LARGE;

    layer->output.rank = TIML_RANK_SEQUENCE;
    layer->output.row = 1 + (samples - frame) / hop;
    layer->output.channel = is_vector ? features : features * layer->input.channel;
    return TIML_OK;
}

CALCULATOR(spectrogram)
{
    const timl_spectrogram_params *params = &layer->spectrogram_params;
    return cut_into_frames(layer, params->frame, params->hop, params->features);
}

CALCULATOR(mel_spectrogram)
{
    const timl_mel_spectrogram_params *params = &layer->mel_spectrogram_params;
    return cut_into_frames(layer, params->frame, params->hop, params->features);
}

CALCULATOR(mfcc)
{
    const timl_mfcc_params *params = &layer->mfcc_params;
    return cut_into_frames(layer, params->frame, params->hop, params->features);
}
