/* A PEFT adapter of the type LoRA, which adds a product of two thin matrices to some of its base's
 * kernels. Any thread that may block. */
#pragma once

#include "pretrained/folder.h"

#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"
/* In traind's own adapters: the members of a config.json that describe the head. */
#define LABELS_FILE "labels.json"
#define PEFT_PREFIX "base_model.model."

/* Fails with ERROR_UNSUPPORTED for a config under which the adapter does more than that. */
bool adapter_check_config(const json_t *config, struct error *error);

/* kernel += scale * b a. Zeroed, it changes nothing. */
struct low_rank_update {
    struct found_tensor a, b;
    bool has_inputs_first; /* the kernel is stored as its transpose */
    double scale;
};

/* Checks an update's two tensors against their kernel's shape, and sets its scale. */
bool low_rank_update_plan(struct low_rank_update *update, const json_t *config,
                          const struct shape *kernel, struct error *error);
/* The floats of `room` that applying it takes. */
size_t low_rank_update_floats(const struct low_rank_update *update);
/* The kernel is in PyTorch's layout. */
bool low_rank_update_apply(const struct low_rank_update *update, float *kernel, float *room,
                           struct error *error);
