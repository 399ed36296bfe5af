/* Connecting a layer of any kind, and the estimate's formulas. */
#include "kinds.h"

#define ENTRY(kind) timl_##kind##_calculate,
static timl_status (*const calculators[])(timl_layer *, const timl_shape *, size_t) = {TIML_LAYERS(ENTRY)};

timl_status timl_layer_connect(timl_layer *layer, const timl_shape *inputs, size_t count)
{
    if ((unsigned)layer->kind >= TIML_LAYER_KINDS || layer->max_batch_size < 1 || layer->element_size < 1)
        return TIML_BAD_SETTING;
    const bool is_input = layer->kind == TIML_LAYER_input;
    if (is_input != (count == 0))
        return TIML_BAD_INPUT_COUNT;
    for (size_t i = 0; i < count; i++)
        if (!is_shape(inputs[i]))
            return TIML_BAD_SETTING;

    layer->input = layer->output = is_input ? layer->input_params.raw : inputs[0];
    layer->learned_count = layer->fixed_count = 0;
    const timl_status status = calculators[layer->kind](layer, inputs, count);
    if (status != TIML_OK)
        return status;
    return is_shape(layer->output) ? timl_layer_estimate(layer) : TIML_TOO_LARGE;
}

timl_status timl_layer_estimate(timl_layer *layer)
{
    const int64_t element = layer->element_size;
    const int64_t maps = size_multiply(element, size_multiply(layer->max_batch_size, shape_count(layer->output)));
    const int64_t stored = size_multiply(element, size_add(layer->learned_count, layer->fixed_count));
    /* Checked whatever the flags say, so that thawing a layer cannot fail. */
    if (size_add(maps, stored) == SIZE_OVERFLOW)
        return TIML_TOO_LARGE;

    const int64_t weight_gradients = layer->trainable ? element * layer->learned_count : 0;
    layer->forward_memory = maps;
    layer->backward_memory = layer->kind == TIML_LAYER_input ? 0 : maps + weight_gradients;
    layer->params_memory = layer->shared ? 0 : stored;
    return TIML_OK;
}

timl_shape timl_shape_from_sizes(int64_t rank, const int64_t sizes[3])
{
    if (rank == TIML_RANK_IMAGE)
        return (timl_shape){.rank = rank, .channel = sizes[0], .row = sizes[1], .col = sizes[2]};
    if (rank == TIML_RANK_SEQUENCE)
        return (timl_shape){.rank = rank, .row = sizes[0], .col = 1, .channel = sizes[1]};
    return (timl_shape){.rank = rank, .row = 1, .col = 1, .channel = sizes[0]};
}

void timl_shape_to_sizes(timl_shape shape, int64_t sizes[3])
{
    const bool is_sequence = shape.rank == TIML_RANK_SEQUENCE;
    sizes[0] = is_sequence ? shape.row : shape.channel;
    sizes[1] = is_sequence ? shape.channel : shape.row;
    sizes[2] = shape.col;
}
