/* Files of torch.save: real ones from make_torch_files.py, damaged ones, and hostile pickles. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "support.h"
#include "torch/weight_file.h"

/* A file in memory, which counts how often it is read backwards and can fail. */
struct memory_file {
    unsigned char *bytes;
    size_t size;
    uint64_t position;
    size_t rewinds;
    size_t reads, failing_read; /* from 1 */
};

static bool read_memory(void *context, void *out, size_t size, uint64_t offset,
                        struct error *error) {
    struct memory_file *memory = context;
    if (offset + size > memory->size)
        abort();
    if (++memory->reads == memory->failing_read) {
        *error = (struct error){ERROR_IO, .message = "the disk failed", .transient = true};
        return false;
    }
    memory->rewinds += offset < memory->position;
    memory->position = offset + size;
    memcpy(out, memory->bytes + offset, size);
    return true;
}

static struct safetensors *open_memory(struct memory_file *memory, struct error *error) {
    const struct byte_source source = {read_memory, memory, memory->size};
    return weight_file_open_source(&source, "file", error);
}

static struct memory_file load_fixture(const char *name) {
    struct memory_file memory = {0};
    memory.bytes = load_file(path_format(FIXTURES "/torch/%s.pt", name).text, &memory.size);
    return memory;
}

static struct safetensors *try_fixture(const char *name, const char *ending, struct error *error) {
    int fd;
    cr_assert(file_open(path_format(FIXTURES "/torch/%s.%s", name, ending).text, &fd, error));
    return weight_file_open(fd, name, error);
}

static struct safetensors *open_fixture(const char *name, const char *ending) {
    struct error error;
    struct safetensors *file = try_fixture(name, ending, &error);
    cr_assert(file && safetensors_verify(file, &error), "%s", error.message);
    return file;
}

static void expect_tensor(const struct safetensors *file, const char *name,
                          const struct safetensors *reference, const struct tensor *expected) {
    const struct tensor *tensor = safetensors_find(file, name);
    cr_assert(tensor, "%s lacks %s", safetensors_name(file), name);
    cr_assert(tensor->dtype == expected->dtype && shape_equal(&tensor->shape, &expected->shape));
    const size_t count = shape_size(&tensor->shape), size = dtype_size(tensor->dtype);
    void *ours = memory_new(count, 8), *theirs = memory_new(count, 8);
    struct error error;
    cr_assert(safetensors_read(file, tensor, ours, &error) &&
              safetensors_read(reference, expected, theirs, &error));
    cr_expect(memcmp(ours, theirs, count * size) == 0, "%s: %s", safetensors_name(file), name);
    cr_assert(safetensors_read_floats(file, tensor, ours, &error) &&
              safetensors_read_floats(reference, expected, theirs, &error));
    cr_expect(memcmp(ours, theirs, count * sizeof(float)) == 0, "%s as floats", name);
    free(ours);
    free(theirs);
}

/* Returns the number of tensors in the reference. */
static size_t expect_tensors(const struct safetensors *file, const char *prefix,
                             const char *reference_name) {
    struct safetensors *reference = open_fixture(reference_name, "safetensors");
    const size_t count = safetensors_count(reference);
    for (size_t i = 0; i < count; i++) {
        const struct tensor *expected = safetensors_at(reference, i);
        expect_tensor(file, path_format("%s%s", prefix, expected->name).text, reference, expected);
    }
    cr_expect_null(weight_file_passed_over(reference));
    safetensors_close(reference);
    return count;
}

Test(torch, reads_what_torch_saved) {
    static const struct {
        const char *name, *reference, *passed_over;
    } cases[] = {
        {"views", "views"},
        {"views-legacy", "views"},
        {"model", "model"},
        {"legacy", "model"},
        {"protocol-3", "model"},
        {"protocol-5", "model"},
        {"legacy-protocol-4", "model"},
        {"big-endian", "model"},
        {"cuda", "model"},
        {"no-crc", "model"},
        {"nested", "model"},
        {"only-member", "model"},
        {"trainer", "model", "\"argparse.Namespace\", \"numpy."},
        {"trainer-legacy", "model", "\"argparse.Namespace\", \"numpy."},
        {"ema", "model", "other than the model's (\"model_ema\")"},
        {"extra-state", "model", "not named tensors (\"1.table\")"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct safetensors *file = open_fixture(cases[i].name, "pt");
        cr_expect_eq(safetensors_count(file), expect_tensors(file, "", cases[i].reference));
        const char *said = weight_file_passed_over(file), *words = cases[i].passed_over;
        cr_expect(words ? said && strstr(said, words) : !said, "%s: %s", cases[i].name, said);
        safetensors_close(file);
    }
}

Test(torch, lists_two_models_by_their_keys) {
    struct safetensors *file = open_fixture("pair", "pt");
    cr_expect_eq(safetensors_count(file), 2 * expect_tensors(file, "generator.", "model"));
    cr_expect(safetensors_find(file, "discriminator.0.weight"));
    safetensors_close(file);
}

Test(torch, names_what_it_cannot_take) {
    static const char *const cases[][2] = {
        {"module", "a whole pickled nn.Module"},
        {"module-legacy", "torch.nn.modules.activation.ReLU"},
        {"optimizer", "an optimizer's state"},
        {"script", "TorchScript"},
        {"quantized", "is a quantized tensor"},
        {"sparse", "\"weight\" is a sparse tensor"},
        {"meta", "the meta device"},
        {"unfolded", "overlap"},
        {"huge", "expanded"},
        {"tensor", "a single tensor"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        cr_assert_null(try_fixture(cases[i][0], "pt", &error), "%s", cases[i][0]);
        expect_error(&error, ERROR_UNSUPPORTED, "", cases[i][1]);
        cr_expect(*error.hint);
    }
}

Test(torch, an_unreadable_tensor_leaves_the_others_usable) {
    struct safetensors *file = open_fixture("unreadable", "pt");
    struct error error;
    float values[2];
    cr_expect_not(safetensors_read_floats(file, safetensors_find(file, "float8"), values, &error));
    expect_error(&error, ERROR_UNSUPPORTED, "", "float8_e4m3fn");
    cr_expect_not(safetensors_read_floats(file, safetensors_find(file, "deep"), values, &error));
    expect_error(&error, ERROR_UNSUPPORTED, "", "9 dimensions");
    cr_assert(safetensors_read_floats(file, safetensors_find(file, "a"), values, &error));
    cr_expect(values[0] == 1 && values[1] == 1);
    safetensors_close(file);
}

Test(torch, every_start_of_a_file_is_truncated) {
    static const char *const names[] = {"model", "legacy", "trainer-legacy"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct memory_file memory = load_fixture(names[i]);
        struct error error = {ERROR_TRUNCATED};
        while (memory.size > 0 && error.code == ERROR_TRUNCATED) {
            memory.size--;
            error.code = ERROR_NONE;
            safetensors_close(open_memory(&memory, &error));
        }
        cr_expect_eq(error.code, ERROR_TRUNCATED, "%s at %zu: %s", names[i], memory.size,
                     error.message);
        free(memory.bytes);
    }
}

/* Reads the tensors in the order of their positions. */
static bool read_in_order(const struct safetensors *file, struct error *error) {
    for (uint64_t position = 0; position < safetensors_size_bytes(file); position++) {
        for (size_t i = 0; i < safetensors_count(file); i++) {
            const struct tensor *tensor = safetensors_at(file, i);
            unsigned char bytes[32];
            if (safetensors_position(file, tensor) == position &&
                !safetensors_read(file, tensor, bytes, error))
                return false;
        }
    }
    return true;
}

Test(torch, a_changed_byte_is_noticed_or_harmless) {
    struct memory_file memory = load_fixture("model");
    struct error error;
    size_t noticed = 0;
    for (size_t i = 0; i < memory.size; i++) {
        memory.bytes[i] ^= 4;
        struct safetensors *file = open_memory(&memory, &error);
        if (file && safetensors_verify(file, &error))
            expect_tensors(file, "", "model");
        else
            noticed += error.code == ERROR_CORRUPT;
        safetensors_close(file);
        memory.bytes[i] ^= 4;
    }
    cr_expect_gt(noticed, memory.size / 4);
    free(memory.bytes);
}

Test(torch, reads_forwards_and_passes_on_a_failed_read) {
    static const char *const names[] = {"model", "legacy", "big-endian"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct memory_file memory = load_fixture(names[i]);
        for (bool ok = false; !ok;) {
            struct error error;
            memory = (struct memory_file){memory.bytes, memory.size,
                                          .failing_read = memory.failing_read + 1};
            struct safetensors *file = open_memory(&memory, &error);
            ok = file && read_in_order(file, &error) && safetensors_verify(file, &error);
            cr_assert(ok ? memory.reads < memory.failing_read
                         : error.code == ERROR_IO && error.transient);
            safetensors_close(file);
        }
        cr_expect_leq(memory.rewinds, 3);
        free(memory.bytes);
    }
}

/* Pickles that are written by hand, in the legacy form */

#define BYTES(text)                                                                                \
    { text, sizeof(text) - 1 }
#define LEGACY_START                                                                               \
    "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}."        \
    "\x80\x02"
#define LEGACY_END ".\x80\x02]U\1ka.\2\0\0\0\0\0\0\0\0\0\x80\x3f\0\0\0\x40" /* "k" is 1.0, 2.0 */
#define TENSOR(offset, shape, strides)                                                             \
    "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\1kU\3cpuK\2NtQ" offset \
    "(" shape "t(" strides "t\x89NtR"
#define PAIR TENSOR("K\0", "K\2", "K\1")

struct pickle_case {
    struct chunk start, repeated;
    size_t times;
    struct chunk end;
    enum error_code code;
    const char *words;
};

static struct memory_file write_pickle(const struct pickle_case *pickle) {
    const struct chunk parts[] = {BYTES(LEGACY_START), pickle->start, pickle->repeated, pickle->end,
                                  BYTES(LEGACY_END)};
    struct memory_file memory = {memory_new(pickle->repeated.size * pickle->times + 1024, 1)};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        for (size_t j = 0; parts[i].size > 0 && j < (i == 2 ? pickle->times : 1); j++) {
            memcpy(memory.bytes + memory.size, parts[i].data, parts[i].size);
            memory.size += parts[i].size;
        }
    }
    return memory;
}

Test(torch, reads_what_python_2_wrote) {
    struct memory_file memory =
        write_pickle(&(struct pickle_case){BYTES("ccollections\nOrderedDict\n]](U\1w" PAIR "ea\x85R"
                                                 "U\4args(cold\nOptions\no}bs")});
    struct error error;
    float values[2];
    struct safetensors *file = open_memory(&memory, &error);
    cr_assert(file && safetensors_read_floats(file, safetensors_find(file, "w"), values, &error));
    cr_expect(values[0] == 1 && values[1] == 2);
    cr_expect(strstr(weight_file_passed_over(file), "old.Options"));
    safetensors_close(file);
    free(memory.bytes);
}

Test(torch, refuses_malformed_and_excessive_pickles) {
    static const struct pickle_case cases[] = {
        {BYTES("\xff"), .code = ERROR_CORRUPT, "unknown opcode"},
        {BYTES("N(R"), .code = ERROR_CORRUPT, "lacks a value"},
        {BYTES("Nt"), .code = ERROR_CORRUPT, "or a mark"},
        {BYTES("h\5"), .code = ERROR_CORRUPT, "never set"},
        {BYTES("Nr\xff\xff\xff\x7f"), .code = ERROR_CORRUPT, "out of order"},
        {BYTES("}(Nu"), .code = ERROR_CORRUPT, "a key without a value"},
        {BYTES("}Na"), .code = ERROR_CORRUPT, "holds none"},
        {BYTES("}U\1w" TENSOR("K\1", "K\2", "K\1") "s"), .code = ERROR_CORRUPT, "does not fit"},
        {BYTES("}U\1w" TENSOR("K\1", "K\2", "J\xff\xff\xff\xff") "s"), .code = ERROR_CORRUPT,
         "proper"},
        {BYTES("}U\1\xff" PAIR "s"), .code = ERROR_CORRUPT, "UTF-8"},
        {BYTES("}U\1w" PAIR "q\0sU\1wh\0s"), .code = ERROR_UNSUPPORTED, "two tensors"},
        {BYTES("}T\1\2\0\0"), BYTES("w"), 513, BYTES(PAIR "s"), ERROR_UNSUPPORTED, "512 bytes"},
        {BYTES(PAIR "q\0}"), BYTES("U\1wh\0s"), 65537, {0}, ERROR_UNSUPPORTED, "65536 tensors"},
        {BYTES(TENSOR("K\0", "M\xff\xff", "K\0") "q\0}"),
         BYTES("U\1wh\0s"),
         300,
         {0},
         ERROR_UNSUPPORTED,
         "times its own size"},
        {BYTES("N"), BYTES("2"), 1 << 20, {0}, ERROR_UNSUPPORTED, "stack"},
        {BYTES("N"), BYTES("\x94"), (1 << 21) + 1, {0}, ERROR_UNSUPPORTED, "memo"},
        {BYTES("N"), BYTES("\x85"), 1 << 21, {0}, ERROR_UNSUPPORTED, "128 MiB"},
        {BYTES("N"), BYTES("20"), 1 << 23, {0}, ERROR_UNSUPPORTED, "opcodes"},
        {BYTES(PAIR "q\0}q\1U\1wh\0s}"),
         BYTES("U\1ah\1s"),
         1025,
         {0},
         ERROR_UNSUPPORTED,
         "1024 dicts"},
        /* A dict of 2,000 members, each of which is the same dict of 2,000. */
        {BYTES(PAIR "}q\0}q\1"),
         BYTES("h\0U\1aNs0U\1bh\0s"),
         2000,
         {0},
         ERROR_UNSUPPORTED,
         "members"},
        /* A dict that holds itself. */
        {BYTES(PAIR "}q\0U\5modelh\0s"), .code = ERROR_UNSUPPORTED, "no dict of weights"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct memory_file memory = write_pickle(&cases[i]);
        struct error error;
        cr_assert_null(open_memory(&memory, &error), "%s", cases[i].words);
        expect_error(&error, cases[i].code, "", cases[i].words);
        free(memory.bytes);
    }
}

/* Files that are large */

/* Zeros between its head and its tail. */
struct hollow_file {
    struct chunk head, tail;
    uint64_t size;
};

static bool read_hollow(void *context, void *out, size_t size, uint64_t offset,
                        struct error *error) {
    (void)error;
    const struct hollow_file *file = context;
    const char *head = file->head.data, *tail = file->tail.data;
    const uint64_t tail_start = file->size - file->tail.size;
    char *byte = memset(out, 0, size);
    for (uint64_t at = offset; at < offset + size; at++, byte++) {
        if (at < file->head.size)
            *byte = head[at];
        else if (at >= tail_start)
            *byte = tail[at - tail_start];
    }
    return true;
}

static void expect_beyond(struct hollow_file file, const char *words) {
    const struct byte_source source = {read_hollow, &file, file.size};
    struct error error;
    cr_assert_null(weight_file_open_source(&source, "file", &error), "%s", words);
    expect_error(&error, ERROR_UNSUPPORTED, "", words);
}

Test(torch, refuses_a_long_pickle) {
    expect_beyond((struct hollow_file){BYTES(LEGACY_START "B\0\0\0\x10"), BYTES("."), 257 << 20},
                  "256 MiB");
}

/* An archive whose directory has `count` entries without names, after a header of four bytes. */
static void expect_directory_beyond(size_t count, size_t size, const char *words) {
    enum {
        ENTRY_BYTES = 46
    };
    static const char header[] = {'P', 'K', 3, 4}, entry[] = {'P', 'K', 1, 2};
    char end[22] = "PK\5\6", *head = memory_new(4 + count * ENTRY_BYTES, 1);
    for (size_t i = 0; i < 4; i++)
        end[12 + i] = (char)(size >> 8 * i);
    end[16] = 4;
    memcpy(head, header, sizeof header);
    for (size_t i = 0; i < count; i++)
        memcpy(head + 4 + i * ENTRY_BYTES, entry, sizeof entry);
    expect_beyond((struct hollow_file){{head, 4 + count * ENTRY_BYTES},
                                       {end, sizeof end},
                                       4 + size + sizeof end},
                  words);
    free(head);
}

Test(torch, refuses_a_long_directory) {
    expect_directory_beyond(0, 64 << 20, "64 MiB");
    expect_directory_beyond(262145, 262145 * 46, "262144 storages");
}
