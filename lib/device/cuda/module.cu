/* The module's table, which is all that it exports. */
#include "module.cuh"

#define TABLE_ENTRY(name) cuda_##name,

extern "C" __attribute__((visibility("default"))) const device_module traind_cuda_module = {
    TRAIND_DEVICE_INTERFACE, DEVICE_OWN_BYTES, DEVICE_CALL_LIST(TABLE_ENTRY)};
