"""Programs keep working: nothing that a release offered them is removed or narrowed.
fixtures/release-<commit> has each release's documents, and what surface.py found in its build."""

import copy
import json
import subprocess

import pytest

from support.harness import BIN_DIR, REPOSITORY
from support.schemas import ABSENT, value_at, with_value
from support.surface import api_losses, schema_losses, surface_of, takes_call

RELEASES = sorted((REPOSITORY / "tests" / "fixtures").glob("release-*"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def load(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def surface():
    return surface_of(REPOSITORY, BIN_DIR)


@each_release
def test_the_api_only_grows(release, shared_daemon):
    served = shared_daemon.get("/v1/openapi.json").expect(200)
    assert api_losses(load(release / "openapi.json"), served) == []


@each_release
def test_the_spec_only_grows(release):
    built = json.loads(subprocess.check_output(BIN_DIR / "print-schema"))
    assert schema_losses(load(release / "job.schema.json"), built) == []


@each_release
def test_the_library_keeps_its_symbols_and_declarations(release, surface):
    then = load(release / "surface.json")
    assert len(then["symbols"]) > 30
    assert set(then["symbols"]) - set(surface["symbols"]) == set()
    source = "\n".join(["#include <traind/traind.h>", *then["declarations"]])
    command = ["gcc", "-std=c11", "-fsyntax-only", "-I", REPOSITORY / "lib" / "include", "-xc", "-"]
    compiled = subprocess.run(command, input=source, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr


@each_release
def test_the_programs_keep_their_flags(release, surface):
    for command, flags in load(release / "surface.json")["flags"].items():
        assert set(flags) <= set(surface["flags"][command]), command


@each_release
def test_the_python_client_keeps_its_calls(release, surface):
    for name, parameters in load(release / "surface.json")["python"].items():
        assert takes_call(parameters or [], surface["python"][name] or []), name


# The comparisons themselves, on planted changes

DATA = ("$defs", "Data", "properties")
JOB = ("components", "schemas", "Job")
LIST = ("paths", "/v1/jobs", "get")
PREDICT = ("paths", "/v1/jobs/{id}/predict", "post")

NARROWER_SPECS = {
    "a key": ((*DATA, "shuffle"), ABSENT),
    "a null": ((*DATA, "shuffle", "type"), "boolean"),
    "a default": ((*DATA, "batch_size", "default"), 64),
    "a maximum": ((*DATA, "batch_size", "maximum"), 1024),
    "a minimum": ((*DATA, "batch_size", "minimum"), 2),
    "a new pattern": ((*DATA, "target", "pattern"), "^[a-z]+$"),
    "a choice": (("properties", "mode", "enum", 0), ABSENT),
    "a layer": (("$defs", "Layer", "anyOf", 3), ABSENT),
    "a required key": (("$defs", "Group", "required"), ["match", "frozen"]),
    "an item": (("properties", "metrics", "items"), {"type": "string"}),
}
NARROWER_APIS = {
    "a route": (("paths", "/v1/info"), ABSENT),
    "a method": (LIST, ABSENT),
    "a parameter": ((*LIST, "parameters", 1), ABSENT),
    "a required parameter": ((*LIST, "parameters", 1, "required"), True),
    "a parameter's range": ((*LIST, "parameters", 1, "schema", "maximum"), 100),
    "a kind of body": ((*PREDICT, "requestBody", "content", "text/csv"), ABSENT),
    "a status": ((*PREDICT, "responses", "410"), ABSENT),
    "a member": ((*JOB, "properties", "eta_seconds"), ABSENT),
    "a member that may be missing": ((*JOB, "required", 0), ABSENT),
    "a member's type": ((*JOB, "properties", "step", "type"), "string"),
    "a key of the spec": (("components", "schemas", "Data", "properties", "shuffle"), ABSENT),
}


@pytest.mark.parametrize(
    ("file", "losses", "changes"),
    [
        ("job.schema.json", schema_losses, NARROWER_SPECS),
        ("openapi.json", api_losses, NARROWER_APIS),
    ],
    ids=["spec", "api"],
)
def test_each_planted_loss_is_found(file, losses, changes):
    then = load(RELEASES[0] / file)
    assert losses(then, copy.deepcopy(then)) == []
    for name, (path, value) in changes.items():
        assert value_at(then, path) != value, name
        assert losses(then, with_value(then, path, value)), name


def test_a_planted_change_of_a_call_is_found():
    job, wait = ["job", "POSITIONAL_OR_KEYWORD", True], ["wait", "POSITIONAL_OR_KEYWORD", False]
    assert takes_call([job], [job, wait])
    for narrower in ([job], [wait, job], [job, [*wait[:2], True]]):
        assert not takes_call([job, wait], narrower)
