/* These targets pool, look up and step recurrent cells in the usual way. */
#include "kernels/integer/no_bulk.h"
