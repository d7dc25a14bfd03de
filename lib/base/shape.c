/* Element types and shapes. Any thread. */
#include "base/shape.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

static const struct {
    const char *name;
    size_t size;
} dtypes[DTYPE_COUNT] = {
    [DTYPE_F32] = {"float32", 4},   [DTYPE_F64] = {"float64", 8}, [DTYPE_F16] = {"float16", 2},
    [DTYPE_BF16] = {"bfloat16", 2}, [DTYPE_I8] = {"int8", 1},     [DTYPE_I16] = {"int16", 2},
    [DTYPE_I32] = {"int32", 4},     [DTYPE_I64] = {"int64", 8},   [DTYPE_U8] = {"uint8", 1},
    [DTYPE_U16] = {"uint16", 2},    [DTYPE_U32] = {"uint32", 4},  [DTYPE_U64] = {"uint64", 8},
    [DTYPE_BOOL] = {"bool", 1},
};

size_t dtype_size(enum dtype dtype) {
    return dtypes[dtype].size;
}

const char *dtype_name(enum dtype dtype) {
    return dtypes[dtype].name;
}

static float from_float16(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = exponent == 0   ? ldexpf((float)fraction, -24)
                      : exponent < 31 ? ldexpf((float)(fraction + 1024), exponent - 25)
                      : fraction      ? NAN
                                      : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static float element_to_float(const void *in, enum dtype dtype) {
    union {
        float f32;
        double f64;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
    } element = {.u64 = 0};
    memcpy(&element, in, dtypes[dtype].size);
    switch (dtype) {
    case DTYPE_F64:
        return (float)element.f64;
    case DTYPE_F16:
        return from_float16(element.u16);
    case DTYPE_BF16:
        element.u32 = (uint32_t)element.u16 << 16;
        return element.f32;
    case DTYPE_I8:
        return element.i8;
    case DTYPE_I16:
        return element.i16;
    case DTYPE_I32:
        return (float)element.i32;
    case DTYPE_I64:
        return (float)element.i64;
    case DTYPE_U8:
        return element.u8;
    case DTYPE_U16:
        return element.u16;
    case DTYPE_U32:
        return (float)element.u32;
    case DTYPE_U64:
        return (float)element.u64;
    case DTYPE_BOOL:
        return element.u8 ? 1 : 0;
    default:
        return element.f32;
    }
}

void dtype_to_float(float *out, const void *in, enum dtype dtype, size_t count) {
    if (dtype == DTYPE_F32) {
        memcpy(out, in, count * sizeof *out);
        return;
    }
    for (size_t i = 0; i < count; i++)
        out[i] = element_to_float((const char *)in + i * dtypes[dtype].size, dtype);
}

size_t shape_size(const struct shape *shape) {
    size_t size = 1;
    for (size_t i = 0; i < shape->rank; i++)
        size = size_mul(size, shape->dims[i]);
    return size;
}

size_t shape_last(const struct shape *shape) {
    return shape->rank ? shape->dims[shape->rank - 1] : 1;
}

bool shape_equal(const struct shape *a, const struct shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) == 0;
}

struct shape_text shape_text(const struct shape *shape) {
    struct shape_text out = {"["};
    for (size_t i = 0; i < shape->rank; i++)
        text_append(out.text, sizeof out.text, "%s%zu", i ? ", " : "", shape->dims[i]);
    text_append(out.text, sizeof out.text, "]");
    return out;
}
