/* Everything that is printed goes through here, where control characters become visible escapes:
 * a job's name or a file's header must not be able to command the terminal. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/error.h"

/* Members of an object, which may be NULL. What is absent is "", NaN or false. */
const char *member_text(const json_t *object, const char *key);
double member_number(const json_t *object, const char *key);
bool member_is_true(const json_t *object, const char *key);

/* A short text that is passed by value and cut if need be, as in say("%s", phrase_bytes(n).text).
 * NaN gives "-". */
struct phrase {
    char text[512];
};
struct phrase phrase_format(const char *format, ...) PRINTF_LIKE(1, 2);
struct phrase phrase_of(const json_t *value); /* any value, as "loss 0.25, shape [3, 4]" */
struct phrase phrase_member(const json_t *object, const char *key);
struct phrase phrase_exact(const json_t *value); /* as JSON, with every digit */
struct phrase phrase_bytes(double bytes);
struct phrase phrase_seconds(double seconds);
struct phrase phrase_time(double unix_seconds);
struct phrase phrase_visible(const char *text); /* with escapes, for a caller that prints it */

/* say prints a line on standard output, and note one on standard error, after the program's
 * name. */
void say(const char *format, ...) PRINTF_LIKE(1, 2);
void note(const char *format, ...) PRINTF_LIKE(1, 2);
/* Prints a label and its value in two columns, or nothing if the value is empty or "-". */
void say_field(const char *label, const char *value);
/* Prints a text whole, in its own lines. The first follows `label`, and the others are
 * indented as far. */
void say_lines(const char *label, const char *text);
void say_json(const json_t *value, bool indent);

/* Prints a list of objects under their keys, which come in the order in which they first appear.
 * The members of a member that is an object get columns of their own. */
void say_table(const json_t *rows);
/* The same after an empty line, or nothing if there are no rows. */
void say_spaced_table(const json_t *rows);
/* The same as CSV, with every digit. Text is exact unless it goes to a terminal. */
void say_csv(const json_t *rows);
