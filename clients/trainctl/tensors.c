/* The commands `inspect` and `diff`, for safetensors files from any writer. They hold one tensor
 * of each file in memory at a time. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "command.h"
#include "params/weights.h"

static struct safetensors *open_verified(const char *path, struct error *error) {
    int fd;
    struct safetensors *file =
        file_open(path, &fd, error) ? safetensors_open(fd, path, error) : NULL;
    if (file && !safetensors_verify(file, error)) {
        safetensors_close(file);
        return NULL;
    }
    return file;
}

/* A metadata value as the JSON that it spells, or else as text; NULL if there is none. */
static json_t *metadata(const struct safetensors *file, const char *key) {
    const char *text = safetensors_metadata(file, key);
    json_t *parsed = text ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    return parsed || !text ? parsed : json_text(text);
}

/* A tensor as it is stored. */
struct tensor_values {
    struct arena bytes;
    enum dtype dtype;
    size_t count;
};

static bool values_read(struct tensor_values *values, const struct safetensors *file,
                        const struct tensor *tensor, struct error *error) {
    values->dtype = tensor->dtype;
    values->count = shape_size(&tensor->shape);
    return arena_init(&values->bytes, tensor_size_bytes(tensor), tensor->name, error) &&
           safetensors_read(file, tensor, values->bytes.base, error);
}

static const void *values_address(const struct tensor_values *values, size_t index) {
    return values->bytes.base + index * dtype_size(values->dtype);
}

static double values_at(const struct tensor_values *values, size_t index) {
    float value;
    dtype_to_float(&value, values_address(values, index), values->dtype, 1);
    return value;
}

/* inspect */

static json_t *summarise(const struct tensor *tensor, const struct tensor_values *values) {
    double mean = 0, squares = 0, low = INFINITY, high = -INFINITY;
    size_t finite = 0;
    for (size_t i = 0; i < values->count; i++) {
        double value = values_at(values, i), step = value - mean;
        if (!isfinite(value))
            continue;
        mean += step / (double)++finite;
        squares += step * (value - mean);
        low = fmin(low, value);
        high = fmax(high, value);
    }
    return json_pack("{s:o, s:s, s:o, s:o, s:o, s:o, s:o, s:o}", "name", json_text(tensor->name),
                     "dtype", dtype_name(tensor->dtype), "shape", json_shape(&tensor->shape),
                     "mean", json_measure(finite ? mean : NAN), "std",
                     json_measure(finite ? sqrt(squares / (double)finite) : NAN), "min",
                     json_measure(low), "max", json_measure(high), "not_finite",
                     json_size(values->count - finite));
}

/* Maps names to indices in the file. Unless `all`, a file whose weights have WEIGHTS_PREFIX gives
 * only those, without the prefix, so that the names in a checkpoint, an export and another tool's
 * file match. */
static json_t *choose_tensors(const struct safetensors *file, bool all) {
    json_t *every = json_object(), *weights = json_object();
    for (size_t i = 0; i < safetensors_count(file); i++) {
        const char *name = safetensors_at(file, i)->name, *bare = text_after(name, WEIGHTS_PREFIX);
        json_object_set_new(every, name, json_size(i));
        if (bare)
            json_object_set_new(weights, bare, json_size(i));
    }
    all = all || json_object_size(weights) == 0;
    json_decref(all ? weights : every);
    return all ? every : weights;
}

static const struct tensor *tensor_at(const struct safetensors *file, const json_t *index) {
    return index ? safetensors_at(file, (size_t)json_integer_value(index)) : NULL;
}

static json_t *describe_file(const struct safetensors *file) {
    static const char *const keys[] = {"traind_format", "step", "stage", "time", "spec"};
    static const char *const text_keys[] = {"owner", "build", "checksum"};
    json_t *weights = choose_tensors(file, false), *index;
    const char *name;
    size_t parameters = 0;
    json_object_foreach(weights, name, index) {
        parameters += shape_size(&tensor_at(file, index)->shape);
    }
    json_decref(weights);
    json_t *report = json_pack("{s:o, s:o}", "bytes", json_size(safetensors_size_bytes(file)),
                               "parameters", json_size(parameters));
    for (size_t i = 0; i < COUNT_OF(text_keys); i++)
        json_object_set_new(report, text_keys[i],
                            json_text(safetensors_metadata(file, text_keys[i])));
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *value = metadata(file, keys[i]);
        json_object_set_new(report, keys[i], value ? value : json_null());
    }
    return report;
}

static void show_file(const json_t *report) {
    say_field("name", member_text(json_object_get(report, "spec"), "name"));
    say_field("job", member_text(report, "owner"));
    say_field("step", phrase_member(report, "step").text);
    say_field("stage", phrase_member(report, "stage").text);
    say_field("saved", phrase_time(member_number(report, "time")).text);
    say_field("build", member_text(report, "build"));
    say_field("size", phrase_bytes(member_number(report, "bytes")).text);
    say_field("parameters", phrase_member(report, "parameters").text);
    say_field("checksum", member_text(report, "checksum"));
    putchar('\n');
    say_table(json_object_get(report, "tensors"));
}

static bool list_tensors(const struct safetensors *file, bool all, json_t *rows,
                         struct error *error) {
    json_t *chosen = choose_tensors(file, all), *index;
    const char *name;
    bool ok = true;
    json_object_foreach(chosen, name, index) {
        struct tensor_values values = {0};
        ok = ok && values_read(&values, file, tensor_at(file, index), error);
        if (ok)
            json_array_append_new(rows, summarise(tensor_at(file, index), &values));
        arena_done(&values.bytes);
    }
    json_decref(chosen);
    return ok;
}

bool command_inspect(struct invocation *call, struct error *error) {
    struct safetensors *file = open_verified(call->arguments[0], error);
    if (!file)
        return false;
    json_t *report = describe_file(file), *rows = json_array();
    const json_t *spec = json_object_get(report, "spec");
    json_object_set_new(report, "tensors", rows);
    bool ok = true;
    if (!call->options[OPTION_SPEC])
        ok = list_tensors(file, call->options[OPTION_ALL], rows, error);
    else if (!json_is_object(spec))
        ok = fail(error, ERROR_BAD_DATA, "%s holds no spec", call->arguments[0]);
    if (ok && (call->json || call->options[OPTION_SPEC]))
        say_json(call->options[OPTION_SPEC] ? spec : report, true);
    else if (ok)
        show_file(report);
    json_decref(report);
    safetensors_close(file);
    return ok;
}

/* diff */

static json_t *layout(const struct tensor *tensor) {
    if (!tensor)
        return json_null();
    return json_sprintf("%s %s", dtype_name(tensor->dtype), shape_text(&tensor->shape).text);
}

/* How two tensors of one layout differ, or NULL if every bit is the same. */
static json_t *measure(const struct tensor_values *a, const struct tensor_values *b) {
    double largest = 0, moved = 0, size = 0;
    size_t changed = 0;
    for (size_t i = 0; i < a->count; i++) {
        double before = values_at(a, i);
        size += before * before;
        if (memcmp(values_address(a, i), values_address(b, i), dtype_size(a->dtype)) == 0)
            continue;
        double gap = fabs(values_at(b, i) - before);
        changed++;
        moved += gap * gap;
        largest = isnan(gap) || gap > largest ? gap : largest;
    }
    if (changed == 0)
        return NULL;
    return json_pack("{s:o, s:o, s:o}", "changed", json_size(changed), "max_difference",
                     json_measure(largest), "relative", json_measure(sqrt(moved / size)));
}

static bool compare_tensor(struct safetensors *const files[2], json_t *const chosen[2],
                           const char *name, json_t *rows, struct error *error) {
    const struct tensor *a = tensor_at(files[0], json_object_get(chosen[0], name)),
                        *b = tensor_at(files[1], json_object_get(chosen[1], name));
    bool alike = a && b && a->dtype == b->dtype && shape_equal(&a->shape, &b->shape);
    struct tensor_values first = {0}, second = {0};
    bool ok = !alike ||
              (values_read(&first, files[0], a, error) && values_read(&second, files[1], b, error));
    json_t *difference = !alike ? json_object() : ok ? measure(&first, &second) : NULL;
    arena_done(&first.bytes);
    arena_done(&second.bytes);
    if (difference) {
        json_t *row =
            json_pack("{s:o, s:o, s:o}", "name", json_text(name), "a", layout(a), "b", layout(b));
        json_object_update_new(row, difference);
        json_array_append_new(rows, row);
    }
    return ok;
}

/* A new object with the keys of both. */
static json_t *keys_of_both(json_t *a, json_t *b) {
    json_t *both = json_copy(a);
    json_object_update_missing(both, b);
    return both;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the specs, which jansson bounds
static void compare_specs(const char *path, json_t *a, json_t *b, json_t *rows) {
    if (json_equal(a, b))
        return;
    if (json_is_object(a) && json_is_object(b)) {
        json_t *both = keys_of_both(a, b), *unused;
        const char *key;
        json_object_foreach(both, key, unused) {
            compare_specs(phrase_format("%s%s%s", path, *path ? "." : "", key).text,
                          json_object_get(a, key), json_object_get(b, key), rows);
        }
        json_decref(both);
    } else if (json_is_array(a) && json_is_array(b)) {
        for (size_t i = 0; i < size_max(json_array_size(a), json_array_size(b)); i++)
            compare_specs(phrase_format("%s[%zu]", path, i).text, json_array_get(a, i),
                          json_array_get(b, i), rows);
    } else {
        json_array_append_new(
            rows, json_pack("{s:o, s:O?, s:O?}", "key", json_text(path), "a", a, "b", b));
    }
}

static void show_differences(const json_t *report) {
    json_t *specs = json_deep_copy(json_object_get(report, "spec"));
    const json_t *tensors = json_object_get(report, "tensors");
    /* A table would spread an object over columns, and round a number. */
    for (size_t i = 0; i < json_array_size(specs); i++) {
        for (const char *side = "ab"; *side; side++) {
            char *text = json_print(json_object_getn(json_array_get(specs, i), side, 1), false);
            json_object_setn_new(json_array_get(specs, i), side, 1, json_text(text));
            free(text);
        }
    }
    say_table(specs);
    fputs(json_array_size(specs) ? "\n" : "", stdout);
    say_table(tensors);
    say("%zu of %s tensors differ; steps %s", json_array_size(tensors),
        phrase_member(report, "compared").text, phrase_member(report, "steps").text);
    json_decref(specs);
}

static bool compare_files(struct invocation *call, struct safetensors *const files[2],
                          struct error *error) {
    json_t *chosen[2], *specs[2], *tensors = json_array(), *changes = json_array(), *unused;
    for (size_t i = 0; i < 2; i++) {
        chosen[i] = choose_tensors(files[i], call->options[OPTION_ALL]);
        specs[i] = metadata(files[i], "spec");
    }
    if (specs[0] && specs[1])
        compare_specs("", specs[0], specs[1], changes);
    json_t *names = keys_of_both(chosen[0], chosen[1]);
    const char *name;
    bool ok = true;
    json_object_foreach(names, name, unused) {
        ok = ok && compare_tensor(files, chosen, name, tensors, error);
    }
    bool same = json_array_size(tensors) == 0;
    call->status = same ? STATUS_OK : STATUS_DIFFERENT;
    json_t *report =
        json_pack("{s:b, s:o, s:[o?, o?], s:o, s:o}", "same", same, "compared",
                  json_size(json_object_size(names)), "steps", metadata(files[0], "step"),
                  metadata(files[1], "step"), "tensors", tensors, "spec", changes);
    if (ok && call->json)
        say_json(report, true);
    else if (ok)
        show_differences(report);
    json_decref(report);
    json_decref(names);
    for (size_t i = 0; i < 2; i++) {
        json_decref(chosen[i]);
        json_decref(specs[i]);
    }
    return ok;
}

bool command_diff(struct invocation *call, struct error *error) {
    struct safetensors *files[2] = {open_verified(call->arguments[0], error)};
    files[1] = files[0] ? open_verified(call->arguments[1], error) : NULL;
    bool ok = files[1] && compare_files(call, files, error);
    safetensors_close(files[0]);
    safetensors_close(files[1]);
    return ok;
}
