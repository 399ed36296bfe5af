/* The GRU. x is the input's product, in `gates`, and h the previous output's:
 *
 *   r = sigmoid(x_r + h_r)    z = sigmoid(x_z + h_z)    n = tanh(x_n + r * h_n)    output = n + z * (previous - n)
 *
 * Without `reset_after`, h_n is the product of r * previous, and is not scaled again. */

#include "sequence.cl"

INLINE float next_output(bool reset_after, float r, float z, float x_n, float h_n, float previous)
{
    const float n = tanh(x_n + (reset_after ? r : 1.0f) * h_n);
    return n + z * (previous - n);
}

/* The vector of one sample. */
INLINE map vector_of(map m, int sample)
{
    m.offset += sample * m.sample_stride;
    return m;
}

/* The two halves of one step. A work-item takes one unit of one sample. The first leaves r and z in `gates`. */
kernel void gru_gates(const int samples, const int units, MAP(gates), MAP(recurrent), MAP(previous), MAP(reset_output))
{
    const int item = get_global_id(0), sample = item / units, c = item % units;
    if (sample >= samples) return;
    const map x = vector_of(MAP_OF(gates), sample), h = vector_of(MAP_OF(recurrent), sample);
    const map reset_output = vector_of(MAP_OF(reset_output), sample);
    const float r = sigmoid(load(x, c) + load(h, c));
    store(x, c, r);
    store(x, units + c, sigmoid(load(x, units + c) + load(h, units + c)));
    if (present(reset_output)) store(reset_output, c, r * load(vector_of(MAP_OF(previous), sample), c));
}

kernel void gru_cell(const int samples, const int units, const flag reset_after, MAP(gates), MAP(candidate), MAP(previous),
                     MAP(output))
{
    const int item = get_global_id(0), sample = item / units, c = item % units;
    if (sample >= samples) return;
    const map x = vector_of(MAP_OF(gates), sample);
    const float h_n = load(vector_of(MAP_OF(candidate), sample), c), previous = load(vector_of(MAP_OF(previous), sample), c);
    store(vector_of(MAP_OF(output), sample), c,
          next_output(reset_after, load(x, c), load(x, units + c), load(x, 2 * units + c), h_n, previous));
}

/* A whole sequence, with its arguments as in lstm_sequence. A product starts at a panel, so `late`, which is that of
 * r * previous, also has up to 15 of the rows before n's. */
kernel void gru_sequence(const int steps, const int features, const int outputs, const flag reset_after,
                         ARRAY(input_weights), MAP(shift), ARRAY(recurrent_weights), ARRAY(recurrent_bias),
                         storage arena, const map_argument input_argument, const map_argument sequence_argument,
                         const state_argument first_output, const state_argument last_output, BOARD(board))
{
    const int sample = get_group_id(0), gate_count = 3 * outputs, first_late = 2 * outputs / 16 * 16;
    const int late_count = reset_after ? 0 : gate_count - first_late;
    const map input = map_of(arena, input_argument), shift = MAP_OF(shift), sequence = map_of(arena, sequence_argument);
    map late_weights = ARRAY_OF(recurrent_weights);
    late_weights.offset += first_late * outputs;
    row_of_floats board = BOARD_OF(board), x = BOARD_PAST(board, get_local_size(0)), gates = x + padded(features);
    row_of_floats early = gates + padded(gate_count), output = early + padded(gate_count);
    row_of_floats reset_output = output + padded(outputs), late = reset_output + padded(outputs);
    row_of_floats candidate = reset_after ? early + 2 * outputs : late + (2 * outputs - first_late);

    EACH(c, outputs) AT(output, c) = load_or(state_of(arena, first_output, sample), c, 0.0f);
    for (int step = 0; step < steps; step++) {
        EACH(i, features) AT(x, i) = load(input, offset_in(input, sample, 0, step, i));
        EACH(i, gate_count) {
            AT(gates, i) = load(shift, offset_in(shift, sample, 0, step, i));
            AT(early, i) = load(ARRAY_OF(recurrent_bias), i);
        }
        EACH(i, late_count) AT(late, i) = load(ARRAY_OF(recurrent_bias), first_late + i);
        barrier(CLK_LOCAL_MEM_FENCE);
        add_product(gates, features > 0 ? gate_count : 0, ARRAY_OF(input_weights), x, features, board);
        add_product(early, reset_after ? gate_count : 2 * outputs, ARRAY_OF(recurrent_weights), output, outputs, board);
        EACH(c, outputs) {
            AT(gates, c) = sigmoid(AT(gates, c) + AT(early, c));
            AT(reset_output, c) = AT(gates, c) * AT(output, c);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        add_product(late, late_count, late_weights, reset_output, outputs, board);
        EACH(c, outputs) {
            const float z = sigmoid(AT(gates, outputs + c) + AT(early, outputs + c));
            AT(output, c) =
                next_output(reset_after, AT(gates, c), z, AT(gates, 2 * outputs + c), AT(candidate, c), AT(output, c));
            if (present(sequence)) store(sequence, offset_in(sequence, sample, 0, step, c), AT(output, c));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    EACH(c, outputs) store(state_of(arena, last_output, sample), c, AT(output, c));
}
