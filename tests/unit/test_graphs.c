/* Seeded random graphs, with branches, shared inputs, tiled layers and frozen parts. They
 * check the planner: a buffer that is reused too early, or a gradient that is dropped, shows in the
 * slope. */
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "rig.h"

TestSuite(graphs, .timeout = 300);

enum {
    GRAPHS = 60,
    NODES_MAX = 9,
    FEATURES = 6,
    OUTPUTS = 3,
    WIDE_UNITS = 190
};

struct sketch {
    uint64_t stream, draws;
    size_t widths[NODES_MAX + 1]; /* [0] is the inputs' */
    bool read[NODES_MAX + 1];
    struct path layers;
};

static size_t draw(struct sketch *sketch, size_t count) {
    return random_bits(sketch->stream, sketch->draws++) % count;
}

static struct key_path reference(struct sketch *sketch, size_t node) {
    sketch->read[node] = true;
    return node ? key_path("'n%zu'", node) : key_path("'inputs'");
}

static void sketch_node(struct sketch *sketch, size_t node) {
    static const char *const same_width[] = {"'tanh'",
                                             "'gelu'",
                                             "'flatten'",
                                             "'batch_norm', 'epsilon': 0.1",
                                             "'layer_norm', 'epsilon': 0.1",
                                             "'dropout', 'rate': 0.3"};
    size_t from = draw(sketch, 2) ? node - 1 : draw(sketch, node), other = draw(sketch, node);
    struct key_path inputs = reference(sketch, from), type;
    size_t kind = draw(sketch, 6), width = sketch->widths[from];
    if (kind < 2) {
        width = draw(sketch, 2) ? WIDE_UNITS : FEATURES;
        type = key_path("'dense', 'units': %zu, 'activation': '%s'", width, kind ? "none" : "silu");
    } else if (kind < 4) {
        bool adds = sketch->widths[other] == width;
        width += adds ? 0 : sketch->widths[other];
        type = key_path("%s", adds ? "'add'" : "'concat'");
        inputs = key_path("%s, %s", inputs.text, reference(sketch, other).text);
    } else {
        type = key_path("%s", same_width[draw(sketch, COUNT_OF(same_width))]);
    }
    sketch->widths[node] = width;
    text_append(sketch->layers.text, PATH_MAX, "{'name': 'n%zu', 'inputs': [%s], 'type': %s}, ",
                node, inputs.text, type.text);
}

/* The head reads all that nothing else does. */
static struct sketch sketch_graph(uint64_t seed) {
    struct sketch sketch = {.stream = random_bits(0, seed), .widths = {FEATURES}};
    for (size_t node = 1; node <= NODES_MAX; node++)
        sketch_node(&sketch, node);
    text_append(sketch.layers.text, PATH_MAX, "{'type': 'concat', 'inputs': ['inputs'");
    for (size_t node = 1; node <= NODES_MAX; node++)
        if (!sketch.read[node])
            text_append(sketch.layers.text, PATH_MAX, ", 'n%zu'", node);
    text_append(sketch.layers.text, PATH_MAX, "]}, {'type': 'dense', 'units': %d}", OUTPUTS);
    return sketch;
}

static void start(struct rig *rig, uint64_t seed, size_t threads, enum precision precision) {
    struct sketch sketch = sketch_graph(seed);
    struct rig_options options = {
        .inputs = {1, {FEATURES}},
        .labels = {1, {OUTPUTS}},
        .rows = 20 + draw(&sketch, 150),
        .threads = threads,
        .kernels = kernels_best(),
        .precision = precision,
    };
    rig_init(rig, parse_json("{'loss': 'mse', 'model': {'layers': [%s]}}", sketch.layers.text),
             &options);
    const struct param_list *params = &rig->graph->params;
    for (size_t i = 0; i + 1 < params->count; i++)
        if (draw(&sketch, 4) == 0)
            params->items[i]->role = PARAM_FROZEN;
    rig_start(rig, &options);
    rig->fields[0] = random_floats(options.rows * FEATURES, 0, seed);
    rig->fields[1] = random_floats(options.rows * OUTPUTS, 0, seed + GRAPHS);
}

static void stop(struct rig *rig) {
    free((float *)rig->fields[0]);
    free((float *)rig->fields[1]);
    rig_done(rig);
}

static double dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static double loss_after_moving(struct rig *rig, const struct param *param, const float *direction,
                                double distance) {
    for (size_t i = 0; i < param->size; i++)
        param->value[i] += (float)(distance * direction[i]);
    return rig_differentiate(rig);
}

Test(graphs, each_gradient_is_the_slope_of_the_loss) {
    const uint64_t graphs = is_emulated() ? GRAPHS / 6 : GRAPHS;
    for (uint64_t seed = 0; seed < graphs; seed++) {
        struct rig rig;
        start(&rig, seed, 1, PRECISION_FLOAT32);
        for (size_t i = 0; i < rig.graph->params.count; i++) {
            const struct param *param = rig.graph->params.items[i];
            if (param->role != PARAM_TRAINED)
                continue;
            const double h = 1e-3;
            float *direction = random_floats(param->size, 0, i);
            double loss = rig_differentiate(&rig);
            double expected = dot(rig.gradients[i], direction, param->size);
            double above = loss_after_moving(&rig, param, direction, h);
            double slope = (above - loss_after_moving(&rig, param, direction, -2 * h)) / (2 * h);
            cr_expect(fabs(slope - expected) <= 2e-4 * loss + 2e-2 * fabs(slope),
                      "graph %zu, %s: %g by its gradient and %g by the loss", (size_t)seed,
                      param->name, expected, slope);
            loss_after_moving(&rig, param, direction, h);
            free(direction);
        }
        stop(&rig);
    }
}

/* float16 has 11 bits, so a few layers of it stay well within a hundredth. */
Test(graphs, threads_change_no_bit_and_sixteen_bits_change_little) {
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        struct rig rigs[3], *exact = &rigs[0], *mixed = &rigs[1], *threaded = &rigs[2];
        start(exact, seed, 1, PRECISION_FLOAT32);
        start(mixed, seed, 1, PRECISION_MIXED_FLOAT16);
        start(threaded, seed, 3, PRECISION_MIXED_FLOAT16);
        for (size_t i = 0; i < COUNT_OF(rigs); i++)
            rig_differentiate(&rigs[i]);

        double squares = 0, errors = 0;
        for (size_t i = 0; i < exact->graph->params.count; i++) {
            size_t size = exact->graph->params.items[i]->size;
            const float *a = exact->gradients[i], *b = mixed->gradients[i];
            squares += dot(a, a, size);
            errors += dot(a, a, size) - 2 * dot(a, b, size) + dot(b, b, size);
            cr_expect_arr_eq(b, threaded->gradients[i], size * sizeof *b, "graph %zu",
                             (size_t)seed);
        }
        cr_expect(errors > 0 && errors <= 1e-4 * squares, "graph %zu: %g", (size_t)seed,
                  sqrt(errors / squares));
        for (size_t i = 0; i < COUNT_OF(rigs); i++)
            stop(&rigs[i]);
    }
}
