/* Replays a program: a flat array of steps, each an op or a loop over the steps that follow it. */
#ifndef TIML_RUNTIME_H
#define TIML_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>

#include "ops.h"

#define TIML_MOST_THREADS 256

/* What changes from one call to the next. */
typedef struct {
    timl_int samples;
    void *const *bases; /* the arena, the weights, the optimiser's state and the caller's arrays */

    const char *input;
    timl_int input_type;
    timl_int input_strides[4]; /* bytes: sample, row, col, channel */
    const int64_t *order;      /* which of the input's samples to take; NULL for the first ones */

    uint64_t seed, step;
    timl_int first_sample; /* of this rank, in the global batch */
    timl_int top;
    double loss_scale;

    timl_int rule;
    double lr, weight_decay, beta1, beta2, eps;

    double *seconds; /* when profiling: a sum for each word of the program, kept at each step's first */

    double loss, correct;
    bool stopped; /* the loss was not finite, and nothing after it ran */
} timl_run;

/* What a kernel is told. It does shard `shard` of `shards`, and neither allocates nor starts threads. */
typedef struct {
    timl_run *run;
    timl_int strand, first_sample, samples, time;
    timl_int shard, shards;
} timl_frame;

typedef void (*timl_kernel)(const void *op, const timl_frame *frame);

enum { TIML_SLICE_LOOP = -1, TIML_TIME_LOOP = -2 };

/* An op's arguments, or a timl_loop and its body, follow this header. */
typedef struct {
    timl_int kind;   /* an index into timl_op_tables, or a loop */
    timl_int words;  /* the whole step's length */
    timl_int shards; /* of an op; of a time loop, the most that its ops have; of a slice loop, the threads in each strand */
} timl_step;

typedef struct {
    timl_int count; /* the most samples in a slice, or the number of time steps */
    timl_int strands; /* slices that run side by side */
} timl_loop;

typedef struct {
    const char *name, *type;
} timl_field;

typedef struct {
    const char *name;
    const timl_field *fields; /* ends in a NULL name */
} timl_table;

/* Both end in a NULL name. */
extern const timl_table timl_group_tables[], timl_op_tables[];

typedef struct {
    const char *name;
    int lanes, tile_vectors, tile_rows;
    const timl_kernel *kernels; /* NULL where this build lacks them */
    double (*fma_burst)(timl_int rounds);
} timl_isa;

/* From the plainest to the fastest; ends in a NULL name. */
extern const timl_isa timl_isas[];

bool timl_isa_runs_here(const timl_isa *isa);

/* The same program gives the same bits on any number of threads. No step has more than `shards`. */
void timl_replay(const timl_isa *isa, const timl_int *program, timl_int words, int shards, int threads, timl_run *run);

/* The most threads that a call from this thread may use now. */
int timl_thread_limit(void);

/* GFLOP/s of nothing but fused multiply-adds. */
double timl_fma_peak(const timl_isa *isa, int threads);

bool timl_is_sanitized(void);

#endif
