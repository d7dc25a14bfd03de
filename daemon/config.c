/* The table of options, which yields both the settings and the help. Main thread. */
#include "daemon/config.h"

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "daemon/machine.h"

enum {
    THREADS_MAX = 4096,
    PORT_MAX = 65535,
};

struct option {
    const char *name;
    const char *value; /* what to call it in the help; NULL for a switch */
    const char *help;
    size_t offset; /* of the member that `set` fills, where it is generic */
    bool (*set)(struct config *config, void *member, const char *value, struct error *error);
};

static bool read_whole(const char *text, size_t min, size_t max, size_t *out) {
    if (!*text || text[strspn(text, "0123456789")])
        return false;
    *out = strtoull(text, NULL, 10);
    return *out >= min && *out <= max;
}

static bool set_switch(struct config *config, void *member, const char *value,
                       struct error *error) {
    (void)config, (void)value, (void)error;
    *(bool *)member = true;
    return true;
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

#define AT(member) offsetof(struct config, member)

static const struct option options[] = {
    {"--state-dir", "DIR", "where jobs, metrics and tokens are kept; made if missing",
     AT(state_dir), set_text},
    {"--data-root", "DIR", "a folder that jobs may read data from; may be repeated", 0,
     add_data_root},
    {"--runs-root", "DIR", "where model directories go (default: STATE/runs)", AT(runs_root),
     set_text},
    {"--listen", "HOST:PORT", "default: 127.0.0.1:8470; port 0 picks a free one", 0, set_listen},
    {"--threads", "N", "threads for all jobs together (default: the usable processors)",
     AT(threads), set_threads},
    {"--memory", "SIZE", "memory for all jobs together, such as 8G (default: what is usable)",
     AT(memory_bytes), set_size},
    {"--help", NULL, "print this and exit", AT(help), set_switch},
    {"--version", NULL, "print the version and exit", AT(version), set_switch},
};

static const struct option *find_option(const char *name, size_t length) {
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (strlen(options[i].name) == length && strncmp(options[i].name, name, length) == 0)
            return &options[i];
    return NULL;
}

bool config_read(struct config *config, int argc, char *const *argv, struct error *error) {
    *config = (struct config){.host = "127.0.0.1", .port = "8470"};
    for (int i = 1; i < argc; i++) {
        size_t length = strcspn(argv[i], "=");
        const struct option *option = find_option(argv[i], length);
        if (!option)
            return fail(error, ERROR_BAD_SPEC, "unknown option %s", argv[i]);
        const char *value = argv[i][length] ? &argv[i][length + 1] : NULL;
        if (value && !option->value)
            return fail(error, ERROR_BAD_SPEC, "%s takes no value", option->name);
        if (!value && option->value && i + 1 < argc)
            value = argv[++i];
        if (option->value && (!value || !*value))
            return fail(error, ERROR_BAD_SPEC, "%s needs a value", option->name);
        if (!option->set(config, (char *)config + option->offset, value, error))
            return fail_at(error, option->name, "");
    }
    if (!config->state_dir && !config->help && !config->version)
        return fail(error, ERROR_BAD_SPEC, "--state-dir is required");
    if (!config->threads)
        config->threads = machine_threads();
    return true;
}

void config_print_help(FILE *out) {
    fputs("Usage: traind --state-dir DIR [OPTION]...\n"
          "Trains models from JSON jobs sent over HTTP.\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        char usage[32];
        text_format(usage, sizeof usage, "%s %s", options[i].name,
                    options[i].value ? options[i].value : "");
        fprintf(out, "  %-20s%s\n", usage, options[i].help);
    }
    fputs("\nOnce it is ready, the daemon's URL is in STATE/address. To submit a job:\n"
          "  curl -H \"Authorization: Bearer $(cat STATE/token)\" -d @job.json \\\n"
          "       \"$(cat STATE/address)/v1/jobs\"\n",
          out);
}
