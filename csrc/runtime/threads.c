#define _POSIX_C_SOURCE 200809L
#include "runtime/threads.h"

#include <math.h>
#include <sched.h>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "runtime/cpu.h"
#include "runtime/process.h"

/* Pauses that a thread waits, a few microseconds before it takes others' shards, and more before it offers its core. */
enum { PATIENCE = 256, LONG_WAIT = 2048 };

static bool precedes(unsigned long count, unsigned long other) { return (long)(count - other) < 0; }

static bool claim(timl_seat *seat, timl_int shard)
{
    atomic_ulong *last = &seat->claims[shard].value;
    unsigned long seen = atomic_load_explicit(last, memory_order_relaxed);
    return precedes(seen, seat->round) && atomic_compare_exchange_strong(last, &seen, seat->round);
}

static void take_shards(timl_seat *seat, timl_int first, timl_int step, timl_int shards, timl_task task, void *context)
{
    for (timl_int shard = first; shard < shards; shard += step)
        if (claim(seat, shard)) {
            task(context, shard);
            atomic_fetch_add_explicit(&seat->done->value, 1, memory_order_release);
        }
}

void timl_round(timl_seat *seat, timl_int shards, timl_task task, void *context)
{
    if (seat->members == 1) {
        for (timl_int shard = 0; shard < shards; shard++) task(context, shard);
        return;
    }
    seat->round++;
    seat->due += shards;
    take_shards(seat, seat->member, seat->members, shards, task, context);
    for (long waited = 0; precedes(atomic_load_explicit(&seat->done->value, memory_order_acquire), seat->due);
         waited += waited < LONG_WAIT) {
        if (waited == PATIENCE)
            take_shards(seat, 0, 1, shards, task, context);
        else if (waited < LONG_WAIT)
            timl_pause();
        else
            sched_yield();
    }
}

int timl_thread_limit(void)
{
#ifdef _OPENMP
    return timl_forked_under_openmp() ? 1 : omp_get_max_threads();
#else
    return 1;
#endif
}

static void work_flushed(timl_seat seat, void (*work)(timl_seat *, void *), void *context)
{
    const uint64_t mode = timl_flush_denormals();
    work(&seat, context);
    timl_restore_float_mode(mode);
}

#ifdef _OPENMP
/* OpenMP spins at both ends of a region until every thread has come. When others want the cores, that can
 * cost a scheduler's time slice on each call. So a caller that keeps losing much time there halves its team
 * for a while, in proportion to the loss. */
static _Thread_local struct {
    int halvings, suspicion;
    double until;
} crowding;

static int uncrowded(int threads, double now)
{
    if (crowding.halvings && now > crowding.until) crowding.halvings--;
    return threads >> crowding.halvings;
}

static void note_wait(double waited, double worked, double now)
{
    const double noticeable = 5e-4, longest_rest = 1, rest_per_wait = 16;
    /* One late start may only be a sleeping core, or a process that was stopped. */
    const bool late = waited > noticeable && waited > worked / 2, again = late && crowding.suspicion;
    crowding.suspicion = late ? 8 : crowding.suspicion - (crowding.suspicion > 0);
    if (!again) return;
    crowding.halvings++;
    crowding.until = now + fmin(rest_per_wait * waited, longest_rest);
}
#endif

void timl_with_team(int shards, int threads, void (*work)(timl_seat *seat, void *context), void *context)
{
#ifdef _OPENMP
    if (timl_forked_under_openmp()) threads = 1;
    if (threads > 1) threads = uncrowded(threads, timl_now());
    if (threads > 1) threads = timl_affordable_team(threads);
    if (threads > 1) {
        const double start = timl_now();
        timl_counter done = {0}, claims[TIML_MOST_THREADS];
        for (int shard = 0; shard < shards; shard++) atomic_init(&claims[shard].value, 0);
        double worked = 0;
#pragma omp parallel num_threads(threads)
        {
            const timl_seat seat = {&done, claims, omp_get_thread_num(), omp_get_num_threads(), 0, 0};
            if (seat.member == 0) worked = -timl_now();
            work_flushed(seat, work, context);
            if (seat.member == 0) worked += timl_now();
        }
        const double end = timl_now();
        note_wait(end - start - worked, worked, end);
        return;
    }
#endif
    (void)shards, (void)threads;
    work_flushed((timl_seat){NULL, NULL, 0, 1, 0, 0}, work, context);
}

typedef struct {
    const timl_isa *isa;
    double gflops[TIML_MOST_THREADS];
} peak_trial;

static void burst(timl_seat *seat, void *context)
{
    peak_trial *trial = context;
    const double start = timl_now();
    const double flops = trial->isa->fma_burst(4000000);
    trial->gflops[seat->member] = 1e-9 * flops / (timl_now() - start);
}

double timl_fma_peak(const timl_isa *isa, int threads)
{
    double best = 0;
    for (int round = 0; round < 5; round++) {
        peak_trial trial = {isa, {0}};
        timl_with_team(0, threads, burst, &trial);
        double sum = 0;
        for (int thread = 0; thread < threads; thread++) sum += trial.gflops[thread];
        if (sum > best) best = sum;
    }
    return best;
}
