/* Any processor with a 32-bit int. */
#pragma once

#include "targets/exported/basics.h"
