/* A file of torch.save. Every tensor of one that opens can be read unless it is refused, and the
 * reader asks for no byte outside the file. */
#include "base/file.h"
#include "base/memory.h"
#include "support.h"
#include "torch/weight_file.h"

enum {
    ELEMENTS_MAX = 1 << 14 /* that are read of an expanded tensor, to keep the runs short */
};

static bool read_chunk(void *context, void *out, size_t size, uint64_t offset,
                       struct error *error) {
    const struct chunk *chunk = context;
    (void)error;
    assert(size_add(offset, size) <= chunk->size);
    if (size > 0)
        memcpy(out, (const char *)chunk->data + offset, size);
    return true;
}

/* The stored values, once converted, are the floats, and so every element was written. */
static void read_tensor(const struct safetensors *file, const struct tensor *tensor) {
    struct error error = {0};
    const size_t count = shape_size(&tensor->shape);
    assert(safetensors_find(file, tensor->name) == tensor);
    if (!safetensors_check_readable(file, tensor, &error) || count > ELEMENTS_MAX)
        return;
    void *stored = memory_new(count, dtype_size(tensor->dtype));
    float *floats = memory_new(count, sizeof *floats),
          *converted = memory_new(count, sizeof *floats);
    memset(floats, 0x55, count * sizeof *floats);
    assert(safetensors_read(file, tensor, stored, &error));
    assert(safetensors_read_floats(file, tensor, floats, &error));
    dtype_to_float(converted, stored, tensor->dtype, count);
    assert(memcmp((void *)floats, (void *)converted, count * sizeof *floats) == 0);
    free(converted);
    free(floats);
    free(stored);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct chunk chunk = {data, size};
    const struct byte_source source = {read_chunk, &chunk, size};
    struct error error = {0};
    struct safetensors *file = weight_file_open_source(&source, "input", &error);
    if (!file || !safetensors_verify(file, &error))
        fuzz_check_error(&error);
    for (size_t i = 0; file && i < safetensors_count(file); i++)
        read_tensor(file, safetensors_at(file, i));
    safetensors_close(file);
    return 0;
}
