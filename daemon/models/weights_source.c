/* A job is looked up through a connection that lasts only for that. */
#include "daemon/models/weights_source.h"

#include "daemon/models/job_checkpoint.h"

static bool open_of_job(struct weights_source *source, const struct model_reference *reference,
                        const struct roots *roots, struct error *error) {
    struct database *database = database_open_reader(database_path(roots->state).text, error);
    if (!database)
        return false;
    struct found_checkpoint found;
    if (job_checkpoint_find(&found, &(struct checkpoint_query){database, roots, reference->job},
                            reference->checkpoint, error))
        source->checkpoint = job_checkpoint_open(found.fd, found.path.text, roots, error);
    if (source->checkpoint)
        source->metrics =
            read_metrics_of_step(database, found.job, (int64_t)source->checkpoint->step);
    const bool ok = database_finish(database, error) && source->checkpoint;
    database_close(database);
    return ok;
}

bool weights_source_open(struct weights_source *source, const struct model_reference *reference,
                         const struct roots *roots, const struct registry *registry,
                         struct error *error) {
    if (reference->job)
        return open_of_job(source, reference, roots, error);
    struct model_version version;
    if (!registry_open_version(&version, registry, reference->model, reference->version, error))
        return false;
    source->version = version.number;
    source->checkpoint = checkpoint_from_file(version.fd, version.name.text, error);
    return source->checkpoint != NULL;
}

void weights_source_close(struct weights_source *source) {
    checkpoint_close(source->checkpoint);
    json_decref(source->metrics);
    *source = (struct weights_source){0};
}
