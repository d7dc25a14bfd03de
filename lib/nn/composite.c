/* Adding the parts of a composite layer, while the spec is read. */
#include "nn/composite.h"

#include <assert.h>

#include "nn/layers/dense.h"

struct node *assembly_add(const struct assembly *assembly, const char *name,
                          const struct layer_type *type, struct node *input, json_t *options) {
    struct node *part = graph_add(assembly->graph, type, "", assembly->path, input);
    node_set_name(part, key_path("%s/%s", assembly->name, name));
    json_t *object = options ? options : json_object();
    struct error error;
    bool valid =
        keys_read(object, assembly->path, &(struct key_set){type->keys, part->state}, 1, &error);
    assert(valid);
    json_decref(object);
    return part;
}

struct node *assembly_add_dense(const struct assembly *assembly, const char *name,
                                struct node *input, struct dense_size size, bool use_bias) {
    struct node *part = assembly_add(assembly, name, &dense_layer, input,
                                     json_pack("{s:i, s:b}", "units", 1, "use_bias", use_bias));
    dense_set_size(part, size);
    return part;
}
