/* Naming, finding and suggesting columns. */
#include "data/table/names.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

#define MADE_UP "Unnamed: "

json_t *names_from_header(const struct cell *cells, size_t count) {
    json_t *names = json_array(), *given = json_object(), *uses = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(given, cells[i].text, json_true());
    for (size_t i = 0; i < count; i++) {
        char *stem = cells[i].size ? text_new("%s", cells[i].text) : text_new(MADE_UP "%zu", i);
        size_t suffix = (size_t)json_integer_value(json_object_get(uses, stem));
        char *name = suffix ? text_new("%s.%zu", stem, suffix) : text_new("%s", stem);
        while ((suffix || !cells[i].size) && json_object_get(given, name)) {
            free(name);
            name = text_new("%s.%zu", stem, ++suffix);
        }
        if (cells[i].size)
            json_object_set_new(uses, stem, json_size(suffix + 1));
        json_object_set_new(given, name, json_true());
        json_array_append_new(names, json_text(name));
        free(name);
        free(stem);
    }
    json_decref(uses);
    json_decref(given);
    return names;
}

json_t *names_from_texts(const json_t *texts) {
    const size_t count = json_array_size(texts);
    struct cell *cells = memory_new(count, sizeof *cells);
    for (size_t i = 0; i < count; i++) {
        const char *text = names_at(texts, i);
        cells[i] = cell_trim(cell_over(text));
        cells[i].text = text_new("%.*s", (int)cells[i].size, cells[i].text);
    }
    json_t *names = names_from_header(cells, count);
    for (size_t i = 0; i < count; i++)
        free(cells[i].text);
    free(cells);
    return names;
}

bool name_is_made_up(const char *name) {
    return text_after(name, MADE_UP) != NULL;
}

/* For the characters of one and two bytes that have a plain lower case of the same length. */
static unsigned fold(unsigned c) {
    if ((c >= 'A' && c <= 'Z') || (c >= 0xc0 && c <= 0xde && c != 0xd7) ||
        (c >= 0x391 && c <= 0x3ab) || (c >= 0x410 && c <= 0x42f))
        return c + 0x20;
    if (c >= 0x400 && c <= 0x40f)
        return c + 0x50;
    if ((c >= 0x100 && c <= 0x137) || (c >= 0x14a && c <= 0x177))
        return c | 1;
    if ((c >= 0x139 && c <= 0x148) || (c >= 0x179 && c <= 0x17e))
        return c + c % 2;
    return c;
}

/* The caller frees it. */
static char *folded(const char *name) {
    unsigned char *text = (unsigned char *)text_new("%s", name);
    for (unsigned char *at = text; *at; at++) {
        if (*at < 0x80) {
            *at = (unsigned char)fold(*at);
        } else if ((*at & 0xe0) == 0xc0 && at[1]) {
            unsigned c = fold((*at & 0x1fU) << 6 | (at[1] & 0x3fU));
            *at++ = (unsigned char)(0xc0 | c >> 6);
            *at = (unsigned char)(0x80 | (c & 0x3f));
        }
    }
    return (char *)text;
}

bool names_match(const char *a, const char *b) {
    char *x = folded(a), *y = folded(b);
    bool same = strcmp(x, y) == 0;
    free(x);
    free(y);
    return same;
}

/* Takes a character of valid UTF-8. */
static unsigned take_character(const char **text) {
    unsigned c = (unsigned char)*(*text)++;
    if (c >= 0xc0)
        c &= c < 0xe0 ? 0x1f : c < 0xf0 ? 0xf : 0x7;
    while ((**text & 0xc0) == 0x80)
        c = c << 6 | (*(*text)++ & 0x3f);
    return c;
}

char *name_skeleton(const char *name) {
    const char accented = '\1'; /* any letter with an accent, however that is attached */
    char *text = folded(name), *out = text;
    for (const char *at = text; *at;) {
        const char *start = at;
        unsigned c = take_character(&at);
        if (c >= 0x300 && c <= 0x36f && out > text)
            out[-1] = accented;
        else if (c >= 0xc0 && c <= 0x17f)
            *out++ = accented;
        else if (c >= 0xff01 && c <= 0xff5e)
            *out++ = (char)fold(c - 0xfee0);
        else if (c == 0xa0 || c == 0x2019 || c == 0x2013)
            *out++ = *(c == 0xa0 ? " " : c == 0x2019 ? "'" : "-");
        else
            out = (char *)memmove(out, start, (size_t)(at - start)) + (at - start);
    }
    *(out - (out > text && out[-1] == '.')) = '\0';
    return text;
}

/* Two objects: positions by name, and by folded name, where null stands for several. */
json_t *names_index(const json_t *names) {
    json_t *exact = json_object(), *loose = json_object();
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = names_at(names, i);
        char *key = folded(name);
        json_object_set_new(exact, name, json_size(i));
        json_object_set_new(loose, key, json_object_get(loose, key) ? json_null() : json_size(i));
        free(key);
    }
    return json_pack("[oo]", exact, loose);
}

size_t names_find(const json_t *index, const char *name) {
    const json_t *position = json_object_get(json_array_get(index, 0), name);
    if (!position) {
        char *key = folded(name);
        position = json_object_get(json_array_get(index, 1), key);
        free(key);
    }
    return json_is_integer(position) ? (size_t)json_integer_value(position) : NO_COLUMN;
}

void names_locate(const json_t *names, const json_t *others, size_t *positions) {
    json_t *index = json_equal(names, others) ? NULL : names_index(others);
    for (size_t i = 0; i < json_array_size(names); i++)
        positions[i] = index ? names_find(index, names_at(names, i)) : i;
    json_decref(index);
}

void names_set_hint(const json_t *names, const char *advice, struct error *error) {
    error_set_hint(error, "%sits header has", advice);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = names_at(names, i);
        bool fits = strlen(error->hint) + strlen(name) + sizeof ", \"\" ..." < sizeof error->hint;
        if (!fits) {
            text_append(error->hint, sizeof error->hint, " ...");
            break;
        }
        text_append(error->hint, sizeof error->hint, "%s \"%s\"", i ? "," : "", name);
    }
}

const char *names_nearest(const json_t *names, const char *name) {
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *candidate = names_at(names, i);
        size_t distance = text_distance(name, candidate);
        if (distance < least && text_is_near(name, candidate)) {
            nearest = candidate;
            least = distance;
        }
    }
    return nearest;
}
