/* Chooses the instruction for products in bfloat16. It goes by the processor's make and not by a
 * timing, since the choice changes a run's bits and must be the same after a restart. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory.h"

/* From fast/, compiled with the instructions. */
matmul_kernel kernels_bfloat16_matmul_amx, kernels_bfloat16_matmul_dpbf16;

static bool has_dpbf16(void) {
    return __builtin_cpu_supports("avx512bf16");
}

/* Linux refuses before 5.16, and if a signal stack of the process is too small for the tiles. */
static bool may_use_amx(void) {
    enum {
        AMX_BF16_AND_TILE = 1 << 22 | 1 << 24,
        REQUEST_PERMISSION = 0x1023,
        TILE_DATA = 18,
    };
    unsigned a, b, c, d;
    return has_dpbf16() && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
           (d & AMX_BF16_AND_TILE) == AMX_BF16_AND_TILE &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

static pthread_once_t asked = PTHREAD_ONCE_INIT;
static struct choice {
    struct kernels table; /* without a name if it cannot run */
    bool pays;
} choices[2];

static struct kernels extend(const struct kernels *avx512, const char *name,
                             matmul_kernel *matmul) {
    struct kernels table = *avx512;
    table.name = name;
    table.matmul_bfloat16 = matmul;
    return table;
}

/* vdpbf16ps has twice the peak of float32 on AMD's Zen 4 and 5, and half of it on Intel's Xeons. */
static void ask_processor(void) {
    const struct kernels *fastest = kernels_at(0);
    if (strcmp(fastest->name, "avx512") != 0)
        return;
    if (may_use_amx())
        choices[0] = (struct choice){extend(fastest, "avx512_amx", kernels_bfloat16_matmul_amx),
                                     __builtin_cpu_is("intel")};
    if (has_dpbf16())
        choices[1] = (struct choice){extend(fastest, "avx512_bf16", kernels_bfloat16_matmul_dpbf16),
                                     __builtin_cpu_is("amd")};
}

const struct kernels *kernels_for_bfloat16(void) {
    const char *wanted = getenv("TRAIND_KERNELS");
    if (wanted && strcmp(wanted, kernels_best()->name) == 0)
        return kernels_best();
    pthread_once(&asked, ask_processor);
    for (size_t i = 0; wanted && i < COUNT_OF(choices); i++)
        if (choices[i].table.name && strcmp(wanted, choices[i].table.name) == 0)
            return &choices[i].table;
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (choices[i].pays)
            return &choices[i].table;
    return kernels_best();
}

#else

const struct kernels *kernels_for_bfloat16(void) {
    return kernels_best();
}

#endif
