/* Firmware that listens. The file "sound" on the host stands in for a microphone that gives 16-bit samples. */
#include "model.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static model_arena arena;

int main(void)
{
    const int microphone = open("sound", O_RDONLY), bytes = MODEL_INPUT0_COUNT * sizeof(int16_t);
    model_init(arena);
    for (long call = 0; read(microphone, model_input(arena, 0), bytes) == bytes; call++) {
        model_run(arena);
        if (call < MODEL_DELAY) continue;
        const int8_t *scores = model_output(arena, 0);
        for (int i = 0; i < MODEL_OUTPUT0_COUNT; i++) printf("%d ", scores[i]);
        printf("\n");
    }
    return microphone < 0;
}
