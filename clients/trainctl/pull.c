/* The command `pull`, which downloads a model from the hub and stores it as an upload. The daemon
 * itself never fetches anything. */
#include <stdlib.h>
#include <string.h>

#include "model_files.h"
#include "upload.h"

static bool download_all(struct packing_list *list, struct downloads *downloads,
                         const struct model_files *chosen, struct error *error) {
    const struct repository *repository = downloads->repository;
    note("pulling %zu files, %s, of %s at %.12s", chosen->count,
         phrase_bytes((double)chosen->total_bytes).text, repository->id.text,
         repository->commit.text);
    download_bar_start(&downloads->bar, chosen->total_bytes);
    bool ok = true;
    for (size_t i = 0; ok && i < chosen->count; i++) {
        struct path path;
        ok = download_file(downloads, &chosen->files[i], &path, error);
        if (ok)
            packing_list_add(list, chosen->files[i].name, path.text);
    }
    download_bar_stop(&downloads->bar);
    return ok;
}

static bool store(struct invocation *call, const struct repository *repository,
                  const struct packing_list *list, struct error *error) {
    const char *name = call->arguments[1] ? call->arguments[1] : basename(repository->id.text);
    json_t *upload, *files;
    if (!upload_archive(call, name, list, &upload, error))
        return false;
    json_object_set_new(upload, "repository", json_string(repository->id.text));
    json_object_set_new(upload, "commit", json_string(repository->commit.text));
    json_object_set_new(upload, "files", files = json_array());
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(files, json_string(list->entries[i].name));
    upload_show(call, upload);
    json_decref(upload);
    return true;
}

static bool pull(struct invocation *call, const struct repository *repository,
                 struct error *error) {
    struct downloads downloads;
    if (!downloads_open(&downloads, repository, error))
        return false;
    struct model_files chosen = {0};
    struct packing_list list = {0};
    const bool ok = model_files_choose(&chosen, &downloads, error) &&
                    download_all(&list, &downloads, &chosen, error) &&
                    store(call, repository, &list, error);
    packing_list_done(&list);
    free(chosen.files);
    downloads_close(&downloads, !ok);
    return ok;
}

bool command_pull(struct invocation *call, struct error *error) {
    if (!upload_check_daemon(call, error))
        return false;
    struct hub hub = {0};
    struct repository repository = {&hub};
    const bool ok = hub_open(&hub, error) &&
                    repository_open(&repository, call->arguments[0], error) &&
                    pull(call, &repository, error);
    if (!ok && call->client.status == STATUS_OK)
        call->client.status = hub.status;
    repository_close(&repository);
    hub_close(&hub);
    return ok;
}
