/* A job's threads. The owner cuts work into tiles by shape alone and the team runs them in any
 * order, so a tile's result must not depend on which thread gets it. */
#pragma once

#include <stddef.h>

enum {
    TEAM_MAX = 256
};

struct team;

/* `thread` is below the team's capacity and tells which scratch memory is this tile's to use. */
typedef void tile_function(void *context, size_t tile, size_t thread);

/* A team of one, the caller, that can grow to `capacity`. One thread at a time may use it. */
struct team *team_new(size_t capacity);
void team_free(struct team *team);

/* Starts or joins threads until there are `size`, held to 1..capacity. If the system refuses a
 * thread the team stays smaller, which costs time and nothing else. */
void team_resize(struct team *team, size_t size);
size_t team_size(const struct team *team);

/* Runs tiles 0..count-1 on the first `threads`, with denormals flushed to zero, and returns when
 * all are done. A lone tile runs on the caller's thread. All are in the caller's scope; see
 * base/abandon.h. */
void team_run_on(struct team *team, size_t threads, size_t count, tile_function *function,
                 void *context);

/* The same, but a thread takes a run of `count` adjacent tiles at once, for work that gains by
 * being done together. The runs depend on the threads, so no result may depend on them. */
typedef void run_function(void *context, size_t first, size_t count, size_t thread);
void team_run_in_runs(struct team *team, size_t threads, size_t count, run_function *function,
                      void *context);

static inline void team_run(struct team *team, size_t count, tile_function *function,
                            void *context) {
    team_run_on(team, TEAM_MAX, count, function, context);
}
