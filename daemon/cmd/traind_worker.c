/* traind-worker: runs one spec in the foreground, through the public API and with no daemon. */
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <traind/traind.h>

#include "base/memory.h"
#include "daemon/cmd/progress_bar.h"

enum {
    EXIT_USAGE = 2,
    EXIT_BY_SIGNAL = 128
};

static const char help[] =
    "Usage: traind-worker [OPTION]... SPEC\n"
    "Runs the job in the JSON file SPEC. Progress goes to standard error, and the\n"
    "results, as JSON, to standard output.\n\n"
    "  --data-root DIR     where data paths start (default: the working directory)\n"
    "  --runs-root DIR     where model_dir and run: paths start (likewise)\n"
    "  --threads N         default: the spec's, or else the usable processors\n"
    "  --set KEY=VALUE     changes the spec, as trainer.train_steps=500; may be repeated\n"
    "  --events            prints each event as a line of JSON, in place of the progress\n"
    "  --help, --version\n\n"
    "SIGINT and SIGTERM save the run and stop it. To go on, add --set if_exists=resume.\n"
    "Exit status: 0 done, 1 failed, 2 bad arguments, spec or data, 128 + N for signal N.\n";

struct arguments {
    const char *spec, *data_root, *runs_root, *threads;
    char **settings;
    size_t setting_count;
    bool events;
};

/* A signal handler has no other way to them. */
static traind_task *task;
static volatile sig_atomic_t stop_signal;

static void on_signal(int number) {
    stop_signal = number;
    traind_task_stop(task); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it only sets a flag */
}

static void print_event(void *context, traind_event *event) {
    (void)context;
    puts(traind_event_json(event));
    fflush(stdout);
}

static void show_event(void *bar, traind_event *event) {
    json_t *parsed = json_loads(traind_event_json(event), 0, NULL);
    progress_bar_show(bar, parsed);
    json_decref(parsed);
}

/* Returns the exit status if there is nothing to run, or else -1. */
static int read_arguments(struct arguments *arguments, int argc, char **argv) {
    static const struct option options[] = {
        {"data-root", required_argument, NULL, 'd'}, {"runs-root", required_argument, NULL, 'r'},
        {"threads", required_argument, NULL, 't'},   {"set", required_argument, NULL, 's'},
        {"events", no_argument, NULL, 'e'},          {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},         {0},
    };
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'h' || option == 'v') {
            fputs(option == 'h' ? help : "traind-worker " TRAIND_VERSION "\n", stdout);
            return EXIT_SUCCESS;
        }
        if (option == '?')
            return EXIT_USAGE;
        if (option == 's' && !strchr(optarg, '=')) {
            fprintf(stderr, "traind-worker: --set takes KEY=VALUE, not \"%s\"\n", optarg);
            return EXIT_USAGE;
        }
        if (option == 's')
            arguments->settings[arguments->setting_count++] = optarg;
        arguments->data_root = option == 'd' ? optarg : arguments->data_root;
        arguments->runs_root = option == 'r' ? optarg : arguments->runs_root;
        arguments->threads = option == 't' ? optarg : arguments->threads;
        arguments->events |= option == 'e';
    }
    arguments->spec = argv[optind];
    if (optind == argc - 1)
        return -1;
    fputs("traind-worker: expected one spec file (see traind-worker --help)\n", stderr);
    return EXIT_USAGE;
}

static traind_status prepare(const struct arguments *arguments) {
    traind_task_set_roots(task, arguments->data_root, arguments->runs_root);
    traind_status status = traind_task_load_file(task, arguments->spec);
    for (size_t i = 0; status == TRAIND_OK && i < arguments->setting_count; i++) {
        char *value = arguments->settings[i], *key = strsep(&value, "=");
        status = traind_task_set(task, key, value);
    }
    if (status == TRAIND_OK && arguments->threads)
        status = traind_task_set(task, "threads", arguments->threads);
    return status;
}

static int run(const struct arguments *arguments) {
    struct progress_bar bar;
    progress_bar_init(&bar, stderr);
    traind_task_on_event(task, arguments->events ? print_event : show_event, &bar);

    /* The second signal kills. */
    const struct sigaction stop = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    traind_status status = prepare(arguments);
    if (status == TRAIND_OK)
        status = traind_task_run(task, NULL);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    progress_bar_end(&bar);

    if (status == TRAIND_OK) {
        if (!arguments->events)
            puts(traind_task_logs(task));
        return EXIT_SUCCESS;
    }
    if (status == TRAIND_STOPPED) {
        fputs("traind-worker: stopped; to go on, add --set if_exists=resume\n", stderr);
        return EXIT_BY_SIGNAL + stop_signal;
    }
    fprintf(stderr, "traind-worker: %s\n", traind_task_error(task));
    return status == TRAIND_INVALID || status == TRAIND_CONFLICT ? EXIT_USAGE : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    struct arguments arguments = {.settings = memory_new((size_t)argc, sizeof(char *))};
    int status = read_arguments(&arguments, argc, argv);
    if (status < 0) {
        task = traind_task_new();
        status = run(&arguments);
        traind_task_free(task);
    }
    free(arguments.settings);
    return status;
}
