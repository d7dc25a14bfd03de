/* Looking up a program's own types. Any thread. */
#include "base/extension.h"

#include <string.h>

const void *extension_find(const struct extension *list, enum extension_kind kind,
                           const json_t *value, const char *key) {
    const char *name =
        json_string_value(json_is_object(value) ? json_object_get(value, key) : value);
    for (; name && list; list = list->next)
        if (list->kind == kind && strcmp(list->name, name) == 0)
            return list->type;
    return NULL;
}
