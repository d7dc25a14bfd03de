/* Reads the target of a model of images. */
#include "data/images/image_target.h"

bool image_target_read(struct target *target, const json_t *fitted, struct error *error) {
    json_t *labels = json_object_get(fitted, "labels"), *stored = json_object_get(fitted, "target");
    if (!stored) {
        *target = (struct target){.type = FEATURE_CATEGORICAL, .labels = labels};
        return true;
    }
    struct error why = {.message = "its parts do not fit together"};
    if (target_read(target, stored, &why) &&
        (target->labels ? json_equal(target->labels, labels) : !labels))
        return true;
    return fail(error, ERROR_CORRUPT, "the stored preprocessing cannot be used: %s", why.message);
}

struct field image_target_field(const struct target *target) {
    struct field field = target_field(target);
    field.ids = image_target_is_class(target) ? json_array_size(target->labels) : 0;
    return field;
}
