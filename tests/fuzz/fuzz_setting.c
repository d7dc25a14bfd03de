/* The values of trainctl's --set, one a line, applied to an empty spec. */
#include "clients/trainctl/setting.h"
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = fuzz_text(data, size), *rest = text;
    json_t *spec = json_object();
    for (const char *setting; (setting = strsep(&rest, "\n"));) {
        struct error error = {0};
        if (!setting_apply(spec, setting, &error)) {
            fuzz_check_error(&error);
            continue;
        }
        json_t *once = json_deep_copy(spec);
        assert(setting_apply(spec, setting, &error));
        assert(json_equal(spec, once));
        json_decref(once);
    }
    json_decref(spec);
    free(text);
    return 0;
}
