/* What the ONNX export refuses. tests/e2e/test_onnx.py runs what it writes. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "onnx/layers.h"
#include "onnx/onnx.h"
#include "support.h"

TestSuite(onnx, .init = scratch_enter, .fini = scratch_leave, .timeout = 30);

Test(onnx, every_layer_has_a_writer) {
    cr_assert_not_null(layer_type_at(0));
    for (size_t i = 0; layer_type_at(i); i++)
        cr_expect_not_null(onnx_writer_of(layer_type_at(i)), "%s needs a row in onnx/layers.c",
                           layer_type_at(i)->name);
}

/* Exports a model of one dense layer, whose weights are a hole in the file and whose checksum is
 * wrong. It must fail, and write nothing. */
static struct error refuse(size_t features, size_t units) {
    json_t *spec = parse_json("{'model': {'layers': [{'name': 'a', 'type': 'dense', 'units': %zu, "
                              "'use_bias': false}]}}",
                              units);
    json_t *inputs = parse_json("{'input_shape': [%zu], 'label_shape': [], 'scale': 1}", features);
    size_t bytes = features * units * sizeof(float);
    json_t *header = parse_json(
        "{'params/a/kernel': {'dtype': 'F32', 'shape': [%zu, %zu], 'data_offsets': [0, %zu]}, "
        "'__metadata__': {'traind_format': '1', 'step': '0', 'stage': '0', "
        "'checksum': 'xxh3:0123456789abcdef'}}",
        features, units, bytes);
    char *texts[] = {json_print(spec, false), json_print(inputs, false), NULL};
    json_t *metadata = json_object_get(header, "__metadata__");
    json_object_set_new(metadata, "spec", json_string(texts[0]));
    json_object_set_new(metadata, "preprocessing", json_string(texts[1]));
    texts[2] = json_print(header, false);

    struct error error = {0};
    uint64_t length = strlen(texts[2]);
    struct chunk chunks[] = {{&length, sizeof length}, {texts[2], length}};
    cr_assert(file_publish("model", 0600, chunks, 2, &error));
    cr_assert_eq(truncate("model", (off_t)(sizeof length + length + bytes)), 0);
    struct checkpoint *checkpoint = checkpoint_open("model", &error);
    cr_assert_not_null(checkpoint, "%s", error.message);

    int fd = open("model.onnx", O_WRONLY | O_CREAT, 0600);
    cr_assert_geq(fd, 0);
    cr_expect_not(onnx_export(checkpoint, fd, &error));
    cr_expect_eq(lseek(fd, 0, SEEK_END), 0);
    close(fd);
    checkpoint_close(checkpoint);
    for (size_t i = 0; i < 3; i++)
        free(texts[i]);
    json_decref(header);
    json_decref(inputs);
    json_decref(spec);
    return error;
}

Test(onnx, a_damaged_checkpoint_is_refused) {
    struct error error = refuse(4, 3);
    expect_error(&error, ERROR_CORRUPT, "", "does not match its checksum");
}

/* The weights alone are 8 bytes short of 2 GiB. */
Test(onnx, a_model_beyond_2_gib_is_refused) {
    struct error error = refuse(((size_t)1 << 28) - 1, 2);
    expect_error(&error, ERROR_UNSUPPORTED, "", "less than 2 GiB");
}
