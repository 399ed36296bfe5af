/* Each instruction set's lanes and register tiles. Every build knows all of them, so that Python can
 * plan for a machine that it is not running on. */
#pragma once

#define TIML_MOST_TILE_ROWS 8

/* WIDENS_BYTES: its integer dot product may take 16-bit terms, which need twice the scratch. */
#define TIML_WIDENS_BYTES_generic 0
#define TIML_LANES_generic 4
#define TIML_TILE_VECTORS_generic 4
#define TIML_TILE_ROWS_generic(vectors) ((vectors) > 2 ? 3 : 4)

#define TIML_WIDENS_BYTES_avx2 1
#define TIML_LANES_avx2 8
#define TIML_TILE_VECTORS_avx2 2
#define TIML_TILE_ROWS_avx2(vectors) ((vectors) == 2 ? 6 : 8)

#define TIML_WIDENS_BYTES_avx512 1
#define TIML_LANES_avx512 16
#define TIML_TILE_VECTORS_avx512 4
#define TIML_TILE_ROWS_avx512(vectors) ((vectors) == 4 ? 6 : 8)

#define TIML_WIDENS_BYTES_neon 0
#define TIML_LANES_neon 4
#define TIML_TILE_VECTORS_neon 4
#define TIML_TILE_ROWS_neon(vectors) ((vectors) == 4 ? 6 : 8)
