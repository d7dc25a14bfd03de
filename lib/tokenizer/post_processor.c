/* Reading post-processors. Their options about offsets change no id. Any thread. */
#include "tokenizer/post_processor.h"

#include "base/field.h"
#include "base/memory.h"
#include "tokenizer/byte_level.h"

enum {
    A = TEMPLATE_FIRST_TEXT,
    B = TEMPLATE_SECOND_TEXT,
    PROCESSORS_MAX = 32,
};

/* The options of all types but ByteLevel. */
struct post_processor_options {
    json_t *single, *pair, *special_tokens;
    json_t *cls, *sep;
    json_t *processors;
};

#define AT(member) offsetof(struct post_processor_options, member)

static const struct key template_keys[] = {
    {"single", KEY_LIST, AT(single), "the template for a text", .required = true,
     .max = TEMPLATE_ITEMS_MAX},
    {"pair", KEY_LIST, AT(pair), "the template for two texts", .required = true,
     .max = TEMPLATE_ITEMS_MAX},
    {"special_tokens", KEY_OBJECT, AT(special_tokens)},
    {0},
};

static const struct key cls_sep_keys[] = {
    {"cls", KEY_LIST, AT(cls), "[token, id]", .required = true, .min = 2, .max = 2},
    {"sep", KEY_LIST, AT(sep), "[token, id]", .required = true, .min = 2, .max = 2},
    {"trim_offsets", KEY_PICKED},
    {"add_prefix_space", KEY_PICKED},
    {0},
};

static const struct key sequence_keys[] = {
    {"processors", KEY_LIST, AT(processors), "the parts", .required = true, .max = PROCESSORS_MAX},
    {0},
};

static bool read_id(json_t *value, const char *path, int32_t *id, struct error *error) {
    static const struct key key = {.type = KEY_SIZE, .max = IDS_MAX - 1};
    size_t number = 0;
    bool ok = keys_read_value(value, path, &key, &number, error);
    *id = (int32_t)number;
    return ok;
}

static bool set_frame(struct post_processor *processor, const struct post_processor *frame,
                      const char *path, struct error *error) {
    if (processor->has_frame)
        return fail_key(error, path, "", "only one post-processor may add tokens");
    *processor = *frame;
    processor->has_frame = true;
    return true;
}

/* Templates */

struct template_item {
    const char *id;
    size_t type_id;
};

static const struct key item_keys[] = {
    {"id", KEY_TEXT, offsetof(struct template_item, id), "a special token, A or B",
     .required = true, .max = TOKEN_BYTES_MAX},
    {"type_id", KEY_SIZE, offsetof(struct template_item, type_id), .max = UINT8_MAX},
    {0},
};

static bool add_item(struct input_template *layout, int32_t id, size_t type, const char *path,
                     struct error *error) {
    if (layout->count == TEMPLATE_ITEMS_MAX)
        return fail_key(error, path, "", "makes more than %d tokens", TEMPLATE_ITEMS_MAX);
    layout->ids[layout->count] = id;
    layout->types[layout->count++] = (uint8_t)type;
    return true;
}

static bool add_special(struct input_template *layout, const struct template_item *item,
                        const json_t *special_tokens, const char *path, struct error *error) {
    const json_t *ids = json_object_get(json_object_get(special_tokens, item->id), "ids");
    if (!json_is_array(ids))
        return fail_key(error, path, "", "special_tokens has no ids for \"%.60s\"", item->id);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        int32_t id;
        if (!read_id(json_array_get(ids, i), path, &id, error) ||
            !add_item(layout, id, item->type_id, path, error))
            return false;
    }
    return true;
}

static bool read_item(struct input_template *layout, const json_t *json,
                      const json_t *special_tokens, const char *path, struct error *error) {
    json_t *special = json_object_get(json, "SpecialToken");
    json_t *text = json_object_get(json, "Sequence");
    if (json_object_size(json) != 1 || !(special || text))
        return fail_key(error, path, "", "expected {\"SpecialToken\": ...} or {\"Sequence\": ...}");
    struct template_item item = {0};
    if (!keys_read(special ? special : text, path, &(struct key_set){item_keys, &item}, 1, error))
        return false;
    if (special)
        return add_special(layout, &item, special_tokens, path, error);
    if (strcmp(item.id, "A") != 0 && strcmp(item.id, "B") != 0)
        return fail_key(error, path, "id", "expected \"A\" or \"B\"");
    return add_item(layout, *item.id == 'A' ? A : B, item.type_id, path, error);
}

static size_t count_items(const struct input_template *layout, int32_t id) {
    size_t count = 0;
    for (size_t i = 0; i < layout->count; i++)
        count += layout->ids[i] == id;
    return count;
}

static bool read_template(struct input_template *layout, bool is_pair,
                          const struct post_processor_options *options, const char *path,
                          struct error *error) {
    const char *key = is_pair ? "pair" : "single";
    const json_t *items = is_pair ? options->pair : options->single;
    for (size_t i = 0; i < json_array_size(items); i++)
        if (!read_item(layout, json_array_get(items, i), options->special_tokens,
                       key_path("%s.%s[%zu]", path, key, i).text, error))
            return false;
    return (count_items(layout, A) == 1 && count_items(layout, B) == is_pair) ||
           fail_key(error, path, key, "expected %s",
                    is_pair ? "the sequences A and B, once each" : "the sequence A, once");
}

/* The types */

static bool read_templates(struct post_processor *processor, json_t *part, const char *path,
                           struct error *error) {
    struct post_processor_options options = {0};
    struct post_processor frame = {0};
    return part_read_options(part, path, template_keys, &options, error) &&
           read_template(&frame.single, false, &options, path, error) &&
           read_template(&frame.pair, true, &options, path, error) &&
           set_frame(processor, &frame, path, error);
}

static bool read_cls_sep(json_t *part, const char *path, int32_t *cls, int32_t *sep,
                         struct error *error) {
    struct post_processor_options options = {0};
    return part_read_options(part, path, cls_sep_keys, &options, error) &&
           read_id(json_array_get(options.cls, 1), key_path("%s.cls[1]", path).text, cls, error) &&
           read_id(json_array_get(options.sep, 1), key_path("%s.sep[1]", path).text, sep, error);
}

static bool read_bert(struct post_processor *processor, json_t *part, const char *path,
                      struct error *error) {
    int32_t cls, sep;
    if (!read_cls_sep(part, path, &cls, &sep, error))
        return false;
    const struct post_processor frame = {
        .single = {{cls, A, sep}, .count = 3},
        .pair = {{cls, A, sep, B, sep}, {0, 0, 0, 1, 1}, .count = 5},
    };
    return set_frame(processor, &frame, path, error);
}

static bool read_roberta(struct post_processor *processor, json_t *part, const char *path,
                         struct error *error) {
    int32_t cls, sep;
    if (!read_cls_sep(part, path, &cls, &sep, error))
        return false;
    const struct post_processor frame = {
        .single = {{cls, A, sep}, .count = 3},
        .pair = {{cls, A, sep, sep, B, sep}, .count = 6},
    };
    return set_frame(processor, &frame, path, error);
}

static bool read_byte_level(struct post_processor *processor, json_t *part, const char *path,
                            struct error *error) {
    (void)processor;
    return byte_level_read(&(struct byte_level){0}, part, path, error);
}

static bool read_part(void *processor, json_t *part, const char *path, struct error *error);

static bool read_sequence(struct post_processor *processor, json_t *part, const char *path,
                          struct error *error) {
    struct post_processor_options options = {0};
    return part_read_options(part, path, sequence_keys, &options, error) &&
           part_read_sequence(options.processors, path, "processors", read_part, processor, error);
}

static const struct {
    const char *name;
    bool (*read)(struct post_processor *processor, json_t *part, const char *path,
                 struct error *error);
} types[] = {
    {"TemplateProcessing", read_templates},
    {"BertProcessing", read_bert},
    {"RobertaProcessing", read_roberta},
    {"ByteLevel", read_byte_level},
    {"Sequence", read_sequence},
};

static const char *type_name_at(size_t index) {
    return index < COUNT_OF(types) ? types[index].name : NULL;
}

static bool read_part(void *processor, json_t *part, const char *path, struct error *error) {
    size_t type;
    return part_read_type(part, path, type_name_at, &type, error) &&
           types[type].read(processor, part, path, error);
}

bool post_processor_read(struct post_processor *processor, json_t *part, struct error *error) {
    *processor = (struct post_processor){
        .single = {{A}, .count = 1},
        .pair = {{A, B}, {0, 1}, .count = 2},
    };
    return !part || read_part(processor, part, "post_processor", error);
}
