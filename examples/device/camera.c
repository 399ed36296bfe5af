/* Firmware that looks through a camera. The file "frames" on the host stands in for its rows. */
#include "model.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static model_arena arena;
static uint8_t pixels[MODEL_CAMERA_ROW_BYTES];

static int take_frame(int camera)
{
    for (int row = 0; row < MODEL_CAMERA_ROWS; row++) {
        if (read(camera, pixels, sizeof pixels) != sizeof pixels) return 0;
        model_put_row(arena, row, pixels);
    }
    return 1;
}

int main(void)
{
    const int camera = open("frames", O_RDONLY);
    if (model_selftest(arena)) return 1;
    model_init(arena);
    while (take_frame(camera)) {
        model_run(arena);
        const int8_t *scores = model_output(arena, 0);
        printf("%s,%d,%d\n", model_class_name(model_best(arena, 0)), scores[0], scores[1]);
    }
    return camera < 0;
}
