/* Replays programs from standard input on the NEON kernels, and sends their memory back. See neon_replay.py. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

/* Blocks follow it: the program, the formats, the losses, the order, and each base. */
typedef struct {
    int64_t bases, shards, threads, samples, first_sample, top, quantized, rule;
    uint64_t seed, step;
    double lr, weight_decay, beta1, beta2, eps;
} request;

/* Sent as its size and then its bytes. An empty one is NULL. */
typedef struct {
    int64_t bytes;
    void *data;
} block;

static void require(bool holds, const char *what)
{
    if (holds) return;
    fprintf(stderr, "neon_replay: cannot %s\n", what);
    exit(EXIT_FAILURE);
}

static block receive(void)
{
    block b = {0, NULL};
    require(fread(&b.bytes, sizeof b.bytes, 1, stdin) == 1, "read a size");
    if (b.bytes == 0) return b;
    b.data = aligned_alloc(64, (size_t)(b.bytes + 63) / 64 * 64);
    require(b.data && fread(b.data, (size_t)b.bytes, 1, stdin) == 1, "read a block");
    return b;
}

static void serve(const timl_isa *neon, const request *r)
{
    const block program = receive(), formats = receive(), losses = receive(), order = receive();
    block bases[r->bases];
    void *addresses[r->bases];
    for (int64_t i = 0; i < r->bases; i++) {
        bases[i] = receive();
        addresses[i] = bases[i].data;
    }
    timl_run run = {
        .samples = r->samples, .bases = addresses,
        .formats = formats.data, .losses = losses.data, .order = order.data, .quantized = r->quantized,
        .seed = r->seed, .step = r->step, .first_sample = r->first_sample, .top = r->top,
        .rule = r->rule, .lr = r->lr, .weight_decay = r->weight_decay, .beta1 = r->beta1, .beta2 = r->beta2, .eps = r->eps,
    };
    timl_replay(neon, program.data, program.bytes / 8, (int)r->shards, (int)r->threads, &run);

    fputc(run.stopped, stdout); /* with this, every reply has a byte */
    if (losses.data) fwrite(losses.data, (size_t)losses.bytes, 1, stdout);
    for (int64_t i = 0; i < r->bases; i++) {
        if (bases[i].data) fwrite(bases[i].data, (size_t)bases[i].bytes, 1, stdout);
        free(bases[i].data);
    }
    require(fflush(stdout) == 0, "reply");
    free(program.data);
    free(formats.data);
    free(losses.data);
    free(order.data);
}

int main(void)
{
    const timl_isa *neon = timl_isas;
    while (neon->name && strcmp(neon->name, "neon")) neon++;
    require(neon->name && timl_isa_runs_here(neon), "run the NEON kernels");
    for (request r; fread(&r, sizeof r, 1, stdin) == 1;) serve(neon, &r);
    return EXIT_SUCCESS;
}
