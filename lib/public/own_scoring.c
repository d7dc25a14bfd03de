/* The losses and metrics that a program defines through the public API. Each becomes a row like
 * those of the built-in tables. */
#include "base/memory.h"
#include "metrics/metric.h"
#include "public/task.h"

struct own_loss {
    struct addition addition;
    struct loss_type type;
    traind_loss_fn *compute;
};

static float compute_own(float *gradient, const float *outputs, const float *labels,
                         const struct loss *loss, const struct kernels *kernels) {
    (void)kernels;
    const struct own_loss *own = OWNER_OF(loss->type, const struct own_loss, type);
    return own->compute(own->addition.context, gradient, outputs, loss->outputs, labels,
                        loss->labels);
}

traind_status traind_task_add_loss(traind_task *task, const char *name, traind_outputs outputs,
                                   traind_loss_fn *loss, void *context) {
    static const enum output_kind kinds[] = {
        [TRAIND_OUTPUTS_CLASSES] = OUTPUT_CLASSES,
        [TRAIND_OUTPUTS_BINARY] = OUTPUT_BINARY,
        [TRAIND_OUTPUTS_VALUES] = OUTPUT_VALUES,
    };
    struct own_loss *own =
        task_add(task, EXTENSION_LOSS, name, loss && (size_t)outputs < COUNT_OF(kinds), context,
                 sizeof *own, offsetof(struct own_loss, type));
    if (!own)
        return task_fail(task);
    own->type = (struct loss_type){
        .name = own->addition.name,
        .kind = kinds[outputs],
        .compute = compute_own,
        .any_labels = outputs == TRAIND_OUTPUTS_VALUES,
    };
    own->compute = loss;
    return TRAIND_OK;
}

struct own_metric {
    struct addition addition;
    struct metric_type type;
    traind_metric_fn *measure;
};

static void add_own(double *sums, const struct example *example, const struct metric *metric) {
    const struct own_metric *own = OWNER_OF(metric->type, const struct own_metric, type);
    sums[0] += own->measure(own->addition.context, example->outputs, example->loss->outputs,
                            example->labels, example->loss->labels);
    sums[1] += 1;
}

traind_status traind_task_add_metric(traind_task *task, const char *name, int higher_is_better,
                                     traind_metric_fn *metric, void *context) {
    struct own_metric *own = task_add(task, EXTENSION_METRIC, name, metric != NULL, context,
                                      sizeof *own, offsetof(struct own_metric, type));
    if (!own)
        return task_fail(task);
    own->type = (struct metric_type){
        .name = own->addition.name,
        .goal = higher_is_better ? GOAL_MAX : GOAL_MIN,
        .kinds = ALL_OUTPUT_KINDS,
        .sums = 2,
        .add = add_own,
        .value = metric_ratio,
    };
    own->measure = metric;
    return TRAIND_OK;
}
