/* Communication between the worker processes of a data-parallel run. NULL stands for a run with a
 * single worker, and every function here accepts it.
 *
 * A transport only moves bytes. All sums are made on top of it, in a fixed order, so a run's bits
 * depend on the number of its workers and on nothing about the network. Every worker makes the same
 * calls in the same order, on the run's thread. If a worker is lost, the others' calls never
 * return, and the process that started them ends them all. */
#pragma once

#include <stddef.h>

#include "base/error.h"

struct transport {
    size_t rank, size;
    /* Gives everyone `root`'s bytes. */
    void (*broadcast)(void *data, size_t bytes, size_t root);
    /* `blocks` has a block for each rank. Everyone brings its own, and gets the others'. */
    void (*all_gather)(void *blocks, size_t block_bytes);
    /* Sends each other rank its block of `blocks`, and puts what it sends in that of `inbox`. */
    void (*all_to_all)(void *inbox, const void *blocks, size_t block_bytes);
};

struct collective;

struct collective *collective_new(struct transport transport);
void collective_free(struct collective *collective);

size_t collective_rank(const struct collective *collective);
size_t collective_size(const struct collective *collective);

/* Rank 0 leads: it alone writes files and reports events. */
static inline bool collective_leads(const struct collective *collective) {
    return collective_rank(collective) == 0;
}

/* From the leader. */
void collective_broadcast(struct collective *collective, void *data, size_t bytes);
/* The leader's `text` as a new string, which the caller frees. The other workers' `text` is
 * ignored. */
char *collective_broadcast_text(struct collective *collective, const char *text);

void collective_all_gather(struct collective *collective, void *blocks, size_t block_bytes);
void collective_all_to_all(struct collective *collective, void *inbox, const void *blocks,
                           size_t block_bytes);

/* Replaces each value with its sum over the workers. For short arrays: it takes one round, in which
 * everyone gets everything. */
void collective_sum(struct collective *collective, double *values, size_t count);

/* Succeeds if everyone is `ok`. Otherwise everyone gets the error of the lowest rank that has one,
 * where any real error comes before a stop. All later agreements then fail at once, without
 * communicating.
 *
 * The rule for callers is that after anything that can fail, the next collective call is an
 * agreement. A worker that fails alone then only has to call this, wherever the others are. */
bool collective_agree(struct collective *collective, bool ok, struct error *error);
/* The same, and everyone gets the leader's `*figure`. */
bool collective_agree_on(struct collective *collective, bool ok, size_t *figure,
                         struct error *error);
/* After an agreement has failed, lets later ones succeed again. Everyone calls it, or nobody. */
void collective_reset(struct collective *collective);
