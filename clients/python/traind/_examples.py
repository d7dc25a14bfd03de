"""Converting Python's values, data frames and files to the body of a request."""

import base64
import datetime
import decimal
import json
import math
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._frames import with_index_as_columns

JSON, JSON_LINES = "application/json", "application/x-ndjson"
CONTENT_TYPES = {
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".json": JSON,
    ".jsonl": JSON_LINES,
    ".ndjson": JSON_LINES,
}
KINDS = ("rows", "inputs", "images", "prompts", "conversations", "histories")


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars, tensors, series
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike | datetime.date | datetime.time | decimal.Decimal | uuid.UUID):
        return str(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def encode(value: Any) -> bytes:
    return json.dumps(value, default=plain, allow_nan=False, separators=(",", ":")).encode()


def is_missing(cell: Any) -> bool:
    try:
        return bool(cell != cell)  # NaN and NaT
    except TypeError:  # pandas.NA, which has no truth value
        return True
    except ValueError:  # an array
        return False


def cell_of(value: Any) -> Any:
    if is_missing(value):
        return None
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and (hasattr(value, "to_dicts") or hasattr(value, "to_dict"))


def rows_of(table: Any) -> list[dict[str, Any]]:
    if is_frame(table):
        is_polars = hasattr(table, "to_dicts")
        table = table.to_dicts() if is_polars else with_index_as_columns(table).to_dict("records")
    return [{str(name): cell_of(value) for name, value in row.items()} for row in table]


def base64_of(image: bytes | str | os.PathLike[str]) -> str:
    contents = image if isinstance(image, bytes) else Path(image).read_bytes()
    return base64.b64encode(contents).decode()


def kind_of(examples: Any) -> str:
    if is_frame(examples):
        return "rows"
    if isinstance(examples, Mapping):
        raise TypeError("give a list of rows, even for one")
    first = next(iter(examples), None)
    if isinstance(first, str):
        raise TypeError("say what these strings are, with prompts= or images=")
    if isinstance(first, bytes | os.PathLike):
        return "images"
    return "rows" if isinstance(first, Mapping) else "inputs"


def prediction_body(examples: Any, members: dict[str, Any]) -> tuple[bytes | Path, str]:
    """The body and its content type."""
    if (examples is not None) + sum(kind in members for kind in KINDS) != 1:
        raise TypeError(f"give either examples or one of {', '.join(KINDS)}")
    if isinstance(examples, bytes | str | os.PathLike):
        if members:
            raise TypeError(f"a file cannot be sent with {', '.join(members)}")
        if isinstance(examples, bytes):
            return examples, "application/octet-stream"
        suffix = Path(os.fspath(examples).lower().removesuffix(".gz")).suffix
        return Path(examples), CONTENT_TYPES.get(suffix, "application/octet-stream")

    if examples is not None:
        examples = examples if hasattr(examples, "__len__") else list(examples)
        members = members | {kind_of(examples): examples}
    if "rows" in members:
        members = members | {"rows": rows_of(members["rows"])}
    if isinstance(members.get("stop"), str):
        members = members | {"stop": [members["stop"]]}
    if "images" in members:
        members = members | {"images": [base64_of(image) for image in members["images"]]}
    return encode(members), JSON
