/* A decoded query string. What is accepted is within the ranges that the routes rely on. */
#include "api/query.h"
#include "daemon/store/read.h"
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = fuzz_text(data, size), *rest = text;
    struct query query = {0};
    struct error error = {0};
    bool ok = true;
    for (char *value; ok && (value = strsep(&rest, "&"));) {
        const char *name = strsep(&value, "=");
        ok = query_add(&query, ~0U, name, value ? value : "", &error);
    }
    if (ok) {
        assert(query.after >= 0 && query.limit >= 0 && query.max_points >= 0);
        assert(query.wait_seconds >= 0 && query.wait_seconds <= 3600);
        assert(json_object_size(query.labels) <= LABEL_FILTERS_MAX);
        for (size_t i = 0; i < json_array_size(query.names); i++)
            assert(!strpbrk(json_string_value(json_array_get(query.names, i)), "\",\\\r\n"));
    } else {
        fuzz_check_error(&error);
    }
    query_done(&query);
    free(text);
    return 0;
}
