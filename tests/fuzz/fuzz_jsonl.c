/* A file of JSON lines, plain or gzip. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_table("jsonl", data, size);
    return 0;
}
