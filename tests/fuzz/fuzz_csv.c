/* A CSV file, plain or gzip, or else rows as JSON. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_table(NULL, data, size);
    return 0;
}
