/* Loading the CUDA module. It is never unloaded, since the driver keeps threads of its own. */
#include "device/gpus.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    CAPABILITY_MIN = 80 /* the first with bfloat16 */
};

/* The driver is the process's, so these are too. `search` writes them, once. */
static pthread_once_t searched = PTHREAD_ONCE_INIT;
static const struct gpus *_Atomic found;
static struct error why_not;

/* It is installed among the libraries, and built beside the programs. */
static bool load_module(struct gpus *gpus, struct error *error) {
    static const char *const places[] = {DEVICE_MODULE_FILE, "$ORIGIN/" DEVICE_MODULE_FILE};
    char reasons[512] = "";
    for (size_t i = 0; i < COUNT_OF(places) && !gpus->module; i++) {
        void *library = dlopen(places[i], RTLD_NOW | RTLD_LOCAL);
        gpus->module = library ? dlsym(library, DEVICE_MODULE_SYMBOL) : NULL;
        if (!gpus->module)
            text_append(reasons, sizeof reasons, "%s%s", i ? "; " : "", dlerror());
    }
    if (!gpus->module)
        error_set_key(error, "", "device", "is \"cuda\", but the CUDA module cannot be loaded: %s",
                      reasons);
    else if (strcmp(gpus->module->interface, TRAIND_DEVICE_INTERFACE) != 0)
        error_set_key(error, "", "device", "is \"cuda\", but %s is from another build of traind",
                      DEVICE_MODULE_FILE);
    else
        return true;
    return fail_hint(error, "build and install the module as docs/guides/gpu.md says, and restart");
}

static bool list_gpus(struct gpus *gpus, struct error *error) {
    struct device_info infos[GPUS_MAX];
    size_t count = GPUS_MAX;
    const char *reason = gpus->module->list(infos, &count);
    for (size_t i = 0; !reason && i < count; i++) {
        if (infos[i].capability >= CAPABILITY_MIN) {
            gpus->infos[gpus->count] = infos[i];
            gpus->indices[gpus->count++] = i;
        }
    }
    if (gpus->count > 0)
        return true;
    if (!reason && count > 0)
        return fail_key(error, "", "device",
                        "is \"cuda\", but the %s has compute capability %d.%d, and %d.0 is needed",
                        infos->name, infos->capability / 10, infos->capability % 10,
                        CAPABILITY_MIN / 10);
    error_set_key(error, "", "device", "is \"cuda\", but no GPU can be used: %s",
                  reason ? reason : "the driver lists none");
    return fail_hint(error, "check nvidia-smi and CUDA_VISIBLE_DEVICES as traind's user, and "
                            "restart; a service needs the settings in docs/guides/gpu.md");
}

static void search(void) {
    static struct gpus gpus;
    if (!load_module(&gpus, &why_not) || !list_gpus(&gpus, &why_not))
        return;
    const size_t version = gpus.module->library_version();
    text_format(gpus.library, sizeof gpus.library, "cuBLAS %zu.%zu.%zu", version / 10000,
                version / 100 % 100, version % 100);
    found = &gpus;
}

const struct gpus *gpus_find(struct error *error) {
    pthread_once(&searched, search);
    if (!found)
        *error = why_not;
    return found;
}

const struct gpus *gpus_found(void) {
    return found;
}

bool gpus_check_memory(size_t bytes, struct error *error) {
    const struct gpus *gpus = found;
    const struct device_info *largest = gpus->infos;
    for (size_t i = 1; i < gpus->count; i++)
        largest = gpus->infos[i].memory_bytes > largest->memory_bytes ? &gpus->infos[i] : largest;
    if (bytes <= largest->memory_bytes)
        return true;
    error_set(error, ERROR_NO_MEMORY,
              "the job needs %.1f MiB of a GPU's memory, and the %s has %.1f MiB",
              (double)bytes / 0x1p20, largest->name, (double)largest->memory_bytes / 0x1p20);
    return fail_hint(error, "use a smaller model or batch, more trainer.micro_batches, or the "
                            "trainer.precision \"mixed_bfloat16\"");
}
