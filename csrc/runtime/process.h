/* What this process lets OpenMP do. OpenMP itself would hang, or end the process, rather than say. */
#ifndef TIML_PROCESS_H
#define TIML_PROCESS_H

#include <stdbool.h>

#ifdef _OPENMP
/* Whether a team might wait for ever on threads that a fork has left behind. */
bool timl_forked_under_openmp(void);

/* The largest team, up to `threads`, that this thread can start. The caller must then start it. */
int timl_affordable_team(int threads);
#endif

/* The CPUs among which OpenMP binds a team, or 0 where it binds nothing. */
int timl_bound_cpus(void);

#endif
