/* Shows a torch.save file as a safetensors file. Its pickle is read once, and only the places of
 * the tensors are kept. An open file is immutable, so any number of threads may read from it. */
#include "torch/weight_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "params/foreign_file.h"
#include "torch/state_dict.h"
#include "torch/view.h"

struct torch_file {
    struct foreign_file foreign;
    char *name;
    struct byte_source source;
    struct state_dict weights;
    bool big_endian;
};

static struct foreign_tensor describe_tensor(const struct foreign_file *foreign, size_t index) {
    const struct torch_file *file = OWNER_OF(foreign, struct torch_file, foreign);
    const struct torch_tensor *tensor = &file->weights.tensors[index];
    const struct view *view = &tensor->view;
    return (struct foreign_tensor){
        .tensor = {tensor->name, view->type->dtype, view->shape},
        .type = view->type->name,
        .rank = view->rank,
        .size_bytes = shape_size(&view->shape) * view->type->size_bytes,
        .position = tensor->storage_offset + view->offset * view->type->size_bytes,
    };
}

static bool read_tensor(const struct foreign_file *foreign, size_t index, void *out, bool as_floats,
                        struct error *error) {
    const struct torch_file *file = OWNER_OF(foreign, struct torch_file, foreign);
    const struct torch_tensor *tensor = &file->weights.tensors[index];
    const struct view_place place = {tensor->storage_offset, file->big_endian};
    struct cursor cursor;
    cursor_init(&cursor, &file->source, file->name);
    const bool ok = view_read(&tensor->view, place, &cursor, out, as_floats, error);
    cursor_done(&cursor);
    return ok;
}

static bool verify_records(const struct foreign_file *foreign, struct error *error) {
    const struct torch_file *file = OWNER_OF(foreign, struct torch_file, foreign);
    struct cursor cursor;
    cursor_init(&cursor, &file->source, file->name);
    bool ok = true;
    for (size_t i = 0; ok && i < file->weights.record_count; i++)
        ok = record_verify(&file->weights.records[i], &cursor, error);
    cursor_done(&cursor);
    return ok;
}

static void close_file(struct foreign_file *foreign) {
    struct torch_file *file = OWNER_OF(foreign, struct torch_file, foreign);
    if (foreign->fd >= 0)
        close(foreign->fd);
    state_dict_done(&file->weights);
    free(file->name);
    free(file);
}

static const struct foreign_format torch_format = {describe_tensor, read_tensor, verify_records,
                                                   close_file};

static bool read_descriptor(void *context, void *out, size_t size, uint64_t offset,
                            struct error *error) {
    const struct torch_file *file = context;
    return file_read_at(file->foreign.fd, file->name, out, size, offset, error);
}

/* Opening */

enum {
    START_BYTES = 9
};

enum file_form {
    FORM_UNKNOWN,
    FORM_SAFETENSORS,
    FORM_ZIP,
    FORM_LEGACY,
};

/* Safetensors comes first, since the length that it starts with can look like a pickle's start. A
 * file that is too short to tell is taken for one, and is then found to be truncated. */
static enum file_form form_of(const unsigned char start[START_BYTES]) {
    if (safetensors_starts_with(start))
        return FORM_SAFETENSORS;
    if (memcmp(start, "PK\3\4", 4) == 0)
        return FORM_ZIP;
    return start[0] == 0x80 && start[1] >= 2 && start[1] <= 5 ? FORM_LEGACY : FORM_UNKNOWN;
}

static enum file_form read_form(const struct torch_file *file, struct error *error) {
    const struct byte_source *source = &file->source;
    unsigned char start[START_BYTES] = {[START_BYTES - 1] = '{'};
    if (!source->read_at(source->context, start, size_min(sizeof start, source->size_bytes), 0,
                         error))
        return FORM_UNKNOWN;
    const enum file_form form = form_of(start);
    if (form == FORM_UNKNOWN)
        error_set(error, ERROR_CORRUPT,
                  "%s is not a valid safetensors file or torch.save file: it starts like neither",
                  file->name);
    return form;
}

static bool read_weights(struct torch_file *file, enum file_form form, struct error *error) {
    struct container container = {0};
    cursor_init(&container.cursor, &file->source, file->name);
    const bool ok = (form == FORM_ZIP ? container_read_zip(&container, error)
                                      : container_read_legacy(&container, error)) &&
                    state_dict_read(&file->weights, &container, error);
    file->big_endian = container.big_endian;
    file->foreign.count = file->weights.count;
    container_done(&container);
    return ok;
}

/* The file gives up its descriptor, if it has one. */
static struct safetensors *open_safetensors(struct torch_file *file, struct error *error) {
    const int fd = file->foreign.fd;
    file->foreign.fd = -1;
    return fd >= 0 ? safetensors_open(fd, file->name, error)
                   : safetensors_open_source(&file->source, file->name, error);
}

static struct safetensors *open_either(int fd, struct byte_source source, const char *name,
                                       struct error *error) {
    struct torch_file *file = memory_new(1, sizeof *file);
    *file =
        (struct torch_file){{&torch_format, fd, source.size_bytes}, text_new("%s", name), source};
    if (source.read_at == read_descriptor)
        file->source.context = file;
    const enum file_form form = read_form(file, error);
    if ((form == FORM_ZIP || form == FORM_LEGACY) && read_weights(file, form, error))
        return safetensors_open_foreign(&file->foreign, name, error);
    struct safetensors *plain = form == FORM_SAFETENSORS ? open_safetensors(file, error) : NULL;
    close_file(&file->foreign);
    return plain;
}

struct safetensors *weight_file_open(int fd, const char *name, struct error *error) {
    struct stat status;
    if (fstat(fd, &status) != 0) {
        error_set_errno(error, errno, "cannot read %s", name);
        close(fd);
        return NULL;
    }
    const struct byte_source source = {read_descriptor, .size_bytes = (uint64_t)status.st_size};
    return open_either(fd, source, name, error);
}

struct safetensors *weight_file_open_source(const struct byte_source *source, const char *name,
                                            struct error *error) {
    return open_either(-1, *source, name, error);
}

const char *weight_file_passed_over(const struct safetensors *file) {
    const struct foreign_file *foreign = safetensors_foreign(file);
    return foreign && foreign->format == &torch_format
               ? OWNER_OF(foreign, struct torch_file, foreign)->weights.passed_over
               : NULL;
}
