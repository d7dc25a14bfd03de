/* /v1/info and /healthz. */
#include "api/routes.h"

#include "base/json.h"
#include "kernels/kernels.h"

static json_t *describe_devices(const struct budget *in_use) {
    const struct gpus *gpus = gpus_found();
    json_t *devices = json_array();
    for (size_t i = 0; gpus && i < gpus->count; i++)
        json_array_append_new(devices,
                              json_pack("{s:o, s:o, s:o}", "name", json_text(gpus->infos[i].name),
                                        "memory_bytes", json_size(gpus->infos[i].memory_bytes),
                                        "memory_bytes_in_use", json_size(in_use->device_bytes[i])));
    return devices;
}

void info_get(struct request *request) {
    const struct daemon *daemon = request->api->daemon;
    json_t *data_roots = json_array();
    for (size_t i = 0; i < daemon->roots->data_count; i++)
        json_array_append_new(data_roots, json_text(daemon->roots->data[i]));

    json_t *info = json_object();
    json_object_set_new(info, "version", json_string(TRAIND_VERSION));
    json_object_set_new(info, "access", json_string(request->read_only ? "read" : "full"));
    json_object_set_new(info, "kernels", json_text(kernels_best()->name));
    json_object_set_new(info, "blas", json_text(kernels_blas_name()));
    struct budget in_use = scheduler_in_use(daemon->scheduler);
    json_object_set_new(info, "threads", json_size(daemon->threads));
    json_object_set_new(info, "threads_in_use", json_size(in_use.threads));
    json_object_set_new(info, "memory_bytes", json_size(daemon->memory_bytes));
    json_object_set_new(info, "memory_bytes_in_use", json_size(in_use.memory_bytes));
    json_object_set_new(info, "devices", describe_devices(&in_use));
    json_object_set_new(info, "data_roots", data_roots);
    json_object_set_new(info, "runs_root", json_text(daemon->roots->runs));
    reply_json(&request->reply, MHD_HTTP_OK, info);
}

void info_health(struct request *request) {
    reply_json(&request->reply, MHD_HTTP_OK, json_pack("{s:s}", "status", "ok"));
}
