#!/usr/bin/env python3
"""Writes api/openapi.json and api/job.schema.json.

The routes and their answers are described here. The spec's schema comes from the key tables,
through the program print-schema, so build before running this, and again after.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

Json = dict[str, Any]

API = Path(__file__).resolve().parents[1]
WIDTH = 160
STATES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"]

# Schemas


def ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def typed(types: str, description: str = "", **more: Any) -> Json:
    """`types` is one type, or several as "number|null"."""
    schema: Json = {"type": types.split("|") if "|" in types else types, **more}
    return {"description": description, **schema} if description else schema


def or_null(schema: Json) -> Json:
    return {"anyOf": [schema, typed("null")]}


def list_of(items: Json, description: str = "") -> Json:
    return typed("array", description, items=items)


def map_of(values: Json, description: str = "") -> Json:
    return typed("object", description, additionalProperties=values)


def record(always: Json, sometimes: Json | None = None) -> Json:
    """An answer. Later versions may add members."""
    return typed("object", properties=always | (sometimes or {}), required=list(always))


def closed(always: Json, sometimes: Json | None = None) -> Json:
    """A request, in which an unknown member is refused."""
    return record(always, sometimes) | {"additionalProperties": False}


def page(row: str, cursor: str = "integer") -> Json:
    return record(
        {
            "data": list_of(ref(row)),
            "next": typed(cursor, "send it as `after` for what follows"),
            "has_more": typed("boolean"),
        }
    )


TEXT, FLAG, MEASURE = typed("string"), typed("boolean"), typed("number|null")
COUNT, TIME = typed("integer", minimum=0), typed("number", "Unix seconds")
WHOLE = typed("integer", minimum=0, maximum=2**63 - 1)
CHECKPOINT = typed("string", "a step, `latest` or `best`", pattern="^(latest|best|[0-9]{1,18})$")

JOB = {
    "id": TEXT,
    "name": typed("string|null"),
    "state": {"enum": STATES},
    "reason": typed("string|null", "why it is in that state"),
    "done": typed("boolean", "whether it has succeeded, failed or been cancelled"),
    "queue_position": typed("integer|null", "from 1 while it is queued", minimum=1),
    "attempt": typed("integer", "one more each time the daemon stopped under it", minimum=1),
    "step": typed("integer", "finished updates", minimum=0),
    "total_steps": typed("integer|null", minimum=1),
    "stage": COUNT,
    "eta_seconds": typed("number|null", "from the speed of the last loop"),
    "model_dir": typed("string", "relative to the runs root"),
    "metrics": map_of(ref("Values"), "the last row of each split"),
    "best": or_null(ref("Best")),
    "post_eval": map_of(ref("Values"), "by split, if the spec asks for `run_post_eval`"),
    "error": or_null(ref("Error")),
    "warnings": list_of(TEXT),
    "priority": typed("integer"),
    "labels": map_of(TEXT),
    "created_at": TIME,
    "started_at": typed("number|null", "Unix seconds"),
    "finished_at": typed("number|null", "Unix seconds"),
    "spec": ref("Spec"),
}

EVENT_FIELDS = {
    "state": {"enum": STATES},
    "reason": typed("string|null"),
    "attempt": COUNT,
    "total_steps": COUNT,
    "stage": COUNT,
    "epoch": COUNT,
    "final": FLAG,
    "split": TEXT,
    "metrics": ref("Values"),
    "best": ref("Best"),
    "bytes": COUNT,
    "permanent": FLAG,
    "rows": typed("integer", "how many metrics rows a rollback withdrew"),
    "message": TEXT,
}
EVENT_TYPES = (
    "state, train_begin, epoch_begin, epoch_end, loop_begin, loop_end, eval, checkpoint, "
    "train_end, rollback, checkpoint_skipped or warning; later versions may add others"
)

STAGE_PLAN = {
    "parameters": COUNT,
    "layers": list_of(typed("object"), "each layer, with the shape that it gives"),
    "data": map_of(typed("object"), "what was found in each split"),
}

INFO = {
    "version": TEXT,
    "access": {"description": "what the caller may do", "enum": ["full", "read"]},
    "kernels": typed("string", "the instruction set in use"),
    "blas": typed("string", "OpenBLAS's build, and the core that it takes the processor for"),
    "threads": COUNT,
    "threads_in_use": COUNT,
    "memory_bytes": COUNT,
    "memory_bytes_in_use": COUNT,
    "data_roots": list_of(TEXT),
    "runs_root": TEXT,
}

SECONDS = typed("number", "in the mean step", minimum=0)
PHASE = {"name": TEXT, "tiles": typed("integer", "1 is serial", minimum=1), "seconds": SECONDS}
LAYER = {"name": TEXT, "type": TEXT, "forward_seconds": SECONDS, "backward_seconds": SECONDS}
PROFILE = {
    "job": TEXT,
    "step": typed("integer", "finished updates when it was written", minimum=0),
    "stage": COUNT,
    "kernels": INFO["kernels"],
    "threads": typed("integer", "in the last timed step", minimum=1),
    "timed_steps": typed("integer", "the size of the sample", minimum=1),
    "step_seconds": typed("number", "the mean of the timed steps", minimum=0),
    "serial_share": typed("number", "of a step, in phases of one tile", minimum=0, maximum=1),
    "phases": list_of(record(PHASE), "in the order in which they run; they add up to a step"),
    "layers": list_of(record(LAYER), "in the model's order; times are means over the threads"),
}

PREDICTION = {
    "label": typed("string|integer|array|null", "the likeliest class, or the outputs above 0.5"),
    "probabilities": typed("object|array", "by label"),
    "value": typed("number|array|null"),
    "items": typed("array", "recommendations, best first"),
    "scores": list_of(MEASURE),
    "text": TEXT,
    "tokens": list_of(COUNT),
}


def question(member: str, items: Json, description: str, **options: Json) -> Json:
    checkpoint = {"anyOf": [CHECKPOINT, WHOLE, typed("null")]}
    return closed({member: list_of(items, description)}, options | {"checkpoint": checkpoint})


QUESTIONS = [
    question("inputs", typed("array|number"), "examples for a model of arrays or images"),
    question("images", TEXT, "PNG or JPEG files in base64"),
    question("rows", typed("object"), "rows of a table, by column"),
    question("histories", typed("array"), "items, oldest first", k=typed("integer|null")),
    question(
        "prompts",
        typed("string|array"),
        "text, or token ids",
        max_tokens=typed("integer|null"),
        temperature=MEASURE,
        seed=typed("integer|null"),
    ),
]


def api_schemas(spec: Json) -> Json:
    priority = {k: v for k, v in spec["properties"]["priority"].items() if k != "default"}
    labels = typed("object|null", "null removes one", additionalProperties=typed("string|null"))
    return {
        "Error": record(
            {
                "code": TEXT,
                "message": TEXT,
                "param": typed("string|null", "the spec field or query parameter at fault"),
                "hint": typed("string|null", "what to do about it"),
            }
        ),
        "Values": map_of(MEASURE, "metrics by name; NaN and infinity are null"),
        "Best": record({"step": COUNT, "metric": TEXT, "value": MEASURE}),
        "Job": record(JOB),
        "JobChanges": closed({}, {"priority": priority, "labels": labels}),
        "DryRun": record({"spec": ref("Spec"), "plan": or_null(ref("Plan"))}),
        "Plan": record(
            {},
            {"total_steps": COUNT, "memory_bytes": COUNT}
            | STAGE_PLAN
            | {
                "warnings": list_of(TEXT),
                "init_from": typed("object", "what a warm start takes over"),
                "stages": list_of(record({"end_step": COUNT} | STAGE_PLAN)),
            },
        ),
        "MetricsRow": record(
            {"seq": COUNT, "step": COUNT, "time": TIME, "split": TEXT, "values": ref("Values")}
        ),
        "Event": record(
            {"seq": COUNT, "time": TIME, "type": typed("string", EVENT_TYPES), "step": COUNT},
            EVENT_FIELDS,
        ),
        "Profile": record(PROFILE),
        "Checkpoint": record({"step": COUNT, "bytes": COUNT, "permanent": FLAG, "time": TIME}),
        "Upload": record(
            {
                "name": TEXT,
                "path": typed("string", "how a spec names it"),
                "bytes": COUNT,
                "time": TIME,
            }
        ),
        "Question": {"anyOf": QUESTIONS},
        "Predictions": record({"step": COUNT, "predictions": list_of(record({}, PREDICTION))}),
        "Info": record(INFO),
    }


# Routes


def parameter(place: str, name: str, description: str, schema: Json) -> Json:
    required = {"required": True} if place == "path" else {}
    return {"name": name, "in": place, "description": description, **required, "schema": schema}


def query(name: str, description: str, schema: Json) -> Json:
    return parameter("query", name, description, schema)


UPLOAD_NAME = typed("string", pattern="^[A-Za-z0-9_-][A-Za-z0-9._-]{0,199}$")
IN_PATH = {
    "id": parameter("path", "id", "the job's id", typed("string", minLength=1)),
    "checkpoint": parameter("path", "checkpoint", "which checkpoint", CHECKPOINT),
    "name": parameter("path", "name", "the upload's name", UPLOAD_NAME),
}
LIMIT = query("limit", "the most rows; lowered to what the list allows", WHOLE | {"minimum": 1})
PAGED = [query("after", "the `next` of an earlier answer", WHOLE), LIMIT]
WAIT = query("wait", "the most seconds to hold the answer, up to 3600", typed("number", minimum=0))
CHOSEN = query("checkpoint", "by default `best` where there is one, else `latest`", CHECKPOINT)

REFUSALS = {
    400: ("BadRequest", "The body is not JSON, or a parameter is unknown, repeated or malformed"),
    401: ("Unauthorized", "No token, or a wrong one"),
    403: ("Forbidden", "The read-only token, a path that leaves its root, or a foreign origin"),
    404: ("NotFound", "No such job, checkpoint, profile or upload"),
    408: ("TooSlow", "The request did not arrive in time"),
    409: ("Conflict", "The job's state, its model directory or its Idempotency-Key is in the way"),
    410: ("Gone", "The checkpoint was removed"),
    413: ("TooLarge", "The body or the answer is over its limit"),
    422: ("Unusable", "The spec, a file, or the examples cannot be used"),
    429: ("Busy", "One of the daemon's limits is reached"),
    500: ("IoError", "The daemon cannot read or write its own files"),
    503: ("Unavailable", "The daemon is stopping or cannot take the request now"),
    507: ("DiskFull", "There is no room on the disk"),
}
EVERYWHERE = {400, 403, 408, 413, 429, 500, 503}
FILE: Json = {"application/octet-stream": {}}


def as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def answer(description: str, content: Json) -> Json:
    return {"description": description, "content": content}


def a_job(description: str) -> Json:
    return answer(description, as_json(ref("Job")))


def operation(
    name: str,
    summary: str,
    answers: dict[int, Json],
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
    return described | {"responses": {str(k): v for k, v in sorted((answers | errors).items())}}


def control(verb: str, result: str) -> Json:
    answers = {200: a_job(f"The job, {result}. It is safe to repeat")}
    return {"post": operation(f"{verb}Job", f"{verb.title()} a job", answers, 404, 409)}


JOBS: Json = {
    "/v1/jobs": {
        "post": operation(
            "submitJob",
            "Submit a job, or check one",
            {
                200: answer(
                    "A dry run, or the job that already has this Idempotency-Key",
                    as_json({"anyOf": [ref("DryRun"), ref("Job")]}),
                ),
                201: a_job("The job, once it is on disk")
                | {"headers": {"Location": {"required": True, "schema": TEXT}}},
            },
            409,
            422,
            507,
            parameters=[
                query("dry_run", "only check and plan the spec", FLAG),
                parameter(
                    "header",
                    "Idempotency-Key",
                    "makes a retry safe",
                    typed("string", pattern="^[ -~]+$"),
                ),
            ],
            body=as_json(ref("Spec")),
        ),
        "get": operation(
            "listJobs",
            "List jobs, newest first",
            {200: answer("A page of jobs", as_json(page("Job")))},
            parameters=[
                *PAGED,
                query("state", "only jobs in this state", {"enum": STATES}),
                query(
                    "label",
                    "key=value; all must match",
                    list_of(typed("string", pattern="^[^=]+=")) | {"maxItems": 8},
                ),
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
RESULTS: Json = {
    "/v1/jobs/{id}/metrics": {
        "get": operation(
            "listMetrics",
            "List a job's metrics rows",
            {200: answer("A page of rows", as_json(page("MetricsRow")) | {"text/csv": {}})},
            404,
            parameters=[
                *PAGED,
                query("split", "only this split, such as `val`", typed("string", minLength=1)),
                query("names", "only these metrics, with commas between them", METRIC_NAMES),
                query("max_points", "thin the whole range to this many rows", LIMIT["schema"]),
                query("format", "the answer's form", {"enum": ["json", "csv"], "default": "json"}),
            ],
        )
    },
    "/v1/jobs/{id}/events": {
        "get": operation(
            "listEvents",
            "List a job's events, or stream them with Accept: text/event-stream",
            {
                200: answer("Events", as_json(page("Event")) | {"text/event-stream": {}}),
                204: {"description": "A stream has nothing left to send, and the job is done"},
            },
            404,
            parameters=[
                *PAGED,
                WAIT,
                parameter("header", "Last-Event-ID", "where a stream goes on", WHOLE),
            ],
        )
    },
    "/v1/jobs/{id}/profile": {
        "get": operation(
            "getProfile",
            "Read where a training step's time goes, by phase and by layer",
            {200: answer("The latest profile", as_json(ref("Profile")))},
            404,
            422,
        )
    },
    "/v1/jobs/{id}/checkpoints": {
        "get": operation(
            "listCheckpoints",
            "List a job's checkpoints, oldest first",
            {200: answer("A page of checkpoints", as_json(page("Checkpoint")))},
            404,
            parameters=PAGED,
        )
    },
    "/v1/jobs/{id}/checkpoints/{checkpoint}": {
        "get": operation(
            "downloadCheckpoint",
            "Download a checkpoint",
            {200: answer("The safetensors file", FILE)},
            404,
            410,
        )
    },
    "/v1/jobs/{id}/export": {
        "get": operation(
            "exportModel",
            "Download the model, without optimizer state",
            {200: answer("The model as a file", FILE)},
            404,
            410,
            422,
            507,
            parameters=[
                query(
                    "format",
                    "the file's format",
                    {"enum": ["safetensors", "onnx"], "default": "safetensors"},
                ),
                CHOSEN,
            ],
        )
    },
    "/v1/jobs/{id}/predict": {
        "post": operation(
            "predict",
            "Predict with a checkpoint",
            {200: answer("One prediction for each example", as_json(ref("Predictions")))},
            404,
            410,
            422,
            507,
            parameters=[CHOSEN],
            body=as_json(ref("Question"))
            | {"text/csv": {"schema": TEXT}, "image/png": {}, "image/jpeg": {}},
        )
    },
}

UPLOADS: Json = {
    "/v1/uploads": {
        "get": operation(
            "listUploads",
            "List uploads, by name",
            {200: answer("A page of uploads", as_json(page("Upload", "string")))},
            parameters=[query("after", "the `next` of an earlier answer", TEXT), LIMIT],
        )
    },
    "/v1/uploads/{name}": {
        "get": operation("getUpload", "Download an upload", {200: answer("The file", FILE)}, 404),
        "put": operation(
            "putUpload",
            "Upload a file for jobs to read",
            {
                200: answer("It replaced an earlier one", as_json(ref("Upload"))),
                201: answer("It is new", as_json(ref("Upload"))),
            },
            507,
            body={"application/octet-stream": {"schema": typed("string", format="binary")}},
        ),
        "delete": operation(
            "deleteUpload",
            "Delete an upload",
            {200: answer("The upload as it was", as_json(ref("Upload")))},
            404,
        ),
    },
}

DAEMON: Json = {
    "/v1/info": {
        "get": operation(
            "getInfo",
            "Read the daemon's version, budgets and roots",
            {200: answer("The daemon", as_json(ref("Info")))},
        )
    },
    "/v1/openapi.json": {
        "get": operation(
            "getOpenApi",
            "Read this document",
            {200: answer("OpenAPI 3.1", as_json(record({"openapi": TEXT})))},
            public=True,
        )
    },
    "/metrics": {
        "get": operation(
            "scrape",
            "Read metrics for Prometheus",
            {200: answer("The text exposition format", {"text/plain": {}})},
        )
    },
    "/healthz": {
        "get": operation(
            "getHealth",
            "See whether the daemon answers",
            {200: answer("It does", as_json(record({"status": {"const": "ok"}})))},
            public=True,
        )
    },
}


def paths() -> Json:
    described = {}
    groups = {"jobs": JOBS, "results": RESULTS, "uploads": UPLOADS, "daemon": DAEMON}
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
            "responses": {name: answer(words, failure) for name, words in REFUSALS.values()},
            "schemas": api_schemas(spec) | {"Spec": spec} | parts,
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
