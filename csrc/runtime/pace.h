/* Finds out whether a short program ends sooner on one thread than on its team.
 *
 * That depends on how far apart the cores are, and on whether the other threads have fallen asleep between calls.
 * No plan can know those. So now and then a few runs of each kind are timed. The results are the same either way. */
#ifndef TIML_PACE_H
#define TIML_PACE_H

#include "runtime/runtime.h"

/* One program's record, which starts as zeros. */
typedef struct {
    timl_int samples;
    int threads;
    int runs;           /* since its trials began */
    double shortest[2]; /* the seconds of a run on the team, and alone */
} timl_pace;

/* As `timl_replay`, on `threads` or on one. */
void timl_replay_paced(timl_pace *pace, const timl_isa *isa, const timl_int *program, timl_int words, int shards,
                       int threads, timl_run *run);

#endif
