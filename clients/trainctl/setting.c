/* Applying --set. */
#include "setting.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/json_path.h"
#include "base/text.h"

static json_t *parse_value(const char *text) {
    json_t *parsed = json_loads(text, JSON_DECODE_ANY, NULL);
    return parsed ? parsed : json_text(text);
}

bool setting_apply(json_t *spec, const char *setting, struct error *error) {
    const size_t length = strcspn(setting, "=");
    char *path = text_new("%.*s", (int)length, setting);
    const bool is_valid = setting[length] && json_path_is_valid(path);
    const bool ok = is_valid && json_path_set(spec, path, parse_value(setting + length + 1), error);
    free(path);
    if (is_valid)
        return ok || fail(error, ERROR_BAD_SPEC, "--set %s: %s", setting, error->message);
    error_set(error, ERROR_BAD_SPEC, "--set takes KEY=VALUE, not \"%s\"", setting);
    return fail_hint(error, "for example, --set 'model.layers[0].units=64'");
}
