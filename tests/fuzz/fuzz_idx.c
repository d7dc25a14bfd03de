/* A data file in the format idx, plain or gzip. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_array_file("idx", data, size);
    return 0;
}
