/* What the safetensors reader and writer agree on.
 *
 * A file is a little-endian 64-bit length, that many bytes of JSON, and the tensors' bytes without
 * gaps. The format leaves no room for a checksum, so ours is a metadata value: the prefix and 16
 * hexadecimal digits, the XXH3 (64 bits) of the whole file with those digits as zeros. */
#pragma once

#include "base/shape.h"

#define SAFETENSORS_METADATA "__metadata__"
#define SAFETENSORS_CHECKSUM "checksum"
#define SAFETENSORS_CHECKSUM_PREFIX "xxh3:"
#define SAFETENSORS_BLANK_DIGITS "0000000000000000"

enum {
    SAFETENSORS_CHECKSUM_DIGITS = sizeof SAFETENSORS_BLANK_DIGITS - 1,
    /* A third of the reference reader's limit, because parsed JSON can take fifty times its size in
     * memory. */
    SAFETENSORS_HEADER_MAX_BYTES = 32 << 20,
};

static const char *const safetensors_dtypes[DTYPE_COUNT] = {
    [DTYPE_F32] = "F32",   [DTYPE_F64] = "F64", [DTYPE_F16] = "F16", [DTYPE_BF16] = "BF16",
    [DTYPE_I8] = "I8",     [DTYPE_I16] = "I16", [DTYPE_I32] = "I32", [DTYPE_I64] = "I64",
    [DTYPE_U8] = "U8",     [DTYPE_U16] = "U16", [DTYPE_U32] = "U32", [DTYPE_U64] = "U64",
    [DTYPE_BOOL] = "BOOL",
};
