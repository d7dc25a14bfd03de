"""The schemas of reports and of named models, for make_openapi.py."""

from openapi_schemas import (
    COUNT,
    FLAG,
    MEASURE,
    TEXT,
    TIME,
    Json,
    closed,
    list_of,
    map_of,
    or_null,
    record,
    ref,
    typed,
)

LABEL = typed("string|integer", "a class")
NUMBERS = list_of(MEASURE)
SCORES = {"precision": MEASURE, "recall": MEASURE, "f1": MEASURE}
AREAS = {"auc": MEASURE, "average_precision": MEASURE}
OUTCOMES = ("true_positives", "false_positives", "false_negatives", "true_negatives")
VERSION = typed("integer", minimum=1)


def columns(*names: str) -> Json:
    return record(dict.fromkeys(names, NUMBERS))


CURVES = record(
    {
        "positive": or_null(LABEL) | {"description": "null for all classes taken together"},
        **AREAS,
        "calibration": columns("predicted", "observed", "count"),
    },
    {
        "roc": columns("threshold", "false_positive_rate", "true_positive_rate"),
        "precision_recall": columns("threshold", "recall", "precision"),
    },
)
RESIDUALS = record(
    {
        "mean": MEASURE,
        "deviation": MEASURE,
        "quantiles": list_of(record({"quantile": MEASURE, "residual": MEASURE})),
        "histogram": columns("edges", "counts"),
        "points": columns("actual", "predicted"),
    }
)
ANSWER = typed("string|number|array|null")
EXAMPLE = record(
    {"example": COUNT, "actual": ANSWER, "predicted": ANSWER, "loss": MEASURE},
    {"probability": MEASURE, "location": TEXT, "cells": typed("object")},
)
REPORT = record(
    {
        "step": COUNT,
        "split": TEXT,
        "examples": typed("integer", "how many the report is of"),
        "split_examples": typed("integer", "how many the split has"),
        "metrics": ref("Values"),
        "warnings": list_of(TEXT),
        "worst": list_of(EXAMPLE, "those with the highest loss"),
    },
    {
        "confusion": record(
            {"labels": list_of(LABEL), "counts": list_of(list_of(COUNT), "by true class")}
        ),
        "classes": list_of(record({"label": LABEL, "support": COUNT} | SCORES | AREAS)),
        "curves": CURVES,
        "thresholds": list_of(
            record(
                {"threshold": MEASURE, "accuracy": MEASURE}
                | SCORES
                | dict.fromkeys(OUTCOMES, COUNT)
            )
        ),
        "residuals": RESIDUALS,
        "importance": list_of(
            record({"column": TEXT, "drop": MEASURE, "deviation": MEASURE}), "largest first"
        ),
        "importance_method": record({"metric": TEXT, "examples": COUNT, "repeats": COUNT}),
    },
)

MODEL_VERSION = {
    "version": VERSION,
    "job": TEXT,
    "step": COUNT,
    "created_at": TIME,
    "bytes": COUNT,
    "metrics": map_of(ref("Values"), "by split"),
    "published": typed("boolean", "whether the job's own `publish` added it"),
    "comparison": or_null(ref("Comparison")),
}
CHANGE = {
    "time": TIME,
    "change": typed("string", "added, published or restored"),
    "version": VERSION,
}


def model_schemas(spec_parts: Json) -> Json:
    reference = spec_parts["From"]["properties"]
    return {
        "Report": REPORT,
        "NamedModel": record(
            {"name": TEXT},
            {
                "version": typed("integer", "the current one"),
                "versions": list_of(record(MODEL_VERSION), "oldest first"),
                "history": list_of(record(CHANGE), "each change of the current version"),
                "error": ref("Error") | {"description": "in a list, for one that cannot be read"},
            },
        ),
        "ModelChange": {
            "anyOf": [
                closed({"job": reference["job"] | TEXT}, {"checkpoint": reference["checkpoint"]}),
                closed({"version": VERSION | {"maximum": 10**9}}),
            ]
        },
        "Published": record(
            {
                "model": TEXT,
                "version": typed("integer|null", "null if the result was held back"),
                "reason": typed("string|null", "why it was"),
                "comparison": or_null(ref("Comparison")),
            }
        ),
        "Comparison": record(
            {
                "metric": TEXT,
                "examples": typed("integer", "how many that neither model has trained on"),
                "value": MEASURE,
                "other_version": VERSION,
                "other_value": MEASURE,
                "other_may_have_trained": FLAG,
            }
        ),
    }
