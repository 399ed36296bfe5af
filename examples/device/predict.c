/* Firmware that classifies pictures. The file "pictures" on the host stands in for a camera. */
#include "model.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static model_arena arena;

int main(void)
{
    const int camera = open("pictures", O_RDONLY);
    model_init(arena);
    while (read(camera, model_input(arena, 0), MODEL_INPUT0_COUNT) == MODEL_INPUT0_COUNT) {
        model_run(arena);
        const int8_t *scores = model_output(arena, 0);
        for (int i = 0; i < MODEL_OUTPUT0_COUNT; i++) printf("%d ", scores[i]);
        printf("\n");
    }
    return camera < 0;
}
