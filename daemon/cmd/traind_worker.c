/* traind-worker: runs one spec in the foreground, through the public API and with no daemon.
 * Several that mpirun or srun has started train together, and only the first of them prints. */
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <traind/traind.h>

#include "base/memory.h"
#include "daemon/cmd/heap.h"
#include "daemon/cmd/progress_bar.h"
#include "daemon/workers/mpi_world.h"
#include "daemon/workers/mpirun.h"
#include "daemon/workers/worker_main.h"
#include "public/task.h"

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
    "Under mpirun or srun, the processes train together, as the spec's `workers`.\n"
    "SIGINT, SIGTERM and SIGUSR1 save the run and stop it; send mpirun only the last.\n"
    "To go on, add --set if_exists=resume.\n"
    "Exit status: 0 done, 1 failed, 2 bad arguments, spec or data, 128 + N for signal N.\n";

struct arguments {
    const char *spec, *data_root, *runs_root, *threads;
    char **settings;
    size_t setting_count;
    bool events;
};

/* They are global because a signal handler has no context. */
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
    return collective_agree(task->collective, status == TRAIND_OK, &task->error) ? TRAIND_OK
                                                                                 : task_fail(task);
}

static int run(const struct arguments *arguments) {
    struct progress_bar bar;
    progress_bar_init(&bar, stderr);
    bool leads = collective_leads(task->collective);
    if (leads)
        traind_task_on_event(task, arguments->events ? print_event : show_event, &bar);

    /* The second signal kills. */
    const struct sigaction stop = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGUSR1, &stop, NULL);
    traind_status status = prepare(arguments);
    if (status == TRAIND_OK)
        status = traind_task_run(task, NULL);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    signal(SIGUSR1, SIG_IGN);
    progress_bar_end(&bar);

    if (status == TRAIND_OK || !leads) {
        if (leads && !arguments->events)
            puts(traind_task_logs(task));
        return EXIT_SUCCESS;
    }
    if (status == TRAIND_STOPPED) {
        fputs("traind-worker: stopped; to go on, add --set if_exists=resume\n", stderr);
        return EXIT_BY_SIGNAL + (stop_signal ? stop_signal : SIGTERM); /* another worker's */
    }
    fprintf(stderr, "traind-worker: %s\n", traind_task_error(task));
    return status == TRAIND_INVALID || status == TRAIND_CONFLICT ? EXIT_USAGE : EXIT_FAILURE;
}

static int join_and_run(const struct arguments *arguments) {
    struct mpi_world world;
    struct error error;
    if (!mpi_world_join(&world, &error)) {
        fprintf(stderr, "traind-worker: %s\n", error.message);
        return EXIT_FAILURE;
    }
    task = traind_task_new();
    task->collective = world.collective;
    task->default_threads = world.threads;
    int status = run(arguments);
    traind_task_free(task);
    fflush(stdout);
    mpi_world_leave(&world);
    return status;
}

int main(int argc, char **argv) {
    heap_init();
    if (argc > 2 && strcmp(argv[1], WORKER_EXEC_FLAG) == 0)
        return worker_exec(argv + 2);
    if (argc == 2 && strcmp(argv[1], WORKER_MAIN_FLAG) == 0)
        return worker_main();
    struct arguments arguments = {.settings = memory_new((size_t)argc, sizeof(char *))};
    int status = read_arguments(&arguments, argc, argv);
    if (status < 0)
        status = join_and_run(&arguments);
    free(arguments.settings);
    return status;
}
