/* Rotary positions. */
#include <math.h>

#include "kernels/plain/plain.h"

void plain_rotate(float *y, const float *x, const struct rotation *rotation) {
    for (size_t head = 0; head < rotation->heads; head++) {
        for (size_t i = 0; i < rotation->pairs; i++) {
            const size_t first = 2 * head * rotation->pairs + i, second = first + rotation->pairs;
            const double angle = rotation->position * rotation->frequencies[i];
            const double a = x[first], b = x[second];
            y[first] = (float)(a * cos(angle) - b * sin(angle));
            y[second] = (float)(b * cos(angle) + a * sin(angle));
        }
    }
}
