/* Adding up metrics, example by example in batch order, on the job's thread. */
#include "metrics/tally.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"

void tally_init(struct tally *tally, const struct metric_list *metrics, const struct loss *loss) {
    *tally = (struct tally){.metrics = metrics, .loss = loss};
}

void tally_clear(struct tally *tally) {
    memset(tally->sums, 0, sizeof tally->sums);
}

void tally_add(struct tally *tally, const struct outcome *outcome) {
    for (size_t row = 0; row < outcome->rows; row++) {
        struct example example = {
            .loss = tally->loss,
            .outputs = outcome->outputs + row * tally->loss->outputs,
            .labels = outcome->labels + row * tally->loss->labels,
        };
        tally->sums[0][0] += outcome->losses[row];
        tally->sums[0][1] += 1;
        for (size_t i = 0; i < tally->metrics->count; i++) {
            const struct metric *metric = &tally->metrics->items[i];
            metric->type->add(tally->sums[1 + i], &example, metric);
        }
    }
}

json_t *tally_values(const struct tally *tally) {
    json_t *values = json_object();
    json_object_set_new(values, "loss", json_measure(tally->sums[0][0] / tally->sums[0][1]));
    for (size_t i = 0; i < tally->metrics->count; i++) {
        const struct metric *metric = &tally->metrics->items[i];
        json_object_set_new(values, metric->name,
                            json_measure(metric->type->value(tally->sums[1 + i])));
    }
    return values;
}

void tally_list_state(struct tally *tally, struct tensor_list *list) {
    tensor_list_add(list, text_new("loop/sums"), DTYPE_F64,
                    (struct shape){2, {1 + tally->metrics->count, METRIC_SUMS}}, tally->sums);
}
