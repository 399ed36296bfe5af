/* Any processor with a 32-bit int. */
#ifndef TIML_TARGET_H
#define TIML_TARGET_H

#include "targets/exported/basics.h"

#endif
