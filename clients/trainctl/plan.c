/* A dry run, laid out for a person: the data, the model, the size of the run, and warnings. */
#include "base/memory.h"
#include "base/text.h"
#include "command.h"

static void show_split(const char *name, const json_t *split) {
    static const char *const details[] = {"target", "classes", "baseline"};
    struct phrase shape = {""};
    if (!json_object_get(split, "baseline") && json_object_get(split, "shape"))
        shape = phrase_format(", each %s %s", member_text(split, "dtype"),
                              phrase_member(split, "shape").text);
    say("%-12s %s examples (%s)%s", name, phrase_member(split, "examples").text,
        member_text(split, "format"), shape.text);
    if (json_object_get(split, "assistant_tokens"))
        say("%-12s %s, of which %s are the assistant's", "  tokens",
            phrase_member(split, "tokens").text, phrase_member(split, "assistant_tokens").text);
    for (size_t i = 0; i < COUNT_OF(details); i++)
        say_field(phrase_format("  %s", details[i]).text, phrase_member(split, details[i]).text);
}

/* Each part is quoted as in JSON, since its white space matters. */
static void show_template(json_t *template) {
    const char *part;
    json_t *text;
    if (template)
        puts("\nchat template");
    json_object_foreach(template, part, text) {
        say("  %-15s %s", part, phrase_exact(text).text);
    }
}

/* A model without layers has no table of them, so it is described from the spec. */
static void show_model(const json_t *model) {
    const json_t *trees = json_object_get(model, "trees"),
                 *members = json_object_get(json_object_get(model, "ensemble"), "members");
    struct phrase names = {""};
    for (size_t i = 0; i < json_array_size(members); i++)
        text_append(names.text, sizeof names.text, "%s%s", i ? ", " : "",
                    member_text(json_array_get(members, i), "name"));
    if (members)
        say("%-12s an ensemble of %s", "model", names.text);
    else if (trees)
        say("%-12s boosted trees, up to %s rounds", "model", phrase_member(trees, "rounds").text);
    if (member_number(model, "folds") > 1)
        say_field("folds", phrase_member(model, "folds").text);
}

/* Adapters are hundreds of new weights, whose names say little. */
static void show_pretrained(const json_t *pretrained) {
    enum {
        NAMES_MAX = 8
    };
    const json_t *fresh = json_object_get(pretrained, "fresh");
    const size_t count = json_array_size(fresh);
    if (pretrained)
        say("%-12s architecture %s, loaded %s, fresh %s", "pretrained",
            member_text(pretrained, "architecture"), phrase_member(pretrained, "loaded").text,
            count > NAMES_MAX ? phrase_format("%zu", count).text : phrase_of(fresh).text);
}

static void show_time(const json_t *plan) {
    const json_t *seconds = json_object_get(plan, "estimated_seconds");
    if (json_is_number(seconds))
        say_field("time",
                  phrase_format("about %s", phrase_seconds(json_number_value(seconds)).text).text);
}

static void show_sweep(const json_t *sweep, const json_t *settings) {
    putchar('\n');
    say("%-12s %s, by %s search; the plan above is for %s", "trials",
        phrase_member(sweep, "trials").text, member_text(settings, "search"),
        phrase_exact(json_object_get(sweep, "parameters")).text);
    if (json_array_size(json_object_get(sweep, "rungs")))
        say("%-12s about %s of %s in all, with pruning at steps %s", "steps",
            phrase_member(sweep, "estimated_steps").text, phrase_member(sweep, "total_steps").text,
            phrase_member(sweep, "rungs").text);
    else
        say("%-12s up to about %s in all", "steps", phrase_member(sweep, "total_steps").text);
    say("%-12s %s for the largest of a few trials", "memory",
        phrase_bytes(member_number(sweep, "memory_bytes")).text);
    show_time(sweep);
}

void plan_show(const json_t *plan, const json_t *spec) {
    static const char *const known[] = {
        "data",         "layers",    "total_steps",       "parameters",
        "memory_bytes", "warnings",  "estimated_seconds", "checkpoints",
        "sweep",        "pretrained"};
    json_t *data = json_object_get(plan, "data"), *value;
    const char *key;
    json_object_foreach(data, key, value) {
        show_split(key, value);
    }
    show_template(json_object_get(json_object_get(data, "train"), "template"));
    say_spaced_table(json_object_get(json_object_get(data, "train"), "columns"));
    say_spaced_table(json_object_get(plan, "layers"));
    const json_t *watched = json_object_get(plan, "checkpoints");
    say_spaced_table(json_object_get(watched, "entries"));
    say_spaced_table(json_object_get(watched, "weights"));
    putchar('\n');
    say_field("planned from", phrase_member(watched, "planned_from").text);
    const json_t *model = json_object_get(spec, "model");
    show_model(model);
    /* Trees may stop growing before they have all that the plan has room for. */
    const bool grows = json_object_get(model, "trees") || json_object_get(model, "ensemble");
    say_field(
        "parameters",
        phrase_format("%s%s", grows ? "up to " : "", phrase_member(plan, "parameters").text).text);
    say_field("steps", phrase_member(plan, "total_steps").text);
    say_field("memory", phrase_bytes(member_number(plan, "memory_bytes")).text);
    show_time(plan);
    show_pretrained(json_object_get(plan, "pretrained"));
    if (json_object_get(plan, "sweep"))
        show_sweep(json_object_get(plan, "sweep"), json_object_get(spec, "sweep"));

    json_t *rest = json_deep_copy(plan);
    for (size_t i = 0; i < COUNT_OF(known); i++)
        json_object_del(rest, known[i]);
    json_object_foreach(rest, key, value) {
        say_field(key, phrase_of(value).text);
    }
    json_decref(rest);
    job_warn(plan, &(size_t){0});
}
