/* The settings of self-attention, for the layers that assemble one and for its parts. */
#pragma once

#include "nn/composite.h"

struct rotary_settings {
    double theta; /* 0 without rotary positions */
    /* Llama 3's stretching of the slow pairs, unless `original_length` is 0. */
    double factor, low_turns, high_turns;
    size_t original_length;
};

extern const struct key rotary_keys[];

struct attention_settings {
    size_t heads, kv_heads, head_width; /* the last is 0 if the heads share the width */
    bool causal, mask_padding;
    bool use_bias, qkv_bias, qk_norm, qkv_adapter;
    double epsilon;
    json_t *rotary_json;
    struct rotary_settings rotary;
};

/* Its keys, for a state that starts with one. */
// clang-format off
#define ATTENTION_AT(member) offsetof(struct attention_settings, member)
#define ATTENTION_KEYS                                                                             \
    {"heads", KEY_SIZE, ATTENTION_AT(heads), "how many heads share the width", .required = true,   \
     .min = 1, .max = 1 << 16},                                                                    \
    {"causal", KEY_BOOL, ATTENTION_AT(causal), "whether later positions are hidden",               \
     .fallback = "false"},                                                                         \
    {"mask_padding", KEY_BOOL, ATTENTION_AT(mask_padding),                                         \
     "whether positions whose id is -1 are hidden", .fallback = "false"},                          \
    {"kv_heads", KEY_SIZE, ATTENTION_AT(kv_heads),                                                 \
     "the heads of keys and values, each for a group of queries; as many as heads by default",     \
     .min = 1, .max = 1 << 16},                                                                    \
    {"head_width", KEY_SIZE, ATTENTION_AT(head_width),                                             \
     "the values in a head; the width over heads by default", .min = 1, .max = 1 << 12},           \
    {"rotary", KEY_OBJECT, ATTENTION_AT(rotary_json), "rotary positions for queries and keys"},    \
    {"qk_norm", KEY_BOOL, ATTENTION_AT(qk_norm),                                                   \
     "whether each head's queries and keys pass through an RMS norm"},                             \
    {"epsilon", KEY_NUMBER, ATTENTION_AT(epsilon), "that of its norms; 1e-6 by default",           \
     .min = 1e-30, .max = 1},                                                                      \
    {"use_bias", KEY_BOOL, ATTENTION_AT(use_bias),                                                 \
     "whether its dense layers add a bias; true by default"},                                      \
    {"qkv_bias", KEY_BOOL, ATTENTION_AT(qkv_bias),                                                 \
     "the same for queries, keys and values; as use_bias by default"},                             \
    {"qkv_adapter", KEY_BOOL, ATTENTION_AT(qkv_adapter),                                           \
     "whether LoRA gives queries, keys and values one adapter together"}
// clang-format on

/* The `complete` of a layer with those keys. */
bool attention_complete(struct node *node, json_t *object, struct error *error);

/* Adds "qkv", "core" and "out", and returns the last. */
struct node *attention_assemble(const struct assembly *assembly, struct node *sequence,
                                const struct attention_settings *settings);

/* Adds the part between "qkv" and "core", if the settings call for one. Returns what the core
 * reads. */
struct node *attention_heads_attach(const struct assembly *assembly, struct node *qkv,
                                    const struct node *sequence,
                                    const struct attention_settings *settings);
