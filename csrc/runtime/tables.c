/* The fields of ops and layers, the enums and the instruction sets' kernels, as data. */
#include "runtime/runtime.h"
#include "simd/geometry.h"
#include "timl.h"

#define FIELD(type, name) {#name, #type},
#define TABLE(name) {#name, (const timl_field[]){TIML_FIELDS_##name(FIELD){NULL, NULL}}},
#define PARAMS(name) {#name, (const timl_field[]){TIML_PARAMS_##name(FIELD){NULL, NULL}}},
#define VALUE(name) {#name, ""},
#define ENUM(name) {#name, (const timl_field[]){TIML_VALUES_##name(VALUE){NULL, NULL}}},

const timl_table timl_group_tables[] = {TIML_GROUPS(TABLE) TIML_PARAMS_GROUPS(TABLE){NULL, NULL}};
const timl_table timl_params_tables[] = {TIML_LAYERS(PARAMS){NULL, NULL}};
const timl_table timl_enum_tables[] = {TIML_ENUMS(ENUM){NULL, NULL}};
const timl_table timl_op_tables[] = {TIML_OPS(TABLE){NULL, NULL}};
const timl_table timl_exported_op_tables[] = {TIML_EXPORTED_OPS(TABLE){NULL, NULL}};

#define GEOMETRY(isa) #isa, TIML_LANES_##isa, TIML_TILE_VECTORS_##isa, TIML_TILE_ROWS_##isa(TIML_TILE_VECTORS_##isa), TIML_WIDENS_BYTES_##isa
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
    {NULL, 0, 0, 0, 0, NULL, NULL},
};
