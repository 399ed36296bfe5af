/* Runs an exported model on one sample at a time. INPUT_BYTES, TARGET_BYTES and OUTPUT_BYTES list its ports' sizes.
 * Unicorn calls these functions one by one. On QEMU's board, which has a COUNTER, main does. */
#include "model.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))

static model_arena arena;
static const int input_bytes[] = {INPUT_BYTES}, output_bytes[] = {OUTPUT_BYTES};
char given[GIVEN_BYTES], taken[TAKEN_BYTES];
float loss;

void start(void) { model_init(arena); }

void give(void)
{
#ifndef MODEL_CAMERA_ROWS
    const char *from = given;
    for (int i = 0; i < COUNT(input_bytes); from += input_bytes[i++])
        memcpy(model_input(arena, i), from, input_bytes[i]);
#endif
#ifdef TARGET_BYTES
    static const int target_bytes[] = {TARGET_BYTES};
    for (int i = 0; i < COUNT(target_bytes); from += target_bytes[i++])
        memcpy(model_target(arena, i), from, target_bytes[i]);
#endif
}

#ifdef TARGET_BYTES
__attribute__((noinline)) void work(void) { loss = model_train(arena, SAMPLES, LEARNING_RATE); }

void take(void) { memcpy(taken, &loss, sizeof loss); }
#else
__attribute__((noinline)) void work(void)
{
#ifdef MODEL_CAMERA_ROWS
    for (int row = 0; row < MODEL_CAMERA_ROWS; row++) model_put_row(arena, row, given + row * MODEL_CAMERA_ROW_BYTES);
#endif
    model_run(arena);
}

void take(void)
{
    char *to = taken;
    for (int i = 0; i < COUNT(output_bytes); to += output_bytes[i++])
        memcpy(to, model_output(arena, i), output_bytes[i]);
}
#endif

#ifdef COUNTER
enum { PAINTED_WORDS = 4096, PAINT = 0x5a5aa5a5 };

/* For each sample of the file "given", writes the ticks, the stack's bytes and the outputs to the file "taken". */
int main(void)
{
    const volatile uint32_t *counter = (const volatile uint32_t *)COUNTER;
    const int samples = open("given", O_RDONLY), results = open("taken", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    start();
    while (read(samples, given, sizeof given) == sizeof given) {
        give();
        volatile uint32_t *stack;
        __asm__ volatile("mov %0, sp" : "=r"(stack));
        for (int i = 1; i <= PAINTED_WORDS; i++) stack[-i] = PAINT;
        const uint32_t before = *counter;
        work();
        const uint32_t ticks = *counter - before;
        int words = PAINTED_WORDS;
        while (words && stack[-words] == PAINT) words--;
        take();
        write(results, (uint32_t[]){ticks, 4 * words}, 8);
        write(results, taken, sizeof taken);
    }
    return close(results);
}
#endif
