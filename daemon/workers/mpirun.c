/* Composes mpirun's command line and environment, and manages its process. Nothing in them comes
 * from a spec but the number of workers.
 *
 * mpirun must end if the daemon dies. Only a process itself can ask to be signalled when its parent
 * dies, and a fork would make every running job's memory copy-on-write. So traind-worker is
 * spawned, asks for the signal, and then executes mpirun. */
#include "daemon/workers/mpirun.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "device/gpus.h"

enum {
    STREAMS = 3
};

static const double grace_seconds = 5;

/* Open MPI's settings go in the environment, where the operator's own, and options, come first. */
static const char *const settings[] = {
    "OMPI_ALLOW_RUN_AS_ROOT=1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
    "OMPI_MCA_hwloc_base_binding_policy=none",    /* a worker has several threads */
    "PRTE_MCA_hwloc_default_binding_policy=none", /* the same for Open MPI 5 */
    "OMPI_MCA_mpi_yield_when_idle=1",       /* and shares its cores with a saver and evaluators */
    "OMPI_MCA_odls_base_sigkill_timeout=0", /* a stop is asked for over the wire */
    "OMPI_MCA_odls_base_num_threads=0",     /* a worker dies with the thread that started it */
    "PRTE_MCA_odls_base_num_threads=0",
    NULL,
};

/* Shared memory alone. Looking for networks is most of what a start would take. */
static const char *const local_settings[] = {
    "OMPI_MCA_pml=ob1",
    "OMPI_MCA_btl=self,vader",
    "OMPI_MCA_plm=isolated",
    "OMPI_MCA_oob_tcp_if_include=lo",
    "PMIX_MCA_ptl_tcp_if_include=lo", /* Open MPI 5 warns of this setting under any other name */
    NULL,
};

static struct path worker_path(void) {
    char own[PATH_MAX] = "";
    const char *slash =
        readlink("/proc/self/exe", own, sizeof own - 1) > 0 ? strrchr(own, '/') : NULL;
    return path_format("%.*s/traind-worker", slash ? (int)(slash - own) : 0, own);
}

static bool is_on_path(const char *program) {
    const char *folder = getenv("PATH");
    for (size_t length; folder && *folder; folder += length + (folder[length] == ':')) {
        length = strcspn(folder, ":");
        if (access(path_format("%.*s/%s", (int)length, folder, program).text, X_OK) == 0)
            return true;
    }
    return false;
}

bool mpirun_check(const struct cluster *cluster, size_t workers, size_t threads,
                  struct error *error) {
    if (access(worker_path().text, X_OK) != 0)
        return fail_key(error, "", workers > 1 ? "workers" : "device", "needs %s, which is missing",
                        worker_path().text);
    if (workers == 1)
        return true;
    if (!TRAIND_MPI) {
        error_set_key(error, "", "workers", "needs Open MPI, and traind was built without it");
        return fail_hint(error, "install libopenmpi-dev and openmpi-bin, and build again");
    }
    if (!is_on_path("mpirun")) {
        error_set_key(error, "", "workers", "needs mpirun, which is not on the daemon's PATH");
        return fail_hint(error, "install openmpi-bin");
    }
    if (cluster->hosts && workers > cluster->slots)
        return fail_key(error, "", "workers", "is %zu, and traind's --mpi-hosts have room for %zu",
                        workers, cluster->slots);
    size_t here = cluster_local_workers(cluster, workers);
    if (here <= threads)
        return true;
    error_set_key(
        error, "", "workers",
        "puts %zu on this machine, each needs a thread, and the budget for all jobs is %zu", here,
        threads);
    return fail_hint(error, "use fewer, raise traind's --threads, or see to its --mpi-hosts");
}

/* A list of strings that it owns, with a NULL after the last. */
struct string_list {
    char **items;
    size_t count;
};

static void string_list_add(struct string_list *list, char *word) {
    list->items = memory_grow(list->items, list->count, sizeof word);
    list->items[list->count++] = word;
}

static void string_list_done(struct string_list *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
}

static void add_split(struct string_list *list, const char *text) {
    for (size_t length; *(text += strspn(text, " \t")); text += length) {
        length = strcspn(text, " \t");
        string_list_add(list, text_new("%.*s", (int)length, text));
    }
}

static bool has_address(const struct ifaddrs *interface, const struct addrinfo *host) {
    return interface->ifa_addr && interface->ifa_addr->sa_family == AF_INET &&
           ((const struct sockaddr_in *)interface->ifa_addr)->sin_addr.s_addr ==
               ((const struct sockaddr_in *)host->ai_addr)->sin_addr.s_addr;
}

static bool is_this_host(const char *name) {
    struct addrinfo *host;
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_family = AF_INET}, &host) != 0)
        return false;
    struct ifaddrs *interfaces;
    bool found = false;
    if (getifaddrs(&interfaces) == 0) {
        for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next)
            found |= has_address(at, host);
        freeifaddrs(interfaces);
    }
    freeaddrinfo(host);
    return found;
}

/* Open MPI 5.0.7 finds no slots on its own host if that is given by an address. */
static char *compose_hosts(const struct cluster *cluster, size_t workers) {
    if (!cluster->hosts)
        return text_new("localhost:%zu", workers);
    size_t length = strcspn(cluster->hosts, ":,");
    return is_this_host(path_format("%.*s", (int)length, cluster->hosts).text)
               ? text_new("localhost%s", cluster->hosts + length)
               : text_new("%s", cluster->hosts);
}

static struct string_list compose_command(const struct cluster *cluster, size_t workers) {
    struct string_list list = {0};
    if (workers > 1) {
        string_list_add(&list, text_new("%s", worker_path().text));
        add_split(&list, WORKER_EXEC_FLAG " mpirun --wdir / --host");
        string_list_add(&list, compose_hosts(cluster, workers));
        add_split(&list, cluster->options ? cluster->options : "");
        add_split(&list, "-n");
        string_list_add(&list, text_new("%zu", workers));
    }
    string_list_add(&list, text_new("%s", worker_path().text));
    add_split(&list, WORKER_MAIN_FLAG);
    string_list_add(&list, NULL);
    return list;
}

static void add_unless_set(struct string_list *environment, const char *const *defaults) {
    for (; *defaults; defaults++)
        if (!getenv(path_format("%.*s", (int)strcspn(*defaults, "="), *defaults).text))
            string_list_add(environment, text_new("%s", *defaults));
}

#define VISIBLE_DEVICES "CUDA_VISIBLE_DEVICES="

static char *compose_visible_devices(unsigned devices) {
    const struct gpus *gpus = gpus_found();
    char uuids[GPUS_MAX * sizeof gpus->infos->uuid] = "";
    for (size_t i = 0; i < gpus->count; i++)
        if (devices >> i & 1)
            text_append(uuids, sizeof uuids, "%s%s", *uuids ? "," : "", gpus->infos[i].uuid);
    return text_new(VISIBLE_DEVICES "%s", uuids);
}

static struct string_list compose_environment(const struct cluster *cluster, unsigned devices) {
    struct string_list list = {0};
    for (char **variable = environ; *variable; variable++)
        if (!devices || !text_after(*variable, VISIBLE_DEVICES))
            string_list_add(&list, text_new("%s", *variable));
    if (devices)
        string_list_add(&list, compose_visible_devices(devices));
    add_unless_set(&list, settings);
    if (!cluster->hosts)
        add_unless_set(&list, local_settings);
    string_list_add(&list, NULL);
    return list;
}

/* In a session of its own, so that a terminal's signals reach only the daemon. Returns an errno. */
static int spawn(pid_t *pid, char *const *command, char *const *environment,
                 const int streams[STREAMS]) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < STREAMS; i++)
        posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    posix_spawn_file_actions_addclosefrom_np(&actions, STREAMS);

    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int failure = posix_spawn(pid, *command, &actions, &attributes, command, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

bool mpirun_start(struct mpirun *mpirun, const struct cluster *cluster, size_t workers,
                  unsigned devices, struct error *error) {
    int ours[STREAMS], theirs[STREAMS], made = 0;
    for (int pair[2];
         made < STREAMS && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0; made++) {
        ours[made] = pair[0];
        theirs[made] = pair[1];
        (void)fcntl(ours[made], F_SETFL, O_NONBLOCK);
    }
    int failure = errno;
    bool ok = made == STREAMS;
    if (ok) {
        struct string_list command = compose_command(cluster, workers);
        struct string_list environment = compose_environment(cluster, devices);
        *mpirun = (struct mpirun){.input = ours[0], .output = ours[1], .diagnostics = ours[2]};
        failure = spawn(&mpirun->pid, command.items, environment.items, theirs);
        ok = failure == 0;
        string_list_done(&command);
        string_list_done(&environment);
    }
    for (int i = 0; i < made; i++) {
        close(theirs[i]);
        if (!ok)
            close(ours[i]);
    }
    return ok || fail_errno(error, failure, "cannot start %s", worker_path().text);
}

bool mpirun_has_ended(struct mpirun *mpirun) {
    if (mpirun->pid && waitpid(mpirun->pid, &mpirun->status, WNOHANG) != 0)
        mpirun->pid = 0;
    return mpirun->pid == 0;
}

/* On SIGTERM it ends its workers and removes its files. Without it they still die. */
void mpirun_stop(struct mpirun *mpirun) {
    if (mpirun_has_ended(mpirun))
        return;
    kill(mpirun->pid, SIGTERM);
    kill(mpirun->pid, SIGCONT);
    for (double deadline = clock_monotonic() + grace_seconds; !mpirun_has_ended(mpirun);) {
        if (clock_monotonic() > deadline)
            kill(mpirun->pid, SIGKILL);
        clock_sleep(0.01);
    }
}
