"""Holds api/openapi.json and the job schema to the key tables, the routes and real answers."""

import gzip
import json
import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from jsonschema import Draft202012Validator

from support.decoders import DECODERS, chat_spec, turns
from support.decoders import QUESTIONS as CHATS
from support.files import example, idx_bytes
from support.harness import BIN_DIR, REPOSITORY, diverging_spec, endless_spec, patched, tiny_spec
from support.images import write_tree
from support.sweeps import sweep_spec
from support.text import language_spec

API = REPOSITORY / "api"
DOCUMENT = json.loads((API / "openapi.json").read_text())
JOB_SCHEMA = json.loads((API / "job.schema.json").read_text())
SPECS = Draft202012Validator(JOB_SCHEMA)
EXAMPLES = sorted((REPOSITORY / "examples").rglob("*.json"))
OPERATIONS = {
    (method.upper(), path): operation
    for path, item in DOCUMENT["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}
TABLE = "size,colour,sold\n" + "".join(
    f"{i},{'red' if i % 3 else 'blue'},{'yes' if i > 40 else 'no'}\n" for i in range(80)
)
QUESTIONS = "line,question\n" + "".join(f"line {i},{i % 2}\n" for i in range(400))
RATINGS = "userId,movieId,timestamp\n" + "".join(f"{i // 20},{i % 37},{i}\n" for i in range(2000))

# The document


def test_the_files_are_fresh(tmp_path):
    script = API / "tools" / "make_openapi.py"
    subprocess.run([sys.executable, script, "--bin-dir", BIN_DIR, "--into", tmp_path], check=True)
    for name in ("openapi.json", "job.schema.json"):
        fresh = (tmp_path / name).read_bytes() == (API / name).read_bytes()
        assert fresh, f"api/{name} is stale: run api/tools/make_openapi.py, and build again"


@pytest.mark.slow
def test_the_files_are_valid():
    from openapi_spec_validator import OpenAPIV31SpecValidator

    OpenAPIV31SpecValidator(DOCUMENT).validate()
    Draft202012Validator.check_schema(JOB_SCHEMA)


def test_the_document_is_served_without_a_token(shared_daemon):
    assert shared_daemon.get("/v1/openapi.json", token=None).expect(200) == DOCUMENT


def route_table():
    """The query parameters of each route in the source, and whether it is open to all."""
    names = {
        flag: name
        for name, flag in re.findall(
            r'\{"(\w+)", read_\w+,[^{}]*?(QUERY_\w+)', (API / "query.c").read_text()
        )
    }
    source = (API / "routes.c").read_text()
    for macro, flags in re.findall(r"#define (\w+) \((QUERY_.*)\)", source):
        source = source.replace(macro, flags)
    routes = {}
    for method, path, rest in re.findall(r'\{"([A-Z]+)", "(/[^"]*)",([^{}]*)\}', source):
        public = "ACCESS_NONE" in rest
        for_browsers = public and method == "GET" and not path.startswith(("/v1/", "/healthz"))
        if not for_browsers:
            routes[method, path] = ({names[f] for f in re.findall(r"QUERY_\w+", rest)}, public)
    return routes


def test_the_operations_are_the_route_table():
    documented = {
        route: (
            {each["name"] for each in operation.get("parameters", []) if each["in"] == "query"},
            operation.get("security") == [],
        )
        for route, operation in OPERATIONS.items()
    }
    assert documented == route_table()


# The spec's schema


def walk(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for part in value if isinstance(value, list) else []:
        yield from walk(part)


def test_every_key_is_described_and_constrained():
    objects = [each for each in walk(JOB_SCHEMA) if "properties" in each and "type" in each]
    assert len(objects) > 80
    for each in objects:
        assert each["additionalProperties"] in (False, {"type": "null"})
        for name, key in each["properties"].items():
            kinds = key.get("type", [])
            assert key.get("description"), name
            assert kinds or {"anyOf", "enum", "$ref"} & key.keys(), name
            assert "array" not in kinds or "items" in key, name
            assert "object" not in kinds or "additionalProperties" in key, name


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_fits(path):
    SPECS.validate(json.loads(path.read_text()))


@pytest.fixture(scope="module")
def with_examples_data(shared_daemon):
    """Made-up data under the names that the examples read, and the runs that some start from."""
    images = np.random.default_rng(0).integers(256, size=(4096, 28, 28))
    files = {
        "shakespeare/input.txt": "".join(f"Who is line {i}?\n" for i in range(2000)).encode(),
        "movielens/ratings.csv.gz": gzip.compress(RATINGS.encode()),
    }
    for name, array in (("images-idx3", images), ("labels-idx1", np.arange(4096) % 10)):
        contents = gzip.compress(idx_bytes(array), 0)
        for folder, part in product(("mnist", "fashion-mnist"), ("train", "t10k")):
            files[f"{folder}/{part}-{name}-ubyte.gz"] = contents
    write_tree(shared_daemon.data_root, files)
    shared_daemon.upload("questions.csv", QUESTIONS)
    said = json.dumps({"messages": turns("who", "Who?")}) + "\n"
    shared_daemon.upload("dictation.jsonl", said.encode() * 40)
    model = shutil.make_archive(shared_daemon.data_root / "llama", "zip", DECODERS / "llama")
    shared_daemon.upload("SmolLM2-135M-Instruct.zip", Path(model).read_bytes())

    bert, resnet = example("bert"), example("resnet")
    bert["stages"] = [stage | {"train_steps": 1} for stage in bert["stages"]]
    brief = {"optimizer": {"schedule": None}, "trainer": {"eval_batches": 1}}
    shared_daemon.run(patched(bert, brief))
    shared_daemon.run(patched(resnet | {"trainer": {"train_steps": 1}}, brief))
    return shared_daemon


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_taken_and_fits_once_resolved(with_examples_data, path):
    spec = json.loads(path.read_text()) | {"model_dir": "unused"}
    SPECS.validate(with_examples_data.dry_run(spec)["spec"])


def layers(*entries):
    return {"model": {"layers": [*entries, {"type": "dense", "units": 3}]}}


def table_spec(**data):
    return {"data": {"train": {"path": "sales.csv"}, "target": "sold", **data}}


STAIRS = {"type": "stair", "boundaries_percent": [0.5], "mults": [0.1]}
ADAM = {"type": "adam", "learning_rate": 0.01}

GOOD = {
    "nulls": tiny_spec() | {"name": None, "loss": None, "stages": None, "metrics": None},
    "null ending": tiny_spec() | {"trainer": {"train_steps": 5, "train_epochs": None}},
    "no optimizer type": tiny_spec(optimizer={"type": None, "schedule": {"warmup_steps": 2}}),
    "stairs": tiny_spec(optimizer={"schedule": STAIRS}),
    "groups": tiny_spec(optimizer={"groups": [{"match": ".*bias", "schedule": "cosine"}]}),
    "options": tiny_spec(
        loss={"type": "softmax_cross_entropy", "label_smoothing": 0.1},
        metrics=["accuracy", {"type": "top_k_accuracy", "k": 2, "name": "top2"}],
    ),
    "repeat": tiny_spec(
        **layers({"type": "repeat", "count": 2, "layers": [{"type": "relu", "name": "a"}]})
    ),
    "evals": tiny_spec(data={"eval": None, "evals": {"held": {"fraction": 0.25}}}),
    "stages": tiny_spec(optimizer=ADAM, trainer={"train_steps": None})
    | {
        "stages": [
            {"train_steps": 5, "data": {"train": {"examples": 32}}},
            {"train_epochs": 1, "optimizer": {"type": "sgd", "schedule": {"warmup_steps": 1}}},
        ]
    },
    "table": table_spec(),
    "columns": table_spec(
        columns={"size": {"type": "numeric", "bins": 4}, "colour": "categorical"},
        class_weights={"yes": 2},
        positive_label="yes",
        eval={"time_column": "size"},
    ),
    "for editors": tiny_spec() | {"$schema": "job.schema.json"},
}

BAD = {
    "unknown key": tiny_spec(optimiser={}),
    "unknown layer": tiny_spec(**layers({"type": "dens", "units": 3})),
    "another layer's key": tiny_spec(**layers({"type": "dense", "units": 3, "filters": 3})),
    "missing key": tiny_spec(**layers({"type": "dense"})),
    "required null": tiny_spec(**layers({"type": "dense", "units": None})),
    "inside a repeat": tiny_spec(**layers({"type": "repeat", "count": 2, "layers": [{}]})),
    "bad name": tiny_spec(**layers({"type": "relu", "name": "a b"})),
    "preset and layers": tiny_spec(model={"preset": "gpt"}),
    "another rule's key": tiny_spec(optimizer={"type": "adam", "momentum": 0.9}),
    "text for a number": tiny_spec(optimizer={"learning_rate": "0.1"}),
    "unknown schedule": tiny_spec(optimizer={"schedule": "cos"}),
    "group without match": tiny_spec(optimizer={"groups": [{"frozen": True}]}),
    "zero": tiny_spec(data={"batch_size": 0}),
    "part of a step": tiny_spec(trainer={"train_steps": 1.5}),
    "two endings": tiny_spec(trainer={"train_epochs": 1}),
    "percent above 1": tiny_spec(trainer={"keep_every_percent": 50}),
    "percent of itself": tiny_spec(trainer={"train_steps": None, "train_percent": 0.5}),
    "unknown metric": tiny_spec(metrics=["acuracy"]),
    "another loss's key": tiny_spec(loss={"type": "mse", "delta": 1}),
    "another format's key": tiny_spec(data={"train": {"delimiter": ";"}}),
    "number as a label": tiny_spec(labels={"run": 1}),
    "stage without length": tiny_spec(trainer={"train_steps": None}, stages=[{}]),
    "unknown key in a patch": tiny_spec(stages=[{"train_steps": 100, "data": {"batch": 4}}]),
    "column type": table_spec(columns={"size": "number-ish"}),
}


@pytest.fixture(scope="module")
def planner(shared_daemon):
    (shared_daemon.data_root / "sales.csv").write_text(TABLE)
    return shared_daemon


@pytest.mark.parametrize("name", GOOD)
def test_what_the_daemon_takes_fits(planner, name):
    resolved = planner.dry_run(GOOD[name])["spec"]
    assert "$schema" not in resolved
    SPECS.validate(GOOD[name])
    SPECS.validate(resolved)


@pytest.mark.parametrize("name", BAD)
def test_what_the_daemon_refuses_does_not_fit(planner, name):
    assert planner.refuse(BAD[name])["code"] == "bad_spec"
    assert not SPECS.is_valid(BAD[name])


# Real answers


def strict_components():
    """Answers are open to additions; here they are closed, so that none goes undocumented."""
    components = json.loads(json.dumps(DOCUMENT["components"]))
    rows = ("Event", "MetricsRow", "Checkpoint", "Upload", "Report", "NamedModel", "Published")
    for name in ("Job", "Error", "Info", "Plan", "Profile", "Sample", *rows):
        components["schemas"][name]["additionalProperties"] = False
    return components


class Witness:
    """Makes requests, and holds each answer to the document."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.components = strict_components()
        self.succeeded = set()

    def __call__(self, status, route, body=None, *, at=None, **options):
        method, path = route.split()
        response = self.daemon.request(method, path.format(**at or {}), body, **options)
        assert response.status == status, response.body
        described = OPERATIONS[method, path]["responses"][str(status)]
        if "$ref" in described:
            described = self.components["responses"][described["$ref"].split("/")[-1]]
        if status < 300:
            self.succeeded.add((method, path))
        assert all(name in response.headers for name in described.get("headers", {}))
        if "content" not in described:
            assert not response.body
            return None
        media = described["content"][response.headers.get_content_type()]
        if "schema" not in media:
            return response.body
        schema = media["schema"] | {"components": self.components}
        Draft202012Validator(schema).validate(response.json)
        return response.json


def ask_about_a_finished_job(ask):
    spec = tiny_spec(trainer={"keep_last": 1, "run_post_eval": True})
    key = {"Idempotency-Key": "once"}
    ask(200, "POST /v1/jobs", spec, dry_run="true")
    job = ask(201, "POST /v1/jobs", spec, headers=key)
    assert ask(200, "GET /v1/jobs/{id}", at=job, wait=60)["state"] == "succeeded"
    ask(200, "POST /v1/jobs", spec, headers=key)
    ask(409, "POST /v1/jobs", tiny_spec(), headers=key)
    ask(409, "POST /v1/jobs/{id}/cancel", at=job)
    assert ask(200, "GET /v1/jobs/{id}/metrics", at=job)["data"]
    ask(200, "GET /v1/jobs/{id}/metrics", at=job, format="csv")
    last = ask(200, "GET /v1/jobs/{id}/events", at=job)["next"]
    stream = {"Accept": "text/event-stream"}
    ask(200, "GET /v1/jobs/{id}/events", at=job, headers=stream)
    ask(204, "GET /v1/jobs/{id}/events", at=job, headers=stream, after=last)
    assert ask(200, "GET /v1/jobs/{id}/profile", at=job)["phases"]
    assert ask(200, "GET /v1/jobs/{id}/checkpoints", at=job)["data"]
    for status, which in ((200, "best"), (410, 50), (404, 7)):
        ask(status, "GET /v1/jobs/{id}/checkpoints/{checkpoint}", at=job | {"checkpoint": which})
    ask(200, "GET /v1/jobs/{id}/export", at=job, format="onnx")
    ask(200, "POST /v1/jobs/{id}/predict", {"inputs": [[0.5] * 16]}, at=job)
    ask(422, "POST /v1/jobs/{id}/predict", {"inputs": [[0.5]]}, at=job)
    ask(200, "DELETE /v1/jobs/{id}", at=job, purge="true")


def ask_about_a_running_job(ask):
    job = ask(201, "POST /v1/jobs", endless_spec(name="endless"))
    ask.daemon.wait_for_step(job, 1)
    ask(200, "PATCH /v1/jobs/{id}", {"priority": 3, "labels": {"team": "a"}}, at=job)
    ask(422, "PATCH /v1/jobs/{id}", {"name": "other"}, at=job)
    ask(409, "DELETE /v1/jobs/{id}", at=job)
    for verb in ("pause", "resume", "cancel"):
        ask(200, f"POST /v1/jobs/{{id}}/{verb}", at=job)
    assert ask(200, "GET /v1/jobs", label="team=a")["data"]


def ask_about_a_table(ask):
    upload = {"name": "sales.csv"}
    ask(201, "PUT /v1/uploads/{name}", TABLE, at=upload)
    path = ask(200, "PUT /v1/uploads/{name}", TABLE, at=upload)["path"]
    ask(200, "GET /v1/uploads/{name}", at=upload)
    assert ask(200, "GET /v1/uploads")["data"]
    spec = table_spec(train={"path": path}) | {"stages": [{"train_steps": 4}, {"train_steps": 4}]}
    ask(200, "POST /v1/jobs", spec, dry_run="true")
    job = ask.daemon.run(spec)
    ask(200, "POST /v1/jobs/{id}/predict", {"rows": [{"size": 3}]}, at=job)
    ask(200, "DELETE /v1/uploads/{name}", at=upload)
    ask(400, "PUT /v1/uploads/{name}", TABLE, at={"name": ".hidden"})


def ask_about_a_named_model(ask):
    data = {"train": {"path": ask.daemon.upload("sales.csv", TABLE)}, "eval": {"fraction": 0.3}}
    spec = table_spec(**data) | {"publish": {"model": "sales", "if_better": True}}
    for each in spec, spec, patched(spec, {"data": {"target": "size"}}):
        job = ask(200, "GET /v1/jobs/{id}", at=ask(201, "POST /v1/jobs", each), wait=60)
        assert job["published"] and ask(200, "GET /v1/jobs/{id}/report", at=job)["worst"]
    model = {"model": "sales"}
    ask(200, "PUT /v1/models/{model}", {"job": job["id"]}, at=model)
    ask(200, "PUT /v1/models/{model}", {"version": 1}, at=model)
    ask(200, "GET /v1/models/{model}", at=model)
    assert ask(200, "GET /v1/models")["data"]
    ask(200, "POST /v1/models/{model}/predict", {"rows": [{"size": 3}]}, at=model, threshold=0.2)
    ask(200, "GET /v1/models/{model}/export", at=model, version=2)

    sweep = sweep_spec(trials=9, prune=True)
    ask(200, "POST /v1/jobs", sweep, dry_run="true")
    job = ask(200, "GET /v1/jobs/{id}", at=ask(201, "POST /v1/jobs", sweep), wait=60)
    SPECS.validate(job["spec"])
    assert ask(200, "GET /v1/jobs/{id}/trials", at=job)["importance"]
    for each in job, ask(200, "GET /v1/jobs", parent=job["id"])["data"][0]:
        ask(200, "GET /v1/jobs/{id}/events", at=each)

    spec = {"mode": "predict", "from": model, "data": {"predict": data["train"]}}
    ask(200, "POST /v1/jobs", spec, dry_run="true")
    job = ask(200, "GET /v1/jobs/{id}", at=ask(201, "POST /v1/jobs", spec), wait=60)
    SPECS.validate(job["spec"])
    ask(200, "GET /v1/jobs/{id}/events", at=job)
    ask(200, "GET /v1/jobs/{id}/predictions", at=job)
    ask(409, "DELETE /v1/models/{model}", at=model, version=1)
    ask(200, "DELETE /v1/models/{model}", at=model)
    assert ask(200, "GET /v1/events")["data"]


def test_every_route_answers_as_documented(daemon):
    ask = Witness(daemon)
    ask_about_a_finished_job(ask)
    ask_about_a_running_job(ask)
    ask_about_a_table(ask)
    ask_about_a_named_model(ask)
    assert ask(200, "GET /v1/jobs/{id}", at=daemon.run(diverging_spec(), "failed"))["error"]
    for path in ("/v1/info", "/v1/openapi.json", "/metrics", "/healthz"):
        ask(200, f"GET {path}")
    assert ask.succeeded == set(OPERATIONS)


def test_every_route_refuses_as_documented(shared_daemon):
    ask = Witness(shared_daemon)
    nowhere = {"id": "none", "checkpoint": "best", "name": "none", "model": "none"}
    for (method, path), operation in OPERATIONS.items():
        route, body = f"{method} {path}", "{}" if "requestBody" in operation else None
        ask(400, route, body, at=nowhere, unheard_of=1)
        if "security" not in operation:
            ask(401, route, body, at=nowhere, token="wrong")
        if method != "GET" and not path.endswith("predict"):
            ask(403, route, body, at=nowhere, token=shared_daemon.readonly_token)
        if "{" in path and method != "PUT":
            ask(404, route, body, at=nowhere)
    ask(400, "POST /v1/jobs", "{")
    ask(403, "POST /v1/jobs", tiny_spec(model_dir="../outside"))
    ask(422, "POST /v1/jobs", {})


def question_fits(body):
    schema = {"$ref": "#/components/schemas/Question", "components": DOCUMENT["components"]}
    return Draft202012Validator(schema).is_valid(body)


@pytest.mark.parametrize("member", ["prompts", "conversations"])
def test_generating_is_as_documented(shared_daemon, member):
    ask = Witness(shared_daemon)
    prediction = ask.components["schemas"]["Predictions"]["properties"]["predictions"]["items"]
    prediction["additionalProperties"] = False
    (shared_daemon.data_root / "cycle.txt").write_text("abcdefgh" * 125)
    spec, examples = {
        "prompts": (language_spec("gpt"), ["ab", "c"]),
        "conversations": (chat_spec(shared_daemon, trainer={"train_steps": 1}), CHATS[:2]),
    }[member]
    body = {member: examples, "max_tokens": 4, "top_p": 0.9, "stop": ["h", 3], "seed": 1}
    spec["trainer"]["samples"] = body
    planned = ask(200, "POST /v1/jobs", spec, dry_run="true")
    SPECS.validate(spec)
    SPECS.validate(planned["spec"])
    if member == "conversations":
        split = ask.components["schemas"]["Plan"]["properties"]["data"]["additionalProperties"]
        assert split["properties"].keys() <= planned["plan"]["data"]["train"].keys()

    job = shared_daemon.run(spec)
    events = ask(200, "GET /v1/jobs/{id}/events", at=job)["data"]
    (samples,) = [event["samples"] for event in events if "samples" in event]
    answers = ask(200, "POST /v1/jobs/{id}/predict", body, at=job)["predictions"]
    assert all({"finish_reason", "token_count"} < each.keys() for each in samples + answers)
    assert question_fits(body)
    for bad in {"top_p": 0}, {"stop": "h"}, {"stop": ["h"] * 17}, {"conversations": [[{}]]}:
        ask(422, "POST /v1/jobs/{id}/predict", body | bad, at=job)
        assert not question_fits(body | bad)


# Generated requests

SCHEMATHESIS_SETTINGS = """
[parameters]
"query.wait" = 0.01

[[operations]]
exclude-operation-id = "deleteJob"
parameters = {{ "path.id" = "{job}" }}
"""
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)


def without_duration_rules():
    """schemathesis 4.32 gives up on an object with three durations that each allow one ending.
    Without that rule it also sends two endings, which the daemon has to refuse."""
    document = json.loads(json.dumps(DOCUMENT))
    for schema in walk(document):
        schema.pop("allOf", None)
    return document


def run_schemathesis(daemon, folder, *options):
    """A generated spec that the daemon accepts waits behind a job that takes its only thread."""
    job = daemon.run(tiny_spec())
    daemon.wait_for_step(daemon.submit(endless_spec(priority=10**9)), 1)
    (folder / "schemathesis.toml").write_text(SCHEMATHESIS_SETTINGS.format(job=job["id"]))
    (folder / "openapi.json").write_text(json.dumps(without_duration_rules()))
    command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--url", daemon.url]
    command += ["--header", f"Authorization: Bearer {daemon.token}", "--checks", CHECKS]
    command += ["--seed", "1", "--suppress-health-check", "all", "--request-timeout", "60"]
    command += ["--generation-database", "none", "--no-color", *options]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    print(run.stdout)
    assert run.returncode == 0, run.stderr
    return int(re.search(r"(\d+) generated", run.stdout)[1])


@pytest.mark.slow
def test_generated_requests(start_daemon, tmp_path):
    options = ["--phases", "fuzzing", "--max-examples", "15"]
    assert run_schemathesis(start_daemon(threads=1), tmp_path, *options) > 150


@pytest.mark.full
@pytest.mark.timeout(900)
def test_many_generated_requests(start_daemon, tmp_path):
    options = ["--phases", "fuzzing", "--max-examples", "200"]
    assert run_schemathesis(start_daemon(threads=1), tmp_path, *options) > 2000


def test_an_ensembles_members_and_folds_fit(planner):
    ask = Witness(planner)
    ask.components["schemas"]["Member"]["additionalProperties"] = False
    spec = table_spec(eval={"folds": 2}) | {"model": {"preset": "auto", "effort": "quick"}}
    ask(200, "POST /v1/jobs", spec, dry_run="true")
    job = ask(200, "GET /v1/jobs/{id}", at=ask(201, "POST /v1/jobs", spec), wait=60)
    assert len(job["folds"]) == 2
    assert sum(member["weight"] for member in job["members"]) == pytest.approx(1)
    events = ask(200, "GET /v1/jobs/{id}/events", at=job)["data"]
    best = [event["best"] for event in events if "best" in event][-1]
    assert (best["folds"], best["members"]) == (job["folds"], job["members"])
