/* Chooses among the tables of kernels by what the processor can run. */
#include "kernels/kernels.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/blas.h"

/* Each is fast/table.c, compiled with the flags that CMakeLists.txt gives its instruction set. */
extern const struct kernels kernels_avx512, kernels_avx2, kernels_portable;

#if defined(__x86_64__)
#include <cpuid.h>

/* Clang 14's __builtin_cpu_supports does not know this one. */
static bool has_f16c(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}

static bool has_avx2(void) {
    __builtin_cpu_init();
    return has_f16c() && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
}
#endif

static const struct {
    const struct kernels *table;
    bool (*can_run)(void);      /* NULL if it runs anywhere */
    enum blas_level blas_level; /* the least at which it calls OpenBLAS */
    const char *blas_core;      /* OpenBLAS's first for that level */
} choices[] = {
#if defined(__x86_64__)
    {&kernels_avx512, has_avx512, BLAS_AVX512, "SkylakeX"},
    {&kernels_avx2, has_avx2, BLAS_AVX2, "Haswell"},
#endif
    {&kernels_portable},
    {&kernels_plain},
};

/* Asking the processor is slow in a virtual machine, so it is asked once. */
static pthread_once_t asked = PTHREAD_ONCE_INIT;
static const struct kernels *runnable[COUNT_OF(choices)];

static void ask_processor(void) {
    blas_init();
    for (size_t i = 0, count = 0; i < COUNT_OF(choices); i++)
        if (!choices[i].can_run || choices[i].can_run())
            runnable[count++] = choices[i].table;
}

const struct kernels *kernels_at(size_t index) {
    pthread_once(&asked, ask_processor);
    return index < COUNT_OF(runnable) ? runnable[index] : NULL;
}

const struct kernels *kernels_best(void) {
    const char *wanted = getenv("TRAIND_KERNELS");
    for (size_t i = 0; wanted && kernels_at(i); i++)
        if (strcmp(kernels_at(i)->name, wanted) == 0)
            return kernels_at(i);
    return kernels_at(0);
}

const char *kernels_blas_wanted_core(const struct kernels *table) {
    blas_init();
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (choices[i].table == table && blas_core_level() < choices[i].blas_level)
            return choices[i].blas_core;
    return NULL;
}
