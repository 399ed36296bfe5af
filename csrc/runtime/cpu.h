/* The few things that the runtime needs from the processor and the clock. */
#ifndef TIML_CPU_H
#define TIML_CPU_H

#include <stdbool.h>
#include <stdint.h>

/* Flushes denormals to zero in this thread, and returns the mode to restore. */
uint64_t timl_flush_denormals(void);
void timl_restore_float_mode(uint64_t mode);

/* Whether to use VNNI or Arm's dot product. TIMLPY_PLAIN_DOT=1 leaves them unused; the results are the same. */
bool timl_has_dot_extension(void);
bool timl_has_avx_vnni(void); /* the same instructions for AVX2 */

void timl_pause(void);
double timl_now(void);

#endif
