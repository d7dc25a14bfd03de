/* Labels from probabilities, and numbers as text. */
#include "predict/prediction.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/warnings.h"
#include "metrics/probabilities.h"

bool prediction_format_init(struct prediction_format *format, const struct predictor *predictor,
                            double threshold, struct error *error) {
    const struct loss *loss = predictor_loss(predictor);
    const struct label_names *labels = &predictor_preprocessor(predictor)->labels;
    const size_t classes = probabilities_count(loss);
    *format = (struct prediction_format){
        loss, classes, json_array_size(labels->names) == classes ? labels->names : NULL,
        labels->offset, threshold};
    return isnan(threshold) || (classes == 2 && !loss_is_multilabel(loss) && !loss->vocabulary) ||
           fail_key(error, "", "threshold", "is only for a model that tells two classes apart");
}

void prediction_format_warn(const struct prediction_format *format,
                            const struct predictor *predictor, json_t *warnings) {
    if (!isnan(format->threshold) && predictor_preprocessor(predictor)->labels.positive_is_rarer)
        warnings_add(
            warnings,
            "the threshold is on the probability of \"%s\", as the rarer class. A model that is "
            "trained on other rows may pick the other one, unless its spec has data.positive_label",
            json_string_value(json_array_get(format->names, 1)));
}

size_t prediction_classify(double *probabilities, const float *outputs,
                           const struct prediction_format *format) {
    const size_t best = probabilities_of(probabilities, outputs, format->loss);
    if (isnan(probabilities[best]))
        return NO_CLASS;
    return isnan(format->threshold) ? best : probabilities[1] >= format->threshold;
}

static size_t print_number(char *text, const char *format, double value) {
    *text = '\0';
    if (isfinite(value))
        strfromd(text, NUMBER_TEXT_BYTES, format, value);
    char *comma = strchr(text, ','); /* the program's locale may have it for a point */
    if (comma)
        *comma = '.';
    return strlen(text);
}

size_t prediction_print_probability(char *text, double probability) {
    return print_number(text, "%.17g", probability);
}

size_t prediction_print_value(char *text, float output, double offset) {
    return offset != 0 ? print_number(text, "%.17g", offset + output)
                       : print_number(text, "%.9g", output);
}
