/* Here `timl_run` is the runtime's. */
#include "runtime/runtime.h"
