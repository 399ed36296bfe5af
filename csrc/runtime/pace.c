#include "runtime/pace.h"

#include <math.h>

#include "runtime/cpu.h"

enum { TEAM, ALONE };

/* A trial's first runs wake the threads and fill their caches. Both trials come again after each period. */
enum { TRIAL_RUNS = 8, PERIOD_RUNS = 1024 };

/* A longer run gains from its team whatever that costs to start. */
static const double SHORT_SECONDS = 200e-6;

void timl_replay_paced(timl_pace *pace, const timl_isa *isa, const timl_int *program, timl_int words, int shards,
                       int threads, timl_run *run)
{
    if (shards == 1 || threads == 1 || run->seconds) {
        timl_replay(isa, program, words, shards, threads, run);
        return;
    }
    if (pace->runs == PERIOD_RUNS || pace->samples != run->samples || pace->threads != threads)
        *pace = (timl_pace){run->samples, threads, 0, {INFINITY, INFINITY}};
    const int trial = pace->runs++ / TRIAL_RUNS;
    if (trial == TEAM || (trial == ALONE && pace->shortest[TEAM] < SHORT_SECONDS)) {
        const double start = timl_now();
        timl_replay(isa, program, words, shards, trial == TEAM ? threads : 1, run);
        if (!run->stopped) pace->shortest[trial] = fmin(pace->shortest[trial], timl_now() - start);
        return;
    }
    timl_replay(isa, program, words, shards, pace->shortest[ALONE] < pace->shortest[TEAM] ? 1 : threads, run);
}
