/* Memory meters. Each belongs to the thread that started it, which finds it in a thread-local
 * variable, since an allocator is given no context. */
#include "base/meter.h"

#include <assert.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum {
    STEP_BYTES = 256 << 10,
    SMALL_BLOCK_BYTES = 128, /* about twice what it takes to keep track of one */
};

/* More than any machine has, and little enough that no sum overflows. */
static const size_t most_bytes = (size_t)1 << 56;

struct heap_block {
    uintptr_t address;
    size_t bytes;
};

static _Thread_local struct meter *innermost;

void meter_start(struct meter *meter) {
    meter->outer = innermost;
    innermost = meter;
}

/* The heap keeps what is freed, where it would lie beside the next large allocation. */
static void trim_if_due(struct meter *meter) {
    if (meter->untrimmed_bytes - meter->used_bytes < METER_ALLOWANCE_BYTES)
        return;
    memory_trim();
    for (struct meter *each = meter; each; each = each->outer)
        each->untrimmed_bytes = each->used_bytes;
}

bool meter_stop(struct meter *meter, struct error *error) {
    assert(meter == innermost);
    innermost = meter->outer;
    tdestroy(meter->blocks, free);
    trim_if_due(meter);
    if (meter->refusal.code == ERROR_NONE)
        return true;
    *error = meter->refusal;
    return false;
}

size_t meter_counted_bytes(ptrdiff_t bytes) {
    return bytes > METER_ALLOWANCE_BYTES
               ? size_round_up((size_t)bytes - METER_ALLOWANCE_BYTES, STEP_BYTES)
               : 0;
}

static void ask_for(struct meter *meter, size_t bytes) {
    if (!meter->ask || bytes <= meter->granted_bytes || meter->refusal.code != ERROR_NONE)
        return;
    struct meter *suspended = innermost;
    innermost = NULL; /* the callback may allocate */
    struct error error;
    if (meter->ask(meter->context, bytes, &error)) {
        meter->granted_bytes = bytes;
    } else {
        meter->refusal = error;
        if (meter->stop)
            atomic_store(meter->stop, true);
    }
    innermost = suspended;
}

void meter_charge(size_t bytes) {
    if (innermost && bytes >= STEP_BYTES)
        trim_if_due(innermost);
    for (struct meter *meter = innermost; meter; meter = meter->outer) {
        meter->used_bytes += (ptrdiff_t)size_min(bytes, most_bytes);
        if (meter->used_bytes > meter->untrimmed_bytes)
            meter->untrimmed_bytes = meter->used_bytes;
        if (meter->used_bytes > meter->peak_bytes) {
            meter->peak_bytes = meter->used_bytes;
            ask_for(meter, meter_counted_bytes(meter->peak_bytes));
        }
    }
}

void meter_refund(size_t bytes) {
    for (struct meter *meter = innermost; meter; meter = meter->outer)
        meter->used_bytes -= (ptrdiff_t)size_min(bytes, most_bytes);
}

bool meter_check(struct error *error) {
    for (const struct meter *meter = innermost; meter; meter = meter->outer) {
        if (meter->refusal.code != ERROR_NONE) {
            *error = meter->refusal;
            return false;
        }
    }
    return true;
}

bool meter_try_charge(size_t bytes, struct error *error) {
    meter_charge(bytes);
    if (meter_check(error))
        return true;
    meter_refund(bytes);
    return false;
}

static size_t feed_parser(void *buffer, size_t size, void *context) {
    const char **rest = context;
    struct error refusal;
    if (!meter_check(&refusal))
        return (size_t)-1;
    size = strnlen(*rest, size);
    memcpy(buffer, *rest, size);
    *rest += size;
    return size;
}

json_t *meter_parse_json(const char *text) {
    return json_load_callback(feed_parser, (void *)&text, JSON_DECODE_ANY, NULL);
}

/* Blocks */

static int compare_blocks(const void *left, const void *right) {
    const struct heap_block *a = left, *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

static void **block_tree(void) {
    struct meter *meter = innermost;
    while (meter->outer)
        meter = meter->outer;
    return &meter->blocks;
}

void meter_remove_block(const void *block) {
    const struct heap_block key = {(uintptr_t)block};
    struct heap_block **node = innermost ? tfind(&key, block_tree(), compare_blocks) : NULL;
    if (!node)
        return;
    struct heap_block *found = *node;
    tdelete(found, block_tree(), compare_blocks);
    meter_refund(found->bytes);
    free(found);
}

void meter_add_block(const void *block, size_t bytes) {
    if (!innermost || !block || bytes < SMALL_BLOCK_BYTES)
        return;
    meter_remove_block(block); /* an earlier one at this address that another thread has freed */
    struct heap_block *added = memory_new(1, sizeof *added);
    *added = (struct heap_block){(uintptr_t)block, bytes};
    if (!tsearch(added, block_tree(), compare_blocks))
        abort();
    meter_charge(bytes);
}
