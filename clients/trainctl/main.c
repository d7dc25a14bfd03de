/* trainctl's main function, and the tables of commands and options that drive both parsing and
 * help. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "command.h"

#define TAKES(name) (UINT64_C(1) << OPTION_##name)
#define TO_DAEMON (TAKES(URL) | TAKES(TOKEN) | TAKES(SOCKET) | TAKES(STATE_DIR) | TAKES(CA_FILE))
#define ALWAYS (TAKES(JSON) | TAKES(HELP))
#define OR_MODEL (UINT64_C(1) << OPTION_COUNT) /* its JOB may be a named model instead */

static const struct {
    const char *name, *value, *help;
    char letter;
    bool number;
} options[OPTION_COUNT] = {
    [OPTION_TARGET] = {"target", "COLUMN", "the column of a table to predict"},
    [OPTION_EFFORT] = {"effort", "EFFORT", "quick, normal or thorough (normal)"},
    [OPTION_NAME] = {"name", "NAME", "the job's name (for train, the file's up to a dot)"},
    [OPTION_SET] = {"set", "KEY=VALUE", "change the spec; the value is JSON, or else text", 's'},
    [OPTION_DRY_RUN] = {"dry-run", NULL, "check the job and show its plan; start nothing", 'n'},
    [OPTION_FOLLOW] = {"follow", NULL, "go on until the job is done", 'f'},
    [OPTION_IDEMPOTENCY_KEY] = {"idempotency-key", "KEY", "a repeat with it gets the same job"},
    [OPTION_RECONNECT] = {"reconnect", "SECONDS", "wait so long for a lost daemon (300)", 0, true},
    [OPTION_STATE] = {"state", "STATE", "queued, running, paused, succeeded, failed or cancelled"},
    [OPTION_LABEL] = {"label", "KEY=VALUE", "only jobs with this label; may be repeated"},
    [OPTION_PARENT] = {"parent", "ID", "the trials of this sweep, in place of the jobs"},
    [OPTION_SORT] = {"sort", "METRIC", "best first by a metric, such as val/auc"},
    [OPTION_LIMIT] = {"limit", "N", "the first N (50); 0 for all", 0, true},
    [OPTION_PURGE] = {"purge", NULL, "remove the job's files too"},
    [OPTION_SPEC] = {"spec", NULL, "print only the resolved spec; for trials, the winner's"},
    [OPTION_SPLIT] = {"split", "SPLIT", "only train, val or val_NAME"},
    [OPTION_NAMES] = {"names", "A,B", "only these metrics"},
    [OPTION_POINTS] = {"points", "N", "thin the rows to at most N", 0, true},
    [OPTION_TYPE] = {"type", "TYPE", "only events of this type"},
    [OPTION_CHECKPOINT] = {"checkpoint", "WHICH", "a step, latest or best (best, or else latest)"},
    [OPTION_THRESHOLD] = {"threshold", "P", "give the second of two classes from this probability"},
    [OPTION_KEEP] = {"keep", "A,B", "the columns, such as ids, to copy to the predictions"},
    [OPTION_CSV] = {"csv", NULL, "print CSV, with every digit"},
    [OPTION_EMBEDDING] = {"embedding", NULL, "print what the model's head reads, as CSV"},
    [OPTION_FORMAT] = {"format", "FORMAT", "safetensors, onnx, huggingface or peft (by -o's name)"},
    [OPTION_OUTPUT] = {"output", "FILE",
                       "where to save it (ID.FORMAT[.zip]); - prints it, but for score", 'o'},
    [OPTION_ALL] = {"all", NULL, "every row of a profile; a checkpoint's optimizer state too"},
    [OPTION_URL] = {"url", "URL", "the daemon's address (TRAIND_URL)"},
    [OPTION_TOKEN] = {"token", "TOKEN", "its token (TRAIND_TOKEN)"},
    [OPTION_SOCKET] = {"socket", "PATH", "its Unix socket (TRAIND_SOCKET)"},
    [OPTION_STATE_DIR] = {"state-dir", "DIR", "its state folder (TRAIND_STATE_DIR, ./state)"},
    [OPTION_CA_FILE] = {"ca-file", "FILE", "the certificates to trust for https"},
    [OPTION_JSON] = {"json", NULL, "print JSON"},
    [OPTION_HELP] = {"help", NULL, "print this", 'h'},
};

static const struct command {
    const char *name;
    const char *usage; /* its arguments; if the first is a JOB, run() looks that job up */
    int least, most;
    bool (*run)(struct invocation *call, struct error *error);
    uint64_t options;
    const char *summary, *examples[4];
} commands[] = {
    // clang-format off
    {"train", "PATH", 1, 1, command_train,
     TO_DAEMON | TAKES(TARGET) | TAKES(EFFORT) | TAKES(NAME) | TAKES(SET) | TAKES(DRY_RUN) |
         TAKES(IDEMPOTENCY_KEY) | TAKES(RECONNECT),
     "upload a table, images or text, train a model on it, and show the result",
     {"churn.csv --target churned", "photos --effort quick --name pets",
      "sales.csv --target units --set data.time_column=day",
      "chats.jsonl --set model.pretrained=upload:SmolLM2-135M-Instruct.zip"}},
    {"submit", "[FILE|-]", 0, 1, command_submit,
     TO_DAEMON | TAKES(SET) | TAKES(DRY_RUN) | TAKES(FOLLOW) | TAKES(IDEMPOTENCY_KEY) |
         TAKES(RECONNECT),
     "start a job, and print its id",
     {"job.json --follow",
      "job.json --set optimizer.learning_rate=0.01 --set 'model.layers[0].units=64'",
      "--set data.train.path=upload:churn.csv --set data.target=churned --dry-run"}},
    {"list", "", 0, 0, command_list,
     TO_DAEMON | TAKES(NAME) | TAKES(STATE) | TAKES(LABEL) | TAKES(PARENT) | TAKES(SORT) |
         TAKES(LIMIT),
     "list jobs, newest first",
     {"--state running", "--label team=ads --json", "--name churn --sort val/auc"}},
    {"show", "JOB", 1, 1, command_show, TO_DAEMON | TAKES(SPEC),
     "show a job", {"mnist", "mnist --spec > again.json"}},
    {"watch", "JOB", 1, 1, command_watch, TO_DAEMON | TAKES(RECONNECT),
     "show a job's progress and samples until it is done", {"mnist && trainctl export mnist"}},
    {"metrics", "JOB", 1, 1, command_metrics,
     TO_DAEMON | TAKES(SPLIT) | TAKES(NAMES) | TAKES(POINTS) | TAKES(CSV),
     "print a job's metrics", {"mnist --split val", "mnist --names loss --csv > loss.csv"}},
    {"events", "[JOB]", 0, 1, command_events,
     TO_DAEMON | TAKES(TYPE) | TAKES(FOLLOW) | TAKES(RECONNECT),
     "print a job's events, or every job's changes of state",
     {"mnist", "mnist --type eval --follow --json", "--follow"}},
    {"trials", "JOB", 1, 1, command_trials, TO_DAEMON | TAKES(LIMIT) | TAKES(CSV) | TAKES(SPEC),
     "show a sweep's trials, best first, and which keys mattered",
     {"tuning", "tuning --limit 0 --csv > trials.csv", "tuning --spec > winner.json"}},
    {"report", "JOB", 1, 1, command_report, TO_DAEMON | TAKES(SPLIT) | TAKES(CHECKPOINT),
     "show where a job's model errs, and what it relies on", {"churn", "churn --split val_test"}},
    {"profile", "JOB", 1, 1, command_profile, TO_DAEMON | TAKES(ALL),
     "show where a job's time goes, by phase and by layer", {"mnist", "resnet --all"}},
    {"cancel", "JOB", 1, 1, command_control, TO_DAEMON, "save a job and end it", {"mnist"}},
    {"pause", "JOB", 1, 1, command_control, TO_DAEMON, "save a job and set it aside", {"mnist"}},
    {"resume", "JOB", 1, 1, command_control, TO_DAEMON, "go on with a paused job", {"mnist"}},
    {"delete", "JOB", 1, 1, command_delete, TO_DAEMON | OR_MODEL | TAKES(PURGE),
     "delete a job that is done, a named model, or one version",
     {"mnist --purge", "model:churn@3", "model:churn"}},
    {"upload", "PATH|- [NAME]", 1, 2, command_upload, TO_DAEMON,
     "send a file, or a folder as a zip, and print its path for a spec",
     {"churn.csv", "photos", "- churn.csv < export.csv"}},
    {"pull", "ORG/NAME [NAME]", 1, 2, command_pull, TO_DAEMON,
     "fetch a model from the Hugging Face hub, and upload it as NAME.zip",
     {"sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small@main dino"}},
    {"predict", "JOB FILE|-", 2, 2, command_predict,
     TO_DAEMON | OR_MODEL | TAKES(CHECKPOINT) | TAKES(THRESHOLD) | TAKES(CSV) | TAKES(EMBEDDING),
     "predict for the examples in a table, a JSON file or an image",
     {"model:churn new.csv --csv > scores.csv", "pets cat.jpg --checkpoint latest",
      "tickets new.csv --embedding > vectors.csv", "chats conversations.json"}},
    {"score", "JOB PATH", 2, 2, command_score,
     TO_DAEMON | OR_MODEL | TAKES(NAME) | TAKES(SET) | TAKES(RECONNECT) | TAKES(CHECKPOINT) |
         TAKES(THRESHOLD) | TAKES(KEEP) | TAKES(OUTPUT),
     "upload a table or images of any size, and save their predictions",
     {"model:churn customers.parquet --keep customer_id -o scores.csv", "pets photos"}},
    {"predictions", "JOB", 1, 1, command_predictions, TO_DAEMON | TAKES(OUTPUT),
     "save the CSV file of a job in the mode predict", {"nightly -o scores.csv"}},
    {"publish", "JOB MODEL", 2, 2, command_publish, TO_DAEMON | TAKES(CHECKPOINT),
     "make a job's weights the current version of a named model", {"churn-june churn"}},
    {"models", "[MODEL]", 0, 1, command_models, TO_DAEMON,
     "list the named models, or one's versions", {"churn", "--json"}},
    {"rollback", "MODEL [N]", 1, 2, command_rollback, TO_DAEMON,
     "go back to a model's version N, or to the one that served before", {"churn", "churn 3"}},
    {"export", "JOB", 1, 1, command_export,
     TO_DAEMON | OR_MODEL | TAKES(FORMAT) | TAKES(CHECKPOINT) | TAKES(OUTPUT),
     "save a job's model as a file",
     {"mnist -o mnist.onnx", "mnist --checkpoint 500", "tickets --format huggingface"}},
    {"inspect", "FILE", 1, 1, command_inspect, TAKES(ALL) | TAKES(SPEC),
     "verify and describe a checkpoint file, with no daemon", {"exports/best.safetensors"}},
    {"diff", "A B", 2, 2, command_diff, TAKES(ALL),
     "compare two checkpoint files, with no daemon",
     {"exports/best.safetensors exports/model.safetensors"}},
    // clang-format on
};

static void print_options(uint64_t chosen) {
    puts("\nOptions:");
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        if (!(chosen >> i & 1))
            continue;
        const char *value = options[i].value;
        printf("  %-4s%-23s%s\n",
               options[i].letter ? phrase_format("-%c,", options[i].letter).text : "",
               phrase_format("--%s %s", options[i].name, value ? value : "").text, options[i].help);
    }
}

static void print_overview(void) {
    puts("usage: trainctl COMMAND [ARGUMENT]... [OPTION]...\n\n"
         "Submits jobs to traind, follows them, and uses their models.\n\nCommands:");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-22s%s\n", phrase_format("%s %s", commands[i].name, commands[i].usage).text,
               commands[i].summary);
    print_options(TO_DAEMON | ALWAYS);
    puts("\nA JOB is an id, the start of one, or a name. For predict, score, export and delete it\n"
         "may be model:NAME or model:NAME@VERSION. `trainctl COMMAND --help` has examples.\n"
         "Exit status: 0 success, 1 the job failed or was cancelled, 2 bad usage or a bad local\n"
         "file, 3 the daemon or the hub refused, 4 no daemon or hub, 5 the files differ.");
}

static void print_help(const struct command *command) {
    printf("usage: trainctl %s %s%s[OPTION]...\n\n  %s\n", command->name, command->usage,
           *command->usage ? " " : "", command->summary);
    print_options(command->options | ALWAYS);
    puts("\nExamples:");
    for (size_t i = 0; i < COUNT_OF(command->examples) && command->examples[i]; i++)
        printf("  trainctl %s %s\n", command->name, command->examples[i]);
}

enum {
    LONG_OPTION = 256, /* getopt_long's value for the first option, above all letters */
    VERSION_OPTION = LONG_OPTION + OPTION_COUNT,
};

static bool take_option(struct invocation *call, int found, const char *value,
                        struct error *error) {
    size_t id = 0;
    while (id + 1 < OPTION_COUNT && found != options[id].letter && found != LONG_OPTION + (int)id)
        id++;
    if (options[id].number && (!*value || value[strspn(value, "0123456789")] || strlen(value) > 9))
        return fail(error, ERROR_BAD_SPEC, "--%s takes a whole number, not \"%s\"",
                    options[id].name, value);
    if (id == OPTION_KEEP && call->options[id])
        return fail(error, ERROR_BAD_SPEC, "give --keep once, with commas between the columns");
    call->options[id] = value;
    if (id == OPTION_SET || id == OPTION_LABEL)
        call->repeats[call->repeat_count++] = value;
    return true;
}

/* Leaves the arguments that are not options from argv[optind] on. */
static bool read_options(struct invocation *call, bool *version, int argc, char **argv,
                         struct error *error) {
    struct option known[OPTION_COUNT + 2] = {[OPTION_COUNT] = {"version", .val = VERSION_OPTION}};
    char letters[2 * OPTION_COUNT + 2] = ":";
    for (int i = 0; i < OPTION_COUNT; i++) {
        known[i] = (struct option){options[i].name, !!options[i].value, NULL, LONG_OPTION + i};
        if (options[i].letter)
            text_append(letters, sizeof letters, "%c%s", options[i].letter,
                        options[i].value ? ":" : "");
    }
    for (int found; (found = getopt_long(argc, argv, letters, known, NULL)) != -1;) {
        if (found == ':')
            return fail(error, ERROR_BAD_SPEC, "%s needs a value", argv[optind - 1]);
        if (found == '?') {
            bool letter = optopt != 0 && optopt < LONG_OPTION;
            error_set(error, ERROR_BAD_SPEC, "unknown option %s",
                      letter ? phrase_format("-%c", optopt).text : argv[optind - 1]);
            return fail_hint(error, "`trainctl COMMAND --help` lists the options");
        }
        if (found == VERSION_OPTION)
            *version = true;
        else if (!take_option(call, found, optarg ? optarg : "", error))
            return false;
        call->json = call->options[OPTION_JSON];
    }
    return true;
}

static const struct command *find_command(const char *name, struct error *error) {
    const struct command *nearest = commands;
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
        if (text_distance(name, commands[i].name) < text_distance(name, nearest->name))
            nearest = &commands[i];
    }
    error_set(error, ERROR_BAD_SPEC, "unknown command \"%s\"", name);
    if (text_distance(name, nearest->name) <= 2)
        error_set_hint(error, "did you mean \"%s\"?", nearest->name);
    else
        error_set_hint(error, "`trainctl --help` lists the commands");
    return NULL;
}

static bool check_usage(const struct command *command, const struct invocation *call, int count,
                        struct error *error) {
    /* Every command accepts the options that locate the daemon, so that a shell alias may give
     * them. */
    for (size_t i = 0; i < OPTION_COUNT; i++)
        if (call->options[i] && !((command->options | TO_DAEMON | ALWAYS) >> i & 1))
            return fail(error, ERROR_BAD_SPEC, "%s does not take --%s", command->name,
                        options[i].name);
    if (call->json && call->options[OPTION_CSV])
        return fail(error, ERROR_BAD_SPEC, "give only one of --json and --csv");
    if (count < command->least || count > command->most)
        return fail(error, ERROR_BAD_SPEC, "usage: trainctl %s %s", command->name, command->usage);
    return true;
}

static bool run(const struct command *command, struct invocation *call, char **words, int count,
                struct error *error) {
    if (!check_usage(command, call, count, error))
        return fail_hint(error, "see `trainctl %s --help`", command->name);
    call->command = command->name;
    for (int i = 0; i < count; i++)
        call->arguments[i] = words[i];
    const char *const *given = call->options;
    const struct endpoint_options flags = {given[OPTION_URL], given[OPTION_TOKEN],
                                           given[OPTION_SOCKET], given[OPTION_STATE_DIR]};
    if ((command->options & TO_DAEMON) &&
        !client_open(&call->client, &flags, given[OPTION_CA_FILE], error))
        return false;
    const bool is_model = command->options & OR_MODEL && model_take(call, call->arguments[0]);
    if (count && strstr(command->usage, "JOB") && !is_model &&
        !job_find(call, call->arguments[0], error))
        return false;
    return command->run(call, error);
}

static bool dispatch(struct invocation *call, int argc, char **argv, struct error *error) {
    bool version = false;
    if (!read_options(call, &version, argc, argv, error))
        return false;
    if (version) {
        puts("trainctl " TRAIND_VERSION);
        return true;
    }
    bool help_word = optind < argc && strcmp(argv[optind], "help") == 0;
    bool help = help_word || call->options[OPTION_HELP];
    int at = optind + help_word;
    if (at == argc) {
        print_overview();
        call->status = help ? STATUS_OK : STATUS_USAGE;
        return true;
    }
    const struct command *command = find_command(argv[at], error);
    if (command && help)
        print_help(command);
    return command && (help || run(command, call, argv + at + 1, argc - at - 1, error));
}

static void report(const struct invocation *call, const struct error *error) {
    if (call->json) {
        json_t *object = json_incref(call->client.refusal);
        if (!object) {
            object = json_error(error);
            if (call->status != STATUS_REFUSED)
                json_object_set_new(
                    object, "code",
                    json_string(call->status == STATUS_UNREACHABLE ? "unreachable" : "usage"));
        }
        json_t *wrapped = json_pack("{s:o}", "error", object);
        say_json(wrapped, false);
        json_decref(wrapped);
    }
    note("%s", error->message);
    if (*error->hint)
        note("hint: %s", error->hint);
}

int main(int argc, char **argv) {
    /* Full buffering, also on a terminal, so that each frame of the progress display arrives
     * whole. */
    setvbuf(stdout, NULL, _IOFBF, 0);
    struct invocation call = {.repeats = memory_new((size_t)argc, sizeof *call.repeats)};
    struct error error = {0};
    bool ok = dispatch(&call, argc, argv, &error);
    if (ok && (fflush(stdout) != 0 || ferror(stdout)))
        ok = fail_errno(&error, errno, "cannot write the output");
    if (!ok) {
        call.status = call.client.status ? call.client.status : STATUS_USAGE;
        report(&call, &error);
    }
    json_decref(call.job);
    client_close(&call.client);
    free(call.repeats);
    return (int)call.status;
}
