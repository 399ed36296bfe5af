/* An exported file says first whether its copies meet floats. If not, it links no float routine for them. */
#pragma once

#ifndef TIML_CONVERTS_FLOATS
#define TIML_CONVERTS_FLOATS 1
#endif
