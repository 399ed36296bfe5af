/* The LSTM. Gates are i, f, g, o and peepholes i, f, o; with CIFG neither has an i. */

#include "sequence.cl"

typedef struct {
    int cifg, function;
    float clip;
} cell_settings;

INLINE float peep(map peephole, int at, float cell) { return present(peephole) ? load(peephole, at) * cell : 0.0f; }

/* Where unit `c` finds its forget gate. The later gates follow at steps of `units`. */
INLINE int forget_gate(cell_settings s, int units, int c) { return s.cifg != 0 ? c : c + units; }

/* From the inputs of unit `c`'s gates and its cell: its new cell, and its output. */
INLINE float2 advance(cell_settings s, map peephole, int units, int c, float4 gates, float before)
{
    const int forget = forget_gate(s, units, c);
    const float f = sigmoid(gates.y + peep(peephole, forget, before));
    const float i = s.cifg != 0 ? 1.0f - f : sigmoid(gates.x + peep(peephole, c, before));
    const float unclipped = f * before + i * activate(s.function, gates.z, 0.0f), cell = limit(unclipped, -s.clip, s.clip);
    return (float2)(cell, sigmoid(gates.w + peep(peephole, forget + units, cell)) * activate(s.function, cell, 0.0f));
}

/* One step, after its matrix products. A work-item takes one unit of one sample. */
kernel void lstm_cell(const int samples, const int units, const cell_settings s, ARRAY(peephole), MAP(gates),
                      MAP(previous_cell), MAP(cell), MAP(output))
{
    const int item = get_global_id(0), sample = item / units, c = item % units;
    if (sample >= samples) return;
    const map gates = MAP_OF(gates), previous = MAP_OF(previous_cell), cell = MAP_OF(cell), output = MAP_OF(output);
    const int first = sample * gates.sample_stride, forget = first + forget_gate(s, units, c);
    const float4 inputs =
        (float4)(load(gates, first + c), load(gates, forget), load(gates, forget + units), load(gates, forget + 2 * units));
    const float2 next =
        advance(s, ARRAY_OF(peephole), units, c, inputs, load(previous, sample * previous.sample_stride + c));
    store(cell, sample * cell.sample_stride + c, next.x);
    store(output, sample * output.sample_stride + c, next.y);
}

/* A whole sequence. A work-group takes one sample, and keeps its state in local memory. The cols of `input`,
 * `shift` and `sequence` are the steps. Where `shift` already has the input's product, `features` is 0.
 * The input, the sequence and the states all lie in `arena`. */
kernel void lstm_sequence(const int steps, const int features, const int units, const int outputs, const cell_settings s,
                          const float bound, ARRAY(peephole), ARRAY(input_weights), MAP(shift), ARRAY(recurrent_weights),
                          ARRAY(projection), ARRAY(projection_bias), storage arena, const map_argument input_argument,
                          const map_argument sequence_argument, const state_argument first_output,
                          const state_argument first_cell, const state_argument last_output, const state_argument last_cell,
                          BOARD(board))
{
    const int sample = get_group_id(0), gate_count = (s.cifg != 0 ? 3 : 4) * units;
    const map input = map_of(arena, input_argument), shift = MAP_OF(shift), sequence = map_of(arena, sequence_argument);
    const bool projects = present(ARRAY_OF(projection));
    row_of_floats board = BOARD_OF(board), x = BOARD_PAST(board, get_local_size(0)), gates = x + padded(features);
    row_of_floats cell = gates + padded(gate_count), output = cell + padded(units), hidden = output + padded(outputs);

    EACH(i, outputs) AT(output, i) = load_or(state_of(arena, first_output, sample), i, 0.0f);
    EACH(i, units) AT(cell, i) = load_or(state_of(arena, first_cell, sample), i, 0.0f);
    for (int step = 0; step < steps; step++) {
        EACH(i, features) AT(x, i) = load(input, offset_in(input, sample, 0, step, i));
        EACH(i, gate_count) AT(gates, i) = load(shift, offset_in(shift, sample, 0, step, i));
        barrier(CLK_LOCAL_MEM_FENCE);
        add_product(gates, features > 0 ? gate_count : 0, ARRAY_OF(input_weights), x, features, board);
        add_product(gates, gate_count, ARRAY_OF(recurrent_weights), output, outputs, board);
        EACH(c, units) {
            row_of_floats forget = gates + forget_gate(s, units, c);
            const float4 inputs = (float4)(AT(gates, c), AT(forget, 0), AT(forget, units), AT(forget, 2 * units));
            const float2 next = advance(s, ARRAY_OF(peephole), units, c, inputs, AT(cell, c));
            AT(cell, c) = next.x;
            AT(hidden, c) = next.y;
        }
        EACH(i, outputs) AT(output, i) = projects ? load(ARRAY_OF(projection_bias), i) : AT(hidden, i);
        barrier(CLK_LOCAL_MEM_FENCE);
        add_product(output, projects ? outputs : 0, ARRAY_OF(projection), hidden, units, board);
        EACH(i, outputs) {
            AT(output, i) = limit(AT(output, i), -bound, bound);
            if (present(sequence)) store(sequence, offset_in(sequence, sample, 0, step, i), AT(output, i));
        }
    }
    EACH(i, outputs) store(state_of(arena, last_output, sample), i, AT(output, i));
    EACH(i, units) store(state_of(arena, last_cell, sample), i, AT(cell, i));
}
