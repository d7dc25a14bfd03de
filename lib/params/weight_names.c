/* Translating the names of weights. A name is a wrapper's prefix, if it has one, a layer and a last
 * part. The layer and the last part may each be ours already, or be in a table below, and the first
 * combination that the model has is taken. Any thread. */
#include "params/weight_names.h"

#include <string.h>

#include "base/text.h"
#include "base/warnings.h"
#include "params/foreign_file.h"

enum {
    WRAPPERS_MAX = 8 /* one inside the other */
};

/* Each table starts with a row that changes nothing, and ends with an empty one. */
struct name_alias {
    const char *theirs, *ours;
    bool numbered; /* a number follows both */
};

static const struct name_alias no_aliases[] = {{"", ""}, {0}};

static const struct name_alias pytorch_weights[] = {
    {"", ""},
    {"weight", "kernel"},
    {"weight", "scale"},
    {"weight", "embedding"},
    {"running_mean", "mean"},
    {"running_var", "var"},
    {"in_proj_weight", "qkv/kernel"},
    {"in_proj_bias", "qkv/bias"},
    {0},
};

/* The parts of nn.MultiheadAttention and nn.TransformerEncoderLayer. */
static const struct name_alias pytorch_layers[] = {
    {"", ""},
    {"out_proj", "out"},
    {"self_attn", "attention"},
    {"self_attn/out_proj", "attention/out"},
    {"norm1", "attention_norm"},
    {"norm2", "mlp_norm"},
    {"linear1", "mlp_in"},
    {"linear2", "mlp_out"},
    {0},
};

/* The names of layers that were given none. */
static const struct name_alias flax_layers[] = {
    {"", ""},
    {"Dense_", "dense_", .numbered = true},
    {"Conv_", "conv2d_", .numbered = true},
    {"BatchNorm_", "batch_norm_", .numbered = true},
    {"LayerNorm_", "layer_norm_", .numbered = true},
    {"RMSNorm_", "rms_norm_", .numbered = true},
    {"Embed_", "embedding_", .numbered = true},
    {0},
};

static const struct layout_words {
    const struct name_alias *layers, *weights;
    const char *no_weight; /* the last part of a tensor that is passed over, or NULL */
} layout_words[] = {
    [NAMING_FLAX] = {flax_layers, no_aliases},
    [NAMING_PYTORCH] = {pytorch_layers, pytorch_weights, "num_batches_tracked"},
};

static const char separators[] = "./";

static const char *last_part(const char *name) {
    const char *part = name + strlen(name);
    while (part > name && !strchr(separators, part[-1]))
        part--;
    return part;
}

enum naming_layout weight_names_layout(const struct safetensors *file) {
    if (safetensors_foreign(file))
        return NAMING_PYTORCH;
    enum naming_layout layout = NAMING_FLAX;
    for (size_t i = 0; i < safetensors_count(file); i++) {
        const char *part = last_part(safetensors_at(file, i)->name);
        if (strcmp(part, "kernel") == 0)
            return NAMING_FLAX;
        for (const struct name_alias *alias = pytorch_weights + 1; alias->theirs; alias++)
            if (strcmp(part, alias->theirs) == 0)
                layout = NAMING_PYTORCH;
    }
    return layout;
}

/* One name */

struct name_text {
    char text[PARAM_NAME_MAX];
};

static struct name_text with_slashes(const char *name, size_t length) {
    struct name_text result;
    text_format(result.text, sizeof result.text, "%.*s", (int)length, name);
    for (char *dot = result.text; (dot = strchr(dot, '.'));)
        *dot = '/';
    return result;
}

/* Writes `name` with our parts in place of theirs, if it ends in those. */
static bool replace_ending(struct name_text *result, const char *name,
                           const struct name_alias *alias) {
    const size_t length = strlen(alias->theirs);
    size_t end = strlen(name);
    while (alias->numbered && end > 0 && strchr("0123456789", name[end - 1]))
        end--;
    if (end < length || memcmp(name + end - length, alias->theirs, length) != 0)
        return false;
    const size_t start = end - length;
    return (length == 0 || start == 0 || name[start - 1] == '/') &&
           text_format(result->text, sizeof result->text, "%.*s%s%s", (int)start, name, alias->ours,
                       name + end);
}

struct translator {
    const struct layout_words *words;
    const struct tree *model;
    struct name_text wrapper; /* dropped from the names that start with it */
};

static const char *find_in_layer(const struct translator *translator, const char *layer,
                                 const char *part) {
    struct name_text ours, whole;
    for (const struct name_alias *alias = translator->words->weights; alias->theirs; alias++) {
        if (!replace_ending(&ours, part, alias) ||
            !text_format(whole.text, sizeof whole.text, "%s/%s", layer, ours.text))
            continue;
        const struct tree *node = tree_get(translator->model, whole.text);
        if (node && node->kind == TREE_LEAF)
            return node->tensor.name;
    }
    return NULL;
}

struct translated_name {
    const char *name; /* borrowed from the model; NULL if that has no such weight */
    bool by_number;
};

static struct translated_name translate(const struct translator *translator, const char *theirs) {
    const char *inner = text_after(theirs, translator->wrapper.text);
    const char *name = inner ? inner : theirs, *part = last_part(name);
    const struct name_text layer = with_slashes(name, part > name ? (size_t)(part - name) - 1 : 0);
    struct name_text ours;
    for (const struct name_alias *alias = translator->words->layers; alias->theirs; alias++) {
        const char *found = replace_ending(&ours, layer.text, alias)
                                ? find_in_layer(translator, ours.text, part)
                                : NULL;
        if (found)
            return (struct translated_name){found, alias->numbered};
    }
    return (struct translated_name){0};
}

/* All of them */

static size_t count_matches(const struct translator *translator, const struct tensor_list *leaves) {
    size_t count = 0;
    for (size_t i = 0; i < leaves->count; i++)
        count += translate(translator, leaves->items[i].name).name != NULL;
    return count;
}

/* As it was before any rule renamed it. */
static const char *name_in_file(const struct tensor *leaf) {
    return ((const struct tensor *)leaf->data)->name;
}

static bool most_start_with(const struct tensor_list *leaves, const char *prefix) {
    size_t count = 0;
    for (size_t i = 0; i < leaves->count; i++)
        count += text_after(name_in_file(&leaves->items[i]), prefix) != NULL;
    return 2 * count > leaves->count;
}

/* Chooses the shortest shared prefix that makes the most names match. It need not be shared by all,
 * so that a stray tensor beside the model is the only misfit. The leaves are sorted, so the middle
 * one has it. */
static void find_wrapper(struct translator *translator, const struct tensor_list *leaves) {
    const char *middle = leaves->count ? name_in_file(&leaves->items[leaves->count / 2]) : "";
    struct translator trial = *translator;
    size_t most = count_matches(translator, leaves), length = 0;
    for (size_t i = 0; i < WRAPPERS_MAX && most < leaves->count; i++) {
        length += strcspn(middle + length, separators);
        if (!middle[length++])
            return;
        text_format(trial.wrapper.text, sizeof trial.wrapper.text, "%.*s", (int)length, middle);
        const size_t count = count_matches(&trial, leaves);
        if (count > most && most_start_with(leaves, trial.wrapper.text)) {
            most = count;
            *translator = trial;
        }
    }
}

static bool put_translated(struct tree *tree, bool *by_number, const struct translator *translator,
                           struct tensor leaf, struct error *error) {
    const struct translated_name ours = translate(translator, leaf.name);
    const char *no_weight = translator->words->no_weight;
    if (!ours.name && no_weight && strcmp(last_part(leaf.name), no_weight) == 0)
        return true;
    leaf.name = ours.name ? ours.name : leaf.name;
    *by_number |= ours.by_number;
    return tree_put(tree, &leaf, TREE_MAP, error);
}

static void warn(json_t *warnings, const char *path, const char *wrapper, bool by_number) {
    if (*wrapper)
        warnings_add(warnings, "%s: the names match without their prefix \"%s\", which is dropped",
                     path, wrapper);
    if (by_number)
        warnings_add(warnings,
                     "%s: Flax's automatic names are matched by their numbers, as Dense_0 to "
                     "dense_0. Flax numbers layers in the order in which they are constructed, so "
                     "check that the spec lists them in that order",
                     path);
}

struct tree *weight_names_translate(const struct tree *stored, enum naming_layout layout,
                                    const struct tree *model, const char *path, json_t *warnings,
                                    struct error *error) {
    struct tensor_list leaves = {0};
    tree_flatten(stored, "", &leaves);
    struct translator translator = {&layout_words[layout], model};
    find_wrapper(&translator, &leaves);

    struct tree *tree = tree_new(TREE_MAP);
    bool ok = true, by_number = false;
    for (size_t i = 0; ok && i < leaves.count; i++)
        ok = put_translated(tree, &by_number, &translator, leaves.items[i], error);
    tensor_list_done(&leaves);
    if (!ok) {
        tree_free(tree);
        return NULL;
    }
    warn(warnings, path, translator.wrapper.text, by_number);
    return tree;
}
