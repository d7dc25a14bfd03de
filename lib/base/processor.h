/* The few things that threads need from the processor and C does not offer. */
#pragma once

#include <stdint.h>

#if defined(__x86_64__)

enum {
    PROCESSOR_FLUSH_BITS = 0x8040
}; /* MXCSR: flush to zero, denormals are zero */

static inline uint64_t processor_float_mode(void) {
    return __builtin_ia32_stmxcsr();
}

static inline void processor_set_float_mode(uint64_t mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}

static inline void processor_relax(void) {
    __builtin_ia32_pause();
}

#elif defined(__aarch64__)

enum {
    PROCESSOR_FLUSH_BITS = 1 << 24
}; /* FPCR.FZ */

static inline uint64_t processor_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void processor_set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

static inline void processor_relax(void) {
    __asm__ volatile("yield");
}

#else
#error "traind needs x86-64 or 64-bit Arm"
#endif

/* Makes this thread treat denormals as zero. Returns the mode that it had. */
static inline uint64_t processor_flush_denormals(void) {
    uint64_t mode = processor_float_mode();
    processor_set_float_mode(mode | PROCESSOR_FLUSH_BITS);
    return mode;
}
