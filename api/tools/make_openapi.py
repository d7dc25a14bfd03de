#!/usr/bin/env python3
"""Writes api/openapi.json and api/job.schema.json.

The routes are described here, and their bodies in openapi_schemas.py. The spec's schema comes from
the key tables, through the program print-schema, so build before running this, and again after.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

from openapi_models import VERSION, model_schemas
from openapi_schemas import (
    CHECKPOINT,
    FLAG,
    STATES,
    TEXT,
    WHOLE,
    Json,
    api_schemas,
    list_of,
    page,
    record,
    ref,
    typed,
)

API = Path(__file__).resolve().parents[1]
WIDTH = 160


def parameter(location: str, name: str, description: str, schema: Json) -> Json:
    required = {"required": True} if location == "path" else {}
    return {"name": name, "in": location, "description": description, **required, "schema": schema}


def query(name: str, description: str, schema: Json) -> Json:
    return parameter("query", name, description, schema)


UPLOAD_NAME = typed("string", pattern="^[A-Za-z0-9_-][A-Za-z0-9._-]{0,199}$")
IN_PATH = {
    "id": parameter("path", "id", "the job's id", typed("string", minLength=1)),
    "checkpoint": parameter("path", "checkpoint", "the checkpoint to download", CHECKPOINT),
    "name": parameter("path", "name", "the upload's name", UPLOAD_NAME),
    "model": parameter(
        "path", "model", "the model's name", typed("string", pattern="^[A-Za-z0-9_-]{1,64}$")
    ),
}
LIMIT = query(
    "limit", "the most rows to return; each list has a limit of its own", WHOLE | {"minimum": 1}
)
PAGED = [query("after", "the `next` of an earlier response", WHOLE), LIMIT]
WAIT = query("wait", "the longest wait, in seconds, up to 3600", typed("number", minimum=0))
CHOSEN = query("checkpoint", "by default `best` where there is one, else `latest`", CHECKPOINT)

REFUSALS = {
    400: ("BadRequest", "The body is not JSON, or the path, a parameter or a header is malformed"),
    401: ("Unauthorized", "No token, or a wrong one"),
    403: ("Forbidden", "The read-only token, a path that leaves its root, or a foreign origin"),
    404: ("NotFound", "No such job, checkpoint, profile, model or upload"),
    408: ("TooSlow", "The request did not arrive in time"),
    409: ("Conflict", "The job's state, its model directory or its Idempotency-Key conflicts"),
    410: ("Gone", "The checkpoint was removed"),
    413: ("TooLarge", "The body or the response is over its limit"),
    416: ("RangeNotSatisfiable", "The range starts past the end of the file"),
    422: ("Unusable", "The spec, a file, or the examples cannot be used"),
    429: ("Busy", "One of the daemon's limits is reached"),
    500: ("IoError", "The daemon cannot read or write its own files"),
    503: ("Unavailable", "The daemon is stopping, has lost its store, or cannot take this now"),
    507: ("DiskFull", "There is no room on the disk"),
}
EVERYWHERE = {400, 403, 408, 413, 429, 500, 503}
RANGED = [
    parameter("header", "Range", "one range, as `bytes=0-99`, `bytes=100-` or `bytes=-100`", TEXT),
    parameter("header", "If-Range", "an ETag; if the file's differs, all of it is sent", TEXT),
]


def as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def response(description: str, content: Json) -> Json:
    return {"description": description, "content": content}


def a_job(description: str) -> Json:
    return response(description, as_json(ref("Job")))


def a_file(description: str, media_type: str = "application/octet-stream") -> dict[int, Json]:
    content: Json = {media_type: {}}
    headers = {name: {"required": True, "schema": TEXT} for name in ("Accept-Ranges", "ETag")}
    span = {"Content-Range": {"required": True, "schema": TEXT}}
    return {
        200: response(description, content) | {"headers": headers},
        206: response("The range that was asked for", content) | {"headers": headers | span},
    }


def operation(
    name: str,
    summary: str,
    responses: dict[int, Json],
    *refusals: int,
    parameters: list[Json] | None = None,
    body: Json | None = None,
    public: bool = False,
) -> Json:
    statuses = EVERYWHERE | set(refusals) | (set() if public else {401})
    errors = {code: {"$ref": f"#/components/responses/{REFUSALS[code][0]}"} for code in statuses}
    described: Json = {"operationId": name, "summary": summary}
    if public:
        described["security"] = []
    if parameters:
        described["parameters"] = parameters
    if body:
        described["requestBody"] = {"required": True, "content": body}
    return described | {"responses": {str(k): v for k, v in sorted((responses | errors).items())}}


def control(verb: str, result: str) -> Json:
    responses = {200: a_job(f"The job, {result}. The request is safe to repeat")}
    return {"post": operation(f"{verb}Job", f"{verb.title()} a job", responses, 404, 409)}


METRIC = typed("string", pattern="^[A-Za-z0-9_.@-]+/[A-Za-z0-9_./@-]+$")
LOCATION = {"description": "relative to the request's URL", "required": True, "schema": TEXT}
JOBS: Json = {
    "/v1/jobs": {
        "post": operation(
            "submitJob",
            "Submit a job, or check one",
            {
                200: response(
                    "A dry run, or the job that already has this Idempotency-Key",
                    as_json({"anyOf": [ref("DryRun"), ref("Job")]}),
                ),
                201: a_job("The job, once it is on disk") | {"headers": {"Location": LOCATION}},
            },
            409,
            422,
            507,
            parameters=[
                query("dry_run", "only check and plan the spec", FLAG),
                parameter(
                    "header",
                    "Idempotency-Key",
                    "makes a retry safe: at most one job is created for a key",
                    typed("string", pattern="^[ -~]+$"),
                ),
            ],
            body=as_json(ref("Spec")),
        ),
        "get": operation(
            "listJobs",
            "List jobs, newest first",
            {200: response("A page of jobs", as_json(page("Job")))},
            parameters=[
                *PAGED,
                query("state", "only jobs in this state", {"enum": STATES}),
                query(
                    "label",
                    "only jobs with this label, as key=value; if there are several, all must match",
                    list_of(typed("string", pattern="^[^=]+=")) | {"maxItems": 8},
                ),
                query("name", "only jobs with this name", TEXT),
                query(
                    "parent",
                    "only the trials of this sweep; `none` leaves all trials out",
                    typed("string", minLength=1),
                ),
                query("sort", "best first by this metric, such as `val/auc`", METRIC),
            ],
        ),
    },
    "/v1/jobs/{id}": {
        "get": operation(
            "getJob",
            "Read a job, or wait until it is done",
            {200: a_job("The job")},
            404,
            parameters=[WAIT],
        ),
        "patch": operation(
            "changeJob",
            "Change a job's priority or labels",
            {200: a_job("The job as it is now")},
            404,
            409,
            422,
            body=as_json(ref("JobChanges")),
        ),
        "delete": operation(
            "deleteJob",
            "Delete a job that is done",
            {200: a_job("The job as it was")},
            404,
            409,
            parameters=[query("purge", "remove its files too", FLAG)],
        ),
    },
    "/v1/jobs/{id}/cancel": control("cancel", "once it has saved and stopped"),
    "/v1/jobs/{id}/pause": control("pause", "once it has saved and stopped"),
    "/v1/jobs/{id}/resume": control("resume", "back in the queue"),
}

METRIC_NAMES = typed("string", pattern="^[A-Za-z0-9_./@-]+(,[A-Za-z0-9_./@-]+)*$")
IMAGE_KINDS = ["png", "jpeg", "gif", "webp", "bmp"]
TABLE_TYPES = [
    "application/x-ndjson",
    "application/vnd.apache.parquet",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
]
FOLLOWING = [
    *PAGED,
    WAIT,
    parameter(
        "header",
        "Last-Event-ID",
        "the id of the event after which a stream resumes",
        WHOLE,
    ),
]
EVENTS = response("Events", as_json(page("Event")) | {"text/event-stream": {}})
EXPORT_FORMAT = query(
    "format",
    "the file's format; the last two are zip archives, of a fine-tuned model",
    {
        "enum": ["safetensors", "onnx", "huggingface", "peft"],
        "default": "safetensors",
    },
)
PREDICTING = [
    query(
        "output",
        "what to answer for each example",
        {"enum": ["prediction", "embedding"], "default": "prediction"},
    ),
    query(
        "threshold",
        "the probability from which the second of two classes is the label",
        typed("number", minimum=0, maximum=1),
    ),
]
EXAMPLES: Json = (
    as_json(ref("Question"))
    | {"text/csv": {"schema": TEXT}}
    | {f"image/{kind}": {} for kind in IMAGE_KINDS}
    | {kind: {} for kind in TABLE_TYPES}
)
PREDICTED = {200: response("One prediction for each example", as_json(ref("Predictions")))}
RESULTS: Json = {
    "/v1/jobs/{id}/metrics": {
        "get": operation(
            "listMetrics",
            "List a job's metrics rows",
            {200: response("A page of rows", as_json(page("MetricsRow")) | {"text/csv": {}})},
            404,
            parameters=[
                *PAGED,
                query("split", "only this split, such as `val`", typed("string", minLength=1)),
                query("names", "only these metrics, with commas between them", METRIC_NAMES),
                query(
                    "max_points", "downsample the whole range to this many rows", LIMIT["schema"]
                ),
                query(
                    "format", "the response's format", {"enum": ["json", "csv"], "default": "json"}
                ),
            ],
        )
    },
    "/v1/jobs/{id}/events": {
        "get": operation(
            "listEvents",
            "List a job's events, or stream them with Accept: text/event-stream",
            {
                200: EVENTS,
                204: {"description": "A stream has nothing left to send, and the job is done"},
            },
            404,
            parameters=FOLLOWING,
        )
    },
    "/v1/events": {
        "get": operation(
            "listStateEvents",
            "List every job's `state` events, or stream them with Accept: text/event-stream",
            {200: EVENTS},
            parameters=FOLLOWING,
        )
    },
    "/v1/jobs/{id}/trials": {
        "get": operation(
            "listTrials",
            "List a sweep's trials, best first, and which parameters mattered",
            {200: response("A page of the leaderboard", as_json(ref("Leaderboard")))},
            404,
            parameters=PAGED,
        )
    },
    "/v1/jobs/{id}/report": {
        "get": operation(
            "getReport",
            "Read the report of a classifier or a regressor",
            {200: response("The report", as_json(ref("Report")))},
            404,
            410,
            422,
            507,
            parameters=[
                query(
                    "split",
                    "by default the one that chose the best weights",
                    typed("string", minLength=1),
                ),
                CHOSEN,
            ],
        )
    },
    "/v1/jobs/{id}/predictions": {
        "get": operation(
            "downloadPredictions",
            "Download the file of a job in the mode `predict`",
            a_file("A line for each example", "text/csv"),
            404,
            409,
            410,
            416,
            parameters=RANGED,
        )
    },
    "/v1/jobs/{id}/profile": {
        "get": operation(
            "getProfile",
            "Read where a training step's time goes, by phase and by layer",
            {200: response("The latest profile", as_json(ref("Profile")))},
            404,
            422,
        )
    },
    "/v1/jobs/{id}/checkpoints": {
        "get": operation(
            "listCheckpoints",
            "List a job's checkpoints, oldest first",
            {200: response("A page of checkpoints", as_json(page("Checkpoint")))},
            404,
            parameters=PAGED,
        )
    },
    "/v1/jobs/{id}/checkpoints/{checkpoint}": {
        "get": operation(
            "downloadCheckpoint",
            "Download a checkpoint",
            a_file("The safetensors file"),
            404,
            410,
            416,
            parameters=RANGED,
        )
    },
    "/v1/jobs/{id}/export": {
        "get": operation(
            "exportModel",
            "Download the model, without optimizer state",
            a_file("The model as a file"),
            404,
            410,
            416,
            422,
            507,
            parameters=[
                EXPORT_FORMAT,
                CHOSEN,
                *RANGED,
            ],
        )
    },
    "/v1/jobs/{id}/predict": {
        "post": operation(
            "predict",
            "Predict with a checkpoint",
            PREDICTED,
            404,
            410,
            422,
            507,
            parameters=[
                CHOSEN,
                *PREDICTING,
            ],
            body=EXAMPLES,
        )
    },
}

A_MODEL = as_json(ref("NamedModel"))
WHICH_VERSION = query("version", "by default the current one", VERSION | {"maximum": 2**63 - 1})
AFTER_NAME = query("after", "the `next` of an earlier response", TEXT)
MODELS: Json = {
    "/v1/models": {
        "get": operation(
            "listModels",
            "List the named models, by name",
            {200: response("A page of models", as_json(page("NamedModel", "string")))},
            parameters=[AFTER_NAME, LIMIT],
        )
    },
    "/v1/models/{model}": {
        "get": operation(
            "getModel", "Read a named model", {200: response("The model", A_MODEL)}, 404, 422
        ),
        "put": operation(
            "putModel",
            "Add a job's weights as the current version, or go back to a version",
            {200: response("The model as it is now", A_MODEL)},
            404,
            422,
            507,
            body=as_json(ref("ModelChange")),
        ),
        "delete": operation(
            "deleteModel",
            "Delete a named model, or one of its versions",
            {200: response("The model as it was, or what is left of it", A_MODEL)},
            404,
            409,
            422,
            parameters=[
                WHICH_VERSION | {"description": "only this one, which is not the current one"}
            ],
        ),
    },
    "/v1/models/{model}/export": {
        "get": operation(
            "exportVersion",
            "Download a version of a named model",
            a_file("The model as a file"),
            404,
            416,
            422,
            507,
            parameters=[EXPORT_FORMAT, WHICH_VERSION, *RANGED],
        )
    },
    "/v1/models/{model}/predict": {
        "post": operation(
            "predictWithModel",
            "Predict with a named model",
            PREDICTED,
            404,
            422,
            507,
            parameters=[WHICH_VERSION, *PREDICTING],
            body=EXAMPLES,
        )
    },
}

UPLOADS: Json = {
    "/v1/uploads": {
        "get": operation(
            "listUploads",
            "List uploads, by name",
            {200: response("A page of uploads", as_json(page("Upload", "string")))},
            parameters=[AFTER_NAME, LIMIT],
        )
    },
    "/v1/uploads/{name}": {
        "get": operation(
            "getUpload", "Download an upload", a_file("The file"), 404, 416, parameters=RANGED
        ),
        "put": operation(
            "putUpload",
            "Upload a file for jobs to read",
            {
                200: response("The upload, which replaced an earlier one", as_json(ref("Upload"))),
                201: response("The upload, which is new", as_json(ref("Upload"))),
            },
            507,
            body={"application/octet-stream": {"schema": typed("string", format="binary")}},
        ),
        "delete": operation(
            "deleteUpload",
            "Delete an upload",
            {200: response("The upload as it was", as_json(ref("Upload")))},
            404,
        ),
    },
}

DAEMON: Json = {
    "/v1/info": {
        "get": operation(
            "getInfo",
            "Read the daemon's version, budgets and roots",
            {200: response("The daemon", as_json(ref("Info")))},
        )
    },
    "/v1/openapi.json": {
        "get": operation(
            "getOpenApi",
            "Read this document",
            {200: response("OpenAPI 3.1", as_json(record({"openapi": TEXT})))},
            public=True,
        )
    },
    "/metrics": {
        "get": operation(
            "scrape",
            "Read metrics for Prometheus",
            {200: response("The text exposition format", {"text/plain": {}})},
        )
    },
    "/healthz": {
        "get": operation(
            "getHealth",
            "Check that the daemon responds and that its store is in place",
            {200: response("The daemon is healthy", as_json(record({"status": {"const": "ok"}})))},
            public=True,
        )
    },
}


def paths() -> Json:
    described = {}
    groups = {
        "jobs": JOBS,
        "results": RESULTS,
        "models": MODELS,
        "uploads": UPLOADS,
        "daemon": DAEMON,
    }
    for tag, group in groups.items():
        for path, methods in group.items():
            segments = [value for name, value in IN_PATH.items() if f"{{{name}}}" in path]
            tagged = {method: {"tags": [tag], **rest} for method, rest in methods.items()}
            described[path] = ({"parameters": segments} if segments else {}) | tagged
    return described


def document(schema_text: str) -> Json:
    spec = json.loads(schema_text.replace("#/$defs/", "#/components/schemas/"))
    parts = spec.pop("$defs")
    del spec["$schema"]
    failure = as_json(record({"error": ref("Error")}))
    token = "The contents of `token` in the state folder; `token.readonly` can GET and predict"
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "traind",
            "summary": "A training daemon for CPU servers",
            "description": "The version is the API's; /v1/info has the daemon's.",
            "version": "1",
        },
        "security": [{"token": []}],
        "paths": paths(),
        "components": {
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": token}
            },
            "responses": {name: response(text, failure) for name, text in REFUSALS.values()},
            "schemas": api_schemas(spec, parts) | model_schemas(parts) | {"Spec": spec} | parts,
        },
    }


def layout(value: Any, indent: str = "") -> str:
    """JSON in which whatever fits on a line stays on it."""
    line, inner = json.dumps(value), indent + " "
    if len(indent + line) <= WIDTH or not isinstance(value, dict | list):
        return line
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + layout(v, inner) for v in value) + f"\n{indent}]"
    members = (f"{inner}{json.dumps(k)}: {layout(v, inner)}" for k, v in value.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin-dir", type=Path, default=API.parent / "build" / "bin")
    parser.add_argument("--into", type=Path, default=API, help="the folder to write to")
    arguments = parser.parse_args()
    schema_text = subprocess.check_output([arguments.bin_dir / "print-schema"], text=True)
    (arguments.into / "job.schema.json").write_text(layout(json.loads(schema_text)) + "\n")
    (arguments.into / "openapi.json").write_text(layout(document(schema_text)) + "\n")


if __name__ == "__main__":
    main()
