/* A graph made ready to run on the CPU: its plans for training and evaluation and, once it is
 * started, its weights and working memory. It belongs to one thread, which lends it to the team for
 * the length of a call. */
#pragma once

#include "base/team.h"
#include "metrics/batch_result.h"
#include "nn/batch.h"
#include "nn/cost.h"
#include "nn/graph.h"
#include "nn/precision.h"
#include "nn/profile.h"

enum schedule_choice {
    SCHEDULE_BY_SHAPE,
    SCHEDULE_SHARDED,
    SCHEDULE_WIDE,
};

struct model_options {
    size_t rows;    /* the largest batch */
    size_t threads; /* the team's capacity */
    bool trains;
    bool predicts; /* a model of tokens then gives its outputs, at every position */
    bool keep_inputs;
    bool may_split; /* it runs a frozen part by itself, if it has one that is worth it */
    enum precision precision;
    const struct kernels *kernels;
    enum schedule_choice schedule;

    /* These let tests try on small models what large ones do. */
    size_t wave_rows; /* of full length; 0 leaves it to the plan */
    bool all_threads; /* plans for them all, even if the work is too little to gain by it */
};

struct model;

/* Plans the model, and allocates nothing large. Borrows a built graph whose parameters have their
 * final roles. */
struct model *model_new(const struct graph *graph, const struct model_options *options);
void model_free(struct model *model);

/* Before it is started: makes its training take less memory and more time, for the same bits. False
 * if that would save none. */
bool model_recompute(struct model *model);

size_t model_memory_bytes(const struct model *model); /* SIZE_MAX if it overflows */
size_t model_useful_threads(const struct model *model);
/* Whether it trains by the wide schedule, which needs a sink that collects whole gradients. */
bool model_is_wide(const struct model *model);

/* What an example costs in each of its programs. One that it does not have costs nothing. */
struct model_costs {
    struct cost training, evaluation, frozen;
};
struct model_costs model_costs(const struct model *model);

/* Allocates, and points the graph's parameters at their values, which are zero. */
bool model_start(struct model *model, struct error *error);

/* To be called when a frozen parameter's values are set, after the first step. */
void model_note_new_weights(struct model *model);

/* The profile of a started model that trains. */
struct profile *model_profile(const struct model *model);

/* The floats in a row of a batch's `frozen_outputs`, or 0 if the model is not split. Otherwise each
 * batch that is evaluated or trained on must have them. */
size_t model_frozen_width(const struct model *model);
/* Writes them. A row's bits do not depend on the other rows. False if it is abandoned. */
bool model_compute_frozen(struct model *model, const struct batch *batch, struct team *team);

struct batch_result model_evaluate(struct model *model, const struct batch *batch,
                                   struct team *team);

/* With labels that are tokens, how many of a batch's count towards the loss. It reads them from the
 * feed, and overwrites the last result. */
size_t model_count_tokens(struct model *model, const struct batch *batch);

/* Runs the batch forward and backward, and sends the gradients to its sink. The result is from
 * before any update. */
struct batch_result model_train(struct model *model, const struct batch *batch, struct team *team);
