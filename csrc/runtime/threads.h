/* Maps planned shards onto whatever threads there are.
 *
 * Work comes in rounds. Each member of a team takes its own shards of a round, then waits until every shard
 * is done, and meanwhile takes those that nobody has begun. So a thread that the system has put to sleep
 * delays the others only while it holds a shard. */
#ifndef TIML_THREADS_H
#define TIML_THREADS_H

#include <stdatomic.h>

#include "runtime/runtime.h"

/* A machine word, as 32-bit processors may have no wider atomics. Counts are compared so that they may wrap. */
typedef struct {
    _Alignas(64) atomic_ulong value;
} timl_counter;

/* One thread's place in a team. */
typedef struct {
    timl_counter *done;   /* shards finished, over all rounds */
    timl_counter *claims; /* for each shard, the last round in which it was taken */
    timl_int member, members;
    unsigned long round, due;
} timl_seat;

typedef void (*timl_task)(void *context, timl_int shard);

/* Every member calls this for every round, in the same order. */
void timl_round(timl_seat *seat, timl_int shards, timl_task task, void *context);

/* Calls `work` on up to `threads` threads, each with its seat and with denormals flushed.
 * No round may have more than `shards`. */
void timl_with_team(int shards, int threads, void (*work)(timl_seat *seat, void *context), void *context);

#endif
