/* Firmware that trains a classifier, tests it, and stores what it has learned.
 * Files on the host stand in for a camera and for storage. Each record is an int32 label and a picture. */
#include "model.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

static model_arena arena;

/* Reads up to `most` records straight into the arena, and returns how many there were. */
static int take(int file, int32_t *labels, int most)
{
    char *pictures = model_input(arena, 0);
    int count = 0;
    for (; count < most && read(file, labels + count, sizeof *labels) > 0; count++)
        read(file, pictures + count * MODEL_INPUT0_COUNT, MODEL_INPUT0_COUNT);
    return count;
}

static float train_epoch(float lr)
{
    const int file = open("train", O_RDONLY);
    float sum = 0;
    int seen = 0;
    for (int count; (count = take(file, model_target(arena, 0), MODEL_MAX_BATCH_SIZE)); seen += count)
        sum += count * model_train(arena, count, lr);
    close(file);
    return sum / seen;
}

static void test(const char *when)
{
    const int file = open("test", O_RDONLY);
    int right = 0, seen = 0;
    for (int32_t label; take(file, &label, 1); seen++) {
        model_run(arena);
        const float *scores = model_output(arena, 0);
        int best = 0;
        for (int i = 1; i < MODEL_OUTPUT0_COUNT; i++)
            if (scores[i] > scores[best]) best = i;
        right += best == label;
    }
    close(file);
    printf("On the board, %s training: %.1f%% of %d right\n", when, 100.0 * right / seen, seen);
}

int main(void)
{
    model_init(arena);
    test("before");
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        const float loss = train_epoch(LR * (EPOCHS - epoch) / EPOCHS);
        printf("Epoch %d: loss %.4f\n", epoch + 1, (double)loss);
        if (!isfinite(loss)) return 1;
    }
    test("after");
    const int storage = open("learned", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    return write(storage, model_learned(arena), MODEL_LEARNED_BYTES) != MODEL_LEARNED_BYTES;
}
