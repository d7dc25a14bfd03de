/* An archive in the format npz. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_array_file("npz", data, size);
    return 0;
}
