/* A Linear layer whose int8 input follows a ReLU. It lists the terms that are not zero, and takes only those.
 *
 * Terms count from the zero point, which is -128, so the biases are as they were before it was folded in. A block of
 * eight outputs has two words for each term. In each half, the low byte is an even output's weight plus 128, and the
 * high byte the next one's weight. The layer is regular, so a sum fits 32 bits even where it counts 256 times. */
#include "bytes.h"
#include "output_runs.h"

enum { LISTED_OUTPUTS = 8 };
enum { LISTED_RUN = 4 * LISTED_OUTPUTS }; /* whose sums wait on the stack */

/* Two terms, and the offsets in a block of their first words and of their second. */
typedef struct {
    uint16_t terms[2], first[2], second[2];
} listed_pair;

/* Some blocks of outputs, whose sums all start from one value. */
typedef struct {
    const listed_pair *list, *list_end;
    uint32_t start;
    dim block_bytes;
    const int8_t *weights;
    uint32_t *sums, *sums_end;
} listed_job;

/* Returns the terms' sum. Terms of 0 fill up the last pair, of which there is at least one. */
NOINLINE uint32_t list_terms(const int8_t *x, dim count, listed_pair *list, listed_job *job)
{
    keep_this_call();
    enum { FIRST = 2, SECOND = 4, PAIR = sizeof *list / 2 }; /* in halves */
    uint16_t *const start = (uint16_t *)(void *)list, *to = start;
    uint32_t sum = 0, step = 1;
    for (const int8_t *from = x, *end = x + count; from != end;) {
        const uint32_t term = (uint32_t)(*from++ - INT8_MIN);
        if (!term) continue;
        const uint32_t offset = LISTED_OUTPUTS * (uint32_t)(from - x - 1);
        to[0] = (uint16_t)term;
        to[FIRST] = (uint16_t)offset;
        to[SECOND] = (uint16_t)(offset + 4);
        sum += term;
        to += step;
        step = PAIR - step;
    }
    for (; step != 1 || to == start; to += step, step = PAIR - step) to[0] = to[FIRST] = to[SECOND] = 0;
    job->list = list;
    job->list_end = (const listed_pair *)(void *)to;
    return sum;
}

#if HAS_ASSEMBLY
/* clang-format off */

#define FOUR_OUTPUTS(at, terms, a, b, c, d) \
    "ldrh.n r3, [r0, #" at "]\n ldrh.n r4, [r0, #" at " + 2]\n" terms "ldr r3, [r1, r3]\n ldr r4, [r1, r4]\n" \
    "pkhbt r5, r3, r4, lsl #16\n smlad " b ", r2, r5, " b "\n uxtb16 r5, r5\n smlad " a ", r2, r5, " a "\n" \
    "pkhtb r5, r4, r3, asr #16\n smlad " d ", r2, r5, " d "\n uxtb16 r5, r5\n smlad " c ", r2, r5, " c "\n"
#define LISTED_PAIR(at) \
    FOUR_OUTPUTS(at " + 4", "ldr.n r2, [r0, #" at "]\n", "r6", "r7", "r8", "r9") \
    FOUR_OUTPUTS(at " + 8", "", "r10", "r11", "r12", "lr")
#define ODD_FROM(even, odd) "sub " odd ", " even "\n asr " odd ", " odd ", #8\n"

/* r0 walks the list, r1 is a block's weights, and the sums are r6 to r12 and lr. A turn takes four pairs, of which the
 * first turn skips some. The stack has where that turn starts, and then the job. */
ASSEMBLY void sum_listed(MAYBE_UNUSED const listed_job *job)
{
    __asm__ volatile(
        "push {r4-r11, lr}\n ldm r0, {r1-r7}\n"
        "subs r0, r2, r1\n adds r0, #36\n mov r8, #48\n udiv r0, r0, r8\n mls r0, r0, r8, r2\n sub r9, r1, r0\n mov r1, r0\n"
        "adr r0, 2f\n adr r10, 3f\n sub r10, r0\n mul r10, r10, r9\n udiv r10, r10, r8\n add r0, r10\n adds r0, #1\n"
        "push {r0-r7}\n mov r1, r5\n"
        "1: ldr r3, [sp]\n ldr r0, [sp, #4]\n ldr r6, [sp, #12]\n"
        ".irp sum, r7, r8, r9, r10, r11, r12, lr\n mov \\sum, r6\n .endr\n"
        "bx r3\n"
        ".balign 4\n 2: .irp at, 0, 12, 24, 36\n" LISTED_PAIR("\\at") ".endr\n"
        "3: ldr r2, [sp, #8]\n adds r0, #48\n cmp r0, r2\n bne 2b\n"
        "ldr r0, [sp, #24]\n ldr r2, [sp, #28]\n ldr r3, [sp, #16]\n"
        ODD_FROM("r6", "r7") ODD_FROM("r8", "r9") ODD_FROM("r10", "r11") ODD_FROM("r12", "lr")
        "stm r0!, {r6-r12, lr}\n str r0, [sp, #24]\n add r1, r3\n cmp r0, r2\n blo 1b\n"
        "add sp, #32\n pop {r4-r11, pc}\n");
}

/* clang-format on */
#else
NOINLINE void sum_listed(const listed_job *job)
{
    keep_this_call();
    const int8_t *weights = job->weights;
    for (uint32_t *sums = job->sums; sums < job->sums_end; sums += LISTED_OUTPUTS, weights += job->block_bytes) {
        for (dim o = 0; o < LISTED_OUTPUTS; o++) sums[o] = o % 2 ? 0 : job->start;
        for (const listed_pair *pair = job->list; pair != job->list_end; pair++)
            for (dim i = 0; i < 2; i++)
                UNROLL for (int o = 0; o < LISTED_OUTPUTS; o++) {
                    const int8_t weight = weights[pair->first[i] + o];
                    sums[o] += (uint32_t)(pair->terms[i] * (o % 2 ? weight : (uint8_t)weight));
                }
    }
}
#endif

KERNEL(sparse_matvec)
{
    const timl_view *in = &op->input, *out = &op->output;
    const requantization r = REQUANTIZATION_OF(op, frame);
    const dim terms = in->channels, outputs = out->channels;
    uint32_t sums[LISTED_RUN];
    listed_job job;
    job.block_bytes = terms * LISTED_OUTPUTS;
    job.sums = sums;
    for (dim sample = 0; sample < frame->samples; sample++) {
        const int8_t *x = (const int8_t *)address(in, frame) + sample * in->sample_stride;
        int8_t *y = (int8_t *)address(out, frame) + sample * out->sample_stride;
        job.start = 0 - 128 * list_terms(x, terms, start_of(op->listed, frame), &job);
        for (dim first = 0; first < outputs; first += LISTED_RUN) {
            const dim count = min(outputs - first, LISTED_RUN);
            job.weights = (const int8_t *)start_of(op->weights, frame) + first * terms;
            job.sums_end = sums + count;
            sum_listed(&job);
            store_run(&r, first, count, sums, y + first);
        }
        if (has_limits(&r)) apply_limits(&r, y, outputs);
    }
}
