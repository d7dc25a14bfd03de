/* GET /v1/jobs/{id}/predictions: the file that a job in the mode `predict` has written. */
#include "api/routes.h"

#include "checkpoint/model_dir.h"

static void send_file(struct request *request, const struct job_record *record) {
    const struct opener *opener = &request->api->daemon->roots->opener;
    const struct path path = model_dir_predictions(record->model_dir, record->id, PREDICTIONS_FILE);
    struct error error;
    int fd;
    if (!opener->open(opener->context, path_format("run:%s", path.text).text, &fd, &error)) {
        if (error.code == ERROR_NOT_FOUND)
            reply_refuse(&request->reply, REFUSE_GONE, "the predictions of job %s are gone",
                         record->id);
        else
            reply_error(&request->reply, &error);
        return;
    }
    reply_attachment(&request->reply, fd, path_format("%s-" PREDICTIONS_FILE, record->id).text);
    if (reply_is_file(&request->reply))
        request->reply.content_type = "text/csv; charset=utf-8";
}

static void find_file(struct request *request) {
    struct job_record record;
    if (!request_read_job(request, &record))
        return;
    if (!job_kind_of_record(&record)->scores)
        reply_refuse(&request->reply, REFUSE_NOT_FOUND,
                     "job %s has no predictions, since its mode is not \"predict\"", record.id);
    else if (record.status.state != JOB_SUCCEEDED)
        reply_refuse(&request->reply, REFUSE_WRONG_STATE,
                     "job %s is %s, and has predictions only once it has succeeded", record.id,
                     job_state_name(record.status.state));
    else
        send_file(request, &record);
    job_record_done(&record);
}

void predictions_get(struct request *request) {
    request_read(request, find_file, NULL);
}
