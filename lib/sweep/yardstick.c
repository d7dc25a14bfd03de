/* It is read from the resolved spec, in which every default is written out. */
#include "sweep/yardstick.h"

#include <string.h>

#include "base/json.h"
#include "base/json_path.h"
#include "base/memory.h"
#include "base/text.h"

#define EXAMPLES "the number of examples"

static void take(json_t *yardstick, const json_t *spec, const char *path) {
    const json_t *value = json_path_get(spec, path);
    json_object_set_new(yardstick, path, value ? json_deep_copy(value) : json_null());
}

json_t *yardstick_of(const struct run_plan *plan, const char *metric) {
    static const char *const paths[] = {
        "seed",
        "data.eval",
        "data.evals",
        "data.target",
        "data.group_column",
        "data.time_column",
        "data.train.length",
        "data.train.mask_rate",
        "data.train.objective",
        "data.train.template",
        "trainer.eval_batches",
    };
    json_t *yardstick = json_object();
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        take(yardstick, plan->spec, paths[i]);
    if (json_path_get(plan->spec, "trainer.eval_batches"))
        take(yardstick, plan->spec, "data.batch_size");
    take(yardstick, plan->spec, text_ends_with(metric, "loss") ? "loss" : "metrics");
    const json_t *split =
        json_object_getn(json_object_get(plan->summary, "data"), metric, strcspn(metric, "/"));
    json_object_set_new(yardstick, EXAMPLES,
                        json_real(json_number_value(json_object_get(split, "examples"))));
    return yardstick;
}

void yardstick_compare(json_t *names, const json_t *a, const json_t *b) {
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)a, name, value) {
        if (!json_members_equal(a, b, name))
            json_object_set_new(names, name, json_true());
    }
}

double yardstick_examples(const json_t *yardstick) {
    return json_number_value(json_object_get(yardstick, EXAMPLES));
}
