/* Runs an exported model once on an emulated board, and prints the timer's ticks and the outputs. */
#include "model.h"

#include <stdio.h>

static model_arena arena;

int main(void)
{
    const volatile uint32_t *counter = (const volatile uint32_t *)COUNTER;
    model_init(arena);
    int8_t *input = model_input(arena, 0);
    for (uint32_t i = 0; i < MODEL_INPUT0_COUNT; i++) input[i] = (int8_t)(i * 2654435761u >> 24);
    const uint32_t before = *counter;
    model_run(arena);
    printf("%lu", (unsigned long)(*counter - before));
    for (int i = 0; i < MODEL_OUTPUT0_COUNT; i++) printf(" %d", ((const uint8_t *)model_output(arena, 0))[i]);
    return 0;
}
