/* Chooses among the tables of kernels by what the processor can run. */
#include "kernels/kernels.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/blas.h"

const struct kernels *kernels_at(size_t index) {
    blas_init();
    return index == 0 ? &kernels_plain : NULL;
}

const struct kernels *kernels_best(void) {
    const char *wanted = getenv("TRAIND_KERNELS");
    for (size_t i = 0; wanted && kernels_at(i); i++)
        if (strcmp(kernels_at(i)->name, wanted) == 0)
            return kernels_at(i);
    return kernels_at(0);
}
