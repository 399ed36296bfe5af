/* LSTM: four gates (three with CIFG) over the input and the previous output. */
#include "kinds.h"

CALCULATOR(lstm)
{
    const timl_lstm_params *params = &layer->lstm_params;
    const int64_t cells = params->channel;
    const int64_t outputs = params->projection ? params->projection : cells;
    if (!is_dimension(cells) || !is_dimension(outputs))
        return TIML_BAD_SETTING;
    if (layer->input.rank != TIML_RANK_SEQUENCE)
        return TIML_BAD_RANK;
    const int64_t gates = params->cifg ? 3 : 4;
    if (!is_dimension(gates * cells))
        return TIML_TOO_LARGE;

    if (!params->sequence)
        layer->output = (timl_shape){.rank = TIML_RANK_VECTOR, .row = 1, .col = 1};
    layer->output.channel = outputs;

    const int64_t gate_values = size_multiply(gates * cells, layer->input.channel + outputs + 1);
    const int64_t peephole_values = params->peephole ? (gates - 1) * cells : 0;
    const int64_t projection_values = params->projection ? outputs * (cells + 1) : 0;
    layer->learned_count = size_add(gate_values, peephole_values + projection_values);
    return TIML_OK;
}
