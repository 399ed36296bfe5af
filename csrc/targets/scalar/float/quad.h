/* These targets have no vectors. */
#pragma once

#include "float/plain_quad.h"
