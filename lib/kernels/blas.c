/* OpenBLAS as a single-threaded library: a job's own team provides the threads. */
#include "kernels/blas.h"

#include <cblas.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <strings.h>

#include "base/abandon.h"
#include "base/memory.h"
#include "base/text.h"
#include "kernels/blas_bar.h"

/* Roughly the most multiplications that one call is given. They take a fraction of a second. */
#define CALL_PRODUCTS ((size_t)1 << 33)

enum {
    /* Bands start at multiples of this, and so of the sizes of OpenBLAS's own tiles. */
    BAND_STEP = 48
};

_Thread_local bool blas_is_barred;

/* OpenBLAS 0.3 starts a thread per core when it is loaded, and has no documented call to end them.
 * This is the one that it uses itself before a fork. Builds without threads lack it. */
extern int blas_thread_shutdown_(void) __attribute__((weak));

static void stop_threads(void) {
    /* In this order, because setting the count restarts a pool that was shut down. */
    openblas_set_num_threads(1);
    if (blas_thread_shutdown_)
        blas_thread_shutdown_();
}

static bool is_among(const char *core, const char *const *names) {
    while (*names && strcasecmp(core, *names) != 0)
        names++;
    return *names;
}

/* OpenBLAS 0.3 takes an x86 processor that it does not know for an old one, usually Prescott. It is
 * the old cores that are listed, so that those of later releases count as new. */
static enum blas_level level_of(const char *core) {
    static const char *const before_avx2[] = {
        "Unknown",     "Generic",    "Katmai",      "Coppermine",   "Northwood",  "Prescott",
        "Banias",      "Atom",       "Core2",       "Penryn",       "Dunnington", "Nehalem",
        "Sandybridge", "Athlon",     "Opteron",     "Opteron_SSE3", "Barcelona",  "Bobcat",
        "Bulldozer",   "Piledriver", "Steamroller", "Nano",         NULL};
    static const char *const avx2[] = {"Haswell", "Excavator", "Zen", NULL};
    if (is_among(core, before_avx2))
        return BLAS_BASELINE;
    return is_among(core, avx2) ? BLAS_AVX2 : BLAS_AVX512;
}

static enum blas_level core_level; /* written once, by set_up */

static void set_up(void) {
    stop_threads();
    core_level = level_of(openblas_get_corename());
}

void blas_init(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
}

enum blas_level blas_core_level(void) {
    return core_level;
}

static bool fits(size_t a, size_t b, size_t c) {
    return size_min(a, size_min(b, c)) > 0 && size_max(a, size_max(b, c)) <= INT_MAX;
}

static void multiply_rows(const struct matmul *p, size_t first, size_t rows) {
    cblas_sgemm(CblasRowMajor, p->transpose_a ? CblasTrans : CblasNoTrans,
                p->transpose_b ? CblasTrans : CblasNoTrans, (int)rows, (int)p->n, (int)p->k, 1,
                p->a + first * (p->transpose_a ? 1 : p->a_stride), (int)p->a_stride, p->b,
                (int)p->b_stride, p->accumulate ? 1 : 0, p->c + first * p->c_stride,
                (int)p->c_stride);
}

/* A call cannot be abandoned, so a huge product is made in bands of rows, of which the last takes
 * what is left over. In OpenBLAS 0.3.21 that changes no bit, as bands of columns would. */
static void multiply_in_bands(const struct matmul *p) {
    size_t band = size_round_up(CALL_PRODUCTS / (p->n * p->k) + 1, BAND_STEP);
    for (size_t first = 0, rows; first < p->m && !abandon_is_due(); first += rows) {
        rows = p->m - first < band + BAND_STEP ? p->m - first : band;
        multiply_rows(p, first, rows);
    }
}

bool blas_multiply_at(const struct matmul *p, enum blas_level least) {
    if (core_level < least || blas_is_barred)
        return false;
    /* BLAS refuses a stride shorter than a row, even where there is only one row. */
    bool rows_apart = p->a_stride >= (p->transpose_a ? p->m : p->k) &&
                      p->b_stride >= (p->transpose_b ? p->k : p->n) && p->c_stride >= p->n;
    if (!rows_apart || !fits(p->m, p->n, p->k) || !fits(p->a_stride, p->b_stride, p->c_stride))
        return false;
    if (size_mul(p->m * p->n, p->k) > CALL_PRODUCTS)
        multiply_in_bands(p);
    else if (!abandon_is_due())
        multiply_rows(p, 0, p->m);
    return true;
}

/* OpenBLAS rewrites its one buffer on every call, so it is asked once. */
static pthread_once_t described = PTHREAD_ONCE_INIT;
static const char *description;
static char identity[96];

static void describe(void) {
    description = openblas_get_config();
    const char *version = description + strcspn(description, "0123456789");
    text_format(identity, sizeof identity, "OpenBLAS %.*s for %s", (int)strcspn(version, " "),
                version, openblas_get_corename());
}

const char *kernels_blas_name(void) {
    pthread_once(&described, describe);
    return description;
}

const char *kernels_blas_identity(void) {
    pthread_once(&described, describe);
    return identity;
}
