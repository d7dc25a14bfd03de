/* A data file in the format npy, plain or gzip. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_array_file("npy", data, size);
    return 0;
}
