/* A blueprint is a pretrained model in traind's terms: its layers, as a spec lists them, and a link
 * from each of their weights to the tensor that holds it in the model's folder. The same links
 * serve to read a folder and to write one. An architecture's file fills in both. Any thread. */
#pragma once

#include <stdarg.h>

#include "base/keys.h"
#include "base/partition.h"

/* The name of the last layer, which gives the outputs. */
#define OUTPUT_LAYER "head"

enum weight_layout {
    /* The same values in the same order. */
    LAYOUT_SAME,
    /* A kernel or its bias. Theirs has the outputs first, and then a kernel's input channels. */
    LAYOUT_OUTPUTS_FIRST,
    /* A kernel of GPT-2's, which has its inputs first as ours does. */
    LAYOUT_INPUTS_FIRST,
    /* A count of batches, which PyTorch keeps and traind has no use for. */
    LAYOUT_COUNTER,
};

struct weight_link {
    struct key_path ours, theirs;
    enum weight_layout layout;
    /* Ours may have several of their tensors side by side, along its last axis. That is then
     * divided into `parts`, of which this one has `span` from `part` on. */
    size_t part, span, parts;
    const char *projection; /* its name there, which is that of its adapter; or NULL */
    size_t rank;            /* of theirs, if that has more axes of size 1 in front; otherwise 0 */
    bool outside;           /* it belongs to the task's head, so its name lacks the body's prefix */
    bool optional;          /* a folder may lack it, and it then starts fresh */
    bool has_twin;          /* a decoder's output layer reads it too, and may have its own copy */
};

struct blueprint {
    json_t *layers;
    struct weight_link *links;
    size_t link_count;

    bool trains_body; /* a frozen body gets no dropout, so that its outputs can be kept */
    bool in_head;     /* the links that are added from now on are `outside` and `optional` */
    size_t outputs;
    /* The output layer reads what their model's does times this. */
    double input_gain;
};

void blueprint_done(struct blueprint *blueprint);

/* Appends a layer, which has the members of `format`, as for json_pack, after its name and type. */
void layers_append(json_t *layers, const char *name, const char *type, const char *format,
                   va_list arguments);
void blueprint_add(struct blueprint *blueprint, const char *name, const char *type,
                   const char *format, ...);
/* Adds a dropout layer, unless the rate is 0 or it would stand in a frozen body. */
void blueprint_add_dropout(struct blueprint *blueprint, const char *name, double rate);
/* Adds a dense layer, with its links. */
void blueprint_add_dense(struct blueprint *blueprint, const char *name, const char *theirs,
                         size_t units, const char *activation);
/* Adds a layer_norm, with its links. */
void blueprint_add_norm(struct blueprint *blueprint, const char *name, const char *theirs,
                        double epsilon);

/* Links one weight. The result is valid until the next link is added. */
struct weight_link *blueprint_link(struct blueprint *blueprint, const char *ours,
                                   const char *theirs, enum weight_layout layout);
/* These link the weights of our layer to those of their module. */
void blueprint_link_kernel(struct blueprint *blueprint, const char *layer, const char *module,
                           bool has_bias);
void blueprint_link_norm(struct blueprint *blueprint, const char *layer, const char *module);
void blueprint_link_batch_norm(struct blueprint *blueprint, const char *layer, const char *module);
void blueprint_link_table(struct blueprint *blueprint, const char *layer, const char *module);

/* Says where the tensors of the links from number `first` on lie in our weights. */
void blueprint_share_links(struct blueprint *blueprint, size_t first, const char *projection,
                           struct slice own, size_t parts);

/* Their tensor's shape, given that of our weight. */
struct shape link_their_shape(const struct weight_link *link, const struct shape *ours);
/* These copy their tensor into its place in our weight, which has that shape, and out of it. */
void link_import(float *ours, const float *theirs, const struct weight_link *link,
                 const struct shape *shape);
void link_export(float *theirs, const float *ours, const struct weight_link *link,
                 const struct shape *shape);
