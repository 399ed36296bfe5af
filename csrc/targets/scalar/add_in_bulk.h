/* These targets add int8 maps in the usual way. */
#include "kernels/integer/add_in_fours.h"
