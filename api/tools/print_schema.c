/* Prints the spec's JSON Schema, for make_openapi.py. It is not installed. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "spec/spec_schema.h"

int main(void) {
    json_t *schema = spec_schema();
    char *text = json_print(schema, false);
    bool ok = puts(text) >= 0 && fflush(stdout) == 0;
    free(text);
    json_decref(schema);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
