"""Walks a JSON Schema: its alternatives, the least value that fits it, and its bounds."""

ABSENT = object()
TYPE_KEYS = ("type", "format", "preset")


def alternatives(schema, root):
    """The schemas without `anyOf` or `$ref` of which a value has to fit one."""
    if "$ref" in schema:
        target = root
        for name in schema["$ref"].split("/")[1:]:
            target = target[name]
        return alternatives(target, root)
    if "anyOf" in schema:
        return [leaf for each in schema["anyOf"] for leaf in alternatives(each, root)]
    return [schema]


def types(schema):
    named = schema.get("type", [])
    return {named} if isinstance(named, str) else set(named)


def type_key(variant):
    """The member that tells this variant of an object from the others, or None."""
    if "title" not in variant:
        return None
    return next((key for key in TYPE_KEYS if key in variant["properties"]), None)


def least_value(schema, root):
    schema = alternatives(schema, root)[0]
    kinds = types(schema)
    if "enum" in schema:
        return schema["enum"][0]
    if "properties" in schema:
        names = [*schema.get("required", []), *filter(None, [type_key(schema)])]
        for rule in schema.get("allOf", []):
            if all("required" in way for way in rule["oneOf"]):
                names += rule["oneOf"][0]["required"]
        return {name: least_value(schema["properties"][name], root) for name in names}
    if "array" in kinds:
        parts = schema.get("prefixItems") or [schema["items"]] * max(schema.get("minItems", 0), 1)
        return [least_value(part, root) for part in parts]
    if kinds & {"integer", "number"}:
        return min(max(1, schema.get("minimum", 1)), schema.get("maximum", 1))
    return {} if "object" in kinds else "a" if "string" in kinds else False


def bounds(schema, root):
    """The values at each limit of one alternative, and those just beyond."""
    values = [choice for choice in schema.get("enum", []) if choice is not None]
    for name, outward in (("minimum", -1), ("exclusiveMinimum", 1), ("maximum", 1)):
        if name in schema:
            limit = schema[name]
            step = 1 if "integer" in types(schema) else max(abs(limit) * 1e-9, 1e-300)
            values += [limit, limit + outward * max(step, abs(limit) // 2**50)]
    for name, outward in (("minLength", -1), ("maxLength", 1)):
        if name in schema:
            values += ["a" * schema[name], "a" * (schema[name] + outward)]
    for name, outward in (("minItems", -1), ("maxItems", 1)):
        if name in schema:
            item = least_value(schema, root)[:1]
            values += [item * schema[name], item * (schema[name] + outward)]
    if "maxProperties" in schema:
        member, most = least_value(schema["additionalProperties"], root), schema["maxProperties"]
        values += [{f"a{i}": member for i in range(count)} for count in (most, most + 1)]
    return values


def value_at(value, path):
    for key in path:
        try:
            value = value[key]
        except (KeyError, IndexError, TypeError):
            return ABSENT
    return value


def with_value(whole, path, value):
    """A copy of `whole` with `value` at `path`. It shares all that is not on the way there."""
    if not path:
        return value
    copy, key = whole.copy(), path[0]
    if len(path) > 1 or value is not ABSENT:
        copy[key] = with_value(value_at(whole, [key]), path[1:], value)
    elif value_at(whole, [key]) is not ABSENT:
        del copy[key]
    return copy
