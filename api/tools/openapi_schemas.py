"""The schemas of the API's requests and responses, for make_openapi.py."""

from typing import Any

Json = dict[str, Any]

STATES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"]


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
    """The schema of a response. Later versions may add members."""
    return typed("object", properties=always | (sometimes or {}), required=list(always))


def closed(always: Json, sometimes: Json | None = None) -> Json:
    """The schema of a request, in which an unknown member is refused."""
    return record(always, sometimes) | {"additionalProperties": False}


def page(row: str, cursor: str = "integer") -> Json:
    return record(
        {
            "data": list_of(ref(row)),
            "next": typed(cursor, "send it as `after` to get the next page"),
            "has_more": typed("boolean"),
        }
    )


TEXT, FLAG, MEASURE = typed("string"), typed("boolean"), typed("number|null")
COUNT, TIME = typed("integer", minimum=0), typed("number", "Unix seconds")
WHOLE = typed("integer", minimum=0, maximum=2**63 - 1)
CHECKPOINT = typed("string", "a step, `latest` or `best`", pattern="^(latest|best|[0-9]{1,18})$")

BEST = {"step": COUNT, "metric": TEXT, "value": MEASURE}
BEST_METRICS = {"metrics": map_of(ref("Values"), "every metric of those weights, by split")}
PARAMETERS = typed("object", "a trial's value for each path of its sweep")
BEST_TRIAL = {
    "job": typed("string", "a sweep's best trial"),
    "trial": COUNT,
    "parameters": PARAMETERS,
}
BREAKDOWN = {
    "folds": list_of(ref("Values"), "each fold's metrics, in a cross-validation"),
    "members": list_of(ref("Member"), "the models that an ensemble mixes"),
}

JOB = {
    "id": TEXT,
    "name": typed("string|null"),
    "state": {"enum": STATES},
    "reason": typed("string|null", "why it is in that state"),
    "done": typed("boolean", "whether it has succeeded, failed or been cancelled"),
    "queue_position": typed("integer|null", "counted from 1, while the job is queued", minimum=1),
    "attempt": typed(
        "integer", "rises by one each time the daemon stopped while the job was running", minimum=1
    ),
    "step": typed("integer", "finished updates, examples scored, or trials ended", minimum=0),
    "total_steps": typed("integer|null", minimum=1),
    "stage": COUNT,
    "eta_seconds": typed("number|null", "the time left, estimated from the speed of the last loop"),
    "model_dir": typed("string", "relative to the runs root"),
    "metrics": map_of(ref("Values"), "the last row of each split"),
    "best": or_null(ref("Best")),
    **BREAKDOWN,
    "post_eval": map_of(ref("Values"), "the last weights' metrics by split, with `run_post_eval`"),
    "published": or_null(ref("Published")),
    "parent": typed("string|null", "the sweep that it is a trial of"),
    "trial": typed("integer|null", "its number there", minimum=0),
    "parameters": or_null(PARAMETERS),
    "error": or_null(ref("Error")),
    "warnings": list_of(TEXT),
    "priority": typed("integer"),
    "labels": map_of(TEXT),
    "created_at": TIME,
    "started_at": typed("number|null", "Unix seconds"),
    "finished_at": typed("number|null", "Unix seconds"),
    "spec": ref("Spec"),
}

TRIAL = {name: JOB[name] for name in ("state", "reason", "step", "total_steps", "error")} | {
    "trial": COUNT,
    "job": TEXT,
    "value": typed("number|null", "its best so far"),
    "parameters": PARAMETERS,
    "curve": list_of(list_of(typed("number")), "up to 40 pairs of a step and the metric there"),
}
LEADERBOARD = page("Trial")["properties"] | {
    "metric": typed("string", "what the trials are compared by, as `val/loss`"),
    "goal": {"enum": ["min", "max"]},
    "keys": list_of(TEXT, "the paths whose values differ among the trials"),
    "importance": or_null(map_of(typed("number"), "each path's share of the trials' differences")),
}
SWEEP_PLAN = {
    "trials": COUNT,
    "parameters": PARAMETERS | {"description": "the trial that the rest of the plan is of"},
    "rungs": list_of(COUNT, "the steps at which that trial could be pruned"),
    "total_steps": typed("integer", "of all trials, if none were cut short", minimum=0),
    "estimated_steps": typed("integer", "the same after pruning", minimum=0),
    "estimated_seconds": typed("number|null", "for those steps; null for a small model"),
    "memory_bytes": typed("integer", "of the largest trial in a sample", minimum=0),
}

GENERATED = {
    "text": TEXT,
    "tokens": list_of(COUNT),
    "finish_reason": {
        "description": "why it ended; only from a pretrained decoder, or where `stop` is given",
        "enum": ["stop", "length"],
    },
    "token_count": typed("integer", "the tokens generated; beside `finish_reason`", minimum=0),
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
    "best": record(BEST, BEST_METRICS | BREAKDOWN),
    "samples": list_of(
        ref("Sample"), "one for each prompt or conversation of `trainer.samples`, in that order"
    ),
    "bytes": COUNT,
    "permanent": FLAG,
    "rows": typed("integer", "how many metrics rows a rollback withdrew"),
    "message": TEXT,
    "job": typed("string", "its id, among the events of all jobs; or that of a trial"),
    "trial": COUNT,
    "parameters": PARAMETERS,
    "rung": COUNT,
    "value": typed("number|null", "a trial's best so far"),
    "data": typed("object", "hashes of a trial's sources and of their examples"),
    "name": typed("string|null", "that job's name"),
}
EVENT_TYPES = (
    "state, train_begin, epoch_begin, epoch_end, loop_begin, loop_end, eval, checkpoint, "
    "train_end, predict_begin, rung, trial_end, rollback, checkpoint_skipped or warning; "
    "later versions may add others"
)

SPLIT_PLAN = {
    "format": TEXT,
    "examples": COUNT,
    "tokens": COUNT,
    "assistant_tokens": typed("integer", "the tokens of conversations that are learnt", minimum=0),
    "template": typed("object", "the chat template, spelled out as a source's `template` takes it"),
}
STAGE_PLAN = {
    "parameters": COUNT,
    "layers": list_of(typed("object"), "each layer, with the shape of its output"),
    "data": map_of(record({}, SPLIT_PLAN), "what was found in each split"),
}

INFO = {
    "version": TEXT,
    "access": {"description": "what the caller may do", "enum": ["full", "read"]},
    "kernels": typed("string", "the instruction set in use"),
    "blas": typed("string", "OpenBLAS's build, and the type of processor that it detected"),
    "threads": COUNT,
    "threads_in_use": COUNT,
    "memory_bytes": COUNT,
    "memory_bytes_in_use": COUNT,
    "devices": list_of(record({"name": TEXT, "memory_bytes": COUNT, "memory_bytes_in_use": COUNT}))
    | {"description": "the GPUs, once a job or a dry run has asked for one"},
    "data_roots": list_of(TEXT),
    "runs_root": TEXT,
}

SECONDS = typed("number", "the time in one step, on average", minimum=0)
PHASE = {
    "name": TEXT,
    "tiles": typed("integer", "the number of parallel tasks; 1 means that it is serial", minimum=1),
    "seconds": SECONDS,
}
LAYER = {"name": TEXT, "type": TEXT, "forward_seconds": SECONDS, "backward_seconds": SECONDS}
PROFILE = {
    "job": TEXT,
    "step": typed("integer", "finished updates when it was written", minimum=0),
    "stage": COUNT,
    "kernels": INFO["kernels"],
    "threads": typed("integer", "the number of threads in the last timed step", minimum=1),
    "timed_steps": typed("integer", "the number of steps that were timed", minimum=1),
    "step_seconds": typed("number", "the mean of the timed steps", minimum=0),
    "serial_share": typed(
        "number", "the share of a step that is spent in serial phases", minimum=0, maximum=1
    ),
    "phases": list_of(record(PHASE), "in the order in which they run; they add up to a step"),
    "layers": list_of(record(LAYER), "in the model's order; times are means over the threads"),
}

FROZEN_CACHE = {
    "capacity": typed("integer", "the examples whose frozen outputs it has room for", minimum=1),
    "bytes": COUNT,
    "computed": typed("integer", "the rows that went through the frozen layers", minimum=0),
    "reused": typed("integer", "the rows that were read from the cache instead", minimum=0),
}

PREDICTION = {
    "label": typed("string|integer|array|null", "the likeliest class, or the outputs above 0.5"),
    "probabilities": typed("object|array", "each class's probability, by label"),
    "value": typed("number|array|null"),
    "embedding": list_of(MEASURE, "what the model's head reads of the example"),
    "items": typed("array", "recommendations, best first"),
    "scores": list_of(MEASURE),
    **GENERATED,
}


def predict_request(member: str, items: Json, description: str, **options: Json) -> Json:
    checkpoint = {"anyOf": [CHECKPOINT, WHOLE, typed("null")]}
    return closed({member: list_of(items, description)}, options | {"checkpoint": checkpoint})


MESSAGE = typed(
    "object",
    "other members are ignored, but `tool_calls` are refused",
    properties={"role": {"enum": ["system", "user", "assistant"]}, "content": TEXT},
    required=["role", "content"],
)


def generation_requests(spec_parts: Json) -> list[Json]:
    """They take the options of `trainer.samples`, which come from the same key table."""
    keys = spec_parts["Trainer"]["properties"]["samples"]["properties"]
    options = {name: keys[name] for name in keys if name not in ("prompts", "conversations")}
    # These were published without bounds, and a client that is generated from them must not change.
    for name in "max_tokens", "temperature", "seed":
        options[name] = {key: keys[name][key] for key in ("description", "type", "default")}
    conversation = list_of(MESSAGE) | {"minItems": 1}
    return [
        predict_request("prompts", typed("string|array"), "text, or token ids", **options),
        predict_request("conversations", conversation, "for a decoder to answer", **options),
    ]


PREDICT_REQUESTS = [
    predict_request("inputs", typed("array|number"), "examples for a model of arrays or images"),
    predict_request("images", TEXT, "PNG, JPEG, GIF, WebP or BMP files in base64"),
    predict_request("rows", typed("object"), "rows of a table, by column"),
    predict_request("histories", typed("array"), "items, oldest first", k=typed("integer|null")),
]


def api_schemas(spec: Json, spec_parts: Json) -> Json:
    priority = {k: v for k, v in spec["properties"]["priority"].items() if k != "default"}
    labels = typed(
        "object|null",
        "labels to set; a null value removes its label",
        additionalProperties=typed("string|null"),
    )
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
        "Best": record(BEST, BEST_METRICS | BEST_TRIAL),
        "Member": record(
            {
                "name": TEXT,
                "weight": typed("number|null", "its share of the mix"),
                "metrics": ref("Values"),
            }
        ),
        "Job": record(JOB),
        "Trial": record(TRIAL),
        "Leaderboard": record(LEADERBOARD),
        "JobChanges": closed({}, {"priority": priority, "labels": labels}),
        "DryRun": record({"spec": ref("Spec"), "plan": or_null(ref("Plan"))}),
        "Plan": record(
            {},
            {"total_steps": COUNT, "memory_bytes": COUNT}
            | STAGE_PLAN
            | {
                "device_memory_bytes": typed("integer", "what each worker needs of a GPU"),
                "estimated_seconds": typed(
                    "number|null", "how long training would take; null for a small model"
                ),
                "warnings": list_of(TEXT),
                "init_from": typed("object", "which weights a warm start loads"),
                "pretrained": typed("object", "its architecture, and which weights it gives"),
                "checkpoints": typed("object", "what a watched folder holds, and how it matches"),
                "sweep": record(SWEEP_PLAN),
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
        "Profile": record(PROFILE, {"frozen_cache": record(FROZEN_CACHE)}),
        "Checkpoint": record({"step": COUNT, "bytes": COUNT, "permanent": FLAG, "time": TIME}),
        "Upload": record(
            {
                "name": TEXT,
                "path": typed("string", "the path by which a spec names the upload"),
                "bytes": COUNT,
                "time": TIME,
            }
        ),
        "Question": {"anyOf": PREDICT_REQUESTS + generation_requests(spec_parts)},
        "Sample": record({}, GENERATED),
        "Predictions": record(
            {
                "step": COUNT,
                "predictions": list_of(record({}, PREDICTION)),
                "warnings": list_of(TEXT, "what was guessed, dropped or not known; often empty"),
            },
            {"version": typed("integer", "of a named model")},
        ),
        "Info": record(INFO),
    }
