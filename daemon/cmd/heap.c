/* Routes allocations to the calling thread's meter. Any thread.
 *
 * The linker's `--wrap` sends our own code's calls here, and jansson is given its own pair of
 * functions. All blocks come from the ordinary allocator, so `free` works on any of them. */
#include "daemon/cmd/heap.h"

#include <jansson.h>
#include <malloc.h>
#include <stdint.h>
#include <string.h>

#include "base/memory.h"
#include "base/meter.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size), *__wrap_realloc(void *block, size_t size);
void *__wrap_reallocarray(void *block, size_t count, size_t size);
void __real_free(void *block), __wrap_free(void *block);

void *__wrap_malloc(size_t size) {
    void *block = __real_malloc(size);
    meter_add_block(block, size);
    return block;
}

void *__wrap_calloc(size_t count, size_t size) {
    void *block = __real_calloc(count, size);
    meter_add_block(block, count * size);
    return block;
}

void *__wrap_realloc(void *block, size_t size) {
    void *moved = __real_realloc(block, size);
    if (moved) {
        meter_remove_block(block);
        meter_add_block(moved, size);
    }
    return moved;
}

void *__wrap_reallocarray(void *block, size_t count, size_t size) {
    return __wrap_realloc(block, size_mul(count, size));
}

void __wrap_free(void *block) {
    meter_remove_block(block);
    __real_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Most JSON values are too many and too small for the meter to keep track of. The size of a block
 * varies with the state of the heap, so its last bytes say by how much it is larger than was asked.
 * Large ones are tracked like any other, since the text from json_dumps is given to `free`. */
enum {
    LARGE_JSON_BYTES = 256
};

typedef uint32_t surplus;

/* What glibc takes for a block: a word more, in units of two words, and at least four. */
static size_t chunk_bytes(size_t size) {
    return size_max(size_round_up(size + sizeof(size_t), 2 * sizeof(size_t)), 4 * sizeof(size_t));
}

static void *allocate_json(size_t size) {
    size = size_add(size, sizeof(surplus));
    char *block = __real_malloc(size);
    if (!block)
        return NULL;
    size_t usable = malloc_usable_size(block);
    const surplus extra = (surplus)(usable - size);
    memcpy(block + usable - sizeof extra, &extra, sizeof extra);
    if (size >= LARGE_JSON_BYTES)
        meter_add_block(block, size);
    else
        meter_charge(chunk_bytes(size));
    return block;
}

static void free_json(void *block) {
    if (!block)
        return;
    size_t usable = malloc_usable_size(block);
    surplus extra;
    memcpy(&extra, (char *)block + usable - sizeof extra, sizeof extra);
    if (usable - extra >= LARGE_JSON_BYTES)
        meter_remove_block(block);
    else
        meter_refund(chunk_bytes(usable - extra));
    __real_free(block);
}

void heap_init(void) {
    json_set_alloc_funcs(allocate_json, free_json);
    /* Left to itself, glibc raises this after one large block is freed, and then keeps that
     * much. */
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    /* Small blocks would not be merged when they are freed, and malloc_trim, which does merge them,
     * leaves the top of a thread's heap in place. */
    mallopt(M_MXFAST, 0);
}
