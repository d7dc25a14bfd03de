/* Makes a sweep's next trial. It chooses the point on libuv's pool, and then submits the spec
 * through admission, as a client would. The functions here are called on the loop thread. */
#pragma once

#include "daemon/jobs/admission.h"
#include "daemon/sweeps/standings.h"

/* Zeroed but for its first two members, it is idle. */
struct trial_maker {
    struct job *sweep;
    const struct standings *standings;

    bool busy;
    unsigned tries;    /* in a row that have made no trial */
    unsigned failures; /* the last of those that met a fault, such as EIO, and did not only wait */
    struct error error;
    double retry_at; /* on the monotonic clock; 0 unless the last try has failed */

    /* Private, and the pool's while it chooses. */
    uv_work_t work;
    json_t *spec; /* a copy of the sweep's, since JSON is not shared between threads */
    bool clears;  /* the sweep replaces what its folder holds */
    bool chosen;
    struct trial_order order;
    char *text;
    struct admission *admission;
};

/* Starts on trial `standings->count`. Once that is on disk, the sweep's kind hears of it through
 * `on_child_added`. A review is asked for whatever the outcome. The sweep's `control.stop` abandons
 * the work. It copies `working_spec`, for which see struct trial_order. */
void trial_maker_start(struct trial_maker *maker, const json_t *working_spec);
/* Not while it is busy. */
void trial_maker_done(struct trial_maker *maker);
