/* Looking into a pickle's values. Any thread. */
#include "torch/value.h"

#include <string.h>

bool value_is(const struct pickle_value *value, enum value_kind kind) {
    return value && value->kind == kind;
}

const char *value_text(const struct pickle_value *value) {
    return value_is(value, VALUE_TEXT) ? value->text : NULL;
}

const char *value_global(const struct pickle_value *value) {
    return value_is(value, VALUE_GLOBAL) ? value->text : NULL;
}

const char *value_callable(const struct pickle_value *object) {
    return object ? value_global(object->callable) : NULL;
}

bool value_size(const struct pickle_value *value, size_t *size) {
    if (!value_is(value, VALUE_INTEGER) || value->integer < 0)
        return false;
    *size = (size_t)value->integer;
    return true;
}

const struct pickle_value *value_at(const struct pickle_value *list, size_t index) {
    const struct value_item *item = value_is(list, VALUE_LIST) ? list->first : NULL;
    for (; item && index > 0; index--)
        item = item->next;
    return item ? item->value : NULL;
}

bool value_next_member(const struct pickle_value *dict, struct dict_member *member) {
    if (!value_is(dict, VALUE_DICT))
        return false;
    const struct value_item *key = member->last ? member->last->next : dict->first;
    if (key)
        *member = (struct dict_member){key->value, key->next->value, key->next};
    return key != NULL;
}

const struct pickle_value *value_get(const struct pickle_value *dict, const char *key) {
    for (struct dict_member member = {0}; value_next_member(dict, &member);)
        if (value_is(member.key, VALUE_TEXT) && strcmp(member.key->text, key) == 0)
            return member.value;
    return NULL;
}
