/* Prints the floating-point operations a second that all of this process's cores reach together,
 * in multiply-adds that never leave the registers. It is compiled once for each set of kernels.
 *
 * usage: fma-peak-SET SECONDS */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "kernels/fast/vec.h"

enum {
/* Enough independent chains to hide a multiply-add's latency, and few enough for the registers. */
#if LANES == 16 || defined(__aarch64__)
    CHAINS = 24,
#else
    CHAINS = 12,
#endif
    STEPS_A_READING = 100000, /* of the clock */
};

struct core {
    pthread_t thread;
    double seconds;
    double flops; /* the result, a second */
    float sum;    /* stored, so that the compiler keeps the arithmetic */
};

static vec multiply_and_add(vec start) {
    vec factor = vec_splat(0.999F), term = vec_splat(0.001F), chains[CHAINS];
    UNROLLED
    for (size_t i = 0; i < CHAINS; i++)
        chains[i] = start + (float)i;
    for (size_t step = 0; step < STEPS_A_READING; step++) {
        UNROLLED
        for (size_t i = 0; i < CHAINS; i++)
            chains[i] = vec_fma(chains[i], factor, term);
    }
    vec sum = vec_zero();
    UNROLLED
    for (size_t i = 0; i < CHAINS; i++)
        sum += chains[i];
    return sum;
}

static void *measure(void *context) {
    struct core *core = context;
    vec sum = __builtin_convertvector(ivec_lanes(), vec);
    double began = clock_monotonic(), elapsed, operations = 0;
    do {
        sum = multiply_and_add(sum);
        operations += 2.0 * LANES * CHAINS * STEPS_A_READING;
        elapsed = clock_monotonic() - began;
    } while (elapsed < core->seconds);
    core->flops = operations / elapsed;
    core->sum = vec_sum(sum);
    return NULL;
}

static int start_on(struct core *core, size_t cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof one, &one);
    int status = pthread_create(&core->thread, &attributes, measure, core);
    pthread_attr_destroy(&attributes);
    return status;
}

int main(int argc, char **argv) {
    double seconds = argc == 2 ? strtod(argv[1], NULL) : 0;
    if (!(seconds > 0)) {
        fprintf(stderr, "usage: %s SECONDS\n", argv[0]);
        return 2;
    }
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        perror("cannot list the cores");
        return 1;
    }

    static struct core cores[CPU_SETSIZE];
    size_t count = 0;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        cores[count].seconds = seconds;
        if (start_on(&cores[count++], cpu) != 0) {
            fprintf(stderr, "cannot start a thread on core %zu\n", cpu);
            return 1;
        }
    }
    double flops = 0;
    for (size_t i = 0; i < count; i++) {
        pthread_join(cores[i].thread, NULL);
        flops += cores[i].flops;
    }
    printf("%.6g\n", flops);
    return 0;
}
