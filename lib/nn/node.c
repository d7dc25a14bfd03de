/* What the layers' `build` functions share. */
#include "nn/node.h"

#include <assert.h>

#include "nn/layer.h"

struct param *node_add_param(struct node *node, struct param_list *params, const char *name,
                             struct shape shape, enum param_init init) {
    assert(node->param_count < NODE_PARAMS_MAX);
    struct param *param = param_list_add(params, node->name, name, shape, init);
    node->params[node->param_count++] = param;
    return param;
}

void node_borrow_param(struct node *node, struct node *owner, size_t index) {
    assert(node->param_count < NODE_PARAMS_MAX);
    owner->params[index]->lookups = 0;
    owner->lent_params |= 1U << index;
    node->borrowed_params |= 1U << node->param_count;
    node->params[node->param_count++] = owner->params[index];
}

bool node_check_alike(const struct node *node, struct error *error) {
    const struct node *first = node->inputs[0];
    for (size_t i = 1; i < node->input_count; i++) {
        const struct node *other = node->inputs[i];
        if (!shape_equal(&other->shape, &first->shape))
            return fail_key(error, node->path.text, "inputs",
                            "%s needs inputs of one shape, but \"%s\" gives %s and \"%s\" gives %s",
                            node->type->name, first->name, shape_text(&first->shape).text,
                            other->name, shape_text(&other->shape).text);
    }
    return true;
}

size_t node_sum_count(const struct node *node) {
    return node->type->sum_count ? node->type->sum_count(node) : 0;
}

bool node_is_trained(const struct node *node) {
    for (size_t i = 0; i < node->param_count; i++)
        if (node->params[i]->role == PARAM_TRAINED)
            return true;
    return false;
}
