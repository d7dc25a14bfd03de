/* Differentiating a graph: the forward instructions in the nodes' order, then the backward ones in
 * reverse, leaving out every gradient that no trained parameter depends on. */
#include "nn/program.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "nn/frozen.h"
#include "nn/layers/field.h"
#include "nn/recompute.h"

/* What is known of a node's output while the program is written. */
struct value {
    struct program_buffer *data, *saved;
    struct program_buffer
        *gathered[COVERAGE_COUNT];   /* `data` again, for readers that need less of it */
    struct program_buffer *ids;      /* a field as int32, if any node reads it so */
    struct program_buffer *gradient; /* NULL until a reader's backward pass has written one */
    bool wants_gradient;
};

struct program_writer {
    struct program *program;
    struct value *values; /* by node */
    bool *started;        /* by parameter: an instruction has used its gradient */
    bool training;
};

static const struct node_schedule *schedule_of(const struct program *program,
                                               const struct node *node) {
    return &program->schedules[node->index];
}

static bool is_view(const struct program_writer *writer, const struct node *node) {
    const struct node_schedule *schedule = schedule_of(writer->program, node);
    return schedule->is_view || (schedule->view_in_evaluation && !writer->training);
}

static struct value *value_of(const struct program_writer *writer, const struct node *node) {
    while (is_view(writer, node))
        node = node->inputs[0];
    return &writer->values[node->index];
}

static struct program_buffer *add_buffer(struct program *program, const struct node *node,
                                         size_t row_bytes, enum coverage coverage) {
    struct program_buffer *buffer = memory_new(1, sizeof *buffer);
    *buffer = (struct program_buffer){program->buffer_count, node, row_bytes, coverage};
    program->buffers =
        memory_grow(program->buffers, program->buffer_count, sizeof(struct program_buffer *));
    program->buffers[program->buffer_count++] = buffer;
    return buffer;
}

struct program_buffer *program_add_values(struct program *program, const struct node *node,
                                          enum coverage coverage) {
    size_t row_bytes = schedule_of(program, node)->output_size * sizeof(float);
    return add_buffer(program, node, row_bytes, coverage);
}

struct program_buffer *program_add_twin(struct program *program,
                                        const struct program_buffer *buffer) {
    struct program_buffer *twin =
        add_buffer(program, buffer->node, buffer->row_bytes, buffer->coverage);
    twin->spans_batch = buffer->spans_batch;
    return twin;
}

bool instructions_are_apart(const struct instruction *before, const struct instruction *after) {
    if (before->ends_phase || before->cut != after->cut || after->cut == CUT_TILES)
        return true;
    return after->cut == CUT_POSITIONS &&
           (before->length != after->length || before->coverage != after->coverage);
}

static enum cut position_cut(const struct node_schedule *schedule, size_t length) {
    return schedule->wide && length > 1 ? CUT_POSITIONS : CUT_ROWS;
}

struct instruction program_elementwise(const struct program *program,
                                       const struct program_buffer *buffer, pass_function *run) {
    const struct node_schedule *schedule = schedule_of(program, buffer->node);
    const size_t length = schedule_length(schedule, buffer->node);
    return (struct instruction){
        .node = buffer->node,
        .pass = PASS_FORWARD,
        .run = run,
        .cut = position_cut(schedule, length),
        .length = length,
        .x_length = length,
        .coverage = buffer->coverage,
        .x_coverage = buffer->coverage,
    };
}

struct instruction *program_append(struct program *program, const struct instruction *instruction) {
    program->instructions = memory_grow(program->instructions, program->instruction_count,
                                        sizeof *program->instructions);
    struct instruction *copy = &program->instructions[program->instruction_count++];
    *copy = *instruction;
    copy->schedule = schedule_of(program, copy->node);
    copy->backward =
        copy->pass >= PASS_BACKWARD_ROWS || (copy > program->instructions && copy[-1].backward);
    return copy;
}

static struct instruction *add_instruction(struct program *program, const struct node *node,
                                           enum pass pass) {
    const struct node_schedule *schedule = schedule_of(program, node);
    const size_t length = schedule_length(schedule, node);
    bool by_rows = pass == PASS_FORWARD_ROWS || pass == PASS_BACKWARD_ROWS;
    bool reduces = by_rows && node_sum_count(node) > 0;
    struct instruction instruction = {
        .node = node,
        .pass = pass,
        .run = node->type->cpu.passes[pass],
        .input_count = node->input_count,
        .cut = schedule_is_tiled(schedule, pass) ? CUT_TILES
               : node->type->cpu.by_position     ? position_cut(schedule, length)
                                                 : CUT_ROWS,
        .length = length,
        .x_length = node->input_count ? node_length(node->inputs[0]) : 0,
        .coverage = schedule->coverage,
        .x_coverage = schedule->x_coverage,
        .reduces = reduces,
        .ends_phase = reduces,
    };
    return program_append(program, &instruction);
}

/* Adds an instruction that goes between a buffer and a narrower one of the same node. */
static struct instruction *add_repacking(struct program *program,
                                         const struct program_buffer *whole,
                                         const struct program_buffer *part, pass_function *run) {
    struct instruction instruction = program_elementwise(program, part, run);
    instruction.cut = CUT_ROWS;
    instruction.x_coverage = whole->coverage;
    instruction.input_count = 1;
    return program_append(program, &instruction);
}

/* The buffer from which a node reads an input. It is NULL until gather_inputs has run. */
static struct program_buffer **input_of(const struct program_writer *writer,
                                        const struct node *node, size_t index) {
    const enum coverage coverage = schedule_of(writer->program, node)->x_coverage;
    struct value *input = value_of(writer, node->inputs[index]);
    if (node->id_inputs >> index & 1)
        return &input->ids;
    return input->data->coverage == coverage ? &input->data : &input->gathered[coverage];
}

static void gather_inputs(const struct program_writer *writer, const struct node *node) {
    struct program *program = writer->program;
    for (size_t i = 0; i < node->input_count; i++) {
        struct program_buffer **part = input_of(writer, node, i);
        if (*part)
            continue;
        struct program_buffer *whole = value_of(writer, node->inputs[i])->data;
        *part =
            program_add_values(program, node->inputs[i], schedule_of(program, node)->x_coverage);
        (*part)->exact = true; /* its values are rounded already, if they are to be */
        struct instruction *instruction = add_repacking(program, whole, *part, coverage_gather);
        instruction->operands[OPERAND_Y] = *part;
        instruction->operands[OPERAND_X] = whole;
    }
}

static void pass_inputs(const struct program_writer *writer, struct instruction *instruction) {
    for (size_t i = 0; i < instruction->node->input_count; i++)
        instruction->operands[OPERAND_X + i] = *input_of(writer, instruction->node, i);
}

static bool is_read_as(const struct program *program, const struct graph *graph,
                       const struct node *field, bool ids) {
    for (size_t i = FIELD_COUNT; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        for (size_t j = 0; duty_runs(program->schedules[i].duty) && j < node->input_count; j++)
            if (node->inputs[j] == field && (node->id_inputs >> j & 1) == ids)
                return true;
    }
    return false;
}

static struct program_buffer *read_field(struct program *program, const struct node *field,
                                         pass_function *read) {
    struct instruction *instruction = add_instruction(program, field, PASS_FORWARD);
    instruction->run = read;
    return instruction->operands[OPERAND_Y] = program_add_values(program, field, COVERS_ALL);
}

/* A field is read as ids, as numbers or both ways, as its readers need. */
static void write_field(const struct program_writer *writer, const struct graph *graph,
                        const struct node *field, bool keep_numbers) {
    struct value *value = value_of(writer, field);
    if (schedule_of(writer->program, field)->duty.kind == DUTY_NONE ||
        (field->index >= FIELD_NUMBERS && node_size(field) == 0))
        return;
    if (is_read_as(writer->program, graph, field, true))
        value->ids = read_field(writer->program, field, field_layer_read_ids);
    if (!value->ids || keep_numbers || is_read_as(writer->program, graph, field, false))
        value->data = read_field(writer->program, field, field->type->cpu.passes[PASS_FORWARD]);
}

static void write_in_parts(const struct program_writer *writer, const struct node *node) {
    const struct node_schedule *schedule = schedule_of(writer->program, node);
    size_t row_bytes = schedule->forward_parts * schedule->output_size * sizeof(float);
    struct program_buffer *parts = add_buffer(writer->program, NULL, row_bytes, COVERS_ALL);
    struct instruction *instruction = add_instruction(writer->program, node, PASS_FORWARD_PARTS);
    instruction->operands[OPERAND_SAVED] = parts;
    pass_inputs(writer, instruction);

    instruction = add_instruction(writer->program, node, PASS_FORWARD);
    instruction->operands[OPERAND_Y] = value_of(writer, node)->data;
    instruction->operands[OPERAND_SAVED] = parts;
}

static void write_forward(const struct program_writer *writer, const struct node *node) {
    const struct node_schedule *schedule = schedule_of(writer->program, node);
    struct value *value = value_of(writer, node);
    value->wants_gradient = schedule->wants_dx || (writer->training && node_is_trained(node));

    gather_inputs(writer, node);
    if (writer->training && node_sum_count(node) > 0)
        pass_inputs(writer, add_instruction(writer->program, node, PASS_FORWARD_ROWS));
    value->data = program_add_values(writer->program, node, schedule->coverage);
    if (value->wants_gradient && schedule->saved_bytes)
        value->saved = add_buffer(writer->program, NULL, schedule->saved_bytes,
                                  node->type->cpu.by_position ? schedule->coverage : COVERS_ALL);
    if (value->wants_gradient && schedule->backward_gives_y)
        return;
    if (schedule->forward_parts) {
        write_in_parts(writer, node);
        return;
    }
    struct instruction *instruction = add_instruction(writer->program, node, PASS_FORWARD);
    instruction->operands[OPERAND_Y] = value->data;
    instruction->operands[OPERAND_SAVED] = value->saved;
    pass_inputs(writer, instruction);
}

static void write_load(const struct program_writer *writer, const struct node *node) {
    struct program *program = writer->program;
    struct program_buffer *y =
        program_add_values(program, node, schedule_of(program, node)->coverage);
    struct instruction load = program_elementwise(program, y, frozen_load);
    load.operands[OPERAND_Y] = value_of(writer, node)->data = y;
    program_append(program, &load);
}

static void write_store(const struct program_writer *writer, const struct node *node) {
    struct program_buffer *x = value_of(writer, node)->data;
    struct instruction store = program_elementwise(writer->program, x, frozen_store);
    store.node = node; /* which may be a view of the buffer's */
    store.operands[OPERAND_X] = x;
    store.input_count = 1;
    program_append(writer->program, &store);
}

static void write_duty(const struct program_writer *writer, const struct node *node) {
    const struct duty duty = schedule_of(writer->program, node)->duty;
    if (duty_runs(duty) && !is_view(writer, node))
        write_forward(writer, node);
    if (duty.kind == DUTY_STORE)
        write_store(writer, node);
    if (duty.kind == DUTY_LOAD)
        write_load(writer, node);
}

static struct instruction *add_backward(const struct program_writer *writer,
                                        const struct node *node, enum pass pass) {
    const struct node_schedule *schedule = schedule_of(writer->program, node);
    const struct value *value = value_of(writer, node);
    struct instruction *instruction = add_instruction(writer->program, node, pass);
    instruction->operands[OPERAND_DY] = value->gradient;
    instruction->operands[OPERAND_SAVED] = value->saved;
    unsigned reads =
        pass == PASS_BACKWARD ? schedule->backward_reads : schedule->backward_rows_reads;
    if (reads & READS_Y)
        instruction->operands[OPERAND_Y] = value->data;
    for (size_t i = 0; reads & READS_X && i < node->input_count; i++)
        if (!(schedule->unread_inputs >> i & 1))
            instruction->operands[OPERAND_X + i] = *input_of(writer, node, i);
    const unsigned unused = pass == PASS_BACKWARD_ROWS ? schedule->fresh_params : 0;
    instruction->uses_gradients = instruction->cut == CUT_TILES
                                      ? schedule->whole_gradients
                                      : ~(schedule->streamed_gradients | schedule->whole_gradients);
    for (size_t i = 0; i < node->param_count; i++) {
        if (!((instruction->uses_gradients & ~unused) >> i & 1))
            continue;
        bool *started = &writer->started[node->params[i]->index];
        instruction->starts_gradients |= (unsigned)!*started << i;
        *started = true;
    }
    return instruction;
}

static void add_gradients(const struct node *node, const struct call *call) {
    call->kernels->add(call->y, call->x[0], call->x[1], call_size(call, node));
}

/* Gives a gradient the coverage of its value, with zeros where its reader did not look. */
static struct program_buffer *scatter_gradient(struct program *program, const struct value *value,
                                               struct program_buffer *part) {
    struct program_buffer *whole = program_add_values(program, part->node, value->data->coverage);
    struct instruction *instruction = add_repacking(program, whole, part, coverage_scatter);
    instruction->operands[OPERAND_DY] = part;
    instruction->operands[OPERAND_DX] = whole;
    return whole;
}

/* Layers overwrite dx. Where an output has several readers, their gradients are added up here. */
static void merge_gradient(const struct program_writer *writer, const struct node *node,
                           struct program_buffer *gradient) {
    struct value *value = value_of(writer, node);
    struct program_buffer *so_far = value->gradient;
    if (gradient->coverage != value->data->coverage)
        gradient = scatter_gradient(writer->program, value, gradient);
    value->gradient = gradient;
    if (!so_far)
        return;
    struct instruction sum = program_elementwise(writer->program, gradient, add_gradients);
    sum.operands[OPERAND_X] = so_far;
    sum.operands[OPERAND_X + 1] = sum.operands[OPERAND_Y] = gradient;
    sum.input_count = 2;
    program_append(writer->program, &sum);
}

static void write_backward(const struct program_writer *writer, const struct node *node) {
    const struct node_schedule *schedule = schedule_of(writer->program, node);
    if (node->type->cpu.passes[PASS_BACKWARD_ROWS])
        add_backward(writer, node, PASS_BACKWARD_ROWS);
    if (schedule->own_phase)
        writer->program->instructions[writer->program->instruction_count - 1].ends_phase = true;
    struct instruction *instruction = add_backward(writer, node, PASS_BACKWARD);
    instruction->ends_phase = schedule->own_phase;

    struct program_buffer *gradients[INPUTS_MAX] = {0};
    for (size_t i = 0; i < node->input_count; i++) {
        const struct value *input = value_of(writer, node->inputs[i]);
        if (input->wants_gradient)
            gradients[i] =
                i == 0 && schedule->dx_is_dy
                    ? instruction->operands[OPERAND_DY]
                    : program_add_values(writer->program, node->inputs[i], schedule->x_coverage);
        instruction->operands[OPERAND_DX + i] = gradients[i];
    }
    for (size_t i = 0; i < node->input_count; i++)
        if (gradients[i])
            merge_gradient(writer, node->inputs[i], gradients[i]);
}

static struct program_buffer *keep(const struct program_writer *writer, const struct node *node) {
    const struct value *value = value_of(writer, node);
    struct program_buffer *buffer = value->data ? value->data : value->ids;
    buffer->kept = buffer->exact = true;
    return buffer;
}

static void copy_values(const struct node *node, const struct call *call) {
    memcpy(call->y, call->x[0], call_size(call, node) * sizeof(float));
}

/* It is a copy, so that the head reads the same rounded values as it does in an evaluation. */
static struct program_buffer *keep_embeddings(const struct program_writer *writer,
                                              const struct node *node) {
    struct program_buffer *copy = program_add_values(writer->program, node, COVERS_ALL);
    struct instruction copying = program_elementwise(writer->program, copy, copy_values);
    copying.operands[OPERAND_Y] = copy;
    copying.operands[OPERAND_X] = value_of(writer, node)->data;
    copying.input_count = 1;
    program_append(writer->program, &copying);
    copy->kept = copy->exact = true;
    return copy;
}

static void keep_results(const struct program_writer *writer, const struct graph *graph,
                         const struct program_options *options) {
    struct program *program = writer->program;
    program->inputs = options->keep_inputs ? keep(writer, graph->inputs) : NULL;
    program->labels = keep(writer, graph->labels);
    value_of(writer, graph->output)->data->exact = true;
    if (options->schedule.all_outputs || !graph_loss(graph)->vocabulary)
        program->outputs = keep(writer, graph->output);
    if (options->schedule.all_outputs && graph->embedding)
        program->embeddings = keep_embeddings(writer, graph->embedding);
    program->losses = keep(writer, graph->loss);
}

void program_init(struct program *program, const struct graph *graph,
                  const struct program_options *options) {
    *program = (struct program){0};
    program->schedules = schedule_graph(graph, &options->schedule, &program->coverage_rule);
    struct program_writer writer = {program, memory_new(graph->node_count, sizeof(struct value)),
                                    memory_new(graph->params.count, sizeof(bool)),
                                    options->schedule.training};
    for (size_t i = 0; i < FIELD_COUNT; i++)
        write_field(&writer, graph, graph->nodes[i], i == FIELD_INPUTS && options->keep_inputs);
    for (size_t i = FIELD_COUNT; i < graph->node_count; i++)
        write_duty(&writer, graph->nodes[i]);
    for (size_t i = graph->node_count; i-- > 0;)
        if (writer.values[i].wants_gradient)
            write_backward(&writer, graph->nodes[i]);

    if (duty_runs(schedule_of(program, graph->loss)->duty))
        keep_results(&writer, graph, options);
    free(writer.values);
    free(writer.started);
    precision_apply(program, options->precision);
    if (options->recomputes)
        recompute_apply(program);
}

void program_done(struct program *program) {
    for (size_t i = 0; i < program->buffer_count; i++)
        free(program->buffers[i]);
    free(program->buffers);
    free(program->instructions);
    free(program->schedules);
}
