/* LSTM, GRU and RNN: gates over the input and the previous output. An LSTM has four, or three with CIFG. */
#include "kinds.h"

/* Inputs after the first are the first state: a vector of each of these widths. */
static bool are_first_states(const timl_shape *inputs, size_t count, const int64_t *widths, size_t parts)
{
    if (count > parts + 1)
        return false;
    for (size_t i = 1; i < count; i++)
        if (inputs[i].row != 1 || inputs[i].col != 1 || inputs[i].channel != widths[i - 1])
            return false;
    return true;
}

CALCULATOR(lstm)
{
    const timl_lstm_params *params = &layer->lstm_params;
    const int64_t cells = params->channel;
    const int64_t outputs = params->projection ? params->projection : cells;
    if (!is_dimension(cells) || !is_dimension(outputs))
        return TIML_BAD_SETTING;
    if (layer->input.rank != TIML_RANK_SEQUENCE)
        return TIML_BAD_RANK;
    if (!are_first_states(inputs, count, (int64_t[]){outputs, cells}, 2))
        return TIML_SHAPE_MISMATCH;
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

/* For a layer whose state is its output, and whose gates have two biases each. */
static timl_status calculate_gates(timl_layer *layer, const timl_shape *inputs, size_t count, int64_t units,
                                   int64_t gates, bool sequence)
{
    if (!is_dimension(units))
        return TIML_BAD_SETTING;
    if (layer->input.rank != TIML_RANK_SEQUENCE)
        return TIML_BAD_RANK;
    if (!are_first_states(inputs, count, &units, 1))
        return TIML_SHAPE_MISMATCH;
    if (!is_dimension(gates * units))
        return TIML_TOO_LARGE;

    if (!sequence)
        layer->output = (timl_shape){.rank = TIML_RANK_VECTOR, .row = 1, .col = 1};
    layer->output.channel = units;
    layer->learned_count = size_multiply(gates * units, layer->input.channel + units + 2);
    return TIML_OK;
}

CALCULATOR(gru)
{
    return calculate_gates(layer, inputs, count, layer->gru_params.channel, 3, layer->gru_params.sequence);
}

CALCULATOR(rnn)
{
    return calculate_gates(layer, inputs, count, layer->rnn_params.channel, 1, layer->rnn_params.sequence);
}

CALCULATOR(final_state)
{
    layer->output = (timl_shape){TIML_RANK_VECTOR, 1, 1, layer->final_state_params.channel};
    return TIML_OK;
}
