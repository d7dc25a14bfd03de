/* A Parquet file. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_table("parquet", data, size);
    return 0;
}
