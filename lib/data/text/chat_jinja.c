/* Recognising a chat template's program by its marks, and writing one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/text/chat_template.h"

/* A program that traind has written starts with a comment that holds the spelled form. */
#define OWN_MARK "{# traind: "

enum {
    PROGRAM_BYTES_MAX = 1 << 16 /* of any other that is worth searching */
};

/* Recognising */

static bool has(const char *program, const char *mark) {
    return strstr(program, mark) != NULL;
}

static bool has_any(const char *program, const char *const *marks) {
    while (*marks && !has(program, *marks))
        marks++;
    return *marks != NULL;
}

static json_t *spell(const char *name) {
    json_t *value = json_string(name);
    json_t *spelled = chat_template_spell(value, NULL, "", &(struct error){0});
    json_decref(value);
    return spelled;
}

/* Puts `text` in front of the message in a turn, and sets the result as `key`. */
static void set_with_lead(json_t *spelled, const char *key, const char *role, const char *text,
                          const char *message) {
    const char *turn = json_member_text(spelled, role);
    json_object_set_new(spelled, key,
                        json_sprintf("%.*s%s%s%s", (int)turn_lead_size(turn), turn, text, message,
                                     turn_rest(turn)));
}

/* The text from `first` to `end`, if it lies within one literal, with its escapes undone. */
static char *read_literal(const char *first, const char *end) {
    static const char *const of_code[] = {"{{",   "}}",  "{%",  "%s", "{}",   "' +", "'+",
                                          "\" +", "\"+", "' ~", "'~", "\" ~", "\"~", NULL};
    char *text = text_new("%.*s", (int)(end - first), first), *out = text;
    const bool is_literal = !has_any(text, of_code);
    for (const char *at = first; at < end; at++)
        *out++ = (char)(*at != '\\' ? *at : *++at == 'n' ? '\n' : *at);
    *out = '\0';
    if (is_literal)
        return text;
    free(text);
    return NULL;
}

static void find_default_system(json_t *spelled, const char *program) {
    static const char start[] = "<|im_start|>system", end[] = "<|im_end|>";
    for (const char *at = program; (at = strstr(at, start)) && strstr(at, end); at++) {
        char *turn = read_literal(at, strstr(at, end));
        if (turn)
            json_object_set_new(spelled, "default_system", json_sprintf("%s%s\n", turn, end));
        free(turn);
    }
}

/* Whether it gives some text to a variable, as it may a default message of the system's. */
static bool assigns_text(const char *program) {
    for (const char *at = program + 1; (at = strchr(at, '=')); at++) {
        const char *value = at + 1 + strspn(at + 1, " ");
        if (!strchr("=!<>", at[-1]) && (*value == '"' || *value == '\'') && value[1] != *value)
            return true;
    }
    return false;
}

/* Qwen3 starts its last turn with its thoughts, which are empty here. */
static json_t *from_chatml(const char *program) {
    static const char *const of_dialects[] = {"strftime_now", "<|im_sep|>", "bos_token",
                                              "eos_token",    "trim",       "<functions>",
                                              "default(",     NULL};
    if (has_any(program, of_dialects) || assigns_text(program))
        return NULL;
    const bool is_qwen3 = has(program, "last_query_index") && has(program, "enable_thinking") &&
                          !has(program, "endgeneration"); /* which gives every turn thoughts */
    if (has(program, "<think>") && !is_qwen3)
        return NULL;
    json_t *spelled = spell("chatml");
    find_default_system(spelled, program);
    if (is_qwen3)
        set_with_lead(spelled, "last_assistant", "assistant", "<think>\n\n</think>\n\n",
                      CONTENT_MARK);
    return spelled;
}

/* From Llama 3.1 on, the system's turn is always there, and has two dates. This is the one that the
 * program falls back on, since a run must not depend on the day. */
static json_t *from_llama3(const char *program) {
    static const char dates[] =
        "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n";
    json_t *spelled = spell("llama3");
    if (has(program, "Cutting Knowledge Date: December 2023")) {
        set_with_lead(spelled, "default_system", "system", dates, "");
        set_with_lead(spelled, "system", "system", dates, CONTENT_MARK);
    }
    return spelled;
}

json_t *chat_template_from_jinja(const char *program) {
    const char *own = text_after(program, OWN_MARK);
    if (own)
        return json_loads(own, JSON_DISABLE_EOF_CHECK, NULL);
    if (strlen(program) > PROGRAM_BYTES_MAX)
        return NULL;
    if (has(program, "<|im_start|>") && has(program, "<|im_end|>"))
        return from_chatml(program);
    if (has(program, "<|start_header_id|>") && has(program, "<|eot_id|>"))
        return from_llama3(program);
    const bool is_zephyr = has(program, "'<|user|>\n'") || has(program, "'<|user|>\\n'");
    return is_zephyr && has(program, "eos_token") && !has(program, "<|end|>") &&
                   !has(program, "bos_token")
               ? spell("zephyr")
               : NULL;
}

/* Writing */

/* JSON's strings are Jinja's too. With each # escaped, they cannot end a comment. */
static void write_json(FILE *out, json_t *value) {
    char *text = json_print(value, false);
    for (const char *at = text; *at; at++)
        (void)(*at == '#' ? fputs("\\u0023", out) : fputc(*at, out));
    free(text);
    json_decref(value);
}

static void write_text(FILE *out, const char *text, size_t size) {
    fputs("{{ ", out);
    write_json(out, json_stringn(text, size));
    fputs(" }}", out);
}

static void write_lead(FILE *out, const char *turn) {
    write_text(out, turn, turn_lead_size(turn));
}

static void write_turn(FILE *out, const struct chat_template *template, const char *keyword,
                       const char *condition, const char *turn) {
    if (!turn)
        return;
    const char *rest = turn_rest(turn);
    fprintf(out, "{%% %s message['role'] == %s %%}", keyword, condition);
    write_lead(out, turn);
    fprintf(out, "{{ message['content']%s }}", template->trim ? " | trim" : "");
    write_text(out, rest, strlen(rest));
}

char *chat_template_to_jinja(const struct chat_template *template, const json_t *spelled) {
    char *program = NULL;
    size_t size;
    FILE *out = open_memstream(&program, &size);
    if (!out)
        abort();
    fputs(OWN_MARK, out);
    write_json(out, json_deep_copy(spelled));
    fputs(" #}", out);
    if (template->begin)
        write_text(out, template->begin, strlen(template->begin));
    if (template->default_system) {
        fputs("{% if messages[0]['role'] != 'system' %}", out);
        write_text(out, template->default_system, strlen(template->default_system));
        fputs("{% endif %}", out);
    }
    fputs("{% for message in messages %}", out);
    write_turn(out, template, "if", "'user'", template->turns[ROLE_USER]);
    write_turn(out, template, "elif", "'assistant' and loop.last", template->last_assistant);
    write_turn(out, template, "elif", "'assistant'", template->turns[ROLE_ASSISTANT]);
    write_turn(out, template, "elif", "'system'", template->turns[ROLE_SYSTEM]);
    fputs("{% else %}{{ raise_exception('the template has no turn for ' + message['role']) }}"
          "{% endif %}{% endfor %}{% if add_generation_prompt %}",
          out);
    write_lead(out, template->last_assistant ? template->last_assistant
                                             : template->turns[ROLE_ASSISTANT]);
    fputs("{% endif %}", out);
    if (fclose(out) != 0)
        abort();
    return program;
}
