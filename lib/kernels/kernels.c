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

static bool f16c;

static void ask_for_f16c(void) {
    unsigned a, b, c, d;
    f16c = __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}

/* Clang 14's __builtin_cpu_supports does not know this one. It is asked for once, because CPUID
 * traps in a virtual machine. */
static bool has_f16c(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, ask_for_f16c);
    return f16c;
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
    bool (*can_run)(void); /* NULL if it runs anywhere */
} choices[] = {
#if defined(__x86_64__)
    {&kernels_avx512, has_avx512},
    {&kernels_avx2, has_avx2},
#endif
    {&kernels_portable},
    {&kernels_plain},
};

const struct kernels *kernels_at(size_t index) {
    blas_init();
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if ((!choices[i].can_run || choices[i].can_run()) && index-- == 0)
            return choices[i].table;
    return NULL;
}

const struct kernels *kernels_best(void) {
    const char *wanted = getenv("TRAIND_KERNELS");
    for (size_t i = 0; wanted && kernels_at(i); i++)
        if (strcmp(kernels_at(i)->name, wanted) == 0)
            return kernels_at(i);
    return kernels_at(0);
}
