/* The sizes that the planner needs too, to pack weights and to size scratch. Python takes them from here. */
#pragma once

/* Weights sit in panels of this many output channels, one cache line, on every instruction set. */
#define TIML_PANEL 16

/* Of the sparse, narrow, planar and int8 convolutions. */
#define TIML_SPARSE_WIDTH 64
#define TIML_SPARSE_SEGMENT 64
#define TIML_NARROW_PIXELS 8
#define TIML_PLANAR_VECTORS 4
#define TIML_FEW_PIXELS 3

/* A softmax of up to so many channels works on planes. */
#define TIML_SOFTMAX_PLANES 64
