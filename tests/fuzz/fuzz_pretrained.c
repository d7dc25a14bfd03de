/* The settings of a pretrained model: an object with the contents of each file under its name. A
 * refusal names the folder. The layers of one that is accepted have every weight that it links. */
#include "base/json.h"
#include "data/text/token_inputs.h"
#include "nn/graph.h"
#include "pretrained/pretrained.h"
#include "support.h"

#define FOLDER "some-model"

static const char tokenizer_text[] = "{\"model\": {\"type\": \"WordPiece\", \"unk_token\": \"?\","
                                     " \"vocab\": {\"?\": 0, \"a\": 1, \"[MASK]\": 2}}}";

static bool add_file(struct assets *assets, const char *name, const char *text,
                     struct error *error) {
    const struct shape shape = {1, {strlen(text)}};
    void *room = assets_add(assets, name, DTYPE_U8, shape, error);
    if (room)
        memcpy(room, text, shape.dims[0]);
    return room != NULL;
}

static bool fill_assets(struct assets *assets, json_t *files, struct error *error) {
    const char *name;
    json_t *contents;
    bool ok = json_object_get(files, PROCESSOR_FILE) ||
              add_file(assets, TOKENIZER_FILE, tokenizer_text, error);
    json_object_foreach(files, name, contents) {
        char *text = json_print(contents, false);
        ok = ok && add_file(assets, name, text, error);
        free(text);
    }
    return ok && assets_seal(assets, FOLDER, error);
}

static void describe_fields(struct field *fields, const struct pretrained *pretrained,
                            bool masked) {
    const struct image_size size = pretrained->processor.conversion.size;
    fields_clear_optional(fields);
    fields[FIELD_LABELS] = field_of_numbers(FIELD_LABELS, (struct shape){0});
    fields[FIELD_INPUTS] =
        field_of_numbers(FIELD_INPUTS, (struct shape){3, {size.height, size.width, size.channels}});
    if (pretrained_reads_text(pretrained))
        token_inputs_describe(fields, pretrained->assets->tokenizer, pretrained->inputs.length,
                              pretrained->inputs.token_types);
    if (masked) {
        fields[FIELD_LABELS] = fields[FIELD_INPUTS];
        fields[FIELD_LABELS].name = field_name(FIELD_LABELS);
    }
}

static void check_link(const struct weight_link *link, const struct param_list *params) {
    size_t index = 0;
    while (index < params->count && strcmp(params->items[index]->name, link->ours.text) != 0)
        index++;
    assert(index < params->count);
    const struct shape *ours = &params->items[index]->shape, theirs = link_their_shape(link, ours);
    assert(shape_size(&theirs) * link->parts == shape_size(ours) * link->span);
}

static void check_blueprint(const struct blueprint *blueprint, const struct field *fields) {
    json_t *model = json_pack("{s:O}", "layers", blueprint->layers);
    json_t *loss_name = json_string("softmax_cross_entropy");
    struct error error = {0};
    struct loss loss;
    assert(loss_read(&loss, loss_name, "loss", NULL, &error));
    struct graph *graph = graph_new(model, "model", 0, NULL, &error);
    const bool built = graph && graph_build(graph, fields, &loss, &error);
    if (!built)
        fuzz_check_error(&error);
    for (size_t i = 0; built && i < blueprint->link_count; i++)
        if (blueprint->links[i].layout != LAYOUT_COUNTER)
            check_link(&blueprint->links[i], &graph->params);
    graph_free(graph);
    json_decref(loss_name);
    json_decref(model);
}

static void check_task(const struct pretrained *pretrained, bool masked) {
    struct field fields[FIELD_COUNT];
    describe_fields(fields, pretrained, masked);
    const struct pretrained_task task = {fields, masked, 3, TUNE_FULL};
    struct error error = {0};
    if (!pretrained_check_task(pretrained, &task, &error)) {
        fuzz_check_error(&error);
        return;
    }
    struct blueprint blueprint = pretrained_blueprint(pretrained, &task);
    check_blueprint(&blueprint, fields);
    blueprint_done(&blueprint);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_t *files = json_loadb((const char *)data, size, 0, NULL);
    struct assets *assets = assets_new();
    struct error error = {0};
    if (files && fill_assets(assets, files, &error)) {
        struct pretrained *pretrained = pretrained_from_assets(assets, FOLDER, &error);
        if (pretrained) {
            check_task(pretrained, false);
            if (pretrained_reads_text(pretrained))
                check_task(pretrained, true);
        } else {
            fuzz_check_error(&error);
            assert(strstr(error.message, FOLDER));
        }
        pretrained_close(pretrained);
    }
    assets_unref(assets);
    json_decref(files);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    return fuzz_mutate_json(data, size, max_size, seed);
}
