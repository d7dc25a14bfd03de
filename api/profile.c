/* /v1/jobs/{id}/profile. The trainer keeps the profile as a file in the model directory. Several
 * jobs may use a directory one after another, so the file names the job that wrote it. */
#include "api/routes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/model_dir.h"
#include "daemon/jobs/kind.h"
#include "spec/job_spec.h"

enum {
    PROFILE_BYTES_MAX = 8 << 20, /* room for the most layers, with the longest names */
};

static json_t *parse_file(int fd, const char *path, struct error *error) {
    struct stat file;
    if (fstat(fd, &file) != 0) {
        error_set_errno(error, errno, "cannot read %s", path);
        return NULL;
    }
    size_t size = (size_t)file.st_size;
    if (size == 0) { /* as a power cut may leave it */
        error_set(error, ERROR_NOT_FOUND, "%s is empty", path);
        return NULL;
    }
    if (size > PROFILE_BYTES_MAX) {
        error_set(error, ERROR_CORRUPT, "%s has %zu bytes, and a profile at most %d", path, size,
                  PROFILE_BYTES_MAX);
        return NULL;
    }
    char *text = malloc(size);
    json_t *profile = NULL;
    if (!text) {
        error_set(error, ERROR_NO_MEMORY, "there is no memory to read %s", path);
    } else if (file_read_at(fd, path, text, size, 0, error)) {
        profile = json_loadb(text, size, 0, NULL);
        if (!json_is_array(json_object_get(profile, "phases")) ||
            !json_is_array(json_object_get(profile, "layers"))) {
            error_set(error, ERROR_CORRUPT, "%s is not a profile", path);
            json_decref(profile);
            profile = NULL;
        }
    }
    free(text);
    return profile;
}

/* Returns the profile in the job's directory, whichever job wrote it. Fails with ERROR_NOT_FOUND if
 * there is none. */
static json_t *load(const struct opener *opener, const struct job_record *record,
                    struct error *error) {
    struct path path = path_format("run:%s/" PROFILE_FILE, record->model_dir);
    int fd;
    if (!opener->open(opener->context, path.text, &fd, error))
        return NULL;
    json_t *profile = parse_file(fd, path.text, error);
    close(fd);
    return profile;
}

static bool check_trains(const struct job_record *record, struct error *error) {
    if (job_kind_of_record(record)->trains)
        return true;
    error_set(error, ERROR_NOT_FOUND, "job %s does not train, so it has no profile", record->id);
    return fail_hint(error, "ask the job that trains in %s", record->model_dir);
}

/* `other` is the profile that is there instead, or NULL. */
static void explain_missing(const struct job_record *record, const json_t *other,
                            struct error *error) {
    bool done = job_state_done(record->status.state);
    error_set(error, ERROR_NOT_FOUND, "job %s has no profile%s", record->id, done ? "" : " yet");
    const char *owner = json_string_value(json_object_get(other, "job"));
    if (other)
        error_set(error, ERROR_NOT_FOUND, "%s: the one in %s is %s%s", error->message,
                  record->model_dir, owner ? "from job " : "from another run", owner ? owner : "");
    if (!done)
        error_set_hint(error, "the first is written after two steps and a second of training");
    else if (other)
        error_set_hint(error, "a directory has only the profile that was written last");
    else
        error_set_hint(
            error, "only a network on the CPU and without folds has one, from its second step on");
}

static json_t *load_own(const struct opener *opener, const struct job_record *record,
                        struct error *error) {
    if (!check_trains(record, error))
        return NULL;
    json_t *profile = load(opener, record, error);
    const char *owner = json_string_value(json_object_get(profile, "job"));
    if (owner && strcmp(owner, record->id) == 0)
        return profile;
    if (profile || error->code == ERROR_NOT_FOUND)
        explain_missing(record, profile, error);
    json_decref(profile);
    return NULL;
}

static void send_profile(struct request *request) {
    struct job_record record;
    if (!request_read_served_job(request, &record))
        return;
    struct error error;
    json_t *profile = load_own(&request->api->daemon->roots->opener, &record, &error);
    if (profile)
        reply_json(&request->reply, MHD_HTTP_OK, profile);
    else if (error.code == ERROR_NOT_FOUND)
        reply_refuse_with(&request->reply, REFUSE_NOT_FOUND, &error);
    else
        reply_error(&request->reply, &error);
    job_record_done(&record);
}

void profile_get(struct request *request) {
    request_read(request, send_profile, NULL);
}
