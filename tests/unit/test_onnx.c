/* What the ONNX export refuses. tests/e2e/predict/test_onnx.py runs what it writes. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "nn/layer.h"
#include "predict/onnx_export.h"
#include "support.h"

TestSuite(onnx, .init = scratch_enter, .fini = scratch_leave, .timeout = 30);

Test(onnx, every_layer_has_a_writer) {
    cr_assert_not_null(layer_type_at(0));
    for (size_t i = 0; layer_type_at(i); i++)
        cr_expect_not_null(layer_type_at(i)->write_onnx, "%s needs a write_onnx",
                           layer_type_at(i)->name);
}

/* Exports the file "model", which must fail and write nothing. */
static struct error refuse(void) {
    struct error error = {0};
    struct checkpoint *checkpoint = checkpoint_open("model", &error);
    cr_assert_not_null(checkpoint, "%s", error.message);
    int fd = open("model.onnx", O_WRONLY | O_CREAT, 0600);
    cr_assert_geq(fd, 0);
    cr_expect_not(onnx_export(checkpoint, fd, &error));
    cr_expect_eq(lseek(fd, 0, SEEK_END), 0);
    close(fd);
    checkpoint_close(checkpoint);
    return error;
}

/* Takes `spec`. */
static json_t *describe(json_t *spec, size_t features) {
    json_t *inputs = parse_json("{'input_shape': [%zu], 'label_shape': [], 'scale': 1}", features);
    char *texts[] = {json_print(spec, false), json_print(inputs, false)};
    json_t *metadata = json_pack("{s:s, s:s, s:s, s:s, s:s}", "traind_format", "1", "step", "0",
                                 "stage", "0", "spec", texts[0], "preprocessing", texts[1]);
    free(texts[0]);
    free(texts[1]);
    json_decref(inputs);
    json_decref(spec);
    return metadata;
}

/* A dense layer of two units. Its weights are a hole in the file, and the checksum is wrong. */
static void save_hollow(size_t features) {
    size_t bytes = features * 2 * sizeof(float);
    json_t *metadata = describe(parse_json("{'model': {'layers': [{'name': 'a', 'type': 'dense', "
                                           "'units': 2, 'use_bias': false}]}}"),
                                features);
    json_object_set_new(metadata, "checksum", json_string("xxh3:0123456789abcdef"));
    json_t *header = parse_json(
        "{'params/a/kernel': {'dtype': 'F32', 'shape': [%zu, 2], 'data_offsets': [0, %zu]}}",
        features, bytes);
    json_object_set_new(header, "__metadata__", metadata);
    char *text = json_print(header, false);

    struct error error;
    uint64_t length = strlen(text);
    struct chunk chunks[] = {{&length, sizeof length}, {text, length}};
    cr_assert(file_publish("model", 0600, chunks, 2, &error));
    cr_assert_eq(truncate("model", (off_t)(sizeof length + length + bytes)), 0);
    free(text);
    json_decref(header);
}

Test(onnx, a_damaged_checkpoint_is_refused) {
    save_hollow(4);
    struct error error = refuse();
    expect_error(&error, ERROR_CORRUPT, "", "does not match its checksum");
}

/* The weights alone are 8 bytes short of 2 GiB. */
Test(onnx, a_model_beyond_2_gib_is_refused) {
    save_hollow(((size_t)1 << 28) - 1);
    struct error error = refuse();
    expect_error(&error, ERROR_UNSUPPORTED, "", "less than 2 GiB");
}

Test(onnx, a_programs_own_layer_or_loss_is_refused) {
    static const char *const cases[][3] = {
        {"mine", "mse", "model.layers[0].type"},
        {"relu", "mine", "loss"},
    };
    for (size_t i = 0; i < 2; i++) {
        json_t *metadata =
            describe(parse_json("{'model': {'layers': [{'type': '%s'}]}, 'loss': '%s'}",
                                cases[i][0], cases[i][1]),
                     1);
        struct error error;
        uint64_t size;
        cr_assert(safetensors_write("model", NULL, 0, metadata, &size, &error));
        json_decref(metadata);
        error = refuse();
        expect_error(&error, ERROR_UNSUPPORTED, cases[i][2], "not a program's own");
    }
}
