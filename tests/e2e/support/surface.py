"""What programs are written against, and whether one version of it covers another."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from support.schemas import alternatives, types

PYTHON_CALLS = """
import inspect, json, traind
calls = {name: None for name in traind.__all__}
for name, method in inspect.getmembers(traind.Client, inspect.isfunction):
    if name == "__init__" or not name.startswith("_"):
        calls[f"Client.{name}"] = [
            [each.name, each.kind.name, each.default is each.empty]
            for each in inspect.signature(method).parameters.values()
        ]
print(json.dumps(calls))
"""


def output_of(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def flags(*command):
    return sorted(set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", output_of(*command, "--help"))))


def all_flags(bin_dir):
    commands = re.findall(r"^  ([a-z]+) ", output_of(bin_dir / "trainctl", "--help"), re.M)
    programs = {name: flags(bin_dir / name) for name in ("traind", "traind-worker", "trainctl")}
    return programs | {f"trainctl {name}": flags(bin_dir / "trainctl", name) for name in commands}


def declarations(header):
    """C that compiles after the header only while its functions and constants stay as they are."""
    with tempfile.NamedTemporaryFile("r") as listing:
        output_of("gcc", "-fsyntax-only", "-aux-info", listing.name, "-x", "c", header)
        functions = re.findall(r"\*/ (extern .*\btraind_\w+ \(.*)", listing.read())
    text = header.read_text()
    callbacks = [" ".join(each.split()) for each in re.findall(r"typedef [^;{]*_fn\([^;]*;", text)]
    constants = re.findall(r"(TRAIND_\w+) = (\d+)", text)
    return functions + callbacks + [f'_Static_assert({a} == {b}, "");' for a, b in constants]


def surface_of(checkout, bin_dir):
    library = Path(bin_dir).parent / "lib" / "public" / "libtraind.so"
    symbols = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library)
    calls = output_of(sys.executable, "-c", PYTHON_CALLS, cwd=checkout / "clients" / "python")
    return {
        "symbols": [name for name in symbols.split() if name.startswith("traind_")],
        "declarations": declarations(checkout / "lib" / "include" / "traind" / "traind.h"),
        "flags": all_flags(bin_dir),
        "python": json.loads(calls),
    }


def takes_call(old, new):
    """Whether every call that fitted the parameters `old` fits `new`."""
    positional = [[each[0] for each in side if "POSITIONAL" in each[1]] for side in (old, new)]
    required = [
        {name for name, kind, must in side if must and "VAR" not in kind} for side in (old, new)
    ]
    return (
        positional[1][: len(positional[0])] == positional[0]
        and {each[0] for each in old} <= {each[0] for each in new}
        and required[1] <= required[0]
    )


LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_BOUNDS = ("maximum", "maxLength", "maxItems", "maxProperties")
EXACT_RULES = ("pattern", "const", "format", "propertyNames", "not", "oneOf")
JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def types_of(schema):
    kinds = types(schema) or {JSON_TYPES[type(choice)] for choice in schema.get("enum", [])}
    kinds = kinds or {*JSON_TYPES.values(), "array", "object"}
    return kinds | ({"integer"} if "number" in kinds else set())


def members_of(schema):
    """The schemas of the parts of a value, by a name for each."""
    parts = {f".{name}": part for name, part in schema.get("properties", {}).items()}
    parts |= {f"[{i}]": part for i, part in enumerate(schema.get("prefixItems", []))}
    others = {"[]": schema.get("items"), ".*": schema.get("additionalProperties")}
    return parts | {name: part for name, part in others.items() if isinstance(part, dict)}


class Comparison:
    """Lists what a new document has removed or narrowed, each with its place."""

    def __init__(self, old, new):
        self.old, self.new = old, new
        self.known = {}

    def schemas(self, old, new, check, where):
        """Each of the old alternatives needs a new one that passes `check`."""
        losses = []
        for before in alternatives(old, self.old):
            options = alternatives(new, self.new)
            related = [each for each in options if types_of(each) & types_of(before)]
            titled = [each for each in related if each.get("title") == before.get("title")]
            tries = [self.once(check, before, each, where) for each in titled or related]
            losses += min(tries, key=len, default=[f"{where}: a form is gone"])
        return losses

    def once(self, check, old, new, where):
        key = (check.__name__, id(old), id(new))
        if key not in self.known:
            self.known[key] = []  # for a schema that contains itself
            self.known[key] = list(check(old, new, where))
        return self.known[key]

    def members(self, old, new, check, where):
        now = members_of(new)
        for name, part in members_of(old).items():
            if name in now:
                yield from self.schemas(part, now[name], check, where + name)
            else:
                yield f"{where}{name}: is gone"

    def request(self, old, new, where):
        """All that a client could send is still taken, and has the same defaults."""
        if not types_of(old) <= types_of(new):
            yield f"{where}: takes fewer types"
        if "enum" in new and not all(each in new["enum"] for each in old.get("enum", [...])):
            yield f"{where}: has fewer choices"
        for name in new.keys() & {*LOWER_BOUNDS, *UPPER_BOUNDS} if "enum" not in old else ():
            sign = 1 if name in LOWER_BOUNDS else -1
            if name not in old or sign * new[name] > sign * old[name]:
                yield f"{where}: has a tighter {name}"
        for name in EXACT_RULES:
            if name in new and new[name] != old.get(name):
                yield f"{where}: has another {name}"
        if not set(new.get("required", [])) <= set(old.get("required", [])):
            yield f"{where}: requires more"
        if (
            new.get("additionalProperties") is False
            and old.get("additionalProperties") is not False
        ):
            yield f"{where}: refuses other members"
        for rule in new.get("allOf", []):
            names = set(re.findall(r'"(\w+)"', json.dumps(rule)))
            if rule not in old.get("allOf", []) and names & old.get("properties", {}).keys():
                yield f"{where}: has a new rule for old keys"
        for name, key in old.get("properties", {}).items():
            now = new.get("properties", {}).get(name, key)
            if "default" in key and now.get("default") != key["default"]:
                yield f"{where}.{name}: has another default"
        yield from self.members(old, new, self.request, where)

    def answer(self, old, new, where):
        """All that a client could count on is still there, in the same type."""
        if types_of(new) != types_of(old):
            yield f"{where}: has other types"
        if not all(each in new.get("enum", [each]) for each in old.get("enum", [])):
            yield f"{where}: has fewer choices"
        if not set(old.get("required", [])) <= set(new.get("required", [])):
            yield f"{where}: may lack a member"
        yield from self.members(old, new, self.answer, where)

    def contents(self, old, new, check, where):
        for media, body in old.get("content", {}).items():
            if (now := new.get("content", {}).get(media)) is None:
                yield f"{where}: {media} is gone"
            else:
                yield from self.schemas(body.get("schema", {}), now.get("schema", {}), check, where)

    def parameters(self, old, new, where):
        before, now = ({(each["in"], each["name"]): each for each in side} for side in (old, new))
        for key, parameter in now.items():
            if parameter.get("required") and not before.get(key, {}).get("required"):
                yield f"{where} {key[1]}: is required"
        for key, parameter in before.items():
            place = f"{where} {key[1]}"
            if key in now:
                yield from self.schemas(
                    parameter["schema"], now[key]["schema"], self.request, place
                )
            else:
                yield f"{place}: is gone"

    def operation(self, old, new, where):
        for name in ("operationId", "security"):
            if old.get(name) != new.get(name):
                yield f"{where}: has another {name}"
        yield from self.parameters(old.get("parameters", []), new.get("parameters", []), where)
        bodies = old.get("requestBody", {}), new.get("requestBody", {})
        if bodies[1].get("required") and not bodies[0].get("required"):
            yield f"{where}: requires a body"
        yield from self.contents(*bodies, self.request, f"{where} body")
        for status, response in old["responses"].items():
            if status not in new["responses"]:
                yield f"{where} {status}: is gone"
                continue
            [before] = alternatives(response, self.old)
            [now] = alternatives(new["responses"][status], self.new)
            if not before.get("headers", {}).keys() <= now.get("headers", {}).keys():
                yield f"{where} {status}: a header is gone"
            yield from self.contents(before, now, self.answer, f"{where} {status}")

    def routes(self):
        for path, item in self.old["paths"].items():
            now = self.new["paths"].get(path, {})
            yield from self.parameters(item.get("parameters", []), now.get("parameters", []), path)
            for method in item.keys() - {"parameters"}:
                if method in now:
                    yield from self.operation(item[method], now[method], f"{method} {path}")
                else:
                    yield f"{method} {path}: is gone"


def api_losses(old, new):
    return sorted(set(Comparison(old, new).routes()))


def schema_losses(old, new):
    comparison = Comparison(old, new)
    return sorted(set(comparison.schemas(old, new, comparison.request, "spec")))
