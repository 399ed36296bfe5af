/* Firmware that scores a machine's vibration. The file "counts" on the host stands in for an accelerometer. */
#include "model.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { WINDOW_BYTES = MODEL_INPUT0_COUNT * sizeof(int16_t) };

static model_arena arena;

int main(void)
{
    const int sensor = open("counts", O_RDONLY);
    if (model_selftest(arena)) return 1;
    model_init(arena);
    while (read(sensor, model_input(arena, 0), WINDOW_BYTES) == WINDOW_BYTES) {
        model_run(arena);
        printf("%.9g\n", (double)model_value(arena, 0, 0));
    }
    return sensor < 0;
}
