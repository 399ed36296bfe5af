/* Makes the calls that the file "calls" lists, and writes what they give to "results". */
#include "model.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    INPUT,
    TARGET,
    RUN,
    OUTPUT,
    TRAIN,
    RESET,
    INIT,
    LEARNED,
    RESTORE,
    STACK,
    VALUES,
    BEST,
    CLASS_NAME,
    SELFTEST,
    ROW,
    PICTURE
};

static int calls, results;
static int32_t deepest;

static void take(void *to, size_t size)
{
    if ((size_t)read(calls, to, size) != size) exit(2);
}

static void give(const void *from, size_t size)
{
    if ((size_t)write(results, from, size) != size) exit(3);
}

#ifdef __riscv
#define READ_SP "mv %0, sp"
#else
#define READ_SP "mov %0, sp"
#endif

#ifdef COUNTER
/* Paints the stack below this function's frame, and afterwards looks how much of the paint is gone. */
#define MEASURED(call) \
    do { \
        volatile uint32_t *top, *word; \
        __asm__ volatile(READ_SP : "=r"(top)); \
        for (word = top - 1024; word < top; word++) *word = 0xdeadbeef; \
        call; \
        for (word = top - 1024; word < top && *word == 0xdeadbeef;) word++; \
        if (4 * (top - word) > deepest) deepest = 4 * (top - word); \
    } while (0)
#else
#define MEASURED(call) call
#endif

/* It ends where a sanitizer's guard begins, and holds NaN at first. */
static char *new_arena(void)
{
    char *block = aligned_alloc(MODEL_ARENA_ALIGNMENT, MODEL_ARENA_BYTES);
    if (!block) exit(4);
    return memset(block, 0xff, MODEL_ARENA_BYTES);
}

static void give_number(int32_t number) { give(&number, sizeof number); }

int main(void)
{
    char *arena = new_arena();
    int32_t call[3];
#if defined(COUNTER) && defined(__arm__) && !defined(__ARM_FEATURE_UNALIGNED)
    *(volatile uint32_t *)0xe000ed14 |= 8; /* an unaligned access faults, as it does on a real M0+ */
#endif
    calls = open("calls", O_RDONLY);
    results = open("results", O_WRONLY | O_CREAT | O_TRUNC, 0600);
#ifndef COUNTER /* on a board it would be slow */
    if (model_selftest(arena)) return 5;
    memset(arena, 0xff, MODEL_ARENA_BYTES);
#endif
    MEASURED(model_init(arena));
    while (read(calls, call, sizeof call) == sizeof call) {
        const int number = (int)call[1];
        const size_t size = (size_t)call[2];
        if (call[0] == INPUT) take(model_input(arena, number), size);
        if (call[0] == RUN) MEASURED(model_run(arena));
        if (call[0] == OUTPUT) give(model_output(arena, number), size);
        if (call[0] == RESET) model_reset(arena);
        if (call[0] == INIT) model_init(arena);
        if (call[0] == STACK) give(&deepest, sizeof deepest);
        if (call[0] == BEST) give_number(model_best(arena, number));
        if (call[0] == SELFTEST) give_number(model_selftest(arena));
        for (int index = -1; call[0] == VALUES && index <= call[2]; index++) {
            const float value = model_value(arena, number, index);
            give(&value, sizeof value);
        }
#ifdef MODEL_CAMERA_ROWS
        if (call[0] == ROW) {
            char *pixels = malloc(MODEL_CAMERA_ROW_BYTES + 1); /* at an odd address */
            take(pixels + 1, MODEL_CAMERA_ROW_BYTES);
            MEASURED(model_put_row(arena, number, pixels + 1));
            free(pixels);
        }
        if (call[0] == PICTURE) give(model_input(arena, 0), MODEL_INPUT0_COUNT);
#endif
#ifdef MODEL_CLASS_COUNT
        if (call[0] == CLASS_NAME) {
            const char *name = model_class_name(number);
            give_number(name ? (int32_t)strlen(name) : -1);
            if (name) give(name, strlen(name));
        }
#endif
#ifdef MODEL_LEARNED_BYTES
        if (call[0] == TARGET) take(model_target(arena, number), size);
        if (call[0] == LEARNED) give(model_learned(arena), MODEL_LEARNED_BYTES);
        if (call[0] == TRAIN) {
            float lr, loss;
            take(&lr, sizeof lr);
            MEASURED(loss = model_train(arena, number, lr));
            give(&loss, sizeof loss);
        }
        if (call[0] == RESTORE) {
            char *stored = malloc(size + 1);
            take(stored + 1, size);
            const int32_t status = model_restore(arena, stored + 1);
            give(&status, sizeof status);
            free(stored);
        }
#endif
    }
    free(arena);
    close(results);
    return 0;
}
