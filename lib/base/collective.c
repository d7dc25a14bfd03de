/* Sums and agreements over a transport. Owned by the run's thread. */
#include "base/collective.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum {
    ROUND_VALUES = 4096
};

struct vote {
    uint64_t code, figure;
};

struct collective {
    struct transport transport;
    double *values;     /* ROUND_VALUES for each rank */
    struct vote *votes; /* by rank */
    bool failed;
};

struct collective *collective_new(struct transport transport) {
    struct collective *collective = memory_new(1, sizeof *collective);
    collective->transport = transport;
    collective->values = memory_new(transport.size, ROUND_VALUES * sizeof(double));
    collective->votes = memory_new(transport.size, sizeof(struct vote));
    return collective;
}

void collective_free(struct collective *collective) {
    if (!collective)
        return;
    free(collective->values);
    free(collective->votes);
    free(collective);
}

size_t collective_rank(const struct collective *collective) {
    return collective ? collective->transport.rank : 0;
}

size_t collective_size(const struct collective *collective) {
    return collective ? collective->transport.size : 1;
}

void collective_broadcast(struct collective *collective, void *data, size_t bytes) {
    if (collective)
        collective->transport.broadcast(data, bytes, 0);
}

char *collective_broadcast_text(struct collective *collective, const char *text) {
    size_t length = collective_leads(collective) ? strlen(text) : 0;
    collective_broadcast(collective, &length, sizeof length);
    char *copy = memory_new(length + 1, 1);
    if (collective_leads(collective))
        memcpy(copy, text, length + 1);
    collective_broadcast(collective, copy, length);
    return copy;
}

void collective_all_gather(struct collective *collective, void *blocks, size_t block_bytes) {
    if (collective)
        collective->transport.all_gather(blocks, block_bytes);
}

void collective_all_to_all(struct collective *collective, void *inbox, const void *blocks,
                           size_t block_bytes) {
    if (collective)
        collective->transport.all_to_all(inbox, blocks, block_bytes);
}

void collective_sum(struct collective *collective, double *values, size_t count) {
    for (size_t round; collective && count > 0; values += round, count -= round) {
        round = size_min(count, ROUND_VALUES);
        double *all = collective->values;
        memcpy(all + collective->transport.rank * round, values, round * sizeof *all);
        collective_all_gather(collective, all, round * sizeof *all);
        memcpy(values, all, round * sizeof *all);
        for (size_t rank = 1; rank < collective->transport.size; rank++)
            for (size_t i = 0; i < round; i++)
                values[i] += all[rank * round + i];
    }
}

static int gravity(const struct vote *vote) {
    return (vote->code != ERROR_NONE) + (vote->code != ERROR_NONE && vote->code != ERROR_STOPPED);
}

bool collective_agree_on(struct collective *collective, bool ok, size_t *figure,
                         struct error *error) {
    if (!collective || collective->failed)
        return ok && !collective;
    const struct transport *transport = &collective->transport;
    struct vote *votes = collective->votes;
    votes[transport->rank] = (struct vote){ok ? ERROR_NONE : error->code, *figure};
    collective_all_gather(collective, votes, sizeof *votes);
    *figure = votes[0].figure;

    size_t worst = 0;
    for (size_t rank = 1; rank < transport->size; rank++)
        worst = gravity(&votes[rank]) > gravity(&votes[worst]) ? rank : worst;
    if (votes[worst].code == ERROR_NONE)
        return true;
    if (worst == transport->rank && worst > 0 && error->code != ERROR_STOPPED) {
        struct error own = *error;
        error_set(&own, own.code, "worker %zu: %s", worst, own.message);
        memcpy(error->message, own.message, sizeof own.message);
    }
    transport->broadcast(error, sizeof *error, worst);
    collective->failed = true;
    return false;
}

void collective_reset(struct collective *collective) {
    if (collective)
        collective->failed = false;
}

bool collective_agree(struct collective *collective, bool ok, struct error *error) {
    return collective_agree_on(collective, ok, &(size_t){0}, error);
}
