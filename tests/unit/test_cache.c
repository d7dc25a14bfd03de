/* The cache, by itself and under tables. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "csv_support.h"

TestSuite(cache, .init = scratch_enter, .fini = scratch_leave, .timeout = 60);

enum {
    BODY_BYTES = 10000
};

static const struct cache three_entries = {"cache", 3 * BODY_BYTES + 1000};
static struct error error;

static bool is_filled_with(struct cache_entry *entry, unsigned char id) {
    bool same = entry->size_bytes == BODY_BYTES && entry->body[0] == id &&
                memcmp(entry->body, entry->body + 1, BODY_BYTES - 1) == 0;
    cache_entry_close(entry);
    return same;
}

static bool put(const struct cache *cache, unsigned char id, struct error *failure) {
    unsigned char body[BODY_BYTES];
    struct cache_draft *draft = cache_draft_new(cache, failure);
    struct cache_entry entry;
    bool ok = draft &&
              cache_draft_write(draft, memset(body, id, sizeof body), sizeof body, failure) &&
              cache_draft_finish(draft, (struct cache_key){0, id}, "label", &entry, failure);
    cache_draft_free(draft);
    return ok && is_filled_with(&entry, id);
}

static bool accepts(void *context, const char *label) {
    (void)context;
    return strcmp(label, "label") == 0;
}

static bool find(const struct cache *cache, unsigned char id, struct cache_entry *entry) {
    return cache_find(cache, &(struct cache_search){{0, id}, accepts}, entry);
}

static bool has(const struct cache *cache, unsigned char id) {
    struct cache_entry entry;
    return find(cache, id, &entry) && is_filled_with(&entry, id);
}

Test(cache, drops_the_least_recently_used) {
    for (unsigned char id = 1; id <= 3; id++)
        cr_assert(put(&three_entries, id, &error), "%s", error.message);
    struct cache_entry held;
    cr_assert(find(&three_entries, 2, &held) && has(&three_entries, 3) && has(&three_entries, 1));
    cr_assert(put(&three_entries, 4, &error));
    cr_expect(!has(&three_entries, 2) && has(&three_entries, 1) && has(&three_entries, 3));
    cr_expect(is_filled_with(&held, 2));
}

Test(cache, serves_an_entry_larger_than_its_bound) {
    cr_assert(put(&(struct cache){"cache", BODY_BYTES - 1}, 1, &error));
    cr_expect_eq(count_entries("cache"), 0);
}

Test(cache, falls_back_on_the_users_folder_and_then_on_none) {
    char folder[PATH_MAX];
    setenv("XDG_CACHE_HOME", getcwd(folder, sizeof folder), 1);
    cr_assert(put(NULL, 1, &error) && has(NULL, 1) && count_entries("traind") == 1);
    save_text("file", "");
    setenv("XDG_CACHE_HOME", path_format("%s/file", folder).text, 1);
    cr_expect(put(NULL, 1, &error) && !has(NULL, 1));
    cr_expect_not(put(&(struct cache){"file", 1}, 1, &error));
}

Test(cache, leaves_nothing_after_a_failed_write) {
    struct cache_scratch scratch = {&three_entries};
    limit_file_size(BODY_BYTES / 2);
    bool reserved = cache_scratch_reserve(&scratch, 1 << 24, &error),
         written = put(&three_entries, 1, &error);
    limit_file_size(SIZE_MAX);
    cr_expect(!reserved && !written && count_entries("cache") == 0);
    expect_error(&error, ERROR_IO, "", "cannot write to the cache");
}

Test(cache, leaves_nothing_after_a_kill) {
    pid_t child = fork();
    if (child == 0) {
        static char body[1 << 20];
        struct cache_draft *draft = cache_draft_new(&three_entries, &error);
        if (draft && cache_draft_write(draft, body, sizeof body, &error))
            raise(SIGKILL);
        _exit(1);
    }
    int status;
    cr_assert(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    cr_expect_eq(count_entries("cache"), 0);
}

static void *churn(void *failed) {
    struct error failure;
    for (unsigned i = 0; i < 200; i++) {
        struct cache_entry entry;
        unsigned char id = (unsigned char)(i * 3 % 5);
        if (find(&three_entries, id, &entry) ? !is_filled_with(&entry, id)
                                             : !put(&three_entries, id, &failure))
            return failed;
    }
    return NULL;
}

Test(cache, is_shared_by_threads) {
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, churn, threads), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *failed;
        cr_expect(pthread_join(threads[i], &failed) == 0 && !failed);
    }
    cr_expect_leq(count_entries("cache"), 3);
}

static void expect_table(const char *path, const struct table_request *request, const char *cells) {
    expect_cells(open_source(path_format("{'path': '%s'}", path).text, request, &error), &error,
                 cells);
}

Test(cache, rebuilds_a_damaged_table) {
    const char *cells = "a:number=1|2 b:text=x|y";
    save_text("t.csv", "a,b\n1,x\n2,y\n");
    expect_table("t.csv", &infer_all, cells);
    size_t size, rebuilt_size;
    unsigned char *whole = load_file(only_entry("cache").text, &size);
    for (size_t at = 0; at < size; at++) {
        bool cuts = at % 8 == 0;
        whole[at] ^= 0x41;
        save_file(only_entry("cache").text, whole, cuts ? at : size);
        whole[at] ^= 0x41;
        expect_table("t.csv", &infer_all, cells);
        unsigned char *rebuilt = load_file(only_entry("cache").text, &rebuilt_size);
        cr_assert(rebuilt_size == size && memcmp(rebuilt, whole, size) == 0, "byte %zu", at);
        free(rebuilt);
    }
    free(whole);
}

Test(cache, notices_a_change_of_the_same_size_and_time) {
    struct stat status;
    save_text("t.csv", "a\n1\n");
    expect_table("t.csv", &infer_all, "a:number=1");
    int fd = open("t.csv", O_WRONLY | O_CLOEXEC);
    cr_assert(fstat(fd, &status) == 0 && pwrite(fd, "2", 1, 2) == 1 &&
              futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim}) == 0);
    close(fd);
    expect_table("t.csv", &infer_all, "a:number=2");
}

static bool open_and_change(void *opened, const char *path, int *fd, struct error *failure) {
    save_text(path, ++*(int *)opened == 1 ? "a\n1\n" : "a\n2\n");
    return file_open(path, fd, failure);
}

Test(cache, keeps_no_table_that_changed_while_it_was_read) {
    struct table_settings *settings = table_settings_new(&csv_reader);
    settings->path = json_string("t.csv");
    const struct opener opener = {open_and_change, &(int){0}, &three_entries};
    cr_assert_null(table_open(settings, "data.train", &infer_all, &opener, &error));
    expect_error(&error, ERROR_BAD_DATA, "data.train.path", "changed while it was read");
    cr_expect_eq(count_entries("cache"), 0);
    json_decref(settings->path);
    free(settings);
}

Test(cache, reuses_a_table_for_a_copy_and_for_fewer_columns) {
    const char *text = "a;b;c\n1,5;007;1.250\n2;12;1\n";
    save_text("t.csv", text);
    save_text("copy.csv", text);
    save_gzip("t.gz", text, strlen(text));
    struct table *first = open_source("{'path': 't.csv'}", &infer_all, &error);
    cr_assert(first && json_array_size(first->warnings) == 1);

    struct column_request columns[] = {{"C", CELL_NUMBER}, {"b", CELL_TEXT}};
    const struct table_request request = {columns, 2, .style = first->style};
    for (size_t i = 0; i < 2; i++) {
        struct table *table =
            open_source(i ? "{'path': 't.gz'}" : "{'path': 'copy.csv'}", &request, &error);
        cr_assert(table && count_entries("cache") == 1 + i);
        cr_expect(table->fingerprint == first->fingerprint &&
                  json_array_size(table->warnings) == 0);
        cr_expect(!strcmp(table_locate(table, 0).text, i ? "t.gz, line 2" : "copy.csv, line 2"));
        expect_cells(table, &error, "b:text=007|12 c:number=1250|1");
    }
    columns[1].type = CELL_NUMBER;
    expect_table("t.csv", &request, "b:number=7|12 c:number=1250|1");
    table_close(first);
}

Test(cache, does_not_reuse_a_table_under_another_style) {
    save_text("t.csv", "a\n01/02/2024\n");
    for (size_t i = 0; i < 2; i++) {
        json_t *style = parse_json("{'date_order': '%s'}", i ? "day_first" : "month_first");
        expect_table("t.csv", &(struct table_request){.infers_others = true, .style = style},
                     i ? "a:date=1706745600" : "a:date=1704153600");
        json_decref(style);
    }
    cr_expect_null(open_source("{'path': 't.csv'}", &infer_all, &error));
}
