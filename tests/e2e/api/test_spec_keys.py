"""Every key of the job schema is sent as null, left out, of each wrong type and at its bounds, for
each kind of data. The schema is the built one, so a new key is tried as soon as it exists."""

import json
import subprocess
from contextlib import closing
from functools import cache

import pytest
from jsonschema import Draft202012Validator

from support.decoders import QUESTIONS, chat_spec
from support.harness import BIN_DIR, tiny_spec
from support.kinds import KINDS, spec_of
from support.schemas import (
    ABSENT,
    alternatives,
    bounds,
    least_value,
    type_key,
    types,
    value_at,
    with_value,
)
from support.sweeps import RATE, UNITS, sweep_spec

ONE_OF_EACH_TYPE = [True, 1.5, "a", [None], {"a": []}]
long_bounds_tried = set()


@cache
def job_schema():
    printed = subprocess.run(BIN_DIR / "print-schema", capture_output=True, check=True)
    return json.loads(printed.stdout)


def is_inner_model(path):
    """An encoder or a member has the schema of the model that it is in."""
    return path[-1] in ("encoder", "model") and "model" in path[:-1]


class Walk:
    """The places where a spec has or could have a value. Of an object with variants, such as a
    layer, it visits the one that the spec has, and below `explored` each of the others once."""

    def __init__(self, spec, explored=None):
        self.source = spec["data"]["train"]
        self.explored = explored
        self.visited = set()

    def object_for(self, variant, value, path):
        key = type_key(variant)
        if not key:
            fits = isinstance(value, dict) and value.keys() <= variant["properties"].keys()
            return value if fits else least_value(variant, job_schema())
        for known in (value, self.source):
            if isinstance(known, dict) and known.get(key) == variant["title"]:
                return known
        is_default = key == "type" and key not in variant.get("required", [key])
        explores = self.explored is not None and path[: len(self.explored)] == self.explored
        if is_default or (explores and id(variant) not in self.visited):
            return least_value(variant, job_schema())
        return None

    def members(self, option, value, path):
        """A value that fits `option`, which is `value` if that does, and its members' schemas."""
        if "properties" in option:
            value = self.object_for(option, value, path)
            return value, {} if value is None else option["properties"]
        if "object" in types(option):
            member = option["additionalProperties"]
            if not isinstance(value, dict):
                value = {"a": least_value(member, job_schema())}
            return value, dict.fromkeys(value, member)
        if "array" in types(option):
            value = value if isinstance(value, list) else least_value(option, job_schema())
            parts = option.get("prefixItems") or [option["items"]] * len(value)
            return value, dict(enumerate(parts))
        return value, {}

    def places(self, spec, schema, path=(), enclosing=()):
        """Yields the spec with all that leads to the place, its path and its schema."""
        for option in alternatives(schema, job_schema()):
            if id(option) in enclosing:
                continue
            value, parts = self.members(option, value_at(spec, path), path)
            if parts:
                self.visited.add(id(option))
            for key, part in parts.items():
                holder, place = with_value(spec, path, value), (*path, key)
                yield holder, place, part
                if not is_inner_model(place):
                    yield from self.places(holder, part, place, (*enclosing, id(option)))


def walk_of(kind, spec):
    return Walk(spec, {"synthetic": (), "table": ("data", "columns")}.get(kind))


def values_for(schema):
    """A bound of a thousand members or more is slow to plan, so each key has it tried once."""
    values = list(ONE_OF_EACH_TYPE)
    for option in alternatives(schema, job_schema()):
        is_long = max(option.get("maxItems", 0), option.get("maxProperties", 0)) >= 1000
        if not (is_long and id(option) in long_bounds_tried):
            values += bounds(option, job_schema())
        if is_long:
            long_bounds_tried.add(id(option))
    return values


def fits(value, schema):
    return Draft202012Validator(schema | {"$defs": job_schema()["$defs"]}).is_valid(value)


def is_in_patch(path):
    """There a null is no key that is left out, but one that is removed."""
    return path[0] == "stages" and len(path) > 3 and int not in map(type, path[2:])


class Planner:
    """Sends dry runs over one connection, and holds each answer to what any must be."""

    def __init__(self, daemon):
        self.connection = daemon.connect()
        self.headers = {"Authorization": f"Bearer {daemon.token}"}

    def close(self):
        self.connection.close()

    def __call__(self, spec):
        self.connection.request("POST", "/v1/jobs?dry_run=true", json.dumps(spec), self.headers)
        response = self.connection.getresponse()
        answer = json.loads(response.read())
        assert response.status in (200, 400, 403, 409, 422), (spec, answer)
        assert response.status == 200 or answer["error"]["message"], spec
        return answer.get("spec"), answer.get("error")


def try_place(plan, spec, path, schema):
    """Returns the specs that were accepted."""
    without = plan(with_value(spec, path, ABSENT))
    with_null = plan(with_value(spec, path, None))
    if isinstance(path[-1], str) and not is_in_patch(path):
        assert with_null == without, path
    accepted = []
    for value in values_for(schema):
        changed = with_value(spec, path, value)
        if plan(changed)[0]:
            is_read = path != ("$schema",)
            assert fits(value, schema) or not is_read, f"{path} is accepted as {str(value)[:80]}"
            accepted.append(changed)
    return accepted


def try_places(daemon, places):
    with closing(Planner(daemon)) as plan:
        return [spec for place in places for spec in try_place(plan, *place)]


@pytest.mark.exhaustive
@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", KINDS)
def test_every_key_of_a_training_spec(shared_daemon, kind):
    spec = spec_of(kind, shared_daemon)
    assert len(try_places(shared_daemon, walk_of(kind, spec).places(spec, job_schema()))) > 100
    shared_daemon.run(spec)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", KINDS)
def test_every_data_key_of_an_evaluation(shared_daemon, kind):
    trained = spec_of(kind, shared_daemon)
    spec = {"mode": "eval", "model_dir": shared_daemon.run(trained)["model_dir"]}
    places = Walk(trained).places(spec, job_schema()["properties"]["data"], ("data",))
    assert len(try_places(shared_daemon, places)) > 5
    shared_daemon.run(spec)


@pytest.mark.exhaustive
@pytest.mark.timeout(600)
def test_every_key_of_a_decoder_on_conversations(shared_daemon):
    """With the template spelled out and samples asked for, a value of theirs can be accepted."""
    samples = {"conversations": QUESTIONS[:1], "max_tokens": 2, "stop": ["a"]}
    spec = chat_spec(shared_daemon, trainer={"train_steps": 1, "samples": samples})
    template = shared_daemon.dry_run(spec)["plan"]["data"]["train"]["template"]
    spec["data"]["train"] = spec["data"]["train"] | {"format": "chat", "template": template}
    places = list(Walk(spec).places(spec, job_schema()))
    assert {
        ("data", "train", "template", "user"),
        ("model", "frozen_dtype"),
        ("trainer", "samples", "stop", 0),
    } <= {path for _, path, _ in places}
    assert len(try_places(shared_daemon, places)) > 100
    shared_daemon.run(spec)


def sweep_places(walk):
    parameters = {RATE: {"min": 0.1, "max": 1}, UNITS: {"values": [4, 8]}}
    spec = sweep_spec(parameters, search="grid")
    return walk.places(spec, job_schema()["properties"]["sweep"], ("sweep",))


@pytest.mark.exhaustive
def test_every_key_of_a_sweep(shared_daemon):
    assert len(try_places(shared_daemon, sweep_places(Walk(tiny_spec())))) > 10


def objects_in(schema):
    if isinstance(schema, dict) and "properties" in schema and "type" in schema:
        yield schema
    if isinstance(schema, (dict, list)):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from objects_in(part)


def test_the_walks_reach_every_object_of_the_schema(shared_daemon):
    walk = Walk(tiny_spec())
    assert list(sweep_places(walk))
    visited = walk.visited
    for kind in KINDS:
        spec = spec_of(kind, shared_daemon)
        walk = walk_of(kind, spec)
        assert sum(1 for _ in walk.places(spec, job_schema())) > 100
        visited |= walk.visited
    assert [each for each in objects_in(job_schema()) if id(each) not in visited] == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "sets", [{"eval": {"fraction": None}}, {"evals": {"a": {"fraction": None}}}]
)
def test_a_null_fraction_is_the_default_one(shared_daemon, kind, sets):
    spec = spec_of(kind, shared_daemon)
    spec["data"] |= {"eval": None} | sets
    data = shared_daemon.dry_run(spec)["spec"]["data"]
    held_out = data.get("eval") or data["evals"]["a"]
    assert held_out == {"fraction": 1 if kind == "interactions" else 0.1}


def test_a_null_fraction_beside_other_keys(shared_daemon):
    spec = spec_of("table", shared_daemon)
    for given, resolved in (
        ({"path": "customers.csv"}, {"format": "csv"}),
        ({"time_column": "joined"}, {"fraction": 0.1}),
    ):
        spec["data"]["eval"] = given | {"fraction": None}
        assert shared_daemon.dry_run(spec)["spec"]["data"]["eval"] == given | resolved


@pytest.mark.parametrize(
    ("patch", "hint"),
    [
        ({"webhook": "a"}, None),
        ({"model": {"layers": None, "preset": "gbdt"}}, None),
        ({"optimizer": {"lr": 1}}, None),
        ({"optimizer": {"type": "rmsprop"}}, None),
        ({"optimiser": {}}, 'did you mean "optimizer"?'),
        ({"optimizer": {"tpye": "sgd"}}, 'did you mean "type"?'),
        ({"optimizer": {"learning": 1}}, 'did you mean "learning_rate"?'),
        ({"trainer": {"epochs": 1}}, 'did you mean "train_epochs"?'),
    ],
)
def test_only_a_near_name_is_suggested(shared_daemon, patch, hint):
    assert shared_daemon.refuse(tiny_spec(**patch))["hint"] == hint


@pytest.mark.full
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("kind", KINDS)
def test_what_is_accepted_at_a_bound_can_be_run(start_daemon, kind):
    daemon = start_daemon(args=["--memory", "1G"])
    spec = spec_of(kind, daemon)
    accepted = try_places(daemon, walk_of(kind, spec).places(spec, job_schema()))
    for text in sorted({json.dumps(each | {"model_dir": None}) for each in accepted}):
        job = daemon.get(daemon.path(daemon.submit(text)), wait=0.3).expect(200)
        if not job["done"]:
            daemon.post(daemon.path(job, "cancel"))
        job = daemon.wait(job, None)
        assert job["state"] != "failed" or job["error"]["message"], text
        daemon.request("DELETE", daemon.path(job), purge="true").expect(200)
