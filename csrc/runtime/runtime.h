/* Replays a program: a flat array of steps, each an op or a loop over the steps that follow it. */
#ifndef TIML_RUNTIME_H
#define TIML_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>

#include "ops.h"

#define TIML_MOST_THREADS 256

/* How the values of one of the caller's arrays lie. Strides count bytes. */
typedef struct {
    timl_element element;
    timl_int element_size;
    timl_flag swapped; /* the other byte order */
    timl_int sample_stride, row_stride, col_stride, channel_stride;
} timl_format;

/* One loss: the caller sets the factor on it and on its gradient, and the run adds to the sums. */
typedef struct {
    double scale, sum, hits;
} timl_loss_sums;

/* What changes from one call to the next. */
typedef struct {
    timl_int samples;
    void *const *bases;         /* the caller's arrays, the arena, the weights and the optimiser's state */
    const timl_format *formats; /* by base, for the arrays that the caller lends to be read */
    const int64_t *order;       /* which samples of those arrays to take; NULL for the first ones */
    bool quantized;             /* the samples are integers already */

    uint64_t seed, step;
    timl_int first_sample; /* of this rank, in the global batch */

    timl_loss_sums *losses;
    timl_int top;

    timl_rule rule;
    double lr, weight_decay, beta1, beta2, eps;

    double *seconds; /* when profiling: a sum for each word of the program, kept at each step's first */

    _Atomic bool stopped; /* a loss was not finite, or a sample was refused, and nothing after that ran */
} timl_run;

/* What a kernel is told. It does shard `shard` of `shards`, and neither allocates nor starts threads. */
typedef struct {
    timl_run *run;
    timl_int strand, first_sample, samples, time;
    timl_int shard, shards;
    timl_int first_row, end_row; /* in a band, the rows of its one sample that the op makes now; else both 0 */
} timl_frame;

typedef void (*timl_kernel)(const void *op, const timl_frame *frame);

/* A part loop is a slice loop of one strand, whose slices are all full but the last. */
enum { TIML_SLICE_LOOP = -1, TIML_TIME_LOOP = -2, TIML_BAND = -3, TIML_PART_LOOP = -4 };

/* An op's arguments, a timl_loop and its body, or a timl_band and one op follow this header. */
typedef struct {
    timl_int kind;   /* an index into timl_op_tables, or a loop */
    timl_int words;  /* the whole step's length */
    timl_int shards; /* of an op; of a time loop, the most that its ops have; of a slice loop, the threads in each strand */
} timl_step;

typedef struct {
    timl_int count; /* the most samples in a slice, or the number of time steps */
    timl_int strands; /* slices that run side by side */
} timl_loop;

/* At turn t of a time loop, the op makes `count` rows from first + t * count on, as far as they are among its `total`. */
typedef struct {
    timl_int first, count, total;
} timl_band;

typedef struct {
    const char *name, *type;
} timl_field;

typedef struct {
    const char *name;
    const timl_field *fields; /* ends in a NULL name */
} timl_table;

/* Each ends in a NULL name. An enum's fields are its values, which have no type. */
extern const timl_table timl_group_tables[], timl_op_tables[], timl_exported_op_tables[], timl_params_tables[], timl_enum_tables[];

typedef struct {
    const char *name;
    int lanes, tile_vectors, tile_rows, widens_bytes;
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
