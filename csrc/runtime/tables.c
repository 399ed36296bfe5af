/* The ops' fields and the instruction sets' kernels, as data. */
#include "runtime/runtime.h"
#include "simd/geometry.h"

#define FIELD(type, name) {#name, #type},
#define TABLE(name) {#name, (const timl_field[]){TIML_FIELDS_##name(FIELD){NULL, NULL}}},

const timl_table timl_group_tables[] = {TIML_GROUPS(TABLE){NULL, NULL}};
const timl_table timl_op_tables[] = {TIML_OPS(TABLE){NULL, NULL}};

#define GEOMETRY(isa) #isa, TIML_LANES_##isa, TIML_TILE_VECTORS_##isa, TIML_TILE_ROWS_##isa(TIML_TILE_VECTORS_##isa)
#define BUILT(isa) {GEOMETRY(isa), timl_kernels_##isa, timl_fma_burst_##isa}
#define NOT_BUILT(isa) {GEOMETRY(isa), NULL, NULL}
#define DECLARE(isa) \
    extern const timl_kernel timl_kernels_##isa[]; \
    double timl_fma_burst_##isa(timl_int rounds)

DECLARE(generic);
DECLARE(neon);
DECLARE(avx2);
DECLARE(avx512);

const timl_isa timl_isas[] = {
    BUILT(generic),
#ifdef TIML_HAS_neon
    BUILT(neon),
#else
    NOT_BUILT(neon),
#endif
#ifdef TIML_HAS_avx2
    BUILT(avx2),
#else
    NOT_BUILT(avx2),
#endif
#ifdef TIML_HAS_avx512
    BUILT(avx512),
#else
    NOT_BUILT(avx512),
#endif
    {NULL, 0, 0, 0, NULL, NULL},
};
