/* How thin a Linear layer is whose weights are [output][input]. */
#pragma once

#include "kernels/kernel.h"

enum { MOST_OUTPUTS = TIML_PANEL / 2 };
