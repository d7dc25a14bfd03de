/* GET /v1/jobs/{id}/trials, the leaderboard of a sweep. */
#include "api/routes.h"

#include "daemon/sweeps/leaderboard.h"

enum {
    TRIALS_DEFAULT = 100,
    TRIALS_MAX = 1000,
};

static void send_leaderboard(struct request *request) {
    struct job_record record;
    if (!request_read_job(request, &record))
        return;
    struct error error;
    json_t *leaderboard =
        leaderboard_read(request->database, &record, (size_t)request->query.after,
                         query_limit(&request->query, TRIALS_DEFAULT, TRIALS_MAX), &error);
    if (leaderboard)
        reply_json(&request->reply, MHD_HTTP_OK, leaderboard);
    else
        reply_lookup_error(&request->reply, &error);
    job_record_done(&record);
}

void trials_list(struct request *request) {
    request_read(request, send_leaderboard, NULL);
}
