/* How thin a Linear layer is whose weights are [output][input]. */
#ifndef TIML_THIN_LINEAR_H
#define TIML_THIN_LINEAR_H

#include "kernels/kernel.h"

enum { MOST_OUTPUTS = TIML_PANEL / 2 };

#endif
