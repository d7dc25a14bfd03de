/* Preloaded when the unit tests run under QEMU. Criterion starts each test by executing its own
 * program again, which the kernel cannot do for another processor's program unless an emulator is
 * registered for the whole machine. This sends each execve through QEMU instead. */
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    WORDS_MAX = 64
};

/* QEMU itself cannot load this library, and would say so for every test. */
__attribute__((constructor)) static void stop_preloading(void) {
    unsetenv("LD_PRELOAD");
}

__attribute__((visibility("default"))) int execve(const char *path, char *const argv[],
                                                  char *const envp[]) {
    const char *words[WORDS_MAX] = {"/usr/bin/qemu-aarch64", "-0", argv[0], path};
    for (size_t from = 1, to = 4; argv[from]; from++, to++) {
        if (to == WORDS_MAX - 1) {
            errno = E2BIG;
            return -1;
        }
        words[to] = argv[from];
    }
    return (int)syscall(SYS_execve, words[0], words, envp);
}
