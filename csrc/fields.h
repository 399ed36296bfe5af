/* What layers and ops are declared with. A list of fields becomes a struct for C and a table for Python, and a
 * list of values an enum for C and a list of words for Python, so neither side restates the other.
 * Every field is eight bytes, or an array or a group of such. */
#ifndef TIML_FIELDS_H
#define TIML_FIELDS_H

#include <stdint.h>

#ifndef TIML_EXPORTED /* exported C has narrower fields */
typedef int64_t timl_int;
typedef int64_t timl_flag;
typedef double timl_real;
#endif

/* A plan's buffers hold the first six, and weights may be INT4. The caller's arrays may hold any but that. */
#define TIML_VALUES_element(V) \
    V(FLOAT32) V(FLOAT16) V(BFLOAT16) V(INT8) V(INT16) V(INT32) \
    V(UINT8) V(UINT16) V(UINT32) V(INT64) V(UINT64) V(FLOAT64) V(LONG_DOUBLE) V(INT4)
#define TIML_VALUES_function(V) \
    V(RELU) V(RELU6) V(LEAKY_RELU) V(PRELU) V(ELU) V(SIGMOID) V(TANH) V(SILU) V(HARD_SIGMOID) V(HARD_SWISH) \
    V(GELU) V(GELU_TANH) V(MISH) V(SOFTPLUS) V(EXP) V(LOG) V(SQRT) V(ABS) V(RECIPROCAL) V(POWER)
#define TIML_VALUES_pooling_method(V) V(MAX) V(MEAN)
#define TIML_VALUES_region(V) V(CROSS_MAP) V(IN_MAP_1D) V(IN_MAP_2D)
#define TIML_VALUES_operation(V) V(ADD) V(MULTIPLY) V(MAXIMUM)
#define TIML_VALUES_border(V) V(CONSTANT) V(REFLECT) V(EDGE)
#define TIML_VALUES_interpolation(V) V(NEAREST) V(LINEAR)
#define TIML_VALUES_loss_function(V) V(CROSS_ENTROPY) V(BINARY_CROSS_ENTROPY) V(MSE) V(MAE) V(HUBER) V(MINIMIZE)
#define TIML_VALUES_rule(V) V(SGD) V(NESTEROV) V(ADAM) V(ADAMW)
#define TIML_VALUES_guard(V) V(NO_GUARD) V(FORBID) V(ALLOW)

#define TIML_ENUMS(E) \
    E(element) E(function) E(pooling_method) E(region) E(operation) E(border) E(interpolation) E(loss_function) E(rule) E(guard)

#define TIML_ENUMERATOR(name) TIML_##name,
#define TIML_ENUM(name) \
    enum { TIML_VALUES_##name(TIML_ENUMERATOR) }; \
    typedef timl_int timl_##name;
TIML_ENUMS(TIML_ENUM)

#define TIML_MEMBER(type, name) timl_##type name;
#define TIML_GROUP_STRUCT(name) \
    typedef struct { \
        TIML_FIELDS_##name(TIML_MEMBER) \
    } timl_##name;

#endif
