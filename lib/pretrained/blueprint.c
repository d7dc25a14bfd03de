/* Adding to a blueprint, and moving values along its links. */
#include "pretrained/blueprint.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"

void blueprint_done(struct blueprint *blueprint) {
    json_decref(blueprint->layers);
    free(blueprint->links);
}

/* Layers */

void layers_append(json_t *layers, const char *name, const char *type, const char *format,
                   va_list arguments) {
    json_t *layer = json_pack("{s:s, s:s}", "name", name, "type", type);
    json_object_update_new(layer, json_vpack_ex(NULL, 0, format, arguments));
    json_array_append_new(layers, layer);
}

void blueprint_add(struct blueprint *blueprint, const char *name, const char *type,
                   const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    layers_append(blueprint->layers, name, type, format, arguments);
    va_end(arguments);
}

void blueprint_add_dropout(struct blueprint *blueprint, const char *name, double rate) {
    if (rate > 0 && (blueprint->trains_body || blueprint->in_head))
        blueprint_add(blueprint, name, "dropout", "{s:f}", "rate", rate);
}

void blueprint_add_dense(struct blueprint *blueprint, const char *name, const char *theirs,
                         size_t units, const char *activation) {
    blueprint_add(blueprint, name, "dense", "{s:o, s:s*}", "units", json_size(units), "activation",
                  activation);
    blueprint_link_kernel(blueprint, name, theirs, true);
}

void blueprint_add_norm(struct blueprint *blueprint, const char *name, const char *theirs,
                        double epsilon) {
    blueprint_add(blueprint, name, "layer_norm", "{s:f}", "epsilon", epsilon);
    blueprint_link_norm(blueprint, name, theirs);
}

/* Links */

struct weight_link *blueprint_link(struct blueprint *blueprint, const char *ours,
                                   const char *theirs, enum weight_layout layout) {
    blueprint->links =
        memory_grow(blueprint->links, blueprint->link_count, sizeof *blueprint->links);
    struct weight_link *link = &blueprint->links[blueprint->link_count++];
    *link = (struct weight_link){
        key_path("%s", ours),          key_path("%s", theirs),        layout, .span = 1, .parts = 1,
        .outside = blueprint->in_head, .optional = blueprint->in_head};
    return link;
}

static void link_member(struct blueprint *blueprint, const char *layer, const char *ours,
                        const char *module, const char *theirs, enum weight_layout layout) {
    blueprint_link(blueprint, key_path("%s/%s", layer, ours).text,
                   key_path("%s.%s", module, theirs).text, layout);
}

void blueprint_link_kernel(struct blueprint *blueprint, const char *layer, const char *module,
                           bool has_bias) {
    link_member(blueprint, layer, "kernel", module, "weight", LAYOUT_OUTPUTS_FIRST);
    if (has_bias)
        link_member(blueprint, layer, "bias", module, "bias", LAYOUT_OUTPUTS_FIRST);
}

void blueprint_link_norm(struct blueprint *blueprint, const char *layer, const char *module) {
    link_member(blueprint, layer, "scale", module, "weight", LAYOUT_SAME);
    link_member(blueprint, layer, "bias", module, "bias", LAYOUT_SAME);
}

void blueprint_link_batch_norm(struct blueprint *blueprint, const char *layer, const char *module) {
    blueprint_link_norm(blueprint, layer, module);
    link_member(blueprint, layer, "mean", module, "running_mean", LAYOUT_SAME);
    link_member(blueprint, layer, "var", module, "running_var", LAYOUT_SAME);
    link_member(blueprint, layer, "", module, "num_batches_tracked", LAYOUT_COUNTER);
}

void blueprint_link_table(struct blueprint *blueprint, const char *layer, const char *module) {
    link_member(blueprint, layer, "embedding", module, "weight", LAYOUT_SAME);
}

void blueprint_share_links(struct blueprint *blueprint, size_t first, const char *projection,
                           struct slice own, size_t parts) {
    for (size_t i = first; i < blueprint->link_count; i++) {
        struct weight_link *link = &blueprint->links[i];
        link->projection = projection;
        link->part = own.first;
        link->span = own.count;
        link->parts = parts;
    }
}

/* Values */

struct shape link_their_shape(const struct weight_link *link, const struct shape *ours) {
    struct shape theirs = {size_max(link->rank, ours->rank)};
    const size_t added = theirs.rank - ours->rank;
    for (size_t i = 0; i < theirs.rank; i++)
        theirs.dims[i] = i < added ? 1 : ours->dims[i - added];
    if (link->layout != LAYOUT_OUTPUTS_FIRST)
        return theirs;
    theirs.dims[0] = shape_last(ours) / link->parts * link->span;
    for (size_t i = 1; i < ours->rank; i++)
        theirs.dims[i] = ours->dims[i == 1 ? ours->rank - 2 : i - 2];
    return theirs;
}

/* Ours is [taps, channels, all outputs] and theirs [outputs, channels, taps]. A few outputs go
 * together, so that both sides are read or written by whole cache lines. */
static void transfer(float *to, const float *from, const struct weight_link *link,
                     const struct shape *shape, bool to_ours) {
    enum {
        BLOCK = 16
    };
    if (link->layout != LAYOUT_OUTPUTS_FIRST) {
        memcpy(to, from, shape_size(shape) * sizeof *to);
        return;
    }
    const size_t stride = shape_last(shape), share = stride / link->parts,
                 outputs = share * link->span;
    const size_t inner = shape_size(shape) / stride;
    const size_t channels = shape->rank > 1 ? shape->dims[shape->rank - 2] : 1,
                 taps = inner / channels;
    for (size_t first = 0; first < outputs; first += BLOCK) {
        for (size_t i = 0; i < inner; i++) {
            const size_t row = (i % taps * channels + i / taps) * stride + link->part * share;
            for (size_t output = first; output < size_min(first + BLOCK, outputs); output++) {
                const size_t ours = row + output, theirs = output * inner + i;
                to[to_ours ? ours : theirs] = from[to_ours ? theirs : ours];
            }
        }
    }
}

void link_import(float *ours, const float *theirs, const struct weight_link *link,
                 const struct shape *shape) {
    transfer(ours, theirs, link, shape, true);
}

void link_export(float *theirs, const float *ours, const struct weight_link *link,
                 const struct shape *shape) {
    transfer(theirs, ours, link, shape, false);
}
