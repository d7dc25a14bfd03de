/* The daemon's configuration file. */
#include "daemon/config.h"
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct config config = {0};
    struct error error = {0};
    if (config_parse(&config, "traind.conf", (const char *)data, size, &error)) {
        assert(config.data_root_count <= DATA_ROOTS_MAX);
    } else {
        fuzz_check_error(&error);
        assert(strstr(error.message, "traind.conf"));
    }
    config_done(&config);
    return 0;
}
