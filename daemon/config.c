/* The table of options, which yields the flags, the file's keys and the help. Any thread. */
#include "daemon/config.h"

#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/host/log.h"
#include "daemon/host/machine.h"
#include "data/cache.h"

enum {
    THREADS_MAX = 4096,
    JOBS_MAX = 100000,
    PORT_MAX = 65535,
    KEEP_MIN = 1000,
    KEEP_MAX = 1000000000,
    SECONDS_MAX = 3600,
    RESTARTS_MAX = 1000,
    FILE_MAX_BYTES = 1 << 20,
};

enum trait {
    REPEATS = 1 << 0,
    RELOADS = 1 << 1, /* takes effect on SIGHUP */
    FLAG_ONLY = 1 << 2,
};

struct option {
    const char *name;
    const char *value; /* what to call it in the help; NULL for a switch */
    const char *help;
    size_t offset; /* of the member that `set` fills, where it is generic */
    bool (*set)(struct config *config, void *member, const char *value, struct error *error);
    unsigned traits;
};

static bool read_whole(const char *text, size_t min, size_t max, size_t *out) {
    if (!*text || text[strspn(text, "0123456789")])
        return false;
    *out = strtoull(text, NULL, 10);
    return *out >= min && *out <= max;
}

static bool set_switch(struct config *config, void *member, const char *value,
                       struct error *error) {
    (void)config;
    *(bool *)member = strcmp(value, "true") == 0;
    return *(bool *)member || strcmp(value, "false") == 0 ||
           fail(error, ERROR_BAD_SPEC, "expected true or false, not \"%s\"", value);
}

static bool set_text(struct config *config, void *member, const char *value, struct error *error) {
    (void)config, (void)error;
    *(const char **)member = value;
    return true;
}

static bool set_threads(struct config *config, void *member, const char *value,
                        struct error *error) {
    (void)config;
    return read_whole(value, 1, THREADS_MAX, member) ||
           fail(error, ERROR_BAD_SPEC, "expected a whole number from 1 to %d, not \"%s\"",
                THREADS_MAX, value);
}

static bool set_jobs(struct config *config, void *member, const char *value, struct error *error) {
    (void)config;
    return read_whole(value, 1, JOBS_MAX, member) ||
           fail(error, ERROR_BAD_SPEC, "expected a whole number from 1 to %d, not \"%s\"", JOBS_MAX,
                value);
}

static bool set_seconds(struct config *config, void *member, const char *value,
                        struct error *error) {
    (void)config;
    return read_whole(value, 1, SECONDS_MAX, member) ||
           fail(error, ERROR_BAD_SPEC, "expected whole seconds from 1 to %d, not \"%s\"",
                SECONDS_MAX, value);
}

static bool set_size(struct config *config, void *member, const char *value, struct error *error) {
    (void)config;
    static const char units[] = "KMGT";
    char *end;
    unsigned long long count = strtoull(value, &end, 10);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (!isdigit((unsigned char)*value) || end[unit != NULL] || count == 0 ||
        count > (SIZE_MAX / 2) >> shift)
        return fail(error, ERROR_BAD_SPEC, "expected a size such as 512M or 8G, not \"%s\"", value);
    *(size_t *)member = (size_t)count << shift;
    return true;
}

static bool set_keep(struct config *config, void *member, const char *value, struct error *error) {
    (void)config;
    return read_whole(value, KEEP_MIN, KEEP_MAX, member) ||
           fail(error, ERROR_BAD_SPEC, "expected a whole number from %d to %d, not \"%s\"",
                KEEP_MIN, KEEP_MAX, value);
}

static bool add_data_root(struct config *config, void *member, const char *value,
                          struct error *error) {
    (void)member;
    if (config->data_root_count == DATA_ROOTS_MAX)
        return fail(error, ERROR_BAD_SPEC, "there can be at most %d", DATA_ROOTS_MAX);
    config->data_roots[config->data_root_count++] = value;
    return true;
}

static bool set_listen(struct config *config, void *member, const char *value,
                       struct error *error) {
    (void)member;
    const char *colon = strrchr(value, ':');
    size_t port;
    if (colon && colon > value && read_whole(colon + 1, 0, PORT_MAX, &port)) {
        int brackets = value[0] == '[' && colon[-1] == ']';
        text_format(config->port, sizeof config->port, "%zu", port);
        if (text_format(config->host, sizeof config->host, "%.*s",
                        (int)(colon - value) - 2 * brackets, value + brackets))
            return true;
    }
    return fail(error, ERROR_BAD_SPEC, "expected HOST:PORT, such as 127.0.0.1:8470, not \"%s\"",
                value);
}

static bool set_restarts(struct config *config, void *member, const char *value,
                         struct error *error) {
    (void)config;
    return read_whole(value, 0, RESTARTS_MAX, member) ||
           fail(error, ERROR_BAD_SPEC, "expected a whole number from 0 to %d, not \"%s\"",
                RESTARTS_MAX, value);
}

static bool set_hosts(struct config *config, void *member, const char *value, struct error *error) {
    (void)member;
    char *copy = text_new("%s", value);
    size_t total = 0, slots = 1;
    bool ok = !strpbrk(value, " \t");
    for (char *rest = copy; ok && rest; total += slots) {
        char *count = strsep(&rest, ",");
        const char *host = strsep(&count, ":");
        slots = 1;
        ok = isalnum((unsigned char)*host) && (!count || read_whole(count, 1, THREADS_MAX, &slots));
        if (total == 0)
            config->cluster.own_slots = slots;
    }
    free(copy);
    config->cluster.hosts = value;
    config->cluster.slots = total;
    return ok ||
           fail(error, ERROR_BAD_SPEC,
                "expected HOST[:WORKERS] with commas between, such as here:2,there:2, not \"%s\"",
                value);
}

#define AT(member) offsetof(struct config, member)

static const struct option options[] = {
    {"--config", "FILE", "more options, as lines of NAME = VALUE; flags win", AT(file), set_text,
     FLAG_ONLY},
    {"--state-dir", "DIR", "where jobs, metrics and tokens are kept; made if missing",
     AT(state_dir), set_text},
    {"--data-root", "DIR", "a folder that jobs may read data from; may be repeated", 0,
     add_data_root, REPEATS},
    {"--runs-root", "DIR", "where model directories go (default: STATE/runs)", AT(runs_root),
     set_text},
    {"--listen", "HOST:PORT", "default: 127.0.0.1:8470; port 0 picks a free one", 0, set_listen},
    {"--socket", "PATH", "also listen on a Unix socket, which needs no token", AT(socket),
     set_text},
    {"--tls-cert", "FILE", "speak HTTPS, with this PEM certificate chain", AT(tls_cert), set_text,
     RELOADS},
    {"--tls-key", "FILE", "the certificate's PEM private key", AT(tls_key), set_text, RELOADS},
    {"--no-auth", NULL, "ask for no token; only on a loopback address", AT(no_auth), set_switch},
    {"--client-timeout", "SECS", "how long a client has to send a whole request (default: 30)",
     AT(client_timeout_seconds), set_seconds},
    {"--threads", "N", "threads for all jobs together (default: the usable processors)",
     AT(threads), set_threads, RELOADS},
    {"--memory", "SIZE", "memory for all jobs together, such as 8G (default: what is usable)",
     AT(memory_bytes), set_size, RELOADS},
    {"--keep-rows", "N", "metrics rows kept of each split of a job (default: 2000000)",
     AT(keep_metric_rows), set_keep},
    {"--keep-events", "N", "routine events kept of each job (default: 100000)", AT(keep_events),
     set_keep},
    {"--min-run", "SECS", "how long a job runs before another may preempt it (default: 10)",
     AT(min_run_seconds), set_seconds},
    {"--queue-limit", "N", "the most unfinished jobs (default: 10000)", AT(queue_limit), set_jobs},
    {"--upload-limit", "SIZE", "the largest upload (default: 100G)", AT(upload_limit_bytes),
     set_size},
    {"--cache-limit", "SIZE", "disk space for converted data (default: 10G)", AT(cache_limit_bytes),
     set_size},
    {"--notify-url", "URL", "where to post each job that ends", AT(notify_url), set_text},
    {"--notify-secret-file", "FILE", "the secret that signs those notifications",
     AT(notify_secret_file), set_text},
    {"--mpi-hosts", "LIST", "where workers run, as HOST[:WORKERS],... (default: on this machine)",
     0, set_hosts},
    {"--mpi-options", "WORDS", "more arguments for mpirun", AT(cluster.options), set_text},
    {"--mpi-timeout", "SECS", "how long workers may make no progress (default: 600)",
     AT(cluster.timeout_seconds), set_seconds},
    {"--mpi-restarts", "N", "how often a job restarts after losing a worker (default: 3)",
     AT(cluster.restarts), set_restarts},
    {"--help", NULL, "print this and exit", AT(help), set_switch, FLAG_ONLY},
    {"--version", NULL, "print the version and exit", AT(version), set_switch, FLAG_ONLY},
};

_Static_assert(COUNT_OF(options) <= OPTIONS_MAX, "struct config has room for every option");

/* An option's name in the file. */
static const char *key_of(const struct option *option) {
    return option->name + strlen("--");
}

static const struct option *find_option(const char *key, size_t length) {
    for (const struct option *option = options; option < options + COUNT_OF(options); option++)
        if (strlen(key_of(option)) == length && strncmp(key_of(option), key, length) == 0)
            return option;
    return NULL;
}

static bool apply(struct config *config, const struct option *option, const char *value,
                  struct error *error) {
    if (!option->set(config, (char *)config + option->offset, value, error))
        return false;
    char **given = &config->given[option - options], *before = *given;
    *given = text_new("%s%s\n", before && option->traits & REPEATS ? before : "", value);
    free(before);
    return true;
}

/* The command line */

static bool read_flags(struct config *config, int argc, char *const *argv, struct error *error) {
    for (int i = 1; i < argc; i++) {
        const char *key = text_after(argv[i], "--");
        size_t length = key ? strcspn(key, "=") : 0;
        const struct option *option = key ? find_option(key, length) : NULL;
        if (!option)
            return fail(error, ERROR_BAD_SPEC, "unknown option %s", argv[i]);
        const char *value = key[length] ? &key[length + 1] : NULL;
        if (value && !option->value)
            return fail(error, ERROR_BAD_SPEC, "%s takes no value", option->name);
        if (!option->value)
            value = "true";
        else if (!value && i + 1 < argc)
            value = argv[++i];
        if (!value || !*value)
            return fail(error, ERROR_BAD_SPEC, "%s needs a value", option->name);
        if (!apply(config, option, value, error))
            return fail_at(error, option->name, "");
    }
    return true;
}

/* The file */

struct config_parser {
    struct config *config;
    struct config overruled; /* takes the lines that a flag overrules, which are still checked */
    bool in_file[OPTIONS_MAX], in_flags[OPTIONS_MAX];
};

static char *trim(char *text) {
    static const char blanks[] = " \t\r";
    text += strspn(text, blanks);
    for (size_t length = strlen(text); length > 0 && strchr(blanks, text[length - 1]); length--)
        text[length - 1] = '\0';
    return text;
}

static bool fail_unknown_key(const char *key, struct error *error) {
    const char *nearest = NULL;
    for (const struct option *option = options; option < options + COUNT_OF(options); option++)
        if (!(option->traits & FLAG_ONLY) &&
            (!nearest || text_distance(key, key_of(option)) < text_distance(key, nearest)))
            nearest = key_of(option);
    return fail(error, ERROR_BAD_SPEC, "unknown key \"%.64s\"; the nearest is \"%s\"", key,
                nearest);
}

static bool parse_line(struct config_parser *parser, char *line, struct error *error) {
    if (!*line || *line == '#')
        return true;
    const char *key = trim(strsep(&line, "="));
    const char *value = line ? trim(line) : "";
    if (!*key || !*value)
        return fail(error, ERROR_BAD_SPEC, "expected NAME = VALUE");
    const struct option *option = find_option(key, strlen(key));
    if (!option || option->traits & FLAG_ONLY)
        return fail_unknown_key(key, error);

    size_t index = (size_t)(option - options);
    if (parser->in_file[index] && !(option->traits & REPEATS))
        return fail(error, ERROR_BAD_SPEC, "%s is given twice", key);
    parser->in_file[index] = true;
    return apply(parser->in_flags[index] ? &parser->overruled : parser->config, option, value,
                 error) ||
           fail_at(error, key, "");
}

bool config_parse(struct config *config, const char *name, const char *text, size_t size,
                  struct error *error) {
    if (memchr(text, '\0', size))
        return fail(error, ERROR_BAD_SPEC, "%s is not text", name);
    struct config_parser parser = {.config = config};
    for (size_t i = 0; i < COUNT_OF(options); i++)
        parser.in_flags[i] = config->given[i] != NULL;

    char *rest = config->file_text = memcpy(memory_new(size + 1, 1), text, size);
    bool ok = true;
    for (size_t number = 1; ok && rest; number++)
        ok = parse_line(&parser, trim(strsep(&rest, "\n")), error) ||
             fail(error, ERROR_BAD_SPEC, "%s:%zu: %s", name, number, error->message);
    config_done(&parser.overruled);
    return ok;
}

static bool read_file(struct config *config, struct error *error) {
    int fd;
    if (!file_open(config->file, &fd, error))
        return false;
    struct stat status;
    bool ok = fstat(fd, &status) == 0 || fail_errno(error, errno, "cannot read %s", config->file);
    if (ok && status.st_size > FILE_MAX_BYTES)
        ok = fail(error, ERROR_BAD_SPEC, "%s is over %d bytes", config->file, FILE_MAX_BYTES);
    if (ok) {
        size_t size = (size_t)status.st_size;
        char *text = memory_new(size + 1, 1);
        ok = file_read_at(fd, config->file, text, size, 0, error) &&
             config_parse(config, config->file, text, size, error);
        free(text);
    }
    close(fd);
    return ok;
}

/* Both */

bool config_read(struct config *config, int argc, char *const *argv, struct error *error) {
    *config = (struct config){.host = "127.0.0.1",
                              .port = "8470",
                              .keep_metric_rows = 2000000,
                              .keep_events = 100000,
                              .client_timeout_seconds = 30,
                              .min_run_seconds = 10,
                              .upload_limit_bytes = (size_t)100 << 30,
                              .cache_limit_bytes = CACHE_DEFAULT_BYTES,
                              .queue_limit = 10000,
                              .cluster = {.timeout_seconds = 600, .restarts = 3}};
    if (!read_flags(config, argc, argv, error))
        return false;
    if (config->help || config->version)
        return true;
    if (config->file && !read_file(config, error))
        return false;
    if (!config->state_dir)
        return fail(error, ERROR_BAD_SPEC, "--state-dir is required");
    if (!config->tls_cert != !config->tls_key)
        return fail(error, ERROR_BAD_SPEC, "--tls-cert and --tls-key go together");
    if (!config->threads)
        config->threads = machine_threads();
    if (!config->memory_bytes)
        config->memory_bytes = machine_memory_bytes();
    return true;
}

void config_done(struct config *config) {
    free(config->file_text);
    for (size_t i = 0; i < COUNT_OF(options); i++)
        free(config->given[i]);
    *config = (struct config){0};
}

void config_warn_of_restart(const struct config *config, const struct config *next) {
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const char *was = config->given[i], *is = next->given[i];
        if (!(options[i].traits & RELOADS) && strcmp(was ? was : "", is ? is : "") != 0)
            log_warning("the change to %s needs a restart", key_of(&options[i]));
    }
    if (next->threads > config->threads)
        log_warning("until a restart, no one job gets more than %zu threads", config->threads);
    if (!config->tls_cert != !next->tls_cert)
        log_warning("turning TLS on or off needs a restart");
}

void config_print_help(FILE *out) {
    fputs("Usage: traind --state-dir DIR [OPTION]...\n"
          "Trains models from JSON jobs sent over HTTP.\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        char usage[32];
        text_format(usage, sizeof usage, "%s %s", options[i].name,
                    options[i].value ? options[i].value : "");
        fprintf(out, "  %-23s%s%s\n", usage,
                strlen(usage) < 23 ? "" : "\n                         ", options[i].help);
    }
    fputs("\nOnce it is ready, the daemon's URL is in STATE/address. To submit a job:\n"
          "  curl -H \"Authorization: Bearer $(cat STATE/token)\" -d @job.json \\\n"
          "       \"$(cat STATE/address)/v1/jobs\"\n",
          out);
}
