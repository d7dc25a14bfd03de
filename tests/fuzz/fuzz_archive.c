/* A zip archive that stands for a folder: all of it is listed, and every file is read. */
#include "archive/directory.h"
#include "base/text.h"
#include "support.h"

enum {
    READ_MAX_BYTES = 1 << 16
};

struct archive_tour {
    struct directory *directory;
    const char *folder; /* empty, or ends in a slash */
};

static void read_member(struct directory *directory, const char *name, size_t size) {
    static char whole[READ_MAX_BYTES], half[READ_MAX_BYTES];
    struct error error = {0};
    struct member *member = member_open(directory, name, &error);
    assert(member && member_size_bytes(member) == size);
    const size_t count = size < READ_MAX_BYTES ? size : READ_MAX_BYTES, middle = count / 2;
    if (member_read_at(member, whole, count, 0, &error)) {
        assert(member_read_at(member, half, count - middle, middle, &error));
        assert(memcmp(half, whole + middle, count - middle) == 0);
        assert(count < size || (member_verify(member, &error) && member_stream(member, &error)));
    } else {
        fuzz_check_error(&error);
    }
    member_close(member);
}

static bool visit(void *context, const char *name, const struct member_status *status) {
    const struct archive_tour *tour = context;
    assert(*name && !strpbrk(name, "/\\") && strcmp(name, ".") != 0 && strcmp(name, "..") != 0);
    char *path = text_new("%s%s%s", tour->folder, name, S_ISDIR(status->mode) ? "/" : "");
    struct error error;
    if (S_ISDIR(status->mode))
        assert(directory_list(tour->directory, path, visit,
                              &(struct archive_tour){tour->directory, path}, &error));
    else
        read_member(tour->directory, path, status->size_bytes);
    free(path);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const struct opener opener = {fuzz_open_chunk, &(struct chunk){data, size}};
    for (int inner = 0; inner < 2; inner++) {
        struct error error = {0};
        struct directory *directory =
            directory_open(&opener, inner ? "a.zip/cat" : "a.zip", NULL, &error);
        if (directory)
            assert(directory_list(directory, "", visit, &(struct archive_tour){directory, ""},
                                  &error));
        else
            fuzz_check_error(&error);
        directory_close(directory);
    }
    return 0;
}
