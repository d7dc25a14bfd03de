/* What json_print writes reads back the same, and json_text takes any bytes. */
#include "base/json.h"
#include "support.h"

static void check_round_trip(json_t *value) {
    for (int indent = 0; value && indent < 2; indent++) {
        char *text = json_print(value, indent);
        json_t *again = json_loads(text, JSON_DECODE_ANY, NULL);
        assert(json_equal(value, again));
        json_decref(again);
        free(text);
    }
    json_decref(value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_round_trip(json_loadb((const char *)data, size, JSON_DECODE_ANY, NULL));

    double number = 0;
    memcpy(&number, data, size < sizeof number ? size : sizeof number);
    check_round_trip(json_measure(number));

    char *text = fuzz_text(data, size);
    json_t *string = json_text(text);
    assert(string && json_string_length(string) == strlen(text));
    for (size_t i = 0; text[i]; i++)
        assert(json_string_value(string)[i] == text[i] || json_string_value(string)[i] == '?');
    check_round_trip(string);
    free(text);
    return 0;
}
